"""Float32 trigonometry, each function within 4 ulp.

Each table is a least-squares fit of (f(x) - x) / x^3 in x^2, lowest power first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from .exponential import widened
from .language import (
    F32,
    I32,
    I64,
    Reg,
    call_per_lane,
    copysign,
    fma,
    polynomial,
    select,
    select_rarely,
    sqrt,
)

# For |x| up to pi / 2, pi / 4, 1 / 2 and 1:
_SIN = (-0.1666665929, 0.008333060545, -0.0001980922326, 2.604994266e-06)
_TAN = (0.3333315848, 0.1333874371, 0.05341596987, 0.02441442893, 0.003142704231, 0.009373485068)
_ASIN = (0.1666675148, 0.07495353679, 0.04546246277, 0.02422066902, 0.04209479288)
_ATAN = (
    *(-0.3333312626, 0.1999314603, -0.1420589843, 0.1064560598),
    *(-0.07508698511, 0.04269890732, -0.01605336877, 0.002842347638),
)
# pi in two float64s. The first has 29 bits, so its multiples are exact for any angle up to _HUGE.
_PI_HIGH = round(math.pi * 2**27) / 2**27
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)
_HUGE = 2.0**23
_ROUNDER = 1.5 * 2**52  # A sum with this is rounded to a whole number, left in the low bits.


def sin(x: Reg) -> Reg:
    remainder, parity = _reduce(x, 1)
    value = (_odd(_SIN, remainder).bits_as(I32) ^ parity).bits_as(F32)
    return _unless_huge("sinf", x, select(x.equals(0.0), x, value))


def cos(x: Reg) -> Reg:
    remainder, parity = _reduce(x, 1, phase=0.5)
    return _unless_huge("cosf", x, (_odd(_SIN, remainder).bits_as(I32) ^ parity).bits_as(F32))


def tan(x: Reg) -> Reg:
    remainder, parity = _reduce(x, 0.5)
    value = _odd(_TAN, remainder)
    value = select(parity < 0, -1.0 / value, value)
    return _unless_huge("tanf", x, select(x.equals(0.0), x, value))


def asin(x: Reg) -> Reg:
    is_far, angle = _half_angle(x)
    return copysign(select(is_far, fma(angle, -2.0, math.pi / 2), angle), x)


def acos(x: Reg) -> Reg:
    is_far, angle = _half_angle(x)
    far = select(x < 0.0, fma(angle, -2.0, math.pi), angle * 2.0)
    return select(is_far, far, math.pi / 2 - copysign(angle, x))


def atan(x: Reg) -> Reg:
    size = abs(x)
    angle = _odd(_ATAN, select(size > 1.0, 1.0 / size, size))
    return copysign(select(size > 1.0, math.pi / 2 - angle, angle), x)


def atan2(y: Reg, x: Reg) -> Reg:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    ratio = select(is_steep, run, rise) / select(is_steep, rise, run)
    ratio = select(rise.equals(run), select(rise.equals(0.0), rise, 1.0), ratio)
    angle = _odd(_ATAN, ratio)
    angle = select(is_steep, math.pi / 2 - angle, angle)
    return copysign(select(x.bits_as(I32) < 0, math.pi - angle, angle), y)


def hypot(x: Reg, y: Reg) -> Reg:
    length = sqrt(fma(widened(x), widened(x), widened(y) * widened(y))).cast("fptrunc", F32)
    return select(abs(x).equals(math.inf) | abs(y).equals(math.inf), math.inf, length)


def _reduce(x: Reg, period: float, phase: float = 0) -> tuple[Reg, Reg]:
    """r, and n's lowest bit as a sign bit, where x = (n - phase) * period * pi + r."""
    angle = widened(x)
    turns = angle * (1 / (period * math.pi))
    shifted = (turns + phase if phase else turns) + _ROUNDER
    n = shifted - _ROUNDER - phase
    remainder = fma(n, -period * _PI_LOW, fma(n, -period * _PI_HIGH, angle))
    return remainder.cast("fptrunc", F32), shifted.bits_as(I64).cast("trunc", I32) << 31


def _unless_huge(symbol: str, x: Reg, value: Reg) -> Reg:
    return select_rarely(abs(x) > _HUGE, lambda: call_per_lane(symbol, x), value)


def _half_angle(x: Reg) -> tuple[Reg, Reg]:
    """Whether |x| is above 1/2, and then acos(|x|) / 2, or else asin(|x|)."""
    size = abs(x)
    is_far = size > 0.5
    return is_far, _odd(_ASIN, select(is_far, sqrt(fma(size, -0.5, 0.5)), size))


def _odd(tail: Sequence[float], x: Reg) -> Reg:
    square = x * x
    return fma(x * square, polynomial(tail, square), x)
