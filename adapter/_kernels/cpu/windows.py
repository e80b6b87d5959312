"""Unfolding and folding. `_core/windows.py` has the shapes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._core.arguments import Access
from ..._core.dtype import compute_type, int64
from ..._core.formula import Formula
from .arrays import Array, Row, Span, Task, every_other, spans
from .conversion import convert, decode, memory_type
from .language import (
    Operand,
    Reg,
    Variable,
    constant,
    either,
    fma,
    integer,
    intrinsic,
    larger,
    loop,
    select,
    smaller,
    stack_bytes,
    when,
)
from .maths import evaluate
from .matmul import count_blocks
from .target import HAS_AVX512, LANES

# An item of work is this many rows, and in a fold or a sampling this many columns.
ROWS, COLUMNS = 16, 256
_ROWS_AHEAD = 4
_FAR = 2.0**60


class Window(NamedTuple):
    size: Reg
    stride: Reg
    dilation: Reg
    before: Reg
    after: Reg

    def position(self, place: Operand, tap: Operand) -> Reg:
        return self.stride * place + self.dilation * tap - self.before


def as_windows(words: list[list[Reg]]) -> list[Window]:
    return [Window(*each) for each in words]


def block(number: Reg, size: int, extent: Reg) -> tuple[Reg, Reg]:
    return number * size, smaller((number + 1) * size, extent)


def _is_within(position: Reg, extent: Reg) -> Reg:
    return (position >= 0) & (position < extent)


def unfold(
    task: Task,
    extents: list[Reg],
    places: list[Reg],
    space: list[Reg],
    out: Array,
    x: Array,
    words: list[list[Reg]],
    filler: Reg,
) -> None:
    """`extents` run up to the first axis of places, and `places` are the other two."""
    deep, down, across = as_windows(words)
    height, width = places
    fill = convert(filler, compute_type(out.dtype))
    # Runs that skip rows defeat the hardware prefetcher.
    ahead = down.stride * x.strides[3] * (_ROWS_AHEAD * x.dtype.itemsize)
    for *index, rows in task.indices(*extents, count_blocks(height, ROWS)):
        n, c, *taps, place = index
        z, left = deep.position(place, taps[0]), across.position(0, taps[2])
        first, stop = (
            smaller(count_blocks(larger(edge - left, 0), across.stride), width)
            for edge in (integer(0), space[2])
        )
        for row in loop(*block(rows, ROWS, height)):
            y, target = down.position(row, taps[1]), out.row(*index, row)
            end = select(_is_within(z, space[0]) & _is_within(y, space[1]), stop, first)
            for start, limit in ((0, first), (end, width)):
                for column in loop(start, limit):
                    target.set(column, fill)
            source = x.row(n, c, z, y).skip(left + first * across.stride)
            _copy_run(target.skip(first), source, across.stride, end - first, ahead)


def _copy_run(target: Row, source: Row, step: Reg, count: Reg, bytes_ahead: Reg) -> None:
    """target[i] = source[i * step]. The last vector overlaps the one before it."""
    is_vectorised = source.access is Access.DENSE
    for in_vectors in either((count >= LANES) & (step <= 2)) if is_vectorised else [False]:
        if not in_vectors:
            for i in loop(0, count):
                target.set(i, source.get(i * step))
            continue
        for is_dense in either(step.equals(1)):
            for i in loop(0, count, LANES):
                start = smaller(i, count - LANES)
                source.prefetch(Span(start * step, LANES), bytes_ahead)
                if is_dense:
                    values = source.load(Span(start, LANES))
                else:
                    raw = every_other(source.address(2 * start), source.dtype, LANES)
                    values = decode(raw, source.dtype)
                target.store(Span(start, LANES), values)


def sample(
    task: Task,
    extents: list[Reg],
    width: Reg,
    channels: Reg,
    space: list[Reg],
    out: Array,
    x: Array,
    words: list[list[Reg]],
    offsets: list[Array | None],
    mask: Array | None,
) -> None:
    """The corners of a block of places are found once, and serve all of a group's channels."""
    windows, strides = as_windows(words), [*x.strides[3:], x.first.stride]
    corners = 2 ** sum(offset is not None for offset in offsets)
    distances = Row(stack_bytes(8 * corners * COLUMNS), int64)
    shares = Row(stack_bytes(8 * corners * COLUMNS), out.dtype)
    for *index, columns in task.indices(*extents, count_blocks(width, COLUMNS)):
        (n, group), taps, (first, stop) = index[:2], index[2:5], block(columns, COLUMNS, width)
        for column in loop(first, stop):
            sides = [
                _neighbours(window.position(place, tap), offset and offset.row(*index).get(column))
                for window, place, tap, offset in zip(
                    windows, [*index[5:], column], taps, offsets, strict=True
                )
            ]
            for number, corner in enumerate(itertools.product(*sides)):
                share, distance = constant(1, memory_type(out.dtype)), integer(0)
                for (position, part), extent, stride in zip(corner, space, strides, strict=True):
                    share = select(_is_within(position, extent), share * part, 0)
                    distance += position * stride
                slot = (column - first) * corners + number
                shares.set(slot, share)
                distances.set(slot, distance)
        for channel in loop(0, channels):
            plane, target = x.row(n, group, channel), out.row(n, group, channel, *index[2:])
            for column in loop(first, stop):
                total = Variable(constant(0, memory_type(out.dtype)))
                for number in range(corners):
                    slot = (column - first) * corners + number
                    with when(~shares.get(slot).equals(0)):
                        value = plane.moved(distances.get(slot)).get(0)
                        total.value = fma(shares.get(slot), value, total.value)
                target.set(column, total.value * (mask.row(*index).get(column) if mask else 1))


def _neighbours(position: Reg, offset: Reg | None) -> Sequence[tuple[Reg, Operand]]:
    """The elements around a moved tap, and the share of each."""
    if offset is None:
        return [(position, 1)]
    offset = select(abs(offset) > _FAR, _FAR, offset)
    whole = intrinsic("floor", offset)
    low = position + convert(whole, int64)
    return [(low, 1 - (offset - whole)), (low + 1, offset - whole)]


def fold(
    task: Task,
    extents: list[Reg],
    space: list[Reg],
    places: list[Reg],
    out: Array,
    columns: Array,
    words: list[list[Reg]],
    weight: Array | None,
    bias: Array | None,
    epilogue: Formula,
) -> None:
    """An item is a block of results that lie a stride apart, so each tap adds dense runs to it.

    `extents` are those of `out` up to its last two axes, then the blocks and phases of these.
    """
    deep, down, across = as_windows(words)
    compute = compute_type(columns.dtype)
    sums = Array(Row(stack_bytes(compute.itemsize * ROWS * COLUMNS), compute), [COLUMNS])
    for n, g, c, z, row_block, column_block, row_phase, column_phase in task.indices(*extents):
        top, height = _phase_block(down, row_block, ROWS, row_phase, space[0])
        left, width = _phase_block(across, column_block, COLUMNS, column_phase, space[1])
        for row in loop(0, height):
            for column in loop(0, width, LANES):
                sums.row(row).store(Span(column, LANES), constant(0, memory_type(compute), LANES))
        for tap_z, place_z, _, _ in _taps_at(deep, z, 1, places[0]):
            for tap_y, place_y, *rows in _taps_at(down, top, height, places[1]):
                for tap_x, place_x, first, stop in _taps_at(across, left, width, places[2]):
                    factor = weight.row(g, c, tap_z, tap_y).get(tap_x) if weight else None
                    plane = columns.at(n, g, c, tap_z, tap_y, tap_x, place_z)
                    for row in loop(*rows):
                        source = plane.row(place_y + row).skip(place_x + first)
                        _add_run(sums.row(row).skip(first), source, factor, stop - first)
        for row in loop(0, height):
            target = out.row(n, g, c, z, top + row * down.stride).skip(left)
            target = target._replace(access=Access.STRIDED, stride=across.stride * target.stride)
            for span in spans(0, width, LANES):
                totals = sums.row(row).load(Span(span.start, LANES))
                totals = totals + bias.row(g).get(c) if bias else totals
                target.store(span, evaluate(epilogue, [totals], compute))


def _phase_block(
    window: Window, number: Reg, size: int, phase: Reg, extent: Reg
) -> tuple[Reg, Reg]:
    """The first position of a block, and how many it has."""
    start = number * size * window.stride + phase
    return start, smaller(count_blocks(larger(extent - start, 0), window.stride), size)


def _taps_at(
    window: Window, start: Reg, count: Operand, places: Reg
) -> Iterator[tuple[Reg, Reg, Reg, Reg]]:
    """The taps that meet `count` positions a stride apart.

    With each come its place at `start`, and the range of those positions for which places exist.
    """
    # Trying every tap would make a long or widely strided kernel quadratic.
    lowest = larger(start - window.position(places - 1, 0), 0)
    highest = larger(start - window.position(1 - integer(count), 0), 0)
    is_plain = window.dilation.equals(1)
    begin = select(is_plain, larger(highest % window.stride, lowest), lowest // window.dilation)
    end = smaller(highest // window.dilation + 1, window.size)
    for tap in loop(begin, end, select(is_plain, window.stride, 1)):
        distance = start - window.position(0, tap)
        steps = abs(distance) // window.stride
        place = select(distance < 0, -steps, steps)
        first, stop = larger(-place, 0), smaller(places - place, count)
        with when((place * window.stride).equals(distance) & (first < stop)):
            yield tap, place, first, stop


def _add_run(sums: Row, source: Row, factor: Reg | None, count: Reg) -> None:
    def added(total: Reg, term: Reg) -> Reg:
        return total + term if factor is None else fma(factor, term, total)

    if HAS_AVX512 and source.access is Access.DENSE:
        for span in spans(0, count, LANES):
            sums.store(span, added(sums.load(span), source.load(span)))
        return
    whole = count - count % LANES
    for start in loop(0, whole, LANES):
        span = Span(start, LANES)
        sums.store(span, added(sums.load(span), source.load(span)))
    for i in loop(whole, count):
        sums.set(i, added(sums.get(i), source.get(i)))
