// A fit's loss on a GPU: assemble, then cuSOLVER's batched eigensolver, then expect and sum_losses. See cuda.py.
//
// The table is (candidates, levels, columns): the energy, its slope for each free constant, then N^2, F^2 and P.

typedef long long i64;
constexpr unsigned ALL = 0xffffffffu;
constexpr int LABELS = 3;
constexpr double NO_PARITY = 1e-9, REACH = 9, ROOT_TWO_PI = 2.5066282746310002;

__device__ __forceinline__ double warp_sum(double value) {
    for (int apart = 16; apart; apart /= 2) value += __shfl_xor_sync(ALL, value, apart);
    return value;
}

// One block for each matrix of a caller's. It sets `fault` unless all are finite and Hermitian.
extern "C" __global__ void inspect(const double* __restrict__ real, const double2* __restrict__ pairs, int order, int* fault) {
    __shared__ unsigned long long largest, worst;  // The bits of a positive double order as it does.
    if (threadIdx.x == 0) largest = worst = 0;
    __syncthreads();
    const i64 base = (i64)blockIdx.x * order * order;
    double size = 0, gap = 0;
    for (int at = threadIdx.x; at < order * order; at += blockDim.x) {
        const i64 here = base + at, mirror = base + at % order * order + at / order;
        const double own = real ? fabs(real[here]) : fabs(pairs[here].x) + fabs(pairs[here].y);
        if (!(own < 1e100)) *fault = 1;
        size = fmax(size, own);
        gap = fmax(gap, real ? fabs(real[here] - real[mirror])
                             : fabs(pairs[here].x - pairs[mirror].x) + fabs(pairs[here].y + pairs[mirror].y));
    }
    atomicMax(&largest, (unsigned long long)__double_as_longlong(size));
    atomicMax(&worst, (unsigned long long)__double_as_longlong(gap));
    __syncthreads();
    if (threadIdx.x == 0 && __longlong_as_double(worst) > 1e-11 * __longlong_as_double(largest)) *fault = 1;
}

// One thread for each entry of (candidates, blocks, order, order). A block's middle energy is left out, so that the
// solver's relative precision goes further.
extern "C" __global__ void assemble(long long size, int blocks, int order, int free, const double* __restrict__ steps,
                                    const double* __restrict__ energies, const double* __restrict__ operators,
                                    double* __restrict__ out) {
    const i64 at = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= size) return;
    const int area = order * order, entry = at % area, block = at / area % blocks;
    const double* own = energies + (i64)block * order;
    double sum = entry % (order + 1) ? 0 : own[entry / order] - own[order / 2];
    steps += at / area / blocks * free, operators += (i64)block * (free + LABELS) * area + entry;
    for (int term = 0; term < free; ++term) sum = fma(steps[term], operators[(i64)term * area], sum);
    out[at] = sum;
}

// One thread for each matrix, column of the table from `skipped` on, and level. Neighbouring threads take
// neighbouring levels, so that they read the vectors side by side, and one entry of the operator together.
// The last column checks the solver instead. It sets `fault` unless the vector is a unit one, at right angles to the
// next, and meets one row of its equation: a solver that gives up returns vectors that are orthonormal too.
extern "C" __global__ void expect(long long size, int blocks, int order, int free, int skipped, int levels,
                                  const double* __restrict__ energies, const double* __restrict__ operators,
                                  const long long* __restrict__ places, const double* __restrict__ matrices,
                                  const double* __restrict__ values, const double* __restrict__ vectors,
                                  double* __restrict__ table, double* fault) {
    const i64 at = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= size) return;
    const int count = free + LABELS, level = at % order, term = skipped + at / order % (count + 1 - skipped);
    const i64 matrix = at / order / (count + 1 - skipped), block = matrix % blocks;
    const double* vector = vectors + matrix * order * order + level;
    double* row = table + (matrix / blocks * levels + places[block] + level) * (1 + count);
    double sum = 0;
    if (term == count) {
        const int next = level + 1 < order ? 1 : 0, checked = next * (level + 1);
        values += matrix * order, matrices += matrix * order * order;
        double residual = -values[level] * vector[checked * order];
        for (int i = 0; i < order; ++i) {
            sum += vector[i * order] * (vector[i * order] + next * vector[i * order + next]);
            // The lower triangle, as the solver reads it: the upper one differs by rounding.
            residual = fma(matrices[max(i, checked) * order + min(i, checked)], vector[i * order], residual);
        }
        if (!(fabs(sum - 1) < 1e-9 && fabs(residual) <= 1e-9 * fmax(-values[0], values[order - 1]))) *fault = 1;
        row[0] = values[level] + energies[block * order + order / 2];
        return;
    }
    const double* own = operators + (block * count + term) * order * order;
    for (int i = 0; i < order; ++i) {
        double inner = own[i * (order + 1)] * vector[i * order] / 2;
        for (int j = 0; j < i; ++j) inner = fma(own[i * order + j], vector[j * order], inner);
        sum = fma(inner, vector[i * order], sum);
    }
    row[1 + term] = 2 * sum;
}

// A level that may take part in a line. F and M are doubled.
struct Level {
    double energy;
    int row, rank;
    short F, M, parity;
};

__device__ __forceinline__ double momentum(double square) { return sqrt(fmax(square, 0.0) + 0.25) - 0.5; }

// One warp for each candidate and field. It sorts the levels that may take part into `room`. `rules`: see lines.py.
extern "C" __global__ void __launch_bounds__(32)
choose_levels(int levels, int columns, const double* __restrict__ table, const long long* __restrict__ starts,
              const double* __restrict__ M, const long long* __restrict__ rules, double* __restrict__ room,
              int* __restrict__ counts) {
    const int start = starts[blockIdx.y], stop = starts[blockIdx.y + 1];
    table += (i64)blockIdx.x * levels * columns;
    Level* out = (Level*)room + (i64)blockIdx.x * levels + start;
    // float is exact enough for a label.
    const auto takes_part = [&](int at) {
        const double* labels = table + (i64)(at + 1) * columns - LABELS;
        const int N = min((int)rintf(sqrtf(fmaxf((float)labels[0], 0) + 0.25f) - 0.5f), 63);
        return (rules[0] >> N & 1) && (rules[1] ? labels[2] * rules[1] : fabs(labels[2])) > NO_PARITY;
    };
    int found = 0;
    for (int at = start + threadIdx.x; at < stop; at += 32) {
        if (!takes_part(at)) continue;
        const double energy = table[(i64)at * columns], *labels = table + (i64)(at + 1) * columns - LABELS;
        int rank = 0, place = 0;
        for (int other = start; other < stop; ++other) {
            const double own = table[(i64)other * columns];
            if (own < energy || (own == energy && other < at)) ++rank, place += takes_part(other);
        }
        const double size = fabs(M[at]), F = fabs(labels[1]) < NO_PARITY ? 0 : size + fmax(rint(momentum(labels[1]) - size), 0.0);
        out[place] = Level{energy, at, rank, (short)(2 * F), (short)(2 * M[at]), (short)(labels[2] > 0)};
        ++found;
    }
    found = (int)warp_sum(found);
    if (threadIdx.x == 0) counts[blockIdx.x * gridDim.y + blockIdx.y] = found;
}

// Calls f(is_line, lower, upper, z) in every lane, for up to 32 lines within reach of a peak at a time.
// A lane takes a lower level, and finds the upper ones by bisection.
template <class F>
__device__ __forceinline__ void each_line(const Level* own, int count, const i64* rules, double peak, double sigma, F f) {
    for (int base = 0; base < count; base += 32) {
        const int i = min(base + (int)threadIdx.x, count - 1);
        const Level lower = own[i];
        const bool is_used = base + (int)threadIdx.x < count && rules[3] <= lower.rank && lower.rank <= rules[4];
        int j = is_used ? i + 1 : count;
        for (int end = count; j < end;) {
            const int middle = (j + end) / 2;
            if (own[middle].energy - lower.energy < peak - REACH * sigma) j = middle + 1;
            else end = middle;
        }
        for (;; ++j) {
            const Level upper = own[min(j, count - 1)];
            const double z = (peak - (upper.energy - lower.energy)) / sigma;
            const bool is_near = j < count && z >= -REACH;
            if (!__any_sync(ALL, is_near)) break;
            const int step = abs(upper.M - lower.M);
            const bool is_line = is_near && step <= 4 && step % 2 == 0 && (rules[2] >> step / 2 & 1) && abs(upper.F - lower.F) <= 2 &&
                                 upper.parity == lower.parity && rules[5] <= upper.rank && upper.rank <= rules[6];
            f(is_line, lower.row, upper.row, z);
        }
    }
}

// One warp for each candidate and field. Its row of `out` gets the loss, the gradient and the Gauss-Newton matrix;
// a lane always adds to the same entries, so there are no atomics. `peaks`: see Problem.peaks.
extern "C" __global__ void __launch_bounds__(32, 1)
sum_losses(int levels, int free, const double* __restrict__ table, const long long* __restrict__ starts,
           const long long* __restrict__ rules, const double* __restrict__ room, const int* __restrict__ counts,
           const double* __restrict__ peaks, const long long* __restrict__ peak_starts, double blur, int has_slopes,
           double* __restrict__ out) {
    const int columns = 1 + free + LABELS, item = blockIdx.x * gridDim.y + blockIdx.y, count = counts[item];
    const Level* own = (const Level*)room + (i64)blockIdx.x * levels + starts[blockIdx.y];
    table += (i64)blockIdx.x * levels * columns + 1, out += (i64)item * (1 + free + free * free);
    double loss = 0;
    for (i64 at = peak_starts[blockIdx.y]; at < peak_starts[blockIdx.y + 1]; ++at) {
        const double peak = peaks[4 * at], sigma = sqrt(peaks[4 * at + 1] * peaks[4 * at + 1] + blur * blur);
        const double height = peaks[4 * at + 2] / (ROOT_TWO_PI * sigma);
        double density = 0;
        each_line(own, count, rules, peak, sigma, [&](bool is_line, int, int, double z) {
            if (is_line) density += exp(-z * z / 2);
        });
        density = height * warp_sum(density) + peaks[4 * at + 3], loss -= log(density);
        if (!has_slopes) continue;
        each_line(own, count, rules, peak, sigma, [&](bool is_line, int lower, int upper, double z) {
            const double weight = is_line ? height * exp(-z * z / 2) / (density * sigma * sigma) : 0;
            for (unsigned left = __ballot_sync(ALL, is_line); left; left &= left - 1) {
                const int lane = __ffs(left) - 1;
                const double* low = table + (i64)__shfl_sync(ALL, lower, lane) * columns;
                const double* high = table + (i64)__shfl_sync(ALL, upper, lane) * columns;
                const double shared = __shfl_sync(ALL, weight, lane), away = __shfl_sync(ALL, z * sigma, lane);
                for (int entry = threadIdx.x; entry < free + free * free; entry += 32) {
                    const int a = entry % free, b = entry / free - 1;
                    out[1 + entry] += shared * (high[a] - low[a]) * (b < 0 ? -away : high[b] - low[b]);
                }
            }
        });
    }
    if (threadIdx.x == 0) out[0] = loss;
}
