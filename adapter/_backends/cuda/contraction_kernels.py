"""Launches the kernels of `contract.cu`. They take any strides, and every arithmetic dtype."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from ..._core import dtype as dtypes
from ..._core.arguments import Argument, Constant, Extents
from ..._core.dtype import DType
from ..._core.layout import ceil_div, next_power_of_two
from ..._core.primitives import Contract
from ..._core.value import Value
from ..contractions import Mode, Modes, lower_by_parts, lower_without_scaling, modes_of
from ..routing import Refused
from .launch import PACK_BYTES, launch, pack_length

TILE = 64
_THREADS = 256
_MAX_SMALL_SIDE, _MAX_SMALL_MATRIX = 16, 64
_ITEMS, _HELD_BYTES = 4, 128
_ABSENT = Mode(1, 0, 0, 0)


def count(modes: Sequence[Mode]) -> int:
    return math.prod([mode.size for mode in modes])


def has_small_factor(modes: Modes) -> bool:
    depth, width = count(modes.summed), min(count(modes.left), count(modes.right))
    return max(depth, width) <= _MAX_SMALL_SIDE and depth * width <= _MAX_SMALL_MATRIX


def lower_small(work: Contract) -> None:
    """One pass over the larger factor, for work that `has_small_factor`."""
    if work.scaling:
        lower_without_scaling(work, lower_small)
        return
    modes = modes_of(work)
    if not has_small_factor(modes):
        raise Refused("neither factor is small")
    if count(modes.right) > count(modes.left):
        work = Contract(work.out, work.b, work.a)
        modes = modes_of(work)
    # Neighbouring threads go along the large factor's fastest mode.
    places = sorted(modes.batch + modes.left, key=lambda mode: -abs(mode.a or mode.out))
    places = [_ABSENT] * (2 - len(places)) + places
    parts, length = 1 + work.a.dtype.is_complex, places[-1].size
    out, a, b = (x.parts()[0] if parts == 2 else x for x in _views(work, places, places, places))
    compute, depth, width = _sum_type(a.dtype), count(modes.summed), count(modes.right)
    max_depth, max_width = (max(next_power_of_two(size), 4) for size in (depth, width))
    columns, terms = _offsets(modes.right, "out", parts), _offsets(modes.summed, "a", parts)
    read, written = _run_length(a, terms, parts), _run_length(out, columns, parts)
    shares_b = places[-1].b == 0 and length >= 32 * _ITEMS
    fitting = _HELD_BYTES // (max(max_depth * parts, 2 * written) * compute.itemsize)
    items = min(max(fitting, 1), _ITEMS) if shares_b else 1
    launch(
        out.program,
        "contract.cu",
        "contract_small",
        [
            *map(Constant, (items, max_depth, max_width, parts, read, written, compute)),
            *(_extents(places[:-1]), length, depth, width, out, a, b),
            _padded(columns, max_width),
            _padded(terms, max_depth),
            _padded(_offsets(modes.summed, "b", parts), max_depth),
            _padded(_offsets(modes.right, "b", parts), max_width),
        ],
        blocks=ceil_div(count(places[:-1]) * ceil_div(length, items), _THREADS),
        threads=_THREADS,
        # Left to itself, the assembler spills a little to fit one more block.
        resident_blocks=max(256 // (max_depth * max_width * parts * compute.itemsize), 1),
    )


def _offsets(modes: list[Mode], operand: str, parts: int) -> list[int]:
    steps = [[i * getattr(mode, operand) * parts for i in range(mode.size)] for mode in modes]
    return [sum(each) for each in itertools.product(*steps)]


def _padded(offsets: list[int], length: int) -> Argument:
    return [*offsets, *[0] * (length - len(offsets))]


def _run_length(places: Value, offsets: list[int], parts: int) -> int:
    """As many numbers as fill 16 bytes, if those of every place lie in such runs, and else 1."""
    length = pack_length(places)
    numbers = [offset + part for offset in offsets for part in range(parts)]
    runs = [start + i for start in numbers[::length] if start % length == 0 for i in range(length)]
    return length if numbers == runs and places.unsqueeze(-1).row_alignment >= PACK_BYTES else 1


def tile_count(modes: Modes) -> int:
    tiles = ceil_div(count(modes.left), TILE) * ceil_div(count(modes.right), TILE)
    return count(modes.batch) * tiles


def lower_tiled(work: Contract) -> None:
    """A classic GEMM through shared memory, without tensor cores."""
    if work.scaling:
        lower_without_scaling(work, lower_tiled)
        return
    if work.a.dtype.is_complex:
        lower_by_parts(work, lower_tiled)
        return
    modes = modes_of(work)
    if modes.left and modes.right and abs(modes.left[-1].out) < abs(modes.right[-1].out):
        work = Contract(work.out, work.b, work.a)  # Neighbouring threads write along the right.
        modes = modes_of(work)
    batch, left, right, summed = groups = [group or [_ABSENT] for group in modes]
    out, a, b = _views(work, batch + left + right, batch + left + summed, batch + right + summed)
    launch(
        out.program,
        "contract.cu",
        "contract_tiled",
        [
            Constant(_sum_type(a.dtype)),
            *map(_extents, groups),
            # The kernel uses only strides, so one form of row serves every layout.
            *(x.restride((*x.shape, 1), (*x.strides, 1)) for x in (out, a, b)),
            int(abs(summed[-1].a) <= abs(left[-1].a)),
            int(abs(summed[-1].b) <= abs(right[-1].b)),
        ],
        blocks=tile_count(modes),
        threads=_THREADS,
        resident_blocks=1 if a.dtype.itemsize == 8 else 2,
    )


def _views(work: Contract, *axes: list[Mode]) -> list[Value]:
    """The result and the two factors, each with its own list of modes as its axes."""
    return [
        x.restride(_extents(modes).sizes, tuple([mode[field] for mode in modes]))
        for field, (x, modes) in enumerate(zip(work[:3], axes, strict=True), 1)
    ]


def _extents(modes: Sequence[Mode]) -> Extents:
    return Extents(tuple([mode.size for mode in modes]))


def _sum_type(dtype: DType) -> DType:
    if dtype.is_floating_point:
        return dtypes.compute_type(dtype)
    return dtypes.uint64 if dtype.itemsize == 8 else dtypes.uint32
