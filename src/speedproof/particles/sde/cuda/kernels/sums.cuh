// Sums over a block's threads, in the order of `_sum_by_halves` in cpu/kernels.py.

// Adds the upper half to the lower, again and again.
template <int COUNT>
DEVICE double sum_by_halves(double (&values)[COUNT]) {
#pragma unroll
    for (int half = COUNT / 2; half; half /= 2) {
#pragma unroll
        for (int i = 0; i < half; ++i) values[i] = add(values[i], values[i + half]);
    }
    return values[0];
}

// Each warp adds up whole rows of `terms`, which is (rows, BLOCK_THREADS).
// It is not inlined, because a record of many axes calls it often, and would then be slow to compile.
template <int BLOCK_THREADS>
__device__ __noinline__ void sum_rows(const double* terms, int rows, double* totals, int stride) {
    constexpr int WARPS = BLOCK_THREADS / 32;
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int row = threadIdx.x / 32; row < rows; row += WARPS) {
        double parts[WARPS];
#pragma unroll
        for (int warp = 0; warp < WARPS; ++warp) parts[warp] = terms[row * BLOCK_THREADS + 32 * warp + lane];
        double total = sum_by_halves(parts);
#pragma unroll
        for (int half = 16; half; half /= 2) total = add(total, __shfl_down_sync(ALL_LANES, total, half));
        if (lane == 0) totals[(i64)row * stride] = total;
    }
}

constexpr int ROWS_AT_ONCE = 8;

// Makes several sums, to each of which every thread gives one term. The terms wait in shared memory, and then each
// warp adds up whole rows. That takes two barriers for several sums, and few shuffles. All threads must make each call.
template <int BLOCK_THREADS>
struct BlockSums {
    double* terms;   // Shared memory: (ROWS_AT_ONCE, BLOCK_THREADS).
    double* totals;  // Where the next sum goes.
    int stride = 1;  // From one total to the next.
    int rows = 0;

    DEVICE void append(double term) {
        terms[rows * BLOCK_THREADS + threadIdx.x] = term;
        if (++rows == ROWS_AT_ONCE) finish();
    }

    // After this, all the block's threads may read the totals.
    DEVICE void finish() {
        if (rows == 0) return;
        __syncthreads();
        sum_rows<BLOCK_THREADS>(terms, rows, totals, stride);
        __syncthreads();
        totals += (i64)rows * stride;
        rows = 0;
    }
};
