"""The stand-in for `cupy.cuda`: devices, streams and memory."""

import threading
from typing import Any, Self

from cuda.bindings import driver

from . import _dlpack, arrays


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}  # The current one, by device.
        self.outer_streams: list[tuple[int, Stream]] = []
        self.outer_devices: list[Device] = []


_state = _PerThread()


class Device:
    """As in the CUDA runtime, the current device is that of the thread's context, or else 0."""

    def __init__(self, device: Any = None) -> None:
        if device is None:
            arrays.checked(driver.cuInit(0))
            has_context = int(arrays.checked(driver.cuCtxGetCurrent()))
            device = arrays.checked(driver.cuCtxGetDevice()) if has_context else 0
        self.id = int(device)

    def __int__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other.id == self.id

    def __hash__(self) -> int:
        return self.id

    def use(self) -> Self:
        arrays.checked(driver.cuCtxSetCurrent(arrays.primary_context(self.id)))
        return self

    def __enter__(self) -> Self:
        outer = Device()
        self.use()
        _state.outer_devices.append(outer)
        return self

    def __exit__(self, *exception: object) -> None:
        _state.outer_devices.pop().use()

    def synchronize(self) -> None:
        with self:
            arrays.checked(driver.cuCtxSynchronize())


class Stream:
    """A blocking stream unless `non_blocking`. The default streams belong to no one device."""

    null: "Stream"
    ptds: "Stream"

    def __init__(
        self,
        null: bool = False,
        non_blocking: bool = False,
        ptds: bool = False,
        priority: int | None = None,
    ) -> None:
        if null or ptds:
            self.ptr, self.device_id, self._owner = (0 if null else 2), -1, None
        else:
            self._owner = arrays.Stream(Device().id, blocking=not non_blocking)
            self.ptr, self.device_id = self._owner.handle, self._owner.device

    @classmethod
    def from_external(cls, obj: Any) -> Self:
        if not hasattr(obj, "__cuda_stream__"):
            raise TypeError(f"{type(obj).__name__} has no __cuda_stream__")
        stream = cls(null=True)
        (_, stream.ptr), stream._owner = obj.__cuda_stream__(), obj
        return stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr

    def queue(self, device: int) -> arrays.Stream:
        """Not CuPy's: this stream, for calls in `device`'s context. It keeps the stream alive."""
        queue = arrays.Stream(device, handle=self.ptr)
        queue.owner = self._owner
        return queue

    def use(self) -> Self:
        device = Device().id
        if self.device_id not in (-1, device):
            raise RuntimeError(f"the stream is on device {self.device_id}, not {device}")
        _state.streams[device] = self
        return self

    def __enter__(self) -> Self:
        outer = Device().id, get_current_stream()
        self.use()
        _state.outer_streams.append(outer)
        return self

    def __exit__(self, *exception: object) -> None:
        device, outer = _state.outer_streams.pop()
        _state.streams[device] = outer

    def synchronize(self) -> None:
        self.queue(Device().id).synchronize()


Stream.null, Stream.ptds = Stream(null=True), Stream(ptds=True)


def get_current_stream(device_id: int = -1) -> Stream:
    return _state.streams.get(Device().id if device_id == -1 else device_id, Stream.null)


class UnownedMemory:
    def __init__(self, ptr: int, size: int, owner: object, device_id: int = -1) -> None:
        if size < 0:
            raise OverflowError(f"size must not be negative, got {size}")
        if device_id < 0:
            if not ptr:
                raise RuntimeError("a null pointer needs a device_id")
            device_id = arrays.locate(ptr)[1]
        self.ptr, self.size, self.device_id, self._owner = ptr, size, device_id, owner


class MemoryPointer:
    def __init__(self, mem: UnownedMemory, offset: int) -> None:
        if not isinstance(mem, UnownedMemory):
            raise TypeError(f"mem must be a memory object, got {type(mem).__name__}")
        if offset and not mem.ptr:
            raise AssertionError("a null pointer takes no offset")
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    @property
    def device(self) -> Device:
        return Device(self.device_id)

    def __int__(self) -> int:
        return self.ptr

    def __add__(self, offset: int) -> "MemoryPointer":
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


def _allocate(size: int, kind: int) -> MemoryPointer:
    device = Device().id
    memory = arrays.Memory(size, get_current_stream().queue(device), kind)
    return MemoryPointer(UnownedMemory(memory.pointer, size, memory, device), 0)


def alloc(size: int) -> MemoryPointer:
    """As with CuPy's pool, the memory is later reused in the order of the current stream alone."""
    return _allocate(size, _dlpack.CUDA)


def malloc_managed(size: int) -> MemoryPointer:
    return _allocate(size, _dlpack.MANAGED)
