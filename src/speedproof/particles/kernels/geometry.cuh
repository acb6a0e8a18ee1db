// Nodes and their images: see cpu_geometry.py.

// The first node that is not below x, or the number of nodes.
DEVICE int first_node(const Setup& setup, const Axis& axis, double x) {
    if (x <= axis.low) return 0;
    if (x > axis.high) return axis.size;
    const double* nodes = table(setup, axis.nodes);
    int under = 0, over = axis.size - 1;
    const int guess = min((int)((x - axis.low) * axis.nodes_per_unit) + 1, over);
    if (nodes[guess - 1] < x && x <= nodes[guess]) return guess;
    while (over - under > 1) {
        const int middle = (under + over) / 2;
        if (nodes[middle] < x) under = middle;
        else over = middle;
    }
    return over;
}

// Calls f(place, is_mirrored) for x and each of its images from `low` to `high`.
template <class F>
DEVICE void each_image(const Axis& axis, double x, double low, double high, F f) {
#pragma unroll 1
    for (int mirror = 0; mirror < (int)axis.mirrors; ++mirror) {
        const double own = mirror ? 2 * axis.low - x : x, period = axis.period;
        const bool is_open = axis.boundary == OPEN;
        const double start = is_open ? 0 : ceil((low - own) / period);
        const int count = is_open ? low <= x && x <= high : (int)(floor((high - own) / period) - start) + 1;
#pragma unroll 1
        for (int turn = 0; turn < count; ++turn) f(own + (start + turn) * period, mirror);
    }
}

DEVICE int cell_of(const Setup& setup, const Axis& axis, double x, double& part) {
    const int at = min(max(first_node(setup, axis, x), 1), (int)axis.size - 1) - 1;
    const double* ends = table(setup, axis.nodes) + at;
    part = fmin(fmax((x - ends[0]) / (ends[1] - ends[0]), 0.0), 1.0);
    return at;
}

DEVICE double interpolated(const Setup& setup, const Axis (&grid)[2], const double* values, double w, double x) {
    double down = 0, right;
    values += cell_of(setup, grid[1], x, right);
    if (grid[0].size > 1) values += cell_of(setup, grid[0], w, down) * grid[1].size;
    const double upper = values[0] * (1 - right) + values[1] * right;
    if (down == 0) return upper;
    return upper * (1 - down) + (values[grid[1].size] * (1 - right) + values[grid[1].size + 1] * right) * down;
}

extern "C" __global__ void interpolate(const double* __restrict__ tables, const double* __restrict__ values,
                                       const double* __restrict__ points, int count, double* __restrict__ out) {
    const i64 at = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= count) return;
    const Setup& setup = *(const Setup*)tables;
    const double w = points[at * setup.axes], x = points[(at + 1) * setup.axes - 1];
    out[at] = w == w && x == x ? interpolated(setup, setup.grids[0], values, w, x) : absent();
}

// The cell round a node that holds x, or -1. A periodic axis's last cell counts as its first.
DEVICE int nearest(const Setup& setup, const Axis& axis, double x) {
    if (x < axis.low || x > axis.high) return -1;
    const double* nodes = table(setup, axis.nodes);
    int at = first_node(setup, axis, x);
    at -= at > 0 && x < (nodes[at - 1] + nodes[at]) / 2;
    return axis.boundary == PERIODIC && at == axis.size - 1 ? 0 : at;
}
