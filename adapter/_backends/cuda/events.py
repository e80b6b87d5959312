"""CUDA events, and the work of other libraries' streams."""

from __future__ import annotations

from typing import Any

from ..._core.locks import QUEUE_LOCK
from ..._core.queue import Mark, User
from .driver import NOT_READY, check, cuda, driver_version
from .gpu import Gpu


class CudaEvent(Mark):
    """A new event, which counts as reached until it is recorded. The GPU must be current."""

    handle: Any = None

    def __init__(self, gpu: Gpu, timed: bool = False) -> None:
        self._gpu = gpu
        flags = 0 if timed else cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self.handle = check(cuda.cuEventCreate(flags), "creating an event")

    def record(self, stream: Any) -> CudaEvent:
        check(cuda.cuEventRecord(self.handle, stream), "recording an event")
        return self

    def precede(self, stream: Any) -> None:
        """Put a stream's later work behind it."""
        check(cuda.cuStreamWaitEvent(stream, self.handle, 0), "ordering two streams")

    def is_reached(self) -> bool:
        with self._gpu.current():
            outcome = cuda.cuEventQuery(self.handle)
        if outcome[0] == NOT_READY:
            return False
        check(outcome, "earlier work on the GPU")
        return True

    def wait(self) -> None:
        with self._gpu.current():
            check(cuda.cuEventSynchronize(self.handle), "earlier work on the GPU")

    def milliseconds_to(self, end: Mark) -> float:
        assert isinstance(end, CudaEvent)
        with self._gpu.current():
            return float(check(cuda.cuEventElapsedTime(self.handle, end.handle), "timing events"))

    def __del__(self) -> None:
        if self.handle is not None:  # The driver keeps it for as long as a wait needs it.
            self._gpu.destroy_later("cuEventDestroy", self.handle)


class ForeignStreams(User):
    """Stands for any stream of another library on this GPU.

    A consumer's handle may be destroyed at any time after the hand-over, so it is never used again.
    Waiting for such a stream means waiting for all the work in the context.
    """

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._records_contexts = driver_version() >= (12, 5)

    def mark(self, timed: bool = False) -> Mark:
        # Either call would break a capture in any thread, and ours hold the lock.
        with QUEUE_LOCK, self.gpu.current():
            event = CudaEvent(self.gpu)
            if self._records_contexts:
                check(cuda.cuCtxRecordEvent(self.gpu.context, event.handle), "recording an event")
            else:
                check(cuda.cuCtxSynchronize(), "earlier work on the GPU")
        return event
