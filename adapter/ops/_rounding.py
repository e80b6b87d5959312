"""Rounding to whole numbers and to decimals. Integers stay as they are."""

from __future__ import annotations

from .._core import dtype as dtypes
from .._core import formula as f
from .._core.formula import Formula
from .._core.value import Value
from ._elementwise import (
    FLOATS,
    A,
    B,
    apply,
    keeping_dtype,
    pointwise,
    pointwise_op,
    result_type,
)
from ._options import as_int


@pointwise_op
def floor(x: Value) -> Value:
    """The nearest whole number at or below x.

    >>> ad.tensor([1.5, -1.5]).floor().tolist()
    [1.0, -2.0]
    """
    return _whole(f.floor(A), x)


@pointwise_op
def ceil(x: Value) -> Value:
    """The nearest whole number at or above x.

    >>> ad.tensor([1.5, -1.5]).ceil().tolist()
    [2.0, -1.0]
    """
    return _whole(f.ceil(A), x)


@pointwise_op
def trunc(x: Value) -> Value:
    """x without its fraction.

    >>> ad.tensor([1.5, -1.5]).trunc().tolist()
    [1.0, -1.0]
    """
    return _whole(f.trunc(A), x)


@pointwise_op
def frac(x: Value) -> Value:
    """x - trunc(x).

    >>> ad.tensor([1.5, -1.5]).frac().tolist()
    [0.5, -0.5]
    """
    return keeping_dtype(A - f.trunc(A), x)


@pointwise_op
def round(x: Value, decimals: int = 0) -> Value:
    """x rounded to `decimals` places, with ties to even. Negative places need a floating x.

    >>> ad.tensor([0.5, 1.5, 250.0]).round().tolist(), ad.tensor(250.0).round(-2).tolist()
    ([0.0, 2.0, 250.0], 200.0)
    """
    decimals = as_int("decimals", decimals)
    if not -308 <= decimals <= 308:
        raise ValueError(f"decimals must be from -308 to 308; got {decimals}")
    if decimals == 0 or (decimals > 0 and not x.dtype.is_floating_point):
        return _whole(f.rint(A), x)
    dtype = result_type(x, takes=FLOATS)
    compute = dtypes.float64 if abs(decimals) > 38 else dtypes.compute_type(dtype)
    # A value whose scaling overflows has no digits at that place.
    places = f.where(f.is_finite(A * B), f.rint(A * B) / B, A)
    formula = places if decimals > 0 else f.rint(A / B) * B
    return apply(formula, [x, 10.0 ** abs(decimals)], dtype, compute)


def _whole(formula: Formula, x: Value) -> Value:
    return pointwise(formula if x.dtype.is_floating_point else A, x)
