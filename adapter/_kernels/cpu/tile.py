"""The register tile at the heart of matrix products and of attention over prompts.

It multiplies TILE_ROWS rows of a float32 matrix by a *panel*: float32 `[depth, WIDE]`, dense.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .arrays import Array, Span, spans
from .language import Operand, Reg, Variable, fma, loop, smaller
from .maths import transpose
from .target import LANES, WIDE


def multiply_tile(
    initial: Sequence[Reg],
    left: Callable[[int, Reg], Reg],
    panel: Array,
    depth: Operand,
    unroll: int = 1,
) -> list[Reg]:
    """initial[r] + the sum over k of left(r, k) * panel[k]. `unroll` must divide `depth`."""
    sums = [Variable(vector) for vector in initial]
    for first in loop(0, depth, unroll):
        for step in range(unroll):
            right = panel.row(first + step).load(Span(0))
            for row, total in enumerate(sums):
                total.value = fma(left(row, first + step), right, total.value)
    return [total.value for total in sums]


def pack_transposed(
    panel: Array, source: Array, first_row: Reg, row_count: Reg, start: Operand, depth: Reg
) -> None:
    """panel[k, j] = source[first_row + j, start + k].

    Zeros pad the depth to a multiple of LANES, and the last row stands in for missing ones.
    """
    for half in loop(0, WIDE, LANES):
        rows = [
            source.row(smaller(first_row + half + j, row_count - 1)).skip(start)
            for j in range(LANES)
        ]
        for span in spans(0, depth, LANES):
            for k, column in enumerate(transpose([row.load(span) for row in rows])):
                panel.row(span.start + k).store(Span(half, LANES), column)


def widen_rows(
    block: Array, source: Array, first_row: Reg, count: Reg, start: Operand, width: Reg
) -> None:
    """block[i, k] = source[first_row + i, start + k], with zeros up to a multiple of WIDE."""
    for i in loop(0, count):
        row = source.row(first_row + i).skip(start)
        for span in spans(0, width):
            block.row(i).store(Span(span.start), row.load(span))
