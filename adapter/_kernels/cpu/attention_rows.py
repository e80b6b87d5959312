"""Attention of a few queries, by dot products with each key as it lies."""

from __future__ import annotations

import math

from .arrays import Array, Row, Span, Task, float_matrix, spans, stack_matrix
from .attention import ROW_KEY_BLOCK, Rows, Rules, normalized, padded, raise_peak, widen
from .language import (
    F32,
    Reg,
    Variable,
    constant,
    fma,
    larger,
    loop,
    prefetch,
    shuffle,
    smaller,
)
from .maths import across_lanes, exp, lane_sum, lane_sums
from .target import LANES, WIDE

_KEYS_AHEAD = 8


def attention_by_rows(
    task: Task,
    sizes: list[Reg],
    out: Array,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    options: list[Reg],
    scratch: Array,
    together: int,
) -> None:
    """For decoding. An item is one position's queries for `together` heads of a group, which share
    each key as it is loaded. Lanes run along the features."""
    batch, heads, group, queries, keys, head_size, value_size = sizes
    rules = Rules(*options)  # type: ignore[arg-type]
    query = float_matrix(scratch.row(task.worker).pointer, padded(head_size))
    mixed = float_matrix(query.row(together).pointer, padded(value_size))
    weights = stack_matrix(together, ROW_KEY_BLOCK)
    peaks, totals, fades = (stack_matrix(1, together).first for _ in range(3))
    parts = (group + (together - 1)) // together
    for sequence, key_head, part, position in task.indices(batch, heads // group, parts, queries):
        top, height = key_head * group + part * together, smaller(together, group - part * together)
        live = rules.live_keys(sequence, keys)
        own_key = live - queries + position
        end = rules.end_key(own_key, live)
        for row in loop(0, together):  # Spare rows repeat the last one.
            head = top + smaller(row, height - 1)
            widen(query.row(row), q.row(sequence, head, position), head_size)
            for feature in loop(0, value_size, WIDE):
                mixed.row(row).store(Span(feature), constant(0, F32, WIDE))
            peaks.set(row, constant(-math.inf, F32))
            totals.set(row, constant(0, F32))

        for first in loop(rules.first_key(own_key), end, ROW_KEY_BLOCK):
            count = smaller(ROW_KEY_BLOCK, end - first)
            key_rows, value_rows = (
                rules.rows(cache, sequence, key_head, first, count) for cache in (k, v)
            )
            for key in loop(0, count, LANES // together):
                taken = [smaller(key + i, count - 1) for i in range(LANES // together)]
                # The hardware foresees neither scattered blocks nor values read in strips.
                if together > 1 or rules.block_table:
                    coming = [key_rows(smaller(i + _KEYS_AHEAD, count - 1)) for i in taken]
                    _prefetch_rows(coming, head_size)
                    _prefetch_rows([*map(value_rows, taken)], value_size)
                dots = _dot_products(query, together, [*map(key_rows, taken)], head_size)
                for i, products in enumerate(dots):
                    weights.row(i).store(Span(key, len(taken)), products)
            for row in loop(0, together):
                head = top + smaller(row, height - 1)
                mask_row = mask and mask.row(sequence, head, position).skip(first)
                peak = Variable(peaks.get(row))
                fade, total = _weigh(weights.row(row), count, rules, mask_row, peak)
                peaks.set(row, peak.value)
                fades.set(row, fade)
                totals.set(row, fma(totals.get(row), fade, total))
            _mix_values(mixed, together, fades, weights, value_rows, count, value_size)

        for row in loop(0, height):
            for span in spans(0, value_size):
                result = normalized(mixed.row(row).load(Span(span.start)), totals.get(row))
                out.row(sequence, top + row, position).store(span, result)


def _prefetch_rows(rows: list[Row], size: Reg) -> None:
    for feature in loop(0, size, 64 // rows[0].dtype.itemsize):
        for row in rows:
            prefetch(row.address(feature))


def _dot_products(queries: Array, height: int, keys: list[Row], head_size: Reg) -> list[Reg]:
    """For each query, a lane for each key. There are LANES products in all."""
    dots = [[Variable(constant(0, F32, LANES)) for _ in keys] for _ in range(height)]
    for span in spans(0, head_size, LANES):
        loaded = [key.load(span) for key in keys]
        for row, sums in enumerate(dots):
            features = queries.row(row).load(Span(span.start, LANES))
            for dot, key in zip(sums, loaded, strict=True):
                dot.value = fma(features, key, dot.value)
    joined = lane_sums([dot.value for sums in dots for dot in sums])
    return [shuffle(joined, joined, range(i, i + len(keys))) for i in range(0, LANES, len(keys))]


def _weigh(
    dots: Row, count: Reg, rules: Rules, mask: Row | None, peak: Variable
) -> tuple[Reg, Reg]:
    """Turn dot products into weights. Return by what the old sums shrink, and the new ones' sum."""
    highest = Variable(peak.value.splat(LANES))
    for key in loop(0, count, LANES):
        span, whole = Span(key, LANES, smaller(LANES, count - key)), Span(key, LANES)
        scores = span.or_else(rules.adjust(dots.load(whole), mask, span), -math.inf)
        dots.store(whole, scores)
        highest.value = larger(scores, highest.value)
    shift, fade = raise_peak(peak, across_lanes(larger, highest.value))
    sums = Variable(constant(0, F32, LANES))
    for key in loop(0, count, LANES):
        block = exp(dots.load(Span(key, LANES)) - shift)
        dots.store(Span(key, LANES), block)
        sums.value += block
    return fade, lane_sum(sums.value)


def _mix_values(
    mixed: Array, height: int, fades: Row, weights: Array, values: Rows, count: Reg, size: Reg
) -> None:
    def mix(span: Span) -> None:
        whole = Span(span.start, span.lanes)
        sums = [Variable(constant(0, F32, span.lanes)) for _ in range(height)]
        for key in loop(0, count):
            loaded = values(key).load(span)
            for row, total in enumerate(sums):
                total.value = fma(weights.row(row).get(key), loaded, total.value)
        for row, total in enumerate(sums):
            target = mixed.row(row)
            target.store(whole, fma(target.load(whole), fades.get(row), total.value))

    # Eight independent sums hide the latency of the multiply-add.
    lanes = 8 * LANES // height
    broad = size - size % lanes
    for feature in loop(0, broad, lanes):
        mix(Span(feature, lanes))
    for span in spans(broad, size):
        mix(span)
