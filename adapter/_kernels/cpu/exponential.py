"""Float32 exponentials, logarithms, powers and hyperbolic functions, each within 4 ulp.

The coefficients are least-squares fits at Chebyshev nodes, lowest power first.
"""

from __future__ import annotations

import math

from .language import (
    F32,
    F64,
    I32,
    I64,
    Reg,
    call_per_lane,
    copysign,
    fma,
    intrinsic,
    larger,
    polynomial,
    select,
    select_rarely,
    smaller,
    sqrt,
)

# (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2:
_EXP_TAIL = (0.5000000013, 0.16666577, 0.04166646498, 0.008363175565, 0.001393364352)
# (log(1 + f) - f + f^2 / 2) / f^3 for sqrt(1/2) <= 1 + f <= sqrt(2):
_LOG_TAIL = (
    *(0.3333335405, -0.2500085194, 0.1999982657, -0.1662136991),
    *(0.1422711404, -0.1320210421, 0.1262032749, -0.07362867871),
)
# (sinh(x) - x) / x^3 in x^2, for |x| <= 1:
_SINH_TAIL = (0.1666671706, 0.008330253807, 0.0002037420226)
_LN2 = math.log(2)
_LN2_HIGH = 0.693359375  # Few bits, so that its multiples are exact.
_ROUNDER = 1.5 * 2**23  # A sum with this is rounded to a whole number, left in the low bits.
_SQRT_HALF_BITS = 0x3F3504F3


def flushing_exp(x: Reg) -> Reg:
    """A little quicker than `exp`, but results below 2e-38 become zero."""
    remainder, half_scale = _reduce(smaller(89.0, larger(-87.5, x)))
    # Scaling by 2^(n-1) and doubling the polynomial reaches both zero and infinity for free.
    return polynomial([2 * c for c in (1, 1, *_EXP_TAIL)], remainder) * half_scale


def exp(x: Reg, rest: Reg | None = None, doublings: int = 0) -> Reg:
    """e^(x + rest) * 2^doublings. `rest` is small, and holds bits that x has no room for."""
    # The lower bound makes a scale zero: a product that underflows to zero can be very slow.
    x = smaller(90.0, larger((-254 - doublings) * _LN2, x))
    bias = _ROUNDER + 254 + doublings
    shifted = fma(x, 1 / _LN2, bias)
    remainder = _minus_multiple_of_ln2(x, shifted - bias)
    return _scaled_exp(remainder if rest is None else remainder + rest, shifted)


def exp2(x: Reg) -> Reg:
    x = smaller(129.0, larger(-254.0, x))
    shifted = x + (_ROUNDER + 254)
    return _scaled_exp((x - (shifted - (_ROUNDER + 254))) * _LN2, shifted)


def expm1(x: Reg) -> Reg:
    remainder, half_scale = _reduce(smaller(89.0, larger(-20.0, x)))
    small = fma(remainder * remainder, polynomial(_EXP_TAIL, remainder), remainder)
    return select(abs(x) < 2.0**-25, x, fma(small, half_scale, half_scale - 0.5) * 2.0)


def log(x: Reg) -> Reg:
    n, f = _split(x)
    low = fma(n, _LN2 - _LN2_HIGH, _log_excess(f))
    return with_log_limits(x, fma(n, _LN2_HIGH, f + low))


def log2(x: Reg) -> Reg:
    n, f = _split(x)
    return with_log_limits(x, fma(f + _log_excess(f), 1 / _LN2, n))


def log10(x: Reg) -> Reg:
    # The last step is in float64, so that powers of ten give whole numbers.
    n, f = _split(x)
    natural = fma(widened(n), _LN2, widened(f) + widened(_log_excess(f)))
    return with_log_limits(x, (natural * math.log10(math.e)).cast("fptrunc", F32))


def log1p(x: Reg) -> Reg:
    total = x + 1.0
    lost = select((total > 0.0) & (total < 2.0**24), (x - (total - 1.0)) / total, 0.0)
    return select(abs(x) < 2.0**-25, x, log(total) + lost)


def sinh(x: Reg) -> Reg:
    half, square = exp(abs(x), doublings=-1), x * x
    small = fma(x * square, polynomial(_SINH_TAIL, square), x)
    return copysign(select(square < 1.0, small, half - 0.25 / half), x)


def cosh(x: Reg) -> Reg:
    half = exp(abs(x), doublings=-1)
    return half + 0.25 / half


def tanh(x: Reg) -> Reg:
    grown = expm1(smaller(10.0, abs(x)) * 2.0)
    return copysign(grown / (grown + 2.0), x)


def asinh(x: Reg) -> Reg:
    size, square = abs(x), x * x
    return copysign(_log_of_sum(size, size + square / (sqrt(square + 1.0) + 1.0)), x)


def acosh(x: Reg) -> Reg:
    excess = x - 1.0
    return select(x < 1.0, math.nan, _log_of_sum(x, excess + sqrt(excess * (x + 1.0))))


def atanh(x: Reg) -> Reg:
    size = abs(x)
    return select(size > 1.0, math.nan, copysign(log1p(2.0 * size / (1.0 - size)) * 0.5, x))


def power(x: Reg, y: Reg) -> Reg:
    """For float64 too. Each step runs only if some lane's exponent was not an earlier step's."""

    def general() -> Reg:
        return _general_power(x, y) if x.element == F32 else call_per_lane("pow", x, y)

    def roots() -> Reg:
        root = select(x.equals(-math.inf), math.inf, sqrt(x + 0.0))
        result = select(y.equals(0.5), root, 1.0 / select(y.equals(-1.0), x, root))
        return select_rarely(~(abs(y).equals(0.5) | y.equals(-1.0)), general, result)

    product = x * x * select(y.equals(3.0), x, 1.0)
    return select_rarely(~(y.equals(2.0) | y.equals(3.0)), roots, product)


def widened(x: Reg) -> Reg:
    return x.cast("fpext", F64)


def _general_power(x: Reg, y: Reg) -> Reg:
    """2^(y log2 |x|) in float64, which leaves only the final rounding."""
    size = abs(x)
    n, f = _split(size)
    ratio = widened(f) / (widened(f) + 2.0)
    series = polynomial([2 / _LN2 / (2 * k + 1) for k in range(7)], ratio * ratio)
    product = fma(ratio, series, widened(with_log_limits(size, n))) * widened(y)
    product = smaller(200.0, larger(-200.0, product))
    rounder = 1.5 * 2**52 + 1023
    shifted = product + rounder
    taylor = [_LN2**k / math.factorial(k) for k in range(10)]
    scale = (shifted.bits_as(I64) << 52).bits_as(F64)
    result = (polynomial(taylor, product - (shifted - rounder)) * scale).cast("fptrunc", F32)

    is_whole = intrinsic("trunc", y).equals(y)
    is_odd = is_whole & ~intrinsic("trunc", y * 0.5).equals(y * 0.5)
    result = select(is_odd, copysign(result, x), result)
    result = select((x < 0.0) & (size < math.inf) & ~is_whole, math.nan, result)
    is_one = y.equals(0.0) | x.equals(1.0) | (size.equals(1.0) & abs(y).equals(math.inf))
    return select(is_one, 1.0, result)


def _reduce(x: Reg) -> tuple[Reg, Reg]:
    """r and 2^(n-1), where x = n ln 2 + r."""
    shifted = fma(x, 1 / _LN2, _ROUNDER + 126)
    remainder = _minus_multiple_of_ln2(x, shifted - (_ROUNDER + 126))
    return remainder, (shifted.bits_as(I32) << 23).bits_as(F32)


def _minus_multiple_of_ln2(x: Reg, n: Reg) -> Reg:
    return fma(n, _LN2_HIGH - _LN2, fma(n, -_LN2_HIGH, x))


def _scaled_exp(remainder: Reg, shifted: Reg) -> Reg:
    """e^remainder * 2^n, where the low bits of `shifted` hold n + 254.

    2^n comes in two halves, which reach both subnormal and the largest results.
    """
    bits = shifted.bits_as(I32)
    first, second = ((half << 23).bits_as(F32) for half in (bits >> 1, bits - (bits >> 1)))
    return polynomial((1, 1, *_EXP_TAIL), remainder) * first * second


def _split(x: Reg) -> tuple[Reg, Reg]:
    """n and f, where x = 2^n (1 + f) and 1 + f lies between sqrt(1/2) and sqrt(2)."""
    is_subnormal = x < 2.0**-126
    bits = select(is_subnormal, x * 2.0**23, x).bits_as(I32)
    scale = (bits - _SQRT_HALF_BITS) & -0x800000
    n = scale.cast("sitofp", F32) * 2.0**-23
    return select(is_subnormal, n - 23.0, n), (bits - scale).bits_as(F32) - 1.0


def _log_excess(f: Reg) -> Reg:
    """log(1 + f) - f."""
    return f * f * polynomial((-0.5, *_LOG_TAIL), f)


def with_log_limits(x: Reg, logarithm: Reg) -> Reg:
    limit = select(x.equals(0.0), -math.inf, select(x > 0.0, x, math.nan))
    return select((x > 0.0) & (x < math.inf), logarithm, limit)


def _log_of_sum(x: Reg, total_minus_one: Reg) -> Reg:
    """The logarithm of x + sqrt(x^2 +- 1), which is 2x where that would overflow."""
    is_large = x > 2.0**30
    logarithm = log1p(select(is_large, x, total_minus_one))
    return select(is_large, logarithm + _LN2, logarithm)
