"""Short sums at the speed of memory: the lanes of a vector lie along one mode of the result."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.arguments import Access
from ..._core.dtype import DType, complex64, float32, float64
from .arrays import Array, Row, Span, Task
from .language import Reg, Variable, builder, fma, gather_lanes, loop, shuffle, smaller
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
    add_up = _add_complex if a.dtype.is_complex else _add_real
    rows = [Offsets.on_stack(MAX_ROWS) for _ in (OUT, A, B)]
    for operand, table in enumerate(rows):
        near.tabulate(table, operand, 0, block_rows)
    a_terms, b_terms = (Offsets.on_stack(MAX_DEPTH) for _ in range(2))
    summed.tabulate(a_terms, A, 0, depth)
    summed.tabulate(b_terms, B, 0, depth)
    firsts = [out.first._replace(access=Access.ALIGNED) if bypasses_cache else out.first]
    firsts += [a.first, b.first]

    def terms(left: Row, right: Row, span: Span) -> Iterator[tuple[Row, Row]]:
        for k in loop(0, depth):
            x = left._replace(pointer=left.pointer + a_terms.get(k))
            y = right._replace(pointer=right.pointer + b_terms.get(k))
            x.prefetch(span, bytes_ahead)
            y.prefetch(span, bytes_ahead)
            yield x, y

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
                add_up(target, span, a.dtype, terms(left, right, span))
    if bypasses_cache:
        builder().fence("seq_cst")


def _add_real(target: Row, span: Span, dtype: DType, terms: Iterator[tuple[Row, Row]]) -> None:
    factors = Numbers(dtype)
    total = Variable(factors.zeros(span.lanes))
    for x, y in terms:
        total.value = factors.multiply_add(x.load(span), y.load(span), total.value)
    target.store(span, total.value)


def _add_complex(target: Row, span: Span, dtype: DType, terms: Iterator[tuple[Row, Row]]) -> None:
    """Real and imaginary parts alternate in the lanes, as they do in memory."""
    parts, lanes = Numbers(float32 if dtype is complex64 else float64), 2 * span.lanes

    def addresses(row: Row) -> list[Reg]:
        return [row.address(span.start + lane) for lane in range(span.lanes)]

    def read(row: Row) -> Reg:
        if row.access is Access.DENSE:
            return parts.read(row.address(span.start), lanes)
        if row.access is Access.BROADCAST:
            pair = parts.read(row.pointer, 2)
            return shuffle(pair, pair, [0, 1] * span.lanes)
        return gather_lanes([parts.read(x, 2).lane(i) for x in addresses(row) for i in range(2)])

    by_parts = [Variable(parts.zeros(lanes)) for _ in range(2)]
    for x, y in terms:
        left, right = read(x), read(y)
        for part, total in enumerate(by_parts):
            factor = shuffle(right, right, [lane & ~1 | part for lane in range(lanes)])
            total.value = fma(left, factor, total.value)
    by_real, by_imag = (total.value for total in by_parts)
    turned = [lane - 1 if lane % 2 else lanes + lane + 1 for lane in range(lanes)]
    result = by_real + shuffle(by_imag, -by_imag, turned)
    if target.access in (Access.DENSE, Access.ALIGNED):
        Row(target.address(span.start), parts.dtype, target.access).store(Span(0, lanes), result)
        return
    for lane, address in enumerate(addresses(target)):
        parts.write(address, shuffle(result, result, [2 * lane, 2 * lane + 1]))
