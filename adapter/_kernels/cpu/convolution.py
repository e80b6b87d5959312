"""Convolution of a *staged* input, in which every tap of a row of places is a dense run.

A staged input is padded, has the compute type, and may be read a vector beyond its end. Its array
holds the first tap of a group's first channel, and `distances` lead to the other terms of a sum.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.dtype import DType
from ..._core.formula import Formula
from .arrays import Array, Row, Span, Task, spans
from .language import (
    F32,
    I32,
    Reg,
    Variable,
    constant,
    either,
    fma,
    lane_numbers,
    loop,
    select,
    smaller,
    while_,
)
from .maths import evaluate
from .matmul import Packing, count_blocks, matmul_blocked
from .target import WIDE
from .tile import panel_rows
from .windows import ROWS, block


def list_distances(
    task: Task, out: Array, channels: Reg, channel_stride: Reg, axes: list[list[Reg]]
) -> None:
    """out[channel, tap], flat. Each axis has its taps, their period, and two strides."""

    def along(size: Reg, period: Reg, within: Reg, between: Reg) -> Iterator[Reg]:
        for tap in loop(0, size):
            yield tap % period * within + tap // period * between

    taps, tap = axes[0][0] * axes[1][0] * axes[2][0], Variable(0)
    for z in along(*axes[0]):
        for y in along(*axes[1]):
            for x in along(*axes[2]):
                for channel in loop(0, channels):
                    out.first.set(channel * taps + tap.value, channel * channel_stride + z + y + x)
                tap.value += 1


def terms(row: Row, span: Span, distances: Array, count: Reg) -> Iterator[tuple[Reg, Reg]]:
    """Loop over the terms for a span of places, each with its number."""
    for k in loop(0, count):
        yield k, row.moved(distances.first.get(k)).load(Span(span.start))


def convolve_directly(
    task: Task,
    extents: list[Reg],
    places: list[Reg],
    depth: Reg,
    out: Array,
    staged: Array,
    distances: Array,
    weight: Array,
    bias: Array | None,
    epilogue: Formula,
) -> None:
    """For groups with too few results to fill a tile. weight is `[G, O, depth]`."""
    height, width = places
    for n, g, o, z, rows in task.indices(*extents, count_blocks(height, ROWS)):
        for y in loop(*block(rows, ROWS, height)):
            for span in spans(0, width):
                total = Variable(constant(0, F32, WIDE))
                for k, values in terms(staged.row(n, g, z, y), span, distances, depth):
                    total.value = fma(weight.row(g, o).get(k), values, total.value)
                biased = total.value + bias.row(g).get(o) if bias else total.value
                out.row(n, g, o, z, y).store(span, evaluate(epilogue, [biased]))


def convolve_by_tiles(
    task: Task,
    batch: list[Reg],
    sizes: list[Reg],
    out: Array,
    weight: Array,
    staged: Array,
    bias: Array | None,
    epilogue: Formula,
    block_columns: Reg,
    block_rows: Reg,
    scratch: Array,
    places: list[Reg],
    distances: Array,
    x_dtype: DType,
) -> None:
    """The blocked product, whose panels are unfolded as they are packed."""
    height, width = places

    def pack(
        panel: Array, source: Array, first: Reg, columns: Reg, start: Reg, depth: Reg, paired: bool
    ) -> None:
        done, lanes = Variable(0), lane_numbers(WIDE)
        live = smaller(columns - first, WIDE)
        with while_(lambda: done.value < live):  # Once for each row of places in the panel.
            lane = done.value
            row, x = (first + lane) // width, (first + lane) % width
            done.value = smaller(lane + width - x, live)
            run = source.row(row // height, row % height).skip(x - lane)
            chosen = (lanes >= lane.cast("trunc", I32)) & (lanes < done.value.cast("trunc", I32))

            def term(k: Reg, run: Row = run) -> Reg:
                source = run.moved(distances.first.get(start + k))
                source.prefetch(Span(0), 2 * WIDE * source.dtype.itemsize)
                return source.load(Span(0))

            for is_first in either(lane.equals(0)):
                for k, values in panel_rows(term, depth, paired):
                    others = 0.0 if is_first else panel.row(k).load(Span(0))
                    panel.row(k).store(Span(0), select(chosen, values, others))

    blocking = (block_columns, block_rows, scratch)
    operands = out, weight, staged, bias, epilogue
    matmul_blocked(
        task, batch, sizes, *operands, *blocking, True, packing=Packing(pack, holds=x_dtype)
    )
