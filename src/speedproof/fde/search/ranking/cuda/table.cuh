// The table of centroid scores: int16 of shape (panels, centroids, 32).
#include "panels.cuh"

// Rounds as the reference does: after each of the two products, and then towards zero.
__device__ __forceinline__ unsigned table_entry(int product, float centroid_scale, float token_scale) {
    return (int)__fmul_rn(__fmul_rn((float)product, centroid_scale), token_scale) & 0xffff;
}

// The grid is (blocks of centroids, panels). A team owns four centroids for one panel, so a thread keeps 32 sums in
// its registers. Both operands are small enough to come from the cache, so any dimension works without shared memory.
extern "C" __global__ void __launch_bounds__(THREADS) score_centroids(
    const int* __restrict__ centroids, const float* __restrict__ centroid_scales, int centroid_count, int quad_count,
    const int* __restrict__ panels, const float* __restrict__ token_scales, short* __restrict__ table) {
    const int first = (blockIdx.x * THREADS + threadIdx.x) / PARTS * 4;
    if (first >= centroid_count) return;
    const long long panel = blockIdx.y;

    int sums[4][PART_TOKENS] = {};
#pragma unroll 2
    for (int quad = 0; quad < quad_count; ++quad) {
        const int4 four = *(const int4*)(centroids + quad * centroid_count + first);
        const int quads[4] = {four.x, four.y, four.z, four.w};
        multiply_part(quads, panels + (panel * quad_count + quad) * WARP, sums);
    }

    float scales[PART_TOKENS];
    read_part<float4>(token_scales + panel * WARP, scales);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float scale = centroid_scales[first + i];
        unsigned pairs[4];
#pragma unroll
        for (int j = 0; j < PART_TOKENS; j += 2)
            pairs[j / 2] = table_entry(sums[i][j], scale, scales[j]) |
                           table_entry(sums[i][j + 1], scale, scales[j + 1]) << 16;
        ((uint4*)table)[(panel * centroid_count + first + i) * PARTS + part()] =
            make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
    }
}
