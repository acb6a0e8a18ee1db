// Types and reductions that the network's kernels share with those of molecular dynamics.

typedef long long i64;
typedef unsigned long long u64;
constexpr unsigned ALL_LANES = 0xffffffffu;
#define DEVICE __device__ __forceinline__

DEVICE i64 global_thread() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

// Every lane gets the sum of all 32.
template <class T>
DEVICE T warp_sum(T value) {
    for (int distance = 16; distance; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

// How many lanes below this one have voted yes. That is where this lane writes, when a warp appends to a list.
DEVICE int votes_before(unsigned votes, int lane) { return __popc(votes & ((1u << lane) - 1)); }

DEVICE double not_a_number() { return __longlong_as_double(0x7ff8000000000000ll); }

constexpr int MAX_WARPS = 32;  // Of a block.

// Every thread gets the combination of the whole block's values, made in the same order on every run.
template <class Combine>
DEVICE double block_reduce(double value, double (&by_warp)[MAX_WARPS], Combine combine) {
    for (int distance = 16; distance; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    __syncthreads();  // Until every thread has read the last result.
    if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = by_warp[0];
    for (int warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, by_warp[warp]);
    return value;
}

DEVICE double block_sum(double value, double (&by_warp)[MAX_WARPS]) {
    return block_reduce(value, by_warp, [](double a, double b) { return a + b; });
}
DEVICE double block_min(double value, double (&by_warp)[MAX_WARPS]) {
    return block_reduce(value, by_warp, [](double a, double b) { return min(a, b); });
}
DEVICE double block_max(double value, double (&by_warp)[MAX_WARPS]) {
    return block_reduce(value, by_warp, [](double a, double b) { return max(a, b); });
}
