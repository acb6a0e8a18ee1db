// The walk, in cells: see cpu_walk.py.

template <class T>
struct alignas(2 * sizeof(T)) Pair { T w, x; };

template <class T>
DEVICE T between(T left, T right, T part) { return fused(right - left, part, left); }

DEVICE double in_hat(int node, unsigned word, double last) {
    const double uniform = (word + 0.5) * 0x1p-32, tail = sqrt(2 * fmin(uniform, 1 - uniform));
    const double place = fabs(node + (uniform < 0.5 ? tail - 1 : 1 - tail));
    return fmin(place, 2 * last - place);
}

template <class T>
DEVICE void confine(const Axis& axis, T low, T high, T& x, T& other) {
    if (!(x < low || x > high) || axis.boundary == OPEN) return;
    if (axis.boundary == ABSORBING) {
        x = other = absent();
        return;
    }
    const T period = axis.period;
    T along = fused(below((x - low) / period), -period, x - low);
    if (axis.boundary == REFLECTING) along = min(along, period - along);
    x = min(max(low + along, low), high);
}

// One thread's particles. They are GROUPS apart, so that a warp's accesses coalesce.
template <class T, int AXES>
struct Particles {
    T w[OWN], x[OWN];

    DEVICE static int index(int own) {
        return (blockIdx.x * (THREADS / GROUPS) + threadIdx.x / GROUPS) * TILE + own * GROUPS + threadIdx.x % GROUPS;
    }

    // Calls f(w, x) for each, with one copy of its code. The arrays rotate, since an index would put them in memory.
    template <class F>
    DEVICE void each(F f) {
#pragma unroll 1
        for (int own = 0; own < OWN; ++own) {
            T first_w = w[0], first_x = x[0];
            f(own, first_w, first_x);
            w[0] = w[1], w[1] = w[2], w[2] = w[3], w[3] = AXES == 2 ? first_w : 0;
            x[0] = x[1], x[1] = x[2], x[2] = x[3], x[3] = first_x;
        }
    }

    DEVICE void start(const Setup& setup, const Chunk& chunk) {
        const double* cumulative = table(setup, setup.cumulative);
        const int rows = setup.grids[0][0].size, columns = setup.grids[0][1].size;
        each([&](int own, T& w, T& x) {
            const uint4 words = philox(chunk.base + index(own), 0, 0, 1, setup.seed);
            const double uniform = (((u64)words.x << 32 | words.y) >> 11) * 0x1p-53;
            int node = 0;
            for (int last = rows * columns - 1; node < last;) {
                const int middle = (node + last) / 2;
                if (__ldg(cumulative + middle) <= uniform) node = middle + 1;
                else last = middle;
            }
            if (AXES == 2) w = in_hat(node / columns, words.z, rows - 1);
            x = AXES == 2 ? in_hat(node % columns, words.w, columns - 1) : in_hat(node, words.z, columns - 1);
            if (index(own) >= chunk.count) w = x = absent();
        });
    }

    DEVICE void load(const Setup& setup, const Chunk& chunk) {
        const Axis(&grid)[2] = setup.grids[0];
        each([&](int own, T& w, T& x) {
            w = x = absent();
            if (index(own) >= chunk.count) return;
            const i64 at = (i64)index(own) * AXES;
            w = chunk.doubles ? chunk.doubles[at] : chunk.floats[at];
            x = chunk.doubles ? chunk.doubles[at + AXES - 1] : chunk.floats[at + AXES - 1];
            if (setup.cumulative) return;
            if (!(fabs((double)w) <= MAX_VALUE && fabs((double)x) <= MAX_VALUE)) w = x = absent(), *chunk.fault = 1;
            if (AXES == 2) confine<T>(grid[0], grid[0].low, grid[0].high, w, x);
            confine<T>(grid[1], grid[1].low, grid[1].high, x, w);
        });
    }

    DEVICE void store(const Chunk& chunk, double* out) const {
#pragma unroll
        for (int own = 0; own < OWN; ++own) {
            if (index(own) >= chunk.count) continue;
            if (AXES == 2) out[2 * (i64)index(own)] = w[own];
            out[(i64)index(own) * AXES + AXES - 1] = x[own];
        }
    }

    DEVICE void step(const Setup& setup, const Chunk& chunk, int number) {
        const Axis(&grid)[2] = setup.grids[0];
        const int rows = grid[0].size, columns = grid[1].size;
        const unsigned group = (chunk.base + index(0)) / TILE * GROUPS + threadIdx.x % GROUPS;
        const T* drift = (const T*)table(setup, setup.drift) + (i64)number * rows * columns * AXES;
        const T high0 = rows - 1, high1 = columns - 1, noise0 = setup.noise[0], noise1 = setup.noise[1];
        float normals0[OWN], normals1[OWN];
        if (AXES == 2) draw_normals(setup.seed, group, number, 0, normals0);
        draw_normals(setup.seed, group, number, AXES - 1, normals1);
        bool left = false;
#pragma unroll
        for (int own = 0; own < OWN; ++own) {
            const int column = (int)min(max(x[own], (T)0), high1 - 1);
            const T right = x[own] - column;
            if (AXES == 1) {
                x[own] += between(__ldg(drift + column), __ldg(drift + column + 1), right);
            } else {
                const int row = (int)min(max(w[own], (T)0), high0 - 1);
                const Pair<T>* corner = (const Pair<T>*)drift + (row * columns + column);
                const Pair<T> a = corner[0], b = corner[1], c = corner[columns], d = corner[columns + 1];
                const T down = w[own] - row;
                w[own] += between(between(a.w, b.w, right), between(c.w, d.w, right), down);
                x[own] += between(between(a.x, b.x, right), between(c.x, d.x, right), down);
                w[own] = fused(noise0, (T)normals0[own], w[own]);
                left |= w[own] < 0 || w[own] > high0;
            }
            x[own] = fused(noise1, (T)normals1[own], x[own]);
            left |= x[own] < 0 || x[own] > high1;
        }
        if (!left) return;
        each([&](int, T& w, T& x) {
            if (AXES == 2) confine<T>(grid[0], 0, high0, w, x);
            confine<T>(grid[1], 0, high1, x, w);
        });
    }

    // Calls visit(frame) at each frame from `first` up to `stop`.
    template <class Visit>
    DEVICE void walk(const Setup& setup, const Chunk& chunk, int first, int stop, Visit visit) {
        if (setup.cumulative && first == 0) start(setup, chunk);
        else load(setup, chunk);
        for (int frame = first; frame < stop; ++frame) {
            if (frame) step(setup, chunk, frame - 1);
            visit(frame);
        }
        if (chunk.kept) store(chunk, chunk.kept);
    }
};

// Calls f<T, AXES>(setup, ...) for the type and the axes of the particles.
#define FOR_PARTICLES(f, setup, ...)                                        \
    if (setup.axes == 1 && setup.is_single) f<float, 1>(setup, __VA_ARGS__); \
    else if (setup.axes == 1) f<double, 1>(setup, __VA_ARGS__);              \
    else if (setup.is_single) f<float, 2>(setup, __VA_ARGS__);               \
    else f<double, 2>(setup, __VA_ARGS__)

template <class T, int AXES>
DEVICE void record_frames(const Setup& setup, const Chunk& chunk, int first, int stop, double* out) {
    Particles<T, AXES> own{};
    own.walk(setup, chunk, first, stop, [&](int frame) {
        own.store(chunk, out + (i64)(frame - first) * chunk.count * AXES);
    });
}

// Writes the positions, as (frames, particles, axes).
extern "C" __global__ void __launch_bounds__(THREADS, 1)
record(const double* __restrict__ tables, const double* doubles, const float* floats, long long base, int count,
       int first, int stop, double* kept, double* fault, double* __restrict__ out) {
    const Setup& setup = *(const Setup*)tables;
    const Chunk chunk{doubles, floats, base, count, kept, fault};
    FOR_PARTICLES(record_frames, setup, chunk, first, stop, out);
}
