// From sums to the density.

// This lane's part of the kernels of a row of bins, at x and its images.
DEVICE float gather_row(const Axis& axis, const Plan& plan, const u64* row, double x, double shift, double width) {
    const double reach = REACH * width, origin = plan.origin1 + shift;
    const float steepness = 1 / (width * plan.scale1), span = reach * plan.scale1;
    float total = 0;
    each_image(axis, x, origin - reach, origin + plan.bins1 / plan.scale1 + reach, [&](double place, int) {
        const double centre = (place - origin) * plan.scale1;
        const int middle = (int)centre, last = min(middle + (int)span + 1, (int)plan.bins1 - 1);
        const float rest = centre - middle;
        for (int at = max(middle - (int)span, 0) + threadIdx.x % NODE_LANES; at <= last; at += NODE_LANES)
            total = fmaf(bell((at - middle - rest) * steepness), (float)row[at], total);
    });
    return total;
}

// Binning widens a kernel by a known variance, which is taken off again.
DEVICE float gather(const Setup& setup, const Axis (&grid)[2], const Plan& plan, const u64* bins, int row, int column) {
    const double x = table(setup, grid[1].nodes)[column], blur1 = 1 / (6 * plan.scale1 * plan.scale1);
    if (setup.axes == 1) {
        const double width = sqrt(plan.width1 * plan.width1 - blur1);
        return gather_row(grid[1], plan, bins, x, 0, width) * (float)(plan.width1 / width / WHOLE);
    }
    const double square0 = plan.width0 * plan.width0, variance0 = square0 - 1 / (6 * plan.scale0 * plan.scale0);
    const double slope = plan.slope * square0 / variance0, width0 = sqrt(variance0), reach = REACH * width0;
    const double width1 = sqrt(plan.width1 * plan.width1 + plan.slope * (plan.slope - slope) * square0 - blur1);
    const double gap = 1 / plan.scale0, steepness = 1 / width0, end = plan.origin0 + plan.bins0 * gap;
    float total = 0;
    each_image(grid[0], table(setup, grid[0].nodes)[row], plan.origin0 - reach, end + reach, [&](double place, int) {
        const double centre = (place - plan.origin0) * plan.scale0;
        const int last = min((int)(centre + reach * plan.scale0), (int)plan.bins0 - 1);
        for (int at = max((int)(centre - reach * plan.scale0), 0); at <= last; ++at) {
            const double away = (centre - at) * gap;
            total += bell(away * steepness) * gather_row(grid[1], plan, bins + at * plan.bins1, x, slope * away, width1);
        }
    });
    return total * (float)(plan.width0 * plan.width1 / (width0 * width1) / (WHOLE * WHOLE));
}

// The width of the cell round a node. The two ends of a periodic axis share one, and so `at` may change.
DEVICE double cell_width(const Setup& setup, const Axis& axis, int& at) {
    const double* nodes = table(setup, axis.nodes);
    const int last = axis.size - 1;
    if (axis.boundary != PERIODIC || at % last) return (nodes[min(at + 1, last)] - nodes[max(at - 1, 0)]) / 2;
    at = 0;
    return (nodes[1] - nodes[0] + nodes[last] - nodes[last - 1]) / 2;
}

// NODE_LANES threads for each node of `frames` frames, so that their reads of a row of bins coalesce. They add the
// density to `out`, or for a pilot, the sum of kernels of height 1.
extern "C" __global__ void smooth(const double* __restrict__ tables, int frames, int action, int on_pilot,
                                  const double* __restrict__ plans, const unsigned long long* __restrict__ sums,
                                  double* __restrict__ out) {
    const Setup& setup = *(const Setup*)tables;
    const Axis(&grid)[2] = setup.grids[on_pilot];
    const int nodes = grid[0].size * grid[1].size;
    const i64 item = ((i64)blockIdx.x * blockDim.x + threadIdx.x) / NODE_LANES;
    const int frame = min(item / nodes, (i64)frames - 1), node = item % nodes;
    const bool exists = item < (i64)frames * nodes;
    const Plan& plan = ((const Plan*)plans)[frame];
    int row = node / (int)grid[1].size, column = node % (int)grid[1].size;
    sums += frame * (nodes + setup.capacity);
    const bool is_binned = exists && action == BIN && plan.action == BIN;
    const float binned = warp_sum(is_binned ? gather(setup, grid, plan, sums + nodes, row, column) : 0.0f, NODE_LANES);
    if (!exists || threadIdx.x % NODE_LANES) return;
    if (action == NEAREST) {
        const double volume = (setup.axes == 2 ? cell_width(setup, grid[0], row) : 1) * cell_width(setup, grid[1], column);
        out[item] += sums[row * grid[1].size + column] / (volume * setup.count);
        return;
    }
    const double area = (setup.axes == 2 ? 2 * PI : sqrt(2 * PI)) * plan.width0 * plan.width1 * setup.count;
    out[item] += (binned + sums[node] / (double)UNIT) / (on_pilot ? 1 : area);
}
