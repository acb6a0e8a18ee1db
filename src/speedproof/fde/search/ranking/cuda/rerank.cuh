// MaxSim over the candidates' compressed tokens. No token is decompressed: its digits are multiplied as they are.
#include "panels.cuh"

constexpr float LOWEST_FLOAT = -3.4e38f;
constexpr int TEAM_TOKENS = 4;
constexpr float DIGIT_FACTOR = 64;

// One of a word's four quads of digits, each as DIGIT_FACTOR * (digit - 1.5). A digit in the top two bits of a byte is
// 0, 64, 128 or 192, and flipping two bits makes that -96, -32, 32 or 96.
__device__ __forceinline__ int digit_quad(unsigned word, int quad) {
    return (int)((word << (6 - 2 * quad) & 0xc0c0c0c0u) ^ 0xa0a0a0a0u);
}

// Adds the products of the team's tokens with the thread's part of a panel of projections.
__device__ __forceinline__ void multiply_digits(const unsigned* __restrict__ digits, const int (&tokens)[TEAM_TOKENS],
                                                int word_count, const int* __restrict__ panel,
                                                int (&sums)[TEAM_TOKENS][PART_TOKENS]) {
#pragma unroll 1
    for (int word = 0; word < word_count; ++word) {
        unsigned words[TEAM_TOKENS];
#pragma unroll
        for (int i = 0; i < TEAM_TOKENS; ++i) words[i] = digits[(long long)tokens[i] * word_count + word];
#pragma unroll
        for (int quad = 0; quad < 4; ++quad) {
            int quads[TEAM_TOKENS];
#pragma unroll
            for (int i = 0; i < TEAM_TOKENS; ++i) quads[i] = digit_quad(words[i], quad);
            multiply_part(quads, panel + (4 * word + quad) * WARP, sums);
        }
    }
}

// The grid is (blocks of candidates, queries). A warp owns one score, so there are no atomics, and the sum comes out
// the same in every launch and chunk. Each team takes four of the document's tokens at a time.
// `row_stride` is 0 if all queries have the same candidates.
extern "C" __global__ void __launch_bounds__(THREADS) rerank(
    const short* __restrict__ table, int centroid_count, const int* __restrict__ panel_offsets,
    const int* __restrict__ projections, const float* __restrict__ projection_scales, const float* __restrict__ units,
    const unsigned short* __restrict__ codes, const unsigned short* __restrict__ token_scales,
    const unsigned* __restrict__ digits, int word_count, const long long* __restrict__ offsets,
    const int* __restrict__ rows, int row_stride, int row_count, float* __restrict__ scores) {
    const long long position = warp_number(blockIdx.x);
    if (position >= row_count) return;
    const long long query = blockIdx.y;
    const int row = rows[query * row_stride + position];
    const long long start = offsets[row];
    const int length = (int)(offsets[row + 1] - start);

    float total = 0;
    for (long long panel = panel_offsets[query]; panel < panel_offsets[query + 1] && length > 0; ++panel) {
        float best[PART_TOKENS];
#pragma unroll
        for (int j = 0; j < PART_TOKENS; ++j) best[j] = LOWEST_FLOAT;
        for (int first = 0; first < length; first += TEAM_TOKENS * TEAMS) {
            int tokens[TEAM_TOKENS];  // Past the end the last token is repeated, which changes no maximum.
#pragma unroll
            for (int i = 0; i < TEAM_TOKENS; ++i) tokens[i] = min(first + i * TEAMS + team(), length - 1);
            int sums[TEAM_TOKENS][PART_TOKENS] = {};
            const int* panel_projections = projections + panel * word_count * 4 * WARP;
            multiply_digits(digits + start * word_count, tokens, word_count, panel_projections, sums);

            float scales[PART_TOKENS];
            read_part<float4>(projection_scales + panel * WARP, scales);
#pragma unroll
            for (int i = 0; i < TEAM_TOKENS; ++i) {
                const float size = __uint_as_float((unsigned)token_scales[start + tokens[i]] << 16) / DIGIT_FACTOR;
                int entries[PART_TOKENS];
                read_entries(table + panel * centroid_count * WARP, codes[start + tokens[i]], entries);
#pragma unroll
                for (int j = 0; j < PART_TOKENS; ++j)
                    best[j] = fmaxf(best[j], fmaf(size, (float)sums[i][j] * scales[j], (float)(entries[j] >> 16)));
            }
        }
        total += combine_across_lanes<Maximum, PARTS>(best);
    }
    total = sum_over_warp(total);
    if (lane() == 0) scores[query * row_count + position] = total * units[query];
}
