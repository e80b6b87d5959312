"""Ops on any number of tensors."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.tensor import Tensor, TensorLike
from ._dispatch import Op

_CAT = Op("cat", "_concatenation.concatenate")


def cat(
    tensors: TensorLike | Sequence[TensorLike],
    *more: TensorLike | int,
    dim: int | None = None,
    out: TensorLike | None = None,
) -> Tensor:
    """The tensors joined along the axis `dim`, by default the first, in their promoted dtype.

    They come as one sequence, which `dim` may follow, or one by one, as in `a.cat(b, c, dim=1)`.
    As in PyTorch, a tensor of shape `(0,)` joins with any other.

    >>> ad.ops.cat([ad.tensor([1, 2]), ad.tensor([0.5])]).tolist()
    [1.0, 2.0, 0.5]
    """
    axis: object = dim
    if not isinstance(tensors, list | tuple):
        operands = [tensors, *more]
    elif len(more) + (dim is not None) > 1:
        raise TypeError(f"cat: only dim may follow a sequence of tensors; got {more!r:.80}")
    else:
        operands, axis = list(tensors), more[0] if more else dim
    if not operands:
        raise ValueError("cat: tensors must not be empty")
    joined: Tensor = _CAT.call(operands, 0 if axis is None else axis, out)
    return joined
