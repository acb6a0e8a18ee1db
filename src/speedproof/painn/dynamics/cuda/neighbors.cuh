// The neighbour list of a simulation. Each replica renews its own part, in the steps where `move_atoms` asks for it.
//
// Each slot has a fixed room in the list, so a search needs no pass for counting, and leaves other replicas alone. The
// order of the pairs differs from run to run, and has no effect, since `make_edges` sorts them.

constexpr double MAX_VISITED_BINS = 1 << 23;  // By one atom. It bounds the time of a search, whatever the cell.

// Fits the grid of a structure that is periodic on every axis to its cell, which a barostat may have changed. Returns
// false if the cell is too thin to search.
DEVICE bool fit_bulk_grid(Grid& grid, double radius) {
    const double volume = determinant(grid.cell);
    double visited_bins = 1;
#pragma unroll 1
    for (int axis = 0; axis < 3; ++axis) {
        const double *a = grid.cell[(axis + 1) % 3], *b = grid.cell[(axis + 2) % 3];
        double* dual = grid.dual[axis];
        dual[0] = (a[1] * b[2] - a[2] * b[1]) / volume;
        dual[1] = (a[2] * b[0] - a[0] * b[2]) / volume;
        dual[2] = (a[0] * b[1] - a[1] * b[0]) / volume;
        // How far a neighbour can be, in this axis's coordinate.
        const double span = with_margin(radius) * sqrt(dual[0] * dual[0] + dual[1] * dual[1] + dual[2] * dual[2]);
        const double bins = floor(min(max(1 / span, 1.0), MAX_BINS_PER_AXIS)), reach = ceil(span * bins);
        visited_bins *= 2 * reach + 1;
        if (!(visited_bins <= MAX_VISITED_BINS)) return false;
        grid.bins[axis] = bins;
        grid.scale[axis] = bins;
        grid.reach[axis] = reach;
    }
    return true;
}

// Why a replica must stop before its forces are computed, or RUNNING.
DEVICE int judge_move(const Replica& replica, const Progress& progress, bool has_barostat) {
    const double volume = progress.observables[VOLUME] * progress.scale * progress.scale * progress.scale;
    if (has_barostat && volume < replica.min_volume) return CELL_COLLAPSED;
    if (has_barostat && volume > replica.max_volume) return CELL_EXPLODED;
    return progress.moved_too_far ? MOVED_TOO_FAR : RUNNING;
}

// One block owns a replica. It stops one whose move went wrong, so that no later kernel uses its positions, and gives
// the others their new cell. In most steps that is all. If a search is due, it also sorts the atoms into buckets.
extern "C" __global__ void __launch_bounds__(MAX_REPLICA_THREADS)
prepare_search(int atom_count, const long long* __restrict__ replicas, bool has_barostat, double radius,
               double* state_buffer, double* inputs, int* overlaps, double* listed_positions, long long* atom_bins,
               int* wraps, int* bucket_sizes, long long* bucket_starts, long long* bucket_stops, int* bucket_atoms) {
    __shared__ double by_warp[MAX_WARPS];
    __shared__ int next_place;
    Progress& progress = State(state_buffer, atom_count).progress[blockIdx.x];
    if (!progress.is_active()) return;
    const Replica& replica = ((const Replica*)replicas)[blockIdx.x];
    Grid& grid = ((Grid*)(inputs + 4 * (i64)atom_count))[blockIdx.x];
    const bool is_first = threadIdx.x == 0;

    const int reason = judge_move(replica, progress, has_barostat);
    __syncthreads();  // Until every thread has seen that the replica is active.
    if (reason != RUNNING) {
        if (is_first) progress.stop(reason);
        return;
    }
    if (has_barostat && threadIdx.x < 9) {
        const int row = threadIdx.x / 3, axis = threadIdx.x % 3;
        grid.cell[row][axis] = progress.cell[row][axis] * progress.scale;
    }
    if (is_first) overlaps[blockIdx.x] = 0;
    if (progress.has_list) return;

    __syncthreads();
    if (__syncthreads_or(is_first && is_bulk(grid) && !fit_bulk_grid(grid, radius))) {
        if (is_first) progress.stop(TOO_MANY_NEIGHBORS);
        return;
    }
    const int first = replica.start + threadIdx.x, stop = replica.start + replica.atoms;
    bool is_too_far = false;  // For the shifts, which are 32-bit integers.
#pragma unroll 1
    for (int axis = 0; axis < 3; ++axis) {
        double low = 1e300, high = -1e300;
        for (int index = first; index < stop; index += blockDim.x) {
            const Atom& atom = get_atom(inputs, index);
            const double* dual = grid.dual[axis];
            const double coordinate = atom.x * dual[0] + atom.y * dual[1] + atom.z * dual[2];
            is_too_far |= !(fabs(coordinate) <= 2 * MAX_CELLS_AWAY);
            low = min(low, coordinate);
            high = max(high, coordinate);
        }
        if (grid.pbc[axis]) continue;
        low = block_min(low, by_warp);
        high = block_max(high, by_warp);
        if (is_first) fit_open_axis(grid, axis, low, high, radius);
    }
    if (__syncthreads_or(is_too_far)) {
        if (is_first) progress.stop(NOT_FINITE);
        return;
    }
    if (is_first) {
        grid.is_hashed = grid.bins[0] * grid.bins[1] * grid.bins[2] > grid.count;
        progress.listed_cell_size = progress.cell_size() * progress.scale;
        progress.most_pairs = 0;
        progress.searches += 1;
        next_place = replica.start;
    }

    // A counting sort. A replica has as many buckets as atoms, and the first of an atom's `wraps` is its ticket.
    for (int bucket = first; bucket < stop; bucket += blockDim.x) bucket_sizes[bucket] = 0;
    __syncthreads();
    for (i64 index = first; index < stop; index += blockDim.x) {
        const Atom atom = get_atom(inputs, index);
        const i64 bin = find_bin(grid, atom, wraps + 4 * index + 1);
        atom_bins[index] = bin;
        wraps[4 * index] = atomicAdd(bucket_sizes + find_bucket(grid, bin), 1);
        listed_positions[3 * index] = atom.x;
        listed_positions[3 * index + 1] = atom.y;
        listed_positions[3 * index + 2] = atom.z;
    }
    __syncthreads();
    for (int bucket = first; bucket < stop; bucket += blockDim.x) {
        const int size = bucket_sizes[bucket], start = size ? atomicAdd(&next_place, size) : 0;
        bucket_starts[bucket] = start;
        bucket_stops[bucket] = start + size;
    }
    __syncthreads();
    for (i64 index = first; index < stop; index += blockDim.x)
        bucket_atoms[bucket_starts[find_bucket(grid, atom_bins[index])] + wraps[4 * index]] = index;
}

// One warp owns a slot. It lists the pairs within `radius`, if its replica's search is due. A replica that takes no
// step gets no pairs, and neither does a slot whose pairs don't fit. `slots` is the inverse of `order`.
extern "C" __global__ void
renew_pairs(int atom_count, double cutoff, double radius, int max_neighbors, double* state_buffer,
            const double* __restrict__ inputs, const long long* __restrict__ atom_bins, const int* __restrict__ wraps,
            const long long* __restrict__ bucket_starts, const long long* __restrict__ bucket_stops,
            const int* __restrict__ bucket_atoms, const int* __restrict__ order, const int* __restrict__ slots,
            const long long* __restrict__ offsets, int* __restrict__ pair_counts, int* __restrict__ pairs) {
    const i64 slot = global_thread() / 32;
    if (slot >= atom_count) return;
    const int lane = threadIdx.x % 32;
    // A replica's slots cover the same range as its atoms, so the atom of this number has the same owner.
    Progress& progress = State(state_buffer, atom_count).progress[get_atom(inputs, slot).owner];
    if (!progress.is_active()) {
        if (lane == 0) pair_counts[slot] = 0;
        return;
    }
    if (progress.has_list) return;

    const Buckets buckets = {atom_bins, wraps, bucket_starts, bucket_stops, bucket_atoms};
    int4* listed = (int4*)pairs + offsets[slot];
    const int room = offsets[slot + 1] - offsets[slot];
    i64 count = 0, lane_neighbors = 0;
    visit_candidates(inputs, atom_count, buckets, order[slot], [&](bool is_real, int4 pair, double square) {
        const bool is_pair = is_real && square < radius * radius;
        const unsigned votes = __ballot_sync(ALL_LANES, is_pair);
        const i64 place = count + votes_before(votes, lane);
        if (is_pair && place < room) listed[place] = make_int4(slots[bucket_atoms[pair.x]], pair.y, pair.z, pair.w);
        count += __popc(votes);
        lane_neighbors += is_pair && square < cutoff * cutoff;
    });
    // Only the pairs within the cutoff may stop a replica, or the stop would depend on when lists are made.
    const bool is_crowded = warp_sum(lane_neighbors) > max_neighbors;
    if (lane > 0) return;
    pair_counts[slot] = count <= room && !is_crowded ? count : 0;
    atomicMax(&progress.most_pairs, count);
    if (is_crowded) progress.is_crowded = 1;
}
