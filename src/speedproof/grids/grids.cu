// The machine of machine.py on a GPU. One warp runs one whole program on one grid, in shared memory, so a pipeline
// is one launch. Every lane works out the headers; the lanes share the cells. See cpu_grids.py for the modes.

constexpr int CELLS = 1024, EMPTY = 255, COLOURS = 16, MOST_VALUES = 128, HEAD = 16, ROW = HEAD + CELLS, WORDS = 7;
constexpr int FARTHEST = 42;
constexpr unsigned ALL = 0xffffffffu;
enum Status { OK, UNDEFINED, BEYOND };
enum Operation {
    CONSTANT, ARITHMETIC, MEASURE, COLOUR, TURN, CROP, SCALE, CONCAT, COMPRESS, RECOLOUR, CANVAS, SELECT, SHIFT, PAINT,
    GRAVITATE, OBJECTS, PARTITION, CHOOSE, FILTER, MERGE, RESULT
};
typedef unsigned char Cell;
#define DEVICE __device__ __forceinline__
#define EACH(at, size) for (int at = threadIdx.x; at < (size); at += 32)

struct Value {
    int top, left, h, w, count;
    Cell* cells;
    short* labels;

    DEVICE int size() const { return h * w; }
    DEVICE bool is_colour() const { return top >= 0 && top < COLOURS; }
    DEVICE int at(int i, int j) const {
        return i >= top && i < top + h && j >= left && j < left + w ? cells[(i - top) * w + j - left] : EMPTY;
    }
    DEVICE int pair(long long i, long long j) {
        if (max(max(i, -i), max(j, -j)) > 1 << 20) return BEYOND;
        top = i, left = j;
        return OK;
    }
    // A grid of f(i, j).
    template <class F>
    DEVICE int grid(long long height, long long width, F f) {
        if (height < 1 || width < 1 || height * width > CELLS) return BEYOND;
        h = height, w = width;
        EACH(at, size()) cells[at] = f(at / w, at % w);
        return OK;
    }
    // The patch of f(i, j) within a rectangle, shrunk to its box.
    template <class F>
    DEVICE int patch(int rect_top, int rect_left, int height, int width, F f) {
        if (height * width > CELLS) return BEYOND;
        int first = height, last = -1, low = width, high = -1;
        EACH(at, height * width) {
            const int i = at / width, j = at % width;
            if (f(i, j) != EMPTY) first = min(first, i), last = i, low = min(low, j), high = max(high, j), ++count;
        }
        for (int apart = 16; apart; apart /= 2) {
            first = min(first, __shfl_xor_sync(ALL, first, apart)), last = max(last, __shfl_xor_sync(ALL, last, apart));
            low = min(low, __shfl_xor_sync(ALL, low, apart)), high = max(high, __shfl_xor_sync(ALL, high, apart));
            count += __shfl_xor_sync(ALL, count, apart);
        }
        top = rect_top + first, left = rect_left + low;
        if (count) grid(last - first + 1, high - low + 1, [&](int i, int j) { return f(first + i, low + j); });
        return OK;
    }
};

DEVICE int floor_divide(int a, int b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
DEVICE int clamped(int at, int size) { return min(max(at < 0 ? at + size : at, 0), size); }
DEVICE int warp_max(int value) {
    for (int apart = 16; apart; apart /= 2) value = max(value, __shfl_xor_sync(ALL, value, apart));
    return value;
}

// `tallies` has COLOURS words. Lane c ends up judging colour c.
DEVICE int colour_of(int mode, const Value& a, int wanted, int* tallies) {
    if (threadIdx.x < COLOURS) tallies[threadIdx.x] = 0;
    __syncthreads();
    EACH(at, a.size()) if (a.cells[at] != EMPTY) atomicAdd(tallies + a.cells[at], 1);
    __syncthreads();
    const int count = threadIdx.x < COLOURS ? tallies[threadIdx.x] : 0;
    __syncthreads();
    if (mode == 2) return __popc(__ballot_sync(ALL, count));
    if (mode == 4) return warp_max((int)threadIdx.x == wanted ? count : 0);
    const int merit = mode == 0 ? count : mode == 1 ? CELLS - count : 0;
    const int best = warp_max(count ? merit * 32 + 31 - (int)threadIdx.x : -1);
    return best < 0 ? -1 : 31 - best % 32;
}

DEVICE int measure(int mode, const Value& a, Value& out) {
    const int bottom = a.top + a.h - 1, right = a.left + a.w - 1;
    if (mode > 3 && a.h == 0) return UNDEFINED;
    if (mode == 0) return out.pair(a.h, a.w);
    if (mode == 8) return out.pair(a.top + a.h / 2, a.left + a.w / 2);
    if (mode >= 4 && mode < 8) return out.pair(mode & 2 ? bottom : a.top, mode & 1 ? right : a.left);
    const int n = mode == 1 ? a.h : mode == 2 ? a.w : mode == 3 ? a.count : mode == 9 ? a.top : mode == 10 ? a.left
                  : mode == 11 ? bottom : right;
    return out.pair(n, n);
}

DEVICE int crop(int mode, const Value& a, const Value& b, const Value& c, Value& out) {
    int top = mode == 2 ? (a.h + 1) / 2 : mode == 5, bottom = mode == 1 ? a.h / 2 : a.h - (mode == 5);
    int left = mode == 4 ? (a.w + 1) / 2 : mode == 5, right = mode == 3 ? a.w / 2 : a.w - (mode == 5);
    if (mode == 0) {
        top = clamped(b.top, a.h), bottom = clamped(b.top + c.top, a.h);
        left = clamped(b.left, a.w), right = clamped(b.left + c.left, a.w);
    }
    return out.grid(bottom - top, right - left, [&](int i, int j) { return a.cells[(top + i) * a.w + left + j]; });
}

DEVICE int concat(int mode, const Value& a, const Value& b, const Value& c, Value& out) {
    if ((mode == 1 && a.w != b.w) || (mode == 2 && (b.h < a.h || b.w < a.w))) return UNDEFINED;
    if (mode == 2 && !c.is_colour()) return BEYOND;
    return out.grid(mode == 0 ? min(a.h, b.h) : a.h + (mode == 1) * b.h, a.w + (mode == 0) * b.w, [&](int i, int j) {
        if (mode == 2) return a.at(i, j) == b.at(i, j) ? a.at(i, j) : c.top;
        return i >= a.h ? b.at(i - a.h, j) : j >= a.w ? b.at(i, j - a.w) : a.at(i, j);
    });
}

// The place of the nth set bit.
DEVICE int nth(unsigned bits, int n) {
    while (n--) bits &= bits - 1;
    return __ffs(bits) - 1;
}

DEVICE int compress(const Value& a, Value& out) {
    if (max(a.h, a.w) > 32) return BEYOND;
    const int own = threadIdx.x;
    bool row_varies = false, column_varies = false;
    for (int k = 1; k < max(a.h, a.w); ++k) {
        row_varies |= k < a.w && a.at(own, k) != a.at(own, 0);
        column_varies |= k < a.h && a.at(k, own) != a.at(0, own);
    }
    const unsigned rows = __ballot_sync(ALL, row_varies), columns = __ballot_sync(ALL, column_varies);
    return out.grid(__popc(rows), __popc(columns), [&](int i, int j) { return a.at(nth(rows, i), nth(columns, j)); });
}

DEVICE int select(int mode, const Value& a, const Value& b, Value& out) {
    const int margin = mode == 5, h = a.h + 2 * margin, w = a.w + 2 * margin;
    if (margin && a.h == 0) return UNDEFINED;
    if (mode == 7 && !b.is_colour()) return BEYOND;
    return out.patch(a.top - margin, a.left - margin, h, w, [&](int i, int j) -> int {
        if (mode == 4 || mode == 5) return i == 0 || j == 0 || i == h - 1 || j == w - 1 ? 0 : EMPTY;
        const int own = a.cells[i * w + j];
        if (mode == 0 || mode == 2 || mode == 3) return mode == 2 || own == (mode ? EMPTY : b.top) ? 0 : EMPTY;
        return own == EMPTY || mode == 1 ? own : mode == 6 ? b.at(a.top + i, a.left + j) : mode == 7 ? b.top : 0;
    });
}

DEVICE int gravitate(const Value& a, const Value& b, Value& out) {
    if (a.h == 0 || b.h == 0) return UNDEFINED;
    bool shares = false;
    EACH(j, a.w) {
        bool own = false, other = false;
        for (int i = 0; i < a.h; ++i) own |= a.cells[i * a.w + j] != EMPTY;
        for (int i = 0; i < b.h; ++i) other |= b.at(b.top + i, a.left + j) != EMPTY;
        shares |= own && other;
    }
    shares = __any_sync(ALL, shares);
    const int down = !shares ? 0 : a.top + a.h / 2 < b.top + b.h / 2 ? 1 : -1;
    const int along = shares ? 0 : a.left + a.w / 2 < b.left + b.w / 2 ? 1 : -1;
    int k = 0;
    for (; k < FARTHEST; ++k) {
        const int top = a.top + k * down, left = a.left + k * along;
        if (top > b.top + b.h || top + a.h < b.top || left > b.left + b.w || left + a.w < b.left) continue;
        bool touches = false, overlaps = false;
        EACH(at, a.size()) {
            const int i = top + at / a.w, j = left + at % a.w;
            if (a.cells[at] == EMPTY) continue;
            overlaps |= b.at(i, j) != EMPTY;
            touches |= (b.at(i - 1, j) & b.at(i + 1, j) & b.at(i, j - 1) & b.at(i, j + 1)) != EMPTY;
        }
        if (!__any_sync(ALL, overlaps) && __any_sync(ALL, touches)) break;
    }
    return out.pair(k * down, k * along);
}

// Each cell finds its object's first cell, and those are then numbered in order. `room` has 3 CELLS words.
DEVICE int label(int mode, bool by_colour, const Value& a, Value& out, int* tallies, int* room) {
    if (max(a.h, a.w) > 32) return BEYOND;
    const int background = mode & 4 ? colour_of(0, a, 0, tallies) : EMPTY, same = mode & 1 ? EMPTY : 128;
    int *now = room, *next = room + CELLS, *numbers = room + 2 * CELLS;
    out.grid(a.h, a.w, [&](int i, int j) { return a.at(i, j) == background ? EMPTY : a.at(i, j); });
    EACH(at, a.size()) now[at] = at;
    if (threadIdx.x < COLOURS) tallies[threadIdx.x] = CELLS;
    __syncthreads();
    if (by_colour) {
        EACH(at, a.size()) atomicMin(tallies + a.cells[at], at);
        __syncthreads();
        EACH(at, a.size()) now[at] = tallies[a.cells[at]];
    }
    // A cell takes the least of its neighbours' labels' labels, so a long object needs few rounds.
    for (bool changed = !by_colour; changed;) {
        changed = false;
        EACH(at, a.size()) {
            const int i = at / a.w, j = at % a.w, own = out.cells[at];
            int least = now[at];
            for (int k = 0; k < 9 && own != EMPTY; ++k) {
                const int down = k / 3 - 1, along = k % 3 - 1;
                if ((mode & 2 || !down || !along) && !((out.at(i + down, j + along) ^ own) & same))
                    least = min(least, now[now[at + down * a.w + along]]);
            }
            next[at] = least, changed |= least != now[at];
        }
        int* was = now;
        now = next, next = was, changed = __syncthreads_or(changed);
    }
    __syncthreads();
    for (int base = 0; base < a.size(); base += 32) {
        const int at = base + threadIdx.x;
        const unsigned firsts = __ballot_sync(ALL, at < a.size() && out.cells[at] != EMPTY && now[at] == at);
        numbers[at] = out.count + __popc(firsts & ((1u << threadIdx.x) - 1)), out.count += __popc(firsts);
    }
    __syncthreads();
    EACH(at, a.size()) out.labels[at] = numbers[now[at]];
    out.top = out.count;
    return OK;
}

// For each label: its rows and its columns as bits, and its size above its colours as bits.
struct Facts {
    unsigned *rows, *columns, *rest;

    DEVICE Facts(const Value& a, int* room) : rows((unsigned*)room), columns(rows + CELLS), rest(columns + CELLS) {
        EACH(label, a.top) rows[label] = columns[label] = rest[label] = 0;
        __syncthreads();
        EACH(at, a.size()) {
            if (a.cells[at] == EMPTY) continue;
            const int label = a.labels[at];
            atomicOr(rows + label, 1u << at / a.w), atomicOr(columns + label, 1u << at % a.w);
            atomicOr(rest + label, 1u << a.cells[at]), atomicAdd(rest + label, 1u << COLOURS);
        }
        __syncthreads();
    }
    DEVICE static int span(unsigned bits) { return 33 - __clz(bits) - __ffs(bits); }
    DEVICE int key(int which, int label) const {
        return which == 0 ? label : which == 1 ? rest[label] >> COLOURS : which == 2 ? span(rows[label])
               : which == 3 ? span(columns[label]) : which == 4 ? __popc(rest[label] & 0xffff) : __ffs(rest[label]) - 1;
    }
};

DEVICE int use_objects(int operation, int mode, const Value& a, int wanted, Value& out, int* room) {
    const Facts facts(a, room);
    if (operation == FILTER) {
        const auto is_kept = [&](int label) { return facts.rest[label] && facts.key(mode, label) == wanted; };
        for (int base = 0; base < a.top; base += 32)
            out.count += __popc(__ballot_sync(ALL, base + (int)threadIdx.x < a.top && is_kept(base + threadIdx.x)));
        EACH(at, a.size()) {
            out.labels[at] = a.labels[at];
            out.cells[at] = a.cells[at] != EMPTY && is_kept(a.labels[at]) ? a.cells[at] : EMPTY;
        }
        out.top = a.top, out.h = a.h, out.w = a.w;
        return OK;
    }
    int best = -1;
    if (operation == CHOOSE) {
        EACH(label, a.top) if (facts.rest[label])
            best = max(best, (CELLS + facts.key(mode >> 1, label) * (2 * (mode & 1) - 1)) * CELLS + CELLS - 1 - label);
        if ((best = warp_max(best)) < 0) return UNDEFINED;
        best = CELLS - 1 - best % CELLS, mode = 0;
    }
    const int margin = mode == 5;
    return out.patch(-margin, -margin, a.h + 2 * margin, a.w + 2 * margin, [&](int i, int j) -> int {
        const int at = i * a.w + j;
        if (mode == 0) return best < 0 || a.labels[at] == best ? a.cells[at] : EMPTY;
        for (int label = 0; label < a.top; ++label) {
            const int top = __ffs(facts.rows[label]) - 1, bottom = 31 - __clz(facts.rows[label]) + 2 * margin;
            const int left = __ffs(facts.columns[label]) - 1, right = 31 - __clz(facts.columns[label]) + 2 * margin;
            if (!facts.rest[label] || i < top || i > bottom || j < left || j > right) continue;
            if (mode == 3 ? a.cells[at] == EMPTY || a.labels[at] != label
                          : mode == 2 || i == top || i == bottom || j == left || j == right)
                return 0;
        }
        return EMPTY;
    });
}

DEVICE int execute(int operation, int mode, const Value& a, const Value& b, const Value& c, Value& out, int* tallies, int* room) {
    switch (operation) {
        case ARITHMETIC:
            if (mode == 3) return b.top && b.left ? out.pair(floor_divide(a.top, b.top), floor_divide(a.left, b.left)) : UNDEFINED;
            if (mode == 2) return out.pair((long long)a.top * b.top, (long long)a.left * b.left);
            return mode == 4 ? out.pair(a.top, b.top) : out.pair(a.top + (1 - 2 * mode) * b.top, a.left + (1 - 2 * mode) * b.left);
        case MEASURE: return measure(mode, a, out);
        case COLOUR: {
            const int found = colour_of(mode, a, b.top, tallies);
            return found < 0 ? UNDEFINED : out.pair(found, found);
        }
        case TURN:
            out.top = a.top, out.left = a.left, out.count = a.count;
            return a.h == 0 ? UNDEFINED : out.grid(mode & 4 ? a.w : a.h, mode & 4 ? a.h : a.w, [&](int i, int j) {
                const int down = mode & 4 ? j : i, along = mode & 4 ? i : j;
                return a.cells[(mode & 2 ? a.h - 1 - down : down) * a.w + (mode & 1 ? a.w - 1 - along : along)];
            });
        case CROP: return crop(mode, a, b, c, out);
        case SCALE: {
            const int k = b.top, down = mode & 2 ? k : 1, along = mode & 1 ? k : 1;
            if (k < 1) return BEYOND;
            return out.grid(mode ? a.h * down : (a.h + k - 1) / k, mode ? a.w * along : (a.w + k - 1) / k,
                            [&](int i, int j) { return mode ? a.at(i / down, j / along) : a.at(i * k, j * k); });
        }
        case CONCAT: return concat(mode, a, b, c, out);
        case COMPRESS: return compress(a, out);
        case RECOLOUR:
            if (!b.is_colour() || (mode < 3 && !c.is_colour())) return BEYOND;
            out.h = a.h, out.w = a.w;
            EACH(at, a.size()) {
                const int own = a.cells[at];
                out.cells[at] = mode == 3 ? own > b.top : mode == 2 ? (own > b.top ? own : c.top)
                                : own == b.top ? c.top : mode && own == c.top ? b.top : own;
            }
            return OK;
        case CANVAS: return a.is_colour() ? out.grid(b.top, b.left, [&](int, int) { return a.top; }) : BEYOND;
        case SELECT: return select(mode, a, b, out);
        case SHIFT:
            out.h = a.h, out.w = a.w, out.count = a.count;
            EACH(at, a.size()) out.cells[at] = a.cells[at];
            return mode ? OK : out.pair(a.top + b.top, a.left + b.left);
        case PAINT: {
            if (mode & 2 && !c.is_colour()) return BEYOND;
            const int background = mode & 1 ? colour_of(0, a, 0, tallies) : -1;
            return out.grid(a.h, a.w, [&](int i, int j) {
                const int under = a.cells[i * a.w + j], over = b.at(i, j);
                return over == EMPTY || (background >= 0 && under != background) ? under : mode & 2 ? c.top : over;
            });
        }
        case GRAVITATE: return gravitate(a, b, out);
        case OBJECTS:
        case PARTITION: return label(operation == OBJECTS ? mode : 4 * mode, operation == PARTITION, a, out, tallies, room);
        default: return use_objects(operation, mode, a, b.top, out, room);
    }
}

// A block for each program and grid. `code` has where each program starts, then the instructions. Dynamic shared memory
// has two planes for the inputs and `planes` more; then, for programs with objects, the labels and 3 CELLS words.
extern "C" __global__ void __launch_bounds__(32, 1)
run(const unsigned char* __restrict__ code_bytes, int programs, const unsigned char* __restrict__ rows, int grids,
    const unsigned char* __restrict__ origins, int origin_count, int planes, int label_planes, unsigned char* __restrict__ out) {
    extern __shared__ uint4 shared[];
    __shared__ int headers[MOST_VALUES][7], tallies[COLOURS];
    Cell* cells = (Cell*)shared;
    short* labels = (short*)(cells + (2 + planes) * CELLS);
    int* room = (int*)(labels + label_planes * CELLS);
    const int grid = blockIdx.x % grids, *code = (const int*)code_bytes;
    code += programs + WORDS * code[blockIdx.x / grids], out += (long long)blockIdx.x * ROW;
    const auto save = [&](int number, const Value& v) {
        int* header = headers[number];
        if (threadIdx.x == 0) {
            header[0] = v.top, header[1] = v.left, header[2] = v.h, header[3] = v.w, header[4] = v.count;
            header[5] = v.cells - cells, header[6] = v.labels - labels;
        }
        __syncthreads();
    };
    const auto load = [&](int number) {
        const int* header = headers[number];
        return Value{header[0], header[1], header[2], header[3], header[4], cells + header[5], labels + header[6]};
    };
    const int* given_head = (const int*)(rows + (long long)grid * ROW);
    int4 head = make_int4(given_head[1] ? UNDEFINED : given_head[0], 0, 0, 0);
    for (int input = 0; input < 2 && head.x == OK; ++input) {
        const uint4* row = (const uint4*)(input ? origins + (long long)(grid % origin_count) * ROW : rows + (long long)grid * ROW);
        const Value given{0, 0, (int)row->z, (int)row->w, 0, cells + input * CELLS, labels};
        EACH(at, (given.size() + 15) / 16) ((uint4*)given.cells)[at] = row[1 + at];
        save(input, given);
    }
    for (int number = 2; head.x == OK; ++number, code += WORDS) {
        const int operation = code[0], mode = code[4];
        Value result{0, 0, 0, 0, 0, cells + (2 + code[5]) * CELLS, labels + code[6] * CELLS};
        if (operation == RESULT) {
            const Value a = load(code[1]);
            head = make_int4(OK, mode, mode ? a.top : a.h, mode ? a.left : a.w);
            EACH(at, mode ? 0 : (a.size() + 15) / 16) ((uint4*)out)[1 + at] = ((const uint4*)a.cells)[at];
            break;
        }
        head.x = operation == CONSTANT ? result.pair(code[1], code[2])
                                       : execute(operation, mode, load(code[1]), load(code[2]), load(code[3]), result, tallies, room);
        save(number, result);
    }
    if (threadIdx.x == 0) *(int4*)out = head;
}
