"""The largest and smallest elements along axes, and their places."""

from __future__ import annotations

from .._core.dtype import ARITHMETIC, DType, as_dtype, int64, integer_range
from .._core.folding import Fold, Folding
from .._core.layout import dense_strides
from .._core.reducing import Combine
from .._core.value import Value
from ._checks import INDEX_DTYPES, check_dtype
from ._declare import op
from ._elementwise import A
from ._options import Ints, as_int
from ._reduced_axes import (
    Reduction,
    compute_for,
)


@op()
def amax(
    x: Value, dims: Ints | None = (), keepdim: bool = False, *, dim: Ints | None = None
) -> Value:
    """The largest value over `dims` (or `dim`), or NaN if there is one.

    >>> ad.tensor([[1, 9], [7, 0]]).amax(1).tolist()
    [9, 7]
    """
    return _extreme(_ordered(x, dims, keepdim, dim), Combine.MAX)


@op()
def amin(
    x: Value, dims: Ints | None = (), keepdim: bool = False, *, dim: Ints | None = None
) -> Value:
    """The smallest value over `dims` (or `dim`), or NaN if there is one.

    >>> ad.tensor([[1, 9], [7, 0]]).amin().item()
    0
    """
    return _extreme(_ordered(x, dims, keepdim, dim), Combine.MIN)


def _ordered(x: Value, dims: Ints | None, keepdim: bool, dim: Ints | None) -> Reduction:
    check_dtype(x, ARITHMETIC)
    reduction = Reduction(x, dims, keepdim, dim)
    reduction.require_values()
    return reduction


def _extreme(reduction: Reduction, combine: Combine) -> Value:
    x = reduction.x
    result, out = reduction.result(x.dtype)
    reduction.reduce(out, combine, A, [x], compute_for(x.dtype))
    return result


@op(out=False)
def aminmax(x: Value, dim: Ints | None = None, keepdim: bool = False) -> tuple[Value, Value]:
    """`amin` and `amax` in one pass.

    >>> [extreme.item() for extreme in ad.tensor([3, 1, 2]).aminmax()]
    [1, 3]
    """
    reduction = _ordered(x, None, keepdim, dim)
    (lows, low), (highs, high) = reduction.result(x.dtype), reduction.result(x.dtype)
    compute = compute_for(x.dtype)
    x.program.emit(Folding(low, high, Fold.MIN_AND_MAX, (reduction.x,), compute, (A, A)))
    return lows, highs


@op()
def argmax(
    x: Value,
    dims: Ints | None = (),
    keepdim: bool = False,
    *,
    index_dtype: DType = int64,
    dim: Ints | None = None,
) -> Value:
    """The index of the largest value over `dims` (or `dim`); all axes if none are given.

    The first of equal values wins, and NaN beats everything. Over several axes the index is
    row-major within those axes.

    >>> ad.tensor([[1, 9, 9], [7, 0, 2]]).argmax(-1).tolist()
    [1, 0]
    """
    return _search(_ordered(x, dims, keepdim, dim), Fold.FIRST_MAX, index_dtype)


@op()
def argmin(
    x: Value,
    dims: Ints | None = (),
    keepdim: bool = False,
    *,
    index_dtype: DType = int64,
    dim: Ints | None = None,
) -> Value:
    """The index of the smallest value, by the rules of `argmax`.

    >>> ad.tensor([[1, 9, 1], [7, 0, 2]]).argmin(-1).tolist()
    [0, 1]
    """
    return _search(_ordered(x, dims, keepdim, dim), Fold.FIRST_MIN, index_dtype)


@op(out=False)
def max(x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
    """The largest values along `dim`, and their indices as `argmax` gives them.

    >>> [part.tolist() for part in ad.tensor([[1, 9], [7, 0]]).max(1)]
    [[9, 7], [1, 0]]
    """
    return _values_and_indices(_ordered(x, None, keepdim, as_int("dim", dim)), Fold.FIRST_MAX)


@op(out=False)
def min(x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
    """The smallest values along `dim`, and their indices as `argmin` gives them.

    >>> [part.tolist() for part in ad.tensor([[1, 9], [7, 0]]).min(1)]
    [[1, 0], [0, 1]]
    """
    return _values_and_indices(_ordered(x, None, keepdim, as_int("dim", dim)), Fold.FIRST_MIN)


def _values_and_indices(reduction: Reduction, fold: Fold) -> tuple[Value, Value]:
    values, found = reduction.result(reduction.x.dtype)
    return values, _search(reduction, fold, int64, found)


def _search(
    reduction: Reduction, fold: Fold, index_dtype: DType, values: Value | None = None
) -> Value:
    index_dtype = as_dtype(index_dtype, "index_dtype")
    if index_dtype not in INDEX_DTYPES:
        raise TypeError(f"index_dtype must be int64 or int32; got {index_dtype}")
    if reduction.count - 1 > integer_range(index_dtype)[1]:
        raise ValueError(f"index_dtype {index_dtype} cannot count {reduction.count} values")
    x, (result, out) = reduction.x, reduction.result(index_dtype)
    positions = (0,) * out.ndim + dense_strides(x.shape[out.ndim :])
    x.program.emit(Folding(out, values, fold, (x,), compute_for(x.dtype), positions=positions))
    return result
