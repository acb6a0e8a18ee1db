// PaiNN on a GPU: a cell list, and the network forwards and backwards. The modules beside it launch the kernels.
//
// The notation is that of reference.py, and a name such as grad_s is the energy's gradient for s. Atoms are sorted into
// slots by their bin, and the rows of the network's arrays are slots. No sum in float32 is atomic, so a result repeats
// from run to run up to the rounding of a double.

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

#include "neighbors.cuh"
#include "edges.cuh"
#include "messages.cuh"
#include "atomwise.cuh"
#include "products.cuh"
#include "totals.cuh"
#include "device_arrays.cuh"
