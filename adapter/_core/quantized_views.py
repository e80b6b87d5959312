"""A QTensor's parts as a Quantized, and the parts of one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from .layout import Shape, ceil_div
from .quantized import BLOCKS, Quantized
from .schemes import Format, row_bytes
from .value import Value

# The start and the length along each axis.
Tile = Sequence[tuple[int, int]]


def as_quantized(format: Format, codes: Value, *factors: Value) -> Quantized:
    """It has the format's shape, except that () becomes (1,). `as_matrices` adds missing axes."""
    if format.is_flattened:
        matrix = as_quantized(format._replace(shape=format.rows_shape), codes, *factors)
        return matrix._replace(flattened_from=format.shape)
    shape, axis, block_size = format.shape or (1,), format.axis, format.block_size
    codes = codes.as_bits() if format.shape else codes.as_bits().unsqueeze(0)
    if not factors:
        return Quantized(format.encoding, format.width, codes)
    last, values_per_scale, rows_per_scale = len(shape) - 1, 1, 1
    if axis is None or not block_size:
        values_per_scale = 1 if axis == last else max(format.width, 1)
        wanted = (*shape[:-1], ceil_div(format.width, values_per_scale))
        factors = tuple(along_axis(x, format).broadcast(wanted) for x in factors)
    else:
        block_size = min(block_size, max(shape[axis], 1))
        if axis == last:
            values_per_scale = block_size
        elif axis == last - 1:
            rows_per_scale = block_size
        else:
            factors = tuple(_repeated(x, axis, block_size, shape[axis]) for x in factors)
    scales, zero_points = (*factors, None)[:2]
    sharing = (values_per_scale, rows_per_scale)
    return Quantized(format.encoding, format.width, codes, scales, zero_points, *sharing)


def along_axis(factors: Value, format: Format) -> Value:
    """The scales or zero points of a format without blocks, so that they broadcast to its shape."""
    after = 0 if format.axis is None else len(format.shape) - 1 - format.axis
    return factors.reshape(factors.shape + (1,) * after)


def _repeated(x: Value, axis: int, times: int, length: int) -> Value:
    """Each entry along the axis so many times over, cut to `length`."""
    before, count, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = x.unsqueeze(axis + 1).broadcast((*before, count, times, *after))
    return spread.reshape((*before, count * times, *after)).narrow(axis, 0, length)


def as_matrices(x: Quantized, rank: int = 2) -> Quantized:
    """With leading axes of length 1, up to `rank` axes."""
    while len(x.shape) < rank:
        x = _with_parts(x, x.codes.unsqueeze(0), lambda factor: factor.unsqueeze(0))
    return x


def granules(x: Quantized) -> Shape:
    """For each axis of matrices, the multiple at which a part of it may start."""
    if block := BLOCKS.get(x.encoding):
        values = block.values
    else:
        values = 1 if x.values_per_scale >= x.width else x.values_per_scale
        values = math.lcm(values, 2 // row_bytes(x.encoding, 2))
    return (*[1] * (len(x.shape) - 2), x.rows_per_scale, values)


def narrow(x: Quantized, axis: int, start: int, length: int) -> Quantized:
    """A part of matrices, which starts at a multiple of the axis's granule."""
    rank = len(x.shape)
    shared = {rank - 1: x.values_per_scale, rank - 2: x.rows_per_scale}.get(axis, 1)
    if axis == rank - 1:
        codes = x.codes.narrow(axis, row_bytes(x.encoding, start), row_bytes(x.encoding, length))
        x = x._replace(width=length)
    else:
        codes = x.codes.narrow(axis, start, length)
    span = (start // shared, ceil_div(length, shared))
    return _with_parts(x, codes, lambda factor: factor.narrow(axis, *span))


def tiles(shape: Shape, steps: Shape, limit: int) -> Iterator[Tile]:
    """Cover a shape with tiles whose sides are multiples of `steps`. The first is the largest.

    Later axes are cut last. A tile has more than `limit` elements only if the steps force that.
    """
    sides = [max(min(step, size), 1) for size, step in zip(shape, steps, strict=True)]
    for axis in reversed(range(len(shape))):
        sides[axis] *= max(limit // math.prod(sides), 1)
        sides[axis] = min(sides[axis], max(shape[axis], 1))
    return itertools.product(
        *(
            [(start, min(side, size - start)) for start in range(0, max(size, 1), side)]
            for size, side in zip(shape, sides, strict=True)
        )
    )


def _with_parts(x: Quantized, codes: Value, change: Callable[[Value], Value]) -> Quantized:
    scales, zero_points = (factor and change(factor) for factor in (x.scales, x.zero_points))
    return x._replace(codes=codes, scales=scales, zero_points=zero_points)
