"""Logic on truth values, and on the bits of integers."""

from __future__ import annotations

from .._core import dtype as dtypes
from .._core import formula as f
from .._core.dtype import Kind
from .._core.formula import Formula
from .._core.value import Number, Value
from ._elementwise import (
    A,
    B,
    Operand,
    apply,
    pointwise,
    pointwise_op,
    predicate,
    result_type,
)

_BITS = (Kind.BOOL, Kind.INTEGER)
_X_IS_TRUE, _OTHER_IS_TRUE = ~f.equal(A, 0), ~f.equal(B, 0)


@pointwise_op
def logical_and(x: Value, other: Value | Number) -> Value:
    """Whether neither x nor `other` is zero.

    >>> ad.tensor([0, 3, 0, 3]).logical_and(ad.tensor([0, 0, 5, 5])).tolist()
    [False, False, False, True]
    """
    return predicate(_X_IS_TRUE & _OTHER_IS_TRUE, x, other)


@pointwise_op
def logical_or(x: Value, other: Value | Number) -> Value:
    """Whether x or `other` is not zero.

    >>> ad.tensor([0, 3, 0, 3]).logical_or(ad.tensor([0, 0, 5, 5])).tolist()
    [False, True, True, True]
    """
    return predicate(_X_IS_TRUE | _OTHER_IS_TRUE, x, other)


@pointwise_op
def logical_xor(x: Value, other: Value | Number) -> Value:
    """Whether exactly one of x and `other` is zero.

    >>> ad.tensor([0, 3, 0, 3]).logical_xor(ad.tensor([0, 0, 5, 5])).tolist()
    [False, True, True, False]
    """
    return predicate(_X_IS_TRUE ^ _OTHER_IS_TRUE, x, other)


@pointwise_op
def logical_not(x: Value) -> Value:
    """Whether x is zero.

    >>> ad.tensor([0, 3]).logical_not().tolist()
    [True, False]
    """
    return predicate(f.equal(A, 0), x)


@pointwise_op
def bitwise_and(x: Value, other: Value | Number) -> Value:
    """x & other, on integers or bools.

    >>> ad.tensor([3, 4]).bitwise_and(6).tolist()
    [2, 4]
    """
    return apply(A & B, [x, other], result_type(x, other, takes=_BITS))


@pointwise_op
def bitwise_or(x: Value, other: Value | Number) -> Value:
    """x | other, on integers or bools.

    >>> ad.tensor([3, 4]).bitwise_or(6).tolist()
    [7, 6]
    """
    return apply(A | B, [x, other], result_type(x, other, takes=_BITS))


@pointwise_op
def bitwise_xor(x: Value, other: Value | Number) -> Value:
    """x ^ other, on integers or bools.

    >>> ad.tensor([3, 4]).bitwise_xor(6).tolist()
    [5, 2]
    """
    return apply(A ^ B, [x, other], result_type(x, other, takes=_BITS))


@pointwise_op
def bitwise_not(x: Value) -> Value:
    """~x, on integers or bools.

    >>> ad.tensor([0, 5]).bitwise_not().tolist()
    [-1, -6]
    """
    return pointwise(A ^ 1 if x.dtype is dtypes.bool_ else ~A, x, takes=_BITS)


@pointwise_op
def bitwise_left_shift(x: Value, other: Value | Number) -> Value:
    """x << other. A count that is negative, or at least the dtype's width, gives 0.

    >>> ad.tensor([1, -3]).bitwise_left_shift(2).tolist()
    [4, -12]
    """
    return _shift(f.shift_left(A, B), x, other)


@pointwise_op
def bitwise_right_shift(x: Value, other: Value | Number) -> Value:
    """x >> other. A count that is negative, or at least the dtype's width, leaves only the sign.

    >>> ad.tensor([8, -3]).bitwise_right_shift(2).tolist()
    [2, -1]
    """
    return _shift(f.shift_right(A, B), x, other)


def _shift(formula: Formula, x: Value, count: Operand) -> Value:
    if isinstance(count, Value):
        return pointwise(formula, x, count, takes=[Kind.INTEGER])
    dtype = result_type(x, count, takes=[Kind.INTEGER])
    # A Python count need not fit x's dtype, but it must not wrap into a small one.
    if dtypes.compute_type(dtype) is dtypes.int32:
        x.program.require_range(count, dtypes.int32)
    return apply(formula, [x, count], dtype)
