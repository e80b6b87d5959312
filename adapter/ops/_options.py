"""Reading an op's options. The dispatcher adds the op's name to their error messages."""

from __future__ import annotations

import math
import sys
from collections.abc import Collection, Hashable, Sequence
from typing import Any

from .._core.layout import MAX_RANK, Shape

Ints = int | Sequence[int]
Floats = float | Sequence[float]
_FLOAT32_TINY, _FLOAT32_MAX = 2.0**-126, (2 - 2.0**-23) * 2.0**127
PLAIN_OPTIONS = frozenset([type(None), bool, int, float, str])


def as_option(name: str, value: Any, is_number: bool = False, depth: int = 0) -> Hashable:
    """A value that is safe in a plan's key: nothing in it can change later.

    In a sequence, or if the option `is_number`, a tensor of one element stands for that element.
    """
    if type(value) in PLAIN_OPTIONS:
        return value  # type: ignore[no-any-return]
    if isinstance(value, tuple | list):
        if depth > MAX_RANK:
            raise ValueError(f"{name} is nested more than {MAX_RANK} deep")
        return tuple(
            [v if type(v) in PLAIN_OPTIONS else as_option(name, v, True, depth + 1) for v in value]
        )
    if hasattr(value, "tolist") and not isinstance(value, type):
        shape = tuple(getattr(value, "shape", ()))
        if math.prod(filter(None, shape)) > MAX_RANK:
            raise TypeError(f"{name} is an option, and cannot be a tensor of shape {shape}")
        is_single = is_number and shape and math.prod(shape) == 1
        return as_option(name, value.item() if is_single else value.tolist(), depth=depth + 1)
    if not isinstance(value, Hashable):
        raise TypeError(f"{name} cannot be {value!r:.80}")
    return value


def as_int(name: str, value: object) -> int:
    if not isinstance(value, int):
        raise TypeError(f"{name} must be an int; got {value!r}")
    return int(value)


def as_word(name: str, value: object) -> int:
    """An int of 64 bits, signed or not, as an unsigned one."""
    number = as_int(name, value)
    if not -(2**63) <= number < 2**64:
        raise ValueError(f"{name} must fit 64 bits; got {number}")
    return number % 2**64


def as_signed(number: int) -> int:
    """The int64 with the same low 64 bits, which is how kernels take a uint64."""
    return (number + 2**63) % 2**64 - 2**63


def as_ints(name: str, values: Any) -> Shape:
    """Read one int, a sequence of ints, or `*args` that hold either."""
    if not isinstance(values, tuple | list):
        return (as_int(name, values),)
    if len(values) == 1 and isinstance(values[0], tuple | list):
        values = values[0]
    if not all(isinstance(value, int) for value in values):
        raise TypeError(f"{name} must hold ints; got {values!r}")
    return tuple(map(int, values))


def as_float(name: str, value: object, *, wide: bool = False) -> float:
    """A finite number. Unless it is used as a `wide` float64, it must be finite in float32."""
    if not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number; got {value!r}")
    if not abs(value) <= (sys.float_info.max if wide else _FLOAT32_MAX):
        raise ValueError(f"{name} must be finite in float{64 if wide else 32}; got {value!r}")
    return float(value) + 0.0  # -0.0 and 0.0 are one key to a plan, so they must act alike.


def as_positive(name: str, value: object, *, or_zero: bool = False) -> float:
    number = as_float(name, value)
    if number < _FLOAT32_TINY and not (or_zero and number == 0):
        raise ValueError(f"{name} must be {'zero or ' * or_zero}positive in float32; got {value!r}")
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


def dims_or_dim(dims: Ints | None, dim: Ints | None, default: Shape = ()) -> tuple[str, Ints]:
    """The name that was used for the axes, and its value."""
    if dim is None:
        return "dims", default if dims is None else dims
    if dims not in (default, None):
        raise ValueError(f"give dims or dim, not both; got {dims} and {dim}")
    return "dim", dim


def as_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be {any_of(choices)}; got {value!r}")
    return value


def any_of(choices: Collection[object]) -> str:
    *others, last = map(repr, choices)
    return f"{', '.join(others)} or {last}" if others else last
