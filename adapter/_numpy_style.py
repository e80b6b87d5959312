"""The three functions that opt_einsum looks for in a tensor's package, with NumPy's signatures."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from . import ops
from ._core.errors import named_errors
from ._core.layout import MAX_RANK
from ._core.tensor import Tensor, TensorLike
from .ops._contracting import einsum
from .ops._exchange import as_tensor

__all__ = ["einsum", "tensordot", "transpose"]


def tensordot(
    a: TensorLike, b: TensorLike, axes: int | Sequence[int | Sequence[int]] = 2
) -> Tensor:
    """`ops.tensordot` over a's last `axes` axes and b's first, or over a pair of lists of axes.

    >>> ad.tensordot(ad.ones(2, 3), ad.ones(3, 4), 1).shape
    (2, 4)
    """
    if isinstance(axes, int | np.integer) and 0 <= axes <= MAX_RANK:
        axes = list(range(-int(axes), 0)), list(range(axes))
    if not isinstance(axes, tuple | list) or len(axes) != 2:
        wanted = f"a count of at most {MAX_RANK} or a pair"
        raise ValueError(f"tensordot: axes must be {wanted}; got {axes!r:.80}")
    return ops.tensordot(a, b, *axes)


def transpose(a: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """`ops.permute`, which here reverses all axes by default. `ops.transpose` swaps two.

    >>> ad.transpose(ad.ones(2, 3, 4)).shape
    (4, 3, 2)
    """
    with named_errors("transpose"):
        return as_tensor(a, "a").T if axes is None else ops.permute(a, axes)
