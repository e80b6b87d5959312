"""Strided views as cuTENSOR wants them: labelled modes, positive strides and no overlap.

The views of one operation share an index space. The result's axes are its first, and a view has
stride 0 along the axes that it lacks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...._core.dtype import DType
from ...._core.layout import Shape, collapse, may_overlap_itself, memory_order
from ...._core.value import Value
from ...routing import Refused
from .plans import Dense, Operand

# A copy may take this many elements more than all that its operation touches.
_SMALL_COPY = 1 << 22


def extended(x: Value, shape: Shape) -> Value:
    """A view of the result's shape, in the whole index space."""
    return x.restride(shape, x.strides + (0,) * (len(shape) - x.ndim))


def axes_of(x: Value) -> set[int]:
    return {axis for axis, size in enumerate(x.shape) if size > 1 and x.strides[axis]}


def element_count(x: Value) -> int:
    return math.prod([x.shape[axis] for axis in axes_of(x)])


def forwards(views: Sequence[Value]) -> list[Value]:
    """Turn round each axis that no view walks forwards, which changes no result."""
    views = list(views)
    for axis, size in enumerate(views[0].shape):
        if max(x.strides[axis] for x in views) <= 0:
            views = [x.narrow(axis, size - 1, size, -1) for x in views]
    return views


def is_addressable(x: Value) -> bool:
    axes = axes_of(x)
    sizes, strides = (tuple([each[axis] for axis in axes]) for each in (x.shape, x.strides))
    is_aligned = x.alignment >= x.dtype.itemsize
    return is_aligned and min(strides, default=1) > 0 and not may_overlap_itself(sizes, strides)


def lie_alike(x: Value, other: Value) -> bool:
    axes = axes_of(x) | axes_of(other)
    return x.dtype is other.dtype and all(x.strides[axis] == other.strides[axis] for axis in axes)


def blank_like(x: Value, dtype: DType, axes: set[int]) -> Value:
    """New memory with the given axes, in x's own order."""
    kept = sorted(axes)
    order = memory_order(tuple([x.strides[axis] for axis in kept]))
    blank = x.program.empty(tuple([x.shape[axis] for axis in kept]), dtype, order, x.name)
    strides = dict(zip(kept, blank.strides, strict=True))
    return blank.restride(x.shape, tuple([strides.get(axis, 0) for axis in range(x.ndim)]))


def copy_into(target: Value, source: Value) -> None:
    axes = sorted(axes_of(target))
    target.program.copy(target.permute(axes), source.permute(axes))


def copied(x: Value, dtype: DType, axes: set[int], peers: Sequence[Value]) -> Value:
    """A copy that is written out along `axes`, unless it would dwarf the operation's `peers`."""
    count = math.prod([x.shape[axis] for axis in axes])
    if count > _SMALL_COPY + sum(map(element_count, peers)):
        raise Refused(f"{x.name} would have to be written out as {count:,} elements")
    duplicate = blank_like(x, dtype, axes)
    copy_into(duplicate, x)
    return duplicate


def as_operands(views: Sequence[Value], operators: Sequence[str]) -> list[Operand]:
    """The last view is the result, and the one before may be an addend that lies like it."""

    def place(axis: int) -> tuple[object, ...]:
        strides = [x.strides[axis] for x in reversed(views)]
        return [not stride for stride in strides], [-stride for stride in strides]

    # Axes that every view walks as one become one mode, since the library's are limited.
    order = sorted(range(views[0].ndim), key=place)
    ordered = [x.permute(order) for x in views]
    sizes, strides = collapse(ordered[0].shape, [x.strides for x in ordered])
    operands = []
    needs_filler = not all(map(any, strides))
    for x, steps, operator in zip(views, strides, operators, strict=True):
        # Fastest first, as the library counts.
        found = sorted([(step, sizes[mode], mode + 1) for mode, step in enumerate(steps) if step])
        if needs_filler:  # A mode of extent 1 that all share, so that none has rank 0.
            found.append((found[-1][0] * found[-1][1] if found else 1, 1, len(sizes) + 1))
        steps, extents, modes = zip(*found, strict=True)
        operands.append(Operand(Dense(x.dtype, extents, steps, x.alignment), modes, operator))
    return operands
