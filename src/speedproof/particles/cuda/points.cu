// Work on a caller's own arrays, which lets them stay on the device.

#include "kernels/setup.cuh"
#include "kernels/geometry.cuh"

constexpr int EXTENT_THREADS = 256;
constexpr double LOG_UNIT = 1 << 30;  // What a logarithm of 1 adds to an integer sum.

DEVICE i64 thread_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

// One thread for each point. An absorbed one gives NaN.
extern "C" __global__ void interpolate(const double* __restrict__ tables, const double* __restrict__ double_values,
                                       const float* __restrict__ float_values, const double* __restrict__ doubles,
                                       const float* __restrict__ floats, int count, double* __restrict__ out,
                                       double* __restrict__ fault) {
    const i64 point = thread_index();
    if (point >= count) return;
    const Setup& setup = *(const Setup*)tables;
    const Numbers values{double_values, float_values}, points{doubles, floats};
    const double w = points[point * setup.axes], x = points[(point + 1) * setup.axes - 1];
    if (is_bad(setup, w, x)) *fault = 1;
    out[point] = w == w && x == x ? interpolate_at(setup, setup.grids[0], values, w, x) : not_a_number();
}

// The logarithm of a pilot estimate relative to `min_pilot`. A smaller estimate counts as `min_pilot`.
DEVICE double log_pilot(double pilot, double min_pilot) { return log(fmax(pilot / min_pilot, 1.0)); }

// Each thread owns every n-th sample, and each warp adds to `total` once. That is an integer, so any order will do.
extern "C" __global__ void sum_log_pilots(const double* __restrict__ pilots, int count, double min_pilot,
                                          unsigned long long* total) {
    u64 sum = 0;
    for (i64 sample = thread_index(); sample < count; sample += (i64)gridDim.x * blockDim.x) {
        sum += (u64)(log_pilot(pilots[sample], min_pilot) * LOG_UNIT + 0.5);
    }
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

// One thread for each sample: Abramson's law, relative to the pilot's geometric mean. `out` is (count, axes).
extern "C" __global__ void adaptive_widths(const double* __restrict__ pilots, int count, double min_pilot,
                                           const unsigned long long* __restrict__ total, int axes, double width0,
                                           double width1, double* __restrict__ out) {
    const i64 sample = thread_index();
    if (sample >= count) return;
    const double scale = exp((*total / LOG_UNIT / count - log_pilot(pilots[sample], min_pilot)) / 2);
    if (axes == 2) out[2 * sample] = scale * width0;
    out[(sample + 1) * axes - 1] = scale * width1;
}

// The least and the greatest value in each of one or two columns; NaN counts as infinite. Each block writes a row of
// each to `out`, so a second launch of one block on those rows finishes the job. A thread's stride is even, so it keeps
// to one column.
extern "C" __global__ void __launch_bounds__(EXTENT_THREADS)
column_extents(const double* __restrict__ doubles, const float* __restrict__ floats, long long size, int columns,
               double* __restrict__ out) {
    __shared__ double lows[EXTENT_THREADS], highs[EXTENT_THREADS];
    const Numbers values{doubles, floats};
    double low = values[threadIdx.x % columns], high = low;
#pragma unroll 4
    for (i64 index = thread_index(); index < size; index += (i64)gridDim.x * EXTENT_THREADS) {
        const double value = values[index];
        low = fmin(low, value);
        high = fmax(high, value == value ? value : INFINITY);
    }
    lows[threadIdx.x] = low;
    highs[threadIdx.x] = high;
    for (int apart = EXTENT_THREADS / 2; apart >= columns; apart /= 2) {
        __syncthreads();
        if (threadIdx.x >= apart) continue;
        lows[threadIdx.x] = low = fmin(low, lows[threadIdx.x + apart]);
        highs[threadIdx.x] = high = fmax(high, highs[threadIdx.x + apart]);
    }
    if (threadIdx.x >= columns) return;
    out[2 * blockIdx.x * columns + threadIdx.x] = low;
    out[(2 * blockIdx.x + 1) * columns + threadIdx.x] = high;
}

// Each block writes the sum of its threads' values to `out`, so a second launch of one block finishes the job.
extern "C" __global__ void __launch_bounds__(EXTENT_THREADS)
sum_values(const double* __restrict__ doubles, const float* __restrict__ floats, long long size,
           double* __restrict__ out) {
    __shared__ double warp_totals[EXTENT_THREADS / 32];
    const Numbers values{doubles, floats};
    double total = 0;
#pragma unroll 4
    for (i64 index = thread_index(); index < size; index += (i64)gridDim.x * EXTENT_THREADS) total += values[index];
    total = warp_sum(total);
    if (threadIdx.x % 32 == 0) warp_totals[threadIdx.x / 32] = total;
    __syncthreads();
    if (threadIdx.x) return;
    total = 0;
    for (const double part : warp_totals) total += part;
    out[blockIdx.x] = total;
}

// One thread for each entry of `out`.
extern "C" __global__ void take_entries(const double* __restrict__ values, const long long* __restrict__ indices,
                                        long long count, double* __restrict__ out) {
    const i64 entry = thread_index();
    if (entry < count) out[entry] = values[indices[entry]];
}

// One thread for each coordinate of a walk's positions, which it turns from cells into the caller's units,
// as numerics/cells.py does. Rounding must not carry a particle past the last node.
extern "C" __global__ void cells_to_units(double* __restrict__ positions, long long size, int axes,
                                          const double* __restrict__ lows_gaps_highs) {
    const i64 entry = thread_index();
    if (entry >= size) return;
    const double* axis = lows_gaps_highs + entry % axes;
    positions[entry] = fmin(__dadd_rn(__dmul_rn(positions[entry], axis[axes]), axis[0]), axis[2 * axes]);
}

// Twice the slope of U along one axis, in cells, at the entry that is at `node` of that axis: operation for operation
// as in numerics/cells.py.
DEVICE double twice_the_slope(Numbers U, i64 entry, i64 stride, const Axis& axis, int node) {
    const int last = axis.size - 1;
    const i64 start = entry - node * stride;
    const auto rise = [&](int from, int to) { return U[start + to * stride] - U[start + from * stride]; };
    if (0 < node && node < last) return rise(node - 1, node + 1);
    if (axis.boundary == PERIODIC) return rise(0, 1) + rise(last - 1, last);
    if (node == 0) return __dmul_rn(3, rise(0, 1)) - rise(1, 2);
    return __dmul_rn(3, rise(last - 1, last)) - rise(last - 2, last - 1);
}

// One thread for each of U's first `size` entries. It writes the drift on one `axis`, to a table of either type.
extern "C" __global__ void drift_on_axis(const double* __restrict__ tables, const double* __restrict__ doubles,
                                         const float* __restrict__ floats, long long size, int axis, double scale,
                                         double* __restrict__ double_drift, float* __restrict__ float_drift) {
    const i64 entry = thread_index();
    if (entry >= size) return;
    const Setup& setup = *(const Setup*)tables;
    const Axis& nodes = setup.grids[0][2 - setup.axes + axis];
    const i64 stride = axis == setup.axes - 1 ? 1 : setup.grids[0][1].size;
    const int node = entry / stride % nodes.size;
    const double drift = scale * twice_the_slope(Numbers{doubles, floats}, entry, stride, nodes, node);
    if (double_drift) double_drift[entry * setup.axes + axis] = drift;
    else float_drift[entry * setup.axes + axis] = drift;
}

constexpr double SEAM_TOLERANCE = 1e-3;  // As in numerics/substeps.py.

// U's second difference along one axis, at the entry that is at `node` of that axis. It is zero at a wall, and at a
// periodic seam across which U jumps.
DEVICE double second_difference(Numbers U, i64 entry, i64 stride, const Axis& axis, int node) {
    const int last = axis.size - 1;
    const i64 start = entry - node * stride;
    const auto rise = [&](int from, int to) { return U[start + to * stride] - U[start + from * stride]; };
    if (0 < node && node < last) return rise(node, node + 1) - rise(node - 1, node);
    const double after = rise(0, 1), before = rise(last - 1, last);
    const bool is_continuous = fabs(rise(last, 0)) <= SEAM_TOLERANCE * (fabs(after) + fabs(before));
    return axis.boundary == PERIODIC && is_continuous ? after - before : 0;
}

// Block (j, i) takes every n-th node of frame j, and raises that step's stiffness to the largest that it finds, as
// numerics/substeps.py defines it. `stiffness` starts as zeros, and holds the bits of doubles: those of numbers that
// are not negative are ordered as integers are.
extern "C" __global__ void measure_stiffness(const double* __restrict__ tables, const double* __restrict__ doubles,
                                             const float* __restrict__ floats, double scale0, double mixed_scale,
                                             double scale1, unsigned long long* stiffness) {
    const Setup& setup = *(const Setup*)tables;
    const Axis(&grid)[2] = setup.grids[0];
    const Numbers U{doubles, floats};
    const int rows = grid[0].size, columns = grid[1].size;
    double largest = 0;
    for (int node = blockIdx.y * blockDim.x + threadIdx.x; node < rows * columns; node += gridDim.y * blockDim.x) {
        const i64 entry = (i64)blockIdx.x * rows * columns + node;
        const int row = node / columns, column = node % columns;
        double curvature = scale1 * second_difference(U, entry, 1, grid[1], column);
        if (setup.axes == 2) {
            const double along0 = scale0 * second_difference(U, entry, columns, grid[0], row);
            const auto slope = [&](i64 middle) { return U[middle + columns] - U[middle - columns]; };
            const bool is_inside = row % (rows - 1) && column % (columns - 1);
            const double mixed = is_inside ? mixed_scale * (slope(entry + 1) - slope(entry - 1)) : 0;
            const double gap = along0 - curvature;
            curvature = (along0 + curvature + sqrt(gap * gap + 4 * mixed * mixed)) / 2;
        }
        if (curvature > largest) largest = curvature;
    }
    for (int apart = 16; apart; apart /= 2) largest = fmax(largest, __shfl_xor_sync(ALL_LANES, largest, apart));
    if (threadIdx.x % 32 == 0) atomicMax(stiffness + blockIdx.x, (u64)__double_as_longlong(largest));
}
