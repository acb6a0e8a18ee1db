// The two ends of the network: from the neighbour list to edges, and from the edges' gradients to forces.
// In both kernels one warp owns a slot, and its lanes take 32 of that atom's edges at a time.
//
// `results` is a call's only large download: for each atom its force and its energy, then for each structure its
// virial, and last the status.

// The status has a flag that the atoms can't be used, the number of pairs, and the most pairs that one atom has.
// `Status` in storage.py is the same.
constexpr int FAULT = 0, PAIR_COUNT = 1, MOST_PAIRS = 2;

constexpr float MIN_DISTANCE = 1e-6f;  // As in atoms/limits.py.

// Keeps the pairs that are within the cutoff; with a skin, the list has others too. An edge's `geometry` is its
// direction u and its length d. A slot's edges start at its offset in the list, and are sorted by their length, which
// the message kernels gain from. `scratch` has room for four floats for each pair.
extern "C" __global__ void make_edges(const double* __restrict__ inputs, int atom_count, float cutoff,
                                      const int* __restrict__ order, const long long* __restrict__ offsets,
                                      long long capacity, const int* __restrict__ pairs, float* scratch,
                                      int* __restrict__ edge_counts, int* __restrict__ senders,
                                      float* __restrict__ geometry, double* status) {
    const i64 slot = global_thread() / 32;
    if (slot >= atom_count) return;
    if (global_thread() == 0) {
        status[PAIR_COUNT] = offsets[atom_count];
        status[MOST_PAIRS] = offsets[atom_count + 1];
    }
    const int lane = threadIdx.x % 32;
    const Atom atom = get_atom(inputs, order[slot]);
    const Grid& grid = get_grid(inputs, atom_count, atom.owner);
    // A list that didn't fit was never filled.
    const i64 first = offsets[slot];
    const int pair_count = offsets[atom_count] > capacity ? 0 : offsets[slot + 1] - first;
    float4* vectors = (float4*)scratch + first;

    for (int index = lane; index < pair_count; index += 32) {
        const int4 pair = ((const int4*)pairs)[first + index];
        // Subtract in float64 and round afterwards, so that atoms far from the origin lose no digits.
        double r[3];
        const float d = sqrtf((float)edge_vector(grid, atom, get_atom(inputs, order[pair.x]), pair, r));
        vectors[index] = make_float4((float)r[0], (float)r[1], (float)r[2], d);
        if (d < MIN_DISTANCE) status[FAULT] = 1;
    }
    __syncwarp();

    // An edge's place is the number of shorter ones. For some dozens of edges, counting them beats any real sort.
    int lane_edges = 0;
    for (int index = lane; index < pair_count; index += 32) {
        const float4 r = vectors[index];
        const float d = r.w;
        if (!(d < cutoff)) continue;
        int rank = 0;
        for (int other = 0; other < pair_count; ++other) {
            const float other_d = vectors[other].w;
            rank += other_d < d || (other_d == d && other < index);
        }
        senders[first + rank] = pairs[4 * (first + index)];
        ((float4*)geometry)[first + rank] = make_float4(r.x / d, r.y / d, r.z / d, d);
        ++lane_edges;
    }
    const int edge_count = warp_sum(lane_edges);
    if (lane == 0) edge_counts[slot] = edge_count;
}

// An edge's `gradients` are the energy's for d and for -u, in one part for each slice of the features. Its sender
// belongs to another warp, so forces are added atomically. They are doubles, in which the order hardly shows.
extern "C" __global__ void add_forces(const double* __restrict__ inputs, int atom_count, const int* __restrict__ order,
                                      const long long* __restrict__ offsets, const int* __restrict__ edge_counts,
                                      const int* __restrict__ senders, const float* __restrict__ geometry, int slices,
                                      long long capacity, const float* __restrict__ gradients, double* results) {
    const i64 slot = global_thread() / 32;
    if (slot >= atom_count) return;
    const int lane = threadIdx.x % 32, atom = order[slot], structure = get_atom(inputs, atom).owner;
    double force[3] = {};
    float virial[9] = {};
    const i64 first = offsets[slot], stop = first + edge_counts[slot];
    for (i64 edge = first + lane; edge < stop; edge += 32) {
        float4 g = make_float4(0, 0, 0, 0);
        for (int slice = 0; slice < slices; ++slice) {
            const float4 part = ((const float4*)gradients)[slice * capacity + edge];
            g = make_float4(g.x + part.x, g.y + part.y, g.z + part.z, g.w + part.w);
        }
        const float4 u_and_d = ((const float4*)geometry)[edge];
        const float u[3] = {u_and_d.x, u_and_d.y, u_and_d.z}, d = u_and_d.w;
        // The chain rule to the edge's vector r: dd/dr is u, and du/dr is (1 - u u^T) / d.
        const float turning[3] = {g.y / d, g.z / d, g.w / d};
        const float radial = g.x + turning[0] * u[0] + turning[1] * u[1] + turning[2] * u[2];
#pragma unroll
        for (int a = 0; a < 3; ++a) {
            // r points from the receiver to the sender, and a force is minus the gradient.
            const float grad_r = radial * u[a] - turning[a];
            force[a] += grad_r;
            atomicAdd(results + 4 * (i64)order[senders[edge]] + a, -(double)grad_r);
#pragma unroll
            for (int b = 0; b < 3; ++b) virial[3 * a + b] += grad_r * u[b] * d;
        }
    }
#pragma unroll
    for (int a = 0; a < 3; ++a) {
        const double sum = warp_sum(force[a]);
        if (lane == a) atomicAdd(results + 4 * (i64)atom + a, sum);
    }

    // Only a structure with a periodic axis has a stress.
    const Grid& grid = get_grid(inputs, atom_count, structure);
    if (!(grid.pbc[0] || grid.pbc[1] || grid.pbc[2])) return;
#pragma unroll
    for (int entry = 0; entry < 9; ++entry) {
        const float sum = warp_sum(virial[entry]);
        if (lane == entry) atomicAdd(results + 4 * (i64)atom_count + 9 * (i64)structure + entry, (double)sum);
    }
}
