"""Views of a whole tensor: other shapes and strides on the same memory."""

from __future__ import annotations

import math
from typing import Any

from .._core.layout import Shape, check_shape
from .._core.value import Value
from ._checks import check_rank
from ._declare import op
from ._options import Ints, as_axes, as_axis, as_ints

view_op = op(out=False)


@view_op
def reshape(x: Value, *shape: Ints) -> Value:
    """The same elements in another shape, of which one size may be -1. It copies only if it must.

    >>> ad.arange(6).reshape(2, -1).tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    sizes = as_ints("shape", shape)
    target = _fitted(sizes, x.numel)
    if target is None:
        raise ValueError(f"shape {sizes} does not fit x, which has shape {x.shape}")
    check_shape(target, x.dtype)
    return x.reshape(target)


def _fitted(sizes: Shape, count: int) -> Shape | None:
    """The sizes with any -1 worked out, if they then hold `count` elements."""
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known > 0:
        sizes = tuple(count // known if size == -1 else size for size in sizes)
    return sizes if min(sizes, default=0) >= 0 and math.prod(sizes) == count else None


@view_op
def view(x: Value, *shape: Ints) -> Value:
    """Another name for `reshape`. Unlike PyTorch's, it copies if it must.

    >>> ad.arange(4).view(2, 2).shape
    (2, 2)
    """
    return reshape(x, *shape)


@view_op
def flatten(x: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    """Merge the axes from `start_dim` to `end_dim`, both included. It copies only if it must.

    >>> ad.ones(2, 3, 4).flatten(1).shape
    (2, 12)
    """
    shape = x.shape or (1,)
    first, last = (
        as_axis("start_dim", start_dim, len(shape)),
        as_axis("end_dim", end_dim, len(shape)),
    )
    if first > last:
        raise ValueError(f"start_dim {start_dim} comes after end_dim {end_dim}")
    return x.reshape((*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


@view_op
def unflatten(x: Value, dim: int, sizes: Ints) -> Value:
    """A view with one axis cut into several, of which one size may be -1.

    >>> ad.ones(2, 6).unflatten(1, (-1, 2)).shape
    (2, 3, 2)
    """
    axis = as_axis("dim", dim, x.ndim)
    parts = _fitted(as_ints("sizes", sizes), x.shape[axis])
    if not parts:
        raise ValueError(f"sizes {sizes} do not fit dim {dim} of x, which has shape {x.shape}")
    return reshape(x, (*x.shape[:axis], *parts, *x.shape[axis + 1 :]))


@view_op
def atleast_1d(x: Value) -> Value:
    """A view of a 0-d x with shape `[1]`, or else of x as it is.

    >>> ad.tensor(1).atleast_1d().shape
    (1,)
    """
    return x if x.shape else x.unsqueeze(0)


@view_op
def atleast_2d(x: Value) -> Value:
    """A view with leading axes of length 1 added until there are two.

    >>> ad.ones(3).atleast_2d().shape
    (1, 3)
    """
    return x if x.ndim > 1 else atleast_1d(x).unsqueeze(0)


@view_op
def atleast_3d(x: Value) -> Value:
    """`atleast_2d`, with a last axis of length 1 added if that leaves only two.

    >>> ad.ones(3).atleast_3d().shape
    (1, 3, 1)
    """
    return x if x.ndim > 2 else atleast_2d(x).unsqueeze(2)


@view_op
def t(x: Value) -> Value:
    """A view of a matrix with its axes swapped. With fewer axes, x stays as it is.

    >>> ad.ones(2, 3).t().shape
    (3, 2)
    """
    check_rank(x, "[], [n] or [m, n]", 0, 1, 2)
    return x.swap(0, 1) if x.ndim == 2 else x


@view_op
def permute(x: Value, *dims: Ints) -> Value:
    """A view whose axis i is x's axis `dims[i]`.

    >>> ad.ones(2, 3, 4).permute(2, 0, 1).shape
    (4, 2, 3)
    """
    order = as_axes("dims", dims, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"dims {order} must name each axis of x, which has shape {x.shape}")
    return x.permute(order)


@view_op
def transpose(x: Value, dim0: int = 1, dim1: int = 0) -> Value:
    """A view with two axes swapped.

    >>> ad.ones(2, 3, 4).transpose(1, 2).shape
    (2, 4, 3)
    """
    rank = max(x.ndim, 1)
    first, second = as_axis("dim0", dim0, rank), as_axis("dim1", dim1, rank)
    return x.swap(first, second) if x.shape else x


@view_op
def expand(x: Value, *sizes: Ints | None) -> Value:
    """A view that repeats axes of length 1 and adds leading ones. -1 or None keeps a size.

    >>> ad.ones(3, 1).expand(2, -1, 4).shape
    (2, 3, 4)
    """
    given: Any = sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple) else sizes
    wanted = as_ints("sizes", [-1 if size is None else size for size in given])
    own = (1,) * (len(wanted) - x.ndim) + x.shape
    new_axes = wanted[: len(wanted) - x.ndim]
    if len(wanted) < x.ndim or -1 in new_axes or not all(map(_stretches, own, wanted)):
        raise ValueError(f"x has shape {x.shape}, which does not expand to sizes {wanted}")
    shape = tuple(old if new == -1 else new for old, new in zip(own, wanted, strict=True))
    check_shape(shape, x.dtype)
    return x.broadcast(shape)


@view_op
def broadcast_to(x: Value, shape: Ints) -> Value:
    """`expand`, with the shape as one argument.

    >>> ad.ones(3).broadcast_to((2, 3)).stride()
    (0, 1)
    """
    return expand(x, shape)


def _stretches(old: int, new: int) -> bool:
    return new in (-1, old) or (old == 1 and new >= 0)


@view_op
def unsqueeze(x: Value, dim: int) -> Value:
    """A view with a new axis of length 1 at `dim`.

    >>> ad.ones(3).unsqueeze(-1).shape
    (3, 1)
    """
    result = x.unsqueeze(as_axis("dim", dim, x.ndim + 1))
    check_shape(result.shape, x.dtype)
    return result


@view_op
def squeeze(x: Value, dim: Ints | None = ()) -> Value:
    """A view without the axes of length 1 among `dim`, or without all of them by default.

    >>> ad.ones(1, 3, 1).squeeze(0).shape
    (3, 1)
    """
    named = as_axes("dim", () if dim is None else dim, max(x.ndim, 1)) or range(x.ndim)
    for axis in reversed(range(x.ndim)):
        if axis in named and x.shape[axis] == 1:
            x = x.select(axis, 0)
    return x
