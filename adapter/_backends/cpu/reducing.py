"""Lowerings for the primitives that combine elements along axes.

How work is cut into parts depends on its shape alone, so the thread count never changes a result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.arguments import Argument, Constant
from ..._core.dtype import float32
from ..._core.folding import Fold, Folding, Scan
from ..._core.layout import ceil_div, round_up
from ..._core.reducing import Reduce
from ..._kernels.cpu import reduce, scan
from ..._kernels.cpu.target import LANES, WIDE
from ..folding import Axes, Axis, Results, ScanWalk, Walk, as_folding
from .launch import launch

_WANTED_ITEMS = 64
_MIN_PART = 1 << 17  # Elements.
_PIECE = 1024
# The lines of an input that lies across the row stay cached while the next rows use them.
_CROSSED_PIECE = 128
# More rows at once than this are more streams than the hardware fetches ahead for.
_DEPTH = 8
_NARROW_DEPTH = 32
# Float64 sums have no wider type to be joined in, so their parts are short.
_MAX_FLOAT64_STEPS = 256


def lower_reduce(work: Reduce) -> None:
    lower_folding(as_folding(work))


def lower_folding(work: Folding) -> None:
    axes = Axes(work)
    if not axes.emit_bundled():
        walk = axes.walk(_cycles)
        (_fold_along if walk.row.is_reduced else _fold_across)(walk)


def _cycles(axes: Axes, row: Axis) -> float:
    """A rough cost for each element, if kernels move along this axis."""
    lanes = _lanes(row.size)
    cost = (24 if row.is_reduced else 4) / row.size
    heaviest = max(axes.footprints)
    for x, footprint, stride in zip(axes.arrays, axes.footprints, row.strides, strict=False):
        if stride in (0, 1):
            cost += (1 if stride else 1.5) / lanes
        else:
            cost += 0.7 + min(abs(stride) * x.dtype.itemsize / 32, 3) * footprint / heaviest
    if not row.is_reduced and row.strides[len(axes.arrays)] != 1:
        cost += 2 / axes.count
    return cost


def _lanes(width: int) -> int:
    return LANES if width >= LANES else 4 if width >= 4 else 1


def _fold_along(walk: Walk) -> None:
    by_piece = walk.has_crossed_input
    piece = _CROSSED_PIECE if by_piece else _PIECE
    steps = walk.reduced_rows * ceil_div(walk.width, piece)
    options = (_lanes(walk.width), steps == 1, by_piece)
    _launch_fold(walk, reduce.reduce_along, piece, steps, walk.kept_rows, options)


def _fold_across(walk: Walk) -> None:
    work, lanes = walk.work, _lanes(walk.width)
    is_dense = walk.group == 1 and all(x.strides[-1] in (0, 1) for x in walk.arrays)
    if is_dense and walk.width >= 2 * WIDE:
        lanes = 2 * WIDE if work.fold.size * work.compute.itemsize == 4 else WIDE
    rows = walk.arrays[walk.axes.largest]
    depth = _DEPTH if abs(rows.strides[-2]) * rows.dtype.itemsize > 256 else _NARROW_DEPTH
    *outer, last = walk.reduced.sizes
    steps = walk.reduced_rows // last * ceil_div(last, depth)
    items = walk.kept_rows * ceil_div(walk.width, reduce.TILE)
    options = (lanes, steps == 1 and not outer, walk.group)
    _launch_fold(walk, reduce.reduce_across, depth, steps, items, options)


def _launch_fold(
    walk: Walk,
    kernel: Callable[..., None],
    step_size: int,
    steps: int,
    items: int,
    options: tuple[int, ...],
) -> None:
    work, elements = walk.work, walk.axes.outputs * walk.axes.count
    parts = max(min(_WANTED_ITEMS // items, elements // items // _MIN_PART), 1)
    part_steps = ceil_div(steps, parts)
    if work.fold.adds and work.compute.is_floating_point and work.compute is not float32:
        part_steps = min(part_steps, _MAX_FLOAT64_STEPS)
    parts = ceil_div(steps, part_steps)

    def launch_parts(results: Results) -> None:
        arguments: list[Argument] = [walk.kept, walk.reduced, walk.width, step_size]
        arguments += [parts, part_steps, results.full_count, [*results.outs], walk.inputs]
        arguments += [walk.positions, [*map(Constant, work.terms)]]
        arguments += [None if results.finish is None else Constant(results.finish)]
        arguments += map(Constant, (work.fold, work.compute, *options))
        cost = elements * len(walk.arrays) * work.fold.size // 2
        launch(work.out.program, kernel, arguments, items=items * parts, work=cost)

    walk.run(parts, launch_parts)


def lower_scan(work: Scan) -> None:
    walk = ScanWalk(work, narrowest=2)
    items = walk.kept_rows * ceil_div(walk.width, scan.TILE)
    # In order, a zero stays zero. A later part's own product could overflow, and make it NaN.
    is_serial = work.fold in (Fold.PRODUCT, Fold.COMPLEX_PRODUCT)
    # Parts cost a second reading of the input, so they are only for work that few could share.
    parts = 1 if is_serial or items >= 4 else work.out.numel // items // (2 * _MIN_PART)
    part_length = round_up(ceil_div(walk.length, min(max(parts, 1), _WANTED_ITEMS)), LANES)
    carries = walk.carries(part_length)
    is_dense = all(x.has_dense_rows for x in (*walk.inputs, *walk.outs))
    if walk.across:
        lanes = _lanes(walk.width)
    else:
        lanes = _lanes(walk.length) if is_dense and not (is_serial or work.fold.searches) else 1
    launch(
        work.out.program,
        scan.scan_across if walk.across else scan.scan_along,
        [
            *(walk.kept, walk.length, part_length, *([walk.width] if walk.across else [])),
            [*walk.outs],
            [*walk.inputs],
            [*carries],
            *map(Constant, (work.fold, work.compute, lanes)),
        ],
        items=items * ceil_div(walk.length, part_length),
        work=2 * work.out.numel * work.fold.size,
        streams=walk.outs if lanes == LANES else (),
    )


LOWERINGS: dict[type, Callable[[Any], None]] = {
    Reduce: lower_reduce,
    Folding: lower_folding,
    Scan: lower_scan,
}
