"""DLPack's structures and capsules, for the stand-in array library."""

import ctypes
from typing import Any

import numpy as np

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
READ_ONLY, IS_COPIED = 1, 2

_KIND_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_ML_DTYPE_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}


class Descriptor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


class _Legacy(ctypes.Structure):
    _fields_ = [("tensor", Descriptor), ("context", ctypes.c_void_p), ("deleter", ctypes.c_void_p)]


class _Versioned(ctypes.Structure):
    _fields_ = [
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Descriptor),
    ]


def _python_api(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, *arguments)((name, ctypes.pythonapi))


_get_name = _python_api("PyCapsule_GetName", ctypes.c_char_p)
_set_name = _python_api("PyCapsule_SetName", ctypes.c_int, ctypes.c_char_p)
_get_pointer = _python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_char_p)
_is_valid = _python_api("PyCapsule_IsValid", ctypes.c_int, ctypes.c_char_p)
_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)

# A capsule borrows its name, so these must outlive it.
_USED_NAMES = {_Legacy: b"used_dltensor", _Versioned: b"used_dltensor_versioned"}


def is_unused_capsule(candidate: object) -> bool:
    return any(_is_valid(candidate, name) for name in (b"dltensor", b"dltensor_versioned"))


def _contents(capsule: object) -> _Legacy | _Versioned:
    name = _get_name(capsule)
    layout = {b"dltensor": _Legacy, b"dltensor_versioned": _Versioned}.get(name)
    if layout is None:
        raise BufferError(f"expected an unused DLPack capsule, got one named {name!r}")
    return layout.from_address(_get_pointer(capsule, name))


def type_code(dtype: np.dtype) -> int:
    if dtype.name in _ML_DTYPE_CODES:
        return _ML_DTYPE_CODES[dtype.name]
    return _KIND_CODES[dtype.kind]


def dtype_of(tensor: Descriptor) -> np.dtype:
    kinds = {code: kind for kind, code in _KIND_CODES.items()}
    names = {code: name for name, code in _ML_DTYPE_CODES.items()}
    if tensor.lanes == 1 and tensor.code in kinds:
        return np.dtype(f"{kinds[tensor.code]}{tensor.bits // 8}")
    if tensor.lanes == 1 and tensor.code in names:
        import ml_dtypes  # Slow to import, and seldom needed.

        return np.dtype(getattr(ml_dtypes, names[tensor.code]))
    raise BufferError(f"unknown dtype ({tensor.code}, {tensor.bits}, {tensor.lanes})")


class _Carrier(np.ndarray):
    """An array that exists to be exported: NumPy's deleter, written in C, then drops `keep`."""

    keep: object


def make_capsule(tensor: Descriptor, owner: object, *, versioned: bool, flags: int = 0) -> object:
    carrier = _Carrier((), np.uint8)
    carrier.keep = (tensor, owner)
    capsule = carrier.__dlpack__(max_version=(1, 0) if versioned else None)
    managed = _contents(capsule)
    managed.tensor = tensor
    if isinstance(managed, _Versioned):
        managed.flags = flags
    return capsule


class Imported:
    """Consumes a capsule, and calls the producer's deleter when it is itself dropped."""

    _delete = None

    def __init__(self, capsule: object) -> None:
        managed = _contents(capsule)
        _set_name(capsule, _USED_NAMES[type(managed)])
        self._address = ctypes.addressof(managed)
        self._delete = _Deleter(managed.deleter) if managed.deleter else None
        if isinstance(managed, _Versioned) and managed.version[0] != 1:
            raise BufferError(f"unknown DLPack version {managed.version[0]}")
        self.tensor = managed.tensor
        self.is_read_only = isinstance(managed, _Versioned) and bool(managed.flags & READ_ONLY)

    def __del__(self) -> None:
        if self._delete is not None:
            self._delete(self._address)
