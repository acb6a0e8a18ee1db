// Adding particles to a frame's sums: to bins, to a histogram, or as kernels straight to the nodes.
// The sums are integers, so the order of the atomics doesn't change them.

constexpr int DEPOSIT_THREADS = 256;
constexpr int DEPOSIT_BLOCKS = AXES == 1 ? 3 : 2;  // On a multiprocessor. With more, a direct sum would spill.
constexpr int MAX_BLOCK_PARTICLES = 1 << 15;
static_assert((u64)MAX_BLOCK_PARTICLES * SUBDIVISIONS * SUBDIVISIONS >> 32 == 0, "a block's bins could overflow");

// As in numerics/constants.py.
constexpr double HEAVY_SHARE = 1.0 / 2000, MIN_HEAVY_WEIGHT = 8;
constexpr float MAX_WEIGHTED_SCALE = 32;

// Whether a sample is too heavy for the bins, so that its kernel is summed directly.
DEVICE bool is_heavy(const Setup& setup, double weight) {
    return weight > fmax(HEAVY_SHARE * setup.count, MIN_HEAVY_WEIGHT);
}

// One frame's sums. Where they fit, a block adds to a 32-bit copy in shared memory, and flushes that once.
struct Sums {
    u64* global;
    unsigned* shared;
    bool uses_shared;

    // For amounts so small that a block's particles can't overflow a word.
    DEVICE void add_small(int index, unsigned amount) const {
        if (uses_shared) atomicAdd(shared + index, amount);
        else atomicAdd(global + index, (u64)amount);
    }

    // For any amount, also a negative one in two's complement.
    // The thread whose addition overflows the shared word passes the carry on to the global sum.
    DEVICE void add(int index, u64 amount) const {
        if (uses_shared && amount >> 32 == 0) {
            amount = (amount + atomicAdd(shared + index, (unsigned)amount)) >> 32 << 32;
        }
        if (amount) atomicAdd(global + index, amount);
    }

    // Every thread of the block must call these two: one before its first addition, and one after its last.
    DEVICE void clear_copy(int size) const {
        if (!uses_shared) return;
        for (int index = threadIdx.x; index < size; index += DEPOSIT_THREADS) shared[index] = 0;
        __syncthreads();
    }

    DEVICE void flush_copy(int size) const {
        if (!uses_shared) return;
        __syncthreads();
        for (int index = threadIdx.x; index < size; index += DEPOSIT_THREADS) {
            if (shared[index]) atomicAdd(global + index, (u64)shared[index]);
        }
    }
};

// A plan's bins, in the positions' type. A place is in subdivisions of a bin: its high bits are the bin, and its low
// bits the fraction.
struct Bins {
    Real origin0, origin1, scale0, scale1, end0, end1;
    Real period0, period1;  // Zero, unless the bins may lie across a periodic seam.
    int columns;

    DEVICE Bins(const Setup& setup, const Plan& plan)
        : origin0(plan.origin0), origin1(plan.origin1),
          scale0(plan.scale0 * SUBDIVISIONS), scale1(plan.scale1 * SUBDIVISIONS),
          end0((plan.bins0 - 1) * SUBDIVISIONS), end1((plan.bins1 - 1) * SUBDIVISIONS),
          period0(setup.unwraps * setup.grids[0][0].period), period1(setup.unwraps * setup.grids[0][1].period),
          columns(plan.bins1) {}

    // The distance from `origin` to x, or to its image that lies within a period after `origin`.
    DEVICE static Real offset(Real x, Real origin, Real period) {
        const Real distance = x - origin;
        return distance < 0 ? distance + period : distance >= period ? distance - period : distance;
    }

    // False if the position is outside the bins, or NaN.
    DEVICE bool find(const Vector& position, int& place0, int& place1) const {
        const Real exact0 = AXES == 2 ? fused(offset(position.w(), origin0, period0), scale0, (Real)0.5) : 0;
        const Real exact1 = fused(offset(position.x(), origin1, period1), scale1, (Real)0.5);
        if (!(exact1 >= 0 && exact1 < end1 && (AXES == 1 || (exact0 >= 0 && exact0 < end0)))) return false;
        place0 = (int)exact0;
        place1 = (int)exact1;
        return true;
    }

    // Shares a particle between the bins round it, in proportion to how near they are.
    DEVICE void add(int place0, int place1, const Sums& sums) const {
        const int column = place1 >> FRACTION_BITS;
        const int right = place1 & (SUBDIVISIONS - 1);
        if (AXES == 1) {
            sums.add_small(column, SUBDIVISIONS - right);
            sums.add_small(column + 1, right);
            return;
        }
        const int corner = (place0 >> FRACTION_BITS) * columns + column;
        const int down = place0 & (SUBDIVISIONS - 1);
        sums.add_small(corner, (SUBDIVISIONS - down) * (SUBDIVISIONS - right));
        sums.add_small(corner + 1, (SUBDIVISIONS - down) * right);
        sums.add_small(corner + columns, down * (SUBDIVISIONS - right));
        sums.add_small(corner + columns + 1, down * right);
    }

    // The same for a sample with a weight. A weight of 1 adds UNIT in all.
    DEVICE void add_weight(int place0, int place1, double weight, const Sums& sums) const {
        const int corner = (place0 >> FRACTION_BITS) * columns + (place1 >> FRACTION_BITS);
        const int down = place0 & (SUBDIVISIONS - 1), right = place1 & (SUBDIVISIONS - 1);
        const double unit = weight * (UNIT / (SUBDIVISIONS * SUBDIVISIONS));
#pragma unroll
        for (int row = 0; row < AXES; ++row) {
            const double share = unit * (row ? down : SUBDIVISIONS - down);
            sums.add(corner + row * columns, (u64)(share * (SUBDIVISIONS - right) + 0.5));
            sums.add(corner + row * columns + 1, (u64)(share * right + 0.5));
        }
    }
};

// Bins this thread's share of `count` positions. Returns whether a living one among them lies outside the bins.
DEVICE bool add_to_bins(const Bins& bins, const Vector* __restrict__ positions, int count, const Sums& sums) {
    bool has_strays = false;
    for (int start = threadIdx.x; start < count; start += PER_THREAD * DEPOSIT_THREADS) {
        // All the loads come first, so that they wait for memory together.
        Vector loaded[PER_THREAD];
#pragma unroll
        for (int slot = 0; slot < PER_THREAD; ++slot) {
            loaded[slot] = positions[min(start + slot * DEPOSIT_THREADS, count - 1)];
        }
#pragma unroll
        for (int slot = 0; slot < PER_THREAD; ++slot) {
            if (start + slot * DEPOSIT_THREADS >= count) break;
            int place0, place1;
            if (bins.find(loaded[slot], place0, place1)) bins.add(place0, place1, sums);
            else has_strays |= loaded[slot].x() == loaded[slot].x();
        }
    }
    return has_strays;
}

// Calls f(node, offset, is_mirrored) for each node that a kernel at x, or an image of it, reaches.
template <class F>
DEVICE void each_node_in_reach(const Setup& setup, const Axis& axis, double x, double width, F f) {
    const double reach = REACH * width;
    each_image(axis, x, axis.low - reach, axis.high + reach, [&](double place, int is_mirrored) {
#pragma unroll 1
        for (int node = first_node(setup, axis, place - reach); node < (int)axis.size; ++node) {
            const double offset = table(setup, axis.nodes)[node] - place;
            if (offset > reach) break;
            f(node, offset, is_mirrored);
        }
    });
}

// Adds one particle's kernel, `scale` times as wide but of the same mass, to the nodes.
DEVICE void add_kernel(const Setup& setup, const Axis (&grid)[2], const Plan& plan, double w, double x, float scale,
                       float weight, const Sums& sums) {
    const float mirror_sign = plan.mirror_sign;
    const auto add_to_row = [&](int start, double centre, float height) {
        const double steepness = 1 / (plan.width1 * scale);
        each_node_in_reach(setup, grid[1], centre, plan.width1 * scale, [&](int node, double offset, int mirror) {
            const float value = bell(offset * steepness) * (mirror ? mirror_sign * height : height);
            sums.add(start + node, (u64)(i64)rintf(value));
        });
    };
    if (AXES == 1) return add_to_row(0, x, weight * UNIT / scale);
    // Along each row, a correlated kernel is a 1-D Gaussian whose centre slides. A mirror image tilts the other way.
    each_node_in_reach(setup, grid[0], w, plan.width0 * scale, [&](int row, double offset, int is_mirrored) {
        float height = weight * UNIT / (scale * scale) * bell(offset / (plan.width0 * scale));
        if (is_mirrored) height *= mirror_sign;
        add_to_row(row * (int)grid[1].size, x + plan.slope * (is_mirrored ? -offset : offset), height);
    });
}

// Calls f(position, weight) for each living particle in this thread's share of the `count` from `start` on.
template <class F>
DEVICE void each_living(const Setup& setup, const Vector* __restrict__ positions, Numbers weights, int start, int count,
                        F f) {
#pragma unroll 1
    for (int index = start + threadIdx.x; index < start + count; index += DEPOSIT_THREADS) {
        const Vector position = positions[index];
        const double weight = weight_of(setup, weights, index);
        if (position.x() == position.x() && weight > 0) f(position, weight);
    }
}

// A frame's pilot estimate at a particle. It is a sum of kernels of height 1, the particle's own among them, so it is
// at least the particle's weight.
DEVICE float pilot_at(const Setup& setup, const double* pilots, int frame, const Vector& position, double weight) {
    const Axis(&grid)[2] = setup.grids[1];
    const double* pilot = pilots + frame * grid[0].size * grid[1].size;
    return fmax(interpolate_at(setup, grid, pilot, position.w(), position.x()), fmax(weight, MIN_PILOT));
}

// Block (i, j) owns the i-th run of `block_particles` particles at frame `first` + j. The longer a run is, the fewer
// copies of the sums are flushed; its length doesn't change the result.
//
// The `action` BIN means: as the frame's plan says. `on_pilot` picks the grid. `positions` and `sums` start at frame
// `first`, and the other arrays at frame 0. A frame's sums are one for each node, and then Setup::bin_capacity bins.
extern "C" __global__ void __launch_bounds__(DEPOSIT_THREADS, DEPOSIT_BLOCKS)
deposit(const double* __restrict__ tables, const Real* __restrict__ positions,
        const double* __restrict__ double_weights, const float* __restrict__ float_weights, int count,
        int block_particles, int first, int action, int on_pilot, const double* __restrict__ moments,
        const double* __restrict__ plans, const double* __restrict__ pilots, unsigned long long* log_sums,
        unsigned long long* sums) {
    __shared__ unsigned shared[SHARED_SUMS];
    const Setup& setup = *(const Setup*)tables;
    const Axis(&grid)[2] = setup.grids[on_pilot];
    const int frame = first + blockIdx.y;
    const int start = blockIdx.x * block_particles;
    const Vector* particles = (const Vector*)positions + (i64)blockIdx.y * count;
    const Numbers weights{double_weights, float_weights};
    const int length = min(block_particles, count - start);
    const Plan& plan = ((const Plan*)plans)[frame];
    if (action != NEAREST && plan.action == NOTHING) return;
    if (action == BIN) action = plan.action;

    if (action == LOG_PILOT) {
        u64 total = 0;
        each_living(setup, particles, weights, start, length, [&](const Vector& position, double weight) {
            total += (u64)(i64)rintf((float)weight * logf(pilot_at(setup, pilots, frame, position, weight)) * UNIT);
        });
        total = warp_sum(total);
        if (threadIdx.x % 32 == 0) atomicAdd(log_sums + frame, total);
        return;
    }

    const int nodes = grid[0].size * grid[1].size;
    u64* node_sums = sums + blockIdx.y * (nodes + setup.bin_capacity);
    if (action == BIN) {
        const int size = plan.bins0 * plan.bins1;
        const Sums in_bins{node_sums + nodes, shared, size <= SHARED_SUMS};
        in_bins.clear_copy(size);
        const Bins bins(setup, plan);
        bool has_strays = false;
        if (setup.has_weights) {
            each_living(setup, particles, weights, start, length, [&](const Vector& position, double weight) {
                int place0, place1;
                if (is_heavy(setup, weight) || !bins.find(position, place0, place1)) has_strays = true;
                else bins.add_weight(place0, place1, weight, in_bins);
            });
        } else {
            has_strays = add_to_bins(bins, particles + start, length, in_bins);
        }
        in_bins.flush_copy(size);
        if (!has_strays) return;
    }

    // The few threads that met a particle outside the bins add its kernel straight to global memory, with no barrier.
    const Sums at_nodes{node_sums, shared, action != BIN && nodes <= SHARED_SUMS};
    float typical_pilot = 1;  // The geometric mean.
    if (action == ADAPTIVE) {
        typical_pilot = expf((float)(i64)log_sums[frame] / UNIT / (float)((const Moments*)moments)[frame].count);
    }
    at_nodes.clear_copy(nodes);
    each_living(setup, particles, weights, start, length, [&](const Vector& position, double weight) {
        if (action == NEAREST) {
            const int row = AXES == 2 ? nearest_node(setup, grid[0], position.w()) : 0;
            const int column = nearest_node(setup, grid[1], position.x());
            if (row < 0 || column < 0) return;
            const int node = row * (int)grid[1].size + column;
            if (setup.has_weights) at_nodes.add(node, (u64)(weight * histogram_unit(setup) + 0.5));
            else at_nodes.add_small(node, 1);
            return;
        }
        int place0, place1;
        if (action == BIN && !is_heavy(setup, weight) && Bins(setup, plan).find(position, place0, place1)) return;
        float scale = 1;
        if (action == ADAPTIVE) scale = sqrtf(typical_pilot / pilot_at(setup, pilots, frame, position, weight));
        if (setup.has_weights && grid[1].boundary != OPEN) scale = fminf(scale, MAX_WEIGHTED_SCALE);
        add_kernel(setup, grid, plan, position.w(), position.x(), scale, weight, at_nodes);
    });
    at_nodes.flush_copy(nodes);
}
