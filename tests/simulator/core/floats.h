// Conversions between float and the 16-bit formats, as the PTX `cvt.rn` instruction defines them.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

namespace sim {

constexpr uint16_t kCanonicalNan16 = 0x7fff;

inline uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }
inline float float_of(uint32_t bits) { return __builtin_bit_cast(float, bits); }

inline float widen_bf16(uint16_t bits) { return float_of(uint32_t{bits} << 16); }

inline float widen_f16(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000u} << 16;
  const uint32_t magnitude = bits & 0x7fff;
  if (magnitude >= 0x7c00) return float_of(sign | 0x7f80'0000 | magnitude << 13);
  if (magnitude < 0x0400) return float_of(sign | bits_of(magnitude * 0x1p-24f));
  return float_of(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

inline uint32_t shift_to_nearest_even(uint32_t bits, int count) {
  const uint32_t is_odd = bits >> count & 1;
  return (bits + (1u << (count - 1)) - 1 + is_odd) >> count;
}

inline uint16_t narrow_bf16(float value) {
  return std::isnan(value) ? kCanonicalNan16 : shift_to_nearest_even(bits_of(value), 16);
}

inline uint16_t narrow_f16(float value) {
  if (std::isnan(value)) return kCanonicalNan16;
  const uint16_t sign = bits_of(value) >> 16 & 0x8000;
  const float magnitude = std::fabs(value);
  if (magnitude >= 0x1p16f) return sign | 0x7c00;
  if (magnitude < 0x1p-14f) return sign | std::lrint(magnitude * 0x1p24f);
  return sign | shift_to_nearest_even(bits_of(magnitude) - ((127 - 15) << 23), 13);
}

}  // namespace sim
