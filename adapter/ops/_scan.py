"""Running sums, products and extremes along an axis, and differences, which undo a running sum."""

from __future__ import annotations

import functools

from .._core import dtype as dtypes
from .._core.dtype import ARITHMETIC, DType, Kind
from .._core.folding import Fold, Scan
from .._core.value import Value
from ._checks import check_dtype
from ._declare import op
from ._elementwise import A, B, dtype_of, shared_order
from ._options import as_axis, as_int
from ._reduced_axes import compute_for, parts_of, readable_as, total_type


@op(in_place=True, in_place_safe=True)
def cumsum(x: Value, dim: int, *, dtype: DType | None = None) -> Value:
    """The running sum along `dim`, with the dtypes of `sum`. Floats accumulate in float64.

    >>> ad.tensor([1, 2, 3]).cumsum(0).tolist()
    [1, 3, 6]
    """
    return _accumulate(x, dim, dtype, Fold.SUM, on_complex=Fold.TWO_SUMS, on_bools=Fold.MAX)


@op(in_place=True, in_place_safe=True)
def cumprod(x: Value, dim: int, *, dtype: DType | None = None) -> Value:
    """The running product along `dim`, with the dtypes of `sum`. Floats accumulate in float64.

    >>> ad.tensor([2, 3, 4]).cumprod(0).tolist()
    [2, 6, 24]
    """
    return _accumulate(x, dim, dtype, Fold.PRODUCT, Fold.COMPLEX_PRODUCT, on_bools=Fold.MIN)


def _accumulate(
    x: Value, dim: int, dtype: DType | None, fold: Fold, on_complex: Fold, on_bools: Fold
) -> Value:
    axis, program = as_axis("dim", dim, x.ndim or 1), x.program
    dtype = total_type(x, dtype_of(x) if dtype is None and program.destination is x else dtype)
    out = program.result(x.shape, dtype, shared_order(x.shape, [x]))
    fold = on_complex if dtype.is_complex else on_bools if dtype is dtypes.bool_ else fold
    compute = dtypes.float64 if dtype._kind >= Kind.FLOAT else compute_for(dtype)
    rows, sources = _as_rows(out, axis), parts_of(_as_rows(readable_as(x, dtype), axis))
    if dtype.is_complex:
        program.emit(Scan(*rows.parts(), fold, sources, compute))
    else:
        program.emit(Scan(rows, None, fold, sources, compute))
    return out


@op(out=False)
def cummax(x: Value, dim: int) -> tuple[Value, Value]:
    """The running maximum along `dim`, and its indices. The last of equal values wins, as does NaN.

    >>> [part.tolist() for part in ad.tensor([2, 1, 2, 3]).cummax(0)]
    [[2, 2, 2, 3], [0, 0, 2, 3]]
    """
    return _running_extreme(x, dim, Fold.LAST_MAX)


@op(out=False)
def cummin(x: Value, dim: int) -> tuple[Value, Value]:
    """The running minimum along `dim`, and its indices, by the rules of `cummax`.

    >>> [part.tolist() for part in ad.tensor([2, 3, 1]).cummin(0)]
    [[2, 2, 1], [0, 0, 2]]
    """
    return _running_extreme(x, dim, Fold.LAST_MIN)


def _running_extreme(x: Value, dim: int, fold: Fold) -> tuple[Value, Value]:
    check_dtype(x, ARITHMETIC)
    axis, order = as_axis("dim", dim, x.ndim or 1), shared_order(x.shape, [x])
    values, indices = (x.program.result(x.shape, dtype, order) for dtype in (x.dtype, dtypes.int64))
    found, kept, source = (_as_rows(value, axis) for value in (indices, values, x))
    x.program.emit(Scan(found, kept, fold, (source,), compute_for(x.dtype)))
    return values, indices


def _as_rows(x: Value, axis: int) -> Value:
    return x.swap(axis, -1) if x.shape else x.unsqueeze(0)


@op()
def diff(
    x: Value,
    n: int = 1,
    dim: int = -1,
    prepend: Value | None = None,
    append: Value | None = None,
) -> Value:
    """Each element less the one before it along `dim`, `n` times over; for bools, their xor.

    `prepend` and `append` are joined to x first. As in PyTorch, n=0 gives x's values without them.

    >>> ad.tensor([1, 4, 9, 16]).diff().tolist()
    [3, 5, 7]
    """
    if as_int("n", n) < 0:
        raise ValueError(f"n must be at least 0; got {n}")
    axis, program = as_axis("dim", dim, x.ndim), x.program
    pieces = [piece for piece in (prepend, x, append) if piece is not None]
    for piece in pieces:
        dtype_of(piece)
        if piece.ndim != x.ndim or _resized(piece, axis, 0) != _resized(x, axis, 0):
            raise ValueError(
                f"{piece.name} has shape {piece.shape}, but x has shape {x.shape}, and they may "
                f"differ only along dim {dim}"
            )
    if n and len(pieces) > 1:
        x = _joined(pieces, axis)
    length = x.shape[axis]
    out = program.result(_resized(x, axis, max(length - n, 0)), x.dtype)
    if n == 0:
        program.copy(out, x)
    formula = A ^ B if x.dtype is dtypes.bool_ else A - B
    for left in range(length - 1, length - n - 1, -1) if n < length else ():
        step = out if left == length - n else program.empty(_resized(x, axis, left), x.dtype)
        for target, part in zip(parts_of(step), parts_of(x), strict=True):
            later, earlier = part.narrow(axis, 1, left), part.narrow(axis, 0, left)
            program.map(target, formula, later, earlier, compute=compute_for(x.dtype))
        x = step
    return out


def _joined(pieces: list[Value], axis: int) -> Value:
    program, dtype = pieces[0].program, functools.reduce(dtypes.promote, [x.dtype for x in pieces])
    joined = program.empty(_resized(pieces[0], axis, sum(x.shape[axis] for x in pieces)), dtype)
    start = 0
    for x in pieces:
        program.copy(joined.narrow(axis, start, x.shape[axis]), x)
        start += x.shape[axis]
    return joined


def _resized(x: Value, axis: int, length: int) -> tuple[int, ...]:
    return (*x.shape[:axis], length, *x.shape[axis + 1 :])
