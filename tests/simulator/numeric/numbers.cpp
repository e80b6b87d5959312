#include "numeric/numbers.h"

#include <algorithm>

#include "core/floats.h"

namespace sim {
namespace {

template <class Element>
Element get(const void* element) {
  Element value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <class Element>
void put(void* element, Element value) {
  std::memcpy(element, &value, sizeof value);
}

double widen_float8(int32_t type, uint8_t bits) {
  if (type == CUDA_R_8F_E5M2) return widen_f16(bits << 8);
  // Moved into a float16's fields, it lacks only the difference of the exponents' biases.
  return (bits & 0x7f) == 0x7f ? NAN : 256 * widen_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7);
}

uint8_t narrow_float8(int32_t type, double value) {
  if (std::isnan(value)) return 0x7f;
  const bool is_e4m3 = type == CUDA_R_8F_E4M3;
  const int mantissa = is_e4m3 ? 3 : 2, least_exponent = is_e4m3 ? -6 : -14;
  const double magnitude = std::min(std::fabs(value), is_e4m3 ? 448.0 : 57344.0);
  const int exponent = std::max(std::ilogb(magnitude), least_exponent);
  const long units = std::lrint(std::ldexp(magnitude, mantissa - exponent));
  return std::signbit(value) << 7 | (((exponent - least_exponent) << mantissa) + units);
}

float without_last_bits(float value, int count) {
  if (!std::isfinite(value)) return value;
  return float_of(shift_to_nearest_even(bits_of(value), count) << count);
}

inline double rounded_part(double value, Precision precision) {
  switch (precision) {
    case Precision::kBfloat16: return widen_bf16(narrow_bf16(value));
    case Precision::kFloat16: return widen_f16(narrow_f16(value));
    case Precision::kTf32: return without_last_bits(value, 13);
    case Precision::kFastFloat8Sum: return without_last_bits(value, 10);
    case Precision::kTripleTf32: return without_last_bits(value, 2);
    case Precision::kFloat32: return float(value);
    default: return value;
  }
}

// Sums in several chains, as the hardware does.
template <class Real>
Real dot(const Real* x, const Real* y, size_t length) {
  constexpr size_t kChains = 8;
  Real chains[kChains] = {};
  size_t k = 0;
  for (; k + kChains <= length; k += kChains) {
    for (size_t chain = 0; chain < kChains; ++chain) chains[chain] += x[k + chain] * y[k + chain];
  }
  Real sum = 0;
  for (; k < length; ++k) sum += x[k] * y[k];
  for (Real chain : chains) sum += chain;
  return sum;
}

template <class Real>
std::vector<Real> part_of(const Numbers& values, bool is_imaginary, Precision precision) {
  std::vector<Real> part(values.size());
  for (size_t i = 0; i < part.size(); ++i) {
    part[i] = rounded_part(is_imaginary ? values[i].imag() : values[i].real(), precision);
  }
  return part;
}

template <class Real>
Numbers products_in(const Numbers& left, const Numbers& right, ProductShape shape,
                    Precision precision) {
  const auto [rows, columns, depth, batches] = shape;
  const auto is_real = [](Number value) { return value.imag() == 0; };
  const bool are_real = std::ranges::all_of(left, is_real) && std::ranges::all_of(right, is_real);
  std::vector<Real> x[2], y[2];
  for (int part = 0; part < (are_real ? 1 : 2); ++part) {
    x[part] = part_of<Real>(left, part, precision);
    y[part] = part_of<Real>(right, part, precision);
  }
  Numbers result(rows * columns * batches);
  for (size_t j = 0; j < columns * batches; ++j) {
    for (size_t i = 0; i < rows; ++i) {
      const auto sum = [&](int p, int q) {
        return dot(&x[p][(j / columns * rows + i) * depth], &y[q][j * depth], depth);
      };
      result[j * rows + i] =
          are_real ? Number(sum(0, 0)) : Number(sum(0, 0) - sum(1, 1), sum(0, 1) + sum(1, 0));
    }
  }
  return result;
}

}  // namespace

size_t bytes_of(int32_t type) {
  switch (type) {
    case CUDA_R_8I:
    case CUDA_R_8F_E4M3:
    case CUDA_R_8F_E5M2: return 1;
    case CUDA_R_16F:
    case CUDA_R_16BF: return 2;
    case CUDA_R_32I:
    case CUDA_R_32F: return 4;
    case CUDA_R_64F:
    case CUDA_C_32F: return 8;
    case CUDA_C_64F: return 16;
    default: return 0;
  }
}

Number load(int32_t type, const void* element) {
  switch (type) {
    case CUDA_R_8I: return get<int8_t>(element);
    case CUDA_R_32I: return get<int32_t>(element);
    case CUDA_R_16F: return widen_f16(get<uint16_t>(element));
    case CUDA_R_16BF: return widen_bf16(get<uint16_t>(element));
    case CUDA_R_32F: return get<float>(element);
    case CUDA_R_64F: return get<double>(element);
    case CUDA_C_32F: return get<std::complex<float>>(element);
    case CUDA_C_64F: return get<Number>(element);
    default: return widen_float8(type, get<uint8_t>(element));
  }
}

void store(int32_t type, void* element, Number value) {
  switch (type) {
    case CUDA_R_8I: return put<int8_t>(element, std::llrint(value.real()));
    case CUDA_R_32I: return put<int32_t>(element, std::llrint(value.real()));
    case CUDA_R_16F: return put(element, narrow_f16(value.real()));
    case CUDA_R_16BF: return put(element, narrow_bf16(value.real()));
    case CUDA_R_32F: return put<float>(element, value.real());
    case CUDA_R_64F: return put(element, value.real());
    case CUDA_C_32F: return put(element, std::complex<float>(value));
    case CUDA_C_64F: return put(element, value);
    default: return put(element, narrow_float8(type, value.real()));
  }
}

Number as_stored(int32_t type, Number value) {
  char element[sizeof value];
  store(type, element, value);
  return load(type, element);
}

Number rounded(Number value, Precision precision) {
  return {rounded_part(value.real(), precision), rounded_part(value.imag(), precision)};
}

Numbers products(const Numbers& left, const Numbers& right, ProductShape shape,
                 Precision precision) {
  return precision == Precision::kFloat64 ? products_in<double>(left, right, shape, precision)
                                          : products_in<float>(left, right, shape, precision);
}

}  // namespace sim
