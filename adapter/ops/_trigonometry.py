"""Circular and hyperbolic functions. Angles are radians, and integers and bools give float32."""

from __future__ import annotations

import math

from .._core import formula as f
from .._core.value import Number, Value
from ._elementwise import (
    ANY,
    A,
    B,
    floating,
    pointwise_op,
)


@pointwise_op
def sin(x: Value) -> Value:
    """The sine.

    >>> round(ad.tensor(1).sin().item(), 4)
    0.8415
    """
    return floating(f.sin(A), x, takes=ANY)


@pointwise_op
def cos(x: Value) -> Value:
    """The cosine.

    >>> round(ad.tensor(1).cos().item(), 4)
    0.5403
    """
    return floating(f.cos(A), x, takes=ANY)


@pointwise_op
def tan(x: Value) -> Value:
    """The tangent.

    >>> round(ad.tensor(1).tan().item(), 4)
    1.5574
    """
    return floating(f.tan(A), x, takes=ANY)


@pointwise_op
def asin(x: Value) -> Value:
    """The inverse sine.

    >>> round(ad.tensor(1).asin().item(), 4)
    1.5708
    """
    return floating(f.asin(A), x, takes=ANY)


@pointwise_op
def acos(x: Value) -> Value:
    """The inverse cosine.

    >>> round(ad.tensor(-1).acos().item(), 4)
    3.1416
    """
    return floating(f.acos(A), x, takes=ANY)


@pointwise_op
def atan(x: Value) -> Value:
    """The inverse tangent.

    >>> round(ad.tensor(1).atan().item(), 4)
    0.7854
    """
    return floating(f.atan(A), x, takes=ANY)


@pointwise_op
def atan2(x: Value, other: Value | Number) -> Value:
    """The angle of the point (other, x), from -pi to pi.

    >>> round(ad.tensor(1).atan2(-1).item(), 4)
    2.3562
    """
    return floating(f.atan2(A, B), x, other)


@pointwise_op
def sinh(x: Value) -> Value:
    """The hyperbolic sine.

    >>> round(ad.tensor(1).sinh().item(), 4)
    1.1752
    """
    return floating(f.sinh(A), x, takes=ANY)


@pointwise_op
def cosh(x: Value) -> Value:
    """The hyperbolic cosine.

    >>> round(ad.tensor(1).cosh().item(), 4)
    1.5431
    """
    return floating(f.cosh(A), x, takes=ANY)


@pointwise_op
def tanh(x: Value) -> Value:
    """The hyperbolic tangent.

    >>> round(ad.tensor(1).tanh().item(), 4)
    0.7616
    """
    return floating(f.tanh(A), x, takes=ANY)


@pointwise_op
def asinh(x: Value) -> Value:
    """The inverse hyperbolic sine.

    >>> round(ad.tensor(1).asinh().item(), 4)
    0.8814
    """
    return floating(f.asinh(A), x, takes=ANY)


@pointwise_op
def acosh(x: Value) -> Value:
    """The inverse hyperbolic cosine.

    >>> round(ad.tensor(2).acosh().item(), 4)
    1.317
    """
    return floating(f.acosh(A), x, takes=ANY)


@pointwise_op
def atanh(x: Value) -> Value:
    """The inverse hyperbolic tangent.

    >>> round(ad.tensor(0.5).atanh().item(), 4)
    0.5493
    """
    return floating(f.atanh(A), x, takes=ANY)


@pointwise_op
def sinc(x: Value) -> Value:
    """sin(pi x) / (pi x), and 1 at 0.

    >>> round(ad.tensor(0.5).sinc().item(), 4)
    0.6366
    """
    sine = f.sin(math.pi * A)
    if not x.dtype.is_complex:
        # Whole half turns are taken out exactly, before pi brings its rounding.
        turns = f.rint(A)
        sine = f.sin(math.pi * (A - turns))
        sine = f.where(f.equal(f.trunc(0.5 * turns), 0.5 * turns), sine, -sine)
    # Adding 0 turns -0.0 into 0.0.
    return floating(f.where(f.equal(A, 0), 1, sine / (math.pi * A) + 0), x, takes=ANY)
