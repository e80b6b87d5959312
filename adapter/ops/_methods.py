"""The Tensor members that are not simply ops: subscripts, `to`, factories and protocols."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core.fake import fake
from .._core.qtensor import QTensor
from .._core.tensor import Tensor, TensorLike
from . import (
    _counting,
    _digests,
    _einops,
    _factories,
    _from_values,
    _generated,
    _printing,
    _qtensors,
    _quantizing,
    _random,
    _reshaping,
    _serializing,
    _subscripts,
    _tallies,
)
from ._joining import cat, meshgrid, stack
from ._lazy import PendingMethod
from ._operators import OPERATOR_OPS, OPERATORS
from ._placement import cast_like, pin_memory, to
from ._transfer import is_pinned
from ._widening import constant_pad, pad


def _cat(x: Tensor, *others: TensorLike, dim: int = 0) -> Tensor:
    """x and the others, joined along the axis `dim`."""
    return cat(x, *others, dim=dim)


def _stack(x: Tensor, *others: TensorLike, dim: int = 0) -> Tensor:
    """x and the others, joined along a new axis `dim`."""
    return stack(x, *others, dim=dim)


def _meshgrid(x: Tensor, *others: TensorLike, indexing: str = "ij") -> tuple[Tensor, ...]:
    """Views of x and the others, each spread along its own axis of their grid."""
    return meshgrid(x, *others, indexing=indexing)


def _where(x: Tensor, condition: TensorLike, y: TensorLike | complex) -> Tensor:
    """x where the bool `condition` holds, and y elsewhere."""
    return _generated.where(condition, x, y)


def _part(name: str) -> property:
    def view(x: Tensor) -> Tensor:
        part: Tensor = getattr(_generated, name)(x)
        return part

    def overwrite(x: Tensor, value: TensorLike | float) -> None:
        _subscripts.setitem(view(x), ..., value)

    return property(view, overwrite, doc=f"The view `ops.{name}(x)`. Assigning to it writes x.")


PROPERTIES = {name: _part(name) for name in ("real", "imag")}
# Each method that is a generated function, and that function's name.
GENERATED_METHODS = {
    name: name
    for name in _generated.FAMILY_OF
    if name not in _generated.NOT_METHODS and name not in PROPERTIES
} | OPERATOR_OPS
METHODS: dict[str, Callable[..., Any]] = {
    "where": _where,
    "bernoulli_": _random.bernoulli_,
    "exponential_": _random.exponential_,
    "normal_": _random.normal_,
    "random_": _random.random_,
    "uniform_": _random.uniform_,
    "bincount": _tallies.bincount,
    "histogram": _tallies.histogram,
    "unique": _tallies.unique,
    "unique_consecutive": _tallies.unique_consecutive,
    "hash_128": _digests.hash_128,
    "hash_256": _digests.hash_256,
    "hash_64": _digests.hash_64,
    "bytes": _serializing.to_bytes,
    "cast_like": cast_like,
    "cat": _cat,
    "constant_pad": constant_pad,
    "is_pinned": is_pinned,
    "pad": pad,
    "pin_memory": pin_memory,
    "quantize": _quantizing.quantize,
    "quantize_": _quantizing.quantize_,
    "quantize_dequantize": _quantizing.quantize_dequantize,
    "quantize_to_scheme": _quantizing.quantize_to_scheme,
    "quantized_view": _quantizing.quantized_view,
    "expand_as": _reshaping.expand_as,
    "fill": _factories.fill,
    "fill_diagonal": _reshaping.fill_diagonal,
    "index": _subscripts.index,
    "index_put": _subscripts.index_put,
    "index_put_": _subscripts.index_put_,
    "masked_select": _counting.masked_select,
    "nonzero": _counting.nonzero,
    "rearrange": _einops.rearrange,
    "repeat_interleave": _counting.repeat_interleave,
    "reshape_as": _reshaping.reshape_as,
    "squeeze_": _reshaping.squeeze_,
    "unsqueeze_": _reshaping.unsqueeze_,
    "meshgrid": _meshgrid,
    "stack": _stack,
    "to": to,
    "__getitem__": _subscripts.getitem,
    "__setitem__": _subscripts.setitem,
    **OPERATORS,
}
# Only Python calls these, so they get no stubs.
_PROTOCOLS: dict[str, Callable[..., Any]] = {
    "__bytes__": _serializing.to_bytes,
    "__reduce_ex__": _serializing.reduce,
    "__repr__": _printing.describe,
    "__setstate__": _serializing.restore,
}
STATIC_METHODS: dict[str, Callable[..., Any]] = {
    "_from_values": _from_values.tensor,
    "arange": _factories.arange,
    "empty": _factories.empty,
    "fake": fake,
    "from_bytes": _serializing.from_bytes,
    "from_data": _from_values.from_data,
    "ones": _factories.ones,
    "zeros": _factories.zeros,
}


def attach_methods() -> None:
    for name, op in GENERATED_METHODS.items():
        setattr(Tensor, name, PendingMethod(Tensor, name, _generated, op))
    for name, member in (METHODS | PROPERTIES | _PROTOCOLS).items():
        setattr(Tensor, name, member)
    for name, function in STATIC_METHODS.items():
        setattr(Tensor, name, staticmethod(function))
    QTensor._assemble, QTensor._dequantize = _qtensors.assemble, _qtensors.DEQUANTIZE.call
