"""The position of a row's first maximum."""

from __future__ import annotations

from .arrays import Array, Row, Task, spans
from .language import Reg, Variable, larger, loop, select, smaller, when, while_
from .maths import across_lanes
from .target import WIDE

_BLOCK = 256


def argmax(task: Task, rows: list[Reg], width: Reg, out: Array, x: Array) -> None:
    """Vectors find the block that holds the winner, and only that block is searched."""
    for index in task.indices(*rows):
        source = x.row(*index)
        best, position = Variable(source.get(0)), Variable(0)
        for block in loop(0, width, _BLOCK):
            peaks = Variable(best.value.splat(WIDE))
            for span in spans(block, smaller(block + _BLOCK, width)):
                peaks.value = _better(span.or_else(source.load(span), peaks.value), peaks.value)
            peak = across_lanes(_better, peaks.value)
            with when(_beats(peak, best.value)):
                best.value, position.value = peak, block
        out.row(*index).set(0, _first_match(source, best.value, position, width))


def _first_match(source: Row, best: Reg, position: Variable, width: Reg) -> Reg:
    with while_(lambda: (position.value < width - 1) & _beats(best, source.get(position.value))):
        position.value += 1
    return position.value


def _better(a: Reg, b: Reg) -> Reg:
    return select(a.is_nan(), a, larger(a, b)) if a.is_float else larger(a, b)


def _beats(a: Reg, b: Reg) -> Reg:
    return (a > b) | (a.is_nan() & ~b.is_nan()) if a.is_float else a > b
