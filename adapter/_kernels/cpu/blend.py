"""Weighted sums of elements that lie at listed offsets."""

from __future__ import annotations

from ..._core.arguments import Access
from ..._core.blending import OUTSIDE
from .arrays import Array, Row, Span, Task, spans
from .elementwise import pieces
from .language import Reg, Variable, constant, fma, gather_lanes, lane_numbers, loop, select


def blend(
    task: Task,
    rows: list[Reg],
    width: Reg,
    out: Array,
    source: Array,
    offsets: Array,
    weights: Array | None,
    taps: Reg,
    taps_apart: Reg,
) -> None:
    for index, start, stop in pieces(task, rows, width):
        target, origin, places = (x.row(*index) for x in (out, source, offsets))
        for span in spans(start, stop):
            if weights is None:
                target.store(span, _read(origin, places, span)[0])
                continue
            shares = weights.row(*index)
            total = Variable(constant(0, shares.get(0).element, span.lanes))
            for tap in loop(0, taps):
                values, is_outside = _read(origin, places.moved(tap * taps_apart), span)
                added = fma(shares.moved(tap * taps_apart).load(span), values, total.value)
                total.value = select(is_outside, total.value, added)
            target.store(span, total.value)


def _read(origin: Row, places: Row, span: Span) -> tuple[Reg, Reg]:
    is_shared = places.access is Access.BROADCAST
    offsets = places.get(0) if is_shared else places.load(span)
    is_outside = offsets.equals(OUTSIDE)
    offsets = select(is_outside, 0, offsets)
    if is_shared:
        return origin.moved(offsets).load(span), is_outside.splat(span.lanes)
    if origin.access is not Access.BROADCAST:  # The row runs along a batch.
        columns = span.or_else(lane_numbers(span.lanes, offsets.element) + span.start, 0)
        offsets += columns * (origin.stride if origin.access is Access.STRIDED else 1)
    found = [origin.moved(offsets.lane(lane)).get(0) for lane in range(span.lanes)]
    return gather_lanes(found), is_outside
