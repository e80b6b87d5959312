"""Changing a tensor's dtype or memory, and overwriting its values."""

from __future__ import annotations

from typing import Any

from .._core.device import Device, StreamLike
from .._core.dtype import DType, as_dtype
from .._core.value import Number, Value
from ._checks import check_own_device
from ._declare import op
from ._elementwise import shared_order
from ._slicing import located
from ._writing import write_number, write_tensor, write_zeros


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
def copy_(x: Value, src: Value, *, target: Device | StreamLike | str | None = None) -> Value:
    """Overwrite x with `src`, broadcast and converted as by `cast`, and return x.

    `src` may overlap x or be on another device. `target` is x's device, or a stream on it.

    >>> ad.zeros(2, 2).copy_(ad.tensor([1, 2])).tolist()
    [[1.0, 2.0], [1.0, 2.0]]
    """
    check_own_device(x, "target", target)
    return write_tensor(x.program.result(x.shape, x.dtype), src)


@op()
def fill(x: Value, value: Number) -> Value:
    """The public `fill`, on x's own device."""
    return write_number(x.program.result(x.shape, x.dtype), value)


@op()
def fill_(x: Value, value: Number, *, device: Device | StreamLike | str | None = None) -> Value:
    """Set every element to `value`, which an integer x must be able to hold, and return x.

    `device` is x's, or a stream on it to use.

    >>> ad.empty(2).fill_(3).tolist()
    [3.0, 3.0]
    """
    check_own_device(x, "device", device)
    return write_number(x.program.result(x.shape, x.dtype), value)


@op()
def zero_(x: Value, *, device: Device | StreamLike | str | None = None) -> Value:
    """Set every element to zero and return x. `device` is x's, or a stream on it to use.

    >>> ad.ones(2).zero_().tolist()
    [0.0, 0.0]
    """
    check_own_device(x, "device", device)
    return write_zeros(x.program.result(x.shape, x.dtype))


def assign(x: Value, entries: tuple[Any, ...], value: Value | Number) -> Value:
    """`x[entries] = value` in one step, since no Tensor can stand for half of a byte."""
    part = located(x.program.result(x.shape, x.dtype), entries)
    if isinstance(value, Value):
        write_tensor(part, value)
    else:
        write_number(part, value)
    return x
