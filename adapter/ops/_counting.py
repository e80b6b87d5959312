"""Ops whose result's size depends on the data. They wait for that one number, and no other."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.dtype import Kind, bool_
from .._core.errors import named_errors
from .._core.scopes import refuse_capture, scopes
from .._core.tensor import Tensor, TensorLike
from . import _generated
from ._dispatch import Op
from ._exchange import as_tensor
from ._from_values import tensor
from ._sources import is_array

_COORDINATES = Op("nonzero", "_masking.true_coordinates")
_POSITIONS = Op("index", "_masking.true_positions")
_SELECTED = Op("masked_select", "_masking.selected")
_REPEATED_EVENLY = Op("repeat_interleave", "_reordering.repeated_evenly")
_REPEATED_BY_COUNTS = Op("repeat_interleave", "_masking.repeated_by_counts")


def nonzero(x: TensorLike, *, out: TensorLike | None = None) -> Tensor:
    """The coordinates of the elements that are not zero, as int64 `[count, x.ndim]`, row-major.

    It waits for the count, so it raises under tracing or capture and on a fake tensor.

    >>> ad.tensor([[0, 5], [7, 0]]).nonzero().tolist()
    [[0, 1], [1, 0]]
    """
    with named_errors("nonzero"):
        mask = _generated.cast(x, bool_)
        found: Tensor = _COORDINATES.call(mask, awaited_total("nonzero", "x", mask), out)
    return found


def masked_select(x: TensorLike, mask: TensorLike, *, out: TensorLike | None = None) -> Tensor:
    """The elements of x where the bool `mask` holds, in row-major order. The two broadcast.

    It waits for their count, so it raises under tracing or capture and on a fake mask.

    >>> ad.tensor([1, 2, 3]).masked_select(ad.tensor([True, False, True])).tolist()
    [1, 3]
    """
    with named_errors("masked_select"):
        mask = as_tensor(mask, "mask")
        if mask.dtype is not bool_:
            raise TypeError(f"mask must be bool; got {mask.dtype}")
        found: Tensor = _SELECTED.call(x, mask, awaited_total("masked_select", "mask", mask), out)
    return found


def repeat_interleave(
    x: TensorLike,
    repeats: int | Sequence[int] | TensorLike,
    dim: int | None = None,
    output_size: int | None = None,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """Each entry along `dim`, or of the flattened x, `repeats` times: one count, or one for each.

    With a tensor of counts and no `output_size` it waits for their sum, and so raises under tracing
    or capture and on fake counts. A GPU reports a negative count or a wrong sum at the next read.

    >>> ad.tensor([7, 8]).repeat_interleave(ad.tensor([1, 2])).tolist()
    [7, 8, 8]
    """
    with named_errors("repeat_interleave"):
        if isinstance(repeats, list | tuple):
            repeats = tensor(repeats, device=as_tensor(x, "x").device)
        if not is_array(repeats):
            repeated: Tensor = _REPEATED_EVENLY.call(x, repeats, dim, output_size, out)
        else:
            counts = as_tensor(repeats, "repeats")
            # Counts of another kind have no total, and the declaration refuses them.
            waits = output_size is None and counts.dtype._kind <= Kind.INTEGER
            total = awaited_total("repeat_interleave", "repeats", counts) if waits else None
            repeated = _REPEATED_BY_COUNTS.call(x, counts, dim, output_size, total, out)
    return repeated


def true_positions(op: str, mask: Tensor) -> Tensor:
    """Where in its row-major flattening a mask holds."""
    positions: Tensor = _POSITIONS.call(mask, awaited_total(op, "a mask", mask))
    return positions


def awaited_total(op: str, name: str, counts: Tensor) -> int:
    reason = f"waits for a size that depends on the values of {name}"
    refuse_capture(op, reason)
    if scopes.tracing:
        raise RuntimeError(f"{op}: cannot be traced, since it {reason}; leave tracing() first")
    if counts.is_fake:
        raise RuntimeError(f"{op}: {name} is fake, but the result's size depends on its values")
    return int(_generated.sum(counts).item())
