// The two halves of a step, before and after the forces. dynamics/reference.py explains them.
//
// A step is worked out beside the state: its positions and cells in `inputs`, where the network reads them, and its
// momenta and forces in `trial`, which is (2, atoms, 3). The state takes it only if the replica is still sound.

// The factor by which the barostat changes every length in the replica's next step.
DEVICE double barostat_scale(const Replica& replica, int index, const Progress& progress, double gain) {
    if (gain == 0) return 1;
    double noise[3];
    draw_normals(replica.key, 0, index, BAROSTAT_STREAM, progress.step + 1, noise);
    const double strain = gain * (progress.observables[PRESSURE] - replica.pressure) +
                          sqrt(2 * gain * replica.thermal_energy / progress.observables[VOLUME]) * noise[0];
    return exp(strain / 3);
}

// One thread moves one atom, and tests whether the neighbour list still has all its pairs. Each thread works out its
// replica's scale for itself, which is cheaper than another launch.
extern "C" __global__ void
move_atoms(int atom_count, const long long* __restrict__ replicas, const double* __restrict__ masses,
           const bool* __restrict__ is_free, double timestep, double damping, double barostat_gain, double cutoff,
           double radius, const double* __restrict__ listed_positions, double* state_buffer,
           double* __restrict__ inputs, double* __restrict__ trial) {
    const i64 index = global_thread();
    if (index >= atom_count) return;
    Atom& atom = ((Atom*)inputs)[index];
    const State state(state_buffer, atom_count);
    Progress& progress = state.progress[atom.owner];
    if (!progress.is_active()) return;
    const Replica& replica = ((const Replica*)replicas)[atom.owner];

    const double scale = barostat_scale(replica, atom.owner, progress, barostat_gain);
    double scale_since_search = 1;
    if (barostat_gain > 0 && progress.listed_cell_size > 0)
        scale_since_search = scale * progress.cell_size() / progress.listed_cell_size;
    double noise[3] = {};
    if (damping < 1)
        draw_normals(replica.key, index - replica.start, atom.owner, THERMOSTAT_STREAM, progress.step + 1, noise);
    const double mass = masses[index], width = sqrt((1 - damping * damping) * mass * replica.thermal_energy);

    double position[3], squared_move = 0, squared_drift = 0;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const i64 at = 3 * index + axis;
        const double pushed = damping * state.momenta[at] + width * noise[axis] + timestep / 2 * state.forces[at];
        const double momentum = (is_free[at] ? pushed : 0) / scale, distance = timestep * momentum / mass;
        trial[at] = momentum;
        position[axis] = state.positions[at] * scale + distance;
        const double drift = position[axis] - scale_since_search * listed_positions[at];
        squared_move += distance * distance;
        squared_drift += drift * drift;
    }
    atom.x = position[0];
    atom.y = position[1];
    atom.z = position[2];

    // Both tests are written so that a NaN fails them.
    if (!(squared_move <= MAX_MOVE_ANGSTROM * MAX_MOVE_ANGSTROM)) progress.moved_too_far = 1;
    // A pair that isn't listed was beyond the radius. Scaling changed that distance, and then both atoms moved.
    if (!(scale_since_search * radius - 2 * sqrt(squared_drift) >= cutoff)) progress.has_list = 0;
    if (index == replica.start) progress.scale = scale;
}

// The results of all models, each laid out as cuda/edges.cuh describes.
struct Models {
    int count;
    i64 result_size;
    const double* results;
    const double* units;  // For each model, its units of energy and of force, in eV and in eV/Å.

    DEVICE double energy(int model, i64 at) const { return results[model * result_size + at] * units[2 * model]; }
    DEVICE double force(int model, i64 at) const { return results[model * result_size + at] * units[2 * model + 1]; }

    DEVICE double mean_energy(i64 at) const {
        double total = 0;
#pragma unroll 1
        for (int model = 0; model < count; ++model) total += energy(model, at);
        return total / count;
    }

    // Returns the mean of one component of a force, and adds its variance to `variance`.
    DEVICE double mean_force(i64 at, double& variance) const {
        if (count == 1) return force(0, at);
        double total = 0, squares = 0;
#pragma unroll 1
        for (int model = 0; model < count; ++model) total += force(model, at);
        const double mean = total / count;
#pragma unroll 1
        for (int model = 0; model < count; ++model) squares += (force(model, at) - mean) * (force(model, at) - mean);
        variance += squares / count;
        return mean;
    }
};

// The block copies a replica's new positions, momenta and forces to `state`.
DEVICE void store_atoms(const Replica& replica, i64 atom_count, const double* inputs, const double* trial,
                        const State& state) {
    for (i64 at = 3 * replica.start + threadIdx.x; at < 3 * (replica.start + replica.atoms); at += blockDim.x) {
        const double position = inputs[at / 3 * 4 + at % 3], momentum = trial[at], force = trial[3 * atom_count + at];
        state.positions[at] = position;
        state.momenta[at] = momentum;
        state.forces[at] = force;
    }
}

// One block owns a replica, so its sums come out the same on every run. It completes the step with the new forces,
// decides whether to keep it, and writes the record and the frame that are due.
//
// `records` is (rows, replicas, OBSERVABLES). `frames` has room for `max_frames` copies of the state's buffer.
extern "C" __global__ void __launch_bounds__(MAX_REPLICA_THREADS, 1)
finish_step(int atom_count, const long long* __restrict__ replicas, const double* __restrict__ masses,
            const bool* __restrict__ is_free, const double* __restrict__ energy_offsets, double timestep,
            long long record_every, long long frame_every, double stop_spread, double frame_spread, int model_count,
            long long result_size, const double* __restrict__ results, const double* __restrict__ units,
            const double* __restrict__ inputs, const long long* __restrict__ offsets, const int* __restrict__ overlaps,
            int max_neighbors, double* trial, double* state_buffer, double* __restrict__ records, int max_frames,
            double* frames) {
    __shared__ double by_warp[MAX_WARPS];
    const i64 index = blockIdx.x;
    const State state(state_buffer, atom_count);
    Progress& progress = state.progress[index];
    if (!progress.is_active()) return;
    const Replica& replica = ((const Replica*)replicas)[index];
    const Models models = {model_count, result_size, results, units};

    // Every thread reads these before the reductions' barriers, after which the first thread changes them.
    const i64 step = progress.step + 1, frame = progress.frames;
    const bool spread_was_low = progress.observables[SPREAD] <= frame_spread, is_crowded = progress.is_crowded;
    const bool list_fits = progress.most_pairs <= offsets[replica.start + 1] - offsets[replica.start];

    double energy = 0, kinetic_energy = 0, largest_variance = 0;
    double force_sum = 0;  // Any infinity or NaN shows in it.
    for (i64 atom = replica.start + threadIdx.x; atom < replica.start + replica.atoms; atom += blockDim.x) {
        double variance = 0, squared_momentum = 0;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            const i64 at = 3 * atom + axis;
            const double force = models.mean_force(4 * atom + axis, variance);
            const double momentum = is_free[at] ? trial[at] + timestep / 2 * force : 0;
            trial[at] = momentum;
            trial[3 * (i64)atom_count + at] = force;
            force_sum += force;
            squared_momentum += momentum * momentum;
        }
        energy += models.mean_energy(4 * atom + 3);
        kinetic_energy += squared_momentum / (2 * masses[atom]);
        largest_variance = max(largest_variance, variance);
    }
    const bool is_finite = __syncthreads_and(fabs(energy + force_sum) < 1e300);
    energy = block_sum(energy, by_warp);
    kinetic_energy = block_sum(kinetic_energy, by_warp);
    const double spread = model_count > 1 ? sqrt(block_max(largest_variance, by_warp)) : 0;

    if (!is_crowded && !list_fits) {  // These forces lack some pairs. The host makes room, and the step is taken again.
        if (threadIdx.x == 0) progress.is_waiting = 1;
        return;
    }
    int reason = RUNNING;
    if (is_crowded) reason = TOO_MANY_NEIGHBORS;
    else if (overlaps[index]) reason = OVERLAP;
    else if (!is_finite) reason = NOT_FINITE;
    else if (kinetic_energy > replica.max_kinetic_energy) reason = TOO_HOT;
    else if (spread > stop_spread) reason = SPREAD_PASSED;
    if (reason != RUNNING && threadIdx.x == 0) progress.stop(reason);
    if (reason != RUNNING && reason != SPREAD_PASSED) return;

    const bool is_frame = (frame_every > 0 && step % frame_every == 0) || (spread_was_low && spread > frame_spread);
    const i64 state_size = 9 * (i64)atom_count + gridDim.x * (sizeof(Progress) / sizeof(double));
    const State saved(is_frame ? frames + frame * state_size : state_buffer, atom_count);
    store_atoms(replica, atom_count, inputs, trial, state);
    if (is_frame) store_atoms(replica, atom_count, inputs, trial, saved);
    if (threadIdx.x > 0) return;

    const Grid& grid = get_grid(inputs, atom_count, index);
    double virial = 0;
    for (int axis = 0; axis < 3; ++axis) virial += models.mean_energy(4 * (i64)atom_count + 9 * index + 4 * axis);
    const double volume = is_bulk(grid) ? fabs(determinant(grid.cell)) : not_a_number();
    const double observables[OBSERVABLES] = {energy + energy_offsets[index], kinetic_energy,
                                             (2 * kinetic_energy - virial) / (3 * volume), volume, spread};
    const auto store_progress = [&](Progress& target) {
        target.step = step;
#pragma unroll
        for (int entry = 0; entry < 9; ++entry) target.cell[entry / 3][entry % 3] = grid.cell[entry / 3][entry % 3];
#pragma unroll
        for (int column = 0; column < OBSERVABLES; ++column) target.observables[column] = observables[column];
    };
    store_progress(progress);
    // A longer list may hide that too many pairs have come within the cutoff, so it serves for one step only.
    progress.has_list = progress.most_pairs <= max_neighbors;
    if (is_frame) {
        store_progress(saved.progress[index]);
        progress.frames = frame + 1;
        progress.is_waiting = frame + 1 == max_frames;
    }
    if (step % record_every == 0) {
        double* record = records + ((step / record_every - progress.first_record) * gridDim.x + index) * OBSERVABLES;
#pragma unroll
        for (int column = 0; column < OBSERVABLES; ++column) record[column] = observables[column];
    }
}
