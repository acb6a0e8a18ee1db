// The checks on every memory access: bounds, and races between threads. Part of runtime.cpp.
#pragma once
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct Argument {
    char* start;
    size_t bytes, item_bytes;
    bool is_const;
    const char* name;
};

namespace {

constexpr int SLOTS = 256;  // Slot 0 is dynamic shared memory; each __shared__ line has another.
constexpr size_t SLOT_BYTES = 1 << 20, STATIC_SHARED_LIMIT = 48 << 10;

enum Kind { READ, WRITE, ATOMIC };
const char* const VERBS[] = {"reads", "writes", "atomically updates"};
const char* const PAST_VERBS[] = {"read", "wrote", "atomically updated"};

// A clock that ticks at every barrier dates each access. Time 0 is never.
uint32_t now, block_started_at, block_synced_at, warp_synced_at[32];
bool fenced;

struct Access { uint32_t time; int thread; };
// The last access of each kind, and the last by a thread other than that one.
struct History { Access last[3], other[3]; };

struct Region : Argument {
    bool is_shared;
    History* history;
};

std::vector<Region> regions;
size_t shared_total, shared_allowed, dynamic_bytes;

char* slots() {
    static char* memory = reserve(SLOTS * SLOT_BYTES);
    return memory;
}

void add_region(const Argument& array, bool is_shared) {
    const size_t items = array.bytes / array.item_bytes + 1;
    regions.push_back({array, is_shared, array.is_const ? nullptr : (History*)calloc(items, sizeof(History))});
    if (is_shared) memset(array.start, 0xff, array.bytes);
}

void begin_launch(const Argument* arrays, size_t count, size_t shared_bytes, size_t shared_limit) {
    now = 0, fenced = false, shared_total = dynamic_bytes = shared_bytes, shared_allowed = shared_limit;
    // Writable arrays first, so that one passed both as input and as output is checked for races.
    for (bool is_const : {false, true})
        for (size_t i = 0; i < count; ++i)
            if (arrays[i].is_const == is_const) add_region(arrays[i], false);
    add_region({slots(), shared_bytes, 1, false, "dynamic shared memory"}, true);
}

void end_launch() {
    for (Region& region : regions) free(region.history);
    regions.clear();
}

void begin_block() {
    block_started_at = block_synced_at = ++now;
    for (Region& region : regions)
        if (region.is_shared) memset(region.start, 0xff, region.bytes);
}

bool races(Access earlier, const Region& region) {
    if (!earlier.time) return false;
    // Blocks have no order, unless the kernel makes one with a fence; each has its own shared memory.
    if (earlier.time < block_started_at) return !region.is_shared && !fenced;
    if (earlier.time < block_synced_at || earlier.thread == current) return false;
    return earlier.thread / 32 != current / 32 || earlier.time >= warp_synced_at[current / 32];
}

void record(Region& region, size_t item, Kind kind) {
    History& history = region.history[item];
    // Two plain writes pass: threads that all raise one flag are harmless, and the random order shows the rest.
    for (int past = READ; past <= ATOMIC; ++past) {
        if (past == kind) continue;
        for (Access earlier : {history.last[past], history.other[past]})
            if (races(earlier, region))
                fail("race: %s %s %zu of %s, which thread %d of %s block %s with no barrier between", VERBS[kind],
                     region.is_shared ? "byte" : "item", item, region.name, earlier.thread,
                     earlier.time < block_started_at ? "another" : "this", PAST_VERBS[past]);
    }
    Access& last = history.last[kind];
    if (last.thread != current || last.time < block_started_at) history.other[kind] = last;
    last = {now, current};
}

// Tables that the kernel's own file defines, and threadIdx with its kin.
bool in_module(const char* address) {
    static std::vector<uintptr_t> pages;
    const uintptr_t page = (uintptr_t)address >> 12;
    if (std::find(pages.begin(), pages.end(), page) != pages.end()) return true;
    Dl_info here, there;
    if (!dladdr(&emu_here, &here) || !dladdr(address, &there) || here.dli_fbase != there.dli_fbase) return false;
    pages.push_back(page);
    return true;
}

void access(const void* pointer, size_t bytes, Kind kind) {
    const char* address = (const char*)pointer;
    if (current < 0 || size_t(address - (char*)&emu_here) < sizeof emu_here) return;
    if (size_t(address - stacks()) / STACK_BYTES == size_t(current)) return;
    for (Region& region : regions) {
        const size_t offset = address - region.start;
        if (offset >= region.bytes || offset + bytes > region.bytes) continue;
        if (region.is_const && kind != READ) fail("writes to %s, which is const", region.name);
        // Shared memory has no type, so its history is by the byte; a whole word needs only its first.
        const size_t step = region.is_shared && bytes >= 4 ? 4 : region.item_bytes;
        for (size_t at = offset; region.history && at < offset + bytes; at += step)
            record(region, at / region.item_bytes, kind);
        return;
    }
    if (in_module(address)) return;
    if ((uintptr_t)address < 1 << 20) fail("out of bounds: %s through a null pointer", VERBS[kind]);
    const auto distance = [&](const Region& r) { return std::max(r.start - address, address - r.start - (long)r.bytes); };
    const Region& near = *std::min_element(regions.begin(), regions.end(),
                                           [&](Region& a, Region& b) { return distance(a) < distance(b); });
    fail("out of bounds: %s %s %td of %s, which has %zu", VERBS[kind], near.is_shared ? "byte" : "item",
         (address - near.start) / (ptrdiff_t)near.item_bytes, near.name, near.bytes / near.item_bytes);
}

struct SourceLocation { const char* file; unsigned line, column; };

}  // namespace

extern "C" {

void emu_atomic(void* address, size_t bytes) { access(address, bytes, ATOMIC); }
void emu_fence() { fenced = true; }
void* emu_dynamic_shared() { return slots(); }

void* emu_shared(int slot, size_t bytes, const char* name) {
    char* start = slots() + slot * SLOT_BYTES;
    if (current < 0) return start;  // Declared outside a function: its first use is reported.
    for (Region& region : regions)
        if (region.start == start && region.bytes >= bytes) return start;
    shared_total += bytes;
    if (slot >= SLOTS || shared_total > shared_allowed || shared_total - dynamic_bytes > STATIC_SHARED_LIMIT)
        fail("uses %zu bytes of shared memory, more than a block may have", shared_total);
    add_region({start, bytes, 1, false, name}, true);
    return start;
}

#define EMU_HOOKS(bytes)                                                          \
    void __tsan_read##bytes(void* at) { access(at, bytes, READ); }                \
    void __tsan_write##bytes(void* at) { access(at, bytes, WRITE); }              \
    void __tsan_unaligned_read##bytes(void* at) { access(at, bytes, READ); }      \
    void __tsan_unaligned_write##bytes(void* at) { access(at, bytes, WRITE); }
EMU_HOOKS(1) EMU_HOOKS(2) EMU_HOOKS(4) EMU_HOOKS(8) EMU_HOOKS(16)
void __tsan_read_range(void* at, size_t bytes) { access(at, bytes, READ); }
void __tsan_write_range(void* at, size_t bytes) { access(at, bytes, WRITE); }
void* __tsan_memmove(void* to, const void* from, size_t bytes) {
    access(from, bytes, READ), access(to, bytes, WRITE);
    return memmove(to, from, bytes);
}
void* __tsan_memcpy(void* to, const void* from, size_t bytes) { return __tsan_memmove(to, from, bytes); }
void* __tsan_memset(void* to, int value, size_t bytes) { return access(to, bytes, WRITE), memset(to, value, bytes); }
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}

#define EMU_UNDEFINED(name, what) \
    void __ubsan_handle_##name(SourceLocation* at) { fail(what " on line %u", at->line); }
EMU_UNDEFINED(add_overflow, "a signed integer overflows")
EMU_UNDEFINED(sub_overflow, "a signed integer overflows")
EMU_UNDEFINED(mul_overflow, "a signed integer overflows")
EMU_UNDEFINED(negate_overflow, "a signed integer overflows")
EMU_UNDEFINED(divrem_overflow, "an integer is divided by zero")
EMU_UNDEFINED(type_mismatch_v1, "a misaligned access")
}
