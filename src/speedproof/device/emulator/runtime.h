// What a kernel's code may call in the emulator's runtime.
#pragma once
#include <stddef.h>

struct uint3 { unsigned x, y, z; };
struct emu_position { uint3 thread, block, block_size, grid_size; };

enum emu_warp_operation { EMU_SYNC, EMU_SHUFFLE, EMU_BALLOT };

extern "C" {
extern emu_position emu_here;
// Waits for the block, and returns how many of its threads gave a true predicate.
int emu_barrier(int predicate, int line);
// Waits for the lanes of `mask`. Returns lane `source`'s value, or a bit for each lane with a true one.
unsigned long long emu_warp(emu_warp_operation, unsigned mask, unsigned long long value, int source);
int emu_lane();
void emu_atomic(void* address, size_t bytes);
void emu_fence();
void* emu_shared(int slot, size_t bytes, const char* name);
void* emu_dynamic_shared();
}
