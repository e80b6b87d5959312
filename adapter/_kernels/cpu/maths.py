"""Formulas as vector code, and reductions across lanes.

LLVM has no vector maths library here, and libm takes 3 to 5 ns an element, so the float32
functions are our own polynomials. Most float64 functions call libm lane by lane.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from ..._core.dtype import DType, bfloat16, float16, float32, float64, uint64
from ..._core.formula import Formula
from . import double_precision, error_function, exact, exponential, trigonometric
from .conversion import memory_type, rounded
from .language import Reg, call_per_lane, constant, copysign, intrinsic, select, shuffle, sqrt

# What softmax and attention use.
exp, tanh = exponential.flushing_exp, exponential.tanh


def evaluate(formula: Formula, operands: Sequence[Reg], compute: DType = float32) -> Reg:
    """Emit a formula on vectors of the compute type."""
    lanes = operands[0].lanes
    own = _FLOAT32 if compute is float32 else _FLOAT64 if compute is float64 else _INTEGER

    def literal(value: float) -> Reg:
        return Reg(constant(value, memory_type(compute), lanes).ir, compute is uint64)

    def apply(name: str, *arguments: Reg) -> Reg:
        function = _SHARED.get(name) or own[name]
        return Reg(function(*arguments).ir, compute is uint64)

    return formula.evaluate(operands.__getitem__, literal, apply)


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


_Functions = dict[str, Callable[..., Reg]]
_SHARED: _Functions = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negate": operator.neg,
    "absolute": abs,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Reg.equals,
    "where": select,
    "bits_and": operator.and_,
    "bits_or": operator.or_,
    "bits_xor": operator.xor,
    "bits_not": operator.invert,
    "sqrt": sqrt,
    "copysign": copysign,
    "mantissa": lambda x: exact.frexp(x)[0],
    "exponent": lambda x: exact.frexp(x)[1],
    **{name: functools.partial(intrinsic, name) for name in ("floor", "ceil", "trunc", "rint")},
}
_INTEGER: _Functions = {
    "quotient": exact.quotient,
    "fmod": exact.integer_fmod,
    "power": exact.integer_power,
    "shift_left": exact.shift_left,
    "shift_right": exact.shift_right,
}
_LIKE_LIBM: _Functions = {
    function.__name__: function
    for function in (
        *(exponential.exp, exponential.exp2, exponential.expm1),
        *(exponential.log, exponential.log2, exponential.log10, exponential.log1p),
        *(exponential.sinh, exponential.cosh, exponential.tanh),
        *(exponential.asinh, exponential.acosh, exponential.atanh),
        *(trigonometric.sin, trigonometric.cos, trigonometric.tan, trigonometric.hypot),
        *(trigonometric.asin, trigonometric.acos, trigonometric.atan, trigonometric.atan2),
        *(error_function.erf, error_function.erfc, exact.fmod),
    )
}
_FLOAT32: _Functions = {
    **_LIKE_LIBM,
    "power": exponential.power,
    "erfinv": error_function.erfinv,
    "round_to_float16": lambda x: rounded(x, float16),
    "round_to_bfloat16": lambda x: rounded(x, bfloat16),
}
_FLOAT64: _Functions = {
    **{name: functools.partial(call_per_lane, name) for name in _LIKE_LIBM},
    "log": double_precision.log,
    "sin": double_precision.sin,
    "cos": double_precision.cos,
    "exp": double_precision.exp,
    "expm1": double_precision.expm1,
    "tanh": double_precision.tanh,
    "power": exponential.power,
    "erfinv": error_function.float64_erfinv,
}
