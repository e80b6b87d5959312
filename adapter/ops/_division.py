"""Quotients and remainders. Integer division by zero gives 0."""

from __future__ import annotations

from .._core import formula as f
from .._core.formula import Formula
from .._core.value import Number, Value
from ._elementwise import (
    ANY,
    REAL_NOT_BOOL,
    A,
    B,
    Operand,
    activated,
    apply,
    floating_type,
    on_converted,
    pointwise,
    pointwise_op,
    result_type,
)
from ._options import as_choice

_REST = f.fmod(A, B)
# Where the truncated quotient is one above the floor.
_OVERSHOOTS = ~f.equal(_REST, 0) & ((_REST < 0) ^ (B < 0))
_REMAINDER = f.where(_OVERSHOOTS, _REST + B, _REST)


@pointwise_op
def div(
    x: Value,
    other: Value | Number,
    rounding_mode: str | None = "none",
    *,
    activation: str | None = "identity",
) -> Value:
    """activation(x / other).

    With `rounding_mode` 'trunc' or 'floor' the quotient is rounded that way, and integers stay
    integers.

    >>> ad.tensor([7, -7]).div(2).tolist(), ad.tensor([7, -7]).div(2, "trunc").tolist()
    ([3.5, -3.5], [3, -3])
    """
    mode = "none" if rounding_mode is None else rounding_mode
    if as_choice("rounding_mode", mode, ("none", "trunc", "floor")) == "none":
        dtype = floating_type(x, other, takes=ANY)
        return apply(activated(A / B, activation, dtype), [x, other], dtype)
    return _rounded_quotient(x, other, mode, activation)


@pointwise_op
def floor_divide(x: Value, other: Value | Number) -> Value:
    """x // other, as in Python.

    >>> ad.tensor([7, -7]).floor_divide(2).tolist()
    [3, -4]
    """
    return _rounded_quotient(x, other, "floor")


@pointwise_op
def remainder(x: Value, other: Value | Number) -> Value:
    """x % other, as in Python: it has the sign of `other`.

    >>> ad.tensor([7, -7]).remainder(3).tolist()
    [1, 2]
    """
    return _rest(_REMAINDER, x, other)


@pointwise_op
def fmod(x: Value, other: Value | Number) -> Value:
    """x % other, as in C: it has the sign of x.

    >>> ad.tensor([7, -7]).fmod(3).tolist()
    [1, -1]
    """
    return _rest(_REST, x, other)


@pointwise_op
def mod(x: Value, other: Value | Number, mode: str = "python") -> Value:
    """`remainder` if `mode` is 'python', and `fmod` if it is 'c' or 'fmod'.

    >>> ad.tensor(-7).mod(3).tolist(), ad.tensor(-7).mod(3, "c").tolist()
    (2, -1)
    """
    as_choice("mode", mode, ("python", "c", "fmod"))
    return _rest(_REMAINDER if mode == "python" else _REST, x, other)


def _rounded_quotient(x: Value, other: Operand, mode: str, activation: str | None = None) -> Value:
    dtype = result_type(x, other, takes=REAL_NOT_BOOL)
    if dtype.is_floating_point:
        formula = f.trunc(A / B) if mode == "trunc" else _float_floor_quotient()
    else:
        formula = f.quotient(A, B)
        formula = formula if mode == "trunc" else f.where(_OVERSHOOTS, formula - 1, formula)
    return pointwise(activated(formula, activation, dtype), x, other)


def _float_floor_quotient() -> Formula:
    """Agrees with the remainder where a / b rounds up to a whole number: 1 // 0.1 is 9."""
    nearly_whole = (A - _REST) / B - f.where(_OVERSHOOTS, 1, 0)
    whole = f.floor(nearly_whole)
    whole = f.where(nearly_whole - whole > 0.5, whole + 1, whole)
    return f.where(f.equal(B, 0), A / B, f.where(f.equal(whole, 0), f.copysign(0, A / B), whole))


def _rest(formula: Formula, x: Value, other: Operand) -> Value:
    dtype = result_type(x, other, takes=REAL_NOT_BOOL)
    return apply(on_converted(formula, [x, other], dtype), [x, other], dtype)
