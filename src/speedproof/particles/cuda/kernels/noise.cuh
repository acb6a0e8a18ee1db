// Philox4x32-10 and the Box-Muller transform, operation for operation as in numerics/noise.py.

// The counter's last word keeps the steps' numbers apart from those that place the particles.
constexpr unsigned STEP_STREAM = 0, START_STREAM = 1, WALL_STREAM = 2;

// Four random words for the counter (a, b, c, d).
DEVICE uint4 philox(unsigned a, unsigned b, unsigned c, unsigned d, u64 seed) {
    unsigned key0 = (unsigned)seed, key1 = (unsigned)(seed >> 32);
#pragma unroll
    for (int round = 0; round < 10; ++round) {
        // The halves of each product are one instruction. A product of 64-bit numbers compiles to two.
        const unsigned left_high = __umulhi(0xD2511F53u, a), left_low = 0xD2511F53u * a;
        const unsigned right_high = __umulhi(0xCD9E8D57u, c), right_low = 0xCD9E8D57u * c;
        a = right_high ^ b ^ key0;
        b = right_low;
        c = left_high ^ d ^ key1;
        d = left_low;
        key0 += 0x9E3779B9u;
        key1 += 0xBB67AE85u;
    }
    return make_uint4(a, b, c, d);
}

// A polynomial in x, whose coefficients follow with the highest power first.
DEVICE float horner(float, float value) { return value; }
template <class... Rest>
DEVICE float horner(float x, float value, double next, Rest... rest) {
    return horner(x, fmaf(value, x, (float)next), rest...);
}

// -2 log u, for the uniform number u that the low 31 bits of a random word give.
DEVICE float minus_two_log(int word) {
    // Write u as m 2^e with m near 1; then log m is 2 atanh((m - 1) / (m + 1)).
    constexpr int SQRT_HALF_BITS = 0x3f3504f3;
    constexpr double MINUS_TWO_LOG_TWO = -1.3862943611198906;
    const int bits = __float_as_int(fmaf((float)(word & 0x7fffffff), 0x1p-31f, 0x1p-32f));
    const int exponent = (bits - SQRT_HALF_BITS) >> 23;
    const float mantissa = __int_as_float(bits - exponent * (1 << 23));
    const float ratio = (mantissa - 1) / (mantissa + 1);
    const float series = ratio * horner(ratio * ratio, -4.0 / 9, -4.0 / 7, -4.0 / 5, -4.0 / 3, -4.0);
    return fmaf((float)exponent, (float)MINUS_TWO_LOG_TWO, series);
}

// Two standard normal numbers from two random words.
DEVICE void normal_pair(int radial, int angular, float& first, float& second) {
    const float radius = sqrtf(minus_two_log(radial));

    // Taylor series of the sine and the cosine over a half turn. The spare sign bit of `radial` picks the half.
    const float angle = (float)angular * (float)(PI * 0x1p-32);
    const float square = angle * angle;
    first = radius * (angle * horner(square, -1.0 / 39916800, 1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6, 1.0));
    second = (radial < 0 ? -radius : radius) *
             horner(square, 1.0 / 479001600, -1.0 / 3628800, 1.0 / 40320, -1.0 / 720, 1.0 / 24, -0.5, 1.0);
}

// The noise of one thread's particles, for one step and axis. Substep s draws for `axis` + 2 s.
DEVICE void draw_normals(u64 seed, unsigned group, int step, int axis, float (&out)[PER_THREAD]) {
    const uint4 words = philox(group, step, axis, STEP_STREAM, seed);
    normal_pair(words.x, words.z, out[0], out[2]);
    normal_pair(words.y, words.w, out[1], out[3]);
}
