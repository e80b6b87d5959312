"""Changing a tensor's dtype or memory, and overwriting its values."""

from __future__ import annotations

import functools
import math
from typing import Any

from .._core import dtype as dtypes
from .._core.device import Device
from .._core.dtype import DType, Kind, as_dtype
from .._core.errors import named_errors
from .._core.formula import IDENTITY
from .._core.program import Program
from .._core.value import Number, Value
from ._checks import broadcast_to, check_own_device
from ._declare import op
from ._elementwise import shared_order
from ._movement import located


@op(in_place_safe=True)
def cast(x: Value, target: DType, force_copy: bool = False) -> Value:
    """x as the dtype `target`. It shares x's memory if nothing changes, unless `force_copy`.

    Floats round to nearest even; as in PyTorch, 16-bit ones by way of float32. Float to integer
    truncates, saturates and turns NaN into 0. Narrowing an integer wraps. A complex x converts
    only to a complex dtype or to bool.

    >>> ad.tensor([1.9, -1.9, 1e9]).cast(ad.int8).tolist()
    [1, -1, 127]
    """
    target = as_dtype(target, "target")
    if target is x.dtype and not force_copy:
        return x
    out = x.program.result(x.shape, target, shared_order(x.shape, [x]))
    x.program.copy(out, x)
    return out


@op(out=False)
def contiguous(x: Value, force_copy: bool = False) -> Value:
    """x in row-major order. It shares x's memory if that is so already, unless `force_copy`.

    >>> ad.ones(2, 3).T.contiguous().stride()
    (2, 1)
    """
    return x if x.is_dense and not force_copy else x.copy()


@op(in_place_safe=True, moves="src")
def copy_(x: Value, src: Value, *, target: Device | str | None = None) -> Value:
    """Overwrite x with `src`, broadcast and converted as by `cast`, and return x.

    `src` may overlap x or be on another device. `target`, if given, must be x's device.

    >>> ad.zeros(2, 2).copy_(ad.tensor([1, 2])).tolist()
    [[1.0, 2.0], [1.0, 2.0]]
    """
    check_own_device(x, "target", target)
    return _write_tensor(x.program.result(x.shape, x.dtype), src)


@op()
def fill(x: Value, value: Number, *, device: Device | str | None = None) -> Value:
    """A new tensor like x, with `value` in every element. See `fill_`.

    >>> ad.arange(2).fill(7).tolist()
    [7, 7]
    """
    own = x.program.backend.device
    if device is not None and Device(device) is not own:
        raise ValueError(f"device is {device}, but x is on {own}; use full_like")
    return _write_number(x.program.result(x.shape, x.dtype), value)


@op()
def fill_(x: Value, value: Number, *, device: Device | str | None = None) -> Value:
    """Set every element to `value`, which an integer x must be able to hold, and return x.

    `device`, if given, must be x's device.

    >>> ad.empty(2).fill_(3).tolist()
    [3.0, 3.0]
    """
    check_own_device(x, "device", device)
    return _write_number(x.program.result(x.shape, x.dtype), value)


@op()
def zero_(x: Value, *, device: Device | str | None = None) -> Value:
    """Set every element to zero and return x. `device`, if given, must be x's device.

    >>> ad.ones(2).zero_().tolist()
    [0.0, 0.0]
    """
    check_own_device(x, "device", device)
    if x.dtype is dtypes.float8_e8m0fnu:
        raise TypeError(f"x is {x.dtype}, which has no zero")
    out = x.program.result(x.shape, x.dtype)
    if x.dtype in dtypes.PACKED:
        x.program.copy(out, _scalar(x.program, 0, dtypes.int64))
    else:
        x.program.map(out.as_bits(), IDENTITY, 0, compute=dtypes.int64)
    return out


def assign(x: Value, entries: tuple[Any, ...], value: Value | Number) -> Value:
    """`x[entries] = value` in one step, since no Tensor can stand for half of a byte."""
    part = located(x.program.result(x.shape, x.dtype), entries)
    if isinstance(value, Value):
        _write_tensor(part, value)
    else:
        _write_number(part, value)
    return x


def _write_tensor(out: Value, src: Value) -> Value:
    while src.ndim > out.ndim and src.shape[0] == 1:
        src = src.select(0, 0)
    out.program.copy(out, broadcast_to(src, out.shape))
    return out


def _write_number(out: Value, value: Number) -> Value:
    program = out.program
    if value.type is complex and not out.dtype.is_complex:
        raise TypeError(f"{value.name} is complex, which {out.dtype} cannot hold")
    if out.dtype._kind is Kind.INTEGER:
        program.require_range(value, out.dtype)
    if value.type is int:
        program.require_range(value, dtypes.int64)
    if value.type is float and out.dtype is dtypes.float4_e2m1fn:
        program.guards.append((value, functools.partial(_refuse_nan, program.op, value.name)))
    compute = dtypes.int64 if value.type in (bool, int) else dtypes.float64
    if out.dtype.is_complex:
        numbers: list[Number | int] = [*value.parts()] if value.type is complex else [value, 0]
        for part, number in zip(out.parts(), numbers, strict=True):
            program.map(part, IDENTITY, number, compute=compute)
    elif out.dtype in dtypes.PACKED:
        program.copy(out, _scalar(program, value, compute))
    else:
        program.map(out, IDENTITY, value, compute=compute)
    return out


def _refuse_nan(op: str, name: str, value: float) -> None:
    if math.isnan(value):
        with named_errors(op):
            raise ValueError(f"{name} is nan, which does not fit float4_e2m1fn")


def _scalar(program: Program, value: Number | int, dtype: DType) -> Value:
    held = program.empty((), dtype, name="value")
    program.map(held, IDENTITY, value, compute=dtype)
    return held
