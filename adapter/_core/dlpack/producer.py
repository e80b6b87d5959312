"""Making capsules.

NumPy makes each one, around a carrier array that holds our storage, and we then overwrite its
description. So the deleter is NumPy's native one, which never reads the description and is safe
on any thread, during an exception and after Python has shut down. A ctypes callback is not.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from typing import Any, NamedTuple

import numpy as np

from ..layout import Layout
from ..storage import Storage
from . import structs
from .structs import MEMORY, capsule_pointer

_BYTE = np.dtype(np.uint8)
_POINTER_BYTES = 8
_FLAGS_OFFSET = structs.VERSIONED_HEAD.size - 8
# A tensor's description is its data pointer and then bytes that its layout alone decides.
_DESCRIPTION = f"Q{structs.TENSOR.size - _POINTER_BYTES}s"
_write_version = struct.Struct("=II").pack_into
_write_description = struct.Struct(f"={_DESCRIPTION}").pack_into
_write_flags_and_description = struct.Struct(f"=Q{_DESCRIPTION}").pack_into


class _Carrier(np.ndarray[Any, Any]):
    """It must not hold the Tensor: the cycle collector cannot see a capsule's reference."""

    __slots__ = ("axes", "storage")

    axes: object
    storage: Storage


class _Template(NamedTuple):
    after_pointer: bytes
    axes: object  # the shape and strides to which those bytes point
    flags: int
    is_empty: bool


@functools.lru_cache(maxsize=1024)
def _template(layout: Layout) -> _Template:
    rank, dtype, is_empty = len(layout.shape), layout.dtype, 0 in layout.shape
    # A stride that is never stepped along needs no sign, and PyTorch aborts on one that has it.
    strides = [
        abs(stride) if is_empty or size == 1 else stride
        for size, stride in zip(layout.shape, layout.strides, strict=True)
    ]
    axes = (ctypes.c_int64 * (2 * rank + 1))(*layout.shape, *strides)
    description = structs.TENSOR.pack(
        0,
        *structs.device_code(layout.device),
        rank,
        dtype._dlpack_code,
        dtype._bits,
        1,
        ctypes.addressof(axes),
        ctypes.addressof(axes) + 8 * rank,
        0,
    )
    flags = 0 if layout.writable else structs.READ_ONLY
    return _Template(description[_POINTER_BYTES:], axes, flags, is_empty)


def make_capsule(
    layout: Layout, address: int, storage: Storage, versioned: bool, copied: bool
) -> object:
    carrier = _Carrier((), _BYTE)
    carrier.storage = storage
    after_pointer, carrier.axes, flags, is_empty = _template(layout)
    if is_empty:
        address = 0
    if not versioned:
        capsule = carrier.__dlpack__()
        _write_description(MEMORY, capsule_pointer(capsule, b"dltensor"), address, after_pointer)
        return capsule
    if copied:
        flags |= structs.IS_COPIED
    capsule = carrier.__dlpack__(max_version=(1, 0))
    head = capsule_pointer(capsule, b"dltensor_versioned")
    _write_version(MEMORY, head, *structs.VERSION)
    _write_flags_and_description(MEMORY, head + _FLAGS_OFFSET, flags, address, after_pointer)
    return capsule
