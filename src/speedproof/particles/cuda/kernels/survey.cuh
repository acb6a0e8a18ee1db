// The moments of stored positions about each frame's centre, for the cases that `walk` can't sum as it goes: on
// periodic axes the centre is the circular mean, and with weights it is the weighted mean.

// As in numerics/constants.py.
constexpr double MIN_RESULTANT = 1e-5, TIE_TURN = 0.2360679775, CENTRE_NUDGE = 1e-7;

// What a centre is found from. It takes the place of a `Moments`, and is added up in the same way.
struct CentreSums {
    double weight;
    double sums[2];     // Of the coordinates, or on a periodic axis of the sines of their angles from its middle.
    double cosines[2];
    double first[2];    // The first particle. All the others add zero.
};
static_assert(sizeof(CentreSums) == sizeof(Moments), "they share their arrays");

DEVICE double find_centre(const Axis& axis, const CentreSums& seen, int index) {
    if (axis.boundary != PERIODIC) return seen.weight > 0 ? seen.sums[index] / seen.weight : 0;
    const double sines = seen.sums[index], cosines = seen.cosines[index];
    if (sqrt(sines * sines + cosines * cosines) < MIN_RESULTANT * seen.weight) {
        return seen.first[index] + TIE_TURN * axis.period;
    }
    return axis.low + axis.period * (0.5 + atan2(sines, cosines) / (2 * PI) + CENTRE_NUDGE);
}

// The sine and the cosine of 2 * `half_angle`, which is within a quarter turn, by the series of cpu/circle.py.
// The library's functions would need a stack, for large angles.
DEVICE void direction(double half_angle, double& sine, double& cosine) {
    const double square = half_angle * half_angle;
    double half_sine = 1, half_cosine = 1;
#pragma unroll
    for (int power = 16; power; power -= 2) {
        half_sine = 1 - half_sine * square * (1.0 / (power * (power + 1)));
        half_cosine = 1 - half_cosine * square * (1.0 / (power * (power - 1)));
    }
    half_sine *= half_angle;
    sine = 2 * half_sine * half_cosine;
    cosine = 1 - 2 * half_sine * half_sine;
}

// The distance from `centre` to x or, on a periodic axis, to its nearest image.
DEVICE double deviation(const Axis& axis, double x, double centre) {
    const double offset = x - centre;
    if (axis.boundary != PERIODIC) return offset;
    if (offset < -axis.period / 2) return offset + axis.period;
    if (offset >= axis.period / 2) return offset - axis.period;
    return offset;
}

// One warp for each tile and frame from `first` on, so that the sums need no barrier and have a fixed order. It writes
// the tile's `Moments` about the frame's centre, or without `centres` its `CentreSums`.
//
// The positions are (frames, count, axes), and start at frame `first`. `out` is (frames, tiles).
extern "C" __global__ void __launch_bounds__(32)
survey(const double* __restrict__ tables, const double* __restrict__ doubles, const float* __restrict__ floats,
       const double* __restrict__ double_weights, const float* __restrict__ float_weights, int count, int first,
       int is_first_batch, const double* __restrict__ centres, double* __restrict__ out) {
    const Setup& setup = *(const Setup*)tables;
    const Axis(&grid)[2] = setup.grids[0];
    const Numbers positions{doubles, floats}, weights{double_weights, float_weights};
    const int stop = min((int)(blockIdx.x + 1) * TILE, count);
    Moments moments{};
    CentreSums sums{};
    for (int index = blockIdx.x * TILE + threadIdx.x; index < stop; index += 32) {
        const i64 entry = ((i64)blockIdx.y * count + index) * setup.axes;
        const double position[2] = {setup.axes == 2 ? positions[entry] : 0, positions[entry + setup.axes - 1]};
        if (position[1] != position[1]) continue;
        const double weight = weight_of(setup, weights, index);
        if (centres) {
            const double* centre = centres + 2 * (i64)(first + blockIdx.y);
            const double w = setup.axes == 2 ? deviation(grid[0], position[0], centre[0]) : 0;
            const double x = deviation(grid[1], position[1], centre[1]);
            moments.count += weight;
            moments.squared_weights += weight * weight;
            moments.sum0 += weight * w;
            moments.sum1 += weight * x;
            moments.square0 += weight * w * w;
            moments.cross += weight * w * x;
            moments.square1 += weight * x * x;
            continue;
        }
        sums.weight += weight;
#pragma unroll
        for (int axis = 0; axis < 2; ++axis) {
            if (axis == 0 && setup.axes == 1) continue;
            if (index == 0 && is_first_batch) sums.first[axis] = position[axis];
            if (grid[axis].boundary == PERIODIC) {
                double sine, cosine;
                direction(PI * ((position[axis] - grid[axis].low) / grid[axis].period - 0.5), sine, cosine);
                sums.sums[axis] += weight * sine;
                sums.cosines[axis] += weight * cosine;
            } else {
                sums.sums[axis] += weight * position[axis];
            }
        }
    }

    // One of the two structs is still all zeros.
    const double words[MOMENT_WORDS] = {
        moments.count + sums.weight,       moments.squared_weights + sums.sums[0], moments.sum0 + sums.sums[1],
        moments.sum1 + sums.cosines[0],    moments.square0 + sums.cosines[1],      moments.cross + sums.first[0],
        moments.square1 + sums.first[1]};
    out += ((i64)blockIdx.y * gridDim.x + blockIdx.x) * MOMENT_WORDS;
#pragma unroll
    for (int word = 0; word < MOMENT_WORDS; ++word) {
        const double total = warp_sum(words[word]);
        if (threadIdx.x == 0) out[word] = total;
    }
}
