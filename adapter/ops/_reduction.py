"""Sums, products and counts over axes."""

from __future__ import annotations

from .._core import dtype as dtypes
from .._core import formula as f
from .._core.complex_formula import as_complex, on_parts
from .._core.dtype import DType, Kind, int64
from .._core.folding import Fold, Folding
from .._core.formula import IDENTITY, Formula, where
from .._core.reducing import Combine
from .._core.value import Number, Value
from ._checks import check_rank
from ._comparison import isclose
from ._declare import op
from ._elementwise import A, B, result_type
from ._options import Ints
from ._reduced_axes import (
    COUNT,
    SECOND_TOTAL,
    TOTAL,
    Reduction,
    compute_for,
    element_of,
    parts_of,
    readable_as,
    total_type,
)

_INEXACT = (Kind.FLOAT, Kind.COMPLEX)


@op()
def sum(
    x: Value,
    dims: Ints | None = (),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    dim: Ints | None = None,
) -> Value:
    """The sum over `dims` (or `dim`); all axes if none are given.

    x is converted to `dtype` first. Without one, integers and bools give int64.

    >>> ad.tensor([[1, 2], [3, 4]]).sum(0).tolist()
    [4, 6]
    """
    return _sum(Reduction(x, dims, keepdim, dim), total_type(x, dtype))


@op()
def mean(
    x: Value,
    dims: Ints | None = (),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    dim: Ints | None = None,
) -> Value:
    """The mean over `dims` (or `dim`), or NaN if they are empty. Integers need a floating `dtype`.

    >>> ad.tensor([[1.0, 2.0], [3.0, 4.0]]).mean(1).tolist()
    [1.5, 3.5]
    """
    dtype = result_type(x, takes=_INEXACT) if dtype is None else total_type(x, dtype)
    if dtype._kind not in _INEXACT:
        raise TypeError(f"dtype must be floating or complex; got {dtype}")
    return _sum(Reduction(x, dims, keepdim, dim), dtype, TOTAL / COUNT)


def _sum(reduction: Reduction, dtype: DType, finish: Formula = IDENTITY) -> Value:
    result, out = reduction.result(dtype)
    x = readable_as(reduction.x, dtype)
    if dtype.is_complex:
        x, out = _parts_first(x), _parts_first(out)
    if dtype is dtypes.bool_:
        reduction.reduce(out, Combine.MAX, A, [x], dtypes.int32)
    else:
        reduction.reduce(out, Combine.SUM, A, [x], compute_for(dtype), finish)
    return result


def _parts_first(x: Value) -> Value:
    real, _ = x.parts()
    return real.restride((2, *real.shape), (1, *real.strides))


@op()
def nansum(
    x: Value, dims: Ints | None = (), keepdim: bool = False, *, dim: Ints | None = None
) -> Value:
    """`sum`, with NaN counted as 0.

    >>> ad.tensor([1.0, float("nan"), 2.0]).nansum().item()
    3.0
    """
    reduction = Reduction(x, dims, keepdim, dim)
    if x.dtype._kind not in _INEXACT:
        return _sum(reduction, int64)
    result, out = reduction.result(x.dtype)
    x, compute = reduction.x, compute_for(x.dtype)
    kept = on_parts(where(f.is_nan(A), 0, A), [element_of(x)])
    if isinstance(kept, Formula):
        reduction.reduce(out, Combine.SUM, kept, [x], compute)
    else:
        reduction.sum_both(out.parts(), (kept.real, kept.imag), x.parts(), compute)
    return result


@op()
def nanmean(
    x: Value, dims: Ints | None = (), keepdim: bool = False, *, dim: Ints | None = None
) -> Value:
    """The mean of the values that are not NaN, or NaN if there are none.

    >>> ad.tensor([1.0, float("nan"), 2.0]).nanmean().item()
    1.5
    """
    reduction, compute = Reduction(x, dims, keepdim, dim), compute_for(x.dtype)
    result, out = reduction.result(result_type(x, takes=_INEXACT))
    missing = _on_elements(f.is_nan(A), x)
    for part, target in zip((A, B), parts_of(out), strict=False):
        terms = (where(missing, 0, part), where(missing, 0, 1))
        reduction.sum_both([target], terms, parts_of(reduction.x), compute, TOTAL / SECOND_TOTAL)
    return result


@op()
def prod(
    x: Value,
    dims: Ints | None = (),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    dim: Ints | None = None,
) -> Value:
    """The product over `dims` (or `dim`), with the dtypes of `sum`.

    >>> ad.tensor([[1, 2], [3, 4]]).prod(1).tolist()
    [2, 12]
    """
    reduction, dtype = Reduction(x, dims, keepdim, dim), total_type(x, dtype)
    result, out = reduction.result(dtype)
    x, compute = readable_as(reduction.x, dtype), compute_for(dtype)
    if not dtype.is_complex:
        reduction.reduce(out, Combine.PRODUCT, A, [x], compute)
    elif reduction.count:
        x.program.emit(Folding(*out.parts(), Fold.COMPLEX_PRODUCT, x.parts(), compute))
    else:
        for part, value in zip(out.parts(), (1, 0), strict=True):
            x.program.map(part, A, value, compute=compute)
    return result


@op()
def trace(x: Value) -> Value:
    """The sum of a matrix's diagonal.

    >>> ad.tensor([[1, 2], [3, 4]]).trace().item()
    5
    """
    check_rank(x, "[rows, columns]", 2)
    rows, columns = x.shape
    diagonal = x.restride((rows if rows < columns else columns,), (x.strides[0] + x.strides[1],))
    return _sum(Reduction(diagonal), total_type(x, None))


@op()
def all(
    x: Value, dims: Ints | None = (), keepdim: bool = False, *, dim: Ints | None = None
) -> Value:
    """Whether no value over `dims` (or `dim`) is zero. The result is bool, or uint8 for uint8.

    >>> ad.tensor([[1, 0], [2, 3]]).all(1).tolist()
    [False, True]
    """
    return _truth(Reduction(x, dims, keepdim, dim), Combine.MIN)


@op()
def any(
    x: Value, dims: Ints | None = (), keepdim: bool = False, *, dim: Ints | None = None
) -> Value:
    """Whether some value over `dims` (or `dim`) is not zero. The result is as for `all`.

    >>> ad.tensor([[1, 0], [0, 0]]).any(1).tolist()
    [True, False]
    """
    return _truth(Reduction(x, dims, keepdim, dim), Combine.MAX)


def _truth(reduction: Reduction, combine: Combine) -> Value:
    x = reduction.x
    result, out = reduction.result(x.dtype if x.dtype is dtypes.uint8 else dtypes.bool_)
    reduction.reduce(out, combine, _one_if_nonzero(x), parts_of(x), compute_for(x.dtype))
    return result


@op()
def count_nonzero(x: Value, dims: Ints | None = (), *, dim: Ints | None = None) -> Value:
    """How many values over `dims` (or `dim`) are not zero.

    >>> ad.tensor([[1, 0], [2, 3]]).count_nonzero().item()
    3
    """
    reduction = Reduction(x, dims, dim=dim)
    result, out = reduction.result(int64)
    compute, exact_up_to = compute_for(x.dtype), 1 << 24
    if reduction.count > exact_up_to:
        compute = dtypes.float64 if compute.is_floating_point else int64
    reduction.reduce(out, Combine.SUM, _one_if_nonzero(x), parts_of(reduction.x), compute)
    return result


def _one_if_nonzero(x: Value) -> Formula:
    return A if x.dtype is dtypes.bool_ else where(_on_elements(f.equal(A, 0), x), 0, 1)


def _on_elements(condition: Formula, x: Value) -> Formula:
    """A condition on the elements of x, as one on `parts_of(x)`."""
    return as_complex(on_parts(condition, [element_of(x)])).real


@op()
def allclose(
    x: Value,
    other: Value | Number,
    rtol: Number = 1e-5,  # type: ignore[assignment]
    atol: Number = 1e-8,  # type: ignore[assignment]
    equal_nan: bool = False,
) -> Value:
    """Whether `isclose` holds everywhere, as a bool tensor with no axes.

    >>> ad.tensor([1.0, 2.0]).allclose(ad.tensor([1.0, 2.000001])).item()
    True
    """
    return _truth(Reduction(isclose(x, other, rtol, atol, equal_nan)), Combine.MIN)
