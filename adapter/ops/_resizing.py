"""Resizing images `[N, C, *space]`, one axis after another."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._core.blending import OUTSIDE, Blend
from .._core.dtype import compute_type
from .._core.layout import Shape, memory_order
from .._core.value import Value
from ._declare import op
from ._elementwise import FLOATS, REAL, result_type
from ._options import Floats, Ints, as_choice, as_float, as_int
from ._pooling import adaptive_avg_pool
from ._resize_taps import Array, Resizing
from ._tables import table_of

# Each mode's kernel, and its number of spatial axes if that is fixed.
_MODES = {
    "nearest": ("nearest", 0),
    "nearest-exact": ("nearest-exact", 0),
    "linear": ("linear", 0),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
    "area": ("area", 0),
}


@op()
def interpolate(
    x: Value,
    sizes: Ints = (),
    scale_factors: Floats = (),
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool = False,
    antialias: bool = False,
) -> Value:
    """x `[N, C, *space]` resized to `sizes`, or else by `scale_factors`, rounding down.

    The modes are "nearest", "nearest-exact", "linear" (at any rank), "bilinear", "trilinear",
    "bicubic" and "area". A factor also sets the distance between samples, unless
    `recompute_scale_factor`. Only the nearest modes take other dtypes than floats.

    >>> ad.tensor([[[0.0, 4.0]]]).interpolate(4, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    options = align_corners, recompute_scale_factor, antialias
    return _resized(x, sizes, scale_factors, mode, *options)


@op()
def upsample_nearest1d(x: Value, sizes: Ints = (), scale_factors: Floats = ()) -> Value:
    """`interpolate` with mode "nearest", for x `[N, C, W]`.

    >>> ad.ones(1, 1, 2).upsample_nearest1d(3).shape
    (1, 1, 3)
    """
    return _resized(x, sizes, scale_factors, "nearest", rank=1)


@op()
def upsample_nearest2d(x: Value, sizes: Ints = (), scale_factors: Floats = ()) -> Value:
    """`interpolate` with mode "nearest", for x `[N, C, H, W]`.

    >>> ad.ones(1, 1, 2, 2).upsample_nearest2d(3).shape
    (1, 1, 3, 3)
    """
    return _resized(x, sizes, scale_factors, "nearest", rank=2)


@op()
def upsample_nearest3d(x: Value, sizes: Ints = (), scale_factors: Floats = ()) -> Value:
    """`interpolate` with mode "nearest", for x `[N, C, D, H, W]`.

    >>> ad.ones(1, 1, 2, 2, 2).upsample_nearest3d(3).shape
    (1, 1, 3, 3, 3)
    """
    return _resized(x, sizes, scale_factors, "nearest", rank=3)


@op()
def upsample_linear1d(
    x: Value, sizes: Ints = (), scale_factors: Floats = (), align_corners: bool = False
) -> Value:
    """`interpolate` with mode "linear", for x `[N, C, W]`.

    >>> ad.ones(1, 1, 2).upsample_linear1d(3).shape
    (1, 1, 3)
    """
    return _resized(x, sizes, scale_factors, "linear", align_corners, rank=1)


@op()
def upsample_bilinear2d(
    x: Value, sizes: Ints = (), scale_factors: Floats = (), align_corners: bool = False
) -> Value:
    """`interpolate` with mode "bilinear", for x `[N, C, H, W]`.

    >>> ad.ones(1, 1, 2, 2).upsample_bilinear2d(3).shape
    (1, 1, 3, 3)
    """
    return _resized(x, sizes, scale_factors, "bilinear", align_corners, rank=2)


@op()
def upsample_trilinear3d(
    x: Value, sizes: Ints = (), scale_factors: Floats = (), align_corners: bool = False
) -> Value:
    """`interpolate` with mode "trilinear", for x `[N, C, D, H, W]`.

    >>> ad.ones(1, 1, 2, 2, 2).upsample_trilinear3d(3).shape
    (1, 1, 3, 3, 3)
    """
    return _resized(x, sizes, scale_factors, "trilinear", align_corners, rank=3)


@op()
def upsample_bicubic2d(
    x: Value, sizes: Ints = (), scale_factors: Floats = (), align_corners: bool = False
) -> Value:
    """`interpolate` with mode "bicubic", for x `[N, C, H, W]`.

    >>> ad.ones(1, 1, 2, 2).upsample_bicubic2d(3).shape
    (1, 1, 3, 3)
    """
    return _resized(x, sizes, scale_factors, "bicubic", align_corners, rank=2)


def _resized(
    x: Value,
    sizes: Any,
    factors: Any,
    mode: str,
    align_corners: bool | None = None,
    recompute: bool = False,
    antialias: bool = False,
    rank: int = 0,
) -> Value:
    kernel, needed = _MODES[as_choice("mode", mode, _MODES)]
    space, rank = x.shape[2:], rank or needed
    if not space or 0 in space or rank not in (0, len(space)):
        wanted = f"{rank or 'one or more'} spatial axes that are not empty"
        raise ValueError(f"x must have shape [N, C] and then {wanted}; got {x.shape}")
    is_smooth = kernel in ("linear", "cubic")
    if align_corners not in (None, False, True):
        raise TypeError(f"align_corners must be None, True or False; got {align_corners!r}")
    if not is_smooth and (align_corners is not None or antialias):
        raise ValueError(f"mode {mode!r} takes neither align_corners nor antialias")
    result_type(x, takes=REAL if kernel.startswith("nearest") else FLOATS)
    new_space, steps = _new_space(space, sizes, factors, recompute)
    if kernel == "area":
        return adaptive_avg_pool(x, new_space)
    if align_corners:
        steps = [(n - 1) / (m - 1) if m > 1 else 0 for n, m in zip(space, new_space, strict=True)]
    # PyTorch's other kernels leave an axis alone if its size stays, whatever the factor.
    resamples_in_place = kernel != "linear" and not antialias
    axes = {
        axis: Resizing(kernel, *facts, bool(align_corners), antialias)
        for axis, facts in enumerate(zip(space, new_space, steps, strict=True), 2)
        if facts[0] != facts[1] or (facts[2] != 1 and resamples_in_place)
    }
    out = x.program.result((*x.shape[:2], *new_space), x.dtype)
    if not (axes and out.numel):
        x.program.copy(out, x if out.numel else out)
        return out
    # Reading along memory is the slow pass, so it comes when the image is smallest.
    order = [axis for axis in memory_order(x.strides) if axis in axes]
    shrinking = [axis for axis in order if axes[axis].new_size < axes[axis].size]
    *earlier, last = shrinking + [axis for axis in reversed(order) if axis not in shrinking]
    for axis in earlier:
        shape = (*x.shape[:axis], axes[axis].new_size, *x.shape[axis + 1 :])
        dtype = compute_type(x.dtype) if is_smooth else x.dtype
        x = _resize_axis(x.program.empty(shape, dtype), x, axis, axes[axis])
    return _resize_axis(out, x, last, axes[last])


def _new_space(
    space: Shape, sizes: Any, factors: Any, recompute: bool
) -> tuple[Shape, list[float]]:
    """The result's sizes, and along each axis how many inputs lie between two of its samples."""
    if (sizes in ((), None)) == (factors in ((), None)):
        raise ValueError(f"give one of sizes and scale_factors; got {sizes} and {factors}")
    name, given = ("scale_factors", factors) if sizes in ((), None) else ("sizes", sizes)
    listed = given if isinstance(given, tuple) else (given,)
    if len(listed) not in (1, len(space)):
        raise ValueError(f"{name} is {given}, but x has {len(space)} spatial axes")
    listed *= len(space) // len(listed)
    if name == "sizes":
        new_space = tuple([as_int(name, size) for size in listed])
    else:
        listed = tuple([as_float(name, factor) for factor in listed])
        new_space = tuple([math.floor(n * k) for n, k in zip(space, listed, strict=True)])
    if min(new_space) < 1:
        raise ValueError(f"{name} is {given}, which gives the sizes {new_space}")
    if name == "sizes" or recompute:
        return new_space, [n / m for n, m in zip(space, new_space, strict=True)]
    return new_space, [1 / factor for factor in listed]


def _resize_axis(out: Value, x: Value, axis: int, resizing: Resizing) -> Value:
    def spread(table: Value) -> Value:
        strides = [int(other == axis) for other in range(x.ndim)]
        return table.restride((table.shape[0], *out.shape), (table.strides[0], *strides))

    program, entries = x.program, resizing.tap_count * resizing.new_size
    offsets = spread(table_of(program, _offsets, resizing, x.strides[axis], entries=entries))
    source = x.narrow(axis, 0, 1).broadcast(out.shape)
    if resizing.kernel.startswith("nearest"):
        program.emit(Blend(out.as_bits(), source.as_bits(), offsets, None))
    else:
        weights = table_of(program, _weights, resizing, compute_type(x.dtype).name, entries=entries)
        program.emit(Blend(out, source, offsets, spread(weights)))
    return out


def _offsets(resizing: Resizing, stride: int) -> Array:
    indices, _ = resizing.taps()
    return np.where(indices < 0, OUTSIDE, indices * stride)


def _weights(resizing: Resizing, dtype: str) -> Array:
    return resizing.taps()[1].astype(dtype)
