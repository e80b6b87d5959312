"""What the attention kernels share: a running softmax over the keys that a query sees.

It takes a block of keys at a time, so the scores are never stored whole.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ..._core.dtype import bool_, float32, int64
from .arrays import Array, Row, Span, Task, spans
from .conversion import convert
from .language import (
    I64,
    Reg,
    Variable,
    larger,
    leave,
    load,
    loop,
    select,
    smaller,
    stack_bytes,
    store,
    when,
    while_,
)
from .maths import exp, tanh
from .target import WIDE

ROW_KEY_BLOCK = 128

# Some consecutive keys or values, by their number among those.
Rows = Callable[[Reg], Row]


class Rules(NamedTuple):
    """Which keys a query sees, where they lie, and what becomes of their scores."""

    scale: Reg
    causal: Reg
    window: Reg
    softcap: Reg | None
    kv_lengths: Array | None
    block_table: Array | None
    block_size: Reg

    def live_keys(self, sequence: Reg, keys: Reg) -> Reg:
        return convert(self.kv_lengths.first.get(sequence), int64) if self.kv_lengths else keys

    def first_key(self, own_key: Reg) -> Reg:
        return select(self.window > 0, larger(own_key - self.window + 1, 0), 0)

    def end_key(self, own_key: Reg, live: Reg) -> Reg:
        return select(self.causal > 0, smaller(own_key + 1, live), live)

    def block(self, sequence: Reg, entry: Reg) -> Reg:
        assert self.block_table
        return convert(self.block_table.row(sequence).get(entry), int64)

    def rows(self, cache: Array, sequence: Reg, head: Reg, first: Reg, count: Reg) -> Rows:
        """The rows of `count` keys from `first`, which are no more than ROW_KEY_BLOCK."""
        if self.block_table is None:
            return lambda key: cache.row(sequence, head, first + key)
        offsets, done = stack_bytes(8 * ROW_KEY_BLOCK), Variable(0)
        with while_(lambda: done.value < count):
            start = done.value
            entry, slot = (first + start) // self.block_size, (first + start) % self.block_size
            origin = self.block(sequence, entry) * cache.strides[0]
            done.value = smaller(start + self.block_size - slot, count)
            for key in loop(start, done.value):
                store(offsets + key * 8, origin + (slot + key - start) * cache.strides[2])
        return lambda key: cache.row(0, head).moved(load(offsets + key * 8, I64))

    def adjust(self, scores: Reg, mask: Row | None, span: Span) -> Reg:
        scores *= convert(self.scale, float32)
        if self.softcap is not None:
            cap = convert(self.softcap, float32)
            scores = tanh(scores / cap) * cap
        if mask is None:
            return scores
        entries = mask.load(span)
        return select(entries > 0, scores, -math.inf) if mask.dtype is bool_ else scores + entries


def find_bad_block(task: Task, queries: Reg, blocks: Reg, options: list[Reg]) -> None:
    """Return the first block in use that is out of range, or zero. An item is a sequence."""
    rules = Rules(*options)  # type: ignore[arg-type]
    for sequence in loop(task.start, task.stop):
        live = rules.live_keys(sequence, queries)
        entries = (live + rules.block_size - 1) // rules.block_size
        for entry in loop(rules.first_key(live - queries) // rules.block_size, entries):
            block = rules.block(sequence, entry)
            with when((block < 0) | (block >= blocks)):
                leave(block)


def widen(target: Row, source: Row, size: Reg) -> None:
    """Zeros pad the target to a multiple of WIDE."""
    for span in spans(0, size):
        target.store(Span(span.start), source.load(span))


def raise_peak(peak: Variable, highest: Reg) -> tuple[Reg, Reg]:
    """What to subtract from new scores, and the factor by which the old sums shrink."""
    shift = select(highest.equals(-math.inf), 0.0, highest)
    fade = exp(peak.value - shift)
    peak.value = highest
    return shift, fade


def normalized(mixed: Reg, total: Reg) -> Reg:
    return select(total.equals(0.0), 0.0, mixed * (1.0 / total))


def padded(size: Reg) -> Reg:
    return (size + (WIDE - 1)) // WIDE * WIDE
