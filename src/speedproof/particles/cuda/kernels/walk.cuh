// Placing and moving the particles, in cells, as cpu/walk.py does: the same fused operations give the same bits.

// The blocks that a multiprocessor must have room for. Left to itself, the compiler aims for more, and spills.
constexpr int WALK_BLOCKS = AXES == 1 ? 8 : 4;

// A position, or the drift at a node. It is aligned so that one instruction loads or stores it.
struct alignas(AXES * sizeof(Real)) Vector {
    Real parts[AXES];

    DEVICE Real w() const { return parts[0]; }
    DEVICE Real x() const { return parts[AXES - 1]; }
};

DEVICE Real blend(Real left, Real right, Real fraction) { return fused(right - left, fraction, left); }

// Inverts the distribution function of the hat round `node`. At an end, its outer half folds inwards.
DEVICE double place_in_hat(int node, unsigned word, double last) {
    const double uniform = (word + 0.5) * 0x1p-32;
    const double tail = sqrt(2 * fmin(uniform, 1 - uniform));
    const double place = fabs(node + (uniform < 0.5 ? tail - 1 : 1 - tail));
    return fmin(place, 2 * last - place);
}

// Applies the boundary to one coordinate. An absorbed particle becomes NaN in the `other` too.
DEVICE void confine(const Axis& axis, Real low, Real high, Real& x, Real& other) {
    if (!(x < low || x > high) || axis.boundary == OPEN) return;
    if (axis.boundary == ABSORBING) {
        x = other = not_a_number();
        return;
    }
    const Real period = axis.period;
    Real offset = fused(round_down((x - low) / period), -period, x - low);
    if (axis.boundary == REFLECTING) offset = min(offset, period - offset);
    x = min(max(low + offset, low), high);
}

// As in numerics/constants.py.
constexpr float NEGLIGIBLE_EXPONENT = 25, HOPELESS_VARIANCE = 4;

// Whether a Brownian bridge touched either wall of an axis, given -log of a uniform number. See cpu/bridge.py.
DEVICE bool has_touched(Real start, Real end, Real length, Real half_variance, float exponential) {
    const Real to_low = start * end, to_high = (length - start) * (length - end);
    const Real nearer = min(to_low, to_high), threshold = half_variance * exponential;
    if (nearer < threshold) return true;
    // Two walls are at most twice as likely to be touched as the nearer one.
    const bool is_doubtful = nearer < threshold + (Real)0.7 * half_variance &&
                             max(to_low, to_high) < NEGLIGIBLE_EXPONENT * half_variance;
    if (!is_doubtful) return false;
    if (half_variance > HOPELESS_VARIANCE * length * length) return true;

    // The method of images, relative to the uniform number. So few particles get here that float is accurate enough.
    const float steepness = length * length / half_variance, a = start / length, b = end / length;
    const int images = (int)sqrtf(NEGLIGIBLE_EXPONENT / steepness) + 1;
    float total = 0;
#pragma unroll 1
    for (int image = -images; image <= images; ++image) {
        total += expf(exponential - steepness * (image + a) * (image + b));
        if (image) total -= expf(exponential - steepness * image * (image + b - a));
    }
    return total > 1;
}

// The particles that one thread owns, each in a slot. They are GROUPS apart, so that a warp's accesses coalesce.
struct Particles {
    i64 first_particle;  // Of the batch.
    int count;
    Real w[PER_THREAD], x[PER_THREAD];

    // The particle's number within the batch.
    DEVICE static int index(int slot) { return blockIdx.x * TILE + slot * GROUPS + threadIdx.x; }

    // Calls f(slot, w, x) for each, with one copy of its code. The arrays rotate, since indexing them by a variable
    // would move them from registers to memory.
    template <class F>
    DEVICE void each(F f) {
#pragma unroll 1
        for (int slot = 0; slot < PER_THREAD; ++slot) {
            Real first_w = w[0], first_x = x[0];
            f(slot, first_w, first_x);
            w[0] = w[1], w[1] = w[2], w[2] = w[3], w[3] = AXES == 2 ? first_w : 0;
            x[0] = x[1], x[1] = x[2], x[2] = x[3], x[3] = first_x;
        }
    }

    // Draws the starting positions: first a node, by bisection, and then a place in that node's hat.
    DEVICE void start(const Setup& setup) {
        const double* cumulative = table(setup, setup.cumulative);
        const int rows = setup.grids[0][0].size, columns = setup.grids[0][1].size;
        each([&](int slot, Real& w, Real& x) {
            const uint4 words = philox(first_particle + index(slot), 0, 0, START_STREAM, setup.seed);
            const double uniform = (((u64)words.x << 32 | words.y) >> 11) * 0x1p-53;
            int node = 0;
            for (int last = rows * columns - 1; node < last;) {
                const int middle = (node + last) / 2;
                if (__ldg(cumulative + middle) <= uniform) node = middle + 1;
                else last = middle;
            }
            if (AXES == 2) {
                w = place_in_hat(node / columns, words.z, rows - 1);
                x = place_in_hat(node % columns, words.w, columns - 1);
            } else {
                x = place_in_hat(node, words.z, columns - 1);
            }
            if (index(slot) >= count) w = x = not_a_number();
        });
    }

    // Reads the positions at which an earlier launch stopped.
    DEVICE void resume(const Vector* previous) {
#pragma unroll
        for (int slot = 0; slot < PER_THREAD; ++slot) {
            w[slot] = x[slot] = not_a_number();
            if (index(slot) >= count) continue;
            const Vector position = previous[index(slot)];
            w[slot] = position.w();
            x[slot] = position.x();
        }
    }

    // Reads a caller's points, checks them, and applies the boundary.
    DEVICE void load(const Setup& setup, Numbers points, double* fault) {
#pragma unroll
        for (int slot = 0; slot < PER_THREAD; ++slot) {
            w[slot] = x[slot] = not_a_number();
            if (index(slot) >= count) continue;
            const i64 entry = (i64)index(slot) * AXES;
            const double given_w = points[entry], given_x = points[entry + AXES - 1];
            if (is_bad(setup, given_w, given_x)) {
                *fault = 1;
            } else if (given_w == given_w && given_x == given_x) {
                w[slot] = given_w;
                x[slot] = given_x;
            }
        }
        const Axis(&grid)[2] = setup.grids[0];
        each([&](int, Real& w, Real& x) {
            if (AXES == 2) confine(grid[0], grid[0].low, grid[0].high, w, x);
            confine(grid[1], grid[1].low, grid[1].high, x, w);
        });
    }

    DEVICE void store(Vector* out) const {
#pragma unroll
        for (int slot = 0; slot < PER_THREAD; ++slot) {
            Vector position;
            position.parts[0] = w[slot];
            position.parts[AXES - 1] = x[slot];
            if (index(slot) < count) out[index(slot)] = position;
        }
    }

    // Absorbs the particles that touched a wall of one axis on their way from `before`. `axis` is 0 for w, and 1 for x.
    DEVICE void absorb_touching(const Setup& setup, unsigned group, int frame, int channel, int axis, Real noise,
                                Real (&before)[PER_THREAD]) {
        const Real length = setup.grids[0][axis].size - 1, half_variance = noise * noise / 2;
        bool any_near = false;
#pragma unroll
        for (int slot = 0; slot < PER_THREAD; ++slot) {
            const Real end = axis ? x[slot] : w[slot];
            any_near |= min(before[slot] * end, (length - before[slot]) * (length - end)) <
                        NEGLIGIBLE_EXPONENT * half_variance;
        }
        if (!any_near) return;
        uint4 words = philox(group, frame, channel, WALL_STREAM, setup.seed);
        each([&](int, Real& w, Real& x) {
            if (has_touched(before[0], axis ? x : w, length, half_variance, 0.5f * minus_two_log(words.x))) {
                w = x = not_a_number();
            }
            // These rotate along with the positions.
            before[0] = before[1], before[1] = before[2], before[2] = before[3];
            words.x = words.y, words.y = words.z, words.z = words.w;
        });
    }

    // Takes the step that starts at `frame`, in the substeps that numerics/substeps.py planned.
    template <bool ABSORBS>
    DEVICE void step(const Setup& setup, const Real* __restrict__ drift, int frame) {
        const double* plan = table(setup, setup.substeps) + 3 * (i64)frame;
        drift += (i64)frame * setup.grids[0][0].size * setup.grids[0][1].size * AXES;
        const int last = (int)plan[0] - 1;
#pragma unroll 1
        for (int index = 0; index <= last; ++index) {
            substep<ABSORBS>(setup, drift, frame, 2 * index, plan[1 + (index == last)]);
        }
    }

    // Takes one Euler-Maruyama substep, which lasts a `fraction` of the step.
    template <bool ABSORBS>
    DEVICE void substep(const Setup& setup, const Real* __restrict__ drift, int frame, int channel, double fraction) {
        const Axis(&grid)[2] = setup.grids[0];
        const int rows = grid[0].size, columns = grid[1].size;
        const unsigned group = (first_particle / TILE + blockIdx.x) * GROUPS + threadIdx.x;
        const Real high0 = rows - 1, high1 = columns - 1;
        const double root = fraction == 1 ? 1 : sqrt(fraction);
        const Real part = fraction, noise0 = setup.noise[0] * root, noise1 = setup.noise[1] * root;
        float normals0[PER_THREAD], normals1[PER_THREAD];
        if (AXES == 2) draw_normals(setup.seed, group, frame, channel, normals0);
        draw_normals(setup.seed, group, frame, channel + AXES - 1, normals1);

        Real before_w[PER_THREAD], before_x[PER_THREAD];
        bool any_outside = false;
#pragma unroll
        for (int slot = 0; slot < PER_THREAD; ++slot) {
            before_w[slot] = w[slot], before_x[slot] = x[slot];
            // An absorbed particle reads the first cell, and stays NaN all the same.
            const int column = (int)min(max(x[slot], (Real)0), high1 - 1);
            const Real right = x[slot] - column;
            if (AXES == 1) {
                x[slot] = fused(part, blend(__ldg(drift + column), __ldg(drift + column + 1), right), x[slot]);
            } else {
                const int row = (int)min(max(w[slot], (Real)0), high0 - 1);
                const Vector* corner = (const Vector*)drift + (row * columns + column);
                const Vector a = corner[0], b = corner[1], c = corner[columns], d = corner[columns + 1];
                const Real down = w[slot] - row;
                w[slot] = fused(part, blend(blend(a.w(), b.w(), right), blend(c.w(), d.w(), right), down), w[slot]);
                x[slot] = fused(part, blend(blend(a.x(), b.x(), right), blend(c.x(), d.x(), right), down), x[slot]);
                w[slot] = fused(noise0, (Real)normals0[slot], w[slot]);
                any_outside |= w[slot] < 0 || w[slot] > high0;
            }
            x[slot] = fused(noise1, (Real)normals1[slot], x[slot]);
            any_outside |= x[slot] < 0 || x[slot] > high1;
        }
        if (ABSORBS) {
            if (AXES == 2) absorb_touching(setup, group, frame, channel, 0, noise0, before_w);
            absorb_touching(setup, group, frame, channel + AXES - 1, 1, noise1, before_x);
        }
        if (!any_outside) return;
        each([&](int, Real& w, Real& x) {
            if (AXES == 2) confine(grid[0], 0, high0, w, x);
            confine(grid[1], 0, high1, x, w);
        });
    }
};

// One block for each tile, which is as few particles as can share their noise: 100,000 particles are 196 blocks. Each
// thread keeps four particles in registers from frame `first` up to `stop`. Without `drift`, that is in the tables.
//
// They are a caller's points if `doubles` or `floats` is given. Else they go on from `previous`, which may be a frame
// of `positions`, since a thread touches only its own particles there. At frame 0 they are drawn.
//
// `positions` is (frames, particles, axes). `moments` is (frames, tiles), or null.
template <bool ABSORBS>
DEVICE void walk_tile(const double* __restrict__ tables, const Real* __restrict__ drift,
                      const double* __restrict__ doubles, const float* __restrict__ floats, const Real* previous,
                      i64 first_particle, int count, int first, int stop, Real* positions,
                      double* __restrict__ moments, double* __restrict__ fault) {
    __shared__ WarpMoments held[HELD_FRAMES][TILE_WARPS];
    const Setup& setup = *(const Setup*)tables;
    if (!drift) drift = (const Real*)table(setup, setup.drift);
    Particles particles{first_particle, count};
    if (doubles || floats) particles.load(setup, Numbers{doubles, floats}, fault);
    else if (first == 0) particles.start(setup);
    else particles.resume((const Vector*)previous);

    // No thread leaves early, not even one without particles, since the moments need shuffles and barriers.
    for (int frame = first; frame < stop; ++frame) {
        const int row = frame - first;
        if (frame) particles.step<ABSORBS>(setup, drift, frame - 1);
        particles.store((Vector*)positions + (i64)row * count);
        if (!moments) continue;

        const int place = row % HELD_FRAMES;
        const WarpMoments sums = warp_moments(setup, particles.w, particles.x);
        if (threadIdx.x % 32 == 0) held[place][threadIdx.x / 32] = sums;
        if (place < HELD_FRAMES - 1 && frame < stop - 1) continue;
        __syncthreads();
        if (threadIdx.x <= place) {  // One thread for each frame that is held.
            const i64 entry = (i64)(row - place + threadIdx.x) * gridDim.x + blockIdx.x;
            ((Moments*)moments)[entry] = tile_moments(setup, held[threadIdx.x]);
        }
        __syncthreads();
    }
}

extern "C" __global__ void __launch_bounds__(GROUPS, WALK_BLOCKS)
walk(const double* __restrict__ tables, const Real* __restrict__ drift, const double* __restrict__ doubles,
     const float* __restrict__ floats, const Real* previous, long long first_particle, int count, int first, int stop,
     Real* positions, double* __restrict__ moments, double* __restrict__ fault) {
    walk_tile<false>(tables, drift, doubles, floats, previous, first_particle, count, first, stop, positions, moments,
                     fault);
}

// The test at absorbing walls needs more registers, so it has a kernel of its own, with fewer blocks at once.
extern "C" __global__ void __launch_bounds__(GROUPS, WALK_BLOCKS * 3 / 4)
walk_absorbing(const double* __restrict__ tables, const Real* __restrict__ drift, const double* __restrict__ doubles,
               const float* __restrict__ floats, const Real* previous, long long first_particle, int count, int first,
               int stop, Real* positions, double* __restrict__ moments, double* __restrict__ fault) {
    walk_tile<true>(tables, drift, doubles, floats, previous, first_particle, count, first, stop, positions, moments,
                    fault);
}
