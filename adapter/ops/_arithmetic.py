"""Sums, products, powers and signs."""

from __future__ import annotations

import math
from collections.abc import Callable

from .._core import dtype as dtypes
from .._core import formula as f
from .._core.dtype import DType, Kind
from .._core.formula import Formula
from .._core.value import Number, Value
from ._declare import op
from ._elementwise import (
    ANY,
    FLOATS,
    NOT_BOOL,
    A,
    B,
    C,
    Kinds,
    Operand,
    activated,
    apply,
    dtype_of,
    floating,
    pointwise,
    pointwise_op,
    real_type,
    require,
    result_type,
)
from ._options import as_float

_SIGN = f.where(A > 0, 1, f.where(A < 0, -1, 0))


@pointwise_op
def add(
    x: Value, other: Value | Number, alpha: float = 1.0, *, activation: str | None = "identity"
) -> Value:
    """activation(x + alpha * other).

    With integer operands, `alpha` must be a whole number.

    >>> ad.tensor([1.0, -5.0]).add(1, alpha=2, activation="relu").tolist()
    [3.0, 0.0]
    """
    return _sum(Formula.__add__, x, other, alpha, activation, ANY)


@pointwise_op
def sub(
    x: Value, other: Value | Number, alpha: float = 1.0, *, activation: str | None = "identity"
) -> Value:
    """activation(x - alpha * other).

    With integer operands, `alpha` must be a whole number.

    >>> ad.tensor([5, 1]).sub(1, alpha=2).tolist()
    [3, -1]
    """
    return _sum(Formula.__sub__, x, other, alpha, activation, NOT_BOOL)


@pointwise_op
def mul(x: Value, other: Value | Number, *, activation: str | None = "identity") -> Value:
    """activation(x * other).

    >>> ad.tensor([[1], [2]]).mul(ad.tensor([10, 20])).tolist()
    [[10, 20], [20, 40]]
    """
    dtype = result_type(x, other, takes=ANY)
    return apply(activated(A * B, activation, dtype), [x, other], dtype)


@pointwise_op
def neg(x: Value) -> Value:
    """-x.

    >>> ad.tensor([1, -2]).neg().tolist()
    [-1, 2]
    """
    return pointwise(-A, x, takes=NOT_BOOL)


@pointwise_op
def abs(x: Value) -> Value:
    """|x|, which is real for a complex x.

    >>> ad.tensor([1, -2]).abs().tolist()
    [1, 2]
    """
    return apply(f.absolute(A), [x], real_type(dtype_of(x)))


@pointwise_op
def sign(x: Value) -> Value:
    """-1, 0 or 1. NaN gives 0.

    >>> ad.tensor([-3.0, 0.0, 0.5]).sign().tolist()
    [-1.0, 0.0, 1.0]
    """
    return pointwise(_SIGN, x)


@pointwise_op
def sgn(x: Value) -> Value:
    """`sign` for a real x. For a complex one, x / |x|, or 0 at 0.

    >>> ad.tensor([2j, 0]).sgn().tolist()
    [1j, 0j]
    """
    direction = f.where(f.equal(A, 0), 0, A / f.absolute(A))
    return pointwise(direction if x.dtype.is_complex else _SIGN, x, takes=ANY)


@pointwise_op
def copysign(x: Value, other: Value | Number) -> Value:
    """|x| with the sign of `other`.

    >>> ad.tensor([1.0, -2.0]).copysign(-0.0).tolist()
    [-1.0, -2.0]
    """
    return floating(f.copysign(A, B), x, other)


@pointwise_op
def reciprocal(x: Value) -> Value:
    """1 / x.

    >>> ad.tensor([2, -4]).reciprocal().tolist()
    [0.5, -0.25]
    """
    return floating(1 / A, x, takes=ANY)


@pointwise_op
def square(x: Value) -> Value:
    """x * x. Bools give int64.

    >>> ad.tensor([2, -3]).square().tolist()
    [4, 9]
    """
    return apply(A * A, [x], dtypes.int64 if x.dtype is dtypes.bool_ else dtype_of(x))


@pointwise_op
def sqrt(x: Value) -> Value:
    """The square root.

    >>> ad.tensor([4, 9]).sqrt().tolist()
    [2.0, 3.0]
    """
    return floating(f.sqrt(A), x, takes=ANY)


@pointwise_op
def rsqrt(x: Value) -> Value:
    """1 / sqrt(x).

    >>> ad.tensor([4, 16]).rsqrt().tolist()
    [0.5, 0.25]
    """
    return floating(1 / f.sqrt(A), x, takes=ANY)


@pointwise_op
def hypot(x: Value, other: Value | Number) -> Value:
    """sqrt(x^2 + other^2), without overflow on the way.

    >>> ad.tensor([3.0, 0.0]).hypot(4).tolist()
    [5.0, 4.0]
    """
    return floating(f.hypot(A, B), x, other)


@pointwise_op
def pow(x: Value, exponent: Value | Number) -> Value:
    """x to the power `exponent`.

    Between integers, a negative power is truncated, and refused if it is a Python number. The
    numbers 0.5 and -0.5 give `sqrt` and `rsqrt`, also at -0.0 and -inf.

    >>> ad.tensor([2, -3]).pow(3).tolist()
    [8, -27]
    """
    formula, dtype = f.power(A, B), result_type(x, exponent, takes=ANY)
    if isinstance(exponent, Number) and dtype.is_floating_point:
        root = f.where(A < 0, math.nan, f.copysign(formula, A))
        formula = f.where(f.equal(f.absolute(B), 0.5), root, formula)
    elif isinstance(exponent, Number) and not dtype.is_complex:
        require(x, exponent, lambda value: value >= 0, f"at least 0 when x is {x.dtype}")
    return pointwise(formula, x, exponent, takes=ANY)


@pointwise_op
def deg2rad(x: Value) -> Value:
    """Degrees as radians.

    >>> round(ad.tensor(180).deg2rad().item(), 4)
    3.1416
    """
    return floating(A * (math.pi / 180), x)


@pointwise_op
def rad2deg(x: Value) -> Value:
    """Radians as degrees.

    >>> round(ad.tensor(1).rad2deg().item(), 4)
    57.2958
    """
    return floating(A * (180 / math.pi), x)


@op(out=False)
def frexp(x: Value) -> tuple[Value, Value]:
    """(m, e), where x = m * 2^e and 0.5 <= |m| < 1. e is int32, and 0 for 0, inf and NaN.

    >>> [part.tolist() for part in ad.tensor([8.0, -0.75]).frexp()]
    [[0.5, -0.75], [4, 0]]
    """
    compute = dtypes.compute_type(result_type(x, takes=FLOATS))
    return apply(f.mantissa(A), [x], x.dtype), apply(f.exponent(A), [x], dtypes.int32, compute)


def _sum(
    combine: Callable[[Formula, Formula], Formula],
    x: Value,
    other: Operand,
    alpha: complex,
    activation: str | None,
    takes: Kinds,
) -> Value:
    dtype = result_type(x, other, takes=takes)
    factor = _as_factor(alpha, dtype)
    if factor == 1:
        return apply(activated(combine(A, B), activation, dtype), [x, other], dtype)
    return apply(activated(combine(A, C * B), activation, dtype), [x, other, factor], dtype)


def _as_factor(alpha: complex, dtype: DType) -> complex:
    is_wide = real_type(dtype) is dtypes.float64
    if isinstance(alpha, complex) and not alpha.imag:
        alpha = alpha.real
    if isinstance(alpha, complex) and dtype.is_complex:
        return complex(*(as_float("alpha", p, wide=is_wide) for p in (alpha.real, alpha.imag)))
    factor = as_float("alpha", alpha, wide=is_wide)
    if dtype._kind >= Kind.FLOAT:
        return factor
    whole = int(alpha.real)
    if whole != alpha or not -(1 << 63) <= whole < 1 << 63:
        raise ValueError(f"alpha must be a whole int64 for integer operands; got {alpha}")
    return int(whole != 0) if dtype is dtypes.bool_ else whole
