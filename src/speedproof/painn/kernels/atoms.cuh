// What stands between the dense layers: one thread for each atom and feature. cuBLAS adds no bias, so these do.
// `b` has b0, b2 and, but for the last layer, b1. `joined` has s and the norm of P.

struct Place {
    i64 atom;
    int f, F;
    bool exists;

    DEVICE Place(int count, int F) : atom(thread_number() / F), f(thread_number() % F), F(F), exists(atom < count) {}
    // In an array with `blocks` times F values for each atom.
    DEVICE i64 at(int blocks, int block = 0) const { return (atom * blocks + block) * F + f; }
};

// It also clears the results, so that a graph can be launched again.
extern "C" __global__ void embed(const double* __restrict__ inputs, int count, int F, const int* __restrict__ order,
                                 const float* __restrict__ embedding, const float* __restrict__ context,
                                 float* __restrict__ s, float* __restrict__ h, double* __restrict__ results,
                                 long long result_size) {
    for (i64 at = thread_number(); at < result_size; at += (i64)gridDim.x * blockDim.x) results[at] = 0;
    const Place own(count, F);
    if (!own.exists) return;
    const i64 element = atom_of(inputs, order[own.atom]).number;
    s[own.at(1)] = embedding[element * F + own.f];
    for (int block = 0; block < 2; ++block) h[own.at(3, block)] = context[(element * 3 + block) * F + own.f];
}

// SiLU in place, and its derivative.
extern "C" __global__ void activate(int count, int F, const float* __restrict__ bias, float* __restrict__ z,
                                    float* __restrict__ slopes) {
    const Place own(count, F);
    if (!own.exists) return;
    const float x = z[own.at(1)] + bias[own.f], sigmoid = 1 / (1 + expf(-x));
    z[own.at(1)] = x * sigmoid, slopes[own.at(1)] = sigmoid + x * sigmoid * (1 - sigmoid);
}

extern "C" __global__ void scale(int count, int F, const float* __restrict__ slopes, float* __restrict__ g) {
    const Place own(count, F);
    if (own.exists) g[own.at(1)] *= slopes[own.at(1)];
}

struct Mixed {
    float P[3], Q[3], dot;

    DEVICE Mixed(const float* PQ, const Place& own) : dot(0) {
#pragma unroll
        for (int a = 0; a < 3; ++a) P[a] = PQ[own.at(6, 2 * a)], Q[a] = PQ[own.at(6, 2 * a + 1)], dot += P[a] * Q[a];
    }
    DEVICE float norm(float epsilon) const { return sqrtf(P[0] * P[0] + P[1] * P[1] + P[2] * P[2] + epsilon); }
};

extern "C" __global__ void join(int count, int F, float epsilon, const float* __restrict__ PQ,
                                const float* __restrict__ s, float* __restrict__ joined) {
    const Place own(count, F);
    if (own.exists) joined[own.at(2)] = s[own.at(1)], joined[own.at(2, 1)] = Mixed(PQ, own).norm(epsilon);
}

// In the last layer there is no `out`.
extern "C" __global__ void update(int count, int F, const float* __restrict__ PQ, const float* __restrict__ b,
                                  const float* __restrict__ bias, const float* __restrict__ v, float* __restrict__ s,
                                  float* __restrict__ out) {
    const Place own(count, F);
    if (!own.exists) return;
    const Mixed mixed(PQ, own);
    const auto block = [&](int number) { return b[own.at(out ? 3 : 2, number)] + bias[number * F + own.f]; };
    s[own.at(1)] += block(0) + block(1) * mixed.dot;
    if (!out) return;
#pragma unroll
    for (int a = 0; a < 3; ++a) out[own.at(3, a)] = v[own.at(3, a)] + block(2) * mixed.Q[a];
}

// The gradient for b. In the last layer there is no `gv`; elsewhere `gs` first gets the later layer's `added`.
extern "C" __global__ void update_back(int count, int F, const float* __restrict__ PQ, const float* __restrict__ added,
                                       float* __restrict__ gs, const float* __restrict__ gv, float* __restrict__ gb) {
    const Place own(count, F);
    if (!own.exists) return;
    const Mixed mixed(PQ, own);
    const int blocks = gv ? 3 : 2;
    const float g = gv ? gs[own.at(1)] += added[own.at(1)] : gs[own.at(1)];
    gb[own.at(blocks)] = g, gb[own.at(blocks, 1)] = g * mixed.dot;
    if (gv) gb[own.at(3, 2)] = gv[own.at(3)] * mixed.Q[0] + gv[own.at(3, 1)] * mixed.Q[1] + gv[own.at(3, 2)] * mixed.Q[2];
}

extern "C" __global__ void join_back(int count, int F, float epsilon, const float* __restrict__ PQ,
                                     const float* __restrict__ b, const float* __restrict__ bias,
                                     const float* __restrict__ joined, float* __restrict__ gs,
                                     const float* __restrict__ gv, float* __restrict__ gPQ) {
    const Place own(count, F);
    if (!own.exists) return;
    const Mixed mixed(PQ, own);
    const auto block = [&](int number) { return b[own.at(gv ? 3 : 2, number)] + bias[number * F + own.f]; };
    const float by_dot = gs[own.at(1)] * block(1), by_norm = joined[own.at(2, 1)] / mixed.norm(epsilon);
#pragma unroll
    for (int a = 0; a < 3; ++a) {
        gPQ[own.at(6, 2 * a)] = by_dot * mixed.Q[a] + by_norm * mixed.P[a];
        gPQ[own.at(6, 2 * a + 1)] = by_dot * mixed.P[a] + (gv ? gv[own.at(3, a)] * block(2) : 0);
    }
    gs[own.at(1)] += joined[own.at(2)];
}

extern "C" __global__ void accumulate(int count, int F, const float* __restrict__ added, float* __restrict__ sum) {
    const Place own(count, F);
    if (own.exists) sum[own.at(1)] += added[own.at(1)];
}

// One warp for each slot: its energy, and that energy's gradient for `x`. `last` has the weights, then the bias.
extern "C" __global__ void read_out(int count, int F, const int* __restrict__ order, const float* __restrict__ last,
                                    const float* __restrict__ x, float* __restrict__ g, double* __restrict__ results) {
    const i64 slot = thread_number() / 32;
    if (slot >= count) return;
    float energy = 0;
    for (int f = threadIdx.x % 32; f < F; f += 32) energy += x[slot * F + f] * last[f], g[slot * F + f] = last[f];
    energy = warp_sum(energy);
    if (threadIdx.x % 32 == 0) results[4 * (i64)order[slot] + 3] = (double)energy + last[F];
}

// out = a times w, for a CUDA graph, in which CuPy can't call cuBLAS. Graphs are for few atoms, so tiles are small:
// 64 threads own 16 rows of 16 columns, four rows each. `depth` and `columns` are multiples of 16.
extern "C" __global__ void __launch_bounds__(64)
product(int rows, int depth, int columns, const float* __restrict__ a, const float* __restrict__ w,
        float* __restrict__ out) {
    __shared__ float left[16][65], right[64][16];
    const int x = threadIdx.x % 16, y = threadIdx.x / 16, column = blockIdx.y * 16 + x;
    const i64 top = (i64)blockIdx.x * 16;
    float sums[4] = {};
    for (int base = 0; base < depth; base += 64) {
        const int size = min(64, depth - base);
        if (threadIdx.x < size)
#pragma unroll
            for (int row = 0; row < 16; ++row)
                left[row][threadIdx.x] = a[min(top + row, (i64)rows - 1) * depth + base + threadIdx.x];
#pragma unroll 4
        for (int k = y; k < size; k += 4) right[k][x] = w[(base + k) * columns + column];
        __syncthreads();
#pragma unroll 16
        for (int k = 0; k < size; ++k)
#pragma unroll
            for (int row = 0; row < 4; ++row) sums[row] = fmaf(left[4 * y + row][k], right[k][x], sums[row]);
        __syncthreads();
    }
#pragma unroll
    for (int row = 0; row < 4; ++row)
        if (top + 4 * y + row < rows) out[(top + 4 * y + row) * columns + column] = sums[row];
}
