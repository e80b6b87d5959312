"""Checks on tensors that ops share. The dispatcher adds the op's name to their messages."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from .._core import dtype as dtypes
from .._core.device import Device
from .._core.dtype import DType
from .._core.formula import ACTIVATIONS
from .._core.layout import Shape, broadcast_shapes
from .._core.value import Value
from ._options import any_of, as_choice

INDEX_DTYPES = (dtypes.int64, dtypes.int32)


def check_dtype(value: Value, allowed: Collection[DType]) -> None:
    if value.dtype not in allowed:
        raise TypeError(f"{value.name} must be {any_of(allowed)}; got {value.dtype}")


def check_same_dtype(x: Value, other: Value) -> None:
    if other.dtype is not x.dtype:
        raise TypeError(f"{other.name} is {other.dtype}, but {x.name} is {x.dtype}")


def check_parameter_dtype(x: Value, parameter: Value) -> None:
    """A weight, bias or table has the activations' dtype, or one of the two is float32."""
    check_dtype(parameter, dtypes.MODEL_FLOATS)
    if dtypes.float32 not in (x.dtype, parameter.dtype):
        check_same_dtype(x, parameter)


def check_rank(value: Value, layout: str, *ranks: int) -> None:
    if value.ndim not in ranks:
        raise ValueError(f"{value.name} must have shape {layout}; got {value.shape}")


def check_own_device(x: Value, argument: str, device: Any) -> None:
    own = x.program.backend.device
    if device is not None and Device(device) is not own:
        raise ValueError(f"{argument} is {device}, but {x.name} is on {own} and changes in place")


def broadcast_to(value: Value, shape: Shape) -> Value:
    if broadcast_shapes(value.shape, shape) != shape:
        raise ValueError(
            f"{value.name} has shape {value.shape}, which does not broadcast to {shape}"
        )
    return value.broadcast(shape)


def common_shape(first: Value, *others: Value) -> Shape:
    shape = first.shape
    for other in others:
        merged = broadcast_shapes(shape, other.shape)
        if merged is None:
            raise ValueError(
                f"{other.name} has shape {other.shape}, which does not broadcast with {shape}"
            )
        shape = merged
    return shape


def as_activation(name: str | None, also: Collection[str] = ()) -> str:
    return "identity" if name is None else as_choice("activation", name, [*ACTIVATIONS, *also])
