"""Medians and quantiles."""

from __future__ import annotations

import math

from .._core import formula as f
from .._core.dtype import FLOAT_FORMATS, compute_type, float64, int64
from .._core.errors import named_errors
from .._core.reducing import Combine, Reduce
from .._core.value import Number, Value
from . import _extremes
from ._bounds import require_up_to
from ._checks import check_dtype, check_rank
from ._declare import op
from ._elementwise import A, B, C
from ._options import as_choice
from ._places import Places
from ._reduced_axes import Reduction
from ._sorting import ranked, sorted_axis

_ROUNDINGS = {"lower": f.floor, "higher": f.ceil, "nearest": f.rint}
_INTERPOLATIONS = ("linear", *_ROUNDINGS, "midpoint")
# Up to this length float32 holds every rank, and ranks are computed in it as PyTorch does.
_FLOAT32_RANKS = 2**24


@op(out=False)
def median(x: Value, dim: int | None = None, keepdim: bool = False) -> tuple[Value, Value]:
    """The lower middle value along `dim` and its index, or else the first NaN and its index.

    Without `dim` it is the median of all elements, with its index in the row-major flattening.

    >>> [part.item() for part in ad.tensor([4, 1, 3, 2]).median()]
    [2, 3]
    """
    return _median(x, dim, keepdim, skips_nan=False)


@op(out=False)
def nanmedian(x: Value, dim: int | None = None, keepdim: bool = False) -> tuple[Value, Value]:
    """`median` of the values that are not NaN. It is NaN only if all are.

    >>> [part.item() for part in ad.tensor([float("nan"), 2.0, 1.0]).nanmedian()]
    [1.0, 2]
    """
    return _median(x, dim, keepdim, skips_nan=True)


@op()
def quantile(
    x: Value,
    q: Value | Number,
    dim: int | None = None,
    keepdim: bool = False,
    interpolation: str = "linear",
) -> Value:
    """The value at rank `q * (n - 1)` among the n along `dim`, or among all. NaN if any is NaN.

    `q` is from 0 to 1. A `[count]` tensor of them adds a first axis. Between ranks, `interpolation`
    is "linear", "lower", "higher", "nearest" or "midpoint".

    >>> ad.tensor([3.0, 1.0, 2.0]).quantile(ad.tensor([0.25, 1.0])).tolist()
    [1.5, 3.0]
    """
    return _quantile(x, q, dim, keepdim, interpolation, skips_nan=False)


@op()
def nanquantile(
    x: Value,
    q: Value | Number,
    dim: int | None = None,
    keepdim: bool = False,
    interpolation: str = "linear",
) -> Value:
    """`quantile` of the values that are not NaN. It is NaN only if all are.

    >>> ad.tensor([1.0, float("nan"), 2.0]).nanquantile(0.5).item()
    1.5
    """
    return _quantile(x, q, dim, keepdim, interpolation, skips_nan=True)


def _median(x: Value, dim: int | None, keepdim: bool, skips_nan: bool) -> tuple[Value, Value]:
    program, has_nan = x.program, x.dtype.is_floating_point
    if has_nan and dim is None and not x.numel:
        nan = program.empty((1,) * max(x.ndim, 1), x.dtype)
        program.map(nan, A, math.nan, compute=compute_type(x.dtype))
        x = nan
    rows, shape = _rows_and_shape(x, dim, keepdim)
    last, middle = rows.ndim - 1, (rows.shape[-1] - 1) // 2
    if has_nan and skips_nan:
        ranks = program.empty(rows.shape[:-1], int64)
        _count_numbers(ranks, rows, f.floor(f.at_least(A - 1, 0) / 2))
        values, indices = (_at_ranks(part, ranks) for part in ranked(rows, last, 0, middle + 1))
    else:
        values, indices = ranked(rows, last, middle, 1)
        if has_nan:
            largest, place = _extremes.max(rows, last, True)
            choice = f.where(f.is_nan(C), B, A)
            program.map(values, choice, values, largest, largest, compute=compute_type(x.dtype))
            program.map(indices, choice, indices, place, largest, compute=float64)
    return values.reshape(shape), indices.reshape(shape)


def _quantile(
    x: Value, q: Value | Number, dim: int | None, keepdim: bool, interpolation: str, skips_nan: bool
) -> Value:
    check_dtype(x, FLOAT_FORMATS)
    as_choice("interpolation", interpolation, _INTERPOLATIONS)
    program, (rows, shape) = x.program, _rows_and_shape(x, dim, keepdim)
    leading, width = _check_fractions(x, q), rows.shape[-1]
    result = program.result((*leading, *shape), x.dtype)
    out = result.reshape((*leading, *rows.shape[:-1]))  # Only axes of length 1 differ.
    if isinstance(q, Value):
        q = q.reshape(leading + (1,) * (rows.ndim - 1))
    ordered, _ = ranked(rows, rows.ndim - 1, 0, width)
    numbers = program.empty(rows.shape[:-1], int64)
    _count_numbers(numbers, rows)
    # The operands are q, the count of numbers and the width. NaN has the last rank.
    position = A * f.at_least(B - 1, 0)
    position = position if skips_nan else f.where(B < C, C - 1, position)
    compute = compute_type(x.dtype) if width <= _FLOAT32_RANKS else float64

    def at(rank: f.Formula, target: Value | None = None) -> Value:
        ranks = program.empty(out.shape, int64)
        program.map(ranks, rank, q, numbers, width, compute=compute)
        return _at_ranks(ordered, ranks, target)

    if interpolation in _ROUNDINGS:
        at(_ROUNDINGS[interpolation](position), out)
        return result
    low, high = f.operands(5)[3:]
    share = position - f.floor(position) if interpolation == "linear" else f.as_formula(0.5)
    between = f.where(share < 0.5, low + share * (high - low), high - (1 - share) * (high - low))
    ends = at(f.floor(position)), at(f.ceil(position))
    program.map(out, between, q, numbers, width, *ends, compute=compute)
    return result


def _rows_and_shape(x: Value, dim: int | None, keepdim: bool) -> tuple[Value, tuple[int, ...]]:
    """x with what is reduced as its last axis, and the shape of the result."""
    sorted_axis(x, 0 if dim is None else dim)
    reduction = Reduction(x, None, keepdim, dim)
    reduction.require_values()
    return reduction.x.reshape((*reduction.shape, reduction.count)), reduction.result_shape


def _check_fractions(x: Value, q: Value | Number) -> tuple[int, ...]:
    """The axes that they add to the result."""
    if isinstance(q, Value):
        check_dtype(q, FLOAT_FORMATS)
        check_rank(q, "[] or [count]", 0, 1)
        require_up_to(q, 1, "but it must be from 0 to 1")
        return q.shape
    if q.type is complex:
        raise TypeError("q must be a real number; got a complex one")
    name = x.program.op

    def guard(value: float) -> None:
        if not 0 <= value <= 1:
            with named_errors(name):
                raise ValueError(f"q must be from 0 to 1; got {value}")

    x.program.guards.append((q, guard))
    return ()


def _count_numbers(out: Value, rows: Value, finish: f.Formula = f.IDENTITY) -> None:
    out.program.emit(Reduce(out, Combine.SUM, f.where(f.is_nan(A), 0, 1), (rows,), float64, finish))


def _at_ranks(ordered: Value, ranks: Value, out: Value | None = None) -> Value:
    """`ranks` end with the axes before the row. They are out of range only for a bad `q`."""
    last = ordered.ndim - 1
    places = Places(ranks.shape, [*[None] * (ranks.ndim - last), *range(last)], {(last,): ranks})
    out = out or ordered.program.empty(ranks.shape, ordered.dtype, name="result")
    return places.read(out, ordered, lenient=True)
