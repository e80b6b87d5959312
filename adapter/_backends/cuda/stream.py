"""A GPU's default stream, and its ordering against other streams."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from ..._core.dlpack.structs import LEGACY_DEFAULT_STREAM
from ..._core.storage import Stream, User
from .driver import check, cuda, driver_version
from .gpu import Gpu

# Held while an op queues its launches. It guards storages' users, kernels' argument buffers and
# cuBLASLt's descriptors. Long waits for the device happen outside it, unless memory is short.
LOCK = threading.RLock()


class CudaStream(Stream):
    """CUDA's legacy default stream. Enter it to queue work."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.handle = cuda.CUstream(LEGACY_DEFAULT_STREAM)
        self.before_work: Callable[[], None] = lambda: None
        self.after_wait: Callable[[], None] = lambda: None
        self._pushed: list[bool] = []
        self._entries = self._entries_finished = 0

    def __enter__(self) -> None:
        LOCK.acquire()
        try:
            self._pushed.append(self.gpu.enter())
        except BaseException:
            LOCK.release()
            raise
        self._entries += 1
        try:
            self.before_work()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            if self._pushed.pop():
                self.gpu.leave()
        finally:
            LOCK.release()

    @property
    def is_known_idle(self) -> bool:
        return self._entries == self._entries_finished

    def record(self) -> Any:
        with self.gpu.current():
            event = new_event()
            check(cuda.cuEventRecord(event, self.handle), "recording an event")
        return event

    def wait_for(self, other: User) -> None:
        queue_behind(self.handle, other)

    def wait(self) -> None:
        with self.gpu.current():
            check(cuda.cuStreamSynchronize(self.handle), "earlier work on the GPU")

    def synchronize(self) -> None:
        with self:
            entries = self._entries
        self.wait()
        with LOCK, self.gpu.current():
            self._entries_finished = max(self._entries_finished, entries)
            self.after_wait()


class ForeignStreams(User):
    """Stands for any stream of another library on this GPU.

    A consumer's handle may be destroyed at any time after the hand-over, so it is never used again.
    Waiting for such a stream means waiting for all the work in the context.
    """

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._records_contexts = driver_version() >= (12, 5)

    def record(self) -> Any:
        with self.gpu.current():
            event = new_event()
            if self._records_contexts:
                check(cuda.cuCtxRecordEvent(self.gpu.context, event), "recording an event")
            else:
                check(cuda.cuCtxSynchronize(), "earlier work on the GPU")
        return event


def new_event() -> Any:
    flags = cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING
    return check(cuda.cuEventCreate(flags), "creating an event")


def queue_behind(handle: Any, other: User) -> None:
    event = other.record()
    try:
        check(cuda.cuStreamWaitEvent(handle, event, 0), "ordering two streams")
    finally:
        cuda.cuEventDestroy(event)  # The driver keeps it for as long as the wait needs it.
