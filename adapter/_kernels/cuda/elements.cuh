// Element types and their conversions. No CUDA header is used, so NVRTC alone is enough.
#pragma once
#include "float8.cuh"
#include "ptx.cuh"

#define DEVICE __device__ __forceinline__

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
struct float16 {
  uint16 bits;
};
struct bfloat16 {
  uint16 bits;
};
// Any byte may stand in a foreign bool tensor, which C++'s own bool does not allow.
struct boolean {
  uint8 bits;
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;
template <class T>
constexpr bool is_real = is_same<T, float32> || is_same<T, float64>;
template <class T>
constexpr bool is_16_bit_float = is_same<T, float16> || is_same<T, bfloat16>;
template <class T>
constexpr bool is_float8 =
    is_same<T, float8_e4m3fn> || is_same<T, float8_e5m2> || is_same<T, float8_e8m0fnu>;
// Types that C++ lacks: a struct around their `bits`.
template <class T>
constexpr bool is_coded = is_16_bit_float<T> || is_float8<T> || is_same<T, boolean>;

DEVICE float negative_infinity() { return __uint_as_float(0xff800000u); }

template <class T>
DEVICE T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
DEVICE T larger(T a, T b) {
  return b > a ? b : a;
}

DEVICE int clamp_to(int64 count, int limit) {
  return int(larger<int64>(smaller<int64>(count, limit), 0));
}

template <class Integer, class Real>
DEVICE Integer saturate(Real value) {
  constexpr bool is_signed = Integer(-1) < Integer(1);
  constexpr Integer highest = Integer(~0ull >> (64 - 8 * sizeof(Integer) + is_signed));
  constexpr Integer lowest = is_signed ? Integer(~highest) : Integer(0);
  if (value != value) return 0;
  if (value >= Real(highest)) return highest;
  return value <= Real(lowest) ? lowest : Integer(value);
}

template <class To, class From>
DEVICE To convert(From value) {
  if constexpr (is_same<To, From>) {
    return value;
  } else if constexpr (is_same<From, float16>) {
    return convert<To>(ptx::f16_to_f32(value.bits));
  } else if constexpr (is_same<From, bfloat16>) {
    return convert<To>(__uint_as_float(uint32(value.bits) << 16));
  } else if constexpr (is_same<From, boolean>) {
    return convert<To>(int32(value.bits != 0));
  } else if constexpr (is_float8<From>) {
    return convert<To>(value.widen());
  } else if constexpr (is_float8<To> && is_same<From, float64>) {
    return To::nearest(float8::round_to_odd(value));
  } else if constexpr (is_float8<To>) {
    return To::nearest(float(value));
  } else if constexpr (is_same<To, float16>) {
    return {ptx::f32_to_f16(float(value))};
  } else if constexpr (is_same<To, bfloat16>) {
    return {ptx::f32_to_bf16(float(value))};
  } else if constexpr (is_same<To, boolean>) {
    return {uint8(value != From(0))};
  } else if constexpr (is_real<From> && !is_real<To>) {
    return saturate<To>(value);
  } else {
    return To(value);
  }
}

template <class T>
DEVICE uint32 pack_pair(float low, float high) {
  return is_same<T, float16> ? ptx::pack_f16(low, high) : ptx::pack_bf16(low, high);
}

// What one thread moves in one access.
struct alignas(16) Bytes16 {
  uint32 word[4];
};

// N elements as they lie in memory. Staying packed until they are used lets a thread keep many
// loads in flight. Indices must be known at compile time, or the pack leaves the registers.
template <class T, int N>
struct Pack {
  static_assert(N * sizeof(T) % 16 == 0);
  static constexpr int PARTS = N * sizeof(T) / 16;
  Bytes16 part[PARTS];

  template <class To = float>
  DEVICE To get(int i) const {
    const int first = i * int(sizeof(T)) / 4;
    const uint32 low = word(first) >> shift(i);
    if constexpr (sizeof(T) == 8) {
      const uint64 bits = uint64(word(first + 1)) << 32 | low;
      if constexpr (is_real<T>) return convert<To>(__longlong_as_double(int64(bits)));
      else return convert<To>(T(bits));
    } else if constexpr (is_real<T>) {
      return convert<To>(__uint_as_float(low));
    } else if constexpr (is_coded<T>) {
      return convert<To>(T{static_cast<decltype(T::bits)>(low)});
    } else {
      return convert<To>(T(low));
    }
  }

  // The pack must have been zeroed.
  DEVICE void put(int i, T element) {
    uint64 bits;
    if constexpr (is_same<T, float64>) bits = uint64(__double_as_longlong(element));
    else if constexpr (is_real<T>) bits = __float_as_uint(element);
    else if constexpr (is_coded<T>) bits = element.bits;
    else bits = uint64(element) & (~0ull >> (64 - 8 * sizeof(T)));
    const int first = i * int(sizeof(T)) / 4;
    word(first) |= uint32(bits) << shift(i);
    if constexpr (sizeof(T) == 8) word(first + 1) = uint32(bits >> 32);
  }

  template <class From>
  static DEVICE Pack of(const From (&values)[N]) {
    Pack pack{};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if constexpr (!is_16_bit_float<T>) pack.put(i, convert<T>(values[i]));
      else if (i % 2) pack.word(i / 2) = pack_pair<T>(float(values[i - 1]), float(values[i]));
    }
    return pack;
  }

 private:
  DEVICE uint32& word(int index) { return part[index / 4].word[index % 4]; }
  DEVICE uint32 word(int index) const { return part[index / 4].word[index % 4]; }
  static DEVICE int shift(int i) { return i * int(sizeof(T)) % 4 * 8; }
};
