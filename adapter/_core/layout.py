"""Everything about a tensor except its address, and arithmetic on shapes and strides."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from .device import Device
from .dtype import DType

Shape = tuple[int, ...]
MAX_RANK = 64
MAX_BYTES = 1 << 62
# That one call takes or returns.
MAX_TENSORS = 1 << 20


class Size(tuple[int, ...]):
    """A tensor's shape: a tuple of ints."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)


class Layout:
    """What a plan may depend on. It hashes by identity, which makes plan keys cheap.

    Get one from `intern_layout`. Equal layouts are nearly always one object; when they are not,
    the cost is one more plan.
    """

    __slots__ = ("alignment", "device", "dtype", "fake", "shape", "strides", "writable")

    def __init__(
        self,
        dtype: DType,
        shape: Shape,
        strides: Shape,
        alignment: int,
        device: Device,
        writable: bool,
        fake: bool = False,
    ) -> None:
        # True equals 1, so a layout that kept it would be handed to all who ask for a size of 1.
        if bool in map(type, (*shape, *strides)):
            shape, strides = tuple(map(int, shape)), tuple(map(int, strides))
        self.dtype = dtype
        self.shape = Size(shape)
        self.strides = strides
        self.alignment = alignment
        self.device = device
        self.writable = writable
        self.fake = fake


intern_layout = functools.lru_cache(maxsize=16384)(Layout)


def alignment_of(address: int, limit: int) -> int:
    """The largest power of two, up to `limit`, that divides `address`."""
    address |= limit
    return address & -address


def check_shape(shape: Shape, dtype: DType) -> None:
    if len(shape) > MAX_RANK:
        raise ValueError(f"shape has {len(shape)} axes; the limit is {MAX_RANK}")
    if shape and min(shape) < 0:
        raise ValueError(f"shape {shape} has a negative size")
    if math.prod(filter(None, shape)) * dtype.itemsize > MAX_BYTES:
        raise ValueError(f"shape {shape} is too large to address")


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Strides without gaps. `order` lists the axes from slowest to fastest; row-major if None."""
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis] or 1
    return tuple(strides)


def is_dense(shape: Shape, strides: Shape) -> bool:
    """Whether the layout is row-major. An axis of length 1 may have any stride."""
    step = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size != 1 and stride != step:
            return 0 in shape
        step *= size
    return True


def memory_order(strides: Shape) -> list[int]:
    """The axes from slowest to fastest."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def byte_count(count: int, dtype: DType) -> int:
    """The bytes that hold `count` values, packed if the dtype is."""
    return (count * dtype._bits + 7) // 8


def byte_span(shape: Shape, strides: Shape, dtype: DType) -> tuple[int, int]:
    """The first byte and the end of a non-empty view, measured from its first element."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    first, last = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
    return first * dtype._bits // 8, byte_count(last + 1, dtype)


def may_overlap_itself(shape: Shape, strides: Shape) -> bool:
    """False only if all elements are distinct. Slicing and permuting never make it true."""
    reach = 0
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride <= reach:
            return 0 not in shape
        reach += stride * (size - 1)
    return False


def broadcast_shapes(first: Shape, second: Shape) -> Shape | None:
    if first == second:
        return first
    missing = len(first) - len(second)
    pairs = list(zip((1,) * -missing + first, (1,) * missing + second, strict=True))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        return None
    return tuple(b if a == 1 else a for a, b in pairs)


def reshaped_strides(shape: Shape, strides: Shape, target: Shape) -> Shape | None:
    """Strides that show the same elements in the shape `target`, or None if there are none."""
    if is_dense(shape, strides):
        return dense_strides(target)
    run_sizes, (run_strides,) = collapse(shape, [strides])
    runs = list(zip(run_sizes, run_strides, strict=True))
    left, step = 1, 1
    result = []
    for size in reversed(target):
        if left == 1 and runs:
            left, step = runs.pop()
        if left % size:
            return None
        result.append(step)
        left, step = left // size, step * size
    return tuple(reversed(result))


def collapse(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Drop axes of length 1 and merge neighbours that every operand walks as one.

    At least one axis remains.
    """
    sizes: list[int] = []
    columns: list[Shape] = []
    for size, column in zip(shape, zip(*strides, strict=True), strict=False):
        if size == 1:
            continue
        if columns and columns[-1] == tuple([stride * size for stride in column]):
            sizes[-1] *= size
            columns[-1] = column
        else:
            sizes.append(size)
            columns.append(column)
    if not sizes:
        return (1,), [(0,)] * len(strides)
    return tuple(sizes), list(zip(*columns, strict=True))


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def next_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()
