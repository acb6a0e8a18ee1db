// From the particles' moments at each frame to that frame's kernel and bins.

constexpr double MIN_DEGREES = 1e-12, FINENESS_FOR_NOISE = 640;  // As in numerics/density.py.
constexpr int MAX_TILE_READERS = 64;  // In `make_plans`, the most groups of threads that read tiles side by side.

// One thread for each axis. Without a boundary, nothing says that a caller's points are near the grid, so their moments
// are summed about the first of them. This fetches it without a copy to the host.
extern "C" __global__ void shift_to_first_point(double* __restrict__ tables, const double* __restrict__ doubles,
                                                const float* __restrict__ floats) {
    Setup& setup = *(Setup*)tables;
    setup.shift[2 - setup.axes + threadIdx.x] = Numbers{doubles, floats}[threadIdx.x];
}

// The kernel's variance along a principal direction. Below `narrow`, a floor of one squared spacing fades in.
DEVICE double kernel_variance(double variance, double factor, double narrow) {
    if (variance < narrow) return fmax(factor * variance, 1 - variance);
    return factor * variance;
}

// Turns the samples' covariance into the kernel's, both in squared spacings: see numerics/density.py.
DEVICE void apply_rule(const Setup& setup, double count, double& variance0, double& covariance, double& variance1) {
    const double factor = exp(log(count * setup.count_multiplier) * -2 / (setup.axes + 4));
    if (setup.axes == 1) {
        variance1 = kernel_variance(variance1, factor, setup.narrow_variance);
        return;
    }
    // The eigenvalues of a symmetric 2 x 2 matrix are middle + radius and middle - radius.
    const double middle = (variance0 + variance1) / 2;
    const double half_gap = (variance0 - variance1) / 2;
    const double radius = sqrt(half_gap * half_gap + covariance * covariance);
    const double narrow = fmax(setup.narrow_variance, 1e-12 * (middle + radius));
    const double larger = kernel_variance(middle + radius, factor, narrow);
    const double smaller = fmax(kernel_variance(middle - radius, factor, narrow), 1e-12 * larger);
    // Scaling the part without a trace gives the new eigenvalues, and keeps the directions.
    const double gain = radius > 0 ? (larger - smaller) / (2 * radius) : 0;
    variance0 = (larger + smaller) / 2 + gain * half_gap;
    variance1 = (larger + smaller) / 2 - gain * half_gap;
    covariance *= gain;
}

// The part of one axis that bins cover.
struct Span {
    double low, high;

    DEVICE double bins(double scale) const { return floor(fmax(high - low, 0.0) * scale) + 3; }
};

// `half_range` on either side of `mean`, but within the domain, or without one within `margin` of the nodes.
DEVICE Span find_span(const Setup& setup, const Axis& axis, double centre, double mean, double half_range,
                      double margin) {
    Span limits{axis.low, axis.high};
    if (axis.boundary == OPEN) limits = Span{axis.low - margin, axis.high + margin};
    if (setup.unwraps) limits = Span{centre - axis.period / 2, centre + axis.period / 2};
    return Span{fmax(mean - half_range, limits.low), fmin(mean + half_range, limits.high)};
}

// The bins in one width of the kernel, for `count` particles spread over `volume` widths or their squares.
DEVICE double choose_fineness(const Setup& setup, double volume, double count) {
    const auto root = [&](double bins) { return setup.axes == 2 ? sqrt(bins / volume) : bins / volume; };
    const double needed = fmax(root(setup.cached_bins), sqrt(FINENESS_FOR_NOISE * sqrt(volume / count)));
    // Bins that are few because the particles are few are not made coarser to fit, since a direct sum is cheap then.
    const double fitting = setup.bin_capacity > setup.cached_bins ? 0.99 * root(setup.bin_capacity) : needed;
    return fmin(fmax(fmin(needed, fitting), setup.min_bins_per_width), setup.bins_per_width);
}

// Bins cover the bulk of the particles; one outside them is summed directly. The moments are sums about `centre`.
DEVICE Plan make_plan(const Setup& setup, const Moments& seen, const double* centre, int frame) {
    const Axis(&grid)[2] = setup.grids[0];
    Plan plan{seen.count > 0 ? DIRECT : NOTHING, 1, 1, 0, 0, 0, 0, 1, 0, 1, 1};  // One bin, and a kernel of width 1.
    if (plan.action == NOTHING) return plan;
    if (grid[1].boundary == ABSORBING && (frame || !setup.starts_at_wall)) plan.mirror_sign = -1;
    const double mean0 = seen.sum0 / seen.count, mean1 = seen.sum1 / seen.count;
    const double count = fmax(seen.count * seen.count / fmax(seen.squared_weights, 1e-300), 1.0);
    double degrees = seen.count - seen.squared_weights / seen.count;
    if (!(degrees > MIN_DEGREES * seen.count)) degrees = INFINITY;
    const double variance0 = fmax(seen.square0 - mean0 * seen.sum0, 0.0) / degrees;
    const double variance1 = fmax(seen.square1 - mean1 * seen.sum1, 0.0) / degrees;

    // The kernel's covariance matrix.
    double kernel00 = setup.widths[0] * setup.widths[0];
    double kernel01 = 0;
    double kernel11 = setup.widths[1] * setup.widths[1];
    if (setup.bandwidth == BY_RULE) {
        const double gap0 = setup.spacing[0], gap1 = setup.spacing[1];
        kernel00 = variance0 / (gap0 * gap0);
        kernel11 = variance1 / (gap1 * gap1);
        kernel01 = (seen.cross - mean0 * seen.sum1) / degrees / (gap0 * gap1);
        apply_rule(setup, count, kernel00, kernel01, kernel11);
        kernel00 *= gap0 * gap0;
        kernel01 *= gap0 * gap1;
        kernel11 *= gap1 * gap1;
    }

    // Its Cholesky factors, and its width along each axis, which the bins must resolve.
    if (setup.axes == 2) {
        plan.width0 = sqrt(kernel00);
        plan.slope = kernel01 / kernel00;
    }
    plan.width1 = sqrt(kernel11 - plan.slope * kernel01);
    const double tilt = plan.slope / plan.width1;
    const double along0 = 1 / sqrt(1 / (plan.width0 * plan.width0) + tilt * tilt);

    // The bins reach five standard deviations out, or as few as three if no more fit. Without a boundary they stop
    // where no kernel reaches a node. An outlier can stretch the kernel far past the other samples, so the last
    // attempt stays closer to the nodes. If that fails too, all is summed directly.
#pragma unroll 1
    for (int attempt = 0; attempt < 4 && plan.action == DIRECT && setup.bin_capacity; ++attempt) {
        const int deviations = 5 - attempt % 3;
        double margin0 = REACH * plan.width0, margin1 = REACH * sqrt(kernel11);
        if (attempt == 3) margin0 = REACH * along0, margin1 = REACH * plan.width1;
        Span rows{0, 0};
        if (setup.axes == 2) {
            rows = find_span(setup, grid[0], centre[0], centre[0] + mean0, deviations * sqrt(variance0), margin0);
        }
        const Span columns =
            find_span(setup, grid[1], centre[1], centre[1] + mean1, deviations * sqrt(variance1), margin1);
        const double volume = (rows.bins(1 / along0) - 2) * (columns.bins(1 / plan.width1) - 2);
        const double fineness = choose_fineness(setup, volume, count);
        plan.scale0 = fineness / along0;
        plan.scale1 = fineness / plan.width1;
        const double bins0 = setup.axes == 2 ? rows.bins(plan.scale0) : 1, bins1 = columns.bins(plan.scale1);
        if (!(bins0 * bins1 <= setup.bin_capacity)) continue;  // After a bad sample they may be NaN.
        plan.action = BIN;
        plan.bins0 = bins0;
        plan.bins1 = bins1;
        plan.origin0 = rows.low;
        plan.origin1 = columns.low;
    }
    return plan;
}

// One block for each frame from `first` on. It adds up the `tiles` entries that `walk` or `survey` left for that frame,
// and adds them to the frame's `moments` if the batch isn't the first. Each group of MOMENT_WORDS threads reads whole
// entries, so the reads coalesce.
//
// Then one thread makes the plan, if `plans` is given; the one after the last batch counts. If `finds_centres` is set,
// the entries are `CentreSums`, and that thread writes the frame's entry of `centres` instead.
extern "C" __global__ void __launch_bounds__(MOMENT_WORDS * MAX_TILE_READERS, 1)
make_plans(const double* __restrict__ tables, const double* __restrict__ tile_moments, int tiles, int first,
           int is_first_batch, int finds_centres, double* centres, double* moments, double* __restrict__ plans) {
    __shared__ double parts[MOMENT_WORDS * MAX_TILE_READERS];
    const int frame = first + blockIdx.x;
    const double* words = tile_moments + (i64)blockIdx.x * tiles * MOMENT_WORDS;
    double part = 0;
#pragma unroll 8
    for (int word = threadIdx.x; word < tiles * MOMENT_WORDS; word += blockDim.x) part += words[word];
    parts[threadIdx.x] = part;
    __syncthreads();

    if (threadIdx.x < MOMENT_WORDS) {
        double& out = moments[(i64)frame * MOMENT_WORDS + threadIdx.x];
        double total = is_first_batch ? 0 : out;
        for (int index = threadIdx.x; index < blockDim.x; index += MOMENT_WORDS) total += parts[index];
        out = total;
    }
    __syncthreads();
    if (threadIdx.x) return;
    const Setup& setup = *(const Setup*)tables;
    if (finds_centres) {
        for (int axis = 0; axis < 2; ++axis) {
            centres[2 * (i64)frame + axis] = find_centre(setup.grids[0][axis], ((CentreSums*)moments)[frame], axis);
        }
    } else if (plans) {
        const double* centre = centres ? centres + 2 * (i64)frame : setup.shift;
        ((Plan*)plans)[frame] = make_plan(setup, ((const Moments*)moments)[frame], centre, frame);
    }
}
