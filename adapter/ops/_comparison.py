"""Comparisons, and tests for special values. In place, they store 0 and 1."""
# The default of a Number is written as the Python number that callers see.
# mypy: disable-error-code="assignment"

from __future__ import annotations

import math

from .._core import dtype as dtypes
from .._core import formula as f
from .._core.dtype import Kind
from .._core.formula import Formula
from .._core.value import Number, Value
from ._elementwise import (
    ANY,
    REAL,
    A,
    B,
    C,
    D,
    Kinds,
    Operand,
    apply,
    dtype_of,
    on_converted,
    out_of_place_op,
    pointwise_op,
    predicate,
    real_type,
    require,
    result_type,
)


@pointwise_op
def eq(x: Value, other: Value | Number) -> Value:
    """x == other, as bools.

    >>> ad.tensor([1, 2, 3]).eq(2).tolist()
    [False, True, False]
    """
    return _compare(f.equal(A, B), x, other, ANY)


@pointwise_op
def ne(x: Value, other: Value | Number) -> Value:
    """x != other, as bools.

    >>> ad.tensor([1, 2, 3]).ne(2).tolist()
    [True, False, True]
    """
    return _compare(~f.equal(A, B), x, other, ANY)


@pointwise_op
def lt(x: Value, other: Value | Number) -> Value:
    """x < other, as bools.

    >>> ad.tensor([1, 2, 3]).lt(2).tolist()
    [True, False, False]
    """
    return _compare(A < B, x, other)


@pointwise_op
def le(x: Value, other: Value | Number) -> Value:
    """x <= other, as bools.

    >>> ad.tensor([1, 2, 3]).le(2).tolist()
    [True, True, False]
    """
    return _compare(A <= B, x, other)


@pointwise_op
def gt(x: Value, other: Value | Number) -> Value:
    """x > other, as bools.

    >>> ad.tensor([1, 2, 3]).gt(2).tolist()
    [False, False, True]
    """
    return _compare(A > B, x, other)


@pointwise_op
def ge(x: Value, other: Value | Number) -> Value:
    """x >= other, as bools.

    >>> ad.tensor([1, 2, 3]).ge(2).tolist()
    [False, True, True]
    """
    return _compare(A >= B, x, other)


@out_of_place_op
def isclose(
    x: Value,
    other: Value | Number,
    rtol: Number = 1e-5,
    atol: Number = 1e-8,
    equal_nan: bool = False,
) -> Value:
    """Whether |x - other| <= atol + rtol * |other|. An infinity is close only to itself.

    >>> ad.tensor([1.0, 1.1]).isclose(1.000001).tolist()
    [True, False]
    """
    for tolerance in (rtol, atol):
        require(x, tolerance, lambda value: value >= 0, "at least 0")
    distance = f.absolute(A - B)
    close = f.equal(A, B) | (f.is_finite(distance) & (distance <= D + C * f.absolute(B)))
    if equal_nan:
        close |= f.is_nan(A) & f.is_nan(B)
    compute = dtypes.float64
    if dtype_of(x)._kind >= Kind.FLOAT or dtype_of(other)._kind >= Kind.FLOAT:
        dtype = result_type(x, other, takes=ANY)
        compute = dtypes.compute_type(real_type(dtype))
        close = on_converted(close, [x, other], dtype, 2) if dtype.is_floating_point else close
    return apply(f.where(close, 1, 0), [x, other, rtol, atol], dtypes.bool_, compute)


@out_of_place_op
def isnan(x: Value) -> Value:
    """Whether x, or either part of a complex x, is NaN.

    >>> ad.tensor([1.0, float("inf"), float("-inf"), float("nan")]).isnan().tolist()
    [False, False, False, True]
    """
    return predicate(f.is_nan(A), x)


@out_of_place_op
def isinf(x: Value) -> Value:
    """Whether x, or either part of a complex x, is infinite.

    >>> ad.tensor([1.0, float("inf"), float("-inf"), float("nan")]).isinf().tolist()
    [False, True, True, False]
    """
    if x.dtype.is_complex:
        return predicate(f.is_infinite(f.real(A)) | f.is_infinite(f.imag(A)), x)
    return _on_floats(f.is_infinite(A), x, otherwise=False)


@out_of_place_op
def isfinite(x: Value) -> Value:
    """Whether x is neither infinite nor NaN, in both parts if it is complex.

    >>> ad.tensor([1.0, float("inf"), float("-inf"), float("nan")]).isfinite().tolist()
    [True, False, False, False]
    """
    if x.dtype.is_complex:
        return predicate(f.is_finite(f.real(A)) & f.is_finite(f.imag(A)), x)
    return _on_floats(f.is_finite(A), x, otherwise=True)


@out_of_place_op
def isposinf(x: Value) -> Value:
    """Whether x is inf.

    >>> ad.tensor([1.0, float("inf"), float("-inf"), float("nan")]).isposinf().tolist()
    [False, True, False, False]
    """
    return _on_floats(f.equal(A, math.inf), x, otherwise=False)


@out_of_place_op
def isneginf(x: Value) -> Value:
    """Whether x is -inf.

    >>> ad.tensor([1.0, float("inf"), float("-inf"), float("nan")]).isneginf().tolist()
    [False, False, True, False]
    """
    return _on_floats(f.equal(A, -math.inf), x, otherwise=False)


def _compare(condition: Formula, x: Value, other: Operand, takes: Kinds = REAL) -> Value:
    pair = dtype_of(x), dtype_of(other)
    if dtypes.uint64 in pair and any(dtype in dtypes.SIGNED for dtype in pair):
        # Both are held as uint64. A negative one is made the 0 of a pair of 0 and 1.
        first_is_signed = pair[0] in dtypes.SIGNED
        is_negative = (A if first_is_signed else B) > (1 << 63) - 1
        first = f.where(is_negative, int(not first_is_signed), A)
        condition = condition.of([first, f.where(is_negative, int(first_is_signed), B)])
    elif dtypes.float16 in pair or dtypes.bfloat16 in pair:
        # As in PyTorch, 0.1 equals the bfloat16 nearest to it.
        dtype = result_type(x, other, takes=takes)
        condition = condition if dtype.is_complex else on_converted(condition, [x, other], dtype)
    return predicate(condition, x, other, takes=takes)


def _on_floats(condition: Formula, x: Value, *, otherwise: bool) -> Value:
    if result_type(x).is_floating_point:
        return predicate(condition, x)
    return predicate(f.equal(A, A) if otherwise else f.is_nan(A), x)
