"""The register tile at the heart of matrix products and of attention over prompts.

It multiplies TILE_ROWS rows of a float32 matrix by a *panel*: float32 `[depth, WIDE]`, dense.
Where both are `paired`, each element is two bfloat16 terms, and a tile's depth counts pairs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..._core.arguments import Access
from . import bfloat16
from .arrays import Array, Row, Span, spans, stack_matrix
from .language import (
    F32,
    I32,
    Operand,
    Reg,
    Variable,
    constant,
    either,
    fma,
    integer,
    loop,
    prefetch,
    select,
    smaller,
    when,
    while_,
)
from .maths import transpose
from .target import LANES, TILE_ROWS, WIDE

# A block's rows are too short for the hardware prefetcher.
ROWS_AHEAD = 4
UNROLL = 4
# The last rows go in lower tiles, where such still have enough sums to hide their latency.
_LOW_TILE_ROWS = 4 if TILE_ROWS == 12 else TILE_ROWS
SCALE_STEP = 16

_AddProducts = Callable[[Reg, Reg, Reg], Reg]


class Scales(NamedTuple):
    """Row k of a panel lacks the factors `rows[k // SCALE_STEP]`, which stay for `run` rows."""

    rows: Array
    run: Operand


class Upcoming(NamedTuple):
    """The next panel's source, which tiles prefetch: `nbytes` of each of WIDE rows."""

    first: Reg
    stride: Operand
    nbytes: int

    def fetch(self, turn: Variable) -> None:
        """The next share. Larger ones would come faster than memory delivers, and stall."""
        share = min(self.nbytes, 8 * WIDE)
        per_row = -(-self.nbytes // share)
        with when(turn.value < WIDE * per_row):
            start = self.first + turn.value // per_row * self.stride + turn.value % per_row * share
            for line in range(0, share, 64):
                prefetch(start + line)
            turn.value += 1


def multiply_tile(
    initial: Sequence[Reg],
    left: Callable[[int, Reg], Reg],
    panel: Array,
    depth: Operand,
    unroll: int = 1,
    add_products: _AddProducts = fma,
    meanwhile: Callable[[], object] = lambda: None,
) -> list[Reg]:
    """initial[r] + the sum over k of left(r, k) * panel[k]. `unroll` must divide `depth`."""
    sums = [Variable(vector) for vector in initial]
    for first in loop(0, depth, unroll):
        meanwhile()
        for step in range(unroll):
            right = panel.row(first + step).load(Span(0))
            for row, total in enumerate(sums):
                total.value = add_products(left(row, first + step), right, total.value)
    return [total.value for total in sums]


def add_tiles(
    sums: Array,
    left: Array,
    panel: Array,
    height: Reg,
    depth: Reg,
    is_first: Reg,
    left_is_tiny: Reg | None,
    scales: Scales | None,
    upcoming: Upcoming | None,
) -> None:
    """sums += left @ panel. They are paired if `left_is_tiny` is given."""
    turn = Variable(0)

    def add_tile(top: Reg, rows: int, unroll: int, add: _AddProducts) -> None:
        for k in loop(0, depth, scales.run) if scales else [integer(0)]:
            lefts = Array(left.row(top).skip(k), left.strides)
            tile = multiply_tile(
                [constant(0, F32, WIDE)] * rows,
                lambda i, term, lefts=lefts: lefts.row(i).get(term),  # type: ignore[misc]
                Array(panel.row(k), panel.strides),
                smaller(depth - k, scales.run) if scales else depth,
                unroll,
                add,
                lambda: upcoming.fetch(turn) if upcoming and rows == TILE_ROWS else None,
            )
            scale = scales.rows.row(k // SCALE_STEP).load(Span(0)) if scales else 1.0
            for i, partial in enumerate(tile):
                row = sums.row(top + i)
                earlier = select(is_first & k.equals(0), -0.0, row.load(Span(0)))
                row.store(Span(0), fma(partial, scale, earlier))

    done, add = Variable(0), fma if left_is_tiny is None else bfloat16.add_products
    if left_is_tiny is not None:
        # The numbers of quantized weights are never tiny.
        is_tiny = left_is_tiny if scales else left_is_tiny | has_tiny(panel, depth, WIDE)
        with when(is_tiny, rarely=True):
            for top in loop(0, height, _LOW_TILE_ROWS):
                add_tile(top, _LOW_TILE_ROWS, 1, bfloat16.add_products_exactly)
            done.value = height
    with while_(lambda: done.value + (TILE_ROWS - _LOW_TILE_ROWS) < height):
        add_tile(done.value, TILE_ROWS, UNROLL, add)
        done.value += TILE_ROWS
    if _LOW_TILE_ROWS < TILE_ROWS:
        for top in loop(done.value, height, _LOW_TILE_ROWS):
            add_tile(top, _LOW_TILE_ROWS, 1, add)


def pack_transposed(
    panel: Array,
    source: Array,
    first_row: Reg,
    row_count: Reg,
    start: Operand,
    depth: Reg,
    paired: bool = False,
) -> None:
    """panel[k, j] = source[first_row + j, start + k].

    Zeros pad the depth to a multiple of LANES, and the last row stands in for missing ones.
    """
    for half in loop(0, WIDE, LANES):
        rows = [
            source.row(smaller(first_row + half + j, row_count - 1)).skip(start)
            for j in range(LANES)
        ]
        for span in spans(0, depth, LANES << paired):
            for k, column in enumerate(transpose([_read(row, span, paired) for row in rows])):
                panel.row(span.start // (1 + paired) + k).store(Span(half, LANES), column)


def locate_transposed(source: Array, first_row: Reg, start: Reg, depth: int) -> Upcoming | None:
    """What `pack_transposed` will read."""
    row, size = source.row(first_row), source.dtype.itemsize
    if row.access is not Access.DENSE:
        return None
    return Upcoming(row.address(start), source.strides[0] * size, depth * size)


def pack_rows(
    panel: Array, source: Array, first: Reg, columns: Reg, start: Reg, depth: Reg, paired: bool
) -> None:
    """panel[k, j] = source[start + k, first + j], with zeros for missing columns."""
    for span in spans(0, smaller(WIDE, columns - first)):

        def term(k: Reg, span: Span = span) -> Reg:
            return source.row(start + k).skip(first).load(span)

        for k, values in panel_rows(term, depth, paired):
            panel.row(k).store(Span(0), values)


def panel_rows(term: Callable[[Reg], Reg], depth: Reg, paired: bool) -> Iterator[tuple[Reg, Reg]]:
    """Loop over the rows that `depth` terms make, each with its number."""
    if not paired:
        for k in loop(0, depth):
            yield k, term(k)
        return
    for k in loop(0, depth // 2):
        yield k, bfloat16.pair(term(2 * k), term(2 * k + 1))
    with when(depth % 2 > 0):
        yield depth // 2, bfloat16.pair(term(depth - 1), constant(0, F32, WIDE))


def copy_rows(
    block: Array, source: Array, first_row: Reg, count: Reg, start: Reg, width: Reg, paired: bool
) -> None:
    """block[i, k] = source[first_row + i, start + k], with zeros up to a multiple of LANES."""
    part = Array(source.row(first_row).skip(start), source.strides)
    has_dense_columns = integer(part.strides[0]).equals(1) & (count >= LANES)
    for turns in either(has_dense_columns) if part.first.access is Access.STRIDED else [False]:
        if turns:
            _copy_columns(block, part.first, count, width, paired)
            continue
        for i in loop(0, count):
            for span in spans(0, width):
                part.row(i + ROWS_AHEAD).prefetch(span, 0)
                values = _read(part.row(i), span, paired)
                block.row(i).store(Span(span.start // (1 + paired), values.lanes), values)


def _copy_columns(block: Array, first: Row, count: Reg, width: Reg, paired: bool) -> None:
    """`copy_rows` in squares, the last of which overlap the ones above them."""

    def term(k: Reg, top: Reg) -> Reg:
        column = Row(first.address(smaller(k, width - 1)), first.dtype)
        return select(k < width, column.load(Span(top, LANES)), 0.0)

    square = stack_matrix(LANES, LANES)
    for start in loop(0, width, LANES << paired):
        for row in loop(0, count, LANES):
            top = smaller(row, count - LANES)
            for j in loop(0, LANES):
                k = start + (j << int(paired))
                values = bfloat16.pair(term(k, top), term(k + 1, top)) if paired else term(k, top)
                square.row(j).store(Span(0, LANES), values)
            columns = [square.row(j).load(Span(0, LANES)) for j in range(LANES)]
            for i, values in enumerate(transpose(columns)):
                block.row(top + i).store(Span(start // (1 + paired), LANES), values)


def has_tiny(block: Array, height: Reg, width: Operand) -> Reg:
    """Whether these pairs are unfit for `bfloat16.add_products`. Rows are whole vectors."""
    found = Variable(bfloat16.no_least(LANES))
    for i in loop(0, height):
        for k in loop(0, width, LANES) if isinstance(width, Reg) else range(0, int(width), LANES):
            found.value = bfloat16.least(found.value, block.row(i).load(Span(k, LANES)))
    return bfloat16.is_tiny(found.value)


def _read(row: Row, span: Span, paired: bool) -> Reg:
    return row.load_raw(span).regrouped(I32).bits_as(F32) if paired else row.load(span)
