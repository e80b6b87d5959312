"""`x[...]`, and the ops that take the same entries. `_subscripted.py` plans those with tensors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.dtype import PACKED, bool_, int64
from .._core.errors import named_errors
from .._core.fake import make_fake
from .._core.scopes import scopes
from .._core.tensor import Tensor, TensorLike
from ._counting import true_positions
from ._dispatch import Op
from ._exchange import as_tensor
from ._from_values import tensor
from ._generated import cast, copy_, fill_
from ._options import as_option
from ._placement import to
from ._sources import is_array, speaks_dlpack

_VIEW = Op("index", "_slicing.subscript")
_ASSIGN = Op("assign_", "_conversion.assign")
_READ = Op("index", "_subscripted.read_entries")
_PUT = Op("index_put", "_subscripted.put_entries")
_PUT_IN_PLACE = Op("index_put_", "_subscripted.put_entries")
# Stands among the entries for a tensor of integers. A mask's entry is a tuple that holds its shape.
INDICES = "indices"


def getitem(x: Tensor, index: Any) -> Tensor:
    """A view through ints, slices, None and `...`, or a copy through lists, masks and tensors.

    An index in a list or tensor that is out of range reads 0, unless under `strict_indexing()`.
    """
    entries = _entries(index)
    try:
        plan = _VIEW.plans.get((x._layout, entries))
    except TypeError:
        plan = None
    found: Tensor = plan(x) if plan else _read(x, index, entries, not scopes.strict_indexing)
    return found


def setitem(x: Tensor, index: Any, value: TensorLike | complex) -> None:
    """Overwrite `x[index]` with a number, or with a tensor, which is converted as by `copy_`."""
    source: Any = value
    entries, is_tensor = _entries(index), is_array(value)
    if x.dtype not in PACKED and INDICES not in entries:
        view: Any = getitem(x, index)
        with named_errors("index assignment"):
            (copy_ if is_tensor else fill_)(view, source)
        return
    with named_errors("index assignment"):
        source = _beside(x, as_tensor(source, "value")) if is_tensor else source
        if INDICES in entries:
            _put(_PUT_IN_PLACE, x, index, cast(source, x.dtype) if is_tensor else source, False)
        else:
            _ASSIGN.call(x, entries, source)


def index(x: TensorLike, indices: Sequence[Any] | TensorLike) -> Tensor:
    """`x[tuple(indices)]`, except that an index out of range is always an IndexError.

    A mask waits for its count, and so raises under tracing or capture and when it is fake.

    >>> ad.arange(6).reshape(2, 3).index([slice(None), ad.tensor([2, 0])]).tolist()
    [[2, 0], [5, 3]]
    """
    with named_errors("index"):
        subscript = _as_subscript(indices)
        return _read(as_tensor(x, "x"), subscript, _entries(subscript), False)


def index_put(
    x: TensorLike,
    indices: Sequence[Any] | TensorLike,
    value: TensorLike | complex,
    accumulate: bool = False,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """x with `value`, a number or a tensor of x's dtype, broadcast into `x[tuple(indices)]`.

    With `accumulate` it is added there, as often as an index repeats. A mask waits as in `index`,
    unless it is the only tensor among the entries and is assigned a single value.

    >>> ad.zeros(3).index_put([ad.tensor([1, 1])], 2, accumulate=True).tolist()
    [0.0, 4.0, 0.0]
    """
    with named_errors("index_put"):
        return _put(_PUT, as_tensor(x, "x"), _as_subscript(indices), value, accumulate, out)


def index_put_(
    x: TensorLike,
    indices: Sequence[Any] | TensorLike,
    value: TensorLike | complex,
    accumulate: bool = False,
) -> Tensor:
    """`index_put` in place: the result is written into x, which is returned."""
    with named_errors("index_put_"):
        return _put(_PUT_IN_PLACE, as_tensor(x, "x"), _as_subscript(indices), value, accumulate)


def _read(x: Tensor, subscript: Any, entries: tuple[Any, ...], lenient: bool) -> Tensor:
    with named_errors("index"):
        if INDICES not in entries:
            found: Tensor = _VIEW.call(x, entries)
        else:
            found = _READ.call(x, *_resolved("index", x, subscript, may_keep_mask=False), lenient)
    return found


def _put(
    op: Op, x: Tensor, subscript: Any, value: Any, accumulate: bool, out: Any = None
) -> Tensor:
    is_single = not is_array(value) or as_tensor(value, "value").numel() == 1
    may_keep_mask = is_single and not as_option("accumulate", accumulate) and x.dtype not in PACKED
    changed: Tensor = op.call(
        x, *_resolved(op.name, x, subscript, may_keep_mask), value, accumulate, out
    )
    return changed


def _resolved(
    op: str, x: Tensor, subscript: Any, may_keep_mask: bool
) -> tuple[list[Tensor], tuple[Any, ...]]:
    """The tensors among the entries, on x's device, with masks as positions; and the entries."""
    given, entries = subscript if type(subscript) is tuple else (subscript,), [*_entries(subscript)]
    slots = [slot for slot, entry in enumerate(entries) if entry is INDICES]
    tensors = []
    for slot in slots:
        indices = _as_indices(given[slot])
        if indices.dtype is bool_:
            entries[slot] = (tuple(indices.shape),)
            if len(slots) > 1 or not may_keep_mask:
                indices = true_positions(op, indices)
        tensors.append(_beside(x, indices))
    return tensors, tuple(entries)


def _as_indices(entry: Any) -> Tensor:
    if not isinstance(entry, list | tuple | range | bool | np.bool_):
        return as_tensor(entry, "an index")
    listed = tensor(list(entry) if isinstance(entry, range) else entry, device="cpu")
    return listed if listed.numel() else cast(listed, int64)


def _beside(x: Tensor, other: Tensor) -> Tensor:
    if x.is_fake and other.device is not x.device:
        return make_fake(tuple(other.shape), other.dtype, x.device)
    return other if other.device is x.device else to(other, x.device)


def _as_subscript(indices: Any) -> tuple[Any, ...]:
    return tuple(indices) if isinstance(indices, list | tuple) else (indices,)


def _entries(subscript: Any) -> tuple[Any, ...]:
    return tuple(
        [
            (entry.start, entry.stop, entry.step) if type(entry) is slice else _entry(entry)
            for entry in (subscript if type(subscript) is tuple else (subscript,))
        ]
    )


def _entry(entry: Any) -> Any:
    if type(entry) is int or entry is None or entry is ...:
        return entry
    if isinstance(entry, list | tuple | range | bool | np.bool_) or speaks_dlpack(entry):
        return INDICES
    if not hasattr(type(entry), "__index__"):
        with named_errors("index"):
            raise TypeError(
                "an index must be an int, a slice, None, ..., a list or a tensor; "
                f"got {entry!r:.80}"
            )
    return operator.index(entry)
