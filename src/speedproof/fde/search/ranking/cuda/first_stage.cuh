// The first stage's estimates: float32 of shape (queries, rows). They are summed as integers, so they are exact.
#include "panels.cuh"

constexpr int LOWEST_INT = -2147483647 - 1;
constexpr int LOOKUPS_IN_FLIGHT = 4;

// MaxSim as it would be if each of a document's tokens were its centroid.
//
// The grid is (blocks of rows, queries), so the blocks that run together look up the same query's table, which stays in
// the cache. A warp owns one estimate, and its teams take the document's tokens in turn.
extern "C" __global__ void __launch_bounds__(THREADS) estimate_by_centroids(
    const short* __restrict__ table, int centroid_count, const int* __restrict__ panel_offsets,
    const unsigned short* __restrict__ codes, const long long* __restrict__ offsets, const int* __restrict__ rows,
    int row_count, float* __restrict__ estimates) {
    const long long position = warp_number(blockIdx.x);
    if (position >= row_count) return;
    const long long query = blockIdx.y;
    const long long start = offsets[rows[position]];
    const int length = (int)(offsets[rows[position] + 1] - start);
    codes += start;

    int total = 0;
    for (long long panel = panel_offsets[query]; panel < panel_offsets[query + 1] && length > 0; ++panel) {
        const short* panel_table = table + panel * centroid_count * WARP;
        int best[PART_TOKENS];
#pragma unroll
        for (int j = 0; j < PART_TOKENS; ++j) best[j] = LOWEST_INT;
        for (int first = 0; first < length; first += LOOKUPS_IN_FLIGHT * TEAMS) {
#pragma unroll
            for (int i = 0; i < LOOKUPS_IN_FLIGHT; ++i) {
                // Past the end the last token is repeated. That changes no maximum, and no load waits for a branch.
                int entries[PART_TOKENS];
                read_entries(panel_table, codes[min(first + i * TEAMS + team(), length - 1)], entries);
#pragma unroll
                for (int j = 0; j < PART_TOKENS; ++j) best[j] = max(best[j], entries[j]);
            }
        }
        total += combine_across_lanes<Maximum, PARTS>(best) >> 16;
    }
    total = sum_over_warp(total);
    if (lane() == 0) estimates[query * row_count + position] = (float)total;
}

constexpr int TILE_ROWS = 4;
constexpr int TILE_QUERIES = WARP / TILE_ROWS;

// The upper halves of four bytes as a quad of 16 times their values. Flipping the top bit subtracts the stored zero, 8.
__device__ __forceinline__ int upper_halves(unsigned word) { return (int)((word & 0xf0f0f0f0u) ^ 0x80808080u); }

__device__ __forceinline__ int add_piece_products(uint4 stored, int shift, int4 query, int sum) {
    sum = add_quad_products(upper_halves(stored.x << shift), query.x, sum);
    sum = add_quad_products(upper_halves(stored.y << shift), query.y, sum);
    sum = add_quad_products(upper_halves(stored.z << shift), query.z, sum);
    return add_quad_products(upper_halves(stored.w << shift), query.w, sum);
}

// The products of the queries' FDEs with the documents'. A stored row is `piece_count` *pieces* of 16 bytes.
//
// A warp owns the estimates of four rows for eight queries, and its lanes take the pieces in turn. So even one query
// reads the rows at full width. Neighbouring blocks have the same rows, so all but the first find them in the cache.
extern "C" __global__ void __launch_bounds__(THREADS) estimate_by_encodings(
    const signed char* __restrict__ queries, int query_count, const unsigned char* __restrict__ encodings,
    const float* __restrict__ scales, int piece_count, const int* __restrict__ rows, int row_count,
    float* __restrict__ estimates) {
    const int query_tiles = (query_count + TILE_QUERIES - 1) / TILE_QUERIES;
    const int first_query = blockIdx.x % query_tiles * TILE_QUERIES;
    const long long first_position = warp_number(blockIdx.x / query_tiles) * TILE_ROWS;
    if (first_position >= row_count) return;
    const uint4* stored_rows[TILE_ROWS];
#pragma unroll
    for (int i = 0; i < TILE_ROWS; ++i) {
        const long long row = rows[min(first_position + i, row_count - 1LL)];
        stored_rows[i] = (const uint4*)encodings + row * piece_count;
    }

    int sums[TILE_QUERIES * TILE_ROWS] = {};
    for (int piece = lane(); piece < piece_count; piece += WARP) {
        uint4 stored[TILE_ROWS];
#pragma unroll
        for (int i = 0; i < TILE_ROWS; ++i) stored[i] = stored_rows[i][piece];
#pragma unroll
        for (int j = 0; j < TILE_QUERIES; ++j) {
            if (first_query + j >= query_count) break;
            // Four pieces hold 128 values: the first 64 in their bytes' lower halves, and the rest in the upper.
            const int4* values = (const int4*)queries + 2LL * (first_query + j) * piece_count + piece / 4 * 8;
            const int4 for_lower = values[piece % 4];
            const int4 for_upper = values[piece % 4 + 4];
#pragma unroll
            for (int i = 0; i < TILE_ROWS; ++i) {
                int& sum = sums[j * TILE_ROWS + i];
                sum = add_piece_products(stored[i], 4, for_lower, sum);
                sum = add_piece_products(stored[i], 0, for_upper, sum);
            }
        }
    }

    // One lane's sum fits in 32 bits with the factor of 16, but the whole warp's might not.
#pragma unroll
    for (int i = 0; i < TILE_QUERIES * TILE_ROWS; ++i) sums[i] >>= 4;
    const int product = combine_across_lanes<Sum, 1>(sums);
    const long long query = first_query + lane() / TILE_ROWS;
    const long long position = first_position + lane() % TILE_ROWS;
    if (query < query_count && position < row_count)
        estimates[query * row_count + position] = (float)product * scales[rows[position]];
}
