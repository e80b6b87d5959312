"""Copies with the elements reversed, rotated or repeated."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from .._core.value import Value
from ._declare import op
from ._options import Ints, as_axes, as_axis, as_int, as_ints, dims_or_dim

# Each axis that is rolled in one pass doubles the launches.
_AXES_PER_ROLL = 3
# A pass over x for each repeat is quicker than one pass in rows this short.
_SHORT_RUN = 4


@op()
def flip(x: Value, dims: Ints | None = (), *more: int, dim: Ints | None = None) -> Value:
    """A copy reversed along `dims`, or along all axes for None or `[]`. `x[::-1]` is a view.

    >>> ad.arange(4).reshape(2, 2).flip(0, 1).tolist()
    [[3, 2], [1, 0]]
    """
    axes = as_axes(*dims_or_dim(as_ints("dims", (dims, *more)) if more else dims, dim), x.ndim or 1)
    return _copied(_reversed(x, axes if axes and x.shape else range(x.ndim)))


@op()
def fliplr(x: Value) -> Value:
    """`flip` along axis 1.

    >>> ad.tensor([[1, 2]]).fliplr().tolist()
    [[2, 1]]
    """
    return _flip_one(x, 1)


@op()
def flipud(x: Value) -> Value:
    """`flip` along axis 0.

    >>> ad.tensor([[1], [2]]).flipud().tolist()
    [[2], [1]]
    """
    return _flip_one(x, 0)


@op()
def rot90(x: Value, k: int = 1, dims: Ints = (0, 1), *, dim: Ints | None = None) -> Value:
    """A copy turned by `k` right angles, from the first of two axes towards the second.

    >>> ad.tensor([[1, 2], [3, 4]]).rot90().tolist()
    [[2, 4], [1, 3]]
    """
    name, dims = dims_or_dim(dims, dim, default=(0, 1))
    axes = as_axes(name, dims, x.ndim)
    if len(axes) != 2:
        raise ValueError(f"{name} must name two axes; got {dims}")
    for _ in range(as_int("k", k) % 4):
        x = _reversed(x, axes[1:]).swap(*axes)
    return _copied(x)


@op()
def roll(x: Value, shifts: Ints, dims: Ints | None = (), *, dim: Ints | None = None) -> Value:
    """A copy with the entries of each of `dims` moved on by its shift, and around the end.

    Without `dims`, the elements move in row-major order.

    >>> ad.arange(4).reshape(2, 2).roll(1).tolist()
    [[3, 0], [1, 2]]
    """
    name, dims = dims_or_dim(dims, dim)
    amounts, named = as_ints("shifts", shifts), as_ints(name, dims)
    if len(amounts) != max(len(named), 1):
        raise ValueError(f"shifts {amounts} must hold one for each of {name} {named}, or else one")
    out = x.program.result(x.shape, x.dtype)
    target = out
    if not named:
        x = x.reshape((x.numel,))
        target = out.view(x.shape) or x.program.empty(x.shape, x.dtype)
    totals: Counter[int] = Counter()
    for axis, amount in zip(named or (0,), amounts, strict=True):
        totals[as_axis(name, axis, x.ndim)] += amount
    moves = [(axis, total % (x.shape[axis] or 1)) for axis, total in totals.items()]
    while len(moves) > _AXES_PER_ROLL:
        x = _write_rolled(x.program.empty(x.shape, x.dtype), x, moves[:_AXES_PER_ROLL])
        del moves[:_AXES_PER_ROLL]
    _write_rolled(target, x, moves)
    return out if target.buffer is out.buffer else target.reshape(out.shape)


@op()
def repeat(x: Value, sizes: Ints, *more: int) -> Value:
    """A copy with x laid out `sizes[i]` times along axis i. Extra leading sizes add axes.

    >>> ad.tensor([1, 2]).repeat(2, 2).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    counts = as_ints("sizes", sizes) + as_ints("sizes", more)
    if len(counts) < x.ndim:
        raise ValueError(f"sizes {counts} must have an entry for each axis of x, shape {x.shape}")
    return _tiled(x, "sizes", counts)


@op()
def tile(x: Value, dims: Ints = (), *, dim: Ints | None = None) -> Value:
    """`repeat`, where the counts `dims` may leave out leading axes.

    >>> ad.tensor([[1], [2]]).tile([2]).tolist()
    [[1, 1], [2, 2]]
    """
    name, dims = dims_or_dim(dims, dim)
    counts = as_ints(name, dims)
    return _tiled(x, name, (1,) * (x.ndim - len(counts)) + counts)


def repeated_evenly(
    x: Value, repeats: int, dim: int | None, output_size: int | None, *, out: Value | None = None
) -> Value:
    """`repeat_interleave` for an int."""
    x, axis = flat_or_along(x, dim)
    if as_int("repeats", repeats) < 0:
        raise ValueError(f"repeats must be at least 0; got {repeats}")
    length = x.shape[axis] * repeats
    if output_size not in (None, length):
        raise ValueError(f"output_size is {output_size}, but the result has {length} entries")
    out = x.program.result((*x.shape[:axis], length, *x.shape[axis + 1 :]), x.dtype)
    runs = _cut(out, axis, x.shape[axis], repeats)
    if repeats * math.prod(x.shape[axis + 1 :]) <= _SHORT_RUN:
        for turn in range(repeats if out.numel else 0):
            x.program.copy(runs.select(axis + 1, turn), x)
    else:
        x.program.copy(runs, x.unsqueeze(axis + 1))
    return out


def flat_or_along(x: Value, dim: int | None) -> tuple[Value, int]:
    """x and the axis `dim`; for None, x's row-major flattening and its only axis."""
    return (x.reshape((x.numel,)), 0) if dim is None else (x, as_axis("dim", dim, x.ndim))


def _flip_one(x: Value, axis: int) -> Value:
    if x.ndim <= axis:
        raise ValueError(f"x has shape {x.shape}, and so no axis {axis}")
    return _copied(_reversed(x, [axis]))


def _reversed(x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        x = x.narrow(axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


def _copied(view: Value) -> Value:
    out = view.program.result(view.shape, view.dtype)
    view.program.copy(out, view)
    return out


def _write_rolled(out: Value, x: Value, moves: list[tuple[int, int]]) -> Value:
    if not moves:
        x.program.copy(out, x)
        return out
    (axis, shift), *others = moves
    rest = x.shape[axis] - shift
    _write_rolled(out.narrow(axis, shift, rest), x.narrow(axis, 0, rest), others)
    _write_rolled(out.narrow(axis, 0, shift), x.narrow(axis, rest, shift), others)
    return out


def _tiled(x: Value, name: str, counts: Sequence[int]) -> Value:
    if min(counts, default=0) < 0:
        raise ValueError(f"{name} must not be negative; got {counts}")
    x = x.broadcast((1,) * (len(counts) - x.ndim) + x.shape)
    sizes = x.shape
    out = x.program.result(
        tuple([n * size for n, size in zip(counts, sizes, strict=True)]), x.dtype
    )
    target = out
    for axis in reversed(range(len(counts))):
        target, x = _cut(target, axis, counts[axis], sizes[axis]), x.unsqueeze(axis)
    x.program.copy(target, x)
    return out


def _cut(x: Value, axis: int, outer: int, inner: int) -> Value:
    """The view with one axis as two."""
    return x.reshape((*x.shape[:axis], outer, inner, *x.shape[axis + 1 :]))
