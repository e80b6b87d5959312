"""Distinct values and counts, whose results' sizes depend on the data or on an argument's type."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._core.dtype import uint64
from .._core.errors import named_errors
from .._core.tensor import Tensor, TensorLike
from . import _generated
from ._counting import awaited_total
from ._dispatch import Op
from ._exchange import as_tensor
from ._options import as_int, as_option
from ._sources import is_array, speaks_dlpack

_GROUPED = Op("unique", "_runs.grouped")
_RUN_STEPS = {
    name: (Op(name, "_runs.run_starts"), Op(name, "_runs.listed_runs"))
    for name in ("unique", "unique_consecutive")
}
_LAST_BIN = Op("bincount", "_binning.last_bin")
_COUNTED_BINS = Op("bincount", "_binning.counted_bins")
_EVEN_EDGES = Op("histogram", "_binning.even_edges")
_COUNTED_BETWEEN = Op("histogram", "_binning.counted_between")


def unique(
    x: TensorLike,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct elements or slices along `dim`, where each of x's is among them, and how often.

    They come in order, whatever `sorted` says, and each NaN is distinct. A result that was not
    asked for is empty. It waits for the count, so it raises under tracing or capture and on a fake.

    >>> [part.tolist() for part in ad.tensor([5, 2, 5]).unique(True, True, True)]
    [[2, 5], [1, 0, 1], [1, 2]]
    """
    with named_errors("unique"):
        x = as_tensor(x, "x")
        values, order = _GROUPED.call(x, dim)
        return _runs("unique", values, order, dim, x.shape, return_inverse, return_counts)


def unique_consecutive(
    x: TensorLike, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """As `unique`, but only equal neighbours merge, and nothing is sorted. It too waits.

    >>> [part.tolist() for part in ad.tensor([5, 5, 2, 5]).unique_consecutive(return_counts=True)]
    [[5, 2, 5], [], [2, 1, 1]]
    """
    with named_errors("unique_consecutive"):
        x = as_tensor(x, "x")
        return _runs("unique_consecutive", x, None, dim, x.shape, return_inverse, return_counts)


def _runs(
    op: str, x: Tensor, order: Tensor | None, dim: int | None, *options: object
) -> tuple[Tensor, Tensor, Tensor]:
    mark, list_runs = _RUN_STEPS[op]
    starts = mark.call(x, dim)
    count = awaited_total(op, "x", starts)
    results: tuple[Tensor, Tensor, Tensor] = list_runs.call(x, order, starts, count, dim, *options)
    return results


def bincount(x: TensorLike, weights: TensorLike | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 to the largest is in the `[count]` x, or its `weights`' sum.

    The sums are float32 for float32 weights, and otherwise float64. It waits for the largest, so it
    raises under tracing or capture and on a fake.

    >>> ad.tensor([1, 3, 1]).bincount().tolist()
    [0, 2, 0, 1]
    """
    with named_errors("bincount"):
        x, minlength = as_tensor(x, "x"), as_int("minlength", as_option("minlength", minlength))
        last = awaited_total("bincount", "x", _LAST_BIN.call(x, weights, minlength))
        if last < 0:
            culprit = last % 2**64 if x.dtype is uint64 else last
            raise ValueError(f"x holds {culprit}, which is not the index of a bin")
        counts: Tensor = _COUNTED_BINS.call(x, weights, max(last + bool(x.numel()), minlength))
    return counts


def histogram(
    x: TensorLike,
    bins: int | TensorLike = 100,
    range: TensorLike | Sequence[float] | None = None,
    weight: TensorLike | None = None,
    density: bool = False,
) -> tuple[Tensor, Tensor]:
    """The counts of x's elements in `bins` equal bins, or their sums of `weight`, and the edges.

    `range` is (low, high), by default x's extremes. `bins` may instead be a row of rising edges.
    Only the last bin holds its upper edge. With `density`, the counts integrate to 1.

    >>> [part.tolist() for part in ad.tensor([0, 1, 4]).histogram(2)]
    [[2.0, 1.0], [0.0, 2.0, 4.0]]
    """
    with named_errors("histogram"):
        x = as_tensor(x, "x")
        if is_array(bins) and math.prod(getattr(bins, "shape", (0,))) != 1:
            if range is not None:
                raise ValueError("give range or the edges as bins, not both")
            given = as_tensor(bins, "bins")
            edges = _generated.cast(given, given.dtype, force_copy=True)
        else:
            count = as_tensor(bins, "bins").item() if speaks_dlpack(bins) else bins
            if not isinstance(range, list | tuple):
                edges = _EVEN_EDGES.call(x, count, range, None, None)
            elif len(range) == 2 and None not in range:
                edges = _EVEN_EDGES.call(x, count, None, *range)
            else:
                raise ValueError(f"range must be (low, high); got {range!r:.80}")
        return _COUNTED_BETWEEN.call(x, edges, weight, density), edges
