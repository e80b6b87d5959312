"""Attention of many queries, by matrix products over packed blocks of keys."""

from __future__ import annotations

import math

from ..._core.arguments import Access
from .arrays import Array, Span, Task, float_matrix, spans, stack_matrix
from .attention import Rules, normalized, padded, raise_peak, widen
from .language import (
    F32,
    I32,
    Reg,
    Variable,
    constant,
    fma,
    lane_numbers,
    larger,
    loop,
    select,
    smaller,
    when,
)
from .maths import exp
from .target import TILE_ROWS, WIDE
from .tile import multiply_tile, pack_transposed

QUERY_BLOCK = 64
KEY_BLOCK = 96


def attention_by_tiles(
    task: Task,
    sizes: list[Reg],
    out: Array,
    q: Array,
    k: Array,
    v: Array,
    transposed_mask: Array | None,
    options: list[Reg],
    scratch: Array,
) -> None:
    """For prompts. An item is a block of queries, and lanes run along the queries.

    Scores and results are held transposed, so the softmax never reduces across lanes.
    """
    batch, heads, group, queries, keys, head_size, value_size = sizes
    rules = Rules(*options)  # type: ignore[arg-type]
    depth, breadth = padded(head_size), padded(value_size + TILE_ROWS)
    key_block = float_matrix(scratch.row(task.worker).pointer, depth)
    value_block = float_matrix(key_block.row(KEY_BLOCK).pointer, breadth)
    query_panels = Array(value_block.row(KEY_BLOCK), [depth, WIDE])
    mixed_panels = Array(query_panels.row(QUERY_BLOCK), [breadth, WIDE])
    peaks, totals = (stack_matrix(1, QUERY_BLOCK).first for _ in range(2))
    weights = stack_matrix(KEY_BLOCK, WIDE)
    blocks = (queries + (QUERY_BLOCK - 1)) // QUERY_BLOCK

    for sequence, head, block in task.indices(batch, heads, blocks):
        top = (blocks - 1 - block) * QUERY_BLOCK  # The longest causal blocks start first.
        height = smaller(QUERY_BLOCK, queries - top)
        live = rules.live_keys(sequence, keys)
        top_key = live - queries + top
        for row in loop(0, height, WIDE):
            pack_transposed(
                query_panels.at(row), q.at(sequence, head), top + row, queries, 0, head_size
            )
            peaks.store(Span(row), constant(-math.inf, F32, WIDE))
            totals.store(Span(row), constant(0, F32, WIDE))
            for feature in loop(0, breadth):
                mixed_panels.row(row, feature).store(Span(0), constant(0, F32, WIDE))

        end = rules.end_key(top_key + height - 1, live)
        for first in loop(rules.first_key(top_key), end, KEY_BLOCK):
            count = smaller(KEY_BLOCK, end - first)
            for cache, widened, size in ((k, key_block, head_size), (v, value_block, value_size)):
                rows = rules.rows(cache, sequence, head // group, first, count)
                for key in loop(0, count):
                    widen(widened.row(key), rows(key), size)
            for row in loop(0, height, WIDE):
                seen = smaller(count, rules.end_key(top_key + row + (WIDE - 1), live) - first)
                with when(seen > 0):
                    _score_panel(weights, key_block, query_panels.at(row), seen, head_size)
                    lanes = Span(top + row, WIDE, smaller(WIDE, height - row))
                    peak = Variable(peaks.load(Span(row)))
                    highest = Variable(peak.value)
                    for key in loop(0, seen):
                        mask = transposed_mask and transposed_mask.row(sequence, head, first + key)
                        scores = rules.adjust(weights.row(key).load(Span(0)), mask, lanes)
                        scores = _hide(scores, rules, first + key - (top_key + row))
                        weights.row(key).store(Span(0), scores)
                        highest.value = larger(scores, highest.value)
                    shift, fade = raise_peak(peak, highest.value)
                    peaks.store(Span(row), peak.value)
                    total = fma(totals.load(Span(row)), fade, _exponentiate(weights, seen, shift))
                    totals.store(Span(row), total)
                    _mix_panel(mixed_panels.at(row), fade, weights, value_block, seen, value_size)

        for row in loop(0, height):
            column = mixed_panels.row(row - row % WIDE).skip(row % WIDE)
            column = column._replace(access=Access.STRIDED, stride=WIDE)
            for span in spans(0, value_size):
                result = normalized(column.load(span), totals.get(row))
                out.row(sequence, head, top + row).store(span, result)


def _score_panel(scores: Array, keys: Array, panel: Array, count: Reg, head_size: Reg) -> None:
    zeros = [constant(0, F32, WIDE)] * TILE_ROWS
    for first in loop(0, count, TILE_ROWS):
        rows = [keys.row(smaller(first + i, count - 1)) for i in range(TILE_ROWS)]
        tile = multiply_tile(zeros, lambda i, d: rows[i].get(d), panel, head_size, unroll=4)  # noqa: B023
        for i, vector in enumerate(tile):
            scores.row(first + i).store(Span(0), vector)


def _hide(scores: Reg, rules: Rules, own_lane: Reg) -> Reg:
    """Hide a key from the queries before lane `own_lane`, and from those past its window."""
    start = select(rules.causal > 0, own_lane, 0)
    stop = select(rules.window > 0, own_lane + rules.window, WIDE)
    visible = Variable(scores)
    with when((start > 0) | (stop < WIDE)):
        low, high = (larger(smaller(bound, WIDE), 0).cast("trunc", I32) for bound in (start, stop))
        lanes = lane_numbers(WIDE)
        visible.value = select((lanes >= low) & (lanes < high), scores, -math.inf)
    return visible.value


def _exponentiate(weights: Array, count: Reg, shift: Reg) -> Reg:
    total = Variable(constant(0, F32, WIDE))
    for key in loop(0, count):
        block = exp(weights.row(key).load(Span(0)) - shift)
        weights.row(key).store(Span(0), block)
        total.value += block
    return total.value


def _mix_panel(
    mixed: Array, fade: Reg, weights: Array, values: Array, count: Reg, size: Reg
) -> None:
    zeros = [constant(0, F32, WIDE)] * TILE_ROWS
    for first in loop(0, size, TILE_ROWS):
        tile = multiply_tile(zeros, lambda i, key: values.row(key).get(first + i), weights, count)  # noqa: B023
        for i, vector in enumerate(tile):
            target = mixed.row(first + i)
            target.store(Span(0), fma(target.load(Span(0)), fade, vector))
