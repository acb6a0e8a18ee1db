// The cell list's kernels. They work as cpu/bins.py and cpu/neighbors.py describe. The host makes the grids.
//
// The kernels run in this order: clear_sizes, locate, running_sums and sort_atoms (twice) sort the atoms into slots.
// Then find_pairs counts, running_sums gives each slot its offset, and find_pairs fills.

extern "C" __global__ void clear_sizes(int count, int* __restrict__ sizes) {
    if (global_thread() < count) sizes[global_thread()] = 0;
}

// One thread for each atom finds its bin, and counts it in its bucket. `wraps` gets four values for each atom: its
// ticket, which is its turn at that count, and by how many cells it lies outside on each axis.
extern "C" __global__ void locate(const double* __restrict__ inputs, int atom_count, long long* __restrict__ atom_bins,
                                  int* __restrict__ wraps, int* bucket_sizes) {
    const i64 index = global_thread();
    if (index >= atom_count) return;
    const Atom atom = get_atom(inputs, index);
    const Grid& grid = get_grid(inputs, atom_count, atom.owner);
    const i64 bin = find_bin(grid, atom, wraps + 4 * index + 1);
    atom_bins[index] = bin;
    wraps[4 * index] = atomicAdd(bucket_sizes + find_bucket(grid, bin), 1);
}

// One block walks along all the sizes, so that no second launch has to join the sums of several blocks.
// `starts` gets the sum before each of `count` sizes, then the total, and then the largest size.
extern "C" __global__ void __launch_bounds__(1024)
running_sums(const int* __restrict__ sizes, int count, long long* __restrict__ starts) {
    __shared__ i64 warp_totals[32];
    __shared__ int largest;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    if (threadIdx.x == 0) largest = 0;
    i64 before_chunk = 0;
    int thread_largest = 0;
    for (int chunk = 0; chunk < count; chunk += blockDim.x) {
        const int index = chunk + threadIdx.x;
        const int size = index < count ? sizes[index] : 0;
        // The sum within the warp, up to and including this lane.
        i64 sum = size;
        for (int distance = 1; distance < 32; distance *= 2) {
            const i64 lower = __shfl_up_sync(ALL_LANES, sum, distance);
            if (lane >= distance) sum += lower;
        }
        if (lane == 31) warp_totals[warp] = sum;
        __syncthreads();
        // Each lane fetches one warp's total.
        const i64 total = lane < blockDim.x / 32 ? warp_totals[lane] : 0;
        const i64 before_warp = warp_sum(lane < warp ? total : 0);
        if (index < count) starts[index] = before_chunk + before_warp + sum - size;
        before_chunk += warp_sum(total);
        thread_largest = max(thread_largest, size);
        __syncthreads();
    }
    atomicMax(&largest, thread_largest);
    __syncthreads();
    if (threadIdx.x == 0) {
        starts[count] = before_chunk;
        starts[count + 1] = largest;
    }
}

// One thread for each atom, in two launches. The first, without `by_ticket`, places each atom in its bucket by its
// ticket. Tickets differ from run to run, and so would the order of every later sum. So the second launch sorts each
// bucket by the atoms' indices.
extern "C" __global__ void sort_atoms(const double* __restrict__ inputs, int atom_count,
                                      const long long* __restrict__ atom_bins, const int* __restrict__ wraps,
                                      const long long* __restrict__ bucket_starts, const int* __restrict__ by_ticket,
                                      int* __restrict__ order) {
    const i64 index = global_thread();
    if (index >= atom_count) return;
    const int bucket = find_bucket(get_grid(inputs, atom_count, get_atom(inputs, index).owner), atom_bins[index]);
    int rank = by_ticket ? 0 : wraps[4 * index];
    if (by_ticket) {
        for (i64 slot = bucket_starts[bucket]; slot < bucket_starts[bucket + 1]; ++slot)
            rank += by_ticket[slot] < index;
    }
    order[bucket_starts[bucket] + rank] = index;
}

// One warp owns a slot, and so its part of the list. The lanes test 32 atoms of a bin at a time, and vote, so the pairs
// come out in the same order on every run. With `pair_counts` it counts; without, it fills `pairs`, unless there
// are more than its `capacity`. A CUDA graph can't allocate, so the host learns of that afterwards, and starts again.
extern "C" __global__ void find_pairs(const double* __restrict__ inputs, int atom_count, double cutoff,
                                      const long long* __restrict__ atom_bins, const int* __restrict__ wraps,
                                      const long long* __restrict__ bucket_starts, const int* __restrict__ order,
                                      int* __restrict__ pair_counts, const long long* __restrict__ offsets,
                                      long long capacity, int* __restrict__ pairs) {
    const i64 slot = global_thread() / 32;
    if (slot >= atom_count || (!pair_counts && offsets[atom_count] > capacity)) return;
    const int lane = threadIdx.x % 32;
    const Buckets buckets = {atom_bins, wraps, bucket_starts, bucket_starts + 1, order};
    i64 cursor = pair_counts ? 0 : offsets[slot];
    visit_candidates(inputs, atom_count, buckets, order[slot], [&](bool is_real, int4 pair, double square) {
        // The root is slow, and decides only where the square can't.
        const bool is_near =
            square < cutoff * cutoff * 0.999999 || (square < cutoff * cutoff * 1.000001 && sqrt(square) < cutoff);
        const bool is_pair = is_real && is_near;
        const unsigned votes = __ballot_sync(ALL_LANES, is_pair);
        if (is_pair && !pair_counts) ((int4*)pairs)[cursor + votes_before(votes, lane)] = pair;
        cursor += __popc(votes);
    });
    if (pair_counts && lane == 0) pair_counts[slot] = min(cursor, (i64)0x7fffffff);
}

// A list that stays on the device is given in the caller's numbering of the atoms, by count_by_atom, running_sums and
// export_edges. Here one thread owns a slot.
extern "C" __global__ void count_by_atom(int atom_count, const int* __restrict__ order,
                                         const long long* __restrict__ offsets, int* __restrict__ pair_counts) {
    const i64 slot = global_thread();
    if (slot < atom_count) pair_counts[order[slot]] = offsets[slot + 1] - offsets[slot];
}

// One warp owns a slot, and copies its pairs to where its atom's edges start.
extern "C" __global__ void export_edges(int atom_count, const int* __restrict__ order,
                                        const long long* __restrict__ offsets, const int* __restrict__ pairs,
                                        const long long* __restrict__ atom_starts, long long* __restrict__ i,
                                        long long* __restrict__ j, long long* __restrict__ shifts) {
    const i64 slot = global_thread() / 32;
    if (slot >= atom_count) return;
    const int atom = order[slot];
    const i64 first = offsets[slot], count = offsets[slot + 1] - first;
    for (i64 index = threadIdx.x % 32; index < count; index += 32) {
        const int4 pair = ((const int4*)pairs)[first + index];
        const i64 edge = atom_starts[atom] + index;
        i[edge] = atom;
        j[edge] = order[pair.x];
        shifts[3 * edge] = pair.y;
        shifts[3 * edge + 1] = pair.z;
        shifts[3 * edge + 2] = pair.w;
    }
}
