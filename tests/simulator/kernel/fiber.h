// Stacks to switch between. `swapcontext` would do, but it makes a system call on every switch.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sim {

constexpr size_t kStackBytes = 256 << 10;

// Saves the running fiber's stack pointer in `from` and continues the one saved as `to`.
extern "C" __attribute__((visibility("hidden"))) void switch_fiber(void** from, void* to);

// Returns a stack pointer that starts `main` when switched to. `main` must not return.
void* new_fiber(int stack, void (*main)());

// Whether `address` lies on the given stack.
bool is_on_stack(int stack, uintptr_t address);

}  // namespace sim
