"""Rotary embedding from cosines and sines."""

from __future__ import annotations

from typing import Any

from .arrays import Array, Span, Task, spans
from .elementwise import PREFETCH_BYTES, looked_up
from .language import Reg, fma, shuffle


def rotary(
    task: Task,
    rows: list[Reg],
    width: Reg,
    pairs: Reg,
    out: Array,
    x: Array,
    cos: Array,
    sin: Array,
    positions: list[Any] | None,
    interleaved: bool,
) -> None:
    for index in task.indices(*rows):
        source, target = x.row(*index), out.row(*index)
        cosines, sines = cos.row(*index), sin.row(*index)
        if positions:
            offset = looked_up(positions, index)
            cosines, sines = cosines.moved(offset), sines.moved(offset)
        for span in spans(0, pairs):
            c, s = cosines.load(span), sines.load(span)
            if interleaved:
                both = Span(
                    2 * span.start, 2 * span.lanes, None if span.live is None else 2 * span.live
                )
                source.prefetch(both, PREFETCH_BYTES)
                mixed = source.load(both)
                a, b = (shuffle(mixed, mixed, range(first, both.lanes, 2)) for first in (0, 1))
                woven = [i // 2 + i % 2 * span.lanes for i in range(both.lanes)]
                target.store(both, shuffle(*_turn(a, b, c, s), woven))
            else:
                upper = span._replace(start=span.start + pairs)
                source.prefetch(span, PREFETCH_BYTES)
                source.prefetch(upper, PREFETCH_BYTES)
                a, b = _turn(source.load(span), source.load(upper), c, s)
                target.store(span, a)
                target.store(upper, b)
        for span in spans(2 * pairs, width):
            target.store(span, source.load(span))


def _turn(a: Reg, b: Reg, cos: Reg, sin: Reg) -> tuple[Reg, Reg]:
    return fma(a, cos, -(b * sin)), fma(b, cos, a * sin)
