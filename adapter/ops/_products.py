"""Products of vectors and tensors other than matrix products. Dtypes are promoted."""

from __future__ import annotations

import math

from .._core import dtype as dtypes
from .._core import formula as f
from .._core.formula import Formula, operands
from .._core.primitives import Gather, Lookup, Position
from .._core.reducing import Combine, Reduce
from .._core.value import Value
from ._checks import check_dtype, check_rank, common_shape
from ._complex_parts import map_parts
from ._declare import op
from ._equation import Label, Labels
from ._network import Term, multiply_out, promoted
from ._options import Ints, as_axes, as_axis, as_float

A, B, C, D = operands(4)


@op()
def dot(x: Value, other: Value) -> Value:
    """The sum of x * other, for two vectors of one length. Neither is conjugated.

    >>> ad.tensor([1, 2]).dot(ad.tensor([3, 4])).item()
    11
    """
    check_rank(x, "[n]", 1)
    check_rank(other, "[n]", 1)
    return _paired(x, other, [0], [0])


@op()
def inner(x: Value, other: Value) -> Value:
    """The sum of products over the last axis of both. An operand without axes just multiplies.

    >>> ad.ones(2, 3).inner(ad.ones(4, 5, 3)).shape
    (2, 4, 5)
    """
    if not (x.shape and other.shape):
        return _paired(x, other, [], [])
    return _paired(x, other, [x.ndim - 1], [other.ndim - 1])


@op()
def outer(x: Value, other: Value) -> Value:
    """The matrix of x[i] * other[j], for two vectors.

    >>> ad.tensor([1, 2]).outer(ad.tensor([3, 4])).tolist()
    [[3, 4], [6, 8]]
    """
    check_rank(x, "[n]", 1)
    check_rank(other, "[m]", 1)
    return _paired(x, other, [], [])


@op()
def tensordot(x: Value, other: Value, dims_a: Ints, dims_b: Ints) -> Value:
    """The sum of products over x's axis `dims_a[i]` paired with other's `dims_b[i]`, for each i.

    The result has x's remaining axes and then other's. Paired axes of length 1 broadcast.

    >>> ad.ones(2, 3, 4).tensordot(ad.ones(4, 5, 2), [0, 2], [2, 0]).shape
    (3, 5)
    """
    left, right = as_axes("dims_a", dims_a, x.ndim), as_axes("dims_b", dims_b, other.ndim)
    if len(left) != len(right):
        raise ValueError(f"dims_a {dims_a} and dims_b {dims_b} must name equally many axes")
    return _paired(x, other, list(left), list(right), broadcasts=True)


def _paired(
    x: Value, other: Value, left: list[int], right: list[int], broadcasts: bool = False
) -> Value:
    theirs = list(range(x.ndim, x.ndim + other.ndim))
    sizes: dict[Label, int] = dict(enumerate(x.shape + other.shape))
    for own, paired in zip(left, right, strict=True):
        pair = {x.shape[own], other.shape[paired]}
        if len(pair) > 1 and not (broadcasts and 1 in pair):
            raise ValueError(
                f"axis {own} of x, which has shape {x.shape}, does not match axis {paired} of "
                f"other, which has shape {other.shape}"
            )
        theirs[paired], sizes[own] = own, max(pair - {1}, default=1)
    output = tuple([label for label in (*range(x.ndim), *theirs) if label not in left])
    result = x.program.result(tuple([sizes[label] for label in output]), promoted([x, other]))
    terms = [Term.of(x, tuple(range(x.ndim))), Term.of(other, tuple(theirs))]
    multiply_out(Term.of(result, output), terms, sizes)
    return result


@op()
def kron(x: Value, other: Value) -> Value:
    """The Kronecker product: a block of x[i] * other for each element of x.

    >>> ad.tensor([1, 10]).kron(ad.tensor([1, 2, 3])).tolist()
    [1, 2, 3, 10, 20, 30]
    """
    rank = max(x.ndim, other.ndim)
    x, other = (each.broadcast((1,) * (rank - each.ndim) + each.shape) for each in (x, other))
    shape = tuple([m * n for m, n in zip(x.shape, other.shape, strict=True)])
    result = x.program.result(shape, promoted([x, other]))
    blocks = tuple([n * stride for n, stride in zip(other.shape, result.strides, strict=True)])
    split = result.restride(x.shape + other.shape, blocks + result.strides)
    labels: Labels = tuple(range(2 * rank))
    terms = [Term.of(x, labels[:rank]), Term.of(other, labels[rank:])]
    multiply_out(Term.of(split, labels), terms, dict(zip(labels, split.shape, strict=True)))
    return result


@op()
def cross(x: Value, other: Value, dim: int | None = None) -> Value:
    """The cross product along the axis `dim`, by default x's first of size 3. The rest broadcast.

    >>> ad.tensor([1, 0, 0]).cross(ad.tensor([0, 1, 0])).tolist()
    [0, 0, 1]
    """
    if dim is None and 3 not in x.shape:
        raise ValueError(f"x has shape {x.shape}, with no axis of size 3")
    axis = x.shape.index(3) if dim is None else as_axis("dim", dim, x.ndim)
    if x.ndim != other.ndim or (x.shape[axis], other.shape[axis]) != (3, 3):
        raise ValueError(
            f"x has shape {x.shape} and other has shape {other.shape}; they must have equally "
            f"many axes, and size 3 along axis {axis}"
        )
    dtype = promoted([x, other])
    if dtype is dtypes.bool_:
        raise TypeError("the operands are bool, which has no subtraction")
    out = x.program.result(common_shape(x, other), dtype)
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        inputs = [each.select(axis, n) for each, n in ((x, j), (other, k), (x, k), (other, j))]
        target = out.select(axis, i)
        if dtype.is_complex:
            map_parts(target, A * B - C * D, inputs, target.parts()[0].dtype)
        else:
            x.program.map(target, A * B - C * D, *inputs, compute=dtypes.compute_type(dtype))
    return out


@op()
def pdist(x: Value, p: float = 2.0) -> Value:
    """The p-norm of x[i] - x[j] for each pair of rows i < j, in row-major order. x is floating.

    It needs temporary memory of up to five times the result's.

    >>> ad.tensor([[0.0, 0.0], [3.0, 4.0], [0.0, 1.0]]).pdist(1).tolist()
    [7.0, 1.0, 6.0]
    """
    check_dtype(x, (*dtypes.MODEL_FLOATS, dtypes.float64))
    check_rank(x, "[rows, columns]", 2)
    if p != math.inf and as_float("p", p) < 0:
        raise ValueError(f"p must not be negative; got {p}")
    program, (rows, columns), compute = x.program, x.shape, dtypes.compute_type(x.dtype)
    out = program.result((rows * (rows - 1) // 2,), x.dtype)
    if not (columns and out.numel):
        program.map(out, f.IDENTITY, 0, compute=compute)
        return out
    # Row i meets the rows that follow it by up to half a turn, which is each pair at least once.
    twice = program.empty((2, rows, columns), x.dtype)
    program.copy(twice, x)
    shape = (rows, rows // 2, columns)
    first = twice.restride(shape, (columns, 0, 1))
    second = twice.restride(shape, (columns, columns, 1), skip=columns)
    sums = program.empty(shape[:2], compute)
    combine, term = _distance_term(p)
    program.emit(Reduce(sums, combine, term, (first, second, float(p)), compute))
    if p not in (0, 1, math.inf):
        program.map(sums, f.sqrt(A) if p == 2 else f.power(A, B), sums, 1 / p, compute=compute)
    places = program.empty(out.shape, dtypes.int64)
    program.map(places, _place_of_pair(), Position(), rows, compute=dtypes.float64)
    table = sums.restride(out.shape, (0,))
    program.emit(Gather(out, table, Lookup(places, sums.numel, 1)))
    return out


def _distance_term(p: float) -> tuple[Combine, Formula]:
    gap = f.absolute(A - B)
    if p == math.inf:
        return Combine.MAX, gap
    known = {0: f.where(f.is_nan(gap), gap, f.where(gap > 0, 1, 0)), 1: gap, 2: gap * gap}
    return Combine.SUM, known.get(p, f.power(gap, C))  # type: ignore[call-overload]


def _place_of_pair() -> Formula:
    """Where `pdist` has put the distance of the k-th pair of n rows."""
    k, n = operands(2)
    i = n - 2 - f.floor(f.sqrt(4 * n * (n - 1) - 8 * k - 7) / 2 - 0.5)
    apart = k + 1 - i * (2 * n - i - 1) / 2
    half = f.floor(n / 2)
    return f.where(apart > half, (i + apart) * half + (n - apart - 1), i * half + (apart - 1))
