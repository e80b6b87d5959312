"""Lowerings for convolution and pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._core.arguments import Argument, Constant, Extents
from ..._core.dtype import MODEL_FLOATS, float32, int64
from ..._core.layout import ceil_div, dense_strides
from ..._core.quantized_views import tiles
from ..._core.value import Value
from ..._core.windows import (
    ADAPTIVE,
    CPU_PIECE,
    Convolve,
    Fold,
    MaxPool,
    MeanPool,
    Sample,
    Unfold,
    Window,
    Windows,
    window_words,
    within,
)
from ..._kernels.cpu import convolution, pooling, windows
from ..._kernels.cpu.matmul import LEFT_STRIDE
from ..._kernels.cpu.target import LANES, TILE_ROWS, WIDE
from ..._kernels.cpu.windows import COLUMNS, ROWS
from .launch import launch, scratch_for, thread_count
from .matmul import BLOCK_COLUMNS, BLOCK_ROWS, block_size

# Groups with fewer results than this leave most of a tile empty.
_FEW_RESULTS = 4
# What a step of a scalar loop costs, in elements streamed.
_SCALAR = 4


def lower_unfold(work: Unfold, filler: float = 0) -> None:
    out, x, _ = work
    arguments = _by_rows(out)
    arguments += [[*x.shape[2:]], out, x, window_words(work.windows), filler]
    launch(out.program, windows.unfold, arguments, items=_row_blocks(out), work=out.numel)


def _by_rows(out: Value) -> list[Argument]:
    return [Extents(out.shape[:-2]), [*out.shape[-2:]]]


def _row_blocks(out: Value) -> int:
    return math.prod(out.shape[:-2]) * ceil_div(out.shape[-2], ROWS)


def lower_sample(work: Sample) -> None:
    out, x, _, offsets, mask = work
    extents, width = (*out.shape[:2], *out.shape[3:-1]), out.shape[-1]
    arguments: list[Argument] = [Extents(extents), width, x.shape[2], [*x.shape[3:]], out, x]
    arguments += [window_words(work.windows), [*offsets], mask]
    items = math.prod(extents) * ceil_div(width, COLUMNS)
    launch(out.program, windows.sample, arguments, items=items, work=out.numel * _SCALAR)


def lower_fold(work: Fold) -> None:
    out, columns, _, weight, bias, epilogue = work
    (height, width), (_, down, across) = out.shape[-2:], work.windows
    blocks = ceil_div(height, ROWS * down.stride), ceil_div(width, COLUMNS * across.stride)
    extents = (*out.shape[:-2], *blocks, min(down.stride, height), min(across.stride, width))
    arguments: list[Argument] = [Extents(extents), [height, width], [*columns.shape[-3:]]]
    arguments += [out, columns, window_words(work.windows), weight, bias, Constant(epilogue)]
    cost = columns.numel + out.numel
    launch(out.program, windows.fold, arguments, items=math.prod(extents), work=cost)


class _Phases(NamedTuple):
    """Along an axis, taps that are `period` apart read one run, `shift` elements apart."""

    period: int
    shift: int
    length: int

    @classmethod
    def of(cls, window: Window, places: int) -> _Phases:
        common = math.gcd(window.stride, window.dilation)
        period, shift = window.stride // common, window.dilation // common
        length = places + (window.size - 1) // period * shift
        shared, apart = cls(period, shift, length), cls(window.size, 0, places)
        return min(apart, shared, key=lambda phases: phases.period * phases.length)


def _stage(x: Value, out: Value, along: Windows, filler: float) -> tuple[Value, Value]:
    """x `[N, G, C, *space]` as `_kernels/cpu/convolution.py` takes it, and the distances."""
    program, (batch, groups, channels), places = x.program, x.shape[:3], out.shape[-3:]
    phases = list(map(_Phases.of, along, places))
    shape = (batch, groups * channels, *(p.period for p in phases), *(p.length for p in phases))
    strides = dense_strides(shape)
    staged = program.empty((math.prod(shape) + WIDE,), float32).restride(shape, strides)
    lower_unfold(Unfold(staged, x.reshape((*shape[:2], *x.shape[3:])), along), filler)
    distances = program.empty((channels * math.prod(window.size for window in along),), int64)
    axes: list[Argument] = [
        [window.size, each.period, within, each.shift * between]
        for window, each, within, between in zip(
            along, phases, strides[2:5], strides[5:], strict=True
        )
    ]
    arguments: list[Argument] = [distances, channels, strides[1], axes]
    launch(program, convolution.list_distances, arguments, items=1, work=distances.numel)
    outer = (strides[0], channels * strides[1])
    return staged.restride((batch, groups, *places), outer + strides[5:]), distances


def lower_convolve(work: Convolve) -> None:
    out, x, weight, bias, _, epilogue = work
    program, (batch, groups, rows) = out.program, out.shape[:3]
    staged, distances = _stage(x, out, work.windows, 0.0)
    depth, columns = distances.numel, math.prod(out.shape[3:])
    weight, cost = weight.reshape((groups, rows, depth)), out.numel * ceil_div(depth, 4)
    if rows < _FEW_RESULTS:
        weight = weight if weight.dtype is float32 else weight.copy(float32)
        arguments = [*_by_rows(out), depth, out, staged, distances, weight, bias]
        arguments.append(Constant(epilogue))
        launch(program, convolution.convolve_directly, arguments, items=_row_blocks(out), work=cost)
        return
    workers, shape = thread_count(cost), (batch, groups, rows, columns)
    block_rows = block_size(rows, BLOCK_ROWS, TILE_ROWS, 1, 1)
    row_blocks = batch * groups * ceil_div(rows, block_rows)
    block_columns = block_size(columns, BLOCK_COLUMNS, WIDE, row_blocks, workers)
    items = row_blocks * ceil_div(columns, block_columns)
    scratch = scratch_for(program, workers, block_rows * (LEFT_STRIDE + block_columns + 16))
    arguments = [Extents(shape[:2]), [rows, columns, depth], out.reshape(shape)]
    arguments += [weight.broadcast((*shape[:3], depth)), staged]
    arguments += [bias and bias.unsqueeze(-1).broadcast(shape), Constant(epilogue)]
    arguments += [block_columns, block_rows, scratch, [*out.shape[-2:]], distances]
    arguments.append(Constant(x.dtype))
    kernel = convolution.convolve_by_tiles
    launch(program, kernel, arguments, items=items, work=cost, max_threads=workers)


def lower_pool(work: MaxPool | MeanPool) -> None:
    out, x, along = work[:3]
    indices = work.indices if isinstance(work, MaxPool) else None
    averaging: Argument = None if isinstance(work, MaxPool) else [*work[3:]]
    fills_vectors = out.shape[-1] >= LANES // 2 and x.shape[-1] + sum(along[-1]) < 2**30
    if fills_vectors and x.dtype in MODEL_FLOATS and not indices and ADAPTIVE not in along:
        out.program.take_turns(
            functools.partial(_pool_rows, within(out, planes), within(x, planes), along, averaging)
            for planes in tiles(x.shape[:2], (1, 1), CPU_PIECE // math.prod(x.shape[2:]))
        )
        return
    rows, cost = out.shape[:-1], _pooled(out, x, along) * _SCALAR
    arguments: list[Argument] = [Extents(rows), out.shape[-1], [*x.shape[2:]], out, x]
    arguments += [window_words(along), averaging, indices]
    launch(out.program, pooling.pool_cells, arguments, items=math.prod(rows), work=cost)


def _pool_rows(out: Value, x: Value, along: Windows, averaging: Argument) -> None:
    staged, distances = _stage(x.unsqueeze(2), out, along, 0.0 if averaging else -math.inf)
    arguments, cost = _by_rows(out), _pooled(out, x, along)
    arguments += [[*x.shape[2:]], out, staged, distances, window_words(along), averaging]
    launch(out.program, pooling.pool_rows, arguments, items=_row_blocks(out), work=cost)


def _pooled(out: Value, x: Value, along: Windows) -> int:
    """About how many elements a pool reads."""
    return max(x.numel, out.numel * math.prod(window.size for window in along))


LOWERINGS: dict[type, Callable[[Any], None]] = {
    Convolve: lower_convolve,
    Fold: lower_fold,
    MaxPool: lower_pool,
    MeanPool: lower_pool,
    Sample: lower_sample,
    Unfold: lower_unfold,
}
