"""Short sums at the speed of memory: the lanes of a vector lie along one mode of the result."""

from __future__ import annotations

from ..._core.arguments import Access
from .arrays import Array, Span, Task
from .language import Reg, Variable, builder, loop, smaller
from .modes import OUT, A, B, Group, Numbers, Offsets, block_count

MAX_ROWS = MAX_DEPTH = 256


def contract_lanes(
    task: Task,
    out: Array,
    a: Array,
    b: Array,
    sizes: list[Reg],
    blocks: list[Reg],
    bytes_ahead: Reg,
    lanes: int,
    bypasses_cache: bool,
    tables: list[Reg],
) -> None:
    """The arrays are rows along that mode. An item is a piece of each of a block of rows.

    Rows are numbered by `far` and `near`. All blocks of `near` have the same relative offsets.
    A row has at least `lanes` elements, and its last vector may overlap the one before.
    """
    far, near, summed = map(Group.at_word, tables)
    far_count, near_count, width, depth = sizes
    block_rows, piece = blocks
    factors = Numbers(a.dtype)
    rows = [Offsets.on_stack(MAX_ROWS) for _ in (OUT, A, B)]
    for operand, table in enumerate(rows):
        near.tabulate(table, operand, 0, block_rows)
    a_terms, b_terms = (Offsets.on_stack(MAX_DEPTH) for _ in range(2))
    summed.tabulate(a_terms, A, 0, depth)
    summed.tabulate(b_terms, B, 0, depth)
    firsts = [out.first._replace(access=Access.ALIGNED) if bypasses_cache else out.first]
    firsts += [a.first, b.first]

    counts = block_count(near_count, block_rows), block_count(width, piece)
    for index, block, number in task.indices(far_count, *counts):
        top, low = block * block_rows, number * piece
        high = smaller(low + piece, width)
        offsets = zip(firsts, far.locate(index), near.locate(top), strict=True)
        bases = [first.pointer + (outer + inner) for first, outer, inner in offsets]
        for row in loop(0, smaller(block_rows, near_count - top)):
            target, left, right = (
                first._replace(pointer=base + table.get(row))
                for first, base, table in zip(firsts, bases, rows, strict=True)
            )
            for start in loop(low, high, lanes):
                span = Span(smaller(start, width - lanes), lanes)
                total = Variable(factors.zeros(lanes))
                for k in loop(0, depth):
                    pair = [
                        source._replace(pointer=source.pointer + terms.get(k))
                        for source, terms in ((left, a_terms), (right, b_terms))
                    ]
                    for source in pair:
                        source.prefetch(span, bytes_ahead)
                    x, y = (source.load(span) for source in pair)
                    total.value = factors.multiply_add(x, y, total.value)
                target.store(span, total.value)
    if bypasses_cache:
        builder().fence("seq_cst")
