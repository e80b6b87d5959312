"""Tensors that copy numbers, nested lists or arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import dtype as dtypes
from .._core.device import CPU, Device
from .._core.dtype import DType, Kind, as_dtype
from .._core.errors import named_errors
from .._core.layout import MAX_RANK
from .._core.scopes import current_device, scopes
from .._core.tensor import Tensor
from ._exchange import as_tensor
from ._generated import cast, contiguous
from ._placement import to

_DTYPE_OF_NUMPY_KIND = {
    "b": dtypes.bool_,
    "i": dtypes.int64,
    "u": dtypes.int64,
    "f": dtypes.float32,
    "c": dtypes.complex64,
}


def tensor(data: object, dtype: DType | None = None, device: Device | str | None = None) -> Tensor:
    """A copy of a number, any library's tensor, or nested sequences of those.

    Python floats become float32 and ints int64. By default a tensor keeps its dtype and
    device, and numbers and NumPy arrays go to the thread's placement.

    >>> ad.tensor([[1, 2.5]]).dtype
    float32
    """
    with named_errors("tensor"):
        dtype = None if dtype is None else as_dtype(dtype)
        if isinstance(data, np.generic | np.ndarray):
            return copy_array(np.asanyarray(data), "data", device, dtype)
        if hasattr(data, "__dlpack__"):
            return _copy_tensor(data, device, dtype)
        return _copy(_parse(data, dtype), placed(device), dtype)


def from_data(array: Any, device: Device | str | None = None) -> Tensor:
    """A row-major copy of a NumPy array, which may have any strides or an `ml_dtypes` type.

    >>> ad.Tensor.from_data(np.arange(3, dtype=np.int8)).dtype
    int8
    """
    with named_errors("from_data"):
        if not isinstance(array, np.ndarray | np.generic):
            raise TypeError(f"array must be a numpy.ndarray; got {type(array).__name__}")
        as_dtype(array.dtype.name, "the array's dtype")
        return copy_array(np.asanyarray(array), "array", device)


def copy_array(
    array: np.ndarray[Any, Any], name: str, device: Device | str | None, dtype: DType | None = None
) -> Tensor:
    """The values that the array has now, even if the op that copies them runs later."""
    own = dtypes.BY_NAME.get(array.dtype.name)
    if own in dtypes.PACKED:  # NumPy gives each value a byte.
        array, dtype = array.astype(dtypes.exact_holder(own).name), dtype or own
    elif own and (not array.dtype.isnative or any(step % own.itemsize for step in array.strides)):
        array = array.astype(array.dtype.newbyteorder("="))
    source, target = as_tensor(array, name), placed(device)
    if not source._shows_values():
        return _copy(as_tensor(array.copy(), name), target, dtype)
    made = _copy(source, target, dtype)
    return made.synchronize() if target is CPU else made


def _copy_tensor(data: object, device: Device | str | None, dtype: DType | None) -> Tensor:
    """Another library may change its tensor as soon as this returns, so the copy is not put off."""
    source = as_tensor(data, "data")
    made = _copy(source, device, dtype)
    if source is data or scopes.recorder is not None:
        return made
    return made.synchronize() if made.device is CPU else made.schedule()


def _copy(source: Tensor, device: Device | str | None, dtype: DType | None) -> Tensor:
    moved = to(source, device, dtype)
    is_shared = moved.device is source.device and moved.dtype is source.dtype
    return contiguous(moved, force_copy=is_shared)


def placed(device: Device | str | None) -> Device:
    return current_device() if device is None else Device(device)


def _parse(data: object, dtype: DType | None) -> Tensor:
    _check_nesting(data)
    if _holds_tensors(data):
        found: list[DType] = []
        data = _as_numbers(data, found)
        dtype = dtype or functools.reduce(dtypes.promote, found)
    try:
        array = np.array(data)
    except ValueError:
        raise ValueError(f"data has sequences of unequal lengths; got {data!r:.80}") from None
    if array.dtype.kind not in "biufc":
        raise TypeError(f"data must hold numbers that fit 64 bits; got {data!r:.80}")
    dtype = dtype or _inferred_dtype(data, array)
    if array.dtype.kind == "c" and not dtype.is_complex:
        raise TypeError(f"data is complex, which {dtype} cannot hold")
    if dtype._kind is Kind.INTEGER:
        low, high = dtypes.integer_range(dtype)
        for number in np.array(data, object).flat:
            if not low - 1 < number < high + 1:
                raise ValueError(f"data holds {number}, which does not fit {dtype}")
    if dtype is dtypes.float4_e2m1fn and np.isnan(array).any():
        raise ValueError(f"data holds nan, which does not fit {dtype}")
    if dtype in dtypes.NOT_IN_NUMPY:
        return cast(as_tensor(array, "data"), dtype)
    with np.errstate(over="ignore"):
        return as_tensor(np.array(data, dtype.name), "data")


def _check_nesting(data: object) -> None:
    """Each level is walked once, however often its sequences recur, or hold themselves."""
    level = [data] if isinstance(data, list | tuple) else []
    for _ in range(MAX_RANK):
        nested = (x for x in level if not _is_flat(x))
        level = [*{id(y): y for x in nested for y in x if isinstance(y, list | tuple)}.values()]
        if not level:
            return
    raise ValueError(f"data is nested more than {MAX_RANK} deep")


def _holds_tensors(data: object) -> bool:
    if not isinstance(data, list | tuple):
        return hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray | np.generic)
    return not _is_flat(data) and any(map(_holds_tensors, data))


def _is_flat(sequence: Sequence[object]) -> bool:
    return set(map(type, sequence)) <= dtypes.OF_PYTHON_TYPE.keys()


def _as_numbers(data: Any, found: list[DType]) -> object:
    """Nested sequences with each tensor's values in its place. The dtypes go to `found`."""
    if isinstance(data, list | tuple):
        return [_as_numbers(member, found) for member in data]
    if isinstance(data, np.ndarray | np.generic):
        found.append(as_dtype(data.dtype))
        return data.tolist()
    if hasattr(data, "__dlpack__"):
        member = as_tensor(data, "data")
        found.append(member.dtype)
        return member._readable("tensor").tolist()
    found.append(dtypes.OF_PYTHON_TYPE.get(type(data), dtypes.bool_))
    return data


def _inferred_dtype(data: Any, array: np.ndarray[Any, Any]) -> DType:
    first = data
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, np.generic | np.ndarray):
        return as_dtype(array.dtype)
    # NumPy reads a mix of huge and small ints as floats.
    is_huge = array.dtype.kind == "f" and array.max(initial=0) >= 2**63
    if is_huge and all(isinstance(number, int) for number in np.array(data, object).flat):
        return dtypes.int64
    return _DTYPE_OF_NUMPY_KIND[array.dtype.kind]
