// CUDA's keywords and built-in functions for g++. Included ahead of every kernel's source.
#pragma once

#include "arithmetic.h"
#include "runtime.h"

// g++ does not instrument a struct that is passed to or returned from a call, so none may remain.
#define __global__ __attribute__((flatten, noinline))
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// With it, g++ could keep a value across a barrier, and so hide the access.
#define __restrict__

// One block runs at a time, so a static will do. No array reaches 64 KiB, so this leaves a gap
// after each. Their extents are read from the symbol table.
#define __shared__ static __attribute__((aligned(65536)))
#define dynamic_shared simulator_dynamic_shared

// Constant for any one thread, and declaring so spares it the access checks.
extern "C" const sim::Position simulator_position;
#define threadIdx (simulator_position.thread)
#define blockIdx (simulator_position.block)
#define blockDim (simulator_position.block_size)
#define gridDim (simulator_position.grid_size)
constexpr int warpSize = 32;

using size_t = decltype(sizeof(0));
using uint3 = sim::Index;

#define SIM_VECTORS(name, T)                                 \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };         \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };   \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIM_VECTORS(float, float)
SIM_VECTORS(int, int)
SIM_VECTORS(uint, unsigned)

// Byte loops, unlike the C library's versions, are instrumented.
inline void* memcpy(void* to, const void* from, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) static_cast<char*>(to)[i] = static_cast<const char*>(from)[i];
  return to;
}

inline void* memset(void* to, int value, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) static_cast<char*>(to)[i] = value;
  return to;
}

template <class T>
inline T __ldg(const T* address) { return *address; }

inline void __trap() { sim::trap(); }

inline void __syncthreads() { sim::sync_block(false); }
inline int __syncthreads_count(int vote) { return sim::sync_block(vote); }
inline int __syncthreads_or(int vote) { return sim::sync_block(vote) != 0; }
inline int __syncthreads_and(int vote) { return sim::sync_block(!vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { sim::sync_warp(mask); }

inline unsigned __ballot_sync(unsigned mask, int vote) { return sim::ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return sim::ballot(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return sim::ballot(mask, !vote) == 0; }

namespace sim {

template <class T>
inline unsigned long long to_word(T value) {
  if constexpr (sizeof(T) == 8) return __builtin_bit_cast(unsigned long long, value);
  else if constexpr (sizeof(T) == 4) return __builtin_bit_cast(unsigned, value);
  else return value;
}

template <class T>
inline T from_word(unsigned long long word) {
  if constexpr (sizeof(T) == 8) return __builtin_bit_cast(T, word);
  else if constexpr (sizeof(T) == 4) return __builtin_bit_cast(T, static_cast<unsigned>(word));
  else return static_cast<T>(word);
}

// Atomic integer addition wraps, where `+` would be reported as an overflow.
template <class T>
inline T wrapping_add(T a, T b) { return from_word<T>(to_word(a) + to_word(b)); }
inline float wrapping_add(float a, float b) { return a + b; }
inline double wrapping_add(double a, double b) { return a + b; }

// Stops an argument from taking part in deduction, so that it converts as for an overload.
template <class T>
struct Exactly {
  using Type = T;
};

template <class... Parameters>
struct Signature {
  static constexpr unsigned kSizes[] = {sizeof(Parameters)..., 0};

  template <auto kKernel, unsigned... kIndices>
  __attribute__((no_sanitize("thread", "undefined"))) static void run(const void* const* values) {
    kKernel(*static_cast<const Parameters*>(values[kIndices])...);
  }
};

template <auto kKernel, class... Parameters>
constexpr Entry entry_of(void (*)(Parameters...)) {
  using Call = Signature<Parameters...>;
  constexpr unsigned kCount = sizeof...(Parameters);
  return {Call::template run<kKernel, __integer_pack(kCount)...>, kCount, Call::kSizes};
}

}  // namespace sim

#define SIM_EXPORT(kernel)                                                             \
  extern "C" __attribute__((visibility("default"))) const sim::Entry simulator_entry = \
      sim::entry_of<kernel>(kernel);

#define SIM_SHUFFLE(name, mode)                                                        \
  template <class T>                                                                   \
  inline auto name(unsigned mask, T value, int operand, int width = 32) {              \
    return sim::from_word<decltype(+value)>(                                           \
        sim::shuffle(sim::Shuffle::mode, mask, sim::to_word(+value), operand, width)); \
  }
SIM_SHUFFLE(__shfl_sync, kIndex)
SIM_SHUFFLE(__shfl_up_sync, kUp)
SIM_SHUFFLE(__shfl_down_sync, kDown)
SIM_SHUFFLE(__shfl_xor_sync, kXor)

#define SIM_ATOMIC(name, updated)                                          \
  template <class T>                                                       \
  inline T name(T* address, typename sim::Exactly<T>::Type value) {        \
    const T old = sim::from_word<T>(sim::atomic_load(address, sizeof(T))); \
    sim::atomic_store(address, sizeof(T), sim::to_word<T>(updated));       \
    return old;                                                            \
  }
SIM_ATOMIC(atomicAdd, sim::wrapping_add(old, value))
SIM_ATOMIC(atomicExch, value)
SIM_ATOMIC(atomicMax, max(old, value))
SIM_ATOMIC(atomicMin, min(old, value))
SIM_ATOMIC(atomicAnd, old & value)
SIM_ATOMIC(atomicOr, old | value)

template <class T>
inline T atomicCAS(T* address, typename sim::Exactly<T>::Type expected,
                   typename sim::Exactly<T>::Type value) {
  const T old = sim::from_word<T>(sim::atomic_load(address, sizeof(T)));
  if (old == expected) sim::atomic_store(address, sizeof(T), sim::to_word(value));
  return old;
}
