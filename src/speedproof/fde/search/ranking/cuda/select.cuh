// Keeping the best of each query's scores without sorting them: a radix selection.
#include "panels.cuh"

constexpr int BINS = 256;  // One for each value of a byte, and for each thread of a block.

// An integer that is ordered as the score is.
__device__ __forceinline__ unsigned sort_key(float score) {
    if (score == 0) return 0x80000000u;  // Both zeros are equal.
    const unsigned bits = __float_as_uint(score);
    if (bits >> 31) return ~bits;
    return bits | 0x80000000u;
}

// The sum of `value` over the block's earlier threads. All threads must call it.
__device__ __forceinline__ int sum_before(int value, int* warp_totals) {
    int sum = value;
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int earlier = __shfl_up_sync(WHOLE_WARP, sum, distance);
        if (lane() >= distance) sum += earlier;
    }
    if (lane() == WARP - 1) warp_totals[threadIdx.x / WARP] = sum;
    __syncthreads();
    for (int warp = 0; warp < threadIdx.x / WARP; ++warp) sum += warp_totals[warp];
    __syncthreads();  // The next call overwrites the totals.
    return sum - value;
}

// The lowest key that is kept, and how many of the scores that have it are.
struct Cutoff {
    unsigned key;
    int ties;
};

// Finds the cutoff for the best `wanted` scores a byte at a time, from the highest. Each round counts the next byte of
// the keys that agree with it so far. The counts are integers, so the order of the atomics doesn't matter.
__device__ __forceinline__ Cutoff find_cutoff(const float* __restrict__ scores, int length, int wanted,
                                              int* warp_totals) {
    __shared__ int counts[BINS];
    __shared__ Cutoff narrowed;
    const unsigned bin = BINS - 1 - threadIdx.x;  // Earlier threads own higher bins.
    Cutoff cutoff = {0, wanted};
    unsigned known_bits = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        counts[bin] = 0;
        __syncthreads();
        for (int i = threadIdx.x; i < length; i += BINS) {
            const unsigned key = sort_key(scores[i]);
            if ((key & known_bits) == cutoff.key) atomicAdd(&counts[key >> shift & 255], 1);
        }
        __syncthreads();
        const int count = counts[bin];
        const int higher = sum_before(count, warp_totals);
        if (higher < cutoff.ties && cutoff.ties <= higher + count)
            narrowed = {cutoff.key | bin << shift, cutoff.ties - higher};
        __syncthreads();
        cutoff = narrowed;
        known_bits |= 255u << shift;
    }
    return cutoff;
}

// Copies the best `keep` scores of each segment, and their rows, in their old order. The earlier one wins a tie.
//
// The grid is (segments, queries), and a block owns one segment of one query's `score_count` scores. Only the last
// segment can be shorter than `keep`. `row_stride` is 0 if all queries have the same rows.
extern "C" __global__ void __launch_bounds__(BINS) keep_best(
    const float* __restrict__ scores, const int* __restrict__ rows, int row_stride, int score_count, int segment_length,
    int keep, float* __restrict__ kept_scores, int* __restrict__ kept_rows, int kept_count) {
    __shared__ int warp_totals[BINS / WARP];
    const long long query = blockIdx.y;
    const int start = blockIdx.x * segment_length;
    const int length = min(segment_length, score_count - start);
    scores += query * score_count + start;
    rows += query * row_stride + start;
    const Cutoff cutoff = find_cutoff(scores, length, min(keep, length), warp_totals);

    // Each thread owns a run of neighbouring scores. What the earlier threads keep says where its own go.
    const int run_length = (length + BINS - 1) / BINS;
    const int first = threadIdx.x * run_length;
    const int end = min(first + run_length, length);
    int higher = 0, ties = 0;
    for (int i = first; i < end; ++i) {
        const unsigned key = sort_key(scores[i]);
        higher += key > cutoff.key;
        ties += key == cutoff.key;
    }
    const int earlier_higher = sum_before(higher, warp_totals);
    const int earlier_ties = min(sum_before(ties, warp_totals), cutoff.ties);

    long long place = query * kept_count + blockIdx.x * keep + earlier_higher + earlier_ties;
    int ties_left = cutoff.ties - earlier_ties;
    for (int i = first; i < end; ++i) {
        const unsigned key = sort_key(scores[i]);
        if (key < cutoff.key || (key == cutoff.key && ties_left == 0)) continue;
        if (key == cutoff.key) --ties_left;
        kept_scores[place] = scores[i];
        kept_rows[place] = rows[i];
        ++place;
    }
}
