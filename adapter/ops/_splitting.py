"""Cutting a tensor into views along one axis."""

from __future__ import annotations

import itertools

from .._core.layout import MAX_TENSORS, ceil_div
from .._core.value import Value
from ._movement import view_op
from ._options import Ints, as_axis, as_int, as_ints
from ._slicing import addressable


@view_op
def split(x: Value, sizes: Ints, dim: int = 0) -> tuple[Value, ...]:
    """`split_by_size` for an int and `split_with_sizes` for a list, as a tuple.

    >>> [piece.tolist() for piece in ad.arange(5).split([1, 4])]
    [[0], [1, 2, 3, 4]]
    """
    if isinstance(sizes, tuple):
        return tuple(split_with_sizes(x, sizes, dim))
    return tuple(_split_evenly(x, "sizes", sizes, dim))


@view_op
def split_by_size(x: Value, chunk_size: int, dim: int = 0) -> list[Value]:
    """Views of `chunk_size` entries each along `dim`. The last may be shorter.

    >>> [piece.tolist() for piece in ad.arange(5).split_by_size(2)]
    [[0, 1], [2, 3], [4]]
    """
    return _split_evenly(x, "chunk_size", chunk_size, dim)


@view_op
def split_with_sizes(x: Value, sizes: Ints, dim: int = 0) -> list[Value]:
    """Views with these lengths along `dim`, which they must cover.

    >>> [piece.tolist() for piece in ad.arange(3).split_with_sizes([2, 0, 1])]
    [[0, 1], [], [2]]
    """
    axis, lengths = as_axis("dim", dim, x.ndim), as_ints("sizes", sizes)
    if min(lengths, default=0) < 0 or sum(lengths) != x.shape[axis]:
        raise ValueError(
            f"sizes {lengths} must be at least 0 and sum to {x.shape[axis]}, the size of dim {dim}"
        )
    _check_count("sizes", len(lengths))
    starts = itertools.accumulate(lengths, initial=0)
    return [addressable(x.narrow(axis, *piece)) for piece in zip(starts, lengths, strict=False)]


@view_op
def chunk(x: Value, num_chunks: int, dim: int = 0) -> list[Value]:
    """At most `num_chunks` views along `dim`, of one length but for the last.

    >>> [len(piece) for piece in ad.arange(13).chunk(6)]
    [3, 3, 3, 3, 1]
    """
    size, count = x.shape[as_axis("dim", dim, x.ndim)], as_int("num_chunks", num_chunks)
    if count < 1:
        raise ValueError(f"num_chunks must be at least 1; got {count}")
    if size == 0:
        _check_count(f"num_chunks {count}", count)
        return split_with_sizes(x, (0,) * count, dim)
    _check_count(f"num_chunks {count}", ceil_div(size, ceil_div(size, count)))
    return split_by_size(x, ceil_div(size, count), dim)


def _split_evenly(x: Value, name: str, given: object, dim: int) -> list[Value]:
    size, length = x.shape[as_axis("dim", dim, x.ndim)], as_int(name, given)
    if length < min(size, 1):
        raise ValueError(f"{name} must be at least {min(size, 1)}; got {length}")
    _check_count(f"{name} {length}", ceil_div(size, length or 1))
    lengths = [min(length, size - start) for start in range(0, size, length or 1)]
    return split_with_sizes(x, lengths or [0], dim)


def _check_count(cause: str, pieces: int) -> None:
    if pieces > MAX_TENSORS:
        raise ValueError(f"{cause} would give {pieces:,} tensors; the limit is {MAX_TENSORS:,}")
