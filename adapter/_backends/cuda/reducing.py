"""Lowerings for the primitives that combine elements along axes. See `reduce.cu` and `scan.cu`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..._core.arguments import Access, Argument, Constant
from ..._core.folding import Folding, Scan
from ..._core.formula import IDENTITY
from ..._core.layout import ceil_div, next_power_of_two, round_up
from ..._core.reducing import Combine, Reduce
from ..._core.value import Value
from ..folding import Axes, Axis, Results, ScanWalk, Walk, as_folding, padded
from ..routing import Route, route
from .cutensor.routes import reduction_routes
from .launch import PACK_BYTES, access, launch
from .runtime import runtime_of

_THREADS = 256
_THREADS_PER_MULTIPROCESSOR = 2048
# Packs that a thread loads in a step, before it uses any.
_UNROLL = 4
# A thread finds its place and joins its team in about the time of two steps.
_MIN_STEPS, _AMPLE_STEPS = 2, 8
# A thread's running float sums are rounded once a step.
_MAX_FLOAT_STEPS = 64
_SECTOR_BYTES = 32


def lower_reduce(work: Reduce) -> None:
    ours = Route("reduce", "adapter", lambda work: lower_folding(as_folding(work)))
    theirs = reduction_routes(work)
    is_theirs = theirs and work.combine is Combine.SUM and _is_scattered(Axes(as_folding(work)))
    route(work, [*theirs, ours] if is_theirs else [ours, *theirs])


def _is_scattered(axes: Axes) -> bool:
    """Whether there are several reduced axes, and our rows would use only part of each sector."""
    walk = axes.walk(_waste)
    x = walk.arrays[axes.largest]
    lies_end_to_end = x.shape[-1] in map(abs, x.strides[-2:-1] + x.strides[-3:-2])
    is_short = x.shape[-1] * x.dtype.itemsize < _SECTOR_BYTES and not lies_end_to_end
    return len(axes.reduced) > 1 and (is_short or abs(x.strides[-1]) > 1)


def lower_folding(work: Folding) -> None:
    axes = Axes(work)
    if axes.emit_bundled():
        return
    walk = axes.walk(_waste)
    across, length = not walk.row.is_reduced, _pack_length(walk.arrays)
    packs, rows = ceil_div(walk.width, length), walk.reduced_rows
    unroll = _unroll(walk.arrays, length) if walk.group == 1 else 1
    wide, deep = _team_across(walk, packs) if across else _team_along(walk, packs)
    is_tall = across or (rows > deep and packs % (wide * unroll) > 0 and packs < 4 * wide * unroll)
    tiles = ceil_div(packs, wide if is_tall else wide * unroll)
    teams = walk.kept_rows * (tiles if across else 1)
    steps = ceil_div(rows, deep * unroll if is_tall else deep) * (1 if across else tiles)
    # Several rounds of resident threads even out the multiprocessors' loads.
    wanted = 2 * _resident_threads(work.out) // (teams * wide * deep)
    part_steps = max(ceil_div(steps, max(wanted, 1)), _MIN_STEPS)
    if steps <= _AMPLE_STEPS:
        part_steps = steps  # Quicker than a second launch.
    if work.fold.adds and work.compute.is_floating_point:
        part_steps = min(part_steps, _MAX_FLOAT_STEPS)
    parts = ceil_div(steps, part_steps)
    terms = (*work.terms, IDENTITY, IDENTITY)[:2]

    def launch_parts(results: Results) -> None:
        options = (length, unroll, is_tall, across, walk.group, int(work.fold), len(work.terms))
        arguments: list[Argument] = [*map(Constant, options), Constant(work.compute)]
        arguments += map(Constant, (*terms, results.finish or IDENTITY))
        arguments += [walk.kept, walk.reduced, walk.width]
        arguments += [[_bits(wide), _bits(deep), tiles, parts, ceil_div(steps, parts)]]
        arguments += [results.full_count, *padded(results.outs), walk.positions, *walk.inputs]
        launch(
            work.out.program,
            "reduce.cu",
            "reduce",
            arguments,
            blocks=ceil_div(parts * teams * wide * deep, _THREADS),
            threads=_THREADS,
            length=length * walk.group,
            resident_blocks=_resident_blocks(work, length if across else 1),
            unaligned=() if across else results.outs,
        )

    walk.run(parts, launch_parts)


def _waste(axes: Axes, row: Axis) -> float:
    """Roughly how much more than it needs a warp fetches, if its threads lie along this axis."""
    waste = 1 / row.size
    for footprint, stride in zip(axes.footprints, row.strides, strict=False):
        waste += footprint / max(axes.footprints) * (min(abs(stride), 64) if stride else 1.25)
    return waste


def _team_along(walk: Walk, packs: int) -> tuple[int, int]:
    """How many threads wide and deep a team is."""
    rows = walk.reduced_rows
    size = _team_size(walk, walk.kept_rows, packs * rows, _THREADS)
    size = max(size, min(next_power_of_two(packs // _UNROLL), 8))  # Whole lines, where rows allow.
    # A square tile serves both an input that lies along the row and one that lies across it.
    wide = min(next_power_of_two(packs), 8 if walk.has_crossed_input else size, size)
    deep = min(size // wide, next_power_of_two(rows))
    return min(size // deep, next_power_of_two(packs)), deep


def _team_across(walk: Walk, packs: int) -> tuple[int, int]:
    wide = min(next_power_of_two(packs), 32)
    return wide, _team_size(walk, walk.kept_rows * packs, walk.reduced_rows, _THREADS // wide)


def _team_size(walk: Walk, outputs: int, loads: int, most: int) -> int:
    """How many threads share the loads of an output: few, unless that leaves the GPU idle."""
    filling = ceil_div(2 * _resident_threads(walk.work.out), outputs)
    size = max(loads // (_UNROLL * _AMPLE_STEPS), min(filling, ceil_div(loads, _UNROLL)))
    return min(next_power_of_two(size), most)


def lower_scan(work: Scan) -> None:
    walk = ScanWalk(work, narrowest=_SECTOR_BYTES // min(work.inputs[-1].dtype.itemsize, 8))
    length, resident = _pack_length(walk.inputs), _resident_threads(work.out)
    options: tuple[int, ...]
    if walk.across:
        threads, step = walk.kept_rows * ceil_div(walk.width, length), _UNROLL
        options, last = (length, _unroll(walk.inputs, length)), walk.width
    else:
        length = max(length, 8)  # Spreads the cost of the team's scan over more elements.
        most = 32 if 32 * walk.kept_rows >= resident else _THREADS  # A warp needs no barrier.
        team = min(next_power_of_two(ceil_div(walk.length, length)), most)
        threads, step = walk.kept_rows * team, team * length
        options, last = (length,), _bits(team)
    # Parts cost a second reading of the input, so they are for work that leaves the GPU idle.
    wanted = 2 * resident // threads if 4 * threads <= resident else 1
    part_length = round_up(ceil_div(walk.length, wanted), step)
    if wanted > 1:
        part_length = min(max(part_length, _AMPLE_STEPS * step), round_up(walk.length, step))
    parts, carries = ceil_div(walk.length, part_length), walk.carries(part_length)
    launch(
        work.out.program,
        "scan.cu",
        "scan_across" if walk.across else "scan_along",
        [
            *map(Constant, (*options, int(work.fold), work.compute)),
            *(walk.kept, walk.length, parts, part_length, last, *padded(walk.outs)),
            *(padded(carries) if carries else (None, None)),
            *walk.inputs,
        ],
        blocks=ceil_div(threads * parts, _THREADS),
        threads=_THREADS,
        length=length,
        resident_blocks=_resident_blocks(work, length),
        unaligned=carries,
    )


def _pack_length(arrays: Sequence[Value]) -> int:
    """Enough elements for every array that can move packs to move 16 bytes or more."""
    aligned = [x for x in arrays if access(x, 1) is not Access.DENSE]
    return PACK_BYTES // min([x.dtype.itemsize for x in aligned], default=4)


def _unroll(arrays: Sequence[Value], length: int) -> int:
    """Fewer packs at once, where they would take too many registers."""
    registers = 0
    for x in arrays:
        if access(x, length) is not Access.DENSE:
            registers += length * x.dtype.itemsize // 4
        else:
            registers += (length if x.strides[-1] else 1) * ceil_div(x.dtype.itemsize, 4)
    return _UNROLL if registers <= 10 and length <= 8 else _UNROLL // 2


def _resident_blocks(work: Folding | Scan, states: int) -> int:
    """With many wide states, the assembler would rather spill than pass 128 registers."""
    return int(states * work.fold.size * work.compute.itemsize >= 128)


def _resident_threads(x: Value) -> int:
    return runtime_of(x).gpu.multiprocessors * _THREADS_PER_MULTIPROCESSOR


def _bits(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


LOWERINGS: dict[type, Callable[[Any], None]] = {
    Reduce: lower_reduce,
    Folding: lower_folding,
    Scan: lower_scan,
}
