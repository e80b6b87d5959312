"""How an op's arguments pass through PyTorch's dispatcher, which knows no unions and no QTensor.

A parameter has a slot for each type that it may have, of which a call fills one. `torch.compile`
reads `encode`, so that keeps to plain Python.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.comptime import comptime

from adapter import QTensor
from adapter._core.dtype import as_dtype
from adapter._core.qtensor import make_qtensor
from adapter._core.schemes import Format
from adapter.ops._dispatch import Op

from .._convert import to_torch

# By parameter, the types of its slots.
Slots = tuple[tuple[str, tuple[str, ...]], ...]

_QUANTIZED = ("Tensor[]", "str")
_SLOT_TYPES = {
    "Value": ("Tensor",),
    "tuple[Value, ...]": ("Tensor[]",),
    "Quantized": _QUANTIZED,
    "Number": ("Scalar",),
    "Ints": ("SymInt[]",),
    "int": ("SymInt",),
    "float": ("float",),
    "bool": ("bool",),
    "str": ("str",),
    "DType": ("str",),
    "None": (),
}


def slots_of(op: Op) -> Slots:
    slots = []
    for name, _, declared in op.parameters:
        alternatives = declared.annotation.split(" | ")
        types = list(dict.fromkeys([each for x in alternatives for each in _SLOT_TYPES[x]]))
        if tuple(types) != _QUANTIZED and (len(types) > 1 or "None" in alternatives):
            types = [f"{each}?" for each in types]
        if name != "out":
            slots.append((name, tuple(types)))
    return tuple(slots)


def schema_of(slots: Slots) -> str:
    entries = []
    for name, types in slots:
        first = "Tensor(a!)" if name == "state" else types[0]
        entries += [f"{first} {name}", *[f"{x} {name}_{i}" for i, x in enumerate(types[1:], 1)]]
    return ", ".join(entries)


def encode(slots: Slots, arguments: dict[str, Any]) -> list[Any]:
    encoded: list[Any] = []
    for name, types in slots:
        value = arguments[name]
        if types == _QUANTIZED:
            encoded += [[], ""] if value is None else _exported(name, value)
        elif len(types) > 1:
            # Each union is a tensor or a string, and then a number.
            is_first = isinstance(value, torch.Tensor) or isinstance(value, str)  # noqa: SIM101
            encoded += [value, None] if is_first else [None, value]
        elif value is not None and "[]" in types[0]:
            encoded.append(list(value) if isinstance(value, (tuple, list)) else [value])
        elif isinstance(value, torch.dtype) or not (value is None or "str" not in types[0]):
            encoded.append(_name_of(value))
        else:
            encoded.append(value)
    return encoded


def _name_of(value: Any) -> str:
    """A string, or a dtype's name."""
    if isinstance(value, (str, torch.dtype)):
        return str(value).replace("torch.", "")
    return str(value.name if hasattr(value, "name") else as_dtype(value))


def decode(slots: Slots, encoded: Sequence[Any]) -> dict[str, Any]:
    """Quantized arguments come as `Parts`."""
    remaining = iter(encoded)
    arguments: dict[str, Any] = {}
    for name, types in slots:
        values = [next(remaining) for _ in types]
        if types == _QUANTIZED:
            arguments[name] = Parts(*values) if values[1] else None
        else:
            value = next((x for x in values if x is not None), None)
            arguments[name] = tuple(value) if isinstance(value, list) else value
    return arguments


class Parts:
    """A QTensor, as PyTorch tensors."""

    def __init__(self, tensors: Sequence[Any], described: str) -> None:
        scheme, shape, *rest = json.loads(described)
        self.tensors, self.format = tensors, Format(scheme, tuple(shape), *rest)
        self.shape = self.format.shape

    def assemble(self, convert: Callable[[Any], Any]) -> QTensor:
        return make_qtensor(self.format, [convert(part) for part in self.tensors])


def _exported(name: str, weight: Any) -> list[Any]:
    if not isinstance(weight, QTensor):
        raise TypeError(f"{name} must be a QTensor; got {type(weight).__name__}")
    comptime(_export_while_compiling)
    parts, described = weight._exported
    return [list(parts), described]


def _export_while_compiling(context: Any) -> None:
    """The compiler cannot read an export, but makes graph inputs of a set attribute."""
    local = context.get_local("weight")._i_will_not_complain_if_bc_breaks_VariableTracker()
    local.value._exported  # noqa: B018


def _export_when_asked(weight: Any, name: str) -> Any:
    """Compiled code finds the attribute on any other QTensor too, and so serves that."""
    if name != "_exported":
        raise AttributeError(f"'QTensor' object has no attribute {name!r}")
    with torch._C._DisableTorchDispatch(), torch.inference_mode(False):
        parts = tuple([to_torch(part, copy=False) for part in weight._parts])
    weight._exported = parts, json.dumps(weight._format)
    return weight._exported


QTensor.__getattr__ = _export_when_asked  # type: ignore[attr-defined]
