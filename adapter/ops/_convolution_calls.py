"""Checks a convolution of any rank and kind of weight, and emits it."""

from __future__ import annotations

import math

from .._core.dtype import MODEL_FLOATS, bool_
from .._core.formula import IDENTITY
from .._core.layout import Shape
from .._core.quantized import Quantized
from .._core.value import Number, Value
from .._core.windows import Windows
from ._checks import check_dtype, check_parameter_dtype, check_same_dtype
from ._convolving import Convolution, Deformation
from ._elementwise import activated
from ._filters import Filters
from ._options import Ints, as_choice, as_int
from ._quantized_parts import FLOATS
from ._unfolding import NUMBERS
from ._windows import (
    amounts,
    as_windows,
    check_channels_first,
    count_places,
    dense_result,
    five_axes,
    per_axis,
    split_axis,
    three_sizes,
    three_windows,
    with_border,
)

_DTYPES = [dtype for dtype in NUMBERS if dtype is not bool_]


def convolve(
    x: Value,
    weight: Value | Quantized,
    bias: Value | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
    activation: str,
    rank: int | None,
    mode: str = "constant",
    value: Number | None = None,
    moves: tuple[Value, Value | None, int] | None = None,
) -> Value:
    filters, taps = _filters(x, weight, groups, rank, is_transposed=False)
    if isinstance(padding, str):
        windows = _padded_by_name(as_windows(taps, stride, (), dilation), padding)
    else:
        windows = as_windows(taps, stride, padding, dilation)
    places = count_places(x.shape[-len(taps) :], windows)
    deformation = moves and _deformation(x, taps, places, *moves)
    x, windows = with_border(x, windows, mode, value)
    return _emit(x, filters, bias, windows, places, activation, deformation)


def convolve_transposed(
    x: Value,
    weight: Value | Quantized,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
    activation: str,
    rank: int | None = None,
) -> Value:
    filters, taps = _filters(x, weight, groups, rank, is_transposed=True)
    windows, rank = as_windows(taps, stride, padding, dilation), len(taps)
    extras = per_axis("output_padding", output_padding, rank, (0,) * rank, low=0)
    space = []
    for places, window, extra in zip(x.shape[-rank:], windows, extras, strict=True):
        if extra >= max(window.stride, window.dilation):
            raise ValueError(
                f"output_padding must be less than the stride or the dilation; got {extras}"
            )
        space.append(
            (places - 1) * window.stride + window.reach + extra - window.before - window.after
        )
    if min(*space, *x.shape[-rank:]) < 1:
        raise ValueError(
            f"x of shape {x.shape} with the padding {amounts(windows)} leaves no result"
        )
    return _emit(x, filters, bias, windows, tuple(space), activation)


def _emit(
    x: Value,
    filters: Filters,
    bias: Value | None,
    windows: Windows,
    space: Shape,
    activation: str,
    deformation: Deformation | None = None,
) -> Value:
    rank, (groups, results) = len(windows), filters.shape[:2]
    epilogue = activated(IDENTITY, activation, x.dtype)
    if bias is not None:
        _check_companion(x, bias, (groups * results,))
        bias = split_axis(bias, 0, groups, results)
    out = dense_result(x, (*x.shape[: -rank - 1], groups * results, *space))
    target, x = split_axis(five_axes(out, rank), 1, groups, results), five_axes(x, rank)
    x.program.emit(
        Convolution(target, x, filters, bias, three_windows(windows), epilogue, deformation)
    )
    return out


def _filters(
    x: Value, weight: Value | Quantized, groups: int, rank: int | None, is_transposed: bool
) -> tuple[Filters, Shape]:
    """The checked weight, and its taps."""
    if isinstance(weight, Value):
        check_dtype(x, _DTYPES)
        check_same_dtype(x, weight)
        shape = weight.shape
    else:
        check_dtype(x, FLOATS)
        shape = weight.flattened_from or weight.shape
    if as_int("groups", groups) < 1:
        raise ValueError(f"groups must be positive; got {groups}")
    taps = shape[2:]
    if len(taps) not in ([rank] if rank else [1, 2, 3]) or 0 in taps:
        raise ValueError(
            f"weight must have two axes of channels and {rank or 'one to three'} of taps, which "
            f"are not empty; got shape {shape}"
        )
    check_channels_first(x, len(taps))
    if shape[0] % groups:
        raise ValueError(f"groups is {groups}, which does not divide axis 0 of weight {shape}")
    results, channels = (shape[0] // groups, shape[1])[:: -1 if is_transposed else 1]
    if x.shape[-len(taps) - 1] != groups * channels:
        raise ValueError(
            f"x has shape {x.shape}, but weight of shape {shape} with groups={groups} takes "
            f"{groups * channels} channels"
        )
    full = (groups, results, channels, *three_sizes(taps))
    return Filters(weight, full, x.dtype, is_transposed), taps


def _padded_by_name(windows: Windows, padding: str) -> Windows:
    if as_choice("padding", padding, ("same", "valid")) == "valid":
        return windows
    if any(window.stride > 1 for window in windows):
        strides = tuple([window.stride for window in windows])
        raise ValueError(f"padding 'same' needs a stride of 1; got {strides}")
    return tuple([w._replace(before=(w.reach - 1) // 2, after=w.reach // 2) for w in windows])


def _deformation(
    x: Value, taps: Shape, places: Shape, offset: Value, mask: Value | None, groups: int
) -> Deformation:
    check_dtype(x, FLOATS)
    rank, count = len(taps), math.prod(taps)
    *batch, channels = x.shape[:-rank]
    if as_int("offset_groups", groups) < 1 or channels % groups:
        raise ValueError(f"offset_groups must divide the {channels} channels of x; got {groups}")
    _check_companion(x, offset, (*batch, groups * count * rank, *places))
    offset = split_axis(five_axes(offset, rank), 1, groups, *three_sizes(taps), rank)
    if mask is not None:
        _check_companion(x, mask, (*batch, groups * count, *places))
        mask = split_axis(five_axes(mask, rank), 1, groups, *three_sizes(taps))
    return Deformation(
        (None,) * (3 - rank) + tuple([offset.select(5, i) for i in range(rank)]), mask
    )


def _check_companion(x: Value, other: Value, shape: Shape) -> None:
    (check_parameter_dtype if x.dtype in MODEL_FLOATS else check_same_dtype)(x, other)
    if other.shape != shape:
        raise ValueError(f"{other.name} must have shape {shape}; got {other.shape}")
