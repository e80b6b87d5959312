"""Dot products at the speed of memory, a vector's worth of them at a time."""

from __future__ import annotations

from ..._core.arguments import Access
from .arrays import Array, Span, Task
from .language import (
    I32,
    Operand,
    Reg,
    Variable,
    lane_numbers,
    loop,
    prefetch,
    select,
    smaller,
    when,
)
from .maths import lane_sums, transpose
from .modes import A, B, Group, Numbers, Offsets, block_count, lanes_for

MAX_RUNS = 256
# Each lane adds this many terms before they join its total.
_STEPS = 32


def contract_dots(
    task: Task,
    out: Array,
    a: Array,
    b: Array,
    sizes: list[Reg],
    parts: list[Reg],
    block: Reg,
    b_step: Reg,
    bytes_ahead: list[Reg],
    tables: list[Reg],
) -> None:
    """The arrays are rows along one mode of the result. A sum is over `runs` runs of `length`
    terms, which are dense in `a`. They are dense in `b` too, unless its row is, and then they lie
    `b_step` bytes apart. The row and a run are no shorter than a vector.

    An item is a block of a row, for one part of each run.
    """
    others, summed = map(Group.at_word, tables)
    other_count, width, runs, length = sizes
    part_count, part_length, part_bytes = parts
    factors, lanes, size = Numbers(a.dtype), lanes_for(a.dtype), a.dtype.itemsize
    a_runs, b_runs = (Offsets.on_stack(MAX_RUNS) for _ in range(2))
    summed.tabulate(a_runs, A, 0, runs)
    summed.tabulate(b_runs, B, 0, runs)

    def vectors(first: Reg, apart: Operand, ahead: Reg) -> list[Reg]:
        for i in range(lanes):
            prefetch(first + apart * i + ahead)
        return [factors.read(first + apart * i, lanes) for i in range(lanes)]

    def add(totals: list[Variable], left: Reg, right: Reg, k: Reg, is_new: Reg | None) -> None:
        lefts = vectors(left + k * size, a.first.stride * size, bytes_ahead[0])
        if b.first.access is Access.BROADCAST:
            rights = [factors.read(right + k * size, lanes)] * lanes
        elif b.first.access is Access.DENSE:
            rights = transpose(vectors(right + k * b_step, b_step, bytes_ahead[1]))
        else:
            rights = vectors(right + k * size, b.first.stride * size, bytes_ahead[1])
        for total, x, y in zip(totals, lefts, rights, strict=True):
            more = factors.multiply_add(x, y, total.value)
            total.value = more if is_new is None else select(is_new, more, total.value)

    for index, part, number in task.indices(other_count, part_count, block_count(width, block)):
        out_offset, a_offset, b_offset = others.locate(index)
        target = out.first._replace(pointer=out.first.pointer + (out_offset + part * part_bytes))
        low = part * part_length
        high = smaller(low + part_length, length)
        for start in loop(number * block, smaller((number + 1) * block, width), lanes):
            first = smaller(start, width - lanes)
            totals = [Variable(factors.zeros(lanes)) for _ in range(lanes)]
            for run in loop(0, runs):
                left = a.first.address(first) + (a_offset + a_runs.get(run))
                right = b.first.address(first) + (b_offset + b_runs.get(run))
                for begin in loop(low, high, _STEPS * lanes):
                    end = smaller(begin + _STEPS * lanes, high)
                    rest = (end - begin) % lanes
                    partials = [Variable(factors.zeros(lanes)) for _ in totals]
                    for k in loop(begin, end - rest, lanes):
                        add(partials, left, right, k, None)
                    with when(rest > 0):
                        is_new = lane_numbers(lanes) >= (lanes - rest).cast("trunc", I32)
                        add(partials, left, right, end - lanes, is_new)
                    for total, partial in zip(totals, partials, strict=True):
                        total.value = factors.add(total.value, partial.value)
            target.store(Span(first, lanes), lane_sums([total.value for total in totals]))
