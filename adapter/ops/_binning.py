"""Finding the bin of each element, and counting what falls into each."""

from __future__ import annotations

from .._core import formula as f
from .._core.dtype import (
    ARITHMETIC,
    SIGNED,
    UNSIGNED,
    compute_type,
    float32,
    float64,
    int32,
    int64,
    promote,
)
from .._core.folding import Fold
from .._core.primitives import Lookup, Position, Scatter
from .._core.reducing import Combine, Reduce
from .._core.requiring import FLOAT32_MAX
from .._core.sorting import Search
from .._core.value import Number, Value
from ._bounds import require_range
from ._checks import check_dtype, check_rank
from ._declare import op
from ._elementwise import A, B, C
from ._extremes import aminmax
from ._options import as_int
from ._ramp import FIRST, INDEX, LAST
from ._reduction import sum
from ._writing import scalar, write_zeros

# A long input is counted in parts, each with its own bins, so that threads seldom share one.
_SHORTEST_PART, _ELEMENTS_PER_BIN = 4096, 16


@op()
def bucketize(x: Value, boundaries: Value, out_int32: bool = False, right: bool = False) -> Value:
    """How many of the rising `boundaries` are below each element or, with `right`, not above it.

    NaN comes after them all. The result is int64 unless `out_int32`.

    >>> ad.tensor([0, 3, 9]).bucketize(ad.tensor([1, 3, 5])).tolist()
    [0, 1, 3]
    """
    for operand in (x, boundaries):
        check_dtype(operand, ARITHMETIC)
    check_rank(boundaries, "[count]", 1)
    if out_int32 and boundaries.numel >= 2**31:
        raise ValueError(f"out_int32 is True, but there are {boundaries.numel} boundaries")
    out = x.program.result(x.shape, int32 if out_int32 else int64)
    if not boundaries.numel:
        return write_zeros(out)
    dtype = promote(x.dtype, boundaries.dtype)
    x, boundaries = (
        given if given.dtype is dtype else given.copy(dtype) for given in (x, boundaries)
    )
    x.program.emit(Search(out, x, boundaries, right))
    return out


def last_bin(x: Value, weights: Value | None, minlength: int) -> Value:
    """For `bincount`: the largest element, or the smallest if that is negative."""
    check_dtype(x, SIGNED + UNSIGNED)
    check_rank(x, "[count]", 1)
    _check_weights(x, weights)
    if as_int("minlength", minlength) < 0:
        raise ValueError(f"minlength must be at least 0; got {minlength}")
    found = x.program.empty((), int64)
    if not x.numel:
        return write_zeros(found)
    x.program.map(found, f.where(A < 0, A, B), *aminmax(x), compute=int64)
    return found


def counted_bins(x: Value, weights: Value | None, bins: int) -> Value:
    """`bincount`, once the result's length is known."""
    dtype = int64 if weights is None else float32 if weights.dtype is float32 else float64
    out = x.program.result((bins,), dtype)
    _tally(out, x if x.dtype in (int64, int32) else x.copy(int64), weights)
    return out


def even_edges(
    x: Value, bins: int, range: Value | None, low: Number | None, high: Number | None
) -> Value:
    """The edges of `bins` equal bins over `range`, or from `low` to `high`, or over x's values."""
    check_dtype(x, ARITHMETIC)
    if as_int("bins", bins) < 1:
        raise ValueError(f"bins must be at least 1; got {bins}")
    program, subject = x.program, "range has the width"
    ends: tuple[Value | Number | float, ...] = (0.0, 1.0)
    if range is not None:
        check_dtype(range, ARITHMETIC)
        if range.shape != (2,):
            raise ValueError(f"range must have shape [2]; got {range.shape}")
        ends = range.select(0, 0), range.select(0, 1)
    elif low is not None and high is not None:
        ends = low, high
    elif x.numel:
        ends, subject = aminmax(x), "the values of x span"
    width = program.empty((), float32)
    span = f.where(f.equal(A, B), 0, f.at_most(B - A, FLOAT32_MAX))
    program.map(width, f.where(f.is_finite(B - A), span, B - A), *ends, compute=float64)
    require_range(width, 0, FLOAT32_MAX, subject, ", which is negative or not finite")

    margin, count = f.where(f.equal(FIRST, LAST), 0.5, 0), f.operands(4)[3]
    first, last = FIRST - margin, LAST + margin
    edge = f.where(count > INDEX, first + INDEX * ((last - first) / count), last)
    edges = program.result((bins + 1,), x.dtype if x.dtype.is_floating_point else float32)
    program.map(edges, edge, Position(), *ends, bins, compute=float64)
    return edges


def counted_between(x: Value, edges: Value, weight: Value | None, density: bool) -> Value:
    """The counts of `histogram`."""
    for operand in (x, edges):
        check_dtype(operand, ARITHMETIC)
    if edges.ndim != 1 or edges.numel < 2:
        raise ValueError(f"bins must be a row of at least 2 edges; got shape {edges.shape}")
    _check_weights(x, weight)
    program, bins = x.program, edges.numel - 1
    out = program.result((bins,), x.dtype if x.dtype.is_floating_point else float32)
    dtype = promote(out.dtype, edges.dtype)
    x = (x if x.dtype is dtype else x.copy(dtype)).reshape((x.numel,))
    places = bucketize(x, edges, edges.numel < 2**31, True)
    # What lies outside gets a bin that does not exist, but the last edge is inside.
    found = f.where(f.equal(B, C), A - 2, A - 1)
    compute = compute_type(dtype) if bins < 2**24 else float64
    program.map(places, found, places, x, edges.select(0, bins), compute=compute)
    totals = program.empty((bins,), float64) if density else out
    _tally(totals, places, weight and weight.reshape(x.shape))
    if density:
        right, left, part, whole = f.operands(4)
        inputs = edges.narrow(0, 1, bins), edges.narrow(0, 0, bins), totals, sum(totals)
        program.map(out, part / whole / (right - left), *inputs, compute=float64)
    return out


def _check_weights(x: Value, weights: Value | None) -> None:
    if weights is not None:
        check_dtype(weights, ARITHMETIC)
        if weights.shape != x.shape:
            raise ValueError(f"{weights.name} has shape {weights.shape}, but x has shape {x.shape}")


def _tally(out: Value, places: Value, weights: Value | None) -> None:
    """Each bin's count, or its sum in float64. A place outside `out` counts for nothing."""
    program, bins = out.program, out.numel
    terms = weights or scalar(program, 1, int64).broadcast(places.shape)
    length = max(_SHORTEST_PART, _ELEMENTS_PER_BIN * bins)
    whole, rest = divmod(places.numel, length)
    totals = program.empty((max(whole, 1), bins), int64 if weights is None else float64)
    write_zeros(totals)
    for start, shape in ((0, (whole, length)), (whole * length, (1, rest))):
        if count := shape[0] * shape[1]:
            source, indices = (v.narrow(0, start, count).reshape(shape) for v in (terms, places))
            lookup = Lookup(indices, bins, 1, is_lenient=True)
            program.emit(Scatter(totals.restride(shape, (bins, 0)), source, lookup, Fold.SUM))
    program.emit(Reduce(out, Combine.SUM, A, (totals.swap(0, 1),), totals.dtype))
