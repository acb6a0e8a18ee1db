// The scheduler. Each thread of a block is a fiber that runs until it has to wait; blocks, warps and
// lanes take their turns in a seeded random order, so code that relies on an order goes wrong.
#ifdef __APPLE__
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#endif
#include "runtime.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

emu_position emu_here;

namespace {

constexpr size_t STACK_BYTES = 256 << 10;
constexpr int MAX_THREADS = 1024;

enum State { READY, AT_BARRIER, AT_WARP, DONE };

struct Fiber {
    ucontext_t context;
    State state;
    int line, source;
    emu_warp_operation operation;
    unsigned mask;
    unsigned long long value, result;
};

Fiber fibers[MAX_THREADS];
ucontext_t scheduler;
int current = -1, thread_count;
char message[512];
void (*kernel)(void**);
void** arguments;
std::mt19937_64 generator;

char* reserve(size_t bytes) {
    return (char*)mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
}
char* stacks() {
    static char* memory = reserve(MAX_THREADS * STACK_BYTES);
    return memory;
}

// Keeps the first fault. Inside a kernel it doesn't return, so the faulty access never happens.
void fail(const char* format, ...) {
    if (!message[0]) {
        const uint3 b = emu_here.block;
        int used = snprintf(message, sizeof message, "block (%u, %u, %u)", b.x, b.y, b.z);
        used += snprintf(message + used, sizeof message - used, current < 0 ? ": " : ", thread %d: ", current);
        va_list values;
        va_start(values, format);
        vsnprintf(message + used, sizeof message - used, format, values);
        va_end(values);
    }
    if (current >= 0) setcontext(&scheduler);
}

}  // namespace

#include "checks.h"

namespace {

unsigned long long wait(State state) {
    Fiber& self = fibers[current];
    self.state = state;
    swapcontext(&self.context, &scheduler);
    return self.result;
}

void start() {
    kernel(arguments);
    wait(DONE);
}

void resume(int thread) {
    const uint3 size = emu_here.block_size;
    emu_here.thread = {thread % size.x, thread / size.x % size.y, thread / size.x / size.y};
    current = thread;
    swapcontext(&scheduler, &fibers[thread].context);
    current = -1;
}

// Completes the warp operation that `lane` waits at, if all the living lanes of its mask have come.
bool complete(int warp, int lanes, int lane) {
    Fiber* all = fibers + 32 * warp;
    const unsigned mask = all[lane].mask;
    const emu_warp_operation operation = all[lane].operation;
    unsigned present = 0, votes = 0;
    for (int i = 0; i < lanes; ++i) {
        if (!(mask >> i & 1) || all[i].state == DONE) continue;
        if (all[i].state != AT_WARP || all[i].mask != mask || all[i].operation != operation) return false;
        present |= 1u << i;
        votes |= (all[i].value ? 1u : 0u) << i;
    }
    for (int i = 0; i < lanes; ++i) {
        if (!(present >> i & 1)) continue;
        // A lane that isn't there gives an undefined value: NaN here.
        const int source = all[i].source;
        all[i].result = operation != EMU_SHUFFLE ? votes : present >> source & 1 ? all[source].value : ~0ull;
        all[i].state = READY;
    }
    if (operation == EMU_SYNC) warp_synced_at[warp] = ++now;
    return true;
}

std::vector<int> shuffled(int count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), generator);
    return order;
}

void run_warp(int warp) {
    const int lanes = std::min(32, thread_count - 32 * warp);
    Fiber* all = fibers + 32 * warp;
    for (bool moved = true; moved;) {
        for (int lane : shuffled(lanes))
            if (all[lane].state == READY && !message[0]) resume(32 * warp + lane);
        moved = false;
        for (int lane = 0; lane < lanes && !message[0]; ++lane)
            moved |= all[lane].state == AT_WARP && complete(warp, lanes, lane);
    }
    for (int lane = 0; lane < lanes; ++lane)
        if (all[lane].state == AT_WARP)
            fail("thread %d waits at a warp operation that other lanes of its mask never reach", 32 * warp + lane);
}

void run_block() {
    begin_block();
    for (int thread = 0; thread < thread_count; ++thread) {
        Fiber& fiber = fibers[thread];
        if (!fiber.context.uc_stack.ss_size) getcontext(&fiber.context);
        fiber.context.uc_stack.ss_sp = stacks() + thread * STACK_BYTES;
        fiber.context.uc_stack.ss_size = STACK_BYTES;
        makecontext(&fiber.context, start, 0);
        fiber.state = READY;
    }
    Fiber* const end = fibers + thread_count;
    while (true) {
        for (int warp : shuffled((thread_count + 31) / 32)) run_warp(warp);
        const Fiber* first = std::find_if(fibers, end, [](Fiber& fiber) { return fiber.state == AT_BARRIER; });
        if (message[0] || first == end) return;
        int arrived = 0, votes = 0;
        for (Fiber* fiber = fibers; fiber != end; ++fiber) {
            arrived += fiber->state == AT_BARRIER && fiber->line == first->line;
            votes += fiber->value;
        }
        if (arrived < thread_count)
            return fail("only %d of %d threads reach the barrier on line %d", arrived, thread_count, first->line);
        for (Fiber* fiber = fibers; fiber != end; ++fiber) fiber->state = READY, fiber->result = votes;
        block_synced_at = ++now;
    }
}

}  // namespace

extern "C" {

int emu_lane() { return current % 32; }

int emu_barrier(int predicate, int line) {
    fibers[current].line = line;
    fibers[current].value = predicate;
    return wait(AT_BARRIER);
}

unsigned long long emu_warp(emu_warp_operation operation, unsigned mask, unsigned long long value, int source) {
    if (!(mask >> emu_lane() & 1)) fail("calls a warp operation whose mask leaves it out");
    Fiber& self = fibers[current];
    self.operation = operation, self.mask = mask, self.value = value, self.source = source;
    return wait(AT_WARP);
}

// Returns the first fault, or an empty text.
const char* emu_launch(void (*function)(void**), void** values, const unsigned* sizes, const Argument* arrays,
                       size_t array_count, size_t shared_bytes, size_t shared_limit, size_t seed) {
    kernel = function, arguments = values, message[0] = 0;
    generator.seed(seed);
    const uint3 grid = emu_here.grid_size = {sizes[0], sizes[1], sizes[2]};
    emu_here.block_size = {sizes[3], sizes[4], sizes[5]};
    thread_count = sizes[3] * sizes[4] * sizes[5];
    begin_launch(arrays, array_count, shared_bytes, shared_limit);
    // A stride that shares no factor with the count visits every block once.
    const unsigned long long blocks = 1ull * grid.x * grid.y * grid.z;
    unsigned long long block = generator() % blocks, stride = generator() % blocks + 1;
    while (std::gcd(stride, blocks) != 1) ++stride;
    for (unsigned long long i = 0; i < blocks && !message[0]; ++i, block = (block + stride) % blocks) {
        emu_here.block = {unsigned(block % grid.x), unsigned(block / grid.x % grid.y),
                          unsigned(block / grid.x / grid.y)};
        run_block();
    }
    end_launch();
    return message;
}
}
