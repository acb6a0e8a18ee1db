// The message step, with the radial basis, the cutoff, the filter and the sum in one kernel each way.
//
// A block owns a few atoms, and each thread one feature, so sums need no atomics. A thread keeps its three rows of
// the filter in registers; the block works out a tile of edges' basis functions once, in shared memory. The message
// is linear in the filter, so a model with more than TERMS - 1 Gaussians takes several passes.

constexpr int TERMS = 21, PADDED_TERMS = 24, EDGE_TILE = 32, MOST_THREADS = 256;

struct Edges {
    const i64* offsets;
    const int *stops, *senders;
    const float4* places;
};
// `radial` has the cutoff, then each Gaussian's centre and 1 / (2 width^2). The last term is the filter's bias.
struct Filter {
    const float *radial, *weights;
    int terms, F;

    DEVICE void load(int first, int f, float (&w)[3][TERMS]) const {
#pragma unroll
        for (int k = 0; k < TERMS; ++k)
#pragma unroll
            for (int block = 0; block < 3; ++block)
                w[block][k] = f < F && first + k < terms ? weights[((first + k) * 3 + block) * F + f] : 0;
    }
};

struct alignas(16) Tile {
    float values[EDGE_TILE][PADDED_TERMS], slopes[EDGE_TILE][PADDED_TERMS];
    float4 places[EDGE_TILE];
    float cut[EDGE_TILE], cut_slope[EDGE_TILE];
    int senders[EDGE_TILE];

    template <bool SLOPES>
    DEVICE void fill(const Edges& edges, const Filter& filter, int base, int size, int first) {
        __syncthreads();
        if (threadIdx.x < size) {
            const float4 place = places[threadIdx.x] = edges.places[base + threadIdx.x];
            const float half_turn = place.w / (2 * filter.radial[0]), c = cospif(half_turn);
            senders[threadIdx.x] = edges.senders[base + threadIdx.x], cut[threadIdx.x] = c * c;
            if (SLOPES) cut_slope[threadIdx.x] = -3.14159265f / filter.radial[0] * c * sinpif(half_turn);
        }
        __syncthreads();
        for (int at = threadIdx.x; at < size * TERMS; at += blockDim.x) {
            const int edge = at / TERMS, k = at % TERMS, term = first + k;
            const bool is_gaussian = term < filter.terms - 1;
            const float away = is_gaussian ? places[edge].w - filter.radial[1 + 2 * term] : 0;
            const float rate = is_gaussian ? filter.radial[2 + 2 * term] * away : 0, g = expf(-rate * away);
            values[edge][k] = g * cut[edge];
            if (SLOPES) slopes[edge][k] = g * (cut_slope[edge] - 2 * rate * cut[edge]);
        }
        __syncthreads();
    }
};

// In the first layer v is zero, so the third block has no effect.
template <bool FIRST>
DEVICE void apply(const float (&w)[3][TERMS], const float (&row)[PADDED_TERMS], float (&out)[3]) {
    out[0] = out[1] = out[2] = 0;
#pragma unroll
    for (int quad = 0; quad < PADDED_TERMS / 4; ++quad) {
        const float4 four = 4 * quad + 1 < TERMS ? ((const float4*)row)[quad] : make_float4(row[4 * quad], 0, 0, 0);
        const float basis[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int k = 4 * quad; k < (4 * quad + 4 < TERMS ? 4 * quad + 4 : TERMS); ++k)
#pragma unroll
            for (int block = 0; block < 3 - FIRST; ++block) out[block] = fmaf(w[block][k], basis[k % 4], out[block]);
    }
}

template <bool FIRST>
DEVICE void forward(Tile& tile, const Edges& edges, const Filter& filter, int start, int stop, const float* h,
                    const float* bias, const float* v, float* s, float* out) {
    const int F = filter.F;
    for (int f = threadIdx.x; f - (int)threadIdx.x < F; f += blockDim.x)
        for (int first = 0; first < filter.terms; first += TERMS) {
            float w[3][TERMS];
            filter.load(first, f, w);
            const int own = min(f, F - 1);
            const float b0 = FIRST ? 0 : bias[own], b1 = FIRST ? 0 : bias[F + own], b2 = FIRST ? 0 : bias[2 * F + own];
            for (int atom = start; atom < stop; ++atom) {
                float scalar = 0, x = 0, y = 0, z = 0;
                for (i64 base = edges.offsets[atom]; base < edges.stops[atom]; base += EDGE_TILE) {
                    const int size = min(EDGE_TILE, (int)(edges.stops[atom] - base));
                    tile.fill<false>(edges, filter, base, size, first);
#pragma unroll 2
                    for (int edge = 0; edge < size; ++edge) {
                        const i64 at = (i64)tile.senders[edge] * 3 * F + own;
                        const float4 u = tile.places[edge];
                        float phi[3];
                        apply<FIRST>(w, tile.values[edge], phi);
                        const float m1 = phi[1] * (h[at + F] + b1);
                        scalar += phi[0] * (h[at] + b0), x += m1 * u.x, y += m1 * u.y, z += m1 * u.z;
                        if (FIRST) continue;
                        const float m2 = phi[2] * (h[at + 2 * F] + b2);
                        x += m2 * v[at], y += m2 * v[at + F], z += m2 * v[at + 2 * F];
                    }
                }
                if (f >= F) continue;
                const i64 at = (i64)atom * 3 * F + f;
                const float* before = first ? out : v;
                if (first || !FIRST) x += before[at], y += before[at + F], z += before[at + 2 * F];
                s[(i64)atom * F + f] += scalar, out[at] = x, out[at + F] = y, out[at + 2 * F] = z;
            }
        }
}

// Without `v` it is the first layer's, whose `h` has its bias already.
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
message(int count, int per_block, int F, int terms, const float* __restrict__ radial, const float* __restrict__ weights,
        const long long* __restrict__ offsets, const int* __restrict__ stops, const int* __restrict__ senders,
        const float* __restrict__ places, const float* __restrict__ h, const float* __restrict__ bias,
        const float* __restrict__ v, float* __restrict__ s, float* __restrict__ out) {
    __shared__ Tile tile;
    const Edges edges{offsets, stops, senders, (const float4*)places};
    const Filter filter{radial, weights, terms, F};
    const int start = blockIdx.x * per_block, stop = min(start + per_block, count);
    if (v) forward<false>(tile, edges, filter, start, stop, h, bias, v, s, out);
    else forward<true>(tile, edges, filter, start, stop, h, bias, v, s, out);
}

// The warp's sums of four values, in six shuffles: lane l ends with that of value l % 4.
DEVICE float four_sums(float a, float b, float c, float d) {
    const auto fold = [](float x, float y, int apart) {
        const bool is_upper = threadIdx.x & apart;
        return (is_upper ? y : x) + __shfl_xor_sync(ALL, is_upper ? x : y, apart);
    };
    const float low = fold(a, b, 1), high = fold(c, d, 1);
    float sum = fold(low, high, 2);
    for (int apart = 4; apart < 32; apart *= 2) sum += __shfl_xor_sync(ALL, sum, apart);
    return sum;
}

typedef float WarpSums[MOST_THREADS / 32][4 * EDGE_TILE];

// Every edge has its reverse, so an atom's own row also lists those that it sent to: it gathers, and never scatters.
template <bool FIRST>
DEVICE void backward(Tile& tile, WarpSums& sums, const Edges& edges, const Filter& filter, int start, int stop,
                     const float* h, const float* bias, const float* v, const float* gs, const float* gv, float* gh,
                     float* out, float* gradients) {
    const int F = filter.F;
    for (int f = threadIdx.x; f - (int)threadIdx.x < F; f += blockDim.x)
        for (int first = 0; first < filter.terms; first += TERMS) {
            float w[3][TERMS];
            filter.load(first, f, w);
            const int own = min(f, F - 1);
            for (int atom = start; atom < stop; ++atom) {
                const i64 mine = (i64)atom * 3 * F + own;
                const float h0 = h[mine] + (FIRST ? 0 : bias[own]), h1 = h[mine + F] + (FIRST ? 0 : bias[F + own]);
                const float h2 = FIRST ? 0 : h[mine + 2 * F] + bias[2 * F + own];
                const float vx = FIRST ? 0 : v[mine], vy = FIRST ? 0 : v[mine + F], vz = FIRST ? 0 : v[mine + 2 * F];
                float gh0 = 0, gh1 = 0, x = 0, y = 0, z = 0;
                for (i64 base = edges.offsets[atom]; base < edges.stops[atom]; base += EDGE_TILE) {
                    const int size = min(EDGE_TILE, (int)(edges.stops[atom] - base));
                    tile.fill<true>(edges, filter, base, size, first);
                    for (int edge = 0; edge < size; ++edge) {
                        const i64 other = tile.senders[edge], at = other * 3 * F + own;
                        const float g = gs[other * F + own], gx = gv[at], gy = gv[at + F], gz = gv[at + 2 * F];
                        const float4 u = tile.places[edge];
                        float phi[3], slope[3];
                        apply<FIRST>(w, tile.values[edge], phi), apply<FIRST>(w, tile.slopes[edge], slope);
                        const float along = gx * u.x + gy * u.y + gz * u.z, m1 = phi[1] * h1;
                        float length = slope[0] * h0 * g - slope[1] * h1 * along;
                        if (!FIRST) {
                            length += slope[2] * h2 * (gx * vx + gy * vy + gz * vz);
                            gh0 += phi[0] * g, gh1 -= phi[1] * along, x += phi[2] * gx, y += phi[2] * gy, z += phi[2] * gz;
                        }
                        const float sum = four_sums(length, m1 * gx, m1 * gy, m1 * gz);
                        if (threadIdx.x % 32 < 4) sums[threadIdx.x / 32][4 * edge + threadIdx.x % 32] = sum;
                    }
                    __syncthreads();
                    for (int at = threadIdx.x; at < 4 * size; at += blockDim.x) {
                        float sum = gradients[4 * base + at];
                        for (int warp = 0; warp < blockDim.x / 32; ++warp) sum += sums[warp][at];
                        gradients[4 * base + at] = sum;
                    }
                }
                if (FIRST || f >= F) continue;
                const float added[3] = {gh0, gh1, x * vx + y * vy + z * vz}, carried[3] = {x, y, z};
#pragma unroll
                for (int a = 0; a < 3; ++a) {
                    gh[mine + a * F] = added[a] + (first ? gh[mine + a * F] : 0);
                    out[mine + a * F] = h2 * carried[a] + (first ? out : gv)[mine + a * F];
                }
            }
        }
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
message_back(int count, int per_block, int F, int terms, const float* __restrict__ radial,
             const float* __restrict__ weights, const long long* __restrict__ offsets, const int* __restrict__ stops,
             const int* __restrict__ senders, const float* __restrict__ places, const float* __restrict__ h,
             const float* __restrict__ bias, const float* __restrict__ v, const float* __restrict__ gs,
             const float* __restrict__ gv, float* __restrict__ gh, float* __restrict__ out,
             float* __restrict__ gradients) {
    __shared__ Tile tile;
    __shared__ WarpSums sums;
    const Edges edges{offsets, stops, senders, (const float4*)places};
    const Filter filter{radial, weights, terms, F};
    const int start = blockIdx.x * per_block, stop = min(start + per_block, count);
    if (v) backward<false>(tile, sums, edges, filter, start, stop, h, bias, v, gs, gv, gh, out, gradients);
    else backward<true>(tile, sums, edges, filter, start, stop, h, bias, v, gs, gv, gh, out, gradients);
}
