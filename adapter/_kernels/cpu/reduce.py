"""Reductions. Inputs have the axes (kept, reduced, row), and results (part, kept, row).

The work for one output is a run of *steps*, and each part takes `part_steps` of them. A row is
never narrower than `lanes`, so its last vector overlaps the one before it and no vector is partial.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from ..._core.dtype import DType, int32
from ..._core.folding import Fold
from ..._core.formula import Formula
from .arrays import Array, Index, Row, Span, Task
from .conversion import convert
from .folds import Folder, Running, State, StateRow, choose, picked, store_state
from .language import I32, I64, Operand, Reg, Variable, integer, lane_numbers, loop, smaller, when
from .maths import evaluate
from .target import READS_AHEAD_ALONE

# The most columns whose states a thread holds at once.
TILE = 2048
_PREFETCH_BYTES = 2048

Inputs = Sequence[Array | Reg]
Reader = Callable[[Span], State]


def reduce_along(
    task: Task,
    kept: list[Reg],
    reduced: list[Reg],
    width: Reg,
    piece: Reg,
    parts: Reg,
    part_steps: Reg,
    count: Reg,
    outs: list[Array],
    inputs: Inputs,
    positions: list[Reg] | None,
    terms: list[Formula],
    finish: Formula | None,
    fold: Fold,
    compute: DType,
    lanes: int,
    is_one_step: bool,
    by_piece: bool,
) -> None:
    """The row is reduced, and a step is one piece of a row.

    `by_piece` takes the same piece of all rows in turn, for an input that lies across them.
    """
    folder = Folder(fold, compute)
    joiner, pieces = folder.widened, (width + piece - 1) // piece

    def steps(part: Reg) -> Iterator[tuple[Index, Reg, Reg]]:
        extents = [pieces, *reduced] if by_piece else [*reduced, pieces]
        for index in _share(task, part, part_steps, extents):
            number, outer = (index[0], index[1:]) if by_piece else (index[-1], index[:-1])
            yield outer, number * piece, smaller((number + 1) * piece, width)

    for part, *index in task.indices(parts, *kept):
        whole = [((0,) * len(reduced), integer(0), width)]
        total = Running(folder.identity(0) if positions else joiner.identity(lanes))
        for outer, start, stop in whole if is_one_step else steps(part):
            rows = _rows(inputs, (*index, *outer))
            if positions:
                first = _dot((*index, *outer), positions)
                _search(folder, total, rows[0], start, stop, lanes, first, positions[-1])
                continue
            read = functools.partial(_read, folder, terms, rows)
            state = _fold_piece(folder, read, start, stop, lanes)
            if not is_one_step:
                total.value = joiner.combine(total.value, joiner.converted(state))
        if positions:
            state = tuple(x.splat(1) for x in total.value)
        elif is_one_step:
            state = folder.narrowed(state, 1)
        else:
            state = folder.converted(joiner.narrowed(total.value, 1))
        _write([out.row(part, *index) for out in outs], Span(0, 1), state, finish, count, compute)


def reduce_across(
    task: Task,
    kept: list[Reg],
    reduced: list[Reg],
    width: Reg,
    depth: Reg,
    parts: Reg,
    part_steps: Reg,
    count: Reg,
    outs: list[Array],
    inputs: Inputs,
    positions: list[Reg] | None,
    terms: list[Formula],
    finish: Formula | None,
    fold: Fold,
    compute: DType,
    lanes: int,
    is_one_step: bool,
    group: int,
) -> None:
    """The row is kept, and a step is `depth` rows, which are folded in registers."""
    folder = Folder(fold, compute)
    joiner = folder.widened

    def fold_rows(outer: Index, first: Operand, end: Reg, column: Reg) -> State:
        span = Span(column * group, lanes * group)
        if positions:
            offset, x = _dot((*outer, first), positions), _rows_of(inputs, outer)
            row, value = _search_rows(folder, x, first, end, span)
            columns = (lane_numbers(lanes, I64) + column) * positions[-1]
            return row.cast("sext", I64) * positions[-2] + columns + offset, value
        state = Running(folder.identity(lanes))
        for row in loop(first, end):
            read = _read(folder, terms, _rows(inputs, (*outer, row)), span, ahead=512)
            members = (picked(read, range(i, span.lanes, group)) for i in range(group))
            state.value = functools.reduce(folder.combine, members, state.value)
        return state.value

    for part, *index, tile in task.indices(parts, *kept, (width + (TILE - 1)) // TILE):
        start, stop = tile * TILE, smaller((tile + 1) * TILE, width)
        targets = [out.row(part, *index) for out in outs]
        if is_one_step:
            for _, column in _columns(start, stop, lanes):
                state = fold_rows(tuple(index), 0, reduced[0], column)
                _write(targets, Span(column, lanes), state, finish, count, compute)
            continue
        totals = StateRow(joiner, TILE)
        for slot, _ in _columns(start, stop, lanes):
            totals.store(slot, joiner.identity(lanes))
        extents = [*reduced[:-1], (reduced[-1] + depth - 1) // depth]
        for *outer, step in _share(task, part, part_steps, extents):
            first, end = step * depth, smaller((step + 1) * depth, reduced[-1])
            for slot, column in _columns(start, stop, lanes):
                state = joiner.converted(fold_rows((*index, *outer), first, end, column))
                totals.store(slot, joiner.combine(totals.load(slot), state))
        for slot, column in _columns(start, stop, lanes):
            state = folder.converted(totals.load(slot))
            _write(targets, Span(column, lanes), state, finish, count, compute)


def _share(task: Task, part: Reg, part_steps: Reg, extents: list[Reg]) -> Iterator[tuple[Reg, ...]]:
    steps = functools.reduce(Reg.__mul__, extents)
    share = Task(part * part_steps, smaller((part + 1) * part_steps, steps), task.worker)
    return share.indices(*extents)


def _columns(start: Reg, stop: Reg, lanes: int) -> Iterator[tuple[Span, Reg]]:
    """Each vector's place among a tile's states, and its first column."""
    for first in loop(start, stop, lanes):
        yield Span(first - start, lanes), smaller(first, stop - lanes)


def _rows(inputs: Inputs, index: Index) -> list[Row | Reg]:
    return [x.row(*index) if isinstance(x, Array) else x for x in inputs]


def _rows_of(inputs: Inputs, outer: Index) -> Array:
    (x,) = inputs
    assert isinstance(x, Array)
    return x.at(*outer)


def _dot(index: Index, strides: list[Reg]) -> Reg:
    return sum((stride * i for i, stride in zip(index, strides, strict=False)), integer(0))


def _read(
    folder: Folder,
    terms: Sequence[Formula],
    rows: Sequence[Row | Reg],
    span: Span,
    ahead: int = _PREFETCH_BYTES,
) -> State:
    for row in rows:
        if isinstance(row, Row) and not READS_AHEAD_ALONE:
            row.prefetch(span, ahead)
    loaded = [x.load(span) if isinstance(x, Row) else x.splat(span.lanes) for x in rows]
    if not terms:
        return folder.converted(loaded)
    operands = [convert(x, folder.compute) for x in loaded]
    return tuple(evaluate(term, operands, folder.compute) for term in terms)


def _fold_piece(folder: Folder, read: Reader, start: Reg, stop: Reg, lanes: int) -> State:
    state, done = Running(folder.identity(lanes)), Variable(start)
    # Four registers of state hide the latency of combining.
    broad = lanes * max(16 // sum(dtype.itemsize for dtype in folder.types), 1)
    if broad > lanes > 1:
        with when(stop - start >= broad):
            several = Running(folder.identity(broad))
            for first in loop(start, stop - (broad - 1), broad):
                several.value = folder.combine(several.value, read(Span(first, broad)))
            state.value = folder.narrowed(several.value, lanes)
            done.value = stop - (stop - start) % broad
    for first in loop(done.value, stop, lanes):
        column = smaller(first, stop - lanes)
        is_new = lane_numbers(lanes) >= (first - column).cast("trunc", I32)
        fresh = choose(is_new, read(Span(column, lanes)), folder.identity(lanes))
        state.value = folder.combine(state.value, fresh)
    return state.value


def _search(
    folder: Folder,
    best: Running,
    row: Row | Reg,
    start: Reg,
    stop: Reg,
    lanes: int,
    first: Reg,
    stride: Reg,
) -> None:
    """Find a piece's extreme value, and look for its position only if it could be the winner."""
    plain = Folder(Fold.MIN if folder.seeks_least else Fold.MAX, folder.compute)
    read = functools.partial(_read, plain, (), [row])
    peak = plain.narrowed(_fold_piece(plain, read, start, stop, lanes), 1)[0].lane(0)
    earliest = first + start * stride
    position, value = best.value
    wins_tie = first + (stop - 1) * stride > position if folder.keeps_last else earliest < position
    with when(folder.beats(peak, value) | (~folder.beats(value, peak) & wins_tie)):
        nearest = Folder(Fold.MAX if folder.keeps_last else Fold.MIN, int32)

        def matches(span: Span) -> State:
            offsets = lane_numbers(span.lanes) + (integer(span.start) - start).cast("trunc", I32)
            differs = folder.beats(peak.splat(span.lanes), read(span)[0])
            return choose(differs, nearest.identity(span.lanes), (offsets,))

        found = nearest.narrowed(_fold_piece(nearest, matches, start, stop, lanes), 1)
        offset = found[0].lane(0).cast("sext", I64)
        winner = read(Span(start + offset, 1))[0].lane(0)  # The peak may be the other zero.
        best.value = folder.combine(best.value, (earliest + offset * stride, winner))


def _search_rows(folder: Folder, x: Array, first: Operand, end: Reg, span: Span) -> State:
    """Each column's winner, and how many rows after `first` it lies."""

    def read(row: Operand) -> State:
        x.row(row).prefetch(span, 512)
        offset = (integer(row) - first).cast("trunc", I32).splat(span.lanes)
        return offset, convert(x.row(row).load(span), folder.compute)

    best = Running(read(first))
    for row in loop(first + 1, end):
        best.value = folder.follow(best.value, read(row))
    return best.value


def _write(
    rows: list[Row], span: Span, state: State, finish: Formula | None, count: Reg, compute: DType
) -> None:
    if finish is not None:
        first, *rest = state
        operands = [first, convert(count, compute).splat(span.lanes), *rest]
        state = (evaluate(finish, operands, compute), *rest)
    store_state(rows, span, state)
