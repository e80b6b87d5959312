"""NumPy arrays, and the protocols for host memory that NumPy reads for us."""

from __future__ import annotations

import functools
import struct
from typing import Any

import numpy as np

from ..._core.device import CPU
from ..._core.dlpack import structs
from ..._core.dtype import BY_NAME, PACKED, DType
from ..._core.layout import (
    Shape,
)
from ..._core.tensor import Tensor
from .adoption import (
    CACHED_FOOTPRINTS,
    ORDINARY,
    Footprint,
    adopt,
    footprint_of,
    pack,
    require_copy,
    takes_a_byte,
)

# NumPy's ABI puts the data pointer first after the object's header. Asking for it through
# `ctypes.data` or `__array_interface__` would take longer than all the rest of an import.
_NUMPY_DATA_OFFSET = object.__basicsize__
_read_pointer = struct.Struct("P").unpack_from
_NUMPY_WRITEABLE, _NUMPY_WARNS_ON_WRITE = 1 << 10, 1 << 31


def address_of(array: np.ndarray[Any, Any]) -> int:
    address: int = _read_pointer(structs.MEMORY, id(array) + _NUMPY_DATA_OFFSET)[0]
    return address


def read_numpy(array: np.ndarray[Any, Any], may_copy: bool, owner: object) -> Tensor:
    # Read directly, since NumPy's DLPack export refuses the ml_dtypes types.
    if type(array) is not np.ndarray and hasattr(array, "mask"):
        raise BufferError("a masked array's mask would be lost; use filled()")
    address = address_of(array)
    low_bits = address % CPU._max_alignment
    found = numpy_footprint(array.dtype, array.shape, array.strides, array.flags.num, low_bits)
    if not isinstance(found, str):
        return adopt(found, address, owner, ORDINARY)
    require_copy(may_copy, found)
    dtype = dtype_of(array.dtype)
    if dtype in PACKED:
        return pack(read_numpy(array.view(np.uint8), False, owner), dtype)
    copy = np.array(array, array.dtype.newbyteorder("="), order="C")
    return read_numpy(copy, False, copy)


@functools.lru_cache(maxsize=CACHED_FOOTPRINTS)
def numpy_footprint(
    form: np.dtype[Any], shape: Shape, byte_strides: Shape, flags: int, low_bits: int
) -> Footprint | str:
    """Or else why the array must be copied."""
    dtype = dtype_of(form)
    if dtype in PACKED:
        return takes_a_byte(dtype)
    if reason := byte_obstacle(form, shape, byte_strides):
        return reason
    strides = tuple([stride // dtype.itemsize for stride in byte_strides])
    writable = flags & (_NUMPY_WRITEABLE | _NUMPY_WARNS_ON_WRITE) == _NUMPY_WRITEABLE
    return footprint_of(dtype, shape, strides, low_bits, CPU, writable)


@functools.lru_cache(maxsize=256)
def dtype_of(form: np.dtype[Any]) -> DType:
    if form.name not in BY_NAME:
        raise BufferError(f"unsupported dtype {form}")
    return BY_NAME[form.name]


def byte_obstacle(form: np.dtype[Any], shape: Shape, byte_strides: Shape) -> str | None:
    if not form.isnative:
        return f"its dtype {form} has the other byte order"
    axes = zip(shape, byte_strides, strict=True)
    if any(size > 1 and stride % form.itemsize for size, stride in axes):
        return f"its byte strides {byte_strides} are not whole {form} elements"
    return None


class _Described:
    """Shows NumPy one reading of `__array_interface__`: a second might name other memory."""

    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def read_host_interface(interface: dict[str, Any], may_copy: bool, source: object) -> Tensor:
    if interface.get("mask") is not None:
        raise BufferError("the mask in its __array_interface__ would be lost")
    if interface.get("data") is None:
        interface = {**interface, "data": source}  # This means its own buffer.
    data = interface["data"]
    array = np.asarray(_Described(interface))
    # The array is not the owner, since the cycle collector could not see the source through it.
    lock = None if isinstance(data, tuple) else memoryview(data)
    return read_numpy(array, may_copy, (source, interface, lock))


def read_buffer(source: Any, may_copy: bool) -> Tensor:
    view = memoryview(source)
    try:
        array = np.asarray(view)
    except (ValueError, NotImplementedError):
        raise BufferError(f"unsupported buffer format {view.format!r}") from None
    return read_numpy(array, may_copy, view)


def read_array_method(source: Any, may_copy: bool) -> Tensor:
    try:
        array = source.__array__(copy=False)
    except (TypeError, ValueError):
        require_copy(may_copy, "its __array__ does not grant copy=False")
        array = source.__array__()
    if not isinstance(array, np.ndarray):
        raise BufferError(f"its __array__ returned {array!r:.80}")
    return read_numpy(array, may_copy, array)
