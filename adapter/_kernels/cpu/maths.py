"""The functions that formulas name, and reductions across lanes.

LLVM has no vector maths library here, and libm takes 3 to 5 ns an element, so the functions that
models lean on are float32 polynomials. The others, and float64, call libm lane by lane.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from ..._core.dtype import DType, float32, uint64
from ..._core.formula import Formula
from .conversion import memory_type
from .language import (
    F32,
    I32,
    Reg,
    call,
    constant,
    fma,
    gather_lanes,
    intrinsic,
    larger,
    select,
    shuffle,
    smaller,
)

# Least-squares fits at Chebyshev nodes, lowest power first.
# (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2:
_EXP_TAIL = (0.5000000013, 0.16666577, 0.04166646498, 0.008363175565, 0.001393364352)
# log(erfc(x) / t) + x^2 in t = 1 / (1 + x / 2), for 0 <= x <= 10:
_ERFC_EXPONENT = (
    -1.265447997,
    0.9986327833,
    0.3866404121,
    0.03460280003,
    0.001267586286,
    -0.08028043204,
    -0.696251899,
    1.156733757,
    -0.6808271778,
    0.1449302137,
)
_LN2_HIGH = 0.693359375  # Few bits, so that its multiples are exact.
_ROUNDER = 1.5 * 2**23  # A sum with this is rounded to a whole number, left in the low bits.


def evaluate(formula: Formula, operands: Sequence[Reg], compute: DType = float32) -> Reg:
    """Emit a formula on vectors of the compute type."""
    lanes = operands[0].lanes

    def literal(value: float) -> Reg:
        return Reg(constant(value, memory_type(compute), lanes).ir, compute is uint64)

    def apply(name: str, *arguments: Reg) -> Reg:
        if name in _OPERATORS:
            return _OPERATORS[name](*arguments)
        (x,) = arguments
        if compute is float32 and name in _FLOAT32_FUNCTIONS:
            return _FLOAT32_FUNCTIONS[name](x)
        symbol = f"{name}f" if compute is float32 else name
        return gather_lanes([call(symbol, x.element, x.lane(lane)) for lane in range(lanes)])

    return formula.evaluate(operands.__getitem__, literal, apply)


def exp(x: Reg) -> Reg:
    """Within 2 ulp. Results below 2e-38 become zero."""
    remainder, half_scale = _reduce(smaller(89.0, larger(-87.5, x)))
    # Scaling by 2^(n-1) and doubling the polynomial reaches both zero and infinity for free.
    return _polynomial([2 * c for c in (1, 1, *_EXP_TAIL)], remainder) * half_scale


def expm1(x: Reg) -> Reg:
    remainder, half_scale = _reduce(smaller(89.0, larger(-20.0, x)))
    small = fma(remainder * remainder, _polynomial(_EXP_TAIL, remainder), remainder)
    return fma(small, half_scale, half_scale - 0.5) * 2.0


def tanh(x: Reg) -> Reg:
    grown = expm1(smaller(10.0, intrinsic("fabs", x)) * 2.0)
    return intrinsic("copysign", grown / (grown + 2.0), x)


def erfc(x: Reg) -> Reg:
    distance = smaller(10.0, intrinsic("fabs", x))
    t = 1.0 / fma(distance, 0.5, 1.0)
    tail = t * exp(fma(-distance, distance, _polynomial(_ERFC_EXPONENT, t)))
    return select(x < 0.0, 2.0 - tail, tail)


def _reduce(x: Reg) -> tuple[Reg, Reg]:
    """r and 2^(n-1), where x = n ln 2 + r."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER + 126)
    n = shifted - (_ROUNDER + 126)
    remainder = fma(n, _LN2_HIGH - math.log(2), fma(n, -_LN2_HIGH, x))
    return remainder, (shifted.bits_as(I32) << 23).bits_as(F32)


def _polynomial(coefficients: Sequence[float], x: Reg) -> Reg:
    result = constant(coefficients[-1], F32, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def across_lanes(combine: Callable[[Reg, Reg], Reg], x: Reg) -> Reg:
    """Reduce a vector to a scalar, pairwise."""
    while x.lanes > 1:
        half = x.lanes // 2
        x = combine(shuffle(x, x, range(half)), shuffle(x, x, range(half, 2 * half)))
    return x.lane(0)


def lane_sum(x: Reg) -> Reg:
    return across_lanes(operator.add, x)


def lane_sums(vectors: Sequence[Reg]) -> Reg:
    """Lane i is the sum of the lanes of `vectors[i]`. There are as many vectors as lanes."""
    vectors = list(vectors)
    while len(vectors) > 1:
        half = len(vectors) // 2
        vectors = [
            operator.add(*_swap_blocks(vectors[i], vectors[i + half], half)) for i in range(half)
        ]
    return vectors[0]


def transpose(rows: Sequence[Reg]) -> list[Reg]:
    """Transpose a square matrix of vectors."""
    rows = list(rows)
    size = len(rows) // 2
    while size:
        for i in range(len(rows)):
            if not i & size:
                rows[i], rows[i + size] = _swap_blocks(rows[i], rows[i + size], size)
        size //= 2
    return rows


def _swap_blocks(upper: Reg, lower: Reg, size: int) -> tuple[Reg, Reg]:
    """Exchange the odd blocks of `size` lanes in `upper` with the even ones in `lower`."""
    lanes = upper.lanes
    evens = [i + lanes - size if i & size else i for i in range(lanes)]
    return shuffle(upper, lower, evens), shuffle(upper, lower, [i + size for i in evens])


_OPERATORS: dict[str, Callable[..., Reg]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negate": operator.neg,
    "less": operator.lt,
    "where": select,
}
_FLOAT32_FUNCTIONS = {"exp": exp, "expm1": expm1, "tanh": tanh, "erfc": erfc}
