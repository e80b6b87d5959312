"""The error function, its complement and its inverse. In float32, each is within 5 ulp.

The coefficients are least-squares fits at Chebyshev nodes, lowest power first.
"""

from __future__ import annotations

import math

from .exponential import exp, flushing_exp, log
from .language import (
    F32,
    I32,
    Reg,
    Variable,
    call_per_lane,
    copysign,
    fma,
    loop,
    polynomial,
    select,
    select_rarely,
    smaller,
    sqrt,
)

# erf(x) / x - 1 in x^2, for |x| <= 1:
_ERF_NEAR = (
    *(0.1283791657, -0.3761262557, 0.1128358225, -0.0268536911),
    *(0.005188098888, -0.0008008189312, 7.847259093e-05),
)
# log(erfc(x)) in x - 1, for 1 <= x <= 4, weighted by erfc(x):
_ERF_FAR = (
    *(-1.849605791, -2.638944705, -0.8433731849),
    *(-0.04054161095, 0.008430580697, -0.0009145849444),
)
# erfc(x) e^(x^2) / t in t - 1/2, where t = 2 / (2 + x), for 0 <= x <= 10.2:
_ERFC = (
    *(0.5107913559, 0.6871609455, 0.5589433334, 0.1457421658, -0.1720336865),
    *(-0.102932253, 0.09750406564, 0.04620150182, -0.0682030128, 0.0129315484),
)
# erfinv(x) / x, with w = -log(1 - x^2): in w - 2.5 for w < 5, and beyond that in sqrt(w) - 3.
_ERFINV_NEAR = (
    *(1.50140936, 0.2466402785, -0.004177388474, -0.001252725227, 0.0002183458868),
    *(-4.973069628e-06, -3.463093064e-06, 4.682669633e-07, 2.326479956e-08, -8.941413304e-09),
)
_ERFINV_FAR = (
    *(2.832976793, 1.001675088, 0.009445820898, -0.007639486278, 0.005682049095),
    *(-0.003586267024, 0.001498816325, -7.879152323e-05, -0.0003211719905, 0.0001309702936),
)


def erf(x: Reg) -> Reg:
    size = smaller(4.0, abs(x))
    far = copysign(1.0 - flushing_exp(polynomial(_ERF_FAR, size - 1.0)), x)
    return select(size < 1.0, fma(x, polynomial(_ERF_NEAR, x * x), x), far)


def erfc(x: Reg) -> Reg:
    size = smaller(10.2, abs(x))
    t = 2.0 / (size + 2.0)
    # The square of a number of 12 bits is exact, and the exponential would magnify any error.
    high = (size.bits_as(I32) & -0x1000).bits_as(F32)
    tail = t * polynomial(_ERFC, t - 0.5) * exp(-high * high, (high - size) * (high + size))
    return select(x < 0.0, 2.0 - tail, tail)


def erfinv(x: Reg) -> Reg:
    w = -log((1.0 - x) * (1.0 + x))
    near = polynomial(_ERFINV_NEAR, w - 2.5)
    return x * select_rarely(w > 5.0, lambda: polynomial(_ERFINV_FAR, sqrt(w) - 3.0), near)


def float64_erfinv(x: Reg) -> Reg:
    """A guess that is good to three digits, then three steps of Halley's method."""
    size = abs(x)
    w = -call_per_lane("log", (1.0 - size) * (1.0 + size))
    middle = 2 / (math.pi * 0.147) - w * 0.5
    far = sqrt(sqrt(middle * middle + w / 0.147) - middle)
    root = Variable(select(size < 0.01, size * (math.sqrt(math.pi) / 2), far))
    for _ in loop(0, 3):
        y = root.value
        below, above = call_per_lane("erf", y), call_per_lane("erfc", y)
        excess = select(size > 0.5, (1.0 - size) - above, below - size)
        step = excess * (math.sqrt(math.pi) / 2) * call_per_lane("exp", y * y)
        root.value = y - step / (1.0 + y * step)
    return copysign(select(size.equals(1.0), math.inf, root.value), x)
