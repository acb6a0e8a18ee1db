// The dense layers' matrix products. A CUDA graph needs these, since CuPy can't call cuBLAS within one.

// What follows a product, value by value. The same numbers are in `Finish` in network.py.
constexpr int PLAIN = 0;
constexpr int ACTIVATE = 1;  // Adds the bias and applies SiLU. `extra` gets the derivative, for the backward pass.
constexpr int SCALE = 2;     // Multiplies by `extra`, which is that derivative.
constexpr int ADD = 3;       // Adds `extra`.

// Finishes four values of a row from `column` on, and stores them at `at`.
DEVICE void store_finished(float4 four, int finish, const float* bias, int column, float* extra, float* out, i64 at) {
    float values[4] = {four.x, four.y, four.z, four.w};
    if (finish == ACTIVATE) {
        float slopes[4];
#pragma unroll
        for (int c = 0; c < 4; ++c) {
            const float x = values[c] + bias[column + c], sigmoid = 1 / (1 + expf(-x));
            values[c] = x * sigmoid;
            slopes[c] = sigmoid + x * sigmoid * (1 - sigmoid);
        }
        *(float4*)(extra + at) = make_float4(slopes[0], slopes[1], slopes[2], slopes[3]);
    } else if (finish != PLAIN) {
        const float4 loaded = *(const float4*)(extra + at);
        const float operands[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
        for (int c = 0; c < 4; ++c) values[c] = finish == SCALE ? values[c] * operands[c] : values[c] + operands[c];
    }
    *(float4*)(out + at) = make_float4(values[0], values[1], values[2], values[3]);
}

// Finishes a product that cuBLAS has left in `out`. One thread owns four values of a row.
extern "C" __global__ void finish_product(int rows, int columns, int finish, const float* __restrict__ bias,
                                          float* __restrict__ extra, float* out) {
    const i64 at = 4 * global_thread();
    if (at < (i64)rows * columns)
        store_finished(*(const float4*)(out + at), finish, bias, at % columns, extra, out, at);
}

constexpr int TANH = 2;  // Its index in ACTIVATIONS of network/weights.py.

// Adds the bias to a plain product and applies tanh or the shifted softplus, as ACTIVATE does for SiLU. These are rare,
// so they have a kernel of their own, and the products need no registers for them. One thread owns one value.
extern "C" __global__ void activate_other(int rows, int columns, int activation, const float* __restrict__ bias,
                                          float* __restrict__ slopes, float* __restrict__ out) {
    const i64 at = global_thread();
    if (at >= (i64)rows * columns) return;
    const float x = out[at] + bias[at % columns];
    if (activation == TANH) {
        const float y = tanhf(x);
        out[at] = y;
        slopes[at] = 1 - y * y;
    } else {
        out[at] = fmaxf(x, 0) + logf((1 + expf(-fabsf(x))) / 2);
        slopes[at] = 1 / (1 + expf(-x));
    }
}

// out = a times w, finished. `depth` and `columns` are multiples of 16.
//
// A block of X by Y threads owns a tile of the output, and each thread four columns of ROWS rows, in registers. The
// block takes DEPTH terms of the sums at a time through shared memory, and meanwhile fetches the next ones. Every sum
// runs in the order of its terms, so the size of the tile doesn't change the result.
template <int X, int Y, int ROWS, int DEPTH>
struct Product {
    static constexpr int THREADS = X * Y, QUADS = DEPTH / 4;
    static constexpr int A_LOADS = Y * ROWS * QUADS / THREADS, W_LOADS = DEPTH * X / THREADS;

    struct Tiles {
        float4 a[Y * ROWS][QUADS + 1];  // The spare quad puts the rows that a warp reads together into different banks.
        float4 w[DEPTH][X];
    };

    static DEVICE void run(Tiles& tiles, int rows, int depth, int columns, const float* a, const float* w, int finish,
                           const float* bias, float* extra, float* out) {
        const int thread = threadIdx.x, x = thread % X, y = thread / X, column = 4 * (blockIdx.y * X + x);
        const i64 first_row = (i64)blockIdx.x * Y * ROWS;
        float4 next_a[A_LOADS], next_w[W_LOADS], sums[ROWS] = {};

        // A place beyond a matrix repeats its last row or column, and is never stored or summed.
        const auto fetch = [&](int base) {
#pragma unroll
            for (int load = 0; load < A_LOADS; ++load) {
                const int index = thread + load * THREADS, k = min(base + 4 * (index % QUADS), depth - 4);
                next_a[load] = *(const float4*)(a + min(first_row + index / QUADS, (i64)rows - 1) * depth + k);
            }
#pragma unroll
            for (int load = 0; load < W_LOADS; ++load) {
                const int k = min(base + y + load * Y, depth - 1);
                next_w[load] = *(const float4*)(w + (i64)k * columns + min(column, columns - 4));
            }
        };

        fetch(0);
        for (int base = 0; base < depth; base += DEPTH) {
#pragma unroll
            for (int load = 0; load < A_LOADS; ++load)
                tiles.a[(thread + load * THREADS) / QUADS][thread % QUADS] = next_a[load];
#pragma unroll
            for (int load = 0; load < W_LOADS; ++load) tiles.w[y + load * Y][x] = next_w[load];
            __syncthreads();
            if (base + DEPTH < depth) fetch(base + DEPTH);
            for (int sixteen = 0; sixteen < DEPTH && base + sixteen < depth; sixteen += 16)
#pragma unroll
                for (int k = 0; k < 16; k += 4) add_four_terms(tiles, sixteen + k, x, y, sums);
            __syncthreads();
        }

        if (column >= columns) return;
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            const i64 row = first_row + y + r * Y;
            if (row < rows) store_finished(sums[r], finish, bias, column, extra, out, row * columns + column);
        }
    }

    static DEVICE void add_four_terms(const Tiles& tiles, int k, int x, int y, float4 (&sums)[ROWS]) {
        const float4 w0 = tiles.w[k][x], w1 = tiles.w[k + 1][x], w2 = tiles.w[k + 2][x], w3 = tiles.w[k + 3][x];
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            const float4 a = tiles.a[y + r * Y][k / 4], sum = sums[r];
            sums[r] = make_float4(fmaf(a.w, w3.x, fmaf(a.z, w2.x, fmaf(a.y, w1.x, fmaf(a.x, w0.x, sum.x)))),
                                  fmaf(a.w, w3.y, fmaf(a.z, w2.y, fmaf(a.y, w1.y, fmaf(a.x, w0.y, sum.y)))),
                                  fmaf(a.w, w3.z, fmaf(a.z, w2.z, fmaf(a.y, w1.z, fmaf(a.x, w0.z, sum.z)))),
                                  fmaf(a.w, w3.w, fmaf(a.z, w2.w, fmaf(a.y, w1.w, fmaf(a.x, w0.w, sum.w)))));
        }
    }
};

// Tiles of 16 by 16, for few atoms: they spread over the card, and wait for memory only once in 64 terms.
extern "C" __global__ void __launch_bounds__(64)
product(int rows, int depth, int columns, const float* __restrict__ a, const float* __restrict__ w, int finish,
        const float* __restrict__ bias, float* __restrict__ extra, float* __restrict__ out) {
    using Tiling = Product<4, 16, 1, 64>;
    __shared__ Tiling::Tiles tiles;
    Tiling::run(tiles, rows, depth, columns, a, w, finish, bias, extra, out);
}

// Tiles of 64 by 64, for many atoms: a thread does 128 multiply-adds for every 12 loads from shared memory.
extern "C" __global__ void __launch_bounds__(128)
large_product(int rows, int depth, int columns, const float* __restrict__ a, const float* __restrict__ w, int finish,
              const float* __restrict__ bias, float* __restrict__ extra, float* __restrict__ out) {
    using Tiling = Product<16, 8, 8, 16>;
    __shared__ Tiling::Tiles tiles;
    Tiling::run(tiles, rows, depth, columns, a, w, finish, bias, extra, out);
}
