"""The Tensor members that are not simply ops: operators, subscripts, `to` and the factories."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.errors import named_errors
from .._core.tensor import Tensor, TensorLike
from . import _factories, _generated
from ._dispatch import Op
from ._generated import add, add_, copy_, fill_, matmul, mul, mul_
from ._placement import to

_SUBSCRIPT = Op("index", "_movement.subscript")


def _getitem(x: Tensor, index: Any) -> Tensor:
    """A view through ints, slices, None and `...`. Steps may be negative."""
    entries = tuple(
        [
            (entry.start, entry.stop, entry.step) if type(entry) is slice else _plain_entry(entry)
            for entry in (index if type(index) is tuple else (index,))
        ]
    )
    try:
        plan = _SUBSCRIPT.plans.get((x._layout, entries))
    except TypeError:
        plan = None
    view: Tensor = plan(x) if plan else _SUBSCRIPT.call(x, entries)
    return view


def _plain_entry(entry: Any) -> Any:
    if type(entry) is int or entry is None or entry is ...:
        return entry
    if isinstance(entry, bool) or hasattr(entry, "__dlpack__") or not hasattr(entry, "__index__"):
        raise TypeError(f"index: an index must be an int, a slice, None or ...; got {entry!r:.80}")
    return operator.index(entry)


def _setitem(x: Tensor, index: Any, value: TensorLike | float) -> None:
    """Overwrite the view `x[index]` with a tensor or a number."""
    view: Any = _getitem(x, index)
    source: Any = value
    with named_errors("index assignment"):
        (copy_ if hasattr(value, "__dlpack__") else fill_)(view, source)


def _reflected_add(x: Tensor, other: TensorLike | float) -> Tensor:
    return add(x, _left_operand("add", other))


def _reflected_mul(x: Tensor, other: TensorLike | float) -> Tensor:
    return mul(x, _left_operand("mul", other))


def _left_operand(op: str, other: TensorLike | float) -> TensorLike | float:
    # Python also comes here for `theirs += ours`, which would then quietly write nothing.
    # NumPy refuses that by itself.
    if hasattr(other, "__dlpack__") and not isinstance(other, np.ndarray):
        raise TypeError(
            f"{op}: a {type(other).__module__}.{type(other).__name__} cannot be the left operand "
            f"of an operator on a Tensor; use ops.{op} or ops.{op}_"
        )
    return other


def _reflected_matmul(x: Tensor, other: TensorLike) -> Tensor:
    return matmul(other, x)


METHODS: dict[str, Callable[..., Any]] = {
    "to": to,
    "__getitem__": _getitem,
    "__setitem__": _setitem,
    "__add__": add,
    "__radd__": _reflected_add,
    "__iadd__": add_,
    "__mul__": mul,
    "__rmul__": _reflected_mul,
    "__imul__": mul_,
    "__matmul__": matmul,
    "__rmatmul__": _reflected_matmul,
}
STATIC_METHODS: dict[str, Callable[..., Any]] = {
    "_from_values": _factories.tensor,
    "arange": _factories.arange,
    "empty": _factories.empty,
    "ones": _factories.ones,
    "zeros": _factories.zeros,
}


def attach_methods() -> None:
    for name in _generated.METHOD_NAMES:
        setattr(Tensor, name, getattr(_generated, name))
    for name, method in METHODS.items():
        setattr(Tensor, name, method)
    for name, function in STATIC_METHODS.items():
        setattr(Tensor, name, staticmethod(function))
