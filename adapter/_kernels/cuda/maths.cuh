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

template <class T>
DEVICE T multiply(T a, T b) {
  return T(wrapping(a) * wrapping(b));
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
DEVICE T where(bool condition, T if_true, T if_false) {
  return condition ? if_true : if_false;
}

#define FROM_LIBM(name)                                \
  DEVICE float name(float x) { return ::name##f(x); } \
  DEVICE double name(double x) { return ::name(x); }
FROM_LIBM(exp)
FROM_LIBM(expm1)
FROM_LIBM(log)
FROM_LIBM(log1p)
FROM_LIBM(tanh)
FROM_LIBM(erfc)
FROM_LIBM(sin)
FROM_LIBM(cos)
#undef FROM_LIBM

}  // namespace maths
