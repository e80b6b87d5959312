"""A map in square tiles, for operands whose elements lie together along different axes."""

from __future__ import annotations

from ..._core.dtype import DType
from ..._core.formula import Formula
from .arrays import Array, Row, Task
from .conversion import memory_type
from .elementwise import map_run
from .language import Reg, load, loop, smaller, stack_bytes, store
from .maths import transpose
from .target import LANES

SIDE = 64
# The last block of a tile overlaps the one before it, or else starts in this margin.
_PITCH = SIDE + LANES


def map_tiles(
    task: Task,
    outer: list[Reg],
    height: Reg,
    width: Reg,
    out: Array,
    inputs: list[Array | Reg],
    turned: list[Array | None],
    formula: Formula,
    compute: DType,
) -> None:
    """An input that has dense columns may be `turned` instead: given with its last axes swapped.

    Both must then have at least LANES entries.
    """
    blocks = [(extent + (SIDE - 1)) // SIDE for extent in (height, width)]
    for *index, down, across in task.indices(*outer, *blocks):
        top, left = down * SIDE, across * SIDE
        rows, columns = smaller(height - top, SIDE), smaller(width - left, SIDE)
        tiles = [x and _staged(x.at(*index), top, left, rows, columns) for x in turned]
        for row in loop(0, rows):
            sources = [
                tile.row(row)
                if tile
                else x
                if isinstance(x, Reg)
                else x.row(*index, top + row).skip(left)
                for x, tile in zip(inputs, tiles, strict=True)
            ]
            map_run(out.row(*index, top + row).skip(left), sources, 0, columns, formula, compute)


def _staged(x: Array, top: Reg, left: Reg, rows: Reg, columns: Reg) -> Array:
    """tile[i, j] = x[left + j, top + i], bit for bit."""
    memory = Row(stack_bytes(_PITCH * _PITCH * x.dtype.itemsize), x.dtype)
    tile, element = Array(memory.skip(LANES * _PITCH + LANES), [_PITCH]), memory_type(x.dtype)
    for column in loop(0, columns, LANES):
        j = smaller(column, columns - LANES)
        for row in loop(0, rows, LANES):
            i = smaller(row, rows - LANES)
            block = [
                load(x.row(left + j + k).address(top + i), element, LANES) for k in range(LANES)
            ]
            for k, values in enumerate(transpose(block)):
                store(tile.row(i + k).address(j), values)
    return tile
