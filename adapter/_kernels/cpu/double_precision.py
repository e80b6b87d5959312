"""The float64 functions that are common enough to vectorise, each within 3 ulp."""

from __future__ import annotations

import math

from .language import F64, I64, Reg, copysign, fma, larger, polynomial, select, smaller

# (e^r - 1 - r) / r^2 by Taylor's series, which is enough for |r| <= ln(2) / 2.
_EXP_TAIL = [1 / math.factorial(k) for k in range(2, 14)]
# ln 2 in two parts. The first has 32 bits, so that its multiples are exact.
_LN2_HIGH = round(math.log(2) * 2**32) / 2**32
_LN2_LOW = math.log(2) - _LN2_HIGH + 2.3190468138462996e-17
_ROUNDER = 1.5 * 2**52  # A sum with this is rounded to a whole number, left in the low bits.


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


def _reduce(x: Reg, bias: int) -> tuple[Reg, Reg]:
    """e^r - 1, and a word whose low bits hold n + bias, where x = n ln 2 + r."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER + bias)
    n = shifted - (_ROUNDER + bias)
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    return fma(r * r, polynomial(_EXP_TAIL, r), r), shifted.bits_as(I64)


def _power_of_two(biased_exponent: Reg) -> Reg:
    return (biased_exponent << 52).bits_as(F64)
