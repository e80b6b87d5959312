"""Making capsules.

NumPy makes each one, around a carrier array that holds our storage, and we then overwrite its
description. So the deleter is NumPy's native one, which never reads the description and is safe
on any thread, during an exception and after Python has shut down. A ctypes callback is not.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from typing import Any

import numpy as np

from ..layout import Layout
from ..storage import Storage
from . import structs


class _Carrier(np.ndarray[Any, Any]):
    __slots__ = ("held",)

    held: tuple[Storage, object]


@functools.lru_cache(maxsize=1024)
def _axes(layout: Layout) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * (2 * len(layout.shape) + 1))(*layout.shape, *layout.strides)


def make_capsule(
    layout: Layout, address: int, storage: Storage, *, versioned: bool, copied: bool
) -> object:
    axes = _axes(layout)
    carrier = _Carrier((), np.uint8)
    carrier.held = (storage, axes)
    rank = len(layout.shape)
    description = structs.TENSOR.pack(
        0 if 0 in layout.shape else address,
        *structs.device_code(layout.device),
        rank,
        layout.dtype._dlpack_code,
        layout.dtype._bits,
        1,
        ctypes.addressof(axes),
        ctypes.addressof(axes) + 8 * rank,
        0,
    )
    if not versioned:
        capsule = carrier.__dlpack__()
        ctypes.memmove(structs.capsule_pointer(capsule, b"dltensor"), description, len(description))
        return capsule
    capsule = carrier.__dlpack__(max_version=(1, 0))
    head = structs.capsule_pointer(capsule, b"dltensor_versioned")
    flags = (0 if layout.writable else structs.READ_ONLY) | (structs.IS_COPIED if copied else 0)
    ctypes.memmove(head, struct.pack("=II", *structs.VERSION), 8)
    tail = struct.pack("=Q", flags) + description
    ctypes.memmove(head + structs.VERSIONED_HEAD.size - 8, tail, len(tail))
    return capsule
