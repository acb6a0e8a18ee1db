// Products of bytes, and how a warp works on a panel of 32 query tokens.
//
// A warp is eight *teams* of four threads. Each team takes other centroids or document tokens, and each of its threads
// takes eight of the panel's tokens: its *part*. A part's scores for one centroid are 16 bytes of the table, so one
// instruction loads or stores them.

constexpr int THREADS = 128;  // Of a block, in all kernels but `keep_best`.
constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffu;
constexpr int PARTS = 4;
constexpr int PART_TOKENS = 8;
constexpr int TEAMS = WARP / PARTS;

__device__ __forceinline__ int lane() { return threadIdx.x % WARP; }
__device__ __forceinline__ int part() { return threadIdx.x % PARTS; }
__device__ __forceinline__ int team() { return lane() / PARTS; }

// The number of the thread's warp, counted over the blocks up to `block`. A whole warp returns early or none of it
// does, so every shuffle finds all 32 lanes.
__device__ __forceinline__ long long warp_number(long long block) { return (block * THREADS + threadIdx.x) / WARP; }

// Adds the products of two *quads*, each of four signed bytes, to `sum`.
__device__ __forceinline__ int add_quad_products(int a, int b, int sum) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 610
    return __dp4a(a, b, sum);
#else
    // The P100 lacks that instruction. The emulator takes this branch too.
    return sum + (signed char)a * (signed char)b + (signed char)(a >> 8) * (signed char)(b >> 8) +
           (signed char)(a >> 16) * (signed char)(b >> 16) + (a >> 24) * (b >> 24);
#endif
}

// Reads the thread's part of a row that has 32 values of four bytes, one for each token of a panel.
template <class Four, class T>
__device__ __forceinline__ void read_part(const T* __restrict__ row, T (&values)[PART_TOKENS]) {
#pragma unroll
    for (int i = 0; i < PART_TOKENS; i += 4) {
        const Four four = *(const Four*)(row + part() * PART_TOKENS + i);
        values[i] = four.x;
        values[i + 1] = four.y;
        values[i + 2] = four.z;
        values[i + 3] = four.w;
    }
}

// Adds the products of four quads with the thread's part of a row of quads: two loads for 32 quad products.
__device__ __forceinline__ void multiply_part(const int (&quads)[4], const int* __restrict__ row,
                                              int (&sums)[4][PART_TOKENS]) {
    int token_quads[PART_TOKENS];
    read_part<int4>(row, token_quads);
#pragma unroll
    for (int i = 0; i < 4; ++i)
#pragma unroll
        for (int j = 0; j < PART_TOKENS; ++j) sums[i][j] = add_quad_products(quads[i], token_quads[j], sums[i][j]);
}

// Reads the thread's part of a centroid's scores, each into the upper half of an integer. The lower half of every other
// one holds its neighbour. That saves an instruction, and can't change the upper half of a maximum.
__device__ __forceinline__ void read_entries(const short* __restrict__ panel_table, int code,
                                             int (&entries)[PART_TOKENS]) {
    const uint4 packed = ((const uint4*)panel_table)[code * PARTS + part()];
    const unsigned pairs[4] = {packed.x, packed.y, packed.z, packed.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        entries[2 * i] = (int)(pairs[i] << 16);
        entries[2 * i + 1] = (int)pairs[i];
    }
}

struct Maximum {
    template <class T>
    __device__ static T of(T a, T b) { return max(a, b); }
};

struct Sum {
    template <class T>
    __device__ static T of(T a, T b) { return a + b; }
};

// Combines COUNT values among COUNT lanes that are STRIDE apart, and returns value i to the i-th of those lanes.
// In each round a lane passes on half of its values, so all of it takes only COUNT - 1 shuffles.
template <class Combine, int STRIDE, class T, int COUNT>
__device__ __forceinline__ T combine_across_lanes(const T (&values)[COUNT]) {
    if constexpr (COUNT == 1) {
        return values[0];
    } else {
        constexpr int HALF = COUNT / 2;
        const bool keeps_upper_half = lane() & (HALF * STRIDE);
        T kept[HALF];
#pragma unroll
        for (int i = 0; i < HALF; ++i) {
            const T lower = values[i];
            const T upper = values[i + HALF];
            const T received = __shfl_xor_sync(WHOLE_WARP, keeps_upper_half ? lower : upper, HALF * STRIDE);
            kept[i] = Combine::of(keeps_upper_half ? upper : lower, received);
        }
        return combine_across_lanes<Combine, STRIDE>(kept);
    }
}

template <class T>
__device__ __forceinline__ T sum_over_warp(T value) {
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(WHOLE_WARP, value, distance);
    return value;
}
