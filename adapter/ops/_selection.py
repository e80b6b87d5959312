"""Ops that choose each element from among their operands."""

from __future__ import annotations

import sys

from .._core import dtype as dtypes
from .._core import formula as f
from .._core.dtype import Kind
from .._core.formula import Formula
from .._core.value import Number, Value
from ._elementwise import (
    ANY,
    A,
    B,
    C,
    D,
    apply,
    dtype_of,
    out_of_place_op,
    pointwise,
    pointwise_op,
    real_type,
    result_type,
)

_LARGEST = {
    dtypes.float16: (2 - 2.0**-10) * 2.0**15,
    dtypes.bfloat16: (2 - 2.0**-7) * 2.0**127,
    dtypes.float32: (2 - 2.0**-23) * 2.0**127,
    dtypes.float64: sys.float_info.max,
}


@out_of_place_op
def where(condition: Value, x: Value | Number, y: Value | Number) -> Value:
    """x where the bool `condition` holds, and y elsewhere. As a method: `x.where(condition, y)`.

    >>> ad.ops.where(ad.tensor([True, False]), 1.5, ad.tensor([7, 8])).tolist()
    [1.5, 8.0]
    """
    result_type(condition, takes=[Kind.BOOL])
    dtype, chosen = result_type(x, y, takes=ANY), f.where(f.equal(C, 0), B, A)
    if dtype._kind is Kind.INTEGER:
        for number in (x, y):
            if isinstance(number, Number):
                condition.program.require_range(number, dtype)
    return apply(chosen, [x, y, condition], dtype)


@pointwise_op
def maximum(x: Value, other: Value | Number) -> Value:
    """The larger of x and `other`, or NaN if either is.

    >>> ad.tensor([1.0, 5.0, float("nan")]).maximum(2).tolist()
    [2.0, 5.0, nan]
    """
    return pointwise(_larger(A, B), x, other)


@pointwise_op
def minimum(x: Value, other: Value | Number) -> Value:
    """The smaller of x and `other`, or NaN if either is.

    >>> ad.tensor([1.0, 5.0, float("nan")]).minimum(2).tolist()
    [1.0, 2.0, nan]
    """
    return pointwise(_smaller(A, B), x, other)


@out_of_place_op
def fmax(x: Value, other: Value | Number) -> Value:
    """The larger of x and `other`. A number wins over NaN.

    >>> ad.tensor([1.0, 5.0, float("nan")]).fmax(2).tolist()
    [2.0, 5.0, 2.0]
    """
    return pointwise(f.where((A < B) | f.is_nan(A), B, A), x, other)


@out_of_place_op
def fmin(x: Value, other: Value | Number) -> Value:
    """The smaller of x and `other`. A number wins over NaN.

    >>> ad.tensor([1.0, 5.0, float("nan")]).fmin(2).tolist()
    [1.0, 2.0, 2.0]
    """
    return pointwise(f.where((A > B) | f.is_nan(A), B, A), x, other)


@pointwise_op
def clamp(x: Value, min: Value | Number | None = None, max: Value | Number | None = None) -> Value:
    """minimum(maximum(x, min), max). Either bound may be left out.

    >>> ad.tensor([1, 5, 9]).clamp(2, 6).tolist()
    [2, 5, 6]
    """
    if min is not None and max is not None:
        return pointwise(_smaller(_larger(A, B), C), x, min, max)
    if min is not None:
        return pointwise(_larger(A, B), x, min)
    if max is not None:
        return pointwise(_smaller(A, B), x, max)
    raise ValueError("min or max must be given; got None for both")


@pointwise_op
def clamp_min(x: Value, min: Value | Number) -> Value:
    """maximum(x, min).

    >>> ad.tensor([1, 5]).clamp_min(2).tolist()
    [2, 5]
    """
    return pointwise(_larger(A, B), x, min)


@pointwise_op
def clamp_max(x: Value, max: Value | Number) -> Value:
    """minimum(x, max).

    >>> ad.tensor([1, 5]).clamp_max(2).tolist()
    [1, 2]
    """
    return pointwise(_smaller(A, B), x, max)


@pointwise_op
def nan_to_num(
    x: Value, nan: Number | None = None, posinf: Number | None = None, neginf: Number | None = None
) -> Value:
    """x with NaN, inf and -inf replaced: by default with 0 and the dtype's finite extremes.

    >>> ad.tensor([1.0, float("inf"), float("-inf"), float("nan")]).nan_to_num(0, 9, -9).tolist()
    [1.0, 9.0, -9.0, 0.0]
    """
    largest = _LARGEST.get(real_type(dtype_of(x)))
    if largest is None:
        return pointwise(A, x)

    def replaced(part: Formula) -> Formula:
        finite = f.where(f.is_infinite(part), f.where(part > 0, C, D), part)
        return f.where(f.is_nan(part), B, finite)

    formula = replaced(A)
    if x.dtype.is_complex:
        formula = f.from_parts(replaced(f.real(A)), replaced(f.imag(A)))
    values = [nan or 0.0, posinf or largest, neginf or -largest]
    return pointwise(formula, x, parameters=values, takes=ANY)


def _larger(a: Formula, b: Formula) -> Formula:
    return f.where((a < b) | f.is_nan(b), b, a)


def _smaller(a: Formula, b: Formula) -> Formula:
    return f.where((a > b) | f.is_nan(b), b, a)
