"""The float64 functions that are common enough to vectorise, each within 3 ulp."""

from __future__ import annotations

import math

from .exponential import with_log_limits
from .language import (
    F64,
    I64,
    Reg,
    call_per_lane,
    copysign,
    fma,
    larger,
    polynomial,
    select,
    select_rarely,
    smaller,
)

# (e^r - 1 - r) / r^2 by Taylor's series, which is enough for |r| <= ln(2) / 2.
_EXP_TAIL = [1 / math.factorial(k) for k in range(2, 14)]
# ln 2 in two parts. The first has 32 bits, so that its multiples are exact.
_LN2_HIGH = round(math.log(2) * 2**32) / 2**32
_LN2_LOW = math.log(2) - _LN2_HIGH + 2.3190468138462996e-17
_ROUNDER = 1.5 * 2**52  # A sum with this is rounded to a whole number, left in the low bits.
_ONE_BITS, _SQRT_HALF_BITS = 0x3FF << 52, 0x3FE6A09E667F3BCD
# (2 atanh(s) - 2s) / s^3 for |s| <= 0.172, and (sin(r) - r) / r^3 for |r| <= pi / 2, in squares.
_ATANH_TAIL = [2 / k for k in range(3, 23, 2)]
_SIN_TAIL = [(-1) ** (k // 2) / math.factorial(k) for k in range(3, 23, 2)]
# The first two parts of pi have under 30 bits, so that their multiples are exact.
_PI_HIGH = round(math.pi * 2**27) / 2**27
_PI_PARTS = (_PI_HIGH, math.pi - _PI_HIGH, math.sin(math.pi))


def exp(x: Reg) -> Reg:
    # The scale comes in two halves, which reach both subnormal and the largest results.
    small, bits = _reduce(smaller(710.0, larger(-2046 * math.log(2), x)), bias=2046)
    return (small + 1.0) * _power_of_two(bits >> 1) * _power_of_two(bits - (bits >> 1))


def expm1(x: Reg) -> Reg:
    small, bits = _reduce(smaller(710.0, larger(-40.0, x)), bias=1022)
    half_scale = _power_of_two(bits)
    return select(abs(x) < 2.0**-54, x, fma(small, half_scale, half_scale - 0.5) * 2.0)


def tanh(x: Reg) -> Reg:
    grown = expm1(smaller(20.0, abs(x)) * 2.0)
    return copysign(grown / (grown + 2.0), x)


def log(x: Reg) -> Reg:
    is_subnormal = x < 2.0**-1022
    # With this shift, the exponent's field counts for a mantissa from sqrt(1/2) to sqrt(2).
    bits = select(is_subnormal, x * 2.0**54, x).bits_as(I64) + (_ONE_BITS - _SQRT_HALF_BITS)
    f = ((bits & (2**52 - 1)) + _SQRT_HALF_BITS).bits_as(F64) - 1.0
    n = ((bits >> 52) | 0x433 << 52).bits_as(F64) - (2.0**52 + 1023)
    n = select(is_subnormal, n - 54.0, n)
    s = f / (f + 2.0)
    square = s * s
    # log(1 + f) is 2 atanh(s), and 2s is f - s * f.
    excess = s * (f - square * polynomial(_ATANH_TAIL, square))
    return with_log_limits(x, fma(n, _LN2_HIGH, f - fma(n, -_LN2_LOW, excess)))


def sin(x: Reg) -> Reg:
    value, remainder = _sine(x, phase=0)
    return _unless_unsure("sin", x, select(x.equals(0.0), x, value), remainder)


def cos(x: Reg) -> Reg:
    return _unless_unsure("cos", x, *_sine(x, phase=0.5))


def _sine(x: Reg, phase: float) -> tuple[Reg, Reg]:
    """sin(x + phase * pi), and the r for which x = (n - phase) * pi + r."""
    shifted = fma(x, 1 / math.pi, phase) + _ROUNDER
    n, r = shifted - _ROUNDER - phase, x
    for part in _PI_PARTS:
        r = fma(n, -part, r)
    square = r * r
    value = fma(r * square, polynomial(_SIN_TAIL, square), r)
    return (value.bits_as(I64) ^ (shifted.bits_as(I64) << 63)).bits_as(F64), r


def _unless_unsure(symbol: str, x: Reg, value: Reg, remainder: Reg) -> Reg:
    """libm takes huge angles, and those so near a zero that too few digits of pi are left."""
    is_sure = (abs(x) < 2.0**22) & (abs(remainder) >= abs(x) * 2.0**-30)
    return select_rarely(~is_sure, lambda: call_per_lane(symbol, x), value)


def _reduce(x: Reg, bias: int) -> tuple[Reg, Reg]:
    """e^r - 1, and a word whose low bits hold n + bias, where x = n ln 2 + r."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER + bias)
    n = shifted - (_ROUNDER + bias)
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    return fma(r * r, polynomial(_EXP_TAIL, r), r), shifted.bits_as(I64)


def _power_of_two(biased_exponent: Reg) -> Reg:
    return (biased_exponent << 52).bits_as(F64)
