"""Picks an attention kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.arguments import Argument, Constant
from ..._core.layout import ceil_div, round_up
from ..._core.primitives import Attention, Lookup
from ..._kernels.cpu.attention import find_bad_block
from ..._kernels.cpu.attention_rows import attention_by_rows
from ..._kernels.cpu.attention_tiles import KEY_BLOCK, QUERY_BLOCK, attention_by_tiles
from ..._kernels.cpu.entry import Kernel
from ..._kernels.cpu.target import TILE_ROWS, WIDE
from .launch import check_indices, check_with, launch, scratch_for, thread_count


def lower_attention(work: Attention) -> None:
    out, q, k, v, mask = work[:5]
    batch, heads, queries, head_size = q.shape
    blocks, _, block_size, value_size = v.shape
    keys, table = work.keys, work.block_table
    options: list[Argument] = [
        *(work.scale, int(work.causal), work.window, work.softcap or None),
        *(work.kv_lengths, table, block_size),
    ]
    if work.kv_lengths:
        check_indices(Lookup(work.kv_lengths, keys + 1, 0))
    if table and keys:
        check_with(find_bad_block, [queries, blocks, options], batch, Lookup(table, blocks, 0))
    depth, breadth = round_up(head_size, WIDE), round_up(value_size + TILE_ROWS, WIDE)
    cost = batch * heads * queries * keys * (head_size + value_size)
    key_heads, workers = k.shape[1], thread_count(cost)
    kernel: Kernel
    constants = []
    if queries <= WIDE // 4:
        together, items = _heads_together(heads // key_heads, batch * key_heads * queries, workers)
        kernel, floats = attention_by_rows, together * (depth + breadth)
        constants = [Constant(together)]
    else:
        kernel, mask = attention_by_tiles, mask and mask.swap(-1, -2)
        items = batch * heads * ceil_div(queries, QUERY_BLOCK)
        floats = (KEY_BLOCK + QUERY_BLOCK) * (depth + breadth)
    workers = min(workers, items)
    launch(
        out.program,
        kernel,
        [
            [batch, heads, heads // key_heads, queries, keys, head_size, value_size],
            *(out, q, k, v, mask),
            options,
            scratch_for(out.program, workers, floats),
            *constants,
        ],
        items=items,
        work=cost,
        max_threads=workers,
    )


def _heads_together(group: int, groups: int, workers: int) -> tuple[int, int]:
    """As many as leave no thread without an item, and how many items that makes."""
    for together in (4, 2):
        items = groups * ceil_div(group, together)
        if group > together // 2 and items >= workers:
            return together, items
    return 1, groups * group


LOWERINGS: dict[type, Callable[[Any], None]] = {Attention: lower_attention}
