"""Picks a matrix kernel and its block sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.arguments import Argument, Constant
from ..._core.dtype import bfloat16
from ..._core.layout import ceil_div, round_up
from ..._core.primitives import Matmul
from ..._core.products import halves_for
from ..._kernels.cpu import matmul as kernels
from ..._kernels.cpu.target import MULTIPLIES_PAIRS, TILE_ROWS, WIDE
from ..rows import Rows
from .launch import launch, scratch_for, thread_count

# Together about 500 KiB of float32, which is the smallest common L2 cache.
BLOCK_ROWS = 264
BLOCK_COLUMNS = 256
# `matmul_accumulate` adds term by term, which loses accuracy on longer sums than this.
_MAX_RUNNING_SUM = 1 << 15
# Tiles that take pairs win sooner.
_FEW_PAIRED_ROWS = 9


def lower_matmul(work: Matmul) -> None:
    out, a, b, bias, epilogue, residual = work
    if out.shape[-1] <= kernels.FEW_ROWS < out.shape[-2] and not work.is_gated:
        # Few columns are few rows of the transposed product.
        out, a, b = out.swap(-1, -2), b.swap(-1, -2), a.swap(-1, -2)
        bias, residual = (x and x.swap(-1, -2) for x in (bias, residual))
    (rows, columns), depth = out.shape[-2:], a.shape[-1]
    b_is_transposed = not b.has_dense_rows or columns == 1
    rights = [x.swap(-1, -2) if b_is_transposed else x for x in halves_for(out, b)]
    biases, residuals = (halves_for(out, x) if x else [None, None] for x in (bias, residual))
    batch = Rows([out, a, *rights, *biases, *residuals], inner=2)
    arguments: list[Argument] = [batch.extents, [rows, columns, depth]]
    arguments += [*map(batch, (out, a, rights[0], biases[0])), Constant(epilogue)]
    up: Argument = [batch(x[1]) for x in (rights, biases, residuals)] if work.is_gated else None
    last: list[Argument] = [batch(residuals[0]), up]
    cost = batch.count * b.shape[-1] * depth * ceil_div(rows, 4)
    workers = thread_count(cost)

    pairs = MULTIPLIES_PAIRS and a.dtype is b.dtype is bfloat16 and columns >= WIDE
    few = _FEW_PAIRED_ROWS if pairs else kernels.FEW_ROWS
    if rows <= few and (b_is_transposed or depth <= _MAX_RUNNING_SUM):
        block_columns = block_size(columns, kernels.MAX_COLUMNS, WIDE, batch.count, workers)
        items = batch.count * ceil_div(columns, block_columns)
        arguments.append(block_columns)
        if b_is_transposed:
            arguments.append(Constant(ceil_div(rows, ceil_div(rows, kernels.MOST_AT_ONCE))))
        kernel = kernels.matmul_dot if b_is_transposed else kernels.matmul_accumulate
        launch(out.program, kernel, [*arguments, *last], items=items, work=cost)
        return

    block_rows = block_size(rows, BLOCK_ROWS, TILE_ROWS, 1, 1)
    row_blocks = batch.count * ceil_div(rows, block_rows)
    block_columns = block_size(columns, BLOCK_COLUMNS // len(rights), WIDE, row_blocks, workers)
    items = row_blocks * ceil_div(columns, block_columns)
    workers = min(workers, items)
    floats = block_rows * (kernels.LEFT_STRIDE + len(rights) * block_columns + 16)
    scratch = scratch_for(out.program, workers, floats)
    arguments += [block_columns, block_rows, scratch, Constant(b_is_transposed), *last]
    launch(
        out.program, kernels.matmul_blocked, arguments, items=items, work=cost, max_threads=workers
    )


def block_size(extent: int, limit: int, multiple: int, repeats: int, workers: int) -> int:
    """Equal blocks of at most `limit`, so many that `repeats` of them share out evenly."""
    fewest = ceil_div(extent, limit)
    blocks = next(n for n in range(fewest, fewest + workers) if n * repeats % workers == 0)
    if fewest * repeats >= 8 * workers:
        blocks = fewest
    return round_up(ceil_div(extent, blocks), multiple)


LOWERINGS: dict[type, Callable[[Any], None]] = {Matmul: lower_matmul}
