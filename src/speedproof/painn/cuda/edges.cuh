// The two ends of the network: from the neighbour list to edges, and from the edges' gradients to forces.
// In `make_edges` and `add_forces` one warp owns a slot, and its lanes take 32 of that atom's edges at a time.
//
// `results` is a call's only large download: for each atom its force and its energy, then for each structure its
// virial, and last the status.

// The status has a flag that the atoms can't be used, the number of pairs, and the most pairs that one atom has.
// `Status` in storage.py is the same.
constexpr int FAULT = 0, PAIR_COUNT = 1, MOST_PAIRS = 2;

constexpr float MIN_DISTANCE = 1e-6f;  // As in atoms/limits.py.

// The order of two pairs of one length: by their sender, and then by their shift.
DEVICE bool precedes(const int4& a, const int4& b) {
    if (a.x != b.x) return a.x < b.x;
    if (a.y != b.y) return a.y < b.y;
    if (a.z != b.z) return a.z < b.z;
    return a.w < b.w;
}

// Keeps the pairs that are within the cutoff; with a skin, the list has others too. An edge's `geometry` is its
// direction u and its length d. A slot's edges start at its offset in the list, and are sorted by their length, which
// the message kernels gain from. So the order of the list has no effect. `scratch` has four floats for each pair.
//
// `length_scale` converts the list's unit to the model's. A list that leaves room after each slot's pairs has
// `pair_counts`. `overlaps` gets a flag for each structure with two atoms at one position. Both may be null.
extern "C" __global__ void
make_edges(const double* __restrict__ inputs, int atom_count, double length_scale, float cutoff,
           const int* __restrict__ order, const long long* __restrict__ offsets, const int* __restrict__ pair_counts,
           long long capacity, const int* __restrict__ pairs, float* scratch, int* __restrict__ edge_counts,
           int* __restrict__ senders, float* __restrict__ geometry, double* status, int* overlaps) {
    const i64 slot = global_thread() / 32;
    if (slot >= atom_count) return;
    if (global_thread() == 0) {
        status[PAIR_COUNT] = offsets[atom_count];
        status[MOST_PAIRS] = offsets[atom_count + 1];
    }
    const int lane = threadIdx.x % 32;
    const Atom atom = get_atom(inputs, order[slot]);
    const Grid& grid = get_grid(inputs, atom_count, atom.owner);
    const i64 first = offsets[slot];
    int pair_count = pair_counts ? pair_counts[slot] : offsets[slot + 1] - first;
    if (offsets[atom_count] > capacity) pair_count = 0;  // A list that didn't fit was never filled.
    const int4* listed = (const int4*)pairs + first;
    float4* vectors = (float4*)scratch + first;

    for (int index = lane; index < pair_count; index += 32) {
        const int4 pair = listed[index];
        // Subtract in float64 and round afterwards, so that atoms far from the origin lose no digits.
        double r[3];
        const double square = edge_vector(grid, atom, get_atom(inputs, order[pair.x]), pair, r);
        const float d = sqrtf((float)(square * (length_scale * length_scale)));
        vectors[index] = make_float4(r[0] * length_scale, r[1] * length_scale, r[2] * length_scale, d);
        if (d < MIN_DISTANCE) {
            status[FAULT] = 1;
            if (overlaps) overlaps[atom.owner] = 1;
        }
    }
    __syncwarp();

    // An edge's place is the number of shorter ones. For some dozens of edges, counting them beats any real sort.
    int lane_edges = 0;
    for (int index = lane; index < pair_count; index += 32) {
        const float4 r = vectors[index];
        const float d = r.w;
        if (!(d < cutoff)) continue;
        int rank = 0, ties = 0;
        for (int other = 0; other < pair_count; ++other) {
            const float other_d = vectors[other].w;
            rank += other_d < d;
            ties += other_d == d;
        }
        // An edge ties with itself. Others are rare outside a perfect crystal, so they get a loop of their own.
        const int4 pair = listed[index];
        for (int other = 0; ties > 1 && other < pair_count; ++other)
            rank += vectors[other].w == d && precedes(listed[other], pair);
        senders[first + rank] = pair.x;
        ((float4*)geometry)[first + rank] = make_float4(r.x / d, r.y / d, r.z / d, d);
        ++lane_edges;
    }
    const int edge_count = warp_sum(lane_edges);
    if (lane == 0) edge_counts[slot] = edge_count;
}

// Among the edges from `first` up to `stop`, returns the one from the slot `sender` that is the reverse of `u_and_d`.
// It returns -1 if there is none, which happens only in a step whose results are discarded.
DEVICE i64 find_reverse(const int* senders, const float4* geometry, i64 first, i64 stop, int sender, float4 u_and_d) {
    // The edges are sorted by length and then by sender, and the reverse has exactly the same length.
    for (i64 last = stop; first < last;) {
        const i64 middle = (first + last) / 2;
        const float d = geometry[middle].w;
        if (d < u_and_d.w || (d == u_and_d.w && senders[middle] < sender)) first = middle + 1;
        else last = middle;
    }
    // In a small cell, several images of the sender may be equally far away.
    for (; first < stop && senders[first] == sender; ++first) {
        const float4 other = geometry[first];
        if (other.x == -u_and_d.x && other.y == -u_and_d.y && other.z == -u_and_d.z && other.w == u_and_d.w)
            return first;
    }
    return -1;
}

// Sets `grad_r` to the energy's gradient for the vector of an edge with the direction `u` and the length `d`. The
// edge's `gradients` are those for d and for -u, in one part for each slice of the features.
DEVICE void vector_gradient(const float4* gradients, int slices, i64 capacity, const float (&u)[3], float d,
                            float (&grad_r)[3]) {
    float4 g = make_float4(0, 0, 0, 0);
    for (int slice = 0; slice < slices; ++slice) {
        const float4 part = gradients[slice * capacity];
        g = make_float4(g.x + part.x, g.y + part.y, g.z + part.z, g.w + part.w);
    }
    // The chain rule: dd/dr is u, and du/dr is (1 - u u^T) / d.
    const float turning[3] = {g.y / d, g.z / d, g.w / d};
    const float radial = g.x + turning[0] * u[0] + turning[1] * u[1] + turning[2] * u[2];
#pragma unroll
    for (int a = 0; a < 3; ++a) grad_r[a] = radial * u[a] - turning[a];
}

// An edge pushes both its atoms. Each atom gathers from its own edges and from their reverses, so no sum is atomic.
// `slot_virials` is (9, slots), and is written only for periodic structures.
extern "C" __global__ void
add_forces(const double* __restrict__ inputs, int atom_count, const int* __restrict__ order,
           const long long* __restrict__ offsets, const int* __restrict__ edge_counts, const int* __restrict__ senders,
           const float* __restrict__ geometry, int slices, long long capacity, const float* __restrict__ gradients,
           float* __restrict__ slot_virials, double* __restrict__ results) {
    const i64 slot = global_thread() / 32;
    if (slot >= atom_count) return;
    const int lane = threadIdx.x % 32, atom = order[slot];
    double force[3] = {};
    float virial[9] = {};
    const i64 first = offsets[slot], stop = first + edge_counts[slot];
    for (i64 edge = first + lane; edge < stop; edge += 32) {
        const float4 u_and_d = ((const float4*)geometry)[edge];
        const float u[3] = {u_and_d.x, u_and_d.y, u_and_d.z}, minus_u[3] = {-u[0], -u[1], -u[2]}, d = u_and_d.w;
        const int sender = senders[edge];
        const i64 reverse = find_reverse(senders, (const float4*)geometry, offsets[sender],
                                         offsets[sender] + edge_counts[sender], slot, u_and_d);
        float grad_r[3], grad_reverse[3] = {};
        vector_gradient((const float4*)gradients + edge, slices, capacity, u, d, grad_r);
        if (reverse >= 0)
            vector_gradient((const float4*)gradients + reverse, slices, capacity, minus_u, d, grad_reverse);
#pragma unroll
        for (int a = 0; a < 3; ++a) {
            // r points from the receiver to the sender, and a force is minus the gradient.
            force[a] += (double)grad_r[a] - grad_reverse[a];
#pragma unroll
            for (int b = 0; b < 3; ++b) virial[3 * a + b] += grad_r[a] * u[b] * d;
        }
    }
#pragma unroll
    for (int a = 0; a < 3; ++a) {
        const double sum = warp_sum(force[a]);
        if (lane == a) results[4 * (i64)atom + a] = sum;
    }

    // Only a structure with a periodic axis has a stress.
    const Grid& grid = get_grid(inputs, atom_count, get_atom(inputs, atom).owner);
    if (!(grid.pbc[0] || grid.pbc[1] || grid.pbc[2])) return;
#pragma unroll
    for (int entry = 0; entry < 9; ++entry) {
        const float sum = warp_sum(virial[entry]);
        if (lane == entry) slot_virials[entry * (i64)atom_count + slot] = sum;
    }
}

// One block owns one entry of one structure's virial. The structure is the block's x index, and the entry its y index.
extern "C" __global__ void sum_virials(const double* __restrict__ inputs, int atom_count,
                                       const float* __restrict__ slot_virials, double* __restrict__ results) {
    __shared__ double by_warp[MAX_WARPS];
    const Grid& grid = get_grid(inputs, atom_count, blockIdx.x);
    if (!(grid.pbc[0] || grid.pbc[1] || grid.pbc[2])) return;
    const float* values = slot_virials + blockIdx.y * (i64)atom_count + grid.start;
    double sum = 0;
    for (int index = threadIdx.x; index < grid.count; index += blockDim.x) sum += values[index];
    sum = block_sum(sum, by_warp);
    if (threadIdx.x == 0) results[4 * (i64)atom_count + 9 * (i64)blockIdx.x + blockIdx.y] = sum;
}
