"""What a subscript with tensors among its entries reads and writes. The rules are PyTorch's."""

from __future__ import annotations

from typing import Any

from .._core import dtype as dtypes
from .._core.layout import Shape, broadcast_shapes
from .._core.value import Number, Value
from . import _accumulating
from ._checks import check_dtype, check_same_dtype
from ._places import Indices, Places, spread
from ._slicing import located
from ._subscripts import INDICES
from ._writing import as_assigned, as_element, changeable, choose, write_zeros

# Libraries disagree on whether uint8 is a mask, and a large uint64 would pass for negative.
_INDEX_DTYPES = (*reversed(dtypes.SIGNED), dtypes.uint32, dtypes.uint16, dtypes.bool_)
_WHOLE_AXIS = (None, None, None)


def read_entries(
    x: Value, indices: tuple[Value, ...], entries: tuple[Any, ...], lenient: bool
) -> Value:
    view, indexed = _apply_plain_entries(x, indices, entries)
    places = _places(view, indexed)
    return places.read(x.program.result(places.shape, x.dtype), view, lenient=lenient)


def put_entries(
    x: Value,
    indices: tuple[Value, ...],
    entries: tuple[Any, ...],
    value: Value | Number,
    accumulate: bool,
    *,
    out: Value | None = None,
) -> Value:
    if isinstance(value, Value):
        check_same_dtype(x, value)
    out = changeable(x)
    view, indexed = _apply_plain_entries(out, indices, entries)
    if indices and indices[0].dtype is dtypes.bool_:
        ((axes, mask),) = indexed.items()
        single = value if isinstance(value, Number) else as_assigned(value, ())
        choose(view, spread(mask, axes[0], view.shape), single, view)
        return out
    if not indexed and not accumulate:
        x.program.copy(view, _source(x, value, view.shape))
        return out
    if not indexed:  # The only entry of a new axis stands in for an index.
        first = write_zeros(x.program.empty((), dtypes.int64))
        view, indexed = view.unsqueeze(0), {(0,): first}
    places = _places(view, indexed)
    source = _source(x, value, places.shape)
    if accumulate:
        _accumulating.accumulate(view, view, places, source)
    else:
        places.write(view, source)
    return out


def _source(x: Value, value: Value | Number, shape: Shape) -> Value:
    return as_assigned(as_element(x, value) if isinstance(value, Number) else value, shape)


def _apply_plain_entries(
    x: Value, tensors: tuple[Value, ...], entries: tuple[Any, ...]
) -> tuple[Value, Indices]:
    """The view that the other entries give, and the axes of it that each tensor indexes."""
    plain: list[Any] = []
    found = []
    for entry in entries:
        mask_shape = entry[0] if isinstance(entry, tuple) and len(entry) == 1 else None
        if mask_shape is None and entry != INDICES:
            plain.append(entry)
            continue
        found.append((len(plain), mask_shape))
        # A mask without axes adds one.
        plain += [_WHOLE_AXIS] if mask_shape is None else [_WHOLE_AXIS] * len(mask_shape) or [None]
    view = located(x, tuple(plain))
    skipped = x.ndim - sum(entry is not None and entry is not ... for entry in plain)
    indexed: Indices = {}
    for indices, (slot, mask_shape) in zip(tensors, found, strict=True):
        check_dtype(indices, _INDEX_DTYPES)
        axis = sum(skipped if e is ... else not isinstance(e, int) for e in plain[:slot])
        axes = tuple(range(axis, axis + len(mask_shape or (1,))))
        if mask_shape and view.permute(axes).shape != mask_shape:
            raise IndexError(
                f"a mask has shape {mask_shape}, but the axes that it indexes have sizes "
                f"{view.permute(axes).shape}"
            )
        indexed[axes] = indices
    return view, indexed


def _places(view: Value, indexed: Indices) -> Places:
    common: Shape | None = ()
    for indices in indexed.values():
        common = None if common is None else broadcast_shapes(common, indices.shape)
    if common is None:
        shapes = ", ".join([str(indices.shape) for indices in indexed.values()])
        raise IndexError(f"the indices have shapes {shapes}, which do not broadcast")
    kept = [axis for axis in range(view.ndim) if not any(axis in axes for axes in indexed)]
    # The indices' axes stay where they are, unless a kept axis parts them. A 0-d index is an int.
    slots = {sum(axis < axes[0] for axis in kept) for axes, each in indexed.items() if each.shape}
    slot = slots.pop() if len(slots) == 1 else 0
    sizes = view.permute(kept).shape
    shape = (*sizes[:slot], *common, *sizes[slot:])
    walked = [*kept[:slot], *[None] * len(common), *kept[slot:]]
    spreads = {axes: spread(each.broadcast(common), slot, shape) for axes, each in indexed.items()}
    return Places(shape, walked, spreads)
