// What the kernels share. cuda.py mirrors the structs.

typedef long long i64;
typedef unsigned long long u64;

constexpr int THREADS = 512, GROUPS = 128, OWN = 4, TILE = GROUPS * OWN;
constexpr int PRIVATE_SUMS = 8192, NODE_LANES = 8;
constexpr int FRACTION_BITS = 8, WHOLE = 1 << FRACTION_BITS;
constexpr unsigned ALL = 0xffffffffu;
constexpr float UNIT = 16777216.0f;  // A kernel's peak, or a logarithm of 1, in a sum.
constexpr double REACH = 6, MAX_VALUE = 1e60, PI = 3.14159265358979323846;

enum Boundary { OPEN, PERIODIC, REFLECTING, ABSORBING };
enum Action { NOTHING, BIN, DIRECT, NEAREST, LOG_PILOT, ADAPTIVE };
enum Bandwidth { GIVEN, BY_RULE, HISTOGRAM };

// `nodes`, `cumulative` and `drift` count doubles from the start of the tables, where the Setup itself stands.
struct Axis {
    i64 nodes, size, boundary, mirrors;
    double low, high, nodes_per_unit, period;
};
struct Setup {
    Axis grids[2][2];  // The result's, then the pilot's.
    i64 axes, is_single, cumulative, drift, bandwidth, capacity;
    u64 seed;
    double noise[2], shift[2], widths[2], spacing[2], rule_boost, floor_below, bins_per_width, count;
};
// Sums about Setup::shift.
struct Moments { double count, sum0, sum1, square0, cross, square1; };
// A kernel is a Gaussian of width0 on the first axis, times one of width1 about a line of `slope`.
// Bin i of an axis stands at origin + i / scale.
struct Plan {
    i64 action, bins0, bins1;
    double origin0, origin1, scale0, scale1, width0, slope, width1;
};

// A chunk of the particles, from number `base` on. A walk starts at frame 0; all else is read from one of the arrays.
struct Chunk {
    const double* doubles;
    const float* floats;
    i64 base;
    int count;
    double* kept;   // If given, the positions from which later frames go on.
    double* fault;  // Set if a caller's point is not a usable number.
};

#define DEVICE __device__ __forceinline__

DEVICE float fused(float a, float b, float c) { return fmaf(a, b, c); }
DEVICE double fused(double a, double b, double c) { return fma(a, b, c); }
DEVICE float below(float x) { return floorf(x); }
DEVICE double below(double x) { return floor(x); }
DEVICE float absent() { return __int_as_float(0x7fc00000); }
DEVICE float bell(float z) { return exp2f(-0.72134752f * z * z); }
DEVICE const double* table(const Setup& setup, i64 offset) { return (const double*)&setup + offset; }

template <class T>
DEVICE T warp_sum(T value, int lanes = 32) {
    for (int apart = lanes / 2; apart; apart /= 2) value += __shfl_xor_sync(ALL, value, apart);
    return value;
}
