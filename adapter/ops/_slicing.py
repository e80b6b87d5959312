"""Views of a part of a tensor."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

from .._core.layout import MAX_RANK, check_shape
from .._core.value import Value
from ._movement import view_op
from ._options import Ints, as_axes, as_axis, as_int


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
