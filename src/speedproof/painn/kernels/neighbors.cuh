// The cell list: see cpu_neighbors.py, which also makes the frames.

struct Frame {
    double cell[3][3], dual[3][3], low[3], scale[3];
    i64 bins[3], reach[3], pbc[3], start, count, is_hashed;
};
struct Atom {
    double x, y, z;
    int number, owner;
};

// The one upload: every atom, then every frame.
DEVICE const Atom& atom_of(const double* inputs, int atom) { return ((const Atom*)inputs)[atom]; }
DEVICE const Frame& frame_of(const double* inputs, int count, int owner) {
    return ((const Frame*)(inputs + 4 * (i64)count))[owner];
}

DEVICE int bucket_of(const Frame& frame, i64 key) {
    return frame.start + (frame.is_hashed ? ((u64)key * 0x9E3779B97F4A7C15ull >> 32) * frame.count >> 32 : key);
}

// The reverse edge's is exactly its negative.
DEVICE double edge_vector(const Frame& frame, const Atom& i, const Atom& j, const int4& pair, double (&r)[3]) {
    r[0] = j.x - i.x, r[1] = j.y - i.y, r[2] = j.z - i.z;
#pragma unroll
    for (int at = 0; at < 3; ++at)
        r[at] += pair.y * frame.cell[0][at] + pair.z * frame.cell[1][at] + pair.w * frame.cell[2][at];
    return r[0] * r[0] + r[1] * r[1] + r[2] * r[2];
}

// One thread for each atom. `wraps` gets its ticket in its bucket, and the cells by which it lies outside.
extern "C" __global__ void locate(const double* __restrict__ inputs, int count, long long* __restrict__ keys,
                                  int* __restrict__ wraps, int* sizes) {
    const i64 at = thread_number();
    if (at >= count) return;
    const Atom atom = atom_of(inputs, at);
    const Frame& frame = frame_of(inputs, count, atom.owner);
    i64 key = 0;
    for (int axis = 0; axis < 3; ++axis) {
        const double* dual = frame.dual[axis];
        const double along = atom.x * dual[0] + atom.y * dual[1] + atom.z * dual[2] - frame.low[axis];
        const double wrap = frame.pbc[axis] ? floor(along) : 0;
        wraps[4 * at + 1 + axis] = (int)wrap;
        key = key * frame.bins[axis] + min(max((int)((along - wrap) * frame.scale[axis]), 0), (int)frame.bins[axis] - 1);
    }
    keys[at] = key, wraps[4 * at] = atomicAdd(sizes + bucket_of(frame, key), 1);
}

// One block. `starts` gets the sums before each of `count` sizes, then the total, then the largest size.
extern "C" __global__ void __launch_bounds__(1024)
running_sums(const int* __restrict__ sizes, int count, long long* __restrict__ starts) {
    __shared__ i64 warps[32];
    __shared__ int largest;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    if (threadIdx.x == 0) largest = 0;
    i64 before = 0;
    int most = 0;
    for (int base = 0; base < count; base += blockDim.x) {
        const int at = base + threadIdx.x, size = at < count ? sizes[at] : 0;
        i64 sum = size;
        for (int apart = 1; apart < 32; apart *= 2) {
            const i64 lower = __shfl_up_sync(ALL, sum, apart);
            if (lane >= apart) sum += lower;
        }
        if (lane == 31) warps[warp] = sum;
        __syncthreads();
        const i64 own = lane < blockDim.x / 32 ? warps[lane] : 0, earlier = warp_sum(lane < warp ? own : 0);
        if (at < count) starts[at] = before + earlier + sum - size;
        before += warp_sum(own), most = max(most, size);
        __syncthreads();
    }
    atomicMax(&largest, most);
    __syncthreads();
    if (threadIdx.x == 0) starts[count] = before, starts[count + 1] = largest;
}

// Two launches, of one thread for each atom: into its bucket by its ticket, and then by its number, since tickets
// differ from run to run.
extern "C" __global__ void sort_atoms(const double* __restrict__ inputs, int count, const long long* __restrict__ keys,
                                      const int* __restrict__ wraps, const long long* __restrict__ starts,
                                      const int* __restrict__ by_ticket, int* __restrict__ out) {
    const i64 at = thread_number();
    if (at >= count) return;
    const int bucket = bucket_of(frame_of(inputs, count, atom_of(inputs, at).owner), keys[at]);
    int rank = by_ticket ? 0 : wraps[4 * at];
    if (by_ticket)
        for (i64 slot = starts[bucket]; slot < starts[bucket + 1]; ++slot) rank += by_ticket[slot] < at;
    out[starts[bucket] + rank] = at;
}

// One warp for each slot, with a lane for each atom of a bin. It counts into `sizes`, or else fills `pairs`.
extern "C" __global__ void find_pairs(const double* __restrict__ inputs, int count, double cutoff,
                                      const long long* __restrict__ keys, const int* __restrict__ wraps,
                                      const long long* __restrict__ starts, const int* __restrict__ order,
                                      int* __restrict__ sizes, const long long* __restrict__ offsets,
                                      int* __restrict__ pairs) {
    const i64 slot = thread_number() / 32;
    if (slot >= count) return;
    const int lane = threadIdx.x % 32, i = order[slot];
    const Atom atom = atom_of(inputs, i);
    const Frame& frame = frame_of(inputs, count, atom.owner);
    const int4 wrap = ((const int4*)wraps)[i];
    const int bins0 = frame.bins[0], bins1 = frame.bins[1], bins2 = frame.bins[2];
    const int reach0 = frame.reach[0], reach1 = frame.reach[1], reach2 = frame.reach[2];
    const int home0 = keys[i] / bins2 / bins1, home1 = keys[i] / bins2 % bins1, home2 = keys[i] % bins2;
    const auto image = [](int at, int bins) { return at >= 0 ? at / bins : (at + 1) / bins - 1; };
    i64 cursor = sizes ? 0 : offsets[slot];
    for (int at0 = home0 - reach0; at0 <= home0 + reach0; ++at0)
        for (int at1 = home1 - reach1; at1 <= home1 + reach1; ++at1)
            for (int at2 = home2 - reach2; at2 <= home2 + reach2; ++at2) {
                const int a = image(at0, bins0), b = image(at1, bins1), c = image(at2, bins2);
                if ((a && !frame.pbc[0]) || (b && !frame.pbc[1]) || (c && !frame.pbc[2])) continue;
                const i64 key = ((i64)(at0 - a * bins0) * bins1 + at1 - b * bins1) * bins2 + at2 - c * bins2;
                const int bucket = bucket_of(frame, key), end = starts[bucket + 1];
                for (int base = starts[bucket]; base < end; base += 32) {
                    const int other = min(base + lane, end - 1), j = order[other];
                    const int4 own = ((const int4*)wraps)[j];
                    const int4 pair = make_int4(other, a + wrap.y - own.y, b + wrap.z - own.z, c + wrap.w - own.w);
                    double r[3];
                    const double square = edge_vector(frame, atom, atom_of(inputs, j), pair, r);
                    // The root is slow, and decides only where the square can't.
                    const bool is_near = square < cutoff * cutoff * 0.999999 || (square < cutoff * cutoff * 1.000001 && sqrt(square) < cutoff);
                    const bool found = base + lane < end && keys[j] == key && is_near && (j != i || a || b || c);
                    const unsigned votes = __ballot_sync(ALL, found);
                    if (found && !sizes) ((int4*)pairs)[cursor + __popc(votes & ((1u << lane) - 1))] = pair;
                    cursor += __popc(votes);
                }
            }
    if (sizes && lane == 0) sizes[slot] = min(cursor, (i64)0x7fffffff);
}
