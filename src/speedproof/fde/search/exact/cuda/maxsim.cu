// MaxSim as a tiled matrix product whose result never leaves the block.
//
// A block owns a *run* of whole documents and a run of whole queries, and so all the scores between them: there are no
// atomics, and the sums come out the same on every launch. It walks both runs a tile of tokens at a time. Tiles ignore
// where documents and queries end, so short ones waste no lanes.
//
// A document is cut into *strips* of eight tokens. Its last strip repeats its last token, which can't change a maximum,
// and an empty document is one strip of zeros. A thread multiplies one strip with four or eight query tokens in its
// registers, so it takes most of the maximum by itself.
#include "quads.cuh"

constexpr int THREADS = 256;
constexpr int STRIP = 8;
constexpr float MAX_VALUE = 1e12f;  // As in types.py.
constexpr float LOWEST = -3.4e38f;

// 4 * QUADS dimensions of a tile's tokens in shared memory, transposed so that a thread reads four tokens at once.
template <int TOKENS, int QUADS>
struct Slab {
    // A warp stores all quads of 32 / QUADS tokens. As many spare values after each quad put those in different banks.
    static constexpr int QUAD_STRIDE = 4 * TOKENS + 32 / QUADS;
    float4 storage[QUADS * QUAD_STRIDE / 4];

    __device__ __forceinline__ void put(int token, int quad, float4 values) {
        float* place = (float*)storage + quad * QUAD_STRIDE + token;
        place[0] = values.x;
        place[TOKENS] = values.y;
        place[2 * TOKENS] = values.z;
        place[3 * TOKENS] = values.w;
    }

    // Dimension `k` of the tokens from 4 * `group` on.
    __device__ __forceinline__ void get_four(int group, int k, float* values) const {
        const float4 four = storage[(k / 4 * QUAD_STRIDE + k % 4 * TOKENS) / 4 + group];
        values[0] = four.x;
        values[1] = four.y;
        values[2] = four.z;
        values[3] = four.w;
    }
};

struct Strip {
    long long first_token;
    int tokens;  // From 0 to STRIP.
    int document;
    bool is_last;  // Whether its document ends with it.
};

// Finds strip `number` among the documents from `first` up to `end`. Beyond them it is a strip of zeros that ends none.
__device__ __forceinline__ Strip find_strip(int number, int first, int end, const long long* offsets,
                                            const int* strip_offsets) {
    if (number >= strip_offsets[end]) return {0, 0, 0, false};
    while (end - first > 1) {
        const int middle = (first + end) / 2;
        if (strip_offsets[middle] <= number) first = middle;
        else end = middle;
    }
    const long long first_token = offsets[first] + (number - strip_offsets[first]) * STRIP;
    const int remaining = (int)(offsets[first + 1] - first_token);
    return {first_token, min(remaining, STRIP), first, remaining <= STRIP};
}

// The shape of a tile, and the shared memory in which a block works on one.
template <int QUERY_TOKENS>
struct Tile {
    static constexpr int GROUPS = QUERY_TOKENS == 32 ? 1 : 2;  // A thread's groups of four query tokens.
    static constexpr int THREADS_PER_STRIP = QUERY_TOKENS / (4 * GROUPS);
    static constexpr int STRIPS = THREADS / THREADS_PER_STRIP;
    // The dimensions that pass through shared memory at once. A wide tile has registers for fewer loads in flight.
    static constexpr int DEPTH = 16 / GROUPS;
    static constexpr int QUADS = DEPTH / 4;
    static constexpr int TOKENS_PER_LOAD = THREADS / QUADS;
    static constexpr int DOCUMENT_LOADS = STRIPS * STRIP / TOKENS_PER_LOAD;
    static constexpr int QUERY_LOADS = (QUERY_TOKENS + TOKENS_PER_LOAD - 1) / TOKENS_PER_LOAD;

    // There are two of each slab: one is multiplied while the other is filled.
    Slab<STRIPS * STRIP, QUADS> documents[2];
    Slab<QUERY_TOKENS, QUADS> queries[2];
    Strip strips[STRIPS];
    float maxima[STRIPS][QUERY_TOKENS + 1];  // With rows of odd length, a column spreads over the banks.

    // Adds DEPTH dimensions to the thread's products.
    __device__ __forceinline__ void multiply(int side, float (&products)[STRIP][4 * GROUPS]) const {
        const int strip = threadIdx.x / THREADS_PER_STRIP;
#pragma unroll
        for (int k = 0; k < DEPTH; ++k) {
            float document_values[STRIP], query_values[4 * GROUPS];
            documents[side].get_four(2 * strip, k, document_values);
            documents[side].get_four(2 * strip + 1, k, document_values + 4);
#pragma unroll
            for (int g = 0; g < GROUPS; ++g) queries[side].get_four(query_group(g), k, query_values + 4 * g);
#pragma unroll
            for (int i = 0; i < STRIP; ++i)
#pragma unroll
                for (int j = 0; j < 4 * GROUPS; ++j)
                    products[i][j] = fmaf(document_values[i], query_values[j], products[i][j]);
        }
    }

    // Neighbouring threads take neighbouring groups, so that they read different banks.
    __device__ __forceinline__ static int query_group(int g) {
        return g * THREADS_PER_STRIP + threadIdx.x % THREADS_PER_STRIP;
    }

    // Sets `maxima` to each strip's best product with each of `query_count` tokens. `strips` must be set.
    template <class T>
    __device__ __forceinline__ void find_maxima(const T* __restrict__ tokens, const float* __restrict__ query_tokens,
                                                int query_count, int dimension, int document_count, int* bad_from_end) {
        // Neighbouring threads load the quads of one token.
        const int quad = threadIdx.x % QUADS;
        const int row = threadIdx.x / QUADS;
        const bool are_documents_aligned = has_aligned_quads(tokens, dimension);
        const bool are_queries_aligned = has_aligned_quads(query_tokens, dimension);

        float products[STRIP][4 * GROUPS] = {};
        // Each turn starts to load a slab, multiplies the one before it meanwhile, and then stores the new one.
        for (int start = 0, side = 0;; start += DEPTH, side ^= 1) {
            const int column = start + 4 * quad;
            decltype(read_quad(tokens, 0, false)) document_quads[DOCUMENT_LOADS];
            float4 query_quads[QUERY_LOADS];
#pragma unroll
            for (int i = 0; i < DOCUMENT_LOADS; ++i) {
                const Strip& strip = strips[(i * TOKENS_PER_LOAD + row) / STRIP];
                const long long token = strip.first_token + min(row % STRIP, strip.tokens - 1);
                const int count = strip.tokens ? dimension - column : 0;
                document_quads[i] = read_quad(tokens + token * dimension + column, count, are_documents_aligned);
            }
#pragma unroll
            for (int i = 0; i < QUERY_LOADS; ++i) {
                const long long token = i * TOKENS_PER_LOAD + row;
                const int count = token < query_count ? dimension - column : 0;
                query_quads[i] = read_quad(query_tokens + token * dimension + column, count, are_queries_aligned);
            }

            if (start > 0) multiply(side ^ 1, products);
            if (start >= dimension) break;

#pragma unroll
            for (int i = 0; i < DOCUMENT_LOADS; ++i) {
                const int token = i * TOKENS_PER_LOAD + row;
                const float4 x = widen(document_quads[i]);
                documents[side].put(token, quad, x);
                const bool is_good = fabsf(x.x) <= MAX_VALUE && fabsf(x.y) <= MAX_VALUE && fabsf(x.z) <= MAX_VALUE &&
                                     fabsf(x.w) <= MAX_VALUE;
                if (!is_good) atomicMax(bad_from_end, document_count - strips[token / STRIP].document);
            }
#pragma unroll
            for (int i = 0; i < QUERY_LOADS; ++i) {
                const int token = i * TOKENS_PER_LOAD + row;
                if (token < QUERY_TOKENS) queries[side].put(token, quad, query_quads[i]);
            }
            __syncthreads();
        }

#pragma unroll
        for (int j = 0; j < 4 * GROUPS; ++j) {
            float best = products[0][j];
#pragma unroll
            for (int i = 1; i < STRIP; ++i) best = fmaxf(best, products[i][j]);
            maxima[threadIdx.x / THREADS_PER_STRIP][4 * query_group(j / 4) + j % 4] = best;
        }
    }

    // Leaves a whole document's maximum in its last strip, for one query token. `best` is that of the strips in earlier
    // tiles, and the result is the same for the next tile.
    __device__ __forceinline__ float join_strips(int query_token, float best) {
        for (int strip = 0; strip < STRIPS; ++strip) {
            best = fmaxf(best, maxima[strip][query_token]);
            if (strips[strip].is_last) {
                maxima[strip][query_token] = best;
                best = LOWEST;
            }
        }
        return best;
    }

    // Adds the maxima to the scores of the documents that end in this tile, whose first query token is `tile_start`.
    // A thread owns a score. It adds in the order of the tokens, so the result doesn't depend on where tiles end.
    __device__ __forceinline__ void add_scores(const long long* query_offsets, int first_query, int end_query,
                                               long long tile_start, float* out, long long out_stride) const {
        const int strip = threadIdx.x % STRIPS;
        if (!strips[strip].is_last) return;
        for (int query = first_query + threadIdx.x / STRIPS; query < end_query; query += THREADS / STRIPS) {
            const int start = (int)(query_offsets[query] - tile_start);
            const int stop = (int)(query_offsets[query + 1] - tile_start);
            // An empty query on the edge of the tile passes this test, so its zero is written too.
            if (stop < 0 || start > QUERY_TOKENS) continue;
            float* score = out + query * out_stride + strips[strip].document;
            float sum = 0;
            if (start < 0) sum = *score;  // The query began in an earlier tile.
            for (int token = max(start, 0); token < min(stop, QUERY_TOKENS); ++token) sum += maxima[strip][token];
            *score = sum;
        }
    }
};

// Document i has the tokens from offsets[i] and the strips from strip_offsets[i], and run r has the documents from
// document_runs[r]. The queries are laid out likewise. The score of query q and document i goes to
// out[q * out_stride + i]. bad_from_end starts at zero, and becomes the distance from the end to the first bad document.
template <class T, int QUERY_TOKENS>
__global__ void __launch_bounds__(THREADS, 2) score(
    const T* __restrict__ tokens, const long long* __restrict__ offsets, const int* __restrict__ strip_offsets,
    const int* __restrict__ document_runs, int document_count, const float* __restrict__ query_tokens,
    const long long* __restrict__ query_offsets, const int* __restrict__ query_runs, int query_run_count,
    int dimension, float* out, long long out_stride, int* bad_from_end) {
    __shared__ Tile<QUERY_TOKENS> tile;
    constexpr int STRIPS = Tile<QUERY_TOKENS>::STRIPS;
    // Neighbouring blocks share their documents, so all but the first find them in the cache.
    const int* documents = document_runs + blockIdx.x / query_run_count;
    const int* queries = query_runs + blockIdx.x % query_run_count;

    // A run of empty queries still takes one turn, to write its zeros.
    long long tile_start = query_offsets[queries[0]];
    do {
        const int query_count = (int)min(query_offsets[queries[1]] - tile_start, (long long)QUERY_TOKENS);
        float best = LOWEST;
        for (int strip = strip_offsets[documents[0]]; strip < strip_offsets[documents[1]]; strip += STRIPS) {
            if (threadIdx.x < STRIPS)
                tile.strips[threadIdx.x] =
                    find_strip(strip + threadIdx.x, documents[0], documents[1], offsets, strip_offsets);
            __syncthreads();
            tile.find_maxima(tokens, query_tokens + tile_start * dimension, query_count, dimension, document_count,
                             bad_from_end);
            __syncthreads();
            if (threadIdx.x < QUERY_TOKENS) best = tile.join_strips(threadIdx.x, best);
            __syncthreads();
            tile.add_scores(query_offsets, queries[0], queries[1], tile_start, out, out_stride);
            __syncthreads();
        }
        tile_start += QUERY_TOKENS;
    } while (tile_start < query_offsets[queries[1]]);
}
