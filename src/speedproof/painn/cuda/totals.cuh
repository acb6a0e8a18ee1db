// What some models do to the network's energies: add a pair term, average over the atoms, and scale.
// A plain model never launches this.

constexpr int MAX_EXPONENTIALS = 4, PADDED_EXPONENTIALS = 16, ENVELOPE_PIECES = 128;

// The same layout as in network/pair_table.py. For each element, its charge and its screening follow.
struct PairTable {
    float length, power, envelope_start, pieces_per_length;
    float coefficients[PADDED_EXPONENTIALS], exponents[PADDED_EXPONENTIALS];
    float envelope[ENVELOPE_PIECES][TERMS];

    DEVICE float2 element(int number) const { return ((const float2*)(this + 1))[number]; }

    // The envelope in x, and its derivative for d in y.
    DEVICE float2 envelope_and_slope(float d) const {
        const float d_in_pieces = (d - envelope_start) * pieces_per_length;
        if (d_in_pieces <= 0) return make_float2(1, 0);
        // Rounding may put an edge that is just inside the cutoff just beyond it.
        if (d_in_pieces > ENVELOPE_PIECES * (1 + 1e-6f)) return make_float2(0, 0);
        const int piece = min((int)d_in_pieces, ENVELOPE_PIECES - 1);
        const float t = d_in_pieces - piece - 0.5f;
        float value = 0, slope = 0;
#pragma unroll
        for (int k = 0; k < TERMS; ++k) {
            slope = fmaf(slope, t, value);
            value = fmaf(value, t, envelope[piece][k]);
        }
        return make_float2(value, slope * pieces_per_length);
    }

    // One edge's energy in x, and its derivative for d in y. `PairTerm` in network/weights.py has the formula.
    DEVICE float2 energy_and_slope(int receiver, int sender, float d) const {
        const float2 i = element(receiver), j = element(sender);
        const float bare = i.x * j.x * powf(length / d, power);
        float screened = 0, slope = 0;
#pragma unroll
        for (int k = 0; k < MAX_EXPONENTIALS; ++k) {
            const float rate = exponents[k] * (i.y + j.y), term = bare * coefficients[k] * expf(-rate * d);
            screened += term;
            slope -= term * (rate + power / d);
        }
        const float2 faded = envelope_and_slope(d);
        return make_float2(screened * faded.x, slope * faded.x + screened * faded.y);
    }
};

// Runs between the backward pass and `add_forces`, and completes the atoms' energies and the edges' gradients. One warp
// owns a slot with its edges, so nothing is atomic. `pair_table` and `averaged_offsets` may be null.
extern "C" __global__ void
finish_energies(const double* __restrict__ inputs, int atom_count, const int* __restrict__ order,
                const long long* __restrict__ offsets, const int* __restrict__ edge_counts,
                const int* __restrict__ senders, const float* __restrict__ geometry, int slices, long long capacity,
                float* __restrict__ gradients, const float* __restrict__ pair_table, bool is_averaged,
                double energy_scale, const double* __restrict__ averaged_offsets, double* __restrict__ results) {
    const i64 slot = global_thread() / 32;
    if (slot >= atom_count) return;
    const Atom& atom = get_atom(inputs, order[slot]);
    const double inverse_count = 1.0 / get_grid(inputs, atom_count, atom.owner).count;
    const int lane = threadIdx.x % 32;
    const i64 first = offsets[slot], stop = first + edge_counts[slot];

    double pair_energy = 0;
    for (i64 edge = first + lane; edge < stop; edge += 32) {
        if (pair_table) {
            const int sender = get_atom(inputs, order[senders[edge]]).number;
            const float d = geometry[4 * edge + 3];
            const float2 pair = ((const PairTable*)pair_table)->energy_and_slope(atom.number, sender, d);
            pair_energy += pair.x;
            gradients[4 * edge] += pair.y;  // The slices are summed, so the first can take it.
        }
        if (!is_averaged) continue;
        const float share = inverse_count;
        for (int slice = 0; slice < slices; ++slice) {
            float4& g = ((float4*)gradients)[slice * capacity + edge];
            g = make_float4(g.x * share, g.y * share, g.z * share, g.w * share);
        }
    }
    pair_energy = warp_sum(pair_energy);
    if (lane > 0) return;
    double& energy = results[4 * (i64)order[slot] + 3];
    energy = (energy + pair_energy) * energy_scale * (is_averaged ? inverse_count : 1);
    if (averaged_offsets) energy += averaged_offsets[atom.number] * inverse_count;
}
