"""Argument checks that ops share. The dispatcher adds the op's name to their messages."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from .._core import dtype as dtypes
from .._core.device import Device
from .._core.dtype import DType
from .._core.formula import ACTIVATIONS
from .._core.layout import Shape, broadcast_shapes
from .._core.value import Value

INDEX_DTYPES = (dtypes.int64, dtypes.int32)


def check_dtype(value: Value, allowed: Collection[DType]) -> None:
    if value.dtype not in allowed:
        raise TypeError(f"{value.name} must be {_any_of(allowed)}; got {value.dtype}")


def check_same_dtype(x: Value, other: Value) -> None:
    if other.dtype is not x.dtype:
        raise TypeError(f"{other.name} is {other.dtype}, but {x.name} is {x.dtype}")


def check_parameter_dtype(x: Value, parameter: Value) -> None:
    """A weight, bias or table has the activations' dtype, or one of the two is float32."""
    check_dtype(parameter, dtypes.MODEL_FLOATS)
    if dtypes.float32 not in (x.dtype, parameter.dtype):
        check_same_dtype(x, parameter)


def check_convertible(source: DType, target: DType) -> None:
    if source is not target and not {source, target} <= set(dtypes.ARITHMETIC):
        raise TypeError(
            f"cannot convert {source} to {target}: complex and float8 tensors can only be "
            "viewed and copied"
        )


def check_rank(value: Value, layout: str, *ranks: int) -> None:
    if value.ndim not in ranks:
        raise ValueError(f"{value.name} must have shape {layout}; got {value.shape}")


def check_own_device(x: Value, argument: str, device: Device | str | None) -> None:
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


def as_int(name: str, value: object) -> int:
    if not isinstance(value, int):
        raise TypeError(f"{name} must be an int; got {value!r}")
    return int(value)


def as_ints(name: str, values: Any) -> Shape:
    """Read one int, a sequence of ints, or `*args` that hold either."""
    if not isinstance(values, tuple | list):
        return (as_int(name, values),)
    if len(values) == 1 and isinstance(values[0], tuple | list):
        values = values[0]
    if not all(isinstance(value, int) for value in values):
        raise TypeError(f"{name} must hold ints; got {values!r}")
    return tuple(map(int, values))


def as_float(name: str, value: object) -> float:
    if not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number; got {value!r}")
    if not -1e308 <= value <= 1e308:
        raise ValueError(f"{name} must be finite; got {value!r}")
    return float(value)


def as_positive(name: str, value: object, *, or_zero: bool = False) -> float:
    number = as_float(name, value)
    if number < 0 or (number == 0 and not or_zero):
        raise ValueError(f"{name} must be {'zero or ' * or_zero}positive; got {value!r}")
    return number


def as_axis(name: str, dim: object, rank: int) -> int:
    axis = as_int(name, dim)
    if not -rank <= axis < rank:
        valid = f"from {-rank} to {rank - 1}" if rank else "none, as the tensor has no axes"
        raise IndexError(f"{name} is {dim}, but the valid values are {valid}")
    return axis % rank


def as_axes(name: str, dims: object, rank: int) -> Shape:
    axes = tuple(as_axis(name, dim, rank) for dim in as_ints(name, dims))
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name} names an axis twice: {dims}")
    return axes


def as_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be {_any_of(choices)}; got {value!r}")
    return value


def as_activation(name: str | None, also: Collection[str] = ()) -> str:
    return "identity" if name is None else as_choice("activation", name, [*ACTIVATIONS, *also])


def merge_last_axes(value: Value, count: int) -> Shape:
    """The shape in which the last `count` axes are one."""
    split = value.ndim - count
    return (*value.shape[:split], math.prod(value.shape[split:]))


def _any_of(choices: Collection[object]) -> str:
    *others, last = map(repr, choices)
    return f"{', '.join(others)} or {last}" if others else last
