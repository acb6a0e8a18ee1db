// For positions that are on the device already: what the host otherwise does before and after a step.
//
// The caller's arrays differ from call to call, so a graph can't refer to them. `import_positions` runs before it, and
// `export_results` after it. The other two kernels are in it, and in those a block owns a structure.

constexpr int STRUCTURE_THREADS = 256;
// As in atoms/limits.py and cpu/bins.py.
constexpr double MAX_COORDINATE = 1e7, MAX_CELLS_AWAY = 1 << 28, MAX_BINS_PER_AXIS = 1 << 20;
constexpr double RELATIVE_MARGIN = 1e-6, ABSOLUTE_MARGIN = 1e-7;

DEVICE double not_a_number() { return __longlong_as_double(0x7ff8000000000000ll); }

// Every thread gets the combination of the whole block's values, made in the same order on every run.
template <class Combine>
DEVICE double block_reduce(double value, double (&by_warp)[STRUCTURE_THREADS / 32], Combine combine) {
    for (int distance = 16; distance; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    __syncthreads();  // Until every thread has read the last result.
    if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = by_warp[0];
    for (int warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, by_warp[warp]);
    return value;
}

// Copies one structure's coordinates, given in `singles` or in `doubles`, and converts them to the model's unit. One
// beyond the limit becomes NaN.
extern "C" __global__ void import_positions(long long count, const float* __restrict__ singles,
                                            const double* __restrict__ doubles, double scale,
                                            double* __restrict__ positions) {
    const i64 index = global_thread();
    if (index >= count) return;
    const double value = singles ? singles[index] : doubles[index];
    positions[index] = fabs(value) <= MAX_COORDINATE ? value * scale : not_a_number();
}

// Puts the positions into `inputs`, and fits the bins of each open axis to them, as `_fill_grids` in cpu/bins.py does.
// An atom that is NaN or too far away goes to the origin, and its structure is refused and gets no pairs.
extern "C" __global__ void
place_atoms(const double* __restrict__ positions, int atom_count, double cutoff, double* inputs,
            int* __restrict__ is_refused) {
    __shared__ double by_warp[STRUCTURE_THREADS / 32];
    Grid& grid = ((Grid*)(inputs + 4 * (i64)atom_count))[blockIdx.x];
    double low[3] = {1e300, 1e300, 1e300}, high[3] = {-1e300, -1e300, -1e300};
    bool has_bad_atom = false;
    for (i64 atom = grid.start + threadIdx.x; atom < grid.start + grid.count; atom += blockDim.x) {
        const double x = positions[3 * atom], y = positions[3 * atom + 1], z = positions[3 * atom + 2];
        double coordinates[3];
        bool is_good = true;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            coordinates[axis] = x * grid.dual[axis][0] + y * grid.dual[axis][1] + z * grid.dual[axis][2];
            is_good &= fabs(coordinates[axis]) <= MAX_CELLS_AWAY;
        }
        has_bad_atom |= !is_good;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            low[axis] = min(low[axis], is_good ? coordinates[axis] : 0.0);
            high[axis] = max(high[axis], is_good ? coordinates[axis] : 0.0);
        }
        Atom& placed = ((Atom*)inputs)[atom];
        placed.x = is_good ? x : 0;
        placed.y = is_good ? y : 0;
        placed.z = is_good ? z : 0;
    }
    has_bad_atom = __syncthreads_or(has_bad_atom);

#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        if (grid.pbc[axis] || grid.count == 0) continue;
        const double lowest = block_reduce(low[axis], by_warp, [](double a, double b) { return min(a, b); });
        const double highest = block_reduce(high[axis], by_warp, [](double a, double b) { return max(a, b); });
        if (threadIdx.x > 0) continue;
        // The coordinate of an open axis is a length, since its vector is a unit one at right angles to the others.
        const double extent = highest - lowest, radius = cutoff * (1 + RELATIVE_MARGIN) + ABSOLUTE_MARGIN;
        const int bins = min(max(extent / radius, 1.0), MAX_BINS_PER_AXIS);
        grid.bins[axis] = bins;
        grid.low[axis] = lowest;
        grid.scale[axis] = bins > 1 ? bins / extent : 0;
        grid.reach[axis] = min(bins - 1, 1);
    }
    if (threadIdx.x > 0) return;
    grid.is_hashed = grid.bins[0] * grid.bins[1] * grid.bins[2] > grid.count;
    is_refused[blockIdx.x] = has_bad_atom;
    // When a simulation blows up, all its atoms are NaN. At the origin each would be every other's neighbour.
    if (has_bad_atom) grid.reach[0] = -1;
}

// Gives each structure ten `totals`, as `Prediction` does: its energy with the model's offsets, and its stress. It sets
// the fault flag for a structure that was refused, or whose results aren't finite.
extern "C" __global__ void
sum_structures(const double* __restrict__ inputs, int atom_count, const double* __restrict__ energy_offsets,
               const int* __restrict__ is_refused, double* results, double* __restrict__ totals) {
    __shared__ double by_warp[STRUCTURE_THREADS / 32];
    const i64 structure = blockIdx.x;
    const Grid& grid = get_grid(inputs, atom_count, structure);
    const double* virial = results + 4 * (i64)atom_count + 9 * structure;
    double* status = results + 4 * (i64)atom_count + 9 * (i64)gridDim.x;

    double energy = 0, checksum = 0;
    for (i64 atom = grid.start + threadIdx.x; atom < grid.start + grid.count; atom += blockDim.x) {
        const double* row = results + 4 * atom;
        energy += row[3] + energy_offsets[get_atom(inputs, atom).number];
        checksum += row[0] + row[1] + row[2] + row[3];
    }
    if (!(fabs(checksum) < 1e300) || is_refused[structure]) status[FAULT] = 1;
    energy = block_reduce(energy, by_warp, [](double a, double b) { return a + b; });
    if (threadIdx.x == 0) totals[10 * structure] = energy;

    if (threadIdx.x >= 9) return;
    const double *a = grid.cell[0], *b = grid.cell[1], *c = grid.cell[2];
    double volume = 1;  // A grid lacks the vectors of open axes, so `export_results` divides by a slab's volume.
    if (grid.pbc[0] && grid.pbc[1] && grid.pbc[2])
        volume = fabs(a[0] * (b[1] * c[2] - b[2] * c[1]) + a[1] * (b[2] * c[0] - b[0] * c[2]) +
                      a[2] * (b[0] * c[1] - b[1] * c[0]));
    const int entry = threadIdx.x, transposed = entry % 3 * 3 + entry / 3;
    const bool has_stress = grid.pbc[0] || grid.pbc[1] || grid.pbc[2];
    totals[10 * structure + 1 + entry] =
        has_stress ? (virial[entry] + virial[transposed]) / (2 * volume) : not_a_number();
}

// One thread copies one component of a force, and one of the totals. `slab_volumes` may be null.
extern "C" __global__ void export_results(int atom_count, int structure_count, const double* __restrict__ results,
                                          const double* __restrict__ totals, const double* __restrict__ slab_volumes,
                                          double* __restrict__ energies, double* __restrict__ forces,
                                          double* __restrict__ stresses) {
    const i64 index = global_thread();
    if (index < 3 * (i64)atom_count) forces[index] = results[index / 3 * 4 + index % 3];
    if (index >= 10 * (i64)structure_count) return;
    if (index % 10 == 0) energies[index / 10] = totals[index];
    else stresses[index / 10 * 9 + index % 10 - 1] = totals[index] / (slab_volumes ? slab_volumes[index / 10] : 1.0);
}
