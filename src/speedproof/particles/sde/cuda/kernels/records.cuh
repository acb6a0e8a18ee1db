// Recording a tile. Floats are added in a fixed order, and only integers atomically, so every run gives the same bits.

constexpr int MOMENTS = 1 + AXES + AXES * (AXES + 1) / 2 + AVERAGES;
constexpr int SHARED_NODES = 2048;  // A marginal of more has few particles in each cell, so they seldom collide.

// When records are due, and room for `capacity` of them. Record r goes to place r % capacity.
struct Records {
    int steps, every, capacity;
    double* moments;      // (capacity, MOMENTS, tiles).
    const double* cells;  // For each marginal: the first node, the last node, the nodes per unit, and their number.
    unsigned* counts;     // (capacity, nodes).
    int nodes;            // Of all marginals.
    double* paths;        // (capacity, count, AXES), or null.
    unsigned count;       // The batch's particles.

    DEVICE bool is_due(int frame) const { return frame % every == 0 || frame == steps; }
};

DEVICE void store_paths(const Particles& particles, double* out, unsigned count) {
    const unsigned first = blockIdx.x * TILE + threadIdx.x;
#pragma unroll
    for (int slot = 0; slot < PARTICLES_PER_THREAD; ++slot) {
        if (first + slot * THREADS >= count) continue;
        double* position = out + (u64)first * AXES + slot * THREADS * AXES;
#pragma unroll
        for (int axis = 0; axis < AXES; ++axis)
            position[axis] = particles.is_moving(slot) ? particles.columns[slot][axis] : not_a_number();
    }
}

// Writes the tile's moving particles, their mean, and the lower triangle of their products. These are of deviations
// from the tile's own mean, so a narrow cloud far from zero keeps its digits.
DEVICE void sum_moments(const Particles& particles, double* terms, double* out) {
    __shared__ double totals[1 + AXES];
    BlockSums<THREADS> sums{terms, totals};
    sums.append(__popc(particles.moving));
#pragma unroll
    for (int axis = 0; axis < AXES; ++axis)
        sums.append(particles.sum([&](int slot) { return particles.columns[slot][axis]; }));
    sums.finish();

    const double share = 1 / totals[0];
    if (threadIdx.x == 0) out[0] = totals[0];
    if (threadIdx.x < AXES) out[(1 + threadIdx.x) * gridDim.x] = totals[1 + threadIdx.x] / totals[0];

    BlockSums<THREADS> products{terms, out + (1 + AXES) * gridDim.x, (int)gridDim.x};
    double deviations[PARTICLES_PER_THREAD][AXES];
#pragma unroll
    for (int axis = 0; axis < AXES; ++axis) {
        const double mean = multiply(totals[1 + axis], share);
#pragma unroll
        for (int slot = 0; slot < PARTICLES_PER_THREAD; ++slot)
            deviations[slot][axis] = particles.is_moving(slot) ? subtract(particles.columns[slot][axis], mean) : 0;
#pragma unroll
        for (int other = 0; other <= axis; ++other) {
            double product = 0;
#pragma unroll
            for (int slot = 0; slot < PARTICLES_PER_THREAD; ++slot)
                product = fma(deviations[slot][axis], deviations[slot][other], product);
            products.append(product);
        }
    }
    products.finish();
}

// Counts each value at the nearest node of one marginal, unless it is NaN or lies beyond the ends.
DEVICE void count_values(const double (&values)[PARTICLES_PER_THREAD], const double* cells, unsigned* counts) {
    const double low = cells[0], high = cells[1], nodes_per_unit = cells[2];
#pragma unroll
    for (int slot = 0; slot < PARTICLES_PER_THREAD; ++slot)
        if (low <= values[slot] && values[slot] <= high)
            atomicAdd(counts + (int)add(multiply(subtract(values[slot], low), nodes_per_unit), 0.5), 1u);
}

// The same, through shared memory if the nodes fit. All blocks would otherwise queue for the same few counts.
DEVICE void count_tile(const double (&values)[PARTICLES_PER_THREAD], const double* cells, unsigned* counts) {
    __shared__ unsigned tile_counts[SHARED_NODES];
    const int nodes = (int)cells[3];
    if (nodes > SHARED_NODES) return count_values(values, cells, counts);

    // A thread clears the same nodes that it reads below, so the next marginal needs no barrier before this.
    for (int node = threadIdx.x; node < nodes; node += THREADS) tile_counts[node] = 0;
    __syncthreads();
    count_values(values, cells, tile_counts);
    __syncthreads();
    for (int node = threadIdx.x; node < nodes; node += THREADS)
        if (tile_counts[node]) atomicAdd(counts + node, tile_counts[node]);
}

// Makes the record of `frame`. All the block's threads must call it. `terms` is for `BlockSums`.
DEVICE void record(const Particles& particles, const Common& common, const Records& records, int frame, double* terms) {
    const u64 place = (frame + records.every - 1) / records.every % records.capacity;
    if (records.paths) store_paths(particles, records.paths + place * records.count * AXES, records.count);

    double* moments = records.moments + place * MOMENTS * gridDim.x + blockIdx.x;
    if (!__syncthreads_or(particles.moving)) {
        if (threadIdx.x == 0) moments[0] = 0;  // The tile's other moments are then ignored.
        return;
    }
    sum_moments(particles, terms, moments);

    double observed[PARTICLES_PER_THREAD][AVERAGES + MARGINALS + 1];  // An array can't be empty.
#pragma unroll
    for (int slot = 0; slot < PARTICLES_PER_THREAD; ++slot)
        observe(common, particles.columns[slot], nullptr, nullptr, observed[slot]);

    BlockSums<THREADS> sums{terms, moments + (MOMENTS - AVERAGES) * gridDim.x, (int)gridDim.x};
#pragma unroll
    for (int average = 0; average < AVERAGES; ++average)
        sums.append(particles.sum([&](int slot) { return observed[slot][average]; }));
    sums.finish();

    unsigned* counts = records.counts + place * records.nodes;
#pragma unroll
    for (int marginal = 0; marginal < MARGINALS; ++marginal) {
        double values[PARTICLES_PER_THREAD];
#pragma unroll
        for (int slot = 0; slot < PARTICLES_PER_THREAD; ++slot)
            values[slot] = particles.is_moving(slot) ? observed[slot][AVERAGES + marginal] : not_a_number();
        const double* cells = records.cells + 4 * marginal;
        count_tile(values, cells, counts);
        counts += (int)cells[3];
    }
}
