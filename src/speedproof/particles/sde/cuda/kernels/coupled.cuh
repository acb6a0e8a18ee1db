// The kernel of an SDE with means. See independent.cuh for the names that codegen.py defines.
//
// Each step needs the means over all tiles, so a launch takes only one frame. It records the particles if that is
// due, moves them, and sums each tile for the next frame's means. The block that ends last adds up those sums.
// The frame is counted on the device, so all launches have the same arguments, and one CUDA graph serves throughout.

#include "sums.cuh"
#include "particles.cuh"
#include "records.cuh"

constexpr int MEAN_LANES = 128;  // As in cpu/kernels.py.

// Writes the tile's moving particles, and its sum for each mean.
DEVICE void sum_mean_terms(const Particles& particles, const Common& common, double* terms, double* tile_sums) {
    double values[PARTICLES_PER_THREAD][1 + MEANS] = {};
    if (particles.moving) {
#pragma unroll
        for (int slot = 0; slot < PARTICLES_PER_THREAD; ++slot)
            mean_terms(common, particles.columns[slot], nullptr, nullptr, values[slot]);
    }
    BlockSums<THREADS> sums{terms, tile_sums + blockIdx.x, (int)gridDim.x};
#pragma unroll
    for (int row = 0; row <= MEANS; ++row) sums.append(particles.sum([&](int slot) { return values[slot][row]; }));
    sums.finish();
}

// Whether all other blocks have been here, so that what they wrote before can be read.
DEVICE bool is_last_block(int* finished_blocks) {
    bool is_last = false;
    if (threadIdx.x == 0) {
        __threadfence();
        is_last = atomicAdd(finished_blocks, 1) == gridDim.x - 1;
        __threadfence();
    }
    return __syncthreads_or(is_last);
}

// Adds up the tiles' sums in the order of `update_means` in cpu/kernels.py. They are volatile, so that they are read
// from where the other blocks wrote them, and not from this multiprocessor's cache.
DEVICE void update_means(const volatile double* tile_sums, double* terms, double* means) {
    constexpr int TILES_AT_ONCE = 16;  // The whole card waits for these loads, so many are under way together.
    __shared__ double totals[1 + MEANS];
    const int tiles = threadIdx.x < MEAN_LANES ? gridDim.x : 0;
    BlockSums<THREADS> sums{terms, totals};
#pragma unroll 1
    for (int row = 0; row <= MEANS; ++row) {
        // This is never -0, so the zeros that stand for missing tiles and for further threads change no bit.
        double total = 0;
        for (int first = threadIdx.x; first < tiles; first += TILES_AT_ONCE * MEAN_LANES) {
            double parts[TILES_AT_ONCE];
#pragma unroll
            for (int i = 0; i < TILES_AT_ONCE; ++i) {
                const int tile = first + i * MEAN_LANES;
                parts[i] = tile < tiles ? tile_sums[row * tiles + tile] : 0;
            }
#pragma unroll
            for (int i = 0; i < TILES_AT_ONCE; ++i) total = add(total, parts[i]);
        }
        sums.append(total);
    }
    sums.finish();
    if (threadIdx.x < MEANS) means[threadIdx.x] = totals[1 + threadIdx.x] / totals[0];
}

// `clock` holds the number of earlier launches, and of this launch's finished blocks. Both start at 0.
// `tile_sums` is (1 + MEANS, tiles).
extern "C" __global__ void __launch_bounds__(THREADS) advance_coupled(
    int* clock, double* means, double* tile_sums,
    double* values, signed char* status, double* stop_times, unsigned first_tile, u64 seed,
    int steps, int record_every, int capacity, double* moments, const double* cells, unsigned* counts, int nodes,
    double* paths, unsigned count, double dt, SCALAR_PARAMETERS) {
    __shared__ double terms[ROWS_AT_ONCE * THREADS];
    const Batch batch{values, status, stop_times, first_tile, seed};
    const Records records{steps, record_every, capacity, moments, cells, counts, nodes, paths, count};
    const double scalars[] = {SCALAR_NAMES};
    const int frame = clock[0] - 1;  // The first launch only finds the first means.

    Particles particles(batch);
    const Common common{scalars, means, multiply(frame, dt)};
    if (frame >= 0 && records.is_due(frame)) record(particles, common, records, frame, terms);
    if (frame == steps) return;
    if (frame >= 0 && particles.moving) {
        particles.move(batch, common, frame);
        particles.store(batch);
    }

    sum_mean_terms(particles, {scalars, means, multiply(frame + 1, dt)}, terms, tile_sums);
    if (!is_last_block(clock + 1)) return;
    update_means(tile_sums, terms, means);
    if (threadIdx.x == 0) {
        clock[0] += 1;
        clock[1] = 0;
    }
}
