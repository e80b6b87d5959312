"""A small CUDA array library that plays a framework's part in tests of exchange.

It uses only the driver's bindings, so it also runs on a real GPU. Like PyTorch and CuPy, it queues
all of an array's work on one stream, orders a consumer once, at the hand-over, and lets memory go
as soon as the last owner does, whatever other streams may have queued.
"""

import ctypes
import functools
import math
import weakref
from typing import Any

import numpy as np
from cuda.bindings import driver

from . import _dlpack


class DriverError(RuntimeError):
    """A driver call failed. The message is the name of its status."""


def checked(result: tuple[Any, ...]) -> Any:
    """Raises for a binding's failed status; otherwise returns the value, or values, beside it."""
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DriverError(status.name)
    return values[0] if len(values) == 1 else tuple(values)


@functools.cache
def primary_context(device: int) -> driver.CUcontext:
    checked(driver.cuInit(0))
    return checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(device))))


def _call(device: int, function: Any, *arguments: Any) -> Any:
    """Calls the driver in a device's context, and leaves the thread's own context as it was."""
    checked(driver.cuCtxPushCurrent(primary_context(device)))
    try:
        return checked(function(*arguments))
    finally:
        checked(driver.cuCtxPopCurrent())


class Stream:
    """A non-blocking stream: nothing orders it with any other unless asked to."""

    def __init__(self, device: int = 0) -> None:
        flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        self.device = device
        self.handle = int(_call(device, driver.cuStreamCreate, flags))
        weakref.finalize(self, _call, device, driver.cuStreamDestroy, self.handle).atexit = False

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def submit(self, function: Any, *arguments: Any) -> Any:
        """Calls a driver function whose last parameter is the stream."""
        return _call(self.device, function, *arguments, self.handle)

    def synchronize(self) -> None:
        self.submit(driver.cuStreamSynchronize)

    def precede(self, other: int) -> None:
        """Makes the stream with the handle `other` wait for all that is queued here."""
        flags = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
        event = _call(self.device, driver.cuEventCreate, flags)
        try:
            self.submit(driver.cuEventRecord, event)
            _call(self.device, driver.cuStreamWaitEvent, other, event, 0)
        finally:
            _call(self.device, driver.cuEventDestroy, event)


class _Memory:
    def __init__(self, nbytes: int, stream: Stream) -> None:
        self.pointer = int(stream.submit(driver.cuMemAllocAsync, nbytes)) if nbytes else 0
        if self.pointer:
            free = weakref.finalize(self, stream.submit, driver.cuMemFreeAsync, self.pointer)
            free.atexit = False


def _row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Array:
    """Device memory with a layout, made by `array`, `empty` or `from_dlpack`.

    `strides` count elements, and `pointer` is the address of the first element.
    """

    def __init__(
        self,
        owner: object,
        pointer: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: np.dtype,
        stream: Stream,
    ) -> None:
        self._owner = owner
        self.pointer = pointer
        self.shape = shape
        self.strides = strides
        self.dtype = dtype
        self.stream = stream

    def fill(self, values: Any) -> None:
        """Queues a write of `values`, broadcast to this array's shape. It must be contiguous."""
        if isinstance(self._owner, _dlpack.Imported) and self._owner.is_read_only:
            raise ValueError("the array was imported as read-only")
        axes = zip(self.shape, self.strides, _row_major(self.shape), strict=True)
        if any(size > 1 and stride != packed for size, stride, packed in axes):
            raise ValueError(f"fill needs a contiguous array, got strides {self.strides}")
        host = np.empty(self.shape, self.dtype)
        host[...] = values
        if host.size:
            self.stream.submit(
                driver.cuMemcpyHtoDAsync, self.pointer, host.ctypes.data, host.nbytes
            )

    def get(self) -> np.ndarray:
        """Copies the values to the host, waiting for this array's stream and no other."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        steps = [stride * self.dtype.itemsize for stride in self.strides]
        reaches = [(size - 1) * step for size, step in zip(self.shape, steps, strict=True)]
        below = -sum(reach for reach in reaches if reach < 0)
        span = np.empty(sum(map(abs, reaches)) + self.dtype.itemsize, np.uint8)
        start = self.pointer - below
        self.stream.submit(driver.cuMemcpyDtoHAsync, span.ctypes.data, start, span.size)
        self.stream.synchronize()
        return np.ndarray(self.shape, self.dtype, span, below, steps).copy()

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CUDA, self.stream.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this library exports only in place")
        if stream is not None and (type(stream) is not int or stream == 0 or stream < -1):
            raise ValueError(f"stream must be None, -1, 1, 2 or a handle, got {stream!r}")
        if stream not in (-1, self.stream.handle):
            self.stream.precede(stream or driver.CU_STREAM_LEGACY)
        extents = ctypes.c_int64 * len(self.shape)
        tensor = _dlpack.Descriptor(
            self.pointer,
            *self.__dlpack_device__(),
            ndim=len(self.shape),
            code=_dlpack.type_code(self.dtype),
            bits=8 * self.dtype.itemsize,
            lanes=1,
            shape=extents(*self.shape),
            strides=extents(*self.strides),
        )
        versioned = max_version is not None and max_version[0] >= 1
        return _dlpack.make_capsule(tensor, self._owner, versioned=versioned)


def empty(shape: tuple[int, ...], dtype: Any, stream: Stream | None = None) -> Array:
    """Allocates on `stream`, or on a new stream of device 0."""
    stream = stream or Stream()
    dtype = np.dtype(dtype)
    memory = _Memory(math.prod(shape) * dtype.itemsize, stream)
    return Array(memory, memory.pointer, shape, _row_major(shape), dtype, stream)


def array(values: np.ndarray, stream: Stream | None = None) -> Array:
    """Queues an upload of `values`, and returns without waiting for it."""
    result = empty(values.shape, values.dtype, stream)
    result.fill(values)
    return result


def from_dlpack(source: Any, stream: Stream | None = None) -> Array:
    """Shares `source`'s memory, asking its producer to order `stream` after its own work."""
    kind, device = source.__dlpack_device__()
    stream = stream or Stream(device)
    if (kind, device) != (_dlpack.CUDA, stream.device):
        raise BufferError(f"expected CUDA device {stream.device}, got ({kind}, {device})")
    owner = _dlpack.Imported(source.__dlpack__(stream=stream.handle, max_version=(1, 0)))
    tensor = owner.tensor
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else _row_major(shape)
    pointer = tensor.data + tensor.byte_offset
    return Array(owner, pointer, shape, strides, _dlpack.dtype_of(tensor), stream)
