"""Matrix products. Weights are widened to float32 in registers or small panels, never whole."""

from __future__ import annotations

from ..._core.formula import Formula
from .arrays import Array, Span, Task, float_matrix, spans, stack_matrix
from .language import F32, Operand, Reg, Variable, constant, fma, loop, select, smaller
from .maths import evaluate, lane_sum
from .target import LANES, TILE_ROWS, WIDE
from .tile import multiply_tile, pack_transposed, widen_rows

FEW_ROWS = 12
MAX_COLUMNS = 512
DEPTH_BLOCK = 256
# One cache line more, so that the rows of a tile fall into different cache sets.
LEFT_STRIDE = DEPTH_BLOCK + 16
_STREAMS = 4
_PREFETCH_BYTES = 512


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
) -> None:
    """Few rows by a weight `[N, K]`, at the speed of memory.

    Four far-apart weight rows are read at once: adjacent ones defeat the hardware prefetcher.
    """
    rows, columns, depth = sizes
    sums = stack_matrix(FEW_ROWS, MAX_COLUMNS)
    lanes = WIDE if rows_at_once == 1 else LANES
    for *index, block in task.indices(*batch, _blocks(columns, block_columns)):
        first = block * block_columns
        count = smaller(block_columns, columns - first)
        apart = _blocks(count, _STREAMS)
        for step in loop(0, apart):
            chosen = [smaller(step + stream * apart, count - 1) for stream in range(_STREAMS)]
            streams = [weight.row(*index, first + column) for column in chosen]
            for top in loop(0, rows, rows_at_once):
                taken = [smaller(top + i, rows - 1) for i in range(rows_at_once)]
                dots = [[Variable(constant(0, F32, lanes)) for _ in streams] for _ in taken]
                for span in spans(0, depth, lanes):
                    lefts = [a.row(*index, row).load(span) for row in taken]
                    for j, stream in enumerate(streams):
                        stream.prefetch(span, _PREFETCH_BYTES)
                        right = stream.load(span)
                        for left, totals in zip(lefts, dots, strict=True):
                            totals[j].value = fma(left, right, totals[j].value)
                for row, totals in zip(taken, dots, strict=True):
                    for column, total in zip(chosen, totals, strict=True):
                        sums.row(row).set(column, lane_sum(total.value))
        _finish(sums, out.at(*index), bias and bias.at(*index), epilogue, 0, rows, first, count)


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
) -> None:
    """Few rows by a matrix `[K, N]`: each result row is a weighted sum of its rows."""
    rows, columns, depth = sizes
    sums = stack_matrix(FEW_ROWS, MAX_COLUMNS)
    for *index, block in task.indices(*batch, _blocks(columns, block_columns)):
        first = block * block_columns
        count = smaller(block_columns, columns - first)
        for row in loop(0, rows):
            for column in loop(0, count, WIDE):
                sums.row(row).store(Span(column), constant(0, F32, WIDE))
        whole = depth - depth % _STREAMS
        for start, stop, together in ((0, whole, _STREAMS), (whole, depth, 1)):
            for k in loop(start, stop, together):
                sources = [b.row(*index, k + i).skip(first) for i in range(together)]
                for row in loop(0, rows):
                    factors = [a.row(*index, row).get(k + i) for i in range(together)]
                    for span in spans(0, count):
                        total = sums.row(row).load(Span(span.start))
                        for factor, source in zip(factors, sources, strict=True):
                            source.prefetch(span, b.strides[-1] * (together * b.dtype.itemsize))
                            total = fma(factor, source.load(span), total)
                        sums.row(row).store(Span(span.start), total)
        _finish(sums, out.at(*index), bias and bias.at(*index), epilogue, 0, rows, first, count)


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
) -> None:
    """Many rows. An item is a block of the result, whose sums and rows of `a` stay in the L2 cache
    while one panel of `b` at a time sits in L1."""
    rows, columns, depth = sizes
    left = float_matrix(scratch.row(task.worker).pointer, LEFT_STRIDE)
    sums = float_matrix(left.row(block_rows).pointer, block_columns + 16)
    panel = stack_matrix(DEPTH_BLOCK, WIDE)
    block_counts = _blocks(columns, block_columns), _blocks(rows, block_rows)
    for *index, column_block, row_block in task.indices(*batch, *block_counts):
        top, first = row_block * block_rows, column_block * block_columns
        height, count = smaller(block_rows, rows - top), smaller(block_columns, columns - first)
        _clear_rows(left, height, _blocks(height, TILE_ROWS) * TILE_ROWS, DEPTH_BLOCK)
        for start in loop(0, depth, DEPTH_BLOCK):
            deep = smaller(DEPTH_BLOCK, depth - start)
            padded = _blocks(deep, 4) * 4
            widen_rows(left, a.at(*index), top, height, start, deep)
            for column in loop(0, count, WIDE):
                if b_is_transposed:
                    pack_transposed(panel, b.at(*index), first + column, columns, start, deep)
                else:
                    width = smaller(WIDE, count - column)
                    widen_rows(panel, b.at(*index), start, deep, first + column, width)
                    _clear_rows(panel, deep, padded, WIDE)
                for row in loop(0, height, TILE_ROWS):
                    _add_tile(sums, left, panel, row, column, padded, is_first=start.equals(0))
        _finish(sums, out.at(*index), bias and bias.at(*index), epilogue, top, height, first, count)


def _add_tile(
    sums: Array, left: Array, panel: Array, row: Reg, column: Reg, depth: Reg, is_first: Reg
) -> None:
    zeros = [constant(0, F32, WIDE)] * TILE_ROWS
    tile = multiply_tile(zeros, lambda i, k: left.row(row + i).get(k), panel, depth, unroll=4)
    for i, partial in enumerate(tile):
        target = sums.row(row + i)
        target.store(Span(column), select(is_first, partial, target.load(Span(column)) + partial))


def _finish(
    sums: Array,
    out: Array,
    bias: Array | None,
    epilogue: Formula,
    top: Operand,
    height: Reg,
    first: Reg,
    count: Reg,
) -> None:
    for row in loop(0, height):
        target = out.row(top + row).skip(first)
        for span in spans(0, count):
            values = span.or_else(sums.row(row).load(Span(span.start)), 0.0)
            if bias:
                values += bias.row(top + row).skip(first).load(span)
            target.store(span, evaluate(epilogue, [values]))


def _clear_rows(matrix: Array, start: Reg, stop: Reg, width: int) -> None:
    for row in loop(start, stop):
        for column in loop(0, width, WIDE):
            matrix.row(row).store(Span(column), constant(0, F32, WIDE))


def _blocks(count: Reg, size: Operand) -> Reg:
    return (count + size - 1) // size
