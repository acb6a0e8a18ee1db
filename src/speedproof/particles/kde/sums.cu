// The kernel density at scattered points: every sample's kernel at every point, as in an N-body code.

typedef long long i64;

constexpr int THREADS = 128;        // Of every block. It is also the number of samples that a block stages at once.
constexpr int MIN_BLOCKS = 3;       // On a multiprocessor. Left to itself, the compiler spills to fit more.
constexpr int MAX_AXES = 16;
constexpr int GROUP = 4;            // The samples between two looks at whether a sum must be rescaled.
constexpr float MIN_SHIFT = -1000;  // Scaled by it, float terms reach below the least double.
constexpr float HEADROOM = 32;      // A term may be this many powers of two above its sum's scale.

#define DEVICE __device__ __forceinline__

// A caller's array is of either type. The other pointer is null.
DEVICE double read(const double* doubles, const float* floats, i64 index) {
    return doubles ? doubles[index] : floats[index];
}

// Row blockIdx.y of the weighted sum of outer(v, v), where v is 1 followed by x - origin. A thread owns every n-th
// sample, and each warp writes its own part, so the order of the additions is fixed.
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
sum_moments(const double* __restrict__ doubles, const float* __restrict__ floats, const double* __restrict__ weights,
            int count, int axes, const double* __restrict__ origin, double* __restrict__ parts) {
    const int row = blockIdx.y, thread = blockIdx.x * THREADS + threadIdx.x;
    double sums[MAX_AXES + 1] = {};
    for (i64 sample = thread; sample < count; sample += gridDim.x * THREADS) {
        double factor = weights ? weights[sample] : 1;
        if (row) factor *= read(doubles, floats, sample * axes + row - 1) - origin[row - 1];
        sums[0] += factor;
#pragma unroll
        for (int axis = 0; axis < MAX_AXES; ++axis) {
            if (axis < axes) sums[axis + 1] += factor * (read(doubles, floats, sample * axes + axis) - origin[axis]);
        }
    }
#pragma unroll
    for (int column = 0; column <= MAX_AXES; ++column) {
        if (column > axes) continue;
        double sum = sums[column];
        for (int apart = 16; apart; apart /= 2) sum += __shfl_xor_sync(0xffffffffu, sum, apart);
        if (thread % 32 == 0) parts[((i64)(thread / 32) * gridDim.y + row) * (axes + 1) + column] = sum;
    }
}

// One thread for each column of `parts`, which it adds up in order. `places` says where in `out` each total goes.
extern "C" __global__ void __launch_bounds__(THREADS)
add_parts(const double* __restrict__ parts, int rows, int columns, double factor, const int* __restrict__ places,
          double* __restrict__ out) {
    const int column = blockIdx.x * THREADS + threadIdx.x;
    if (column >= columns) return;
    double total = 0;
#pragma unroll 8
    for (int row = 0; row < rows; ++row) total += parts[(i64)row * columns + column];
    out[places ? places[column] : column] = total * factor;
}

// A sample or a point, in units in which a sample's term is 2^(log_height - decay * distance^2). Unused axes are 0.
// The alignment lets a thread read 16 bytes of shared memory at once.
template <class Real, int AXES>
struct alignas(16) Row {
    Real x[AXES];
    Real log_height, decay;
};

// One thread for each value of the rows, which have `stride` values and room for `row_axes` axes. They go to an array
// of either type. Rows past `count` have no height. `transform` is the origin, followed by the whitening matrix.
extern "C" __global__ void __launch_bounds__(THREADS)
make_rows(const double* __restrict__ doubles, const float* __restrict__ floats, const double* __restrict__ weights,
          const double* __restrict__ scales, int count, int axes, const double* __restrict__ transform, int row_axes,
          int stride, double* __restrict__ double_rows, float* __restrict__ float_rows) {
    const i64 entry = (i64)blockIdx.x * THREADS + threadIdx.x, row = entry / stride;
    const int column = entry % stride;
    double value = 0;
    if (row >= count) {
        if (column == row_axes) value = -INFINITY;
        if (column == row_axes + 1) value = 1;
    } else if (column < axes) {
        const double* whitening = transform + (column + 1) * axes;
        for (int axis = 0; axis <= column; ++axis) {
            value += whitening[axis] * (read(doubles, floats, row * axes + axis) - transform[axis]);
        }
    } else if (column == row_axes) {
        value = log2(weights ? weights[row] : 1.0 / count);
        if (scales) value -= axes * log2(scales[row]);
    } else if (column == row_axes + 1) {
        value = scales ? 1 / (scales[row] * scales[row]) : 1;
    }
    if (double_rows) double_rows[entry] = value;
    else float_rows[entry] = value;
}

// One instruction. exp2f adds three more for subnormal results, which don't matter in a scaled sum.
DEVICE float power_of_two(float exponent) {
#ifdef __CUDA_ARCH__
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
#else
    return exp2f(exponent);
#endif
}

// A block owns POINTS * THREADS points, and every gridDim.y-th tile of samples, which it stages in shared memory.
// Each thread keeps POINTS points in registers, so one read of a sample serves several pairs, and nothing is atomic.
//
// A tile's terms are summed in float, divided by 2^shift. The shift rises with the largest term so far, so a point far
// from all samples keeps its relative accuracy. The tiles are summed in double.
template <class Real, int AXES, int POINTS>
DEVICE void sum_kernels(const Real* sample_rows, int tiles, const Real* point_rows, int count, double* parts) {
    typedef Row<Real, AXES> Item;
    __shared__ Item staged[THREADS];
    const int first = blockIdx.x * POINTS * THREADS + threadIdx.x;
    Real x[POINTS][AXES];
    float shifts[POINTS];
    double totals[POINTS];
#pragma unroll
    for (int p = 0; p < POINTS; ++p) {
        const Item& point = ((const Item*)point_rows)[min(first + p * THREADS, count - 1)];
#pragma unroll
        for (int axis = 0; axis < AXES; ++axis) x[p][axis] = point.x[axis];
        shifts[p] = MIN_SHIFT;
        totals[p] = 0;
    }

    for (int tile = blockIdx.y; tile < tiles; tile += gridDim.y) {
        __syncthreads();
        staged[threadIdx.x] = ((const Item*)sample_rows)[(i64)tile * THREADS + threadIdx.x];
        __syncthreads();
        float sums[POINTS] = {};
#pragma unroll 1
        for (int group = 0; group < THREADS; group += GROUP) {
            float exponents[POINTS][GROUP];
            float largest = -INFINITY;
#pragma unroll
            for (int s = 0; s < GROUP; ++s) {
                const Item sample = staged[group + s];
#pragma unroll
                for (int p = 0; p < POINTS; ++p) {
                    Real square = 0;
#pragma unroll
                    for (int axis = 0; axis < AXES; ++axis) {
                        const Real difference = x[p][axis] - sample.x[axis];
                        square += difference * difference;
                    }
                    exponents[p][s] = sample.log_height - sample.decay * square;
                    largest = fmaxf(largest, exponents[p][s] - shifts[p]);
                }
            }
            if (largest > HEADROOM) {  // Rare after the first few samples.
#pragma unroll
                for (int p = 0; p < POINTS; ++p) {
                    float shift = shifts[p];
#pragma unroll
                    for (int s = 0; s < GROUP; ++s) shift = fmaxf(shift, floorf(exponents[p][s]));
                    sums[p] *= power_of_two(shifts[p] - shift);
                    shifts[p] = shift;
                }
            }
#pragma unroll
            for (int p = 0; p < POINTS; ++p) {
#pragma unroll
                for (int s = 0; s < GROUP; ++s) sums[p] += power_of_two(exponents[p][s] - shifts[p]);
            }
        }
#pragma unroll
        for (int p = 0; p < POINTS; ++p) {
            totals[p] += sums[p] * __longlong_as_double((i64)((int)shifts[p] + 1023) << 52);  // Times 2^shift.
        }
    }
#pragma unroll
    for (int p = 0; p < POINTS; ++p) {
        if (first + p * THREADS < count) parts[(i64)blockIdx.y * count + first + p * THREADS] = totals[p];
    }
}

// The instances, as `LAYOUTS` in cuda.py lists them.
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
sum_float32_2(const float* samples, int tiles, const float* points, int count, double* parts) {
    sum_kernels<float, 2, 4>(samples, tiles, points, count, parts);
}
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
sum_float32_3(const float* samples, int tiles, const float* points, int count, double* parts) {
    sum_kernels<float, 3, 4>(samples, tiles, points, count, parts);
}
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
sum_float32_4(const float* samples, int tiles, const float* points, int count, double* parts) {
    sum_kernels<float, 4, 4>(samples, tiles, points, count, parts);
}
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
sum_float32_6(const float* samples, int tiles, const float* points, int count, double* parts) {
    sum_kernels<float, 6, 4>(samples, tiles, points, count, parts);
}
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
sum_float32_8(const float* samples, int tiles, const float* points, int count, double* parts) {
    sum_kernels<float, 8, 4>(samples, tiles, points, count, parts);
}
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
sum_float32_12(const float* samples, int tiles, const float* points, int count, double* parts) {
    sum_kernels<float, 12, 4>(samples, tiles, points, count, parts);
}
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
sum_float32_16(const float* samples, int tiles, const float* points, int count, double* parts) {
    sum_kernels<float, 16, 4>(samples, tiles, points, count, parts);
}
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
sum_float64_2(const double* samples, int tiles, const double* points, int count, double* parts) {
    sum_kernels<double, 2, 2>(samples, tiles, points, count, parts);
}
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
sum_float64_6(const double* samples, int tiles, const double* points, int count, double* parts) {
    sum_kernels<double, 6, 2>(samples, tiles, points, count, parts);
}
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
sum_float64_16(const double* samples, int tiles, const double* points, int count, double* parts) {
    sum_kernels<double, 16, 2>(samples, tiles, points, count, parts);
}
