"""Reading and writing through index tensors.

A bad index is an IndexError: at once on the CPU, and at the next read or `synchronize` on a GPU.
"""

from __future__ import annotations

from .._core.copying import as_bits_if_alike
from .._core.dtype import PACKED, DType, as_dtype, check_convertible
from .._core.layout import Shape
from .._core.primitives import Gather, Lookup, Scatter
from .._core.value import Value
from ._checks import INDEX_DTYPES, check_dtype, check_rank, check_same_dtype
from ._declare import op
from ._options import as_axis


@op()
def embedding(ids: Value, weight: Value, *, dtype: DType | None = None) -> Value:
    """The rows `weight[ids]`, converted to `dtype` if one is given. weight is `[count, width]`.

    An id that is negative or too large is an IndexError. A GPU raises it at the next read.

    >>> ad.ops.embedding(ad.tensor([1, 0]), ad.tensor([[1, 2], [3, 4]])).tolist()
    [[3, 4], [1, 2]]
    """
    check_dtype(ids, INDEX_DTYPES)
    check_rank(weight, "[count, width]", 2)
    dtype = weight.dtype if dtype is None else as_dtype(dtype)
    check_convertible(weight.dtype, dtype)
    out = ids.program.result((*ids.shape, weight.shape[1]), dtype)
    # The kernel converts as it goes, between real dtypes of whole bytes.
    is_staged = dtype is not weight.dtype and any(
        kind.is_complex or kind in PACKED for kind in (dtype, weight.dtype)
    )
    rows = ids.program.empty(out.shape, weight.dtype) if is_staged else out
    table, target = _movable(weight, rows)
    lookup = lookup_along(table, 0, _spread(ids, 0, target.shape))
    ids.program.emit(Gather(target, table.select(0, 0).broadcast(target.shape), lookup))
    if is_staged:
        ids.program.copy(out, rows)
    return out


@op()
def index_copy_(x: Value, dim: int, indices: Value, src: Value) -> Value:
    """Write slice i of `src` along `dim` to slice `indices[i]` of x, and return x.

    Negative indices count from the end. If one is out of range, nothing is written and it is an
    IndexError, which a GPU raises at the next read. Where an index repeats, the last slice wins
    on the CPU; on a GPU each element may come from any of them.

    >>> ad.zeros(3).index_copy_(0, ad.tensor([2, 0]), ad.tensor([5.0, 6.0])).tolist()
    [6.0, 0.0, 5.0]
    """
    axis = as_axis("dim", dim, x.ndim)
    check_dtype(indices, INDEX_DTYPES)
    check_rank(indices, "[count]", 0, 1)
    check_same_dtype(x, src)
    if src.ndim == 0 and x.ndim == 1:
        src = src.unsqueeze(0)
    wanted = (*x.shape[:axis], indices.numel, *x.shape[axis + 1 :])
    if src.shape != wanted:
        raise ValueError(
            f"src must have shape {wanted}, for x of shape {x.shape} and {indices.numel} indices "
            f"along dim {dim}; got {src.shape}"
        )
    out = x.program.result(x.shape, x.dtype)
    if x.dtype in PACKED and axis == x.ndim - 1:
        raise TypeError(
            f"x is {x.dtype}, which is packed along its last axis, so dim cannot be {dim}"
        )
    target, source = _movable(out, src)
    spread = _spread(indices.reshape((indices.numel,)), axis, source.shape)
    lookup = lookup_along(target, axis, spread, wraps=True)
    x.program.emit(Scatter(target.narrow(axis, 0, 1).broadcast(source.shape), source, lookup))
    return out


def lookup_along(table: Value, axis: int, indices: Value, *, wraps: bool = False) -> Lookup:
    size = table.shape[axis]
    if size == 0 and indices.numel:
        raise IndexError(f"{indices.name} index axis {axis} of {table.name}, which is empty")
    return Lookup(indices, size, table.strides[axis], -size if wraps else 0)


def _movable(first: Value, second: Value) -> tuple[Value, Value]:
    """Views between which a kernel can move rows."""
    if first.dtype in PACKED:
        return _whole_bytes(first), _whole_bytes(second)
    return as_bits_if_alike(first, second)


def _whole_bytes(packed: Value) -> Value:
    if rows := packed.row_bytes():
        return rows
    raise TypeError(
        f"{packed.name} is {packed.dtype}, so each row must be a run of whole bytes; "
        f"got shape {packed.shape} and strides {packed.strides}"
    )


def _spread(indices: Value, axis: int, shape: Shape) -> Value:
    """Broadcast the indices to `shape`, with their first axis at `axis`."""
    after = len(shape) - axis - indices.ndim
    return indices.restride(shape, (0,) * axis + indices.strides + (0,) * after)
