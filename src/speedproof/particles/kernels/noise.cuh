// Noise: see noise.py.

DEVICE uint4 philox(unsigned a, unsigned b, unsigned c, unsigned d, u64 seed) {
    unsigned key0 = (unsigned)seed, key1 = (unsigned)(seed >> 32);
#pragma unroll
    for (int round = 0; round < 10; ++round) {
        const u64 left = 0xD2511F53ull * a, right = 0xCD9E8D57ull * c;
        a = (unsigned)(right >> 32) ^ b ^ key0, b = (unsigned)right;
        c = (unsigned)(left >> 32) ^ d ^ key1, d = (unsigned)left;
        key0 += 0x9E3779B9u, key1 += 0xBB67AE85u;
    }
    return make_uint4(a, b, c, d);
}

DEVICE float horner(float, float value) { return value; }
template <class... Rest>
DEVICE float horner(float x, float value, double next, Rest... rest) {
    return horner(x, fmaf(value, x, (float)next), rest...);
}

DEVICE void normal_pair(int radial, int angular, float& first, float& second) {
    const int bits = __float_as_int(fmaf((float)(radial & 0x7fffffff), 0x1p-31f, 0x1p-32f));
    const int exponent = (bits - 0x3f3504f3) >> 23;
    const float mantissa = __int_as_float(bits - exponent * (1 << 23));
    const float ratio = (mantissa - 1) / (mantissa + 1);
    const float series = ratio * horner(ratio * ratio, -4.0 / 9, -4.0 / 7, -4.0 / 5, -4.0 / 3, -4.0);
    const float radius = sqrtf(fmaf((float)exponent, (float)-1.3862943611198906, series));
    const float angle = (float)angular * (float)(PI * 0x1p-32), square = angle * angle;
    first = radius * (angle * horner(square, -1.0 / 39916800, 1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6, 1.0));
    second = (radial < 0 ? -radius : radius) *
             horner(square, 1.0 / 479001600, -1.0 / 3628800, 1.0 / 40320, -1.0 / 720, 1.0 / 24, -0.5, 1.0);
}

DEVICE void draw_normals(u64 seed, unsigned group, int step, int axis, float (&out)[OWN]) {
    const uint4 words = philox(group, step, axis, 0, seed);
    normal_pair(words.x, words.z, out[0], out[2]);
    normal_pair(words.y, words.w, out[1], out[3]);
}
