"""Functions that round nothing: integer division, powers and shifts, and fmod and frexp."""

from __future__ import annotations

import math

from .exponential import widened
from .language import (
    F32,
    F64,
    I32,
    I64,
    Reg,
    Variable,
    any_lane,
    builder,
    call_per_lane,
    copysign,
    intrinsic,
    match,
    select,
    select_rarely,
    while_,
)


def quotient(a: Reg, b: Reg) -> Reg:
    """Truncates. The two divisors on which the processor traps, 0 and -1, never reach it."""
    if a.unsigned:
        return select(b.equals(0), 0, a // select(b.equals(0), 1, b))
    traps = b.equals(0) | b.equals(-1)
    divisor = select(traps, 1, b)
    if a.element == I32:  # Only floats are divided a vector at a time.
        result = (a.cast("sitofp", F64) / divisor.cast("sitofp", F64)).cast("fptosi", I32)
    else:
        result = Reg(builder().sdiv(a.ir, divisor.ir))
    return select(traps, a * b, result)


def integer_fmod(a: Reg, b: Reg) -> Reg:
    return select(b.equals(0), 0, a - quotient(a, b) * b)


def integer_power(base: Reg, count: Reg) -> Reg:
    result, square = Variable(match(1, base)[0]), Variable(base)
    bits = Variable(select(count < 0, count & 1, count))
    with while_(lambda: any_lane(~bits.value.equals(0))):
        result.value = select((bits.value & 1).equals(0), result.value, result.value * square.value)
        square.value *= square.value
        bits.value >>= 1
    return select((count < 0) & ~abs(base).equals(1), 0, result.value)


def shift_left(x: Reg, count: Reg) -> Reg:
    width = x.element.width
    return select(Reg(count.ir, unsigned=True) < width, x << (count & (width - 1)), 0)


def shift_right(x: Reg, count: Reg) -> Reg:
    width = x.element.width
    fits = Reg(count.ir, unsigned=True) < width
    if x.unsigned:
        return select(fits, x >> (count & (width - 1)), 0)
    return Reg(builder().ashr(x.ir, select(fits, count, width - 1).ir))


def fmod(a: Reg, b: Reg) -> Reg:
    """For float32. In float64, a whole quotient of 28 bits times the divisor is exact."""
    times = intrinsic("trunc", widened(a) / widened(b))
    rest = copysign((widened(a) - times * widened(b)).cast("fptrunc", F32), a)
    is_hard = (abs(a) > abs(b) * 2.0**28) | abs(b).equals(math.inf)
    return select_rarely(is_hard, lambda: call_per_lane("fmodf", a, b), rest)


def frexp(x: Reg) -> tuple[Reg, Reg]:
    """The mantissa, and the exponent as a float."""
    word, digits, bias = (I32, 23, 126) if x.element == F32 else (I64, 52, 1022)
    is_subnormal = abs(x) < 2.0**-bias
    bits = abs(select(is_subnormal, x * 2.0**digits, x)).bits_as(word)
    mantissa = copysign(((bits & ((1 << digits) - 1)) | (bias << digits)).bits_as(x.element), x)
    exponent = ((bits >> digits) - bias).cast("sitofp", x.element)
    exponent = select(is_subnormal, exponent - digits, exponent)
    is_usual = (abs(x) > 0.0) & (abs(x) < math.inf)
    return select(is_usual, mantissa, x), select(is_usual, exponent, 0.0)
