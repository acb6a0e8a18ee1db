// A thread's particles, in registers. One block has one tile, and thread t has its places t, t + THREADS, and so on.
// So neighbouring threads read neighbouring memory, and a thread's particles take their noise from one call of Philox.

constexpr int THREADS = TILE / PARTICLES_PER_THREAD;
constexpr int STATUS = AXES, STOP_TIME = AXES + 1, FIRST_PARAMETER = AXES + 2;  // Columns, as in types.py.
constexpr int COLUMNS = FIRST_PARAMETER + PARAMETERS;
constexpr unsigned TOUCH_STREAM = 4;  // As in sde/noise.py.

// The particles of a launch, in the device's memory. A tile's values lie together, so a thread finds all of its own
// at constant distances from one address. An address for each would take more registers than the values do.
struct Batch {
    double* values;  // (tiles, AXES + PARAMETERS, TILE).
    signed char* statuses;
    double* stop_times;
    unsigned first_tile;  // Among all the simulation's.
    u64 seed;

    template <int ROWS, class T>
    static DEVICE T* first_of_thread(T* array) { return array + (u64)blockIdx.x * (ROWS * TILE) + threadIdx.x; }

    DEVICE double& value(int row, int slot) const {
        return first_of_thread<AXES + PARAMETERS>(values)[row * TILE + slot * THREADS];
    }
    DEVICE signed char& status(int slot) const { return first_of_thread<1>(statuses)[slot * THREADS]; }
    DEVICE double& stop_time(int slot) const { return first_of_thread<1>(stop_times)[slot * THREADS]; }
};

// The words of one call of Philox that belong to this thread's particles.
DEVICE void draw_words(const Batch& batch, int step, int row, unsigned stream, unsigned (&out)[PARTICLES_PER_THREAD]) {
    const unsigned group = (batch.first_tile + blockIdx.x) * GROUPS + threadIdx.x % GROUPS;
    const uint4 words = philox(group, step, row, stream, batch.seed);
    const unsigned all[] = {words.x, words.y, words.z, words.w};
    // With two particles to a thread, the first half of the block has words 0 and 2, and the second has 1 and 3.
    constexpr int APART = THREADS / GROUPS;
    const bool is_second_half = APART == 2 && threadIdx.x >= GROUPS;
#pragma unroll
    for (int slot = 0; slot < PARTICLES_PER_THREAD; ++slot) {
        out[slot] = all[slot * APART];
        if (is_second_half) out[slot] = all[slot * APART + APART - 1];
    }
}

// The random numbers of one step. Only the rows that the step reads are drawn.
struct Noise {
    float normals[PARTICLES_PER_THREAD][NOISE_ROWS];
    unsigned words[PARTICLES_PER_THREAD][NOISE_ROWS];

    DEVICE void draw(const Batch& batch, int step) {
        constexpr int PAIRS = PARTICLES_PER_THREAD / 2;
#pragma unroll
        for (int row = 0; row < NOISE_ROWS; ++row) {
            unsigned drawn[PARTICLES_PER_THREAD];
            if (NORMAL_ROWS >> row & 1) {
                draw_words(batch, step, row, STEP_STREAM, drawn);
#pragma unroll
                for (int slot = 0; slot < PAIRS; ++slot)
                    normal_pair(drawn[slot], drawn[slot + PAIRS], normals[slot][row], normals[slot + PAIRS][row]);
            }
            if (UNIFORM_ROWS >> row & 1) {
                draw_words(batch, step, row, TOUCH_STREAM, drawn);
#pragma unroll
                for (int slot = 0; slot < PARTICLES_PER_THREAD; ++slot) words[slot][row] = drawn[slot];
            }
        }
    }
};

// A particle that stops is written to memory at once. From then on its registers hold values that nothing uses, so
// the programs can treat every particle as moving. The compiler then drops their tests of the status, and a step has
// no branch between one particle and the next.
struct Particles {
    double columns[PARTICLES_PER_THREAD][COLUMNS] = {};
    unsigned moving = 0;  // A bit for each slot.

    DEVICE bool is_moving(int slot) const { return moving >> slot & 1; }

    DEVICE explicit Particles(const Batch& batch) {
#pragma unroll
        for (int slot = 0; slot < PARTICLES_PER_THREAD; ++slot) {
            moving |= (batch.status(slot) == MOVING) << slot;
            columns[slot][STATUS] = MOVING;
            columns[slot][STOP_TIME] = not_a_number();
        }
        if (!moving) return;
#pragma unroll
        for (int slot = 0; slot < PARTICLES_PER_THREAD; ++slot) {
#pragma unroll
            for (int axis = 0; axis < AXES; ++axis) columns[slot][axis] = batch.value(axis, slot);
#pragma unroll
            for (int i = 0; i < PARAMETERS; ++i) columns[slot][FIRST_PARAMETER + i] = batch.value(AXES + i, slot);
        }
    }

    DEVICE void store_position(const Batch& batch, int slot) const {
#pragma unroll
        for (int axis = 0; axis < AXES; ++axis) batch.value(axis, slot) = columns[slot][axis];
    }

    DEVICE void store(const Batch& batch) const {
#pragma unroll
        for (int slot = 0; slot < PARTICLES_PER_THREAD; ++slot)
            if (is_moving(slot)) store_position(batch, slot);
    }

    // Takes the step that starts at `frame`.
    DEVICE void move(const Batch& batch, const Common& common, int frame) {
        Noise noise;
        noise.draw(batch, frame);
        double after[PARTICLES_PER_THREAD][FIRST_PARAMETER];
        unsigned stopping = 0;
#pragma unroll
        for (int slot = 0; slot < PARTICLES_PER_THREAD; ++slot) {
            step(common, columns[slot], noise.normals[slot], noise.words[slot], after[slot]);
#pragma unroll
            for (int axis = 0; axis < AXES; ++axis) columns[slot][axis] = after[slot][axis];
            stopping |= (after[slot][STATUS] != MOVING) << slot;
        }

        stopping &= moving;
        if (!stopping) return;
        moving ^= stopping;
#pragma unroll
        for (int slot = 0; slot < PARTICLES_PER_THREAD; ++slot) {
            if (!(stopping >> slot & 1)) continue;
            store_position(batch, slot);
            batch.status(slot) = (int)after[slot][STATUS];
            batch.stop_time(slot) = after[slot][STOP_TIME];
        }
    }

    // The sum of `term(slot)` over those of this thread's particles that are moving.
    template <class Term>
    DEVICE double sum(Term term) const {
        double terms[PARTICLES_PER_THREAD];
#pragma unroll
        for (int slot = 0; slot < PARTICLES_PER_THREAD; ++slot) terms[slot] = is_moving(slot) ? term(slot) : 0;
        return sum_by_halves(terms);
    }
};
