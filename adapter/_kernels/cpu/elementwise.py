"""Maps, and copies through an index."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._core.dtype import DType, int64
from ..._core.formula import Formula
from ..._core.primitives import Chain
from .arrays import Array, Index, Span, Task, spans
from .conversion import convert, decode, encode
from .language import I64, Reg, lane_numbers, leave, select, smaller, when
from .maths import evaluate

# Long rows are cut into pieces of this many elements, so that threads can share one row.
PIECE = 4096
PREFETCH_BYTES = 1024


def map_elements(
    task: Task,
    rows: list[Reg],
    width: Reg,
    out: Array,
    inputs: list[Array | Reg | None],
    formula: Formula,
    compute: DType,
) -> None:
    """An input is an array, a scalar, or None for the position in the row."""
    for index, start, stop in _pieces(task, rows, width):
        target = out.row(*index)
        sources = [x.row(*index) if isinstance(x, Array) else x for x in inputs]
        for span in spans(start, stop):
            operands = [convert(_read(source, span), compute) for source in sources]
            target.store(span, evaluate(formula, operands, compute))


def map_chain(
    task: Task, rows: list[Reg], width: Reg, out: Array, inputs: list[Array | Reg], chain: Chain
) -> None:
    for index, start, stop in _pieces(task, rows, width):
        target = out.row(*index)
        sources = [x.row(*index) if isinstance(x, Array) else x for x in inputs]
        for span in spans(start, stop):
            values = [_read(source, span) for source in sources]
            for formula, positions, compute, dtype in chain:
                operands = [convert(values[position], compute) for position in positions]
                result = evaluate(formula, operands, compute)
                values.append(decode(encode(result, dtype), dtype))
            target.store(span, result)


def gather(
    task: Task, rows: list[Reg], width: Reg, out: Array, source: Array, lookup: list[Any]
) -> None:
    for index, start, stop in _pieces(task, rows, width):
        target, found = out.row(*index), source.row(*index).moved(looked_up(lookup, index))
        for span in spans(start, stop):
            target.store(span, found.load(span))


def scatter(
    task: Task, rows: list[Reg], width: Reg, out: Array, source: Array, lookup: list[Any]
) -> None:
    for index, start, stop in _pieces(task, rows, width):
        target, found = out.row(*index).moved(looked_up(lookup, index)), source.row(*index)
        for span in spans(start, stop):
            target.store(span, found.load(span))


def find_bad_index(task: Task, extents: list[Reg], indices: Array, low: Reg, end: Reg) -> None:
    """Return the first index that is out of range. Zero is always in range, so it means none."""
    for index in task.indices(*extents):
        value = convert(indices.row(*index).get(0), int64)
        with when((value < low) | (value >= end)):
            leave(value)


def looked_up(lookup: list[Any], index: Index) -> Reg:
    """How many elements away the entry for this row lies. `find_bad_index` has run before."""
    indices, size, stride, _ = lookup
    value = convert(indices.row(*index).get(0), int64)
    offset: Reg = select(value < 0, value + size, value) * stride
    return offset


def _pieces(task: Task, rows: list[Reg], width: Reg) -> Iterator[tuple[Index, Reg, Reg]]:
    for *index, piece in task.indices(*rows, (width + (PIECE - 1)) // PIECE):
        yield tuple(index), piece * PIECE, smaller((piece + 1) * PIECE, width)


def _read(source: Any, span: Span) -> Reg:
    if source is None:
        return lane_numbers(span.lanes, I64) + span.start
    if isinstance(source, Reg):
        return source.splat(span.lanes)
    source.prefetch(span, PREFETCH_BYTES)
    loaded: Reg = source.load(span)
    return loaded
