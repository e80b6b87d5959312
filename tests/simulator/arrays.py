"""A small CUDA array library that plays a framework's part in tests of exchange.

It uses only the driver's bindings, so it also runs on a real GPU. Like PyTorch and CuPy, it queues
all of an array's work on one stream, orders a consumer once, at the hand-over, and lets memory go
as soon as the last owner does, whatever other streams may have queued.

Each array here has a stream of its own, and its strides count elements. For CuPy's signatures and
refusals, as `sys.modules["cupy"]` needs them, use `tests.simulator.cupy`, which is built on this.
"""

import ctypes
import functools
import math
import types
import weakref
from typing import Any

import numpy as np
from cuda.bindings import driver

from . import _dlpack

LEGACY = 1  # The legacy default stream, in DLPack and the CUDA Array Interface.
KINDS = {"device": _dlpack.CUDA, "pinned": _dlpack.PINNED, "managed": _dlpack.MANAGED}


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
    """A new stream, or the one with `handle`. Unless `blocking`, nothing orders it implicitly."""

    def __init__(
        self, device: int = 0, *, blocking: bool = False, handle: int | None = None
    ) -> None:
        if handle is None:
            flags = 0 if blocking else driver.CUstream_flags.CU_STREAM_NON_BLOCKING
            handle = int(_call(device, driver.cuStreamCreate, flags))
            weakref.finalize(self, _call, device, driver.cuStreamDestroy, handle).atexit = False
        self.device = device
        self.handle = self.ptr = handle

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


class Memory:
    """An allocation. `kind` is its DLPack device type."""

    def __init__(self, nbytes: int, stream: Stream, kind: int = _dlpack.CUDA) -> None:
        call = functools.partial(_call, stream.device)
        if not nbytes:
            self.pointer = 0
            return
        if kind == _dlpack.PINNED:
            pointer = call(driver.cuMemHostAlloc, nbytes, driver.CU_MEMHOSTALLOC_PORTABLE)
            free = call, driver.cuMemFreeHost
        elif kind == _dlpack.MANAGED:
            flags = driver.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL
            pointer = call(driver.cuMemAllocManaged, nbytes, flags)
            free = call, driver.cuMemFree
        else:
            pointer = stream.submit(driver.cuMemAllocAsync, nbytes)
            free = stream.submit, driver.cuMemFreeAsync
        self.pointer = int(pointer)
        weakref.finalize(self, *free, self.pointer).atexit = False


def locate(pointer: int) -> tuple[int, int]:
    """The DLPack device type and the device's ordinal, by the driver's word."""
    names = driver.CUpointer_attribute

    def ask(attribute: driver.CUpointer_attribute) -> int:
        return int(checked(driver.cuPointerGetAttribute(attribute, pointer)))

    device = ask(names.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
    if ask(names.CU_POINTER_ATTRIBUTE_IS_MANAGED):
        return _dlpack.MANAGED, device
    is_host = ask(names.CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == driver.CUmemorytype.CU_MEMORYTYPE_HOST
    return (_dlpack.PINNED if is_host else _dlpack.CUDA), device


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def in_elements(byte_strides: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    if any(stride % dtype.itemsize for stride in byte_strides):
        raise ValueError(f"strides {byte_strides} are not whole elements of {dtype}")
    return tuple(stride // dtype.itemsize for stride in byte_strides)


class Array:
    """Memory with a layout, made by the functions below. Indexing and `T` give views.

    `strides` count elements, `pointer` is the address of the first element, and `kind` is the
    memory's DLPack device type.
    """

    def __init__(
        self,
        owner: object,
        pointer: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: np.dtype,
        stream: Stream,
        kind: int = _dlpack.CUDA,
    ) -> None:
        self._owner = owner
        self.pointer = pointer
        self.shape = shape
        self.strides = strides
        self.dtype = dtype
        self.stream = stream
        self.kind = kind

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.strides)

    @property
    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, row_major(self.shape), strict=True)
        return 0 in self.shape or all(size == 1 or step == packed for size, step, packed in axes)

    def rearrange(self, function: Any) -> "Array":
        """The view that `function` makes of a NumPy array. It must not read any element."""
        # NumPy lays the view out over one element of its own, which it never looks at.
        origin = np.empty(1, self.dtype)
        layout = {"shape": self.shape, "strides": self.byte_strides}
        layout["typestr"] = f"|V{self.dtype.itemsize}"
        layout["descr"] = [("", layout["typestr"])]
        model = types.SimpleNamespace(__array_interface__=origin.__array_interface__ | layout)
        view = function(np.asarray(model).view(self.dtype))
        pointer = self.pointer + view.ctypes.data - origin.ctypes.data
        strides = in_elements(view.strides, view.dtype)
        return Array(self._owner, pointer, view.shape, strides, view.dtype, self.stream, self.kind)

    def __getitem__(self, key: Any) -> "Array":
        key = key if isinstance(key, tuple) else (key,)
        if not all(type(each) in (int, slice, type(None), type(...)) for each in key):
            raise IndexError(f"only basic indexing is supported, got {key!r}")
        return self.rearrange(lambda model: model[key if ... in key else (*key, ...)])

    @property
    def T(self) -> "Array":
        return self.rearrange(np.transpose)

    def host_view(self) -> np.ndarray:
        """Pinned or managed memory as the host sees it now, with no wait for any stream."""
        if self.kind == _dlpack.CUDA:
            raise BufferError("the host cannot see device memory")
        below, nbytes = self._extent()
        span = (ctypes.c_char * nbytes).from_address(self.pointer - below)
        span.owner = self._owner
        return np.ndarray(self.shape, self.dtype, span, below, self.byte_strides)

    def _extent(self) -> tuple[int, int]:
        """How many bytes the array reaches below its first element, and how many it spans."""
        axes = zip(self.shape, self.byte_strides, strict=True)
        reaches = [(size - 1) * step for size, step in axes]
        below = -sum(reach for reach in reaches if reach < 0)
        return below, sum(map(abs, reaches)) + self.dtype.itemsize

    def fill(self, values: Any) -> None:
        """Queues a write of `values`, broadcast to this array's shape. It must be contiguous."""
        if isinstance(self._owner, _dlpack.Imported) and self._owner.is_read_only:
            raise ValueError("the array was imported as read-only")
        if not self.is_contiguous:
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
        below, nbytes = self._extent()
        span = np.empty(nbytes, np.uint8)
        start = self.pointer - below
        self.stream.submit(driver.cuMemcpyDtoHAsync, span.ctypes.data, start, span.size)
        self.stream.synchronize()
        return np.ndarray(self.shape, self.dtype, span, below, self.byte_strides).copy()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.kind == _dlpack.PINNED:
            raise AttributeError("a host array has no __cuda_array_interface__")
        is_read_only = isinstance(self._owner, _dlpack.Imported) and self._owner.is_read_only
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "strides": None if self.is_contiguous else self.byte_strides,
            "data": (0 if 0 in self.shape else self.pointer, is_read_only),
            "stream": self.stream.handle or LEGACY,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.kind, (self.stream.device if self.kind == _dlpack.CUDA else 0)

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
        if stream is None and self.kind == _dlpack.PINNED:
            self.stream.synchronize()  # The consumer is the host.
        elif stream not in (-1, self.stream.handle or LEGACY):
            self.stream.precede(stream or LEGACY)
        return self.capsule(self.__dlpack_device__(), max_version)

    def capsule(
        self, device: tuple[int, int], max_version: tuple[int, int] | None, flags: int = 0
    ) -> object:
        """A DLPack capsule that claims to be on `device`. It orders nothing."""
        extents = ctypes.c_int64 * len(self.shape)
        tensor = _dlpack.Descriptor(
            self.pointer,
            *device,
            ndim=len(self.shape),
            code=_dlpack.type_code(self.dtype),
            bits=8 * self.dtype.itemsize,
            lanes=1,
            shape=extents(*self.shape),
            strides=extents(*self.strides),
        )
        versioned = max_version is not None and max_version[0] >= 1
        return _dlpack.make_capsule(tensor, self._owner, versioned=versioned, flags=flags)


def empty(
    shape: tuple[int, ...], dtype: Any, stream: Stream | None = None, *, memory: str = "device"
) -> Array:
    """Allocates on `stream`, or on a new stream of device 0. `memory` is a key of `KINDS`."""
    stream = stream or Stream()
    dtype, kind = np.dtype(dtype), KINDS[memory]
    owner = Memory(math.prod(shape) * dtype.itemsize, stream, kind)
    return Array(owner, owner.pointer, shape, row_major(shape), dtype, stream, kind)


def array(values: np.ndarray, stream: Stream | None = None, *, memory: str = "device") -> Array:
    """Queues an upload of `values`, into pinned memory too, and returns without waiting for it."""
    result = empty(values.shape, values.dtype, stream, memory=memory)
    result.fill(values)
    return result


def from_dlpack(source: Any, stream: Stream | None = None) -> Array:
    """Shares `source`'s memory, asking its producer to order `stream` after its own work."""
    kind, device = source.__dlpack_device__()
    if kind not in KINDS.values():
        raise BufferError(f"expected device, pinned or managed memory, got ({kind}, {device})")
    stream = stream or Stream(device)
    if kind == _dlpack.CUDA and device != stream.device:
        raise BufferError(f"expected CUDA device {stream.device}, got ({kind}, {device})")
    consumer = None if kind == _dlpack.PINNED else stream.handle or LEGACY
    owner = _dlpack.Imported(source.__dlpack__(stream=consumer, max_version=(1, 0)))
    tensor = owner.tensor
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else row_major(shape)
    pointer = tensor.data + tensor.byte_offset
    return Array(owner, pointer, shape, strides, _dlpack.dtype_of(tensor), stream, kind)


def from_cuda_array_interface(source: Any, stream: Stream | None = None) -> Array:
    """Shares `source`'s memory, and orders `stream` after the stream that it names, by an event."""
    interface = source.__cuda_array_interface__
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    pointer, producer = interface["data"][0], interface.get("stream")
    if interface.get("mask") is not None:
        raise ValueError("masks are not supported")
    if producer is not None and (type(producer) is not int or producer <= 0):
        raise ValueError(f"stream must be None, 1, 2 or a handle, got {producer!r}")
    if interface["version"] >= 2 and 0 in shape and pointer:
        raise ValueError("an empty array must have a null pointer")
    kind, device = locate(pointer) if pointer else (_dlpack.CUDA, 0)
    stream = stream or Stream(device)
    if producer is not None:
        Stream(device, handle=producer).precede(stream.handle)
    steps = interface.get("strides")
    strides = row_major(shape) if steps is None else in_elements(steps, dtype)
    return Array(source, pointer, shape, strides, dtype, stream, kind)
