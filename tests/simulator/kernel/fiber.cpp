#include "kernel/fiber.h"

#include <sys/mman.h>

#include <new>

#include "core/device.h"
#include "core/memory.h"

#ifndef __x86_64__
#error "the simulator switches stacks with x86-64 instructions"
#endif

// Leaving by `jmp` rather than `ret` is faster, as the processor's return stack would mispredict.
asm(R"(
  .pushsection .text
  .globl switch_fiber
  .hidden switch_fiber
  .type switch_fiber, @function
switch_fiber:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
  .size switch_fiber, . - switch_fiber
  .popsection
)");

namespace sim {
namespace {

char* stacks = nullptr;

void map_stacks() {
  void* base = mmap(nullptr, kMaxBlockThreads * kStackBytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (base == MAP_FAILED) throw std::bad_alloc();
  stacks = static_cast<char*>(base);
  for (int stack = 0; stack < kMaxBlockThreads; ++stack) {
    mprotect(stacks + stack * kStackBytes, kPageBytes, PROT_NONE);
  }
}

}  // namespace

void* new_fiber(int stack, void (*main)()) {
  if (!stacks) map_stacks();
  // Staggered, or the tops of all stacks would compete for the same cache sets.
  char* top = stacks + (stack + 1) * kStackBytes - stack % 64 * 576;
  void** frame = reinterpret_cast<void**>(top);
  *--frame = nullptr;  // The return address of `main`.
  *--frame = reinterpret_cast<void*>(main);
  constexpr int kSavedRegisters = 6;
  return frame - kSavedRegisters;
}

bool is_on_stack(int stack, uintptr_t address) {
  return address - reinterpret_cast<uintptr_t>(stacks + stack * kStackBytes) < kStackBytes;
}

}  // namespace sim
