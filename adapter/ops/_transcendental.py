"""Exponentials, logarithms and the error function. Integers and bools give float32."""

from __future__ import annotations

import math

from .._core import formula as f
from .._core.formula import Formula
from .._core.value import Number, Value
from ._elementwise import (
    ANY,
    A,
    B,
    floating,
    floating_type,
    out_of_place_op,
    pointwise_op,
)

_LARGER = f.at_least(A, B)
_GAP = f.where(f.equal(A, B), 0, f.absolute(A - B))  # Equal infinities have no gap.


@pointwise_op
def exp(x: Value) -> Value:
    """e^x.

    >>> round(ad.tensor(1).exp().item(), 4)
    2.7183
    """
    return floating(f.exp(A), x, takes=ANY)


@pointwise_op
def log(x: Value) -> Value:
    """The natural logarithm.

    >>> round(ad.tensor(2).log().item(), 4)
    0.6931
    """
    return floating(f.log(A), x, takes=ANY)


@pointwise_op
def log2(x: Value) -> Value:
    """The logarithm to base 2.

    >>> round(ad.tensor(8).log2().item(), 4)
    3.0
    """
    return floating(f.log2(A), x, takes=ANY)


@pointwise_op
def log10(x: Value) -> Value:
    """The logarithm to base 10.

    >>> round(ad.tensor(1000).log10().item(), 4)
    3.0
    """
    return floating(f.log10(A), x, takes=ANY)


@pointwise_op
def log1p(x: Value) -> Value:
    """log(1 + x), accurate also near 0.

    >>> round(ad.tensor(1).log1p().item(), 4)
    0.6931
    """
    return floating(f.log1p(A), x, takes=ANY)


@out_of_place_op
def logaddexp(x: Value, other: Value | Number) -> Value:
    """log(e^x + e^other), without overflow.

    >>> round(ad.tensor(100).logaddexp(100).item(), 4)
    100.6931
    """
    if floating_type(x, other, takes=ANY).is_complex:
        is_second = f.real(A) < f.real(B)
        larger, smaller = f.where(is_second, B, A), f.where(is_second, A, B)
        total = larger + f.log1p(f.exp(smaller - larger))
        return floating(f.where(f.is_infinite(f.real(larger)), larger, total), x, other, takes=ANY)
    return floating(_LARGER + f.log1p(f.exp(-_GAP)), x, other)


@out_of_place_op
def logaddexp2(x: Value, other: Value | Number) -> Value:
    """log2(2^x + 2^other), without overflow.

    >>> round(ad.tensor(200).logaddexp2(200).item(), 4)
    201.0
    """
    return floating(_LARGER + f.log1p(f.exp2(-_GAP)) * math.log2(math.e), x, other)


@pointwise_op
def xlogy(x: Value, other: Value | Number) -> Value:
    """x * log(other), which is 0 where x is 0, unless `other` is NaN.

    >>> ad.tensor([0.0, 2.0]).xlogy(0).tolist()
    [0.0, -inf]
    """
    return floating(_times(f.log(B)), x, other)


@out_of_place_op
def xlog1py(x: Value, other: Value | Number) -> Value:
    """x * log1p(other), which is 0 where x is 0, unless `other` is NaN.

    >>> ad.tensor([0.0, 2.0]).xlog1py(-1).tolist()
    [0.0, -inf]
    """
    return floating(_times(f.log1p(B)), x, other)


@pointwise_op
def logit(x: Value, eps: Number | None = None) -> Value:
    """log(x / (1 - x)). With `eps`, x is first clamped to [eps, 1 - eps].

    >>> round(ad.tensor(0.75).logit().item(), 4)
    1.0986
    """
    if eps is None:
        return floating(_logit(A, 1 - A), x)
    # 1 - x is clamped on its own, since 1 - eps may round to 1.
    is_low, is_high = (B >= 0) & (A < B), (B >= 0) & (1 - A < B)
    share = f.where(is_low, B, f.where(is_high, 1 - B, A))
    rest = f.where(is_low, 1 - B, f.where(is_high, B, 1 - A))
    return floating(_logit(share, rest), x, parameters=[eps])


@pointwise_op
def erf(x: Value) -> Value:
    """The error function.

    >>> round(ad.tensor(1).erf().item(), 4)
    0.8427
    """
    return floating(f.erf(A), x)


@pointwise_op
def erfc(x: Value) -> Value:
    """1 - erf(x), accurate also where that is tiny.

    >>> round(ad.tensor(1).erfc().item(), 4)
    0.1573
    """
    return floating(f.erfc(A), x)


@pointwise_op
def erfinv(x: Value) -> Value:
    """The inverse of erf.

    >>> round(ad.tensor(0.5).erfinv().item(), 4)
    0.4769
    """
    return floating(f.erfinv(A), x)


def _times(logarithm: Formula) -> Formula:
    return f.where(f.equal(A, 0) & ~f.is_nan(B), 0, A * logarithm)


def _logit(share: Formula, rest: Formula) -> Formula:
    # Near one half the ratio is near 1, where its rounding would be most of the logarithm.
    return f.where(share < 0.25, f.log(share / rest), f.log1p((2 * share - 1) / rest))
