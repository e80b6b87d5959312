"""Reductions."""

from __future__ import annotations

from .._core.dtype import ARITHMETIC, DType, as_dtype, int64, integer_range
from .._core.reducing import ArgMax
from .._core.value import Value
from ._checks import INDEX_DTYPES, check_dtype, merge_last_axes
from ._declare import op
from ._options import Ints, as_axes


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
    check_dtype(x, ARITHMETIC)
    index_dtype = as_dtype(index_dtype, "index_dtype")
    if index_dtype not in INDEX_DTYPES:
        raise TypeError(f"index_dtype must be int64 or int32; got {index_dtype}")
    if dim is not None and dims not in ((), None):
        raise ValueError(f"give dims or dim, not both; got {dims} and {dim}")
    named = dims if dim is None else dim
    axes = as_axes("dims" if dim is None else "dim", () if named is None else named, max(x.ndim, 1))
    reduced = sorted(axes if axes and x.shape else range(x.ndim))
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    rows = x.permute(kept + reduced)
    *kept_shape, width = merge_last_axes(rows, len(reduced))
    if width == 0:
        raise ValueError(f"x has shape {x.shape}, so there are no values along axes {reduced}")
    if width - 1 > integer_range(index_dtype)[1]:
        raise ValueError(f"index_dtype {index_dtype} cannot count {width} values")
    unit_shape = [1 if axis in reduced else size for axis, size in enumerate(x.shape)]
    out = x.program.result(tuple(unit_shape if keepdim else kept_shape), index_dtype)
    x.program.emit(ArgMax(out.reshape((*kept_shape, 1)), rows.reshape((*kept_shape, width))))
    return out
