"""Reductions that must guard against cancellation or overflow: spreads, norms and `logsumexp`."""

from __future__ import annotations

import math

from .._core import formula as f
from .._core.complex_formula import Complex, as_complex, on_parts
from .._core.dtype import DType, Kind, bfloat16, float32, float64
from .._core.formula import Formula, operands, where
from .._core.reducing import Combine
from .._core.value import Value
from ._declare import op
from ._elementwise import ANY, A, B, C, floating_type, real_type, result_type
from ._options import Ints, as_float
from ._reduced_axes import COUNT, SECOND_TOTAL, TOTAL, Reduction, compute_for, element_of, parts_of

_INEXACT = (Kind.FLOAT, Kind.COMPLEX)


@op()
def var(
    x: Value,
    dims: Ints | None = (),
    correction: float = 1,
    keepdim: bool = False,
    *,
    dim: Ints | None = None,
) -> Value:
    """The sum of |x - mean|² over `dims` (or `dim`), divided by max(count - correction, 0).

    >>> ad.tensor([1e6 + 1, 1e6 + 2, 1e6 + 3]).var().item()
    1.0
    """
    return _spread(Reduction(x, dims, keepdim, dim), correction, A)


@op()
def std(
    x: Value,
    dims: Ints | None = (),
    correction: float = 1,
    keepdim: bool = False,
    *,
    dim: Ints | None = None,
) -> Value:
    """The square root of `var`.

    >>> ad.tensor([1.0, 5.0]).std(correction=0).item()
    2.0
    """
    return _spread(Reduction(x, dims, keepdim, dim), correction, f.sqrt(A))


def _spread(reduction: Reduction, correction: float, of_variance: Formula) -> Value:
    x = reduction.x
    dtype = real_type(result_type(x, takes=_INEXACT))
    correction = as_float("correction", 1 if correction is None else correction, wide=True)
    result, out = reduction.result(dtype)
    if not reduction.count:
        x.program.map(out, A, math.nan, compute=float32)
        return result

    def finish(squares: Formula) -> Formula:
        return of_variance.of([squares / f.at_least(COUNT - correction, 0)])

    # Measured from the first element, which is at most sqrt(count) deviations from the mean.
    parts = parts_of(x)
    firsts = [
        reduction.spread(part.restride(out.shape, part.strides[: out.ndim])) for part in parts
    ]
    if x.dtype.itemsize <= 4:
        # So one pass cancels at most log2(count) bits, which float64 has to spare.
        squares = f.at_least(SECOND_TOTAL - TOTAL * TOTAL / COUNT, 0)
        terms = (A - B, (A - B) * (A - B))
        reduction.sum_both([out], terms, [x, *firsts], float64, finish(squares))
        return result
    inputs: list[Value] = []
    for part, first in zip(parts, firsts, strict=True):
        mean = reduction.temporary(float64)
        reduction.reduce(mean, Combine.SUM, A - B, [part, first], float64, TOTAL / COUNT)
        inputs += [part, first, reduction.spread(mean)]
    square = (A - B - C) * (A - B - C)
    if x.dtype.is_complex:
        square += square.of(operands(6)[3:])
    reduction.reduce(out, Combine.SUM, square, inputs, float64, finish(TOTAL))
    return result


@op()
def norm(
    x: Value,
    p: float = 2.0,
    dims: Ints | None = (),
    keepdim: bool = False,
    *,
    dim: Ints | None = None,
) -> Value:
    """The vector norm (Σ|x|^p)^(1/p) over `dims` (or `dim`).

    With p=0 it counts the values that are not zero, and p=±inf gives the extremes of |x|.

    >>> ad.tensor([3.0, -4.0]).norm().item()
    5.0
    """
    if p not in (math.inf, -math.inf):
        p = as_float("p", p)
    reduction, dtype = Reduction(x, dims, keepdim, dim), real_type(result_type(x, takes=_INEXACT))
    if p < 0 or p == math.inf:
        reduction.require_values()
    result, out = reduction.result(dtype)
    parts, compute = parts_of(reduction.x), compute_for(dtype)
    size = as_complex(on_parts(f.absolute(A), [element_of(x)])).real
    extreme = Combine.MAX if p > 0 else Combine.MIN
    if math.isinf(p):
        reduction.reduce(out, extreme, size, parts, compute)
    elif p in (0, 1) or not reduction.count:
        term = size if p else where(f.equal(size, 0), 0, 1)
        reduction.reduce(out, Combine.SUM, term, parts, compute)
    elif p == 2:
        square = A * A + B * B if x.dtype.is_complex else A * A
        reduction.reduce(out, Combine.SUM, square, parts, _holds_squares(dtype), f.sqrt(TOTAL))
    elif abs(p) < 1:
        total = reduction.temporary(compute)
        reduction.reduce(total, Combine.SUM, f.power(size, p), parts, compute)
        x.program.map(out, f.power(A, 1 / p), total, compute=float64)
    else:
        # In units of the value that counts most, no power overflows and the sum is at least 1.
        unit, total = reduction.temporary(compute), reduction.temporary(compute)
        reduction.reduce(unit, extreme, size, parts, compute)
        term = f.power(size / operands(len(parts) + 1)[-1], p)
        reduction.reduce(total, Combine.SUM, term, [*parts, reduction.spread(unit)], compute)
        scaled = where((A > 0) & f.is_finite(A), A * f.power(B, 1 / p), A)
        x.program.map(out, scaled, unit, total, compute=float64)
    return result


def _holds_squares(dtype: DType) -> DType:
    return float64 if dtype in (bfloat16, float32, float64) else float32


@op()
def logsumexp(
    x: Value, dims: Ints | None = (), keepdim: bool = False, *, dim: Ints | None = None
) -> Value:
    """log(Σ exp(x)) over `dims` (or `dim`), without overflow. Integers give float32.

    >>> ad.tensor([1000.0, float("-inf")]).logsumexp(0).item()
    1000.0
    """
    reduction, dtype = Reduction(x, dims, keepdim, dim), floating_type(x, takes=ANY)
    result, out = reduction.result(dtype)
    parts, compute = parts_of(reduction.x), compute_for(dtype)
    shift = reduction.temporary(compute)
    reduction.reduce(shift, Combine.MAX, A, parts[:1], compute, where(f.is_finite(A), A, 0))
    inputs, totals = (
        [*parts, reduction.spread(shift)],
        [reduction.temporary(compute) for _ in parts],
    )
    if not dtype.is_complex:
        reduction.reduce(totals[0], Combine.SUM, f.exp(A - B), inputs, compute)
        x.program.map(out, f.log(A) + B, *totals, shift, compute=compute)
        return result
    term = as_complex(on_parts(f.exp(A), [Complex(A - C, B)]))
    reduction.sum_both(totals, (term.real, term.imag), inputs, compute)
    logarithm = as_complex(on_parts(f.log(A), [Complex(A, B)]))
    for part, formula in zip(out.parts(), (logarithm.real + C, logarithm.imag), strict=True):
        x.program.map(part, formula, *totals, shift, compute=compute)
    return result
