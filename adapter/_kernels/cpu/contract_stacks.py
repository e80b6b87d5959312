"""Matrix products whose batch mode is the fastest in memory: each lane is another product.

Every element of a tile is a vector, so operands are packed by plain copies. A partial tile repeats
its last row or column.
"""

from __future__ import annotations

from .arrays import Array, Span, Task
from .language import Operand, Reg, Variable, either, loop, smaller, store, when
from .modes import OUT, VECTOR_BYTES, A, B, Group, Numbers, Offsets, block_count, lanes_for

ROWS, COLUMNS = 4, 3
MAX_ROWS, MAX_COLUMNS, MAX_DEPTH = 256, 3072 // VECTOR_BYTES, 64


def contract_stacks(
    task: Task,
    out: Array,
    a: Array,
    b: Array,
    sizes: list[Reg],
    blocks: list[Reg],
    scratch: Array,
    tables: list[Reg],
) -> None:
    """The arrays are rows along that mode. An item is one vector of them, for a block of a result.

    The scratch holds a block of `b`, a tile's rows of `a`, and the block's sums.
    """
    batch, left, right, summed = map(Group.at_word, tables)
    batches, rows, columns, depth, width = sizes
    block_rows, block_columns, block_depth = blocks
    factors, lanes = Numbers(a.dtype), lanes_for(a.dtype)
    wide = Numbers(factors.compute)
    packed_b = scratch.row(task.worker).pointer
    packed_a = packed_b + block_columns * block_depth * VECTOR_BYTES
    sums = packed_a + block_depth * (ROWS * VECTOR_BYTES)
    a_rows, out_rows = (Offsets.on_stack(MAX_ROWS) for _ in range(2))
    b_columns, out_columns = (Offsets.on_stack(MAX_COLUMNS) for _ in range(2))
    a_terms, b_terms = (Offsets.on_stack(MAX_DEPTH) for _ in range(2))

    counts = block_count(rows, block_rows), block_count(columns, block_columns)
    for index, *block, vector in task.indices(batches, *counts, block_count(width, lanes)):
        first_lane = smaller(vector * lanes, width - lanes)
        target, a_base, b_base = (
            x.first.address(first_lane) + offset
            for x, offset in zip((out, a, b), batch.locate(index), strict=True)
        )
        top, first = block[0] * block_rows, block[1] * block_columns
        height, count = smaller(block_rows, rows - top), smaller(block_columns, columns - first)
        left.tabulate(a_rows, A, top, height)
        left.tabulate(out_rows, OUT, top, height)
        right.tabulate(b_columns, B, first, count)
        right.tabulate(out_columns, OUT, first, count)
        for start in loop(0, depth, block_depth):
            deep = smaller(block_depth, depth - start)
            summed.tabulate(a_terms, A, start, deep)
            summed.tabulate(b_terms, B, start, deep)
            for column in loop(0, count, COLUMNS):
                panel = _vector(packed_b, column * deep)
                _pack(factors, panel, b_base, b_columns.skip(column), COLUMNS, b_terms, deep)
            for row in loop(0, height, ROWS):
                _pack(factors, packed_a, a_base, a_rows.skip(row), ROWS, a_terms, deep)
                for column in loop(0, count, COLUMNS):
                    tile = _multiply(factors, packed_a, _vector(packed_b, column * deep), deep)
                    kept = _vector(sums, row * block_columns + column * ROWS)
                    with when(start > 0):
                        for n, total in enumerate(tile):
                            earlier = wide.read(_vector(kept, n), lanes)
                            total.value = factors.add(total.value, earlier)
                    for continues in either(start + deep < depth):
                        for n, total in enumerate(tile):
                            if continues:
                                store(_vector(kept, n), total.value)
                                continue
                            i, j = divmod(n, COLUMNS)
                            place = target + (out_rows.get(row + i) + out_columns.get(column + j))
                            out.first._replace(pointer=place).store(Span(0, lanes), total.value)


def _pack(
    factors: Numbers,
    panel: Reg,
    source: Reg,
    across: Offsets,
    count: int,
    terms: Offsets,
    depth: Reg,
) -> None:
    starts = [source + across.get(i) for i in range(count)]
    for k in loop(0, depth):
        for i, start in enumerate(starts):
            values = factors.read(start + terms.get(k), lanes_for(factors.dtype))
            store(_vector(panel, k * count + i), values)


def _multiply(factors: Numbers, a: Reg, b: Reg, depth: Reg) -> list[Variable]:
    wide, lanes = Numbers(factors.compute), lanes_for(factors.dtype)
    tile = [Variable(wide.zeros(lanes)) for _ in range(ROWS * COLUMNS)]
    for k in loop(0, depth):
        rights = [wide.read(_vector(b, k * COLUMNS + j), lanes) for j in range(COLUMNS)]
        for i in range(ROWS):
            factor = wide.read(_vector(a, k * ROWS + i), lanes)
            for right, total in zip(rights, tile[i * COLUMNS :], strict=False):
                total.value = factors.multiply_add(factor, right, total.value)
    return tile


def _vector(first: Reg, index: Operand) -> Reg:
    return first + index * VECTOR_BYTES
