// The simulator's kernels that are the same for every SDE. They start and end a batch, and summarise its records.
// The kernel that moves the particles is compiled for each SDE: see kernels/independent.cuh.

#include "kernels/operations.cuh"
#include "kernels/sums.cuh"

constexpr int MERGE_THREADS = 128;

// Where a particle's value is in `values`, which is (tiles, rows, TILE).
DEVICE u64 index_of(unsigned particle, int row, int rows) {
    return ((u64)(particle / TILE) * rows + row) * TILE + particle % TILE;
}

// One thread for each place of the tiles.
extern "C" __global__ void start_moving(unsigned count, signed char* status, double* stop_times) {
    const unsigned particle = blockIdx.x * blockDim.x + threadIdx.x;
    status[particle] = particle < count ? MOVING : PADDING;
    stop_times[particle] = not_a_number();
}

// One thread for each place of the tiles. It copies a row of `points`, which is (count, width), to `values`, from
// `first_row` on. Places past `count` get the first point, so a single point fills them all.
extern "C" __global__ void scatter_points(const double* points, unsigned count, int width, int first_row, int rows,
                                          double* values) {
    const unsigned particle = blockIdx.x * blockDim.x + threadIdx.x;
    if (particle < count) points += (u64)particle * width;
    for (int i = 0; i < width; ++i) values[index_of(particle, first_row + i, rows)] = points[i];
}

// One thread for each value of `points`, which is (count, axes).
extern "C" __global__ void gather_points(const double* values, int rows, unsigned count, int axes, double* points) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count * axes) points[index] = values[index_of(index / axes, index % axes, rows)];
}

// One block for each record and moment. `moments` is (records, moments, tiles), as kernels/records.cuh writes it.
// A record's row of `summary`, which has `width` values, starts with the same moments of all the tiles together.
extern "C" __global__ void __launch_bounds__(MERGE_THREADS)
    merge_tiles(const double* moments, int tiles, int axes, int width, double* summary) {
    __shared__ double terms[ROWS_AT_ONCE * MERGE_THREADS];
    __shared__ double totals[4];
    const int moment = blockIdx.y;
    const double* moving = moments + (u64)blockIdx.x * gridDim.y * tiles;
    const double* values = moving + (u64)moment * tiles;
    const int first_product = 1 + axes;
    const bool is_mean = 1 <= moment && moment < first_product;
    const bool is_product = first_product <= moment && moment < first_product + axes * (axes + 1) / 2;

    // The two axes whose means this moment needs.
    int axis = 0, other = 0;
    if (is_mean) axis = moment - 1;
    if (is_product)
        for (other = moment - first_product; other > axis; other -= axis) ++axis;
    const double* means = moving + (u64)(1 + axis) * tiles;
    const double* other_means = moving + (u64)(1 + other) * tiles;

    double count = 0, sum = 0, other_sum = 0;
    for (int tile = threadIdx.x; tile < tiles; tile += MERGE_THREADS) {
        if (moving[tile] == 0) continue;
        count = add(count, moving[tile]);
        sum = fma(moving[tile], means[tile], sum);
        other_sum = fma(moving[tile], other_means[tile], other_sum);
    }
    BlockSums<MERGE_THREADS> sums{terms, totals};
    sums.append(count);
    sums.append(sum);
    sums.append(other_sum);
    sums.finish();
    const double mean = totals[1] / fmax(totals[0], 1.0), other_mean = totals[2] / fmax(totals[0], 1.0);

    // A tile's products are about its own mean, so they gain a term for its distance from the mean of all.
    double total = 0;
    for (int tile = threadIdx.x; tile < tiles; tile += MERGE_THREADS) {
        if (moving[tile] == 0) continue;
        total = add(total, values[tile]);
        if (is_product) {
            const double gaps = multiply(subtract(means[tile], mean), subtract(other_means[tile], other_mean));
            total = fma(moving[tile], gaps, total);
        }
    }
    sums.append(total);
    sums.finish();
    if (threadIdx.x == 0) summary[(u64)blockIdx.x * width + moment] = is_mean ? mean : totals[3];
}

// One thread for each of `size` counts, (records, nodes). It moves them to the ends of the rows of `summary`, and
// leaves zeros for the next window.
extern "C" __global__ void collect_counts(unsigned* counts, unsigned size, int nodes, int width, double* summary) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= size) return;
    summary[(u64)(index / nodes + 1) * width - nodes + index % nodes] = counts[index];
    counts[index] = 0;
}
