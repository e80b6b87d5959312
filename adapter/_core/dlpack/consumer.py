"""Reading capsules."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from ..device import CPU, Device
from ..dtype import BY_NAME, DType
from ..layout import MAX_RANK, Shape, dense_strides
from . import structs

_DTYPES = {(dtype._dlpack_code, dtype._bits, 1): dtype for dtype in BY_NAME.values()}
_USED_NAMES = {b"dltensor": b"used_dltensor", b"dltensor_versioned": b"used_dltensor_versioned"}
# A capsule keeps only a pointer to its name, and may outlive this module.
for _name in _USED_NAMES.values():
    structs.keep_forever(_name)


class ForeignArray(NamedTuple):
    """Another library's memory, valid for as long as `owner` lives."""

    address: int
    dtype: DType
    shape: Shape
    strides: Shape
    device: Device
    writable: bool
    owner: object


class _Owner:
    """Makes the one deleter call that a consumer owes. `__del__` shields a pending exception."""

    __slots__ = ("_deleter", "_managed")

    def __init__(self, managed: int, deleter: int) -> None:
        self._managed = managed
        self._deleter = _deleter_at(deleter) if deleter else None

    def __del__(self) -> None:
        if self._deleter is not None:
            self._deleter(self._managed)

    def __reduce__(self) -> NoReturn:
        raise TypeError("the owner of imported memory cannot be copied")


@functools.lru_cache(maxsize=64)
def _deleter_at(address: int) -> Callable[[int], None]:
    return ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(address)


def device_from_code(kind: int, index: int) -> Device:
    if kind in (structs.DEVICE_CPU, structs.DEVICE_PINNED):
        return CPU
    if kind in (structs.DEVICE_CUDA, structs.DEVICE_MANAGED):
        return Device(f"cuda:{index}")
    raise BufferError(f"DLPack device type {int(kind)} is neither the CPU nor CUDA")


def consume(capsule: object) -> ForeignArray:
    """Take over a capsule. Its deleter runs exactly once, also if the contents are refused."""
    name = structs.capsule_name(capsule)
    if name not in _USED_NAMES:
        raise BufferError(f"expected an unused DLPack capsule; got one named {name!r}")
    managed = structs.capsule_pointer(capsule, name)
    if name == b"dltensor":
        major, flags, description = 1, 0, managed
        _, deleter = _read(structs.LEGACY_TAIL, managed + structs.TENSOR.size)
    else:
        major, _, _, deleter, flags = _read(structs.VERSIONED_HEAD, managed)
        description = managed + structs.VERSIONED_HEAD.size
    structs.rename_capsule(capsule, _USED_NAMES[name])
    owner = _Owner(managed, deleter)
    if major != structs.VERSION[0]:
        raise BufferError(f"the capsule has DLPack major version {major}; only 1 is understood")

    data, kind, index, rank, code, bits, lanes, shape_at, strides_at, offset = _read(
        structs.TENSOR, description
    )
    dtype = _DTYPES.get((code, bits, lanes))
    if dtype is None:
        raise BufferError(f"unsupported DLPack dtype: code {code}, {bits} bits, {lanes} lanes")
    if not 0 <= rank <= MAX_RANK or (rank and not shape_at):
        raise BufferError(f"the capsule has {rank} axes, or no shape; the limit is {MAX_RANK}")
    shape = _read_integers(shape_at, rank)
    if min(shape, default=0) < 0 or (not data and 0 not in shape):
        raise BufferError(f"the capsule has shape {shape} and data pointer {data:#x}")
    strides = _read_integers(strides_at, rank) if strides_at else dense_strides(shape)
    device = device_from_code(kind, index)
    writable = not flags & structs.READ_ONLY
    return ForeignArray(data + offset, dtype, shape, strides, device, writable, owner)


def _read(form: struct.Struct, address: int) -> tuple[int, ...]:
    return form.unpack(ctypes.string_at(address, form.size))


def _read_integers(address: int, count: int) -> Shape:
    return struct.unpack(f"={count}q", ctypes.string_at(address, 8 * count)) if count else ()
