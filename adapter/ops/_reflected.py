"""The ops behind `2 - x` and its like, where the tensor is on the right."""

from __future__ import annotations

from .._core.value import Number, Value
from . import _arithmetic, _bitwise, _division


def reflected(x: Value, other: Value | Number, name: str) -> Value:
    family = next(module for module in (_arithmetic, _division, _bitwise) if hasattr(module, name))
    result: Value = getattr(family, name)(other, x)
    return result
