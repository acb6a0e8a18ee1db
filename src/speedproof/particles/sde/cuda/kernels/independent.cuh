// The kernel of an SDE without means. It takes a batch through a window of frames, with the particles in registers.
//
// Before this text, codegen.py puts operations.cuh and then what is particular to the SDE:
//
//   AXES, PARAMETERS, MEANS, AVERAGES, MARGINALS   how many it has of each; only per-particle parameters count
//   PARTICLES_PER_THREAD                           4 or 2
//   NORMAL_ROWS, UNIFORM_ROWS, NOISE_ROWS          a bit for each row of random numbers that it reads, and their extent
//   SCALAR_PARAMETERS, SCALAR_NAMES                the list of its scalars, with and without their type
//   step, mean_terms, observe                      its programs, each for one particle
//
// The scalars are parameters of the kernel, because an instruction can read those without a register or a load.

#include "sums.cuh"
#include "particles.cuh"
#include "records.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) advance_independent(
    int first_frame, int stop_frame,
    double* values, signed char* status, double* stop_times, unsigned first_tile, u64 seed,
    int steps, int record_every, int capacity, double* moments, const double* cells, unsigned* counts, int nodes,
    double* paths, unsigned count, double dt, SCALAR_PARAMETERS) {
    __shared__ double terms[ROWS_AT_ONCE * THREADS];
    const Batch batch{values, status, stop_times, first_tile, seed};
    const Records records{steps, record_every, capacity, moments, cells, counts, nodes, paths, count};
    const double scalars[] = {SCALAR_NAMES};

    Particles particles(batch);
    for (int frame = first_frame; frame < stop_frame;) {
        if (records.is_due(frame)) record(particles, {scalars, nullptr, multiply(frame, dt)}, records, frame, terms);
        if (frame == steps) break;
        // Between two records a thread needs no other, so it rests once its own particles have stopped.
        const int pause = min(min(stop_frame, steps), (frame / record_every + 1) * record_every);
#pragma unroll 1
        for (; frame < pause && particles.moving; ++frame)
            particles.move(batch, {scalars, nullptr, multiply(frame, dt)}, frame);
        frame = pause;
    }
    particles.store(batch);
}
