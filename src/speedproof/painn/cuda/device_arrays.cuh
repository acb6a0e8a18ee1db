// For positions that are on the device already: what the host otherwise does before and after a step.
//
// The caller's arrays differ from call to call, so a graph can't refer to them. `import_positions` runs before it, and
// `export_results` after it. The other two kernels are in it, and in those a block owns a structure.

constexpr double MAX_COORDINATE = 1e7;  // As in atoms/limits.py.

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
    __shared__ double by_warp[MAX_WARPS];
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
        const double lowest = block_min(low[axis], by_warp), highest = block_max(high[axis], by_warp);
        if (threadIdx.x == 0) fit_open_axis(grid, axis, lowest, highest, cutoff);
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
    __shared__ double by_warp[MAX_WARPS];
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
    energy = block_sum(energy, by_warp);
    if (threadIdx.x == 0) totals[10 * structure] = energy;

    if (threadIdx.x >= 9) return;
    // A grid lacks the vectors of open axes, so `export_results` divides by a slab's volume.
    const double volume = is_bulk(grid) ? fabs(determinant(grid.cell)) : 1;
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
