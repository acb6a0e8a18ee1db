// PaiNN on a GPU: a cell list, and the network forwards and backwards. cuda_neighbors.py and cuda.py launch these.
//
// Atoms are sorted into slots by their bin; the network's rows are slots. No sum of floats is atomic, so a result
// repeats to the rounding of a double.

typedef long long i64;
typedef unsigned long long u64;
constexpr unsigned ALL = 0xffffffffu;
#define DEVICE __device__ __forceinline__

DEVICE i64 thread_number() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

template <class T>
DEVICE T warp_sum(T value) {
    for (int apart = 16; apart; apart /= 2) value += __shfl_xor_sync(ALL, value, apart);
    return value;
}

#include "kernels/neighbors.cuh"
#include "kernels/edges.cuh"
#include "kernels/messages.cuh"
#include "kernels/atoms.cuh"
