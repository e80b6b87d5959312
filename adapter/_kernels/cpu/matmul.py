"""Matrix products. Weights are widened to float32 in registers or small panels, never whole.

In a gated product, `up` is the matrix, the bias and the residual of the epilogue's second operand.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from ..._core import dtype as dtypes
from ..._core.formula import Formula
from .arrays import Array, Span, Task, float_matrix, spans, stack_matrix
from .language import (
    F32,
    Operand,
    Reg,
    Variable,
    constant,
    fma,
    integer,
    loop,
    select,
    smaller,
)
from .maths import evaluate, lane_sum, lane_sums
from .target import LANES, MULTIPLIES_PAIRS, TILE_ROWS, WIDE
from .tile import (
    ROWS_AHEAD,
    UNROLL,
    Scales,
    Upcoming,
    add_tiles,
    copy_rows,
    has_tiny,
    locate_transposed,
    pack_rows,
    pack_transposed,
)

FEW_ROWS = 12
# The most of those that `matmul_dot` has registers for.
MOST_AT_ONCE = 4 if TILE_ROWS == 12 else 3
MAX_COLUMNS = 512
DEPTH_BLOCK = 256
# One cache line more, so that the rows of a tile fall into different cache sets.
LEFT_STRIDE = DEPTH_BLOCK + 16
_STREAMS = 4
_PREFETCH_BYTES = 512

Up = list[Array | None] | None


class Half(NamedTuple):
    """What makes one operand of the epilogue, and the block of its sums."""

    matrix: Array
    addends: list[Array]
    sums: Array


class Packing(NamedTuple):
    """How panels are made, as by `pack_transposed`, and a dtype that holds their numbers."""

    pack: Callable[..., Scales | None]
    locate: Callable[..., Upcoming | None] = lambda *_: None
    holds: dtypes.DType | None = None


def matmul_dot(
    task: Task,
    batch: list[Reg],
    sizes: list[Reg],
    out: Array,
    a: Array,
    weight: Array,
    bias: Array | None,
    epilogue: Formula,
    block_columns: Reg,
    rows_at_once: int,
    residual: Array | None = None,
    up: Up = None,
) -> None:
    """Few rows by a weight `[N, K]`, at the speed of memory.

    Four far-apart weight rows are read at once: adjacent ones defeat the hardware prefetcher.
    """
    rows, columns, depth = sizes
    halves = _halves([weight, bias, residual], up, _few_sums)
    lanes, each = WIDE if rows_at_once == 1 else LANES, _STREAMS // len(halves)
    pace = count_blocks(integer(lanes), count_blocks(rows, rows_at_once))
    for *index, block in task.indices(*batch, count_blocks(columns, block_columns)):
        first = block * block_columns
        count = smaller(block_columns, columns - first)
        apart = count_blocks(count, each)
        for step in loop(0, apart):
            places = [smaller(step + stream * apart, count - 1) for stream in range(each)]
            chosen = [(half, column) for half in halves for column in places]
            streams = [half.matrix.row(*index, first + column) for half, column in chosen]
            fetched = Variable(0)
            for top in loop(0, rows, rows_at_once):
                taken = [smaller(top + i, rows - 1) for i in range(rows_at_once)]
                dots = [[Variable(constant(0, F32, lanes)) for _ in streams] for _ in taken]
                for span in spans(0, depth, lanes):
                    lefts = [a.row(*index, row).load(span) for row in taken]
                    for j, stream in enumerate(streams):
                        if rows_at_once == 1:
                            stream.prefetch(span, _PREFETCH_BYTES)
                        else:  # The passes over a row share out the fetching of the next one.
                            coming = stream.moved(integer(chosen[j][0].matrix.strides[-1]))
                            coming.prefetch(Span(fetched.value, lanes), 0)
                        right = stream.load(span)
                        for left, totals in zip(lefts, dots, strict=True):
                            totals[j].value = fma(left, right, totals[j].value)
                    fetched.value += pace
                found = _sums_of_lanes([total.value for totals in dots for total in totals])
                for (row, (half, column)), total in zip(product(taken, chosen), found, strict=True):
                    half.sums.row(row).set(column, total)
        finish_block(halves, out, index, epilogue, 0, rows, first, count)


def _sums_of_lanes(vectors: list[Reg]) -> Iterator[Reg]:
    """Many vectors share their shuffles."""
    if vectors[0].lanes > LANES:
        yield from map(lane_sum, vectors)
        return
    for first in range(0, len(vectors), LANES):
        group = vectors[first : first + LANES]
        joined = lane_sums(group + group[-1:] * (LANES - len(group)))
        yield from map(joined.lane, range(len(group)))


def matmul_accumulate(
    task: Task,
    batch: list[Reg],
    sizes: list[Reg],
    out: Array,
    a: Array,
    b: Array,
    bias: Array | None,
    epilogue: Formula,
    block_columns: Reg,
    residual: Array | None = None,
    up: Up = None,
) -> None:
    """Few rows by a matrix `[K, N]`: each result row is a weighted sum of its rows."""
    rows, columns, depth = sizes
    halves = _halves([b, bias, residual], up, _few_sums)
    for *index, block in task.indices(*batch, count_blocks(columns, block_columns)):
        first = block * block_columns
        count = smaller(block_columns, columns - first)
        for half in halves:
            _accumulate(half.sums, a.at(*index), half.matrix.at(*index), rows, depth, first, count)
        finish_block(halves, out, index, epilogue, 0, rows, first, count)


def _accumulate(
    sums: Array, a: Array, b: Array, rows: Reg, depth: Reg, first: Reg, count: Reg
) -> None:
    _clear_rows(sums, 0, rows, count)
    whole = depth - depth % _STREAMS
    for start, stop, together in ((0, whole, _STREAMS), (whole, depth, 1)):
        for k in loop(start, stop, together):
            sources = [b.row(k + i).skip(first) for i in range(together)]
            for row in loop(0, rows):
                factors = [a.row(row).get(k + i) for i in range(together)]
                for span in spans(0, count):
                    total = sums.row(row).load(Span(span.start))
                    for factor, source in zip(factors, sources, strict=True):
                        source.prefetch(span, b.strides[-1] * (together * b.dtype.itemsize))
                        total = fma(factor, source.load(span), total)
                    sums.row(row).store(Span(span.start), total)


def matmul_blocked(
    task: Task,
    batch: list[Reg],
    sizes: list[Reg],
    out: Array,
    a: Array,
    b: Array,
    bias: Array | None,
    epilogue: Formula,
    block_columns: Reg,
    block_rows: Reg,
    scratch: Array,
    b_is_transposed: bool,
    residual: Array | None = None,
    up: Up = None,
    packing: Packing | None = None,
) -> None:
    """Many rows. An item is a block of the result, whose sums and rows of `a` stay in the L2 cache
    while one panel of `b` at a time sits in L1. A row of sums has `block_columns` for each half."""
    rows, columns, depth = sizes
    usual = Packing(pack_transposed, locate_transposed) if b_is_transposed else Packing(pack_rows)
    pack, locate, b_holds = packing or usual
    left = float_matrix(scratch.row(task.worker).pointer, LEFT_STRIDE)
    all_sums, stride = left.row(block_rows), block_columns * (2 if up else 1) + 16
    halves = _halves(
        [b, bias, residual], up, lambda n: float_matrix(all_sums.address(block_columns * n), stride)
    )
    held = {a.dtype, *(b_holds or half.matrix.dtype for half in halves)}
    paired = MULTIPLIES_PAIRS and held == {dtypes.bfloat16}
    panel, terms = stack_matrix(DEPTH_BLOCK, WIDE), DEPTH_BLOCK << paired
    block_counts = count_blocks(columns, block_columns), count_blocks(rows, block_rows)
    for *index, column_block, row_block in task.indices(*batch, *block_counts):
        top, first = row_block * block_rows, column_block * block_columns
        height, count = smaller(block_rows, rows - top), smaller(block_columns, columns - first)
        _clear_rows(left, height, count_blocks(height, TILE_ROWS) * TILE_ROWS, DEPTH_BLOCK)
        for start in loop(0, depth, terms):
            deep = smaller(terms, depth - start)
            filled = count_blocks(deep, 1 + paired)
            padded = count_blocks(filled, UNROLL) * UNROLL
            copy_rows(left, a.at(*index), top, height, start, deep, paired)
            left_is_tiny = has_tiny(left, height, filled) if paired else None
            for matrix, _, sums in halves:
                right = matrix.at(*index)
                for column in loop(0, count, WIDE):
                    scales = pack(panel, right, first + column, columns, start, deep, paired)
                    _clear_rows(panel, filled, padded, WIDE)
                    part = Array(sums.first.skip(column), sums.strides)
                    is_last = column + WIDE >= count
                    following = select(is_last, 0, column + WIDE), select(is_last, terms, 0)
                    upcoming = locate(right, first + following[0], start + following[1], terms)
                    rest = start.equals(0), left_is_tiny, scales, upcoming
                    add_tiles(part, left, panel, height, padded, *rest)
        finish_block(halves, out, index, epilogue, top, height, first, count)


def _halves(first: list[Array | None], up: Up, sums: Callable[[int], Array]) -> list[Half]:
    given = [[*filter(None, half)] for half in (first, up) if half]
    return [Half(matrix, addends, sums(n)) for n, (matrix, *addends) in enumerate(given)]


def _few_sums(_: int) -> Array:
    return stack_matrix(FEW_ROWS, MAX_COLUMNS)


def finish_block(
    halves: list[Half],
    out: Array,
    index: Sequence[Reg],
    epilogue: Formula,
    top: Operand,
    height: Reg,
    first: Reg,
    count: Reg,
) -> None:
    for row in loop(0, height):
        target = out.row(*index, top + row).skip(first)
        for span in spans(0, count):
            out.row(*index, top + row + ROWS_AHEAD).skip(first).prefetch(span, 0)
            operands = []
            for half in halves:
                values = span.or_else(half.sums.row(row).load(Span(span.start)), 0.0)
                for addend in half.addends:
                    values += addend.row(*index, top + row).skip(first).load(span)
                operands.append(values)
            target.store(span, evaluate(epilogue, operands))


def _clear_rows(matrix: Array, start: Operand, stop: Reg, width: Operand) -> None:
    for row in loop(start, stop):
        for column in loop(0, width, WIDE):
            matrix.row(row).store(Span(column), constant(0, F32, WIDE))


def count_blocks(count: Reg, size: Operand) -> Reg:
    return (count + size - 1) // size
