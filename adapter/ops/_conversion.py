"""Changing a tensor's dtype or memory, and overwriting its values."""

from __future__ import annotations

from .._core import dtype as dtypes
from .._core.device import Device
from .._core.dtype import DType, Kind, as_dtype, check_convertible
from .._core.formula import IDENTITY
from .._core.value import Number, Value
from ._checks import broadcast_to, check_own_device
from ._declare import op
from ._elementwise import shared_order


@op(in_place_safe=True)
def cast(x: Value, target: DType, force_copy: bool = False) -> Value:
    """x as the dtype `target`. It shares x's memory if nothing changes, unless `force_copy`.

    Floats round to nearest even; as in PyTorch, 16-bit ones by way of float32. Float to integer
    truncates, saturates and turns NaN into 0. Narrowing an integer wraps.

    >>> ad.tensor([1.9, -1.9, 1e9]).cast(ad.int8).tolist()
    [1, -1, 127]
    """
    target = as_dtype(target, "target")
    if target is x.dtype and not force_copy:
        return x
    check_convertible(x.dtype, target)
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
    check_convertible(src.dtype, x.dtype)
    while src.ndim > x.ndim and src.shape[0] == 1:
        src = src.select(0, 0)
    out = x.program.result(x.shape, x.dtype)
    x.program.copy(out, broadcast_to(src, x.shape))
    return out


@op()
def fill_(x: Value, value: Number, *, device: Device | str | None = None) -> Value:
    """Set every element to `value`, which an integer x must be able to hold, and return x.

    `device`, if given, must be x's device.

    >>> ad.empty(2).fill_(3).tolist()
    [3.0, 3.0]
    """
    check_own_device(x, "device", device)
    if x.dtype not in dtypes.ARITHMETIC:
        raise TypeError(f"a tensor of dtype {x.dtype} can be filled only by zero_")
    if x.dtype._kind is Kind.INTEGER:
        x.program.require_range(value, x.dtype)
    if value.type is int:
        x.program.require_range(value, dtypes.int64)
    out = x.program.result(x.shape, x.dtype)
    compute = dtypes.float64 if value.type is float else dtypes.int64
    x.program.map(out, IDENTITY, value, compute=compute)
    return out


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
    x.program.map(out.as_bits(), IDENTITY, 0, compute=dtypes.int64)
    return out
