"""Scans. A long axis is cut into parts, and `carries` has the state at the end of each part."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..._core.dtype import DType
from ..._core.folding import Fold
from .arrays import Array, Row, Span, Task
from .folds import Folder, Running, State, StateRow, picked, store_state
from .language import I64, Operand, Reg, lane_numbers, loop, shuffle, smaller, when

TILE = 1024
_PREFETCH_BYTES = 1024


def scan_along(
    task: Task,
    kept: list[Reg],
    length: Reg,
    part_length: Reg,
    outs: list[Array],
    inputs: list[Array],
    carries: list[Array],
    fold: Fold,
    compute: DType,
    lanes: int,
) -> None:
    """Arrays have the axes (kept, scanned)."""
    folder = Folder(fold, compute)
    for *index, part in task.indices(*kept, (length + part_length - 1) // part_length):
        sources, targets = ([x.row(*index) for x in arrays] for arrays in (inputs, outs))
        carry = Running(folder.identity(lanes))
        if carries:
            with when(part > 0):
                carry.value = tuple(x.row(*index).get(part - 1).splat(lanes) for x in carries)
        for span in _spans(part * part_length, smaller((part + 1) * part_length, length), lanes):
            positions = lane_numbers(span.lanes, I64) + span.start
            own = _scan_lanes(folder, _read(folder, sources, span, positions))
            before = carry.value
            store_state(targets, span, folder.combine(picked(before, range(span.lanes)), own))
            carry.value = folder.combine(before, picked(own, [span.lanes - 1] * lanes))


def scan_across(
    task: Task,
    kept: list[Reg],
    length: Reg,
    part_length: Reg,
    width: Reg,
    outs: list[Array],
    inputs: list[Array],
    carries: list[Array],
    fold: Fold,
    compute: DType,
    lanes: int,
) -> None:
    """Arrays have the axes (kept, scanned, row)."""
    folder = Folder(fold, compute)
    states = StateRow(folder, TILE)
    parts, tiles = (length + part_length - 1) // part_length, (width + (TILE - 1)) // TILE
    for *index, part, tile in task.indices(*kept, parts, tiles):
        start = tile * TILE
        columns = smaller(width - start, TILE)
        for column in loop(0, columns, lanes):
            states.store(Span(column, lanes), folder.identity(lanes))
        if carries:
            with when(part > 0):
                ends = [x.row(*index, part - 1).skip(start) for x in carries]
                for span in _spans(0, columns, lanes):
                    states.store(span, tuple(end.load(span) for end in ends))
        for row in loop(part * part_length, smaller((part + 1) * part_length, length)):
            sources = [x.row(*index, row).skip(start) for x in inputs]
            targets = [out.row(*index, row).skip(start) for out in outs]
            for span in _spans(0, columns, lanes):
                for x, source in zip(inputs, sources, strict=True):
                    source.prefetch(span, x.strides[-1] * x.dtype.itemsize)
                own = _read(folder, sources, span, row.splat(span.lanes))
                state = folder.combine(states.load(span), own)
                states.store(span, state)
                store_state(targets, span, state)


def _spans(start: Operand, stop: Reg, lanes: int) -> Iterator[Span]:
    """Whole vectors, and then single elements."""
    whole_end = stop - (stop - start) % lanes
    for first in loop(start, whole_end, lanes):
        yield Span(first, lanes)
    if lanes > 1:
        for first in loop(whole_end, stop):
            yield Span(first, 1)


def _read(folder: Folder, rows: Sequence[Row], span: Span, positions: Reg) -> State:
    for row in rows:
        row.prefetch(span, _PREFETCH_BYTES)
    loaded = [row.load(span) for row in rows]
    return folder.converted(loaded if len(loaded) == folder.fold.size else [positions, *loaded])


def _scan_lanes(folder: Folder, state: State) -> State:
    lanes, distance = state[0].lanes, 1
    while distance < lanes:
        # The upper half of each block of lanes takes in the last lane of its lower half.
        picks = [(i & -distance) - 1 if i & distance else lanes + i for i in range(lanes)]
        pairs = zip(state, folder.identity(lanes), strict=True)
        state = folder.combine(tuple(shuffle(x, nothing, picks) for x, nothing in pairs), state)
        distance *= 2
    return state
