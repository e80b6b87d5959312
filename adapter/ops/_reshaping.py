"""Movement that looks at the Tensor objects themselves, which no plan can."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._core.device import Device, StreamLike
from .._core.errors import named_errors
from .._core.layout import Shape
from .._core.scopes import refuse_capture
from .._core.tensor import Tensor, TensorLike
from . import _generated
from ._exchange import as_tensor
from ._named_streams import running_on
from ._placement import to


def expand_as(x: TensorLike, other: TensorLike) -> Tensor:
    """`expand` to the shape of `other`, whose device and values play no part.

    >>> ad.ones(3).expand_as(ad.empty(2, 3)).shape
    (2, 3)
    """
    with named_errors("expand_as"):
        return _generated.expand(x, _shape_of(other))


def reshape_as(x: TensorLike, other: TensorLike) -> Tensor:
    """`reshape` to the shape of `other`, whose device and values play no part.

    >>> ad.ones(6).reshape_as(ad.empty(2, 3)).shape
    (2, 3)
    """
    with named_errors("reshape_as"):
        return _generated.reshape(x, _shape_of(other))


def squeeze_(x: Tensor, dim: int | Sequence[int] | None = ()) -> Tensor:
    """`squeeze` in place: x itself takes the new shape, and is returned. Its views keep theirs.

    >>> ad.ones(1, 3).squeeze_().shape
    (3,)
    """
    return _become("squeeze_", x, _generated.squeeze, dim)


def unsqueeze_(x: Tensor, dim: int) -> Tensor:
    """`unsqueeze` in place: x itself takes the new shape, and is returned. Its views keep theirs.

    >>> ad.ones(3).unsqueeze_(0).shape
    (1, 3)
    """
    return _become("unsqueeze_", x, _generated.unsqueeze, dim)


def fill_diagonal(
    x: TensorLike,
    fill_value: complex | TensorLike,
    wrap: bool = False,
    *,
    device: Device | StreamLike | str | None = None,
    out: TensorLike | None = None,
) -> Tensor:
    """A copy of x, on `device` or that stream if given, with `fill_value` where indices are equal.

    x is a matrix, or has more axes of one length. With `wrap`, a tall matrix starts another
    diagonal one row after each ends.

    >>> ad.zeros(2, 2).fill_diagonal(5).tolist()
    [[5.0, 0.0], [0.0, 5.0]]
    """
    with named_errors("fill_diagonal"), running_on("fill_diagonal", device) as device:
        return _generated.fill_diagonal(to(as_tensor(x, "x"), device), fill_value, wrap, out=out)


def _shape_of(other: Any) -> Shape:
    return tuple((other if hasattr(other, "shape") else as_tensor(other, "other")).shape)


def _become(op: str, x: Tensor, view: Callable[[Tensor, Any], Tensor], dim: object) -> Tensor:
    refuse_capture(op, f"changes a tensor's shape, which a replay would not; use {op[:-1]}")
    with named_errors(op):
        if not isinstance(x, Tensor):
            raise TypeError(f"x must be a Tensor to change its shape; got {type(x).__name__}")
        x._layout = view(x, dim)._layout
    return x
