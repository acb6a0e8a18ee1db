// What the code from codegen.py may use: the basic operations of formulas/program.py, and the inputs of a program.
//
// CUDA fuses a plain * and + into one operation, which rounds once and so gives other bits than the CPU's. It never
// fuses or reorders __dadd_rn and __dmul_rn, so every sum and product of doubles in these kernels goes through them.

#include "../../../cuda/kernels/setup.cuh"
#include "../../../cuda/kernels/noise.cuh"

constexpr int MOVING = -1, PADDING = -4;  // As in types.py.

DEVICE double from_bits(u64 bits) { return __longlong_as_double((i64)bits); }
DEVICE u64 bits_of(double x) { return (u64)__double_as_longlong(x); }

DEVICE double add(double a, double b) { return __dadd_rn(a, b); }
DEVICE double subtract(double a, double b) { return __dadd_rn(a, -b); }
DEVICE double multiply(double a, double b) { return __dmul_rn(a, b); }

// From 2^52 on, doubles are 1 apart, so an integer that is added to that number stands in the low bits.
constexpr int MANTISSA_BITS = 52;
constexpr double SHIFT = 0x1p52, EXPONENT_BIAS = 1023;

DEVICE double power_of_two(double n) { return from_bits(bits_of(add(n, SHIFT + EXPONENT_BIAS)) << MANTISSA_BITS); }
DEVICE double mantissa_of(double x) { return from_bits((bits_of(x) & ((1ull << MANTISSA_BITS) - 1)) | bits_of(1)); }
DEVICE double exponent_of(double x) {
    return subtract(from_bits((bits_of(x) >> MANTISSA_BITS) | bits_of(SHIFT)), SHIFT + EXPONENT_BIAS);
}

// A number in (0, 1), as in sde/noise.py.
DEVICE double uniform_of(unsigned word) { return multiply(add(word, 0.5), 0x1p-32); }

// The inputs that all particles share. These arrays are only ever indexed by constants, so they need no memory.
struct Common {
    const double* scalars;
    const double* means;
    double time;
};
