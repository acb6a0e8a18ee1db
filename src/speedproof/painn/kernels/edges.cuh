// From the list to edges, and from the edges' gradients to forces. One warp for each slot.
// `results` has a force and an energy for each atom, then a virial for each structure, then a flag.

constexpr float SAME_PLACE = 1e-6f;

// Keeps the pairs that are within the cutoff, as the sender and (direction, length).
extern "C" __global__ void make_edges(const double* __restrict__ inputs, int count, float cutoff,
                                      const int* __restrict__ order, const long long* __restrict__ offsets,
                                      const int* __restrict__ pairs, int* __restrict__ stops, int* __restrict__ senders,
                                      float* __restrict__ places, float* __restrict__ gradients, double* flag) {
    const i64 slot = thread_number() / 32;
    if (slot >= count) return;
    const int lane = threadIdx.x % 32;
    const Atom atom = atom_of(inputs, order[slot]);
    const Frame& frame = frame_of(inputs, count, atom.owner);
    const i64 end = offsets[slot + 1];
    i64 cursor = offsets[slot];
    for (i64 base = cursor; base < end; base += 32) {
        const int4 pair = ((const int4*)pairs)[min(base + lane, end - 1)];
        double r[3];
        const float d = sqrtf((float)edge_vector(frame, atom, atom_of(inputs, order[pair.x]), pair, r));
        const bool is_kept = base + lane < end && d < cutoff;
        const unsigned votes = __ballot_sync(ALL, is_kept);
        if (is_kept) {
            const i64 edge = cursor + __popc(votes & ((1u << lane) - 1));
            senders[edge] = pair.x;
            ((float4*)places)[edge] = make_float4((float)r[0] / d, (float)r[1] / d, (float)r[2] / d, d);
            ((float4*)gradients)[edge] = make_float4(0, 0, 0, 0);
            if (d < SAME_PLACE) *flag = 1;
        }
        cursor += __popc(votes);
    }
    if (lane == 0) stops[slot] = cursor;
}

// An edge's gradients are for its length, and for the negative of its direction.
extern "C" __global__ void add_forces(const double* __restrict__ inputs, int count, const int* __restrict__ order,
                                      const long long* __restrict__ offsets, const int* __restrict__ stops,
                                      const int* __restrict__ senders, const float* __restrict__ places,
                                      const float* __restrict__ gradients, double* results) {
    const i64 slot = thread_number() / 32;
    if (slot >= count) return;
    const int lane = threadIdx.x % 32, atom = order[slot], owner = atom_of(inputs, atom).owner;
    double force[3] = {};
    float virial[9] = {};
    for (i64 edge = offsets[slot] + lane; edge < stops[slot]; edge += 32) {
        const float4 place = ((const float4*)places)[edge], g = ((const float4*)gradients)[edge];
        const float u[3] = {place.x, place.y, place.z}, across[3] = {g.y / place.w, g.z / place.w, g.w / place.w};
        const float along = g.x + across[0] * u[0] + across[1] * u[1] + across[2] * u[2];
#pragma unroll
        for (int a = 0; a < 3; ++a) {
            const float G = along * u[a] - across[a];
            force[a] += G;
            atomicAdd(results + 4 * (i64)order[senders[edge]] + a, -(double)G);
#pragma unroll
            for (int b = 0; b < 3; ++b) virial[3 * a + b] += G * u[b] * place.w;
        }
    }
#pragma unroll
    for (int a = 0; a < 3; ++a) {
        const double sum = warp_sum(force[a]);
        if (lane == a) atomicAdd(results + 4 * (i64)atom + a, sum);
    }
    const Frame& frame = frame_of(inputs, count, owner);
    if (!(frame.pbc[0] && frame.pbc[1] && frame.pbc[2])) return;
#pragma unroll
    for (int at = 0; at < 9; ++at) {
        const float sum = warp_sum(virial[at]);
        if (lane == at) atomicAdd(results + 4 * (i64)count + 9 * (i64)owner + at, (double)sum);
    }
}
