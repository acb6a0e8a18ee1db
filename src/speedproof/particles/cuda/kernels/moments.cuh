// The moments of one tile of particles at each frame. `make_plans` adds up the tiles.

constexpr int TILE_WARPS = GROUPS / 32;
constexpr int HELD_FRAMES = 32;  // A block gathers this many frames' sums before it passes a barrier to write them.

// The living particles of one warp, as sums about a point among them. The offsets are small, so float is accurate
// enough where the positions are float.
struct WarpMoments {
    Real shift0, shift1;
    Real sum0, sum1, square0, cross, square1;
    int count;
};

// Every lane of the warp must call it, and all get the result.
DEVICE WarpMoments warp_moments(const Setup& setup, const Real (&w)[PER_THREAD], const Real (&x)[PER_THREAD]) {
    WarpMoments sums{};
    if (AXES == 2) sums.shift0 = __shfl_sync(ALL_LANES, w[0], 0);
    sums.shift1 = __shfl_sync(ALL_LANES, x[0], 0);
    if (sums.shift1 != sums.shift1) {  // The warp's first particle is absorbed.
        sums.shift0 = setup.shift[0];
        sums.shift1 = setup.shift[1];
    }
#pragma unroll
    for (int slot = 0; slot < PER_THREAD; ++slot) {
        const bool is_alive = x[slot] == x[slot];
        const Real offset1 = is_alive ? x[slot] - sums.shift1 : 0;
        sums.count += __popc(__ballot_sync(ALL_LANES, is_alive));
        sums.sum1 += offset1;
        sums.square1 += offset1 * offset1;
        if (AXES == 2) {
            const Real offset0 = is_alive ? w[slot] - sums.shift0 : 0;
            sums.sum0 += offset0;
            sums.square0 += offset0 * offset0;
            sums.cross += offset0 * offset1;
        }
    }
    if (AXES == 2) {
        sums.sum0 = warp_sum(sums.sum0);
        sums.square0 = warp_sum(sums.square0);
        sums.cross = warp_sum(sums.cross);
    }
    sums.sum1 = warp_sum(sums.sum1);
    sums.square1 = warp_sum(sums.square1);
    return sums;
}

// Moves the warps' sums from their own shifts to the common one, and adds them in order.
DEVICE Moments tile_moments(const Setup& setup, const WarpMoments (&warps)[TILE_WARPS]) {
    Moments tile{};
#pragma unroll 1
    for (const WarpMoments& warp : warps) {
        const double gap1 = warp.shift1 - setup.shift[1];
        const double total1 = warp.sum1 + warp.count * gap1;
        tile.count += warp.count;
        tile.sum1 += total1;
        tile.square1 += warp.square1 + gap1 * (warp.sum1 + total1);
        if (AXES == 2) {
            const double gap0 = warp.shift0 - setup.shift[0];
            const double total0 = warp.sum0 + warp.count * gap0;
            tile.sum0 += total0;
            tile.square0 += warp.square0 + gap0 * (warp.sum0 + total0);
            tile.cross += warp.cross + gap0 * warp.sum1 + gap1 * total0;
        }
    }
    tile.squared_weights = tile.count;
    return tile;
}
