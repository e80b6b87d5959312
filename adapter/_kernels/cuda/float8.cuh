// The 8-bit floats, to and from float32, in integer arithmetic: the instructions for them start at
// sm_89. `cpu/float8.py` is the same in Python.
#pragma once

namespace float8 {

constexpr unsigned INFINITY_BITS = 0x7f800000u, NAN_BITS = 0x7fc00000u;

// TOP is the code for what is too large. Every code above it is NaN.
template <int MANTISSA_BITS, int BIAS, unsigned TOP, bool TOP_IS_INFINITE, unsigned NAN_CODE>
struct Signed {
  static constexpr int DROPPED = 23 - MANTISSA_BITS;
  static constexpr unsigned REBIAS = unsigned(127 - BIAS) << 23;
  unsigned char bits;

  __device__ __forceinline__ float widen() const {
    const unsigned code = bits & 0x7fu;
    const float subnormal = float(code) * (1.0f / (1 << (BIAS + MANTISSA_BITS - 1)));
    unsigned magnitude =
        code >> MANTISSA_BITS ? (code << DROPPED) + REBIAS : __float_as_uint(subnormal);
    if (TOP_IS_INFINITE && code == TOP) magnitude = INFINITY_BITS;
    if (code > TOP) magnitude = NAN_BITS;
    return __uint_as_float(magnitude | (bits & 0x80u) << 24);
  }

  static __device__ __forceinline__ Signed nearest(float value) {
    const unsigned wide = __float_as_uint(value), magnitude = wide & 0x7fffffffu;
    const unsigned half = (1u << (DROPPED - 1)) - 1 + (magnitude >> DROPPED & 1);
    const unsigned normal = (magnitude - REBIAS + half) >> DROPPED;
    // Floats from this power of two on are as far apart as the subnormals, so a sum rounds for us.
    constexpr unsigned POWER = unsigned(128 - BIAS + DROPPED) << 23;
    const float sum = __uint_as_float(magnitude) + __uint_as_float(POWER);
    unsigned code = normal < TOP ? normal : TOP;
    if (magnitude < REBIAS + (1u << 23)) code = __float_as_uint(sum) - POWER;
    if (magnitude > INFINITY_BITS) code = NAN_CODE;
    return {static_cast<unsigned char>(code | (wide >> 24 & 0x80u))};
  }
};

// Code 0 is 2^-127, which is subnormal in float32, and so is the midpoint above it.
struct Power {
  unsigned char bits;

  __device__ __forceinline__ float widen() const {
    return __uint_as_float(bits == 0xff ? NAN_BITS : bits ? unsigned(bits) << 23 : 1u << 22);
  }

  static __device__ __forceinline__ Power nearest(float value) {
    const unsigned wide = __float_as_uint(value);
    const unsigned code = wide < 3u << 21 ? 0 : (wide + (1u << 22)) >> 23;
    return {static_cast<unsigned char>(wide > 0 && wide < INFINITY_BITS ? code : 0xffu)};
  }
};

// A float32 that rounds to any shorter format just as the float64 would.
__device__ __forceinline__ float round_to_odd(double value) {
  const float nearest = float(value);
  const double exact = fabs(value), kept = fabs(double(nearest));
  const unsigned bits = __float_as_uint(nearest);
  return __uint_as_float(kept > exact ? (bits - 1) | 1 : kept < exact ? bits | 1 : bits);
}

}  // namespace float8

using float8_e4m3fn = float8::Signed<3, 7, 0x7e, false, 0x7f>;
using float8_e5m2 = float8::Signed<2, 15, 0x7c, true, 0x7e>;
using float8_e8m0fnu = float8::Power;
