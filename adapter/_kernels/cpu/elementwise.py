"""Maps, and the check of indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..._core.arguments import Access
from ..._core.dtype import DType, int64
from ..._core.formula import Formula
from ..._core.primitives import Chain
from .arrays import Array, Index, Row, Span, Task, spans
from .conversion import convert, decode, encode
from .language import (
    I64,
    Operand,
    Reg,
    any_lane,
    lane_numbers,
    leave,
    loop,
    select,
    shuffle,
    smaller,
    when,
)
from .maths import evaluate
from .target import LANES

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
    for index, start, stop in pieces(task, rows, width):
        sources = [x.row(*index) if isinstance(x, Array) else x for x in inputs]
        map_run(out.row(*index), sources, start, stop, formula, compute)


def map_run(
    target: Row,
    sources: Sequence[Row | Reg | None],
    start: Operand,
    stop: Reg,
    formula: Formula,
    compute: DType,
) -> None:
    sources = _hoisted(sources)
    for span in spans(start, stop):
        operands = [convert(_read(source, span), compute) for source in sources]
        target.store(span, evaluate(formula, operands, compute))


def map_complex(
    task: Task,
    rows: list[Reg],
    width: Reg,
    out: Array,
    inputs: list[Array | Reg],
    formulas: list[Formula],
    compute: DType,
) -> None:
    """`out` has dense rows of twice the width, in which the results of the formulas alternate."""
    for index, start, stop in pieces(task, rows, width):
        sources = _hoisted([x.row(*index) if isinstance(x, Array) else x for x in inputs])
        for span in spans(start, stop, LANES):
            operands = [convert(_read(source, span), compute) for source in sources]
            real, imag = (evaluate(formula, operands, compute) for formula in formulas)
            pairs = shuffle(real, imag, [i // 2 + i % 2 * LANES for i in range(2 * LANES)])
            live = None if span.live is None else 2 * span.live
            out.row(*index).store(Span(2 * span.start, 2 * LANES, live), pairs)


def map_chain(
    task: Task, rows: list[Reg], width: Reg, out: Array, inputs: list[Array | Reg], chain: Chain
) -> None:
    for index, start, stop in pieces(task, rows, width):
        target = out.row(*index)
        sources = _hoisted([x.row(*index) if isinstance(x, Array) else x for x in inputs])
        for span in spans(start, stop):
            values = [_read(source, span) for source in sources]
            for formula, positions, compute, dtype in chain:
                operands = [convert(values[position], compute) for position in positions]
                result = evaluate(formula, operands, compute)
                values.append(decode(encode(result, dtype), dtype))
            target.store(span, result)


def find_bad_index(
    task: Task, rows: list[Reg], width: Reg, indices: Array, low: Reg, end: Reg
) -> None:
    """Return the first index that is out of range, xor `low`, so that 0 means none."""
    for index in task.indices(*rows):
        row = indices.row(*index)
        for span in spans(0, width):
            values = span.or_else(convert(row.load(span), int64), low)
            with when(any_lane((values < low) | (values >= end))):
                for position in loop(span.start, width):
                    value = convert(row.get(position), int64)
                    with when((value < low) | (value >= end)):
                        leave(value ^ low)


def looked_up(lookup: list[Any], index: Index) -> Reg:
    """How many elements away the entry for this row lies. `find_bad_index` has run before."""
    indices, size, stride, _ = lookup
    value = convert(indices.row(*index).get(0), int64)
    offset: Reg = select(value < 0, value + size, value) * stride
    return offset


def pieces(task: Task, rows: list[Reg], width: Reg) -> Iterator[tuple[Index, Reg, Reg]]:
    for *index, piece in task.indices(*rows, (width + (PIECE - 1)) // PIECE):
        yield tuple(index), piece * PIECE, smaller((piece + 1) * PIECE, width)


def _hoisted(sources: Sequence[Row | Reg | None]) -> list[Row | Reg | None]:
    """With a repeated element read once, LLVM also does once what depends only on such."""
    return [x.get(0) if isinstance(x, Row) and x.access is Access.BROADCAST else x for x in sources]


def _read(source: Any, span: Span) -> Reg:
    if source is None:
        return lane_numbers(span.lanes, I64) + span.start
    if isinstance(source, Reg):
        return source.splat(span.lanes)
    source.prefetch(span, PREFETCH_BYTES)
    loaded: Reg = source.load_near(span)
    return loaded
