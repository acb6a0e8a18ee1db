// From particles to sums. They are whole numbers, so the order of the atomics doesn't matter.

// One frame's sums. Where they fit, a block adds to its own copy in shared memory, and hands that on once.
struct Sums {
    u64* all;
    unsigned* own;
    bool is_private;

    // For amounts of which a block's particles can't overflow a word.
    DEVICE void add_small(int at, unsigned amount) const {
        if (is_private) atomicAdd(own + at, amount);
        else atomicAdd(all + at, (u64)amount);
    }

    DEVICE void add(int at, u64 amount) const {
        if (is_private && amount >> 32 == 0) amount = (amount + atomicAdd(own + at, (unsigned)amount)) >> 32 << 32;
        if (amount) atomicAdd(all + at, amount);
    }

    DEVICE void hand_on(int size) const {
        if (!is_private) return;
        __syncthreads();
        for (int at = threadIdx.x; at < size; at += THREADS)
            if (own[at]) atomicAdd(all + at, (u64)own[at]), own[at] = 0;
        __syncthreads();
    }
};

// Shares a particle between the bins round it. False if it lies outside them.
template <class T, int AXES>
DEVICE bool bin(const Plan& plan, T w, T x, const Sums& sums) {
    const int width = plan.bins1;
    const T along = fused(x - (T)plan.origin1, (T)(plan.scale1 * WHOLE), (T)0.5);
    if (!(along >= 0 && along < (T)((width - 1) * WHOLE))) return false;
    const int column = (int)along >> FRACTION_BITS, right = (int)along & (WHOLE - 1);
    if (AXES == 1) {
        sums.add_small(column, WHOLE - right), sums.add_small(column + 1, right);
        return true;
    }
    const T across = fused(w - (T)plan.origin0, (T)(plan.scale0 * WHOLE), (T)0.5);
    if (!(across >= 0 && across < (T)(((int)plan.bins0 - 1) * WHOLE))) return false;
    const int at = ((int)across >> FRACTION_BITS) * width + column, down = (int)across & (WHOLE - 1);
    sums.add_small(at, (WHOLE - down) * (WHOLE - right)), sums.add_small(at + 1, (WHOLE - down) * right);
    sums.add_small(at + width, down * (WHOLE - right)), sums.add_small(at + width + 1, down * right);
    return true;
}

// Calls f(node, distance, is_mirrored) for each node that a kernel at x, or an image of it, reaches.
template <class F>
DEVICE void each_reached(const Setup& setup, const Axis& axis, double x, double width, F f) {
    const double reach = REACH * width;
    each_image(axis, x, axis.low - reach, axis.high + reach, [&](double place, int is_mirrored) {
#pragma unroll 1
        for (int node = first_node(setup, axis, place - reach); node < (int)axis.size; ++node) {
            const double away = table(setup, axis.nodes)[node] - place;
            if (away > reach) break;
            f(node, away, is_mirrored);
        }
    });
}

// Adds one particle's kernel, `scale` times as wide, to the nodes.
template <int AXES>
DEVICE void spread(const Setup& setup, const Axis (&grid)[2], const Plan& plan, double w, double x, float scale,
                   const Sums& sums) {
    const auto along_row = [&](int start, double centre, float height) {
        const double steepness = 1 / (plan.width1 * scale);
        each_reached(setup, grid[1], centre, plan.width1 * scale, [&](int node, double away, int) {
            sums.add(start + node, (u64)fmaf(bell(away * steepness), height, 0.5f));
        });
    };
    if (AXES == 1) return along_row(0, x, UNIT / scale);
    each_reached(setup, grid[0], w, plan.width0 * scale, [&](int row, double away, int is_mirrored) {
        const float height = UNIT / (scale * scale) * bell(away / (plan.width0 * scale));
        along_row(row * (int)grid[1].size, x + plan.slope * (is_mirrored ? -away : away), height);
    });
}

struct Targets {
    const Moments* moments;
    const Plan* plans;
    const double* pilots;
    u64 *logs, *sums;
};

// A frame's sums are one for each node of the grid, then Setup::capacity bins.
template <class T, int AXES>
DEVICE void deposit_frame(Particles<T, AXES>& own, const Setup& setup, const Axis (&grid)[2], int action, int frame,
                          int first, const Targets& to, unsigned* shared) {
    const Plan& plan = to.plans[frame];
    if (action != NEAREST && plan.action == NOTHING) return;
    if (action == BIN) action = plan.action;
    const auto pilot_at = [&](double w, double x) {  // A sum of kernels of height 1, the particle's own among them.
        const Axis(&pilot)[2] = setup.grids[1];
        return fmaxf(interpolated(setup, pilot, to.pilots + frame * pilot[0].size * pilot[1].size, w, x), 1.0f);
    };
    if (action == LOG_PILOT) {
        u64 total = 0;
        own.each([&](int, T w, T x) { total += x == x ? (u64)(logf(pilot_at(w, x)) * UNIT + 0.5f) : 0; });
        total = warp_sum(total);
        if (threadIdx.x % 32 == 0) atomicAdd(to.logs + frame, total);
        return;
    }
    const int nodes = grid[0].size * grid[1].size, size = action == BIN ? plan.bins0 * plan.bins1 : nodes;
    u64* at_nodes = to.sums + (frame - first) * (nodes + setup.capacity);
    const Sums sums{at_nodes + (action == BIN ? nodes : 0), shared, size <= PRIVATE_SUMS};
    unsigned pending = 0;
#pragma unroll
    for (int at = 0; at < OWN; ++at)
        pending |= (own.x[at] == own.x[at] && !(action == BIN && bin<T, AXES>(plan, own.w[at], own.x[at], sums))) << at;
    if (pending) own.each([&](int at, T w, T x) {
        if (!(pending >> at & 1)) return;
        if (action == NEAREST) {
            const int row = AXES == 2 ? nearest(setup, grid[0], w) : 0, column = nearest(setup, grid[1], x);
            if (row >= 0 && column >= 0) sums.add_small(row * (int)grid[1].size + column, 1);
            return;
        }
        float scale = 1;
        if (action == ADAPTIVE)
            scale = sqrtf(expf((float)to.logs[frame] / UNIT / (float)to.moments[frame].count) / pilot_at(w, x));
        spread<AXES>(setup, grid, plan, w, x, scale, Sums{at_nodes, shared, sums.is_private && action != BIN});
    });
    sums.hand_on(size);
}

template <class T, int AXES>
DEVICE void deposit_frames(const Setup& setup, const Chunk& chunk, int first, int stop, int action, int on_pilot,
                           const Targets& to, unsigned* shared) {
    Particles<T, AXES> own{};
    own.walk(setup, chunk, first, stop, [&](int frame) {
        deposit_frame(own, setup, setup.grids[on_pilot], action, frame, first, to, shared);
    });
}

// `action` BIN means: as each frame's plan says. `on_pilot` picks the grid.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
deposit(const double* __restrict__ tables, const double* doubles, const float* floats, long long base, int count,
        int first, int stop, double* kept, double* fault, int action, int on_pilot,
        const double* __restrict__ moments, const double* __restrict__ plans, const double* __restrict__ pilots,
        unsigned long long* logs, unsigned long long* sums) {
    __shared__ unsigned shared[PRIVATE_SUMS];
    for (int at = threadIdx.x; at < PRIVATE_SUMS; at += THREADS) shared[at] = 0;
    __syncthreads();
    const Setup& setup = *(const Setup*)tables;
    const Chunk chunk{doubles, floats, base, count, kept, fault};
    const Targets to{(const Moments*)moments, (const Plan*)plans, pilots, logs, sums};
    FOR_PARTICLES(deposit_frames, setup, chunk, first, stop, action, on_pilot, to, shared);
}
