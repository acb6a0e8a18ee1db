// From a frame's sums to its density: each node gathers the kernels of the bins within its reach.
//
// Sharing a particle between two bins widens its kernel, on average by a variance of a sixth of a squared bin.
// Smoothing uses a kernel that is narrower by as much, so that the leading error of binning cancels.

// This lane's part of the kernels of one row of bins, slid by `shift`, at x and its images.
DEVICE float gather_row(const Axis& axis, const Plan& plan, const u64* row, double x, double shift, double width) {
    const double reach = REACH * width;
    const double origin = plan.origin1 + shift;
    const float steepness = 1 / (width * plan.scale1);
    const float reach_in_bins = reach * plan.scale1;
    float total = 0;
    each_image(axis, x, origin - reach, origin + plan.bins1 / plan.scale1 + reach, [&](double place, int mirror) {
        const float sign = mirror ? plan.mirror_sign : 1;
        // Distances are measured from the bin under the node, so that float is precise enough for them.
        const double centre = (place - origin) * plan.scale1;
        const int middle = (int)centre;
        const int last = min(middle + (int)reach_in_bins + 1, (int)plan.bins1 - 1);
        const float fraction = centre - middle;
        for (int bin = max(middle - (int)reach_in_bins, 0) + threadIdx.x % NODE_LANES; bin <= last; bin += NODE_LANES) {
            total = fmaf(bell((bin - middle - fraction) * steepness), sign * (float)row[bin], total);
        }
    });
    return total;
}

// This lane's part of the sum of kernels of height 1 at one node.
DEVICE float gather(const Setup& setup, const Axis (&grid)[2], const Plan& plan, const u64* bins, int row, int column) {
    const double x = table(setup, grid[1].nodes)[column];
    const double unit = setup.has_weights ? UNIT : setup.axes == 1 ? SUBDIVISIONS : SUBDIVISIONS * SUBDIVISIONS;
    const double blur1 = 1 / (6 * plan.scale1 * plan.scale1);
    if (setup.axes == 1) {
        const double width = sqrt(plan.width1 * plan.width1 - blur1);
        // The narrower kernel is taller, to keep its mass.
        return gather_row(grid[1], plan, bins, x, 0, width) * (float)(plan.width1 / width / unit);
    }

    // Taking the bins' variance off the first axis changes the slope and the width about it, but not the covariance.
    const double square0 = plan.width0 * plan.width0;
    const double variance0 = square0 - 1 / (6 * plan.scale0 * plan.scale0);
    const double slope = plan.slope * square0 / variance0;
    const double width0 = sqrt(variance0);
    const double reach = REACH * width0;
    const double width1 = sqrt(plan.width1 * plan.width1 + plan.slope * (plan.slope - slope) * square0 - blur1);
    const double gap = 1 / plan.scale0;
    const double steepness = 1 / width0;
    const double end = plan.origin0 + plan.bins0 * gap;
    float total = 0;
    const double w = table(setup, grid[0].nodes)[row];
    each_image(grid[0], w, plan.origin0 - reach, end + reach, [&](double place, int mirror) {
        const float sign = mirror ? plan.mirror_sign : 1;
        const double centre = (place - plan.origin0) * plan.scale0;
        const int last = min((int)(centre + reach * plan.scale0), (int)plan.bins0 - 1);
        for (int bin_row = max((int)(centre - reach * plan.scale0), 0); bin_row <= last; ++bin_row) {
            const double offset = (centre - bin_row) * gap;
            total += sign * bell(offset * steepness) *
                     gather_row(grid[1], plan, bins + bin_row * plan.bins1, x, slope * offset, width1);
        }
    });
    return total * (float)(plan.width0 * plan.width1 / (width0 * width1) / unit);
}

// The width of the cell round a node. The two ends of a periodic axis share the first's cell, so `node` may change.
DEVICE double cell_width(const Setup& setup, const Axis& axis, int& node) {
    const double* nodes = table(setup, axis.nodes);
    const int last = axis.size - 1;
    if (axis.boundary != PERIODIC || node % last) return (nodes[min(node + 1, last)] - nodes[max(node - 1, 0)]) / 2;
    node = 0;
    return (nodes[1] - nodes[0] + nodes[last] - nodes[last - 1]) / 2;
}

// One thread for each word. Unlike a new array of zeros, this can be part of a graph.
extern "C" __global__ void clear(unsigned long long* words, long long count) {
    const i64 word = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (word < count) words[word] = 0;
}

// NODE_LANES threads for each node of `frames` frames from `first` on, so that their reads of a row of bins coalesce.
// The first of them owns the node's entry of `out`, and adds the batch's density to that of the earlier batches; for a
// pilot, its sum of kernels of height 1. `sums` starts at frame `first`, and the other arrays at frame 0.
extern "C" __global__ void smooth(const double* __restrict__ tables, int first, int frames, int action, int on_pilot,
                                  int is_first_batch, const double* __restrict__ plans,
                                  const unsigned long long* __restrict__ sums, double* __restrict__ out) {
    const Setup& setup = *(const Setup*)tables;
    const Axis(&grid)[2] = setup.grids[on_pilot];
    const int nodes = grid[0].size * grid[1].size;
    const i64 entry = ((i64)blockIdx.x * blockDim.x + threadIdx.x) / NODE_LANES;
    const int frame = min(entry / nodes, (i64)frames - 1);
    const int node = entry % nodes;
    // Threads past the end stay until the warp has summed, since the shuffles need every lane.
    const bool exists = entry < (i64)frames * nodes;
    const Plan& plan = ((const Plan*)plans)[first + frame];
    int row = node / (int)grid[1].size, column = node % (int)grid[1].size;
    sums += frame * (nodes + setup.bin_capacity);
    const bool is_binned = exists && action == BIN && plan.action == BIN;
    const float binned = warp_sum(is_binned ? gather(setup, grid, plan, sums + nodes, row, column) : 0.0f, NODE_LANES);
    if (!exists || threadIdx.x % NODE_LANES) return;

    double value;
    if (action == NEAREST) {
        const double height = setup.axes == 2 ? cell_width(setup, grid[0], row) : 1;
        const double volume = height * cell_width(setup, grid[1], column);
        value = sums[row * grid[1].size + column] / (volume * setup.count * setup.cell_size * histogram_unit(setup));
    } else {
        // Particles outside the bins have added their kernels to the node's own sum.
        const double total_mass = (setup.axes == 2 ? 2 * PI : sqrt(2 * PI)) * plan.width0 * plan.width1 * setup.count;
        value = (binned + (i64)sums[node] / (double)UNIT) / (on_pilot ? 1 : total_mass * setup.cell_size);
    }
    double& total = out[(i64)first * nodes + entry];
    total = is_first_batch ? value : total + value;
}

constexpr int RESTORE_THREADS = 256;
constexpr double MAX_MASS_GAIN = 20;  // As in numerics/constants.py.

// One block for each frame of a kernel estimate between absorbing walls. It makes the density zero at the walls and
// nowhere negative, and scales it to the surviving mass, as numerics/walls.py does. Each thread owns every n-th node.
extern "C" __global__ void __launch_bounds__(RESTORE_THREADS)
restore_mass(const double* __restrict__ tables, const double* __restrict__ moments, const double* __restrict__ plans,
             double* __restrict__ density) {
    __shared__ double warp_masses[RESTORE_THREADS / 32];
    const Setup& setup = *(const Setup*)tables;
    const Axis(&grid)[2] = setup.grids[0];
    const int columns = grid[1].size, nodes = grid[0].size * columns;
    density += (i64)blockIdx.x * nodes;
    double mass = 0;
    for (int node = threadIdx.x; node < nodes; node += RESTORE_THREADS) {
        int row = node / columns, column = node % columns;
        const bool is_wall = column % (columns - 1) == 0 || (setup.axes == 2 && row % (grid[0].size - 1) == 0);
        const double value = is_wall ? 0 : fmax(density[node], 0.0);
        density[node] = value;
        mass += value * cell_width(setup, grid[1], column) * (setup.axes == 2 ? cell_width(setup, grid[0], row) : 1);
    }
    mass = warp_sum(mass);
    if (threadIdx.x % 32 == 0) warp_masses[threadIdx.x / 32] = mass;
    __syncthreads();

    const double surviving = ((const Moments*)moments)[blockIdx.x].count / setup.count;
    if (surviving == 0) return;
    mass = 0;
    for (const double part : warp_masses) mass += part * setup.cell_size;
    const Plan& plan = ((const Plan*)plans)[blockIdx.x];
    const double slide = plan.slope * plan.width0;
    double width_in_gaps = sqrt(plan.width1 * plan.width1 + slide * slide) / setup.largest_gaps[1];
    if (setup.axes == 2) width_in_gaps = fmin(width_in_gaps, plan.width0 / setup.largest_gaps[0]);
    const double resolved = fmin(fmax(4 * width_in_gaps - 1, 0.0), 1.0);
    const double gain = 1 + resolved * (surviving / fmax(mass, surviving / MAX_MASS_GAIN) - 1);
    for (int node = threadIdx.x; node < nodes; node += RESTORE_THREADS) density[node] *= gain;
}
