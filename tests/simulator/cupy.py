"""The part of CuPy 14's API that exchange needs, with its signatures, ordering and refusals.

A test puts this module in `sys.modules["cupy"]`. As in CuPy, work goes on the thread's current
stream, which is the legacy one at first, and strides count bytes. It has no kernels, so a copy or
a cast on the device goes through the host.
"""

import ctypes
import math
import operator
import warnings
from typing import Any

import numpy as np

from . import _cupy_cuda as cuda
from . import _dlpack, arrays

__all__ = ["array", "asarray", "asnumpy", "cuda", "empty", "from_dlpack", "ndarray"]

# By DLPack type code: int, uint, float, bfloat, complex and bool.
_WHOLE = (8, 16, 32, 64)
_IMPORTED_BITS = {0: _WHOLE, 1: _WHOLE, 2: (16, 32, 64), 4: (16,), 5: (64, 128), 6: (8,)}


def _is_supported(dtype: np.dtype) -> bool:
    return dtype.char in "?bhilqBHILQefdFD" or dtype.name == "bfloat16"


def _packed_strides(shape: tuple[int, ...], dtype: np.dtype, order: str | None) -> tuple[int, ...]:
    if 0 in shape:
        return (0,) * len(shape)
    steps = arrays.row_major(shape[::-1])[::-1] if order == "F" else arrays.row_major(shape)
    return tuple(step * dtype.itemsize for step in steps)


class ndarray:
    """Any dtype may be laid over existing memory, but only CuPy's own can be allocated."""

    __module__ = "cupy"

    def __init__(
        self,
        shape: Any,
        dtype: Any = float,
        memptr: cuda.MemoryPointer | None = None,
        strides: tuple[int, ...] | None = None,
        order: str | None = "C",
    ) -> None:
        self.shape = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        self.dtype = np.dtype(dtype)
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.itemsize, self.nbytes = self.dtype.itemsize, self.size * self.dtype.itemsize
        if any(size < 0 for size in self.shape):
            raise ValueError(f"a dimension is negative in {self.shape}")
        if strides is not None and len(strides) != self.ndim:
            raise ValueError("len(shape) != len(strides)")
        if memptr is None:
            if not _is_supported(self.dtype):
                raise ValueError(f"Unsupported dtype {self.dtype}")
            if strides is not None:
                raise NotImplementedError("the stand-in takes strides only with memptr")
            memptr = cuda.alloc(self.nbytes)
        if not isinstance(memptr, cuda.MemoryPointer):
            raise TypeError(f"memptr must be a MemoryPointer, got {type(memptr).__name__}")
        packed = _packed_strides(self.shape, self.dtype, order)
        self.strides = packed if strides is None else tuple(strides)
        self.data = memptr

    @property
    def device(self) -> cuda.Device:
        return self.data.device

    def _on(self, stream: cuda.Stream | None = None) -> arrays.Array:
        """This array with its work on `stream`, or on the current stream of its device."""
        device = self.data.device_id
        queue = (stream or cuda.get_current_stream(device)).queue(device)
        strides = arrays.in_elements(self.strides, self.dtype)
        return arrays.Array(self, self.data.ptr, self.shape, strides, self.dtype, queue)

    def _as(self, view: arrays.Array) -> "ndarray":
        memptr = self.data + (view.pointer - self.data.ptr)
        return ndarray(view.shape, view.dtype, memptr, view.byte_strides)

    def __getitem__(self, key: Any) -> "ndarray":
        return self._as(self._on()[key])

    @property
    def T(self) -> "ndarray":
        return self._as(self._on().T)

    def view(self, dtype: Any = None, type: Any = None) -> "ndarray":
        if type is not None:
            raise NotImplementedError("the stand-in has no subclasses")
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        return self._as(self._on().rearrange(lambda model: model.view(dtype)))

    def set(self, arr: np.ndarray, stream: cuda.Stream | None = None) -> None:
        """Queues an upload. The array must be row-major."""
        if arr.dtype != self.dtype:
            raise TypeError(f"cannot set an array of {self.dtype} from one of {arr.dtype}")
        if arr.shape != self.shape:
            raise ValueError(f"cannot set an array of shape {self.shape} from {arr.shape}")
        self._on(stream).fill(arr)

    def get(
        self,
        stream: cuda.Stream | None = None,
        order: Any = "C",
        out: np.ndarray | None = None,
        blocking: bool = True,
    ) -> np.ndarray:
        if out is not None or not blocking:
            raise NotImplementedError("the stand-in's get always blocks, into a new array")
        return np.asarray(self._on(stream).get(), order=order)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError("Implicit conversion to a NumPy array is not allowed: use `.get()`")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._on(cuda.get_current_stream()).__cuda_array_interface__

    def __dlpack_device__(self) -> tuple[int, int]:
        # Unlike DLPack's header, CuPy gives managed memory its device's ordinal.
        is_managed = self.size and arrays.locate(self.data.ptr)[0] == _dlpack.MANAGED
        return (_dlpack.MANAGED if is_managed else _dlpack.CUDA), self.data.device_id

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        device = self.__dlpack_device__()
        if not _is_supported(self.dtype):
            raise BufferError(f"DLPack export does not support {self.dtype}")
        if dl_device == (_dlpack.CPU, 0):
            return self._export_to_host(device, max_version, copy)
        if dl_device not in (None, device):
            raise BufferError(f"cannot export to device {dl_device}")
        if copy:
            raise BufferError("copy=True needs the CPU as its device")
        if stream is not None and (not isinstance(stream, int) or stream < -1):
            raise ValueError(f"stream must be None, -1, 1, 2 or a handle, got {stream!r}")
        if stream == 0:
            warnings.warn("Stream 0 is passed, which DLPack forbids", stacklevel=2)
        # The current device's stream, even if the array is on another.
        current = cuda.get_current_stream().queue(cuda.Device().id)
        if stream != -1 and (stream or arrays.LEGACY) != (current.handle or arrays.LEGACY):
            current.precede(stream or arrays.LEGACY)
        return self._capsule(device, max_version)

    def _capsule(self, device: tuple[int, int], max_version: tuple[int, int] | None) -> object:
        array = self._on()
        # CuPy divides a stride by a `size_t`, so a negative one comes out huge.
        array.strides = tuple(
            ctypes.c_int64(x % 2**64 // self.itemsize).value for x in self.strides
        )
        return array.capsule(device, max_version)

    def _export_to_host(
        self, device: tuple[int, int], max_version: tuple[int, int] | None, copy: bool | None
    ) -> object:
        if device[0] == _dlpack.MANAGED and not copy:
            cuda.get_current_stream().synchronize()
            return self._capsule(device, max_version)  # Still tagged as managed.
        if copy is False:
            raise ValueError("device memory cannot reach the CPU without a copy")
        host = self.get()
        layout = (self.shape, arrays.row_major(self.shape), self.dtype, self._on().stream)
        copied = arrays.Array(host, host.ctypes.data, *layout)
        return copied.capsule((_dlpack.CPU, 0), max_version, flags=_dlpack.IS_COPIED)


def empty(shape: Any, dtype: Any = float, order: str = "C") -> ndarray:
    return ndarray(shape, dtype, order=order)


def array(obj: Any, dtype: Any = None, copy: bool | None = True) -> ndarray:
    return asarray(obj, dtype, copy=copy)


def asarray(
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    blocking: bool = False,
) -> ndarray:
    """Shares what has `__cuda_array_interface__`, and uploads the rest. It knows no DLPack."""
    if order not in (None, "K"):
        raise NotImplementedError("the stand-in keeps a shared layout and makes row-major copies")
    if not isinstance(a, ndarray) and hasattr(a, "__cuda_array_interface__"):
        a = _from_cuda_array_interface(a)
    if isinstance(a, ndarray) and not copy:
        is_same_dtype = dtype is None or np.dtype(dtype) == a.dtype
        if is_same_dtype and a.device == cuda.Device():
            return a
    if copy is False:
        raise ValueError("the array cannot be made without a copy")
    host = np.asarray(asnumpy(a), dtype)
    result = ndarray(host.shape, host.dtype.newbyteorder("="))
    result._on().fill(host)
    if blocking:
        cuda.get_current_stream().synchronize()
    return result


def asnumpy(a: Any, stream: cuda.Stream | None = None, order: Any = "C") -> np.ndarray:
    if not isinstance(a, ndarray) and hasattr(a, "__cuda_array_interface__"):
        a = _from_cuda_array_interface(a)
    return a.get(stream, order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def _from_cuda_array_interface(source: Any) -> ndarray:
    interface = source.__cuda_array_interface__
    shape, dtype = interface["shape"], np.dtype(interface["typestr"])
    if not isinstance(shape, tuple):
        raise TypeError(f"shape must be a tuple, got {type(shape).__name__}")
    if dtype.byteorder == ">" or interface.get("mask") is not None:
        raise ValueError("big-endian and masked arrays are not supported")
    nbytes = math.prod(shape) * dtype.itemsize
    device = -1 if nbytes else cuda.Device().id
    memory = cuda.UnownedMemory(interface["data"][0], nbytes, source, device)
    if interface.get("stream") is not None:
        # CuPy blocks the host here, where an event would do.
        arrays.Stream(cuda.Device().id, handle=interface["stream"]).synchronize()
    return ndarray(shape, dtype, cuda.MemoryPointer(memory, 0), interface.get("strides"))


def from_dlpack(array: Any, *, device: Any = None, copy: bool | None = None) -> ndarray:
    """Takes a producer or a bare capsule, and ignores the read-only flag."""
    if not hasattr(array, "__dlpack_device__"):
        return _from_capsule(array)
    kind, ordinal = array.__dlpack_device__()
    if device is not None:
        raise NotImplementedError("from_dlpack does not take a device")
    if kind not in (_dlpack.CUDA, _dlpack.MANAGED):
        raise TypeError(f"only device and managed memory can be imported, got device type {kind}")
    with cuda.Device(ordinal):
        stream = cuda.get_current_stream().ptr or arrays.LEGACY
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=copy)
        except TypeError:
            if copy is not None:
                raise
            capsule = array.__dlpack__(stream=stream)
    return _from_capsule(capsule)


def _from_capsule(capsule: object) -> ndarray:
    if not _dlpack.is_unused_capsule(capsule):
        raise ValueError(f"expected an unused DLPack capsule, got {capsule!r}")
    owner = _dlpack.Imported(capsule)
    tensor = owner.tensor
    if tensor.device_type not in (_dlpack.CUDA, _dlpack.MANAGED):
        raise RuntimeError(f"the capsule's device type is {tensor.device_type}, not CUDA")
    if tensor.lanes != 1:
        raise ValueError(f"vector dtypes (lanes={tensor.lanes}) are not supported")
    if tensor.bits not in _IMPORTED_BITS.get(tensor.code, ()):
        raise TypeError(f"Unsupported dtype: code {tensor.code} with {tensor.bits} bits")
    dtype = _dlpack.dtype_of(tensor)
    shape = tensor.shape[: tensor.ndim]
    steps = tensor.strides[: tensor.ndim] if tensor.strides else None
    strides = steps and tuple(step * dtype.itemsize for step in steps)
    is_managed = tensor.device_type == _dlpack.MANAGED and tensor.data
    device = -1 if is_managed else tensor.device_id
    # The size is as meaningless as CuPy's own.
    memory = cuda.UnownedMemory(tensor.data, sum(shape) * dtype.itemsize, owner, device)
    return ndarray(shape, dtype, cuda.MemoryPointer(memory, tensor.byte_offset), strides)
