// The constants, structs and small helpers that all kernels share. tables.py mirrors `Axis` and `Setup`.

typedef long long i64;
typedef unsigned long long u64;

constexpr int PER_THREAD = 4;   // Particles: as many as one call of Philox has words.
constexpr int GROUPS = 128;     // The threads that share a tile.
constexpr int TILE = GROUPS * PER_THREAD;
constexpr int SHARED_SUMS = 8192;  // The most sums of which a block keeps a copy in shared memory.
constexpr int NODE_LANES = 8;      // The threads that smooth one node.
constexpr int FRACTION_BITS = 8;
constexpr int SUBDIVISIONS = 1 << FRACTION_BITS;  // A place between two bins is rounded to one of these steps.
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr float UNIT = 16777216.0f;  // What a kernel's peak, or a logarithm of 1, adds to a sum.
constexpr double REACH = 6;          // A kernel is cut off this many standard deviations out.
constexpr double MIN_PILOT = 1e-3;   // As in numerics/constants.py.
constexpr double MAX_VALUE = 1e60;
constexpr double PI = 3.14159265358979323846;

// As in numerics/constants.py.
enum Boundary { OPEN, PERIODIC, REFLECTING, ABSORBING };
enum Action { NOTHING, BIN, DIRECT, NEAREST, LOG_PILOT, ADAPTIVE };

enum Bandwidth { NUMERIC, BY_RULE, HISTOGRAM };

// One axis of a grid. A 1-D grid lies on the second axis, and has a single node on the first.
struct Axis {
    i64 nodes;  // An offset into the tables.
    i64 size, boundary;
    i64 mirrors;  // The images in one period: 2 between walls, else 1.
    double low, high, nodes_per_unit;
    double period;  // The distance at which images repeat.
};

// It stands at the start of the tables, and offsets count doubles from there.
struct Setup {
    Axis grids[2][2];  // The result's, then the pilot's.
    i64 axes;
    i64 allows_nan;         // Whether a NaN among a caller's points is an absorbed particle, and no fault.
    i64 cumulative, drift, substeps;  // Offsets into the tables; 0 for a caller's points, which don't walk.
    i64 bandwidth;
    i64 bin_capacity;  // The bins that each frame has room for.
    i64 unwraps;         // Whether the particles are measured from their circular mean.
    i64 starts_at_wall;  // Whether frame 0 adds its mirror images, even at an absorbing wall.
    i64 has_weights;
    u64 seed;
    double noise[2];   // The standard deviation of a step.
    double shift[2];   // A point near the particles, about which their moments are summed.
    double widths[2];  // A numeric bandwidth.
    double spacing[2], count_multiplier, narrow_variance;  // For a rule: see numerics/density.py.
    double bins_per_width, min_bins_per_width, cached_bins;  // See `choose_fineness` there.
    double largest_gaps[2];  // Between the result's nodes.
    double weight_scale;     // It brings the mean of a caller's weights to 1.
    double count;      // All the call's particles, the absorbed among them.
    double cell_size;  // The caller's measure of a unit length or area, since a walk is measured in cells.
};

// The living particles of one frame, as sums about Setup::shift or the frame's centre. `count` sums their weights.
struct Moments {
    double count, squared_weights, sum0, sum1, square0, cross, square1;
};
constexpr int MOMENT_WORDS = sizeof(Moments) / sizeof(double);

// What `deposit` does at one frame.
struct Plan {
    i64 action, bins0, bins1;
    // Bin i of an axis stands at origin + i / scale.
    double origin0, origin1, scale0, scale1;
    // The kernel is a Gaussian of width0 on the first axis, times one of width1 about a line of `slope`.
    double width0, slope, width1;
    double mirror_sign;  // -1 where mirror images are subtracted, else 1.
};

#define DEVICE __device__ __forceinline__

// An array that is of either type, since a caller's points may be. The other pointer is null.
struct Numbers {
    const double* doubles;
    const float* floats;

    DEVICE double operator[](i64 index) const { return doubles ? doubles[index] : floats[index]; }
};

// A sample's weight, scaled to a mean of 1. Both pointers are null if there are no weights.
DEVICE double weight_of(const Setup& setup, Numbers weights, i64 index) {
    return setup.has_weights ? weights[index] * setup.weight_scale : 1;
}

// What a weight of 1 adds to a histogram. All the weights together add 2^62.
DEVICE double histogram_unit(const Setup& setup) { return setup.has_weights ? 0x1p62 / setup.count : 1; }

// Whether a caller's point can't be used.
DEVICE bool is_bad(const Setup& setup, double w, double x) {
    return fabs(w) > MAX_VALUE || fabs(x) > MAX_VALUE || (!setup.allows_nan && (w != w || x != x));
}

// Overloads, so that code for float never computes in double.
DEVICE float fused(float a, float b, float c) { return fmaf(a, b, c); }
DEVICE double fused(double a, double b, double c) { return fma(a, b, c); }
DEVICE float round_down(float x) { return floorf(x); }
DEVICE double round_down(double x) { return floor(x); }

DEVICE float not_a_number() { return __int_as_float(0x7fc00000); }

// exp(-z^2 / 2), in base 2, for which a GPU has an instruction.
DEVICE float bell(float z) { return exp2f(-0.72134752f * z * z); }

DEVICE const double* table(const Setup& setup, i64 offset) { return (const double*)&setup + offset; }

// The sum over each group of `lanes` neighbouring lanes, in all of them. Every lane of the warp must call it.
template <class T>
DEVICE T warp_sum(T value, int lanes = 32) {
    for (int apart = lanes / 2; apart; apart /= 2) value += __shfl_xor_sync(ALL_LANES, value, apart);
    return value;
}
