"""Views: other shapes and strides on the same memory.

A packed view that would start in the middle of a byte is a read-only copy instead.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any

from .._core.layout import MAX_RANK, Shape, check_shape
from .._core.value import Value
from ._checks import check_rank
from ._declare import op
from ._options import Ints, as_axes, as_axis, as_int, as_ints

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


@view_op
def select(x: Value, dim: int, index: int) -> Value:
    """The view at one `index` of an axis, without that axis.

    >>> ad.arange(6).reshape(2, 3).select(1, -1).tolist()
    [2, 5]
    """
    return addressable(_select(x, as_axis("dim", dim, x.ndim), as_int("index", index)))


@view_op
def narrow(x: Value, dim: int, start: int, length: int) -> Value:
    """The view of `length` entries from `start` along an axis. All of them must exist.

    >>> ad.arange(5).narrow(0, 1, 2).tolist()
    [1, 2]
    """
    axis = as_axis("dim", dim, x.ndim)
    size = x.shape[axis]
    first = as_int("start", start) + (size if start < 0 else 0)
    if first < 0 or as_int("length", length) < 0 or first + length > size:
        raise IndexError(f"start {start} and length {length} do not fit an axis of size {size}")
    return addressable(x.narrow(axis, first, length))


@view_op
def slice(
    x: Value, dim: Ints, start: Ints | None = None, end: Ints | None = None, step: Ints = 1
) -> Value:
    """The view `start:end:step` along an axis, clamped as Python does. Steps may be negative.

    With a list of axes, the others hold an entry for each; an empty list means the defaults.

    >>> ad.arange(5).slice(0, None, None, -2).tolist()
    [4, 2, 0]
    """
    axes = as_axes("dim", dim, x.ndim)
    columns = []
    for name, given in (("start", start), ("end", end), ("step", step)):
        entries = given if isinstance(given, tuple) else (given,) * len(axes)
        if entries and len(entries) != len(axes):
            raise ValueError(f"{name} {given} must have an entry for each of dim {dim}")
        columns.append(entries or (None,) * len(axes))
    for axis, *bounds in zip(axes, *columns, strict=True):
        x = _slice(x, axis, bounds)
    return addressable(x)


@view_op
def shrink(x: Value, ranges: Sequence[Sequence[int | None] | None]) -> Value:
    """The view with an entry of `ranges` for each axis: None, or (start, end) as in a slice.

    >>> ad.arange(6).reshape(2, 3).shrink([None, (1, 3)]).tolist()
    [[1, 2], [4, 5]]
    """
    given = ranges if isinstance(ranges, tuple) else [ranges]
    pairs = [(None, None) if entry is None else entry for entry in given]
    if [isinstance(pair, tuple) and len(pair) for pair in pairs] != [2] * x.ndim:
        raise ValueError(
            f"ranges {ranges} must hold None or (start, end) for each axis of x, "
            f"which has shape {x.shape}"
        )
    return subscript(x, tuple((*pair, None) for pair in pairs))


def subscript(x: Value, entries: tuple[Any, ...]) -> Value:
    return addressable(located(x, entries))


def located(x: Value, entries: tuple[Any, ...]) -> Value:
    """`x[...]`. An entry is an int, None, an Ellipsis, or a slice as (start, stop, step)."""
    ellipses = entries.count(...)
    named = len(entries) - ellipses - entries.count(None)
    if named > x.ndim or ellipses > 1:
        raise IndexError(f"too many indices or ellipses for a tensor of shape {x.shape}")
    if (added := entries.count(None)) > MAX_RANK:
        raise ValueError(f"the subscript adds {added} axes; the limit is {MAX_RANK}")
    axis, skipped = 0, x.ndim - named
    for entry in entries:
        if entry is ...:
            axis += skipped
        elif isinstance(entry, int):
            x = _select(x, axis, entry)
        else:
            x = x.unsqueeze(axis) if entry is None else _slice(x, axis, entry)
            axis += 1
    check_shape(x.shape, x.dtype)
    return x


def addressable(x: Value) -> Value:
    if not x.starts_mid_byte:
        return x
    duplicate = x.copy()
    duplicate.buffer.writable = False  # A write would be meant for x, and never reach it.
    return duplicate


def _select(x: Value, axis: int, index: int) -> Value:
    size = x.shape[axis]
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of range for an axis of size {size}")
    return x.select(axis, index % size)


def _slice(x: Value, axis: int, bounds: Any) -> Value:
    if not all(bound is None or isinstance(bound, int) for bound in bounds):
        raise TypeError(f"start, end and step must be ints or None; got {tuple(bounds)}")
    if bounds[2] == 0:
        raise ValueError("step must not be 0")
    chosen = range(x.shape[axis])[builtins.slice(*bounds)]
    return x.narrow(axis, chosen.start, len(chosen), chosen.step)
