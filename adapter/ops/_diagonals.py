"""Diagonals and triangles of matrices."""

from __future__ import annotations

from .._core.device import Device, StreamLike
from .._core.dtype import bool_, int64
from .._core.formula import where
from .._core.primitives import Position
from .._core.value import Number, Value
from ._checks import check_own_device, check_rank
from ._declare import op
from ._elementwise import A, B, C
from ._movement import view_op
from ._options import as_axes, as_axis, as_int
from ._slicing import addressable
from ._writing import as_element, changeable, choose, write_zeros


@view_op
def diagonal(x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    """The view of the entries (i, i + offset) of two axes, which a new last axis replaces.

    >>> ad.arange(9).reshape(3, 3).diagonal(1).tolist()
    [1, 5]
    """
    return addressable(_diagonal(x, as_int("offset", offset), *_two_axes(dim1, dim2, x.ndim)))


@op()
def diag_embed(x: Value, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    """Square matrices of zeros on two new axes, whose `diagonal` with these arguments is x.

    >>> ad.tensor([1, 2]).diag_embed().tolist()
    [[1, 0], [0, 2]]
    """
    if not x.shape:
        raise ValueError("x must have an axis to lay along the diagonal; got shape ()")
    return _embedded(x, as_int("offset", offset), *_two_axes(dim1, dim2, x.ndim + 1))


@op()
def diag(x: Value, diagonal: int = 0) -> Value:
    """`diag_embed` of a vector, or a copy of a matrix's `diagonal`, at that offset.

    >>> ad.tensor([[1, 2], [3, 4]]).diag().tolist()
    [1, 4]
    """
    check_rank(x, "[n] or [m, n]", 1, 2)
    offset = as_int("diagonal", diagonal)
    return _embedded(x, offset, 0, 1) if x.ndim == 1 else _diagonal(x, offset, 0, 1).copy()


@op(in_place=True)
def fill_diagonal(
    x: Value,
    fill_value: Value | Number,
    wrap: bool = False,
    *,
    device: Device | StreamLike | str | None = None,
) -> Value:
    """The public `fill_diagonal`, on x's own device."""
    check_own_device(x, "device", device)
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ValueError(f"x must be a matrix or have more axes of one length; got {x.shape}")
    element, out = as_element(x, fill_value), changeable(x)
    (height, width), step = x.shape[:2], sum(out.strides)
    # Each whole diagonal takes width + 1 rows.
    whole, rest = divmod(height, width + 1) if wrap else (0, min(height, width))
    pitch = (width + 1) * out.strides[0]
    x.program.copy(out.restride((whole, width), (pitch, step)), element)
    x.program.copy(out.restride((rest,), (step,), whole * pitch), element)
    return out


@op(in_place=True, in_place_safe=True)
def tril(x: Value, diagonal: int = 0) -> Value:
    """x with zeros above a diagonal of its last two axes: where column - row > `diagonal`.

    >>> ad.tensor([[1, 2], [3, 4]]).tril().tolist()
    [[1, 0], [3, 4]]
    """
    return _triangle(x, as_int("diagonal", diagonal) + 1, keeps_upper=False)


@op(in_place=True, in_place_safe=True)
def triu(x: Value, diagonal: int = 0) -> Value:
    """x with zeros below a diagonal of its last two axes: where column - row < `diagonal`.

    >>> ad.tensor([[1, 2], [3, 4]]).triu().tolist()
    [[1, 2], [0, 4]]
    """
    return _triangle(x, as_int("diagonal", diagonal), keeps_upper=True)


def _triangle(x: Value, first_upper: int, keeps_upper: bool) -> Value:
    if x.ndim < 2:
        raise ValueError(f"x must have shape [..., m, n]; got {x.shape}")
    program, (height, width) = x.program, x.shape[-2:]
    out = program.result(x.shape, x.dtype)
    if not x.numel:
        return out
    # One flag for each diagonal, which strides of -1 and 1 spread over the matrix.
    flags = program.empty((height + width,), bool_)
    boundary = height + min(max(first_upper, -height), width)
    sign, least = (1, boundary) if keeps_upper else (-1, 1 - boundary)
    program.map(flags, where(A * B < C, 0, 1), Position(), sign, least, compute=int64)
    is_kept = flags.restride((height, width), (-1, 1), height)
    return choose(out, is_kept, x, write_zeros(program.empty((), x.dtype)))


def _two_axes(dim1: int, dim2: int, rank: int) -> tuple[int, ...]:
    return as_axes("(dim1, dim2)", (as_axis("dim1", dim1, rank), as_axis("dim2", dim2, rank)), rank)


def _diagonal(x: Value, offset: int, rows: int, columns: int) -> Value:
    x = x.permute([*(axis for axis in range(x.ndim) if axis not in (rows, columns)), rows, columns])
    (*batch, height, width), (*outer, down, across) = x.shape, x.strides
    top, left = max(-offset, 0), max(offset, 0)
    length = max(min(height - top, width - left), 0)
    skip = top * down + left * across if length else 0
    return x.restride((*batch, length), (*outer, down + across), skip)


def _embedded(x: Value, offset: int, rows: int, columns: int) -> Value:
    shape = list(x.shape[:-1])
    for axis in sorted((rows, columns)):
        shape.insert(axis, x.shape[-1] + abs(offset))
    out = write_zeros(x.program.result(tuple(shape), x.dtype))
    x.program.copy(_diagonal(out, offset, rows, columns), x)
    return out
