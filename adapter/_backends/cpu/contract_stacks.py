"""Plans matrix products whose batch mode is dense in both factors."""

from __future__ import annotations

from ..._core.arguments import Argument
from ..._core.layout import ceil_div, round_up
from ..._core.primitives import Contract
from ..._kernels.cpu import contract_stacks as kernels
from ..._kernels.cpu.contract_stacks import COLUMNS, ROWS
from ..._kernels.cpu.modes import lanes_for
from ..._kernels.cpu.target import LANES
from ..contractions import Mode
from .launch import launch, scratch_for, thread_count
from .matmul import block_size
from .modes import Product, extent

# The sums of blocks are added one by one, which loses accuracy on more terms than this.
_MAX_TERMS = 1 << 15


def best_choice(product: Product) -> tuple[float, Mode] | None:
    """A rough number of cycles, and the mode for the vectors, if there is any."""
    batch, left, right, summed = product.modes
    lanes = lanes_for(product.a.dtype)
    mode = next((mode for mode in batch if mode.a == mode.b == 1 and mode.size >= lanes), None)
    if mode is None or extent(summed) > _MAX_TERMS:
        return None
    rows, columns = round_up(extent(left), ROWS), round_up(extent(right), COLUMNS)
    vectors = extent(batch) // mode.size * ceil_div(mode.size, lanes)
    term = rows * columns / 2 + 4 * (rows + columns) + 4
    writing = rows * columns * (4 if mode.out == 1 else 2 * lanes)
    return vectors * (300 + writing + extent(summed) * term), mode


def lower(work: Contract, choice: Mode) -> None:
    product, program, mode = Product.of(work), work.out.program, choice
    groups = [*product.modes]
    groups[0].remove(mode)
    batches, rows, columns, depth = map(extent, groups)
    blocks = block_rows, block_columns, block_depth = [
        block_size(rows, kernels.MAX_ROWS, ROWS, 1, 1),
        block_size(columns, kernels.MAX_COLUMNS, COLUMNS, 1, 1),
        block_size(depth, kernels.MAX_DEPTH, 1, 1, 1),
    ]
    vectors = batches * ceil_div(mode.size, lanes_for(work.a.dtype))
    items = vectors * ceil_div(rows, block_rows) * ceil_div(columns, block_columns)
    cost = vectors * (rows + ROWS) * (columns + COLUMNS) * depth
    workers = min(thread_count(cost), items)
    held = (block_columns + ROWS) * block_depth + (block_depth < depth) * block_rows * block_columns
    arguments: list[Argument] = [
        *product.rows(mode),
        [batches, rows, columns, depth, mode.size],
        [*blocks],
        scratch_for(program, workers, held * LANES),
    ]
    tables = [product.table(group) for group in groups]
    kernel = kernels.contract_stacks
    launch(program, kernel, arguments, items=items, work=cost, max_threads=workers, tables=tables)
