"""DLPack's C structures, as they lie on a 64-bit machine, and the capsule functions."""

from __future__ import annotations

import ctypes
import struct
import sys
from typing import Any

import numpy as np

from ..device import Device

VERSION = (1, 1)
READ_ONLY, IS_COPIED, PADDED = 1, 2, 4
DEVICE_CPU, DEVICE_CUDA, DEVICE_PINNED, DEVICE_MANAGED = 1, 2, 3, 13
NO_ORDERING, LEGACY_DEFAULT_STREAM = -1, 1

# data, device type and id, ndim, dtype code, bits and lanes, shape, strides, byte offset
TENSOR = struct.Struct("=QiiiBBHQQQ")
# major, minor, manager context, deleter, flags; a TENSOR follows
VERSIONED_HEAD = struct.Struct("=IIQQQ")
# manager context, deleter; follows a TENSOR
LEGACY_TAIL = struct.Struct("=QQ")

# The address space, so that `struct` reads and writes at an address without a call through ctypes.
MEMORY = memoryview((ctypes.c_char * sys.maxsize).from_address(0)).cast("B")
Capsule: type = type(np.empty(0).__dlpack__())


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    # Setting argtypes on ctypes.pythonapi's own objects would change them for the whole process.
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


capsule_name = _python_function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
capsule_pointer = _python_function(
    "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)
rename_capsule = _python_function(
    "PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p
)
has_buffer = _python_function("PyObject_CheckBuffer", ctypes.c_int, ctypes.py_object)
keep_forever = _python_function("Py_IncRef", None, ctypes.py_object)


def device_code(device: Device) -> tuple[int, int]:
    """Pinned and managed memory go out as plain CPU and CUDA memory, which every library takes."""
    return (DEVICE_CPU if device.type == "cpu" else DEVICE_CUDA), device.index
