// The functions that formulas name. None is a fast-math approximation.
#pragma once
#include "elements.cuh"

namespace maths {

// Integers wrap, which C++ defines only for unsigned ones.
template <class T>
DEVICE auto wrapping(T x) {
  if constexpr (is_real<T>) return x;
  else if constexpr (sizeof(T) == 8) return uint64(x);
  else return uint32(x);
}

template <class T>
DEVICE T add(T a, T b) {
  return T(wrapping(a) + wrapping(b));
}

template <class T>
DEVICE T subtract(T a, T b) {
  return T(wrapping(a) - wrapping(b));
}

// Never contracted with a sum, so a result does not depend on which ops share its kernel.
template <class T>
DEVICE T multiply(T a, T b) {
  if constexpr (is_same<T, float32>) return __fmul_rn(a, b);
  else if constexpr (is_same<T, float64>) return __dmul_rn(a, b);
  else return T(wrapping(a) * wrapping(b));
}

template <class T>
DEVICE T divide(T a, T b) {
  static_assert(is_real<T>);
  return a / b;
}

template <class T>
DEVICE T negate(T x) {
  return T(-wrapping(x));
}

template <class T>
DEVICE bool less(T a, T b) {
  return a < b;
}

template <class T>
DEVICE bool less_equal(T a, T b) {
  return a <= b;
}

template <class T>
DEVICE bool equal(T a, T b) {
  return a == b;
}

template <class T>
DEVICE T where(bool condition, T if_true, T if_false) {
  return condition ? if_true : if_false;
}

template <class T>
DEVICE T bits_and(T a, T b) {
  return a & b;
}

template <class T>
DEVICE T bits_or(T a, T b) {
  return a | b;
}

template <class T>
DEVICE T bits_xor(T a, T b) {
  return a ^ b;
}

template <class T>
DEVICE T bits_not(T x) {
  if constexpr (is_same<T, bool>) return !x;
  else return ~x;
}

template <class T>
DEVICE bool is_negative(T x) {
  if constexpr (is_same<T, uint64>) return false;
  else return x < 0;
}

// Integers. The overloads for floats come further down.

template <class T>
DEVICE T absolute(T x) {
  return is_negative(x) ? negate(x) : x;
}

template <class T>
DEVICE T quotient(T a, T b) {
  if (b == 0) return 0;
  return is_negative(b) && b == T(-1) ? negate(a) : a / b;
}

template <class T>
DEVICE T fmod(T a, T b) {
  return b == 0 ? T(0) : subtract(a, multiply(quotient(a, b), b));
}

template <class T>
DEVICE T power(T base, T count) {
  if (is_negative(count) && absolute(base) != 1) return 0;
  T result = 1;
  for (auto bits = wrapping(count); bits; bits >>= 1) {
    if (bits & 1) result = multiply(result, base);
    base = multiply(base, base);
  }
  return result;
}

template <class T>
DEVICE T shift_left(T x, T count) {
  return wrapping(count) < 8 * sizeof(T) ? T(wrapping(x) << count) : T(0);
}

template <class T>
DEVICE T shift_right(T x, T count) {
  return wrapping(count) < 8 * sizeof(T) ? x >> count : negate(T(is_negative(x)));
}

// Floats.

#define UNARY(name)                                   \
  DEVICE float name(float x) { return ::name##f(x); } \
  DEVICE double name(double x) { return ::name(x); }
UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(erf) UNARY(erfc) UNARY(erfinv)
#undef UNARY

#define BINARY(name)                                              \
  DEVICE float name(float a, float b) { return ::name##f(a, b); } \
  DEVICE double name(double a, double b) { return ::name(a, b); }
BINARY(atan2) BINARY(copysign) BINARY(fmod) BINARY(hypot) BINARY(pow)
#undef BINARY

DEVICE float absolute(float x) { return ::fabsf(x); }
DEVICE double absolute(double x) { return ::fabs(x); }

// The library's pow is slow, and may be an ulp off even where the result is exact.
template <class T>
DEVICE T real_power(T base, T count) {
  if (count == 1) return base;
  if (count == 2) return multiply(base, base);
  return count == 3 ? multiply(base * base, base) : pow(base, count);
}

DEVICE float power(float base, float count) { return real_power(base, count); }
DEVICE double power(double base, double count) { return real_power(base, count); }

DEVICE float split(float x, int* exponent) { return ::frexpf(x, exponent); }
DEVICE double split(double x, int* exponent) { return ::frexp(x, exponent); }

template <class T>
DEVICE T mantissa(T x) {
  int unused;
  return split(x, &unused);
}

template <class T>
DEVICE T exponent(T x) {
  int found;
  return absolute(split(x, &found)) < 1 ? T(found) : T(0);
}

DEVICE float round_to_float16(float x) { return convert<float>(convert<float16>(x)); }
DEVICE float round_to_bfloat16(float x) { return convert<float>(convert<bfloat16>(x)); }

}  // namespace maths
