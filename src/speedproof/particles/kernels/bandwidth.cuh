// The bandwidth.

// A warp sums about one of its own particles, which float can do well. Lane i holds the sums of every 32nd frame
// from i on, so that the change to double and the atomics happen with all lanes busy.
template <class T, int AXES>
DEVICE void add_moments(const Setup& setup, const Chunk& chunk, int frames, Moments* moments) {
    Particles<T, AXES> own{};
    const int lane = threadIdx.x % 32;
    int held = 0;
    T shift0 = 0, shift1 = 0, sum0 = 0, sum1 = 0, square0 = 0, cross = 0, square1 = 0;
    own.walk(setup, chunk, 0, frames, [&](int frame) {
        T w = AXES == 2 ? __shfl_sync(ALL, own.w[0], 0) : 0, x = __shfl_sync(ALL, own.x[0], 0);
        if (x != x) w = setup.shift[0], x = setup.shift[1];
        T s0 = 0, s1 = 0, q0 = 0, q01 = 0, q1 = 0;
        int count = 0;
#pragma unroll
        for (int at = 0; at < OWN; ++at) {
            const bool lives = own.x[at] == own.x[at];
            const T down = AXES == 2 && lives ? own.w[at] - w : 0, along = lives ? own.x[at] - x : 0;
            count += __popc(__ballot_sync(ALL, lives));
            s0 += down, s1 += along, q0 += down * down, q01 += down * along, q1 += along * along;
        }
        if (AXES == 2) s0 = warp_sum(s0), q0 = warp_sum(q0), q01 = warp_sum(q01);
        s1 = warp_sum(s1), q1 = warp_sum(q1);
        if (lane == frame % 32)
            held = count, shift0 = w, shift1 = x, sum0 = s0, sum1 = s1, square0 = q0, cross = q01, square1 = q1;
        if ((frame % 32 != 31 && frame != frames - 1) || !held) return;
        Moments& out = moments[frame / 32 * 32 + lane];
        const double gap0 = shift0 - setup.shift[0], gap1 = shift1 - setup.shift[1];
        const double total0 = sum0 + held * gap0, total1 = sum1 + held * gap1;
        atomicAdd(&out.count, (double)held);
        atomicAdd(&out.sum1, total1);
        atomicAdd(&out.square1, square1 + gap1 * (sum1 + total1));
        if (AXES == 2) {
            atomicAdd(&out.sum0, total0);
            atomicAdd(&out.square0, square0 + gap0 * (sum0 + total0));
            atomicAdd(&out.cross, cross + gap0 * sum1 + gap1 * total0);
        }
        held = 0;
    });
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
survey(const double* __restrict__ tables, const double* __restrict__ doubles, const float* __restrict__ floats,
       long long base, int count, int frames, double* fault, double* moments) {
    const Setup& setup = *(const Setup*)tables;
    const Chunk chunk{doubles, floats, base, count, nullptr, fault};
    FOR_PARTICLES(add_moments, setup, chunk, frames, (Moments*)moments);
}

DEVICE double floored(double variance, double factor, double least) {
    return variance < least ? fmax(factor * variance, 1 - variance) : factor * variance;
}

// From the samples' covariance to the kernel's, both in squared spacings: see plan.covariances.
DEVICE void apply_rule(const Setup& setup, double count, double& first, double& cross, double& last) {
    const double factor = exp(log(count * setup.rule_boost) * -2 / (setup.axes + 4));
    if (setup.axes == 1) {
        last = floored(last, factor, setup.floor_below);
        return;
    }
    const double middle = (first + last) / 2, half = (first - last) / 2, radius = sqrt(half * half + cross * cross);
    const double least = fmax(setup.floor_below, 1e-12 * (middle + radius));
    const double wide = floored(middle + radius, factor, least);
    const double narrow = fmax(floored(middle - radius, factor, least), 1e-12 * wide);
    const double gain = radius > 0 ? (wide - narrow) / (2 * radius) : 0;
    first = (wide + narrow) / 2 + gain * half, last = (wide + narrow) / 2 - gain * half, cross *= gain;
}

DEVICE double place_bins(const Axis& axis, double mean, double away, double scale, double& origin) {
    origin = axis.boundary == OPEN ? mean - away : fmax(mean - away, axis.low);
    return floor(((axis.boundary == OPEN ? mean + away : fmin(mean + away, axis.high)) - origin) * scale) + 3;
}

// One thread for each frame. Bins cover the bulk of the particles; one outside them is summed directly.
extern "C" __global__ void make_plans(const double* __restrict__ tables, const double* __restrict__ moments,
                                      int frames, double* __restrict__ plans) {
    const int frame = blockIdx.x * blockDim.x + threadIdx.x;
    if (frame >= frames) return;
    const Setup& setup = *(const Setup*)tables;
    const Moments seen = ((const Moments*)moments)[frame];
    Plan plan{seen.count > 0 ? DIRECT : NOTHING, 1, 1, 0, 0, 0, 0, 1, 0, 1};
    const double mean0 = seen.sum0 / seen.count, mean1 = seen.sum1 / seen.count, degrees = fmax(seen.count - 1, 1.0);
    const double variance0 = fmax(seen.square0 - mean0 * seen.sum0, 0.0) / degrees;
    const double variance1 = fmax(seen.square1 - mean1 * seen.sum1, 0.0) / degrees;
    double first = setup.widths[0] * setup.widths[0], cross = 0, last = setup.widths[1] * setup.widths[1];
    if (setup.bandwidth == BY_RULE) {
        const double gap0 = setup.spacing[0], gap1 = setup.spacing[1];
        first = variance0 / (gap0 * gap0), last = variance1 / (gap1 * gap1);
        cross = (seen.cross - mean0 * seen.sum1) / degrees / (gap0 * gap1);
        apply_rule(setup, seen.count, first, cross, last);
        first *= gap0 * gap0, cross *= gap0 * gap1, last *= gap1 * gap1;
    }
    if (plan.action == DIRECT) {
        if (setup.axes == 2) plan.width0 = sqrt(first), plan.slope = cross / first;
        plan.width1 = sqrt(last - plan.slope * cross);
        const double tilt = plan.slope / plan.width1;
        plan.scale0 = setup.bins_per_width * sqrt(1 / (plan.width0 * plan.width0) + tilt * tilt);
        plan.scale1 = setup.bins_per_width / plan.width1;
    }
    for (int deviations = 5; deviations >= 3 && plan.action == DIRECT && setup.capacity; --deviations) {
        const double rows = setup.axes == 1 ? 1 : place_bins(setup.grids[0][0], setup.shift[0] + mean0,
                                                             deviations * sqrt(variance0), plan.scale0, plan.origin0);
        const double columns = place_bins(setup.grids[0][1], setup.shift[1] + mean1, deviations * sqrt(variance1),
                                          plan.scale1, plan.origin1);
        if (rows >= 1 && columns >= 1 && rows * columns <= setup.capacity)
            plan.action = BIN, plan.bins0 = rows, plan.bins1 = columns;
    }
    ((Plan*)plans)[frame] = plan;
}
