// The random numbers of dynamics/noise.py: Philox4x32-10, and the Box-Muller transform.

DEVICE uint4 philox(uint4 counter, u64 key) {
    unsigned key0 = (unsigned)key, key1 = (unsigned)(key >> 32);
#pragma unroll
    for (int round = 0; round < 10; ++round) {
        const u64 left = 0xD2511F53ull * counter.x, right = 0xCD9E8D57ull * counter.z;
        counter = make_uint4((unsigned)(right >> 32) ^ counter.y ^ key0, (unsigned)right,
                             (unsigned)(left >> 32) ^ counter.w ^ key1, (unsigned)left);
        key0 += 0x9E3779B9u;
        key1 += 0xBB67AE85u;
    }
    return counter;
}

// The logarithm is in float64, since float32 would lose the small radii, whose uniform numbers are close to 1.
DEVICE double normal_radius(unsigned word) { return sqrt(-2 * log((word + 0.5) * 0x1p-32)); }

// The angle from -1 to 1, in units of pi. float32 gives it as many digits as the forces have.
DEVICE float half_turns(unsigned word) { return ((int)word + 0.5) * 0x1p-31; }

DEVICE void draw_normals(u64 key, unsigned atom, unsigned replica, unsigned stream, i64 step, double (&out)[3]) {
    const uint4 words = philox(make_uint4(atom, replica, stream + 4 * (unsigned)(step >> 32), (unsigned)step), key);
    const double radius = normal_radius(words.x);
    out[0] = radius * cospif(half_turns(words.y));
    out[1] = radius * sinpif(half_turns(words.y));
    out[2] = normal_radius(words.z) * cospif(half_turns(words.w));
}
