"""The parts of complex tensors."""

from __future__ import annotations

from .._core import formula as f
from .._core.value import Value
from ._declare import op
from ._elementwise import (
    ANY,
    A,
    out_of_place_op,
    pointwise,
)


@op(out=False)
def real(x: Value) -> Value:
    """A view of the real part, or of all of a real x. As a member, it is the property `x.real`.

    >>> ad.ops.real(ad.tensor([1 + 2j])).tolist()
    [1.0]
    """
    return x.parts()[0] if x.dtype.is_complex else x


@op(out=False)
def imag(x: Value) -> Value:
    """A view of a complex x's imaginary part. As a member, it is the property `x.imag`.

    >>> ad.ops.imag(ad.tensor([1 + 2j])).tolist()
    [2.0]
    """
    if not x.dtype.is_complex:
        raise TypeError(f"x must be complex; got {x.dtype}")
    return x.parts()[1]


@out_of_place_op
def conj(x: Value) -> Value:
    """The complex conjugate, in new memory. For a real x, it is a view of x.

    >>> ad.tensor([1 + 2j]).conj().tolist()
    [(1-2j)]
    """
    if not x.dtype.is_complex:
        return x
    return pointwise(f.from_parts(f.real(A), -f.imag(A)), x, takes=ANY)
