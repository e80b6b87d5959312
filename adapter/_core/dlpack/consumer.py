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
from ..storage import MemoryKind
from . import structs
from .structs import MEMORY

_DTYPES = {(dtype._dlpack_code, dtype._bits, 1): dtype for dtype in BY_NAME.values()}
_DTYPES |= {(code, 4, 2): dtype for (code, bits, _), dtype in _DTYPES.items() if bits == 4}
_KINDS = {
    structs.DEVICE_CPU: MemoryKind.ORDINARY,
    structs.DEVICE_PINNED: MemoryKind.PINNED,
    structs.DEVICE_CUDA: MemoryKind.ORDINARY,
    structs.DEVICE_MANAGED: MemoryKind.MANAGED,
}
_USED_NAMES = {b"dltensor": b"used_dltensor", b"dltensor_versioned": b"used_dltensor_versioned"}
# A capsule keeps only a pointer to its name, and may outlive this module.
for _name in _USED_NAMES.values():
    structs.keep_forever(_name)
_INTEGERS = [struct.Struct(f"={rank}q") for rank in range(MAX_RANK + 1)]


class UnknownDeviceError(BufferError):
    """The memory is neither the host's nor a CUDA GPU's."""


class ForeignArray(NamedTuple):
    """Another library's memory, valid for as long as `owner` lives. Axes count values."""

    address: int
    dtype: DType
    shape: Shape
    strides: Shape
    device: Device
    kind: MemoryKind
    flags: int  # PADDED only where it means something: a byte for each 4-bit value
    owner: object


class _Owner:
    """Makes the one deleter call that a consumer owes. `__del__` shields a pending exception."""

    _deleter: Callable[[int], object] | None = None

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


@functools.lru_cache(maxsize=64)
def memory_from_code(code: int, index: int) -> tuple[Device, MemoryKind]:
    if code not in _KINDS:
        raise UnknownDeviceError(f"DLPack device type {int(code)} is neither the CPU nor CUDA")
    if code in (structs.DEVICE_CPU, structs.DEVICE_PINNED):
        return CPU, _KINDS[code]
    if index < 0:
        raise BufferError(f"its DLPack device has the index {index}")
    return Device(f"cuda:{index}"), _KINDS[code]


def consume(capsule: object, known_flags: int = 0) -> ForeignArray:
    """Take over a capsule. Its deleter runs exactly once, also if the contents are refused.

    `known_flags` hold whatever the capsule says.
    """
    if type(capsule) is not structs.Capsule:
        raise BufferError(f"expected a DLPack capsule; got {capsule!r:.80}")
    name = structs.capsule_name(capsule)
    if name not in _USED_NAMES:
        raise BufferError(f"expected an unused DLPack capsule; got one named {name!r}")
    managed = structs.capsule_pointer(capsule, name)
    if name == b"dltensor":
        major, flags, description = 1, 0, managed
        _, deleter = structs.LEGACY_TAIL.unpack_from(MEMORY, managed + structs.TENSOR.size)
    else:
        major, _, _, deleter, flags = structs.VERSIONED_HEAD.unpack_from(MEMORY, managed)
        description = managed + structs.VERSIONED_HEAD.size
    structs.rename_capsule(capsule, _USED_NAMES[name])
    owner = _Owner(managed, deleter)
    if major != structs.VERSION[0]:
        raise BufferError(f"the capsule has DLPack major version {major}; only 1 is understood")

    data, device_type, index, rank, code, bits, lanes, shape_at, strides_at, offset = (
        structs.TENSOR.unpack_from(MEMORY, description)
    )
    dtype = _DTYPES.get((code, bits, lanes))
    if dtype is None:
        raise BufferError(f"unsupported DLPack dtype: code {code}, {bits} bits, {lanes} lanes")
    if not 0 <= rank <= MAX_RANK or (rank and not shape_at):
        raise BufferError(f"the capsule has {rank} axes, or no shape; the limit is {MAX_RANK}")
    integers = _INTEGERS[rank]
    shape = integers.unpack_from(MEMORY, shape_at) if rank else ()
    strides = integers.unpack_from(MEMORY, strides_at) if rank and strides_at else None
    if not data and 0 not in shape:
        raise BufferError(f"the capsule has shape {shape} and a null data pointer")
    if strides is None:
        strides = dense_strides(shape)
    if lanes == 2:
        shape, strides = values_of_pairs(shape, strides)
    if bits != 4 or lanes == 2:
        flags &= ~structs.PADDED
    device, kind = memory_from_code(device_type, index)
    fields = data + offset, dtype, shape, strides, device, kind, flags | known_flags, owner
    return tuple.__new__(ForeignArray, fields)  # Twice as fast as the class's own constructor.


def values_of_pairs(shape: Shape, strides: Shape) -> tuple[Shape, Shape]:
    """Count values where PyTorch counts bytes, each a pair of neighbours along the last axis."""
    if not shape:
        return (2,), (1,)
    if shape[-1] > 1 and strides[-1] != 1 and 0 not in shape:
        raise BufferError(
            f"its elements are pairs of 4-bit values, and with strides {strides} the axis along "
            "which they pair is unknown; import it with a dense last axis and take the view here"
        )
    return (*shape[:-1], 2 * shape[-1]), (*[2 * stride for stride in strides[:-1]], 1)
