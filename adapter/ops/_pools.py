"""The windows of a pool, and the primitives that reduce them, whatever its rank."""

from __future__ import annotations

from .._core.dtype import ARITHMETIC, bool_, compute_type, int64
from .._core.formula import IDENTITY
from .._core.layout import Shape
from .._core.reducing import Combine, Reduce
from .._core.value import Value
from .._core.windows import ADAPTIVE, MaxPool, MeanPool, Window, Windows
from ._checks import check_dtype
from ._elementwise import A, B
from ._options import Ints, as_int
from ._quantized_parts import FLOATS
from ._windows import (
    as_windows,
    check_channels_first,
    count_places,
    five_axes,
    per_axis,
    rank_from,
    three_windows,
)

_REAL = [dtype for dtype in ARITHMETIC if dtype is not bool_]
# Windows with rows this long suit the kernels for reductions, which share one among threads.
_LONG_ROW = 16


def sliding(
    x: Value,
    rank: int | None,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> tuple[Windows, Shape]:
    rank = rank or rank_from("kernel_size", kernel_size, x)
    _check_input(x, rank)
    if not x.shape[-rank - 1]:
        raise ValueError(f"x has shape {x.shape}, with no channels")
    sizes = per_axis("kernel_size", kernel_size, rank)
    windows = as_windows(sizes, stride, padding, dilation, tiling=True)
    if any(max(window.before, window.after) > window.size // 2 for window in windows):
        raise ValueError(f"padding must be at most half of kernel_size {sizes}; got {padding}")
    return windows, count_places(x.shape[-rank:], windows, ceil_mode)


def adaptive(x: Value, rank: int | None, output_size: object) -> tuple[Windows, Shape]:
    rank = rank or rank_from("output_size", output_size, x)
    _check_input(x, rank)
    space = x.shape[-rank:]
    if isinstance(output_size, tuple) and len(output_size) == rank:
        output_size = [own if n is None else n for n, own in zip(output_size, space, strict=True)]
    places = per_axis("output_size", output_size, rank, low=0)
    windows = [
        Window(extent // count, extent // count) if count and not extent % count else ADAPTIVE
        for extent, count in zip(space, places, strict=True)
    ]
    return tuple(windows), places


def _check_input(x: Value, rank: int) -> None:
    check_dtype(x, _REAL)
    check_channels_first(x, rank)
    if 0 in x.shape[-rank:]:
        raise ValueError(f"x has shape {x.shape}, with nothing to pool along an axis")


def _result(x: Value, places: Shape) -> Value:
    return x.program.result(x.shape[: -len(places)] + places, x.dtype)


def maxima(x: Value, windows: Windows, places: Shape) -> Value:
    out = _result(x, places)
    if terms := _as_long_rows(x, windows, places):
        x.program.emit(Reduce(out, Combine.MAX, IDENTITY, (terms,), compute_type(x.dtype)))
    else:
        x.program.emit(MaxPool(*_operands(out, x, windows), None))
    return out


def maxima_with_indices(x: Value, windows: Windows, places: Shape) -> tuple[Value, Value]:
    out = _result(x, places)
    indices = x.program.empty(out.shape, int64, name="result")
    x.program.emit(MaxPool(*_operands(out, x, windows), five_axes(indices, len(places))))
    return out, indices


def adaptive_means(x: Value, windows: Windows, places: Shape) -> Value:
    check_dtype(x, FLOATS)
    return means(x, windows, places, False)


def means(
    x: Value, windows: Windows, places: Shape, counts_padding: bool, divisor: int | None = None
) -> Value:
    if divisor is not None and not 0 < abs(as_int("divisor_override", divisor)) < 2**31:
        raise ValueError(f"divisor_override must be nonzero and fit int32; got {divisor}")
    out, terms = _result(x, places), _as_long_rows(x, windows, places)
    if terms and x.dtype.is_floating_point and not divisor:
        x.program.emit(Reduce(out, Combine.SUM, IDENTITY, (terms,), compute_type(x.dtype), A / B))
    else:
        x.program.emit(MeanPool(*_operands(out, x, windows), bool(counts_padding), divisor or 0))
    return out


def _operands(out: Value, x: Value, windows: Windows) -> tuple[Value, Value, Windows]:
    return five_axes(out, len(windows)), five_axes(x, len(windows)), three_windows(windows)


def _as_long_rows(x: Value, windows: Windows, places: Shape) -> Value | None:
    """The view `[..., *places, *taps]`, if the windows lie within x and are long or span it."""
    rank = len(windows)
    if ADAPTIVE in windows or (windows[-1].size < _LONG_ROW and places[-1] > 1):
        return None
    for window, count, extent in zip(windows, places, x.shape[-rank:], strict=True):
        if window.before or (count - 1) * window.stride + window.reach > extent:
            return None
    along = list(zip(windows, x.strides[-rank:], strict=True))
    strides = [w.stride * step for w, step in along] + [w.dilation * step for w, step in along]
    shape = (*x.shape[:-rank], *places, *(window.size for window in windows))
    return x.restride(shape, (*x.strides[:-rank], *strides))
