"""Moving pixels between the channels and the image, and reading an image along a grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from .._core import formula as f
from .._core.blending import OUTSIDE, Blend
from .._core.dtype import compute_type, float64, int64
from .._core.formula import Formula, operands
from .._core.value import Value
from ._checks import check_rank
from ._declare import op
from ._elementwise import FLOATS, result_type
from ._options import as_choice, as_int
from ._resize_taps import Array, cubic_pieces
from ._tables import table_of

# Along an axis: how far each tap lies from the element at or before the coordinate.
_TAPS = {"nearest": (0,), "bilinear": (0, 1), "bicubic": (-1, 0, 1, 2)}


@op()
def pixel_shuffle(x: Value, upscale_factor: int, mode: str = "crd") -> Value:
    """`[..., C * r * r, H, W]` to `[..., C, H * r, W * r]`.

    "crd" reads the channels as (C, r, r), as PyTorch does, and "dcr" as (r, r, C).

    >>> ad.arange(4).reshape(4, 1, 1).pixel_shuffle(2).tolist()
    [[[0, 1], [2, 3]]]
    """
    r = _as_factor(x, "upscale_factor", upscale_factor)
    *batch, channels, height, width = x.shape
    if channels % (r * r):
        raise ValueError(f"x has {channels} channels, which upscale_factor {r} squared must divide")
    out = x.program.result((*batch, channels // (r * r), height * r, width * r), x.dtype)
    x.program.copy(*_in_blocks(out, x, r, mode))
    return out


@op()
def pixel_unshuffle(x: Value, downscale_factor: int, mode: str = "crd") -> Value:
    """The inverse of `pixel_shuffle` in the same mode.

    >>> ad.arange(4).reshape(1, 2, 2).pixel_unshuffle(2).tolist()
    [[[0]], [[1]], [[2]], [[3]]]
    """
    r = _as_factor(x, "downscale_factor", downscale_factor)
    *batch, channels, height, width = x.shape
    if height % r or width % r:
        raise ValueError(f"x is {height} by {width}, which downscale_factor {r} must divide")
    out = x.program.result((*batch, channels * r * r, height // r, width // r), x.dtype)
    x.program.copy(*reversed(_in_blocks(x, out, r, mode)))
    return out


def _as_factor(x: Value, name: str, factor: int) -> int:
    if x.ndim < 3:
        raise ValueError(f"x must have shape [..., C, H, W]; got {x.shape}")
    if as_int(name, factor) < 1:
        raise ValueError(f"{name} must be positive; got {factor}")
    return factor


def _in_blocks(large: Value, deep: Value, r: int, mode: str) -> tuple[Value, Value]:
    """Both as `[..., C, H, r, W, r]`."""
    channels, (height, width) = large.shape[-3], deep.shape[-2:]
    shape = (*large.shape[:-2], height, r, width, r)
    *outer, down, across = large.strides
    blocks = large.restride(shape, (*outer, r * down, down, r * across, across))
    *outer, step, down, across = deep.strides
    is_first = as_choice("mode", mode, ["crd", "dcr"]) == "crd"
    channel, column = (r * r * step, step) if is_first else (step, channels * step)
    return blocks, deep.restride(shape, (*outer, channel, down, r * column, across, column))


@op()
def grid_sample(
    x: Value,
    grid: Value,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Value:
    """x `[N, C, *space]` read at the points `grid[N, *places]`, as in PyTorch.

    A point has two or three coordinates, the last axis's first, and -1 and 1 are the image's
    edges. `mode` is "bilinear", "nearest" or, in two dimensions, "bicubic". `padding_mode` is
    "zeros", "border" or "reflection". A coordinate that is NaN gives NaN.

    >>> ad.tensor([[[[2.0, 4.0]]]]).grid_sample(ad.zeros(1, 1, 1, 2)).tolist()
    [[[[3.0]]]]
    """
    program, compute = x.program, compute_type(result_type(x, takes=FLOATS))
    result_type(grid, takes=FLOATS)
    check_rank(x, "[N, C, H, W] or [N, C, D, H, W]", 4, 5)
    rank, steps = x.ndim - 2, _TAPS[as_choice("mode", mode, _TAPS)]
    as_choice("padding_mode", padding_mode, ["zeros", "border", "reflection"])
    if grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], rank):
        raise ValueError(f"grid has shape {grid.shape}, which does not fit x of shape {x.shape}")
    if 0 in x.shape[2:] or (mode == "bicubic" and rank == 3):
        raise ValueError(f"x has shape {x.shape}, which mode {mode!r} cannot sample")
    out, points = program.result((*x.shape[:2], *grid.shape[1:-1]), x.dtype), grid.shape[:-1]

    given, size = operands(2)
    place = (given + 1) / 2 * (size - 1) if align_corners else ((given + 1) * size - 1) / 2
    if mode != "bicubic":  # That pads each tap instead.
        place = _padded(place, size, padding_mode, align_corners)
    shifts = table_of(program, _every_shift, steps, rank, entries=rank * len(steps) ** rank)
    inputs: list[Value | int] = []
    for axis in range(rank):
        places, length = program.empty(points, compute), x.shape[2 + axis]
        coordinates = grid.select(rank + 1, rank - 1 - axis)
        formula = f.rint(place) if mode == "nearest" else place
        program.map(places, formula, coordinates, length, compute=compute)
        shift = shifts.select(0, axis).reshape((len(steps) ** rank, *[1] * len(points)))
        inputs += [places, shift, length, x.strides[2 + axis]]

    offsets, weights = (program.empty((shifts.shape[1], *points), t) for t in (int64, compute))
    offset, weight = _tap(rank, mode, padding_mode, align_corners)
    program.map(offsets, offset, *inputs, compute=float64)
    program.map(weights, weight, *inputs, compute=compute)
    source = x.restride(out.shape, x.strides[:2] + (0,) * rank)
    taps = [each.unsqueeze(2).broadcast((each.shape[0], *out.shape)) for each in (offsets, weights)]
    program.emit(Blend(out, source, *taps))
    return out


def _every_shift(steps: Sequence[int], rank: int) -> Array:
    return np.array(list(itertools.product(steps, repeat=rank)), np.float32).T.copy()


def _tap(rank: int, mode: str, padding_mode: str, align_corners: bool) -> tuple[Formula, Formula]:
    """Its offset and weight, from each axis's place, shift, size and stride."""
    given, offset, weight = operands(4 * rank), f.as_formula(0), f.as_formula(1)
    for axis in range(rank):
        place, shift, size, stride = given[4 * axis : 4 * axis + 4]
        index = f.floor(place) + shift
        distance = f.absolute(place - f.floor(place) - shift)
        if mode == "bicubic":
            index = _padded(index, size, padding_mode, align_corners)
            weight *= f.where(distance < 1, *cubic_pieces(distance, -0.75))
        else:
            weight *= 1 - distance
        is_outside = (index < 0) | (index > size - 1)
        offset += f.where(is_outside, math.inf, f.where(f.is_nan(index), 0, index * stride))
    return f.where(offset < math.inf, offset, float(OUTSIDE)), weight


def _padded(place: Formula, size: Formula, padding_mode: str, align_corners: bool) -> Formula:
    if padding_mode == "zeros":
        return place
    if padding_mode == "reflection":
        low, span = (0.0, f.at_least(size - 1, 1)) if align_corners else (-0.5, size)
        place = span - f.absolute(f.fmod(f.absolute(place - low), 2 * span) - span) + low
    return f.at_most(f.at_least(place, 0), size - 1)
