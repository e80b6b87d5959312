// The element types of both libraries, and arithmetic in a given precision.
#pragma once

#include <library_types.h>

#include <complex>
#include <cstdint>
#include <vector>

namespace sim {

using Number = std::complex<double>;  // Holds any element exactly.
using Numbers = std::vector<Number>;

size_t bytes_of(int32_t type);  // 0 for a type that is not modelled.
inline bool is_complex(int32_t type) { return type == CUDA_C_32F || type == CUDA_C_64F; }
inline bool is_float8(int32_t type) { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }

Number load(int32_t type, const void* element);
void store(int32_t type, void* element, Number value);  // float8 saturates.
Number as_stored(int32_t type, Number value);

enum class Precision {
  kBfloat16,
  kFloat16,
  kTf32,
  kFastFloat8Sum,
  kTripleTf32,
  kFloat32,
  kFloat64,
};

Number rounded(Number value, Precision precision);

// Real numbers stay real, even infinite ones.
inline Number times(Number x, Number y) {
  if (x.imag() == 0 && y.imag() == 0) return x.real() * y.real();
  return {x.real() * y.real() - x.imag() * y.imag(), x.real() * y.imag() + x.imag() * y.real()};
}

struct ProductShape {
  size_t rows, columns, depth, batches;
};

// [depth, rows, batches] times [depth, columns, batches] gives [rows, columns, batches], with the
// first axis fastest. Factors are rounded to `precision`, and summed in float32 or float64.
Numbers products(const Numbers& left, const Numbers& right, ProductShape shape,
                 Precision precision);

}  // namespace sim
