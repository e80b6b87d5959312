"""A CUDA stream, and its ordering against other streams."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._core.dlpack.structs import LEGACY_DEFAULT_STREAM
from ..._core.locks import QUEUE_LOCK
from ..._core.queue import Mark, Queue, User
from ..._core.storage import Storage
from ..._core.usage import usage_of
from . import pinned
from .driver import NOT_READY, check, cuda
from .events import CudaEvent
from .faults import FaultRecord

if TYPE_CHECKING:
    from .memory import Memory

_NO_ORDERING = -1


class CudaQueue(Queue):
    """The default stream, one of ours, or one that is another library's and lives with `owner`."""

    def __init__(self, memory: Memory, handle: Any, owner: object = None) -> None:
        super().__init__(memory.gpu.device)
        self.gpu = memory.gpu
        self.handle = handle
        self._memory = memory
        self._owner = owner
        self._heir = self
        self._pushed: list[bool] = []
        self._entries = self._entries_finished = 0
        with self.turn(), self:
            self.faults: FaultRecord = FaultRecord(self.allocate(FaultRecord.BYTES), handle)

    def __enter__(self) -> None:
        if self.is_closed:
            raise RuntimeError("the stream of this placement has been released")
        self._pushed.append(self.gpu.enter())
        try:
            self._memory.collect()
        except BaseException:
            self.__exit__()
            raise
        self._entries += 1

    def __exit__(self, *exception: object) -> None:
        if self._pushed.pop():
            self.gpu.leave()

    def allocate(self, nbytes: int) -> Storage:
        return self._memory.allocate(nbytes, self)

    def launch(self, run: Callable[..., object], *operands: float) -> None:
        run(self, *operands)

    @property
    def native_handle(self) -> int:
        return int(self.handle)

    @property
    def heir(self) -> CudaQueue:
        return self._heir

    def is_known_idle(self) -> bool:
        return self._entries == self._entries_finished

    def is_idle(self) -> bool:
        with QUEUE_LOCK, self.gpu.current():
            outcome = cuda.cuStreamQuery(self.handle)
        if outcome[0] == NOT_READY:
            return False
        check(outcome, "earlier work on the GPU")
        return True

    def mark(self, timed: bool = False) -> CudaEvent:
        with QUEUE_LOCK, self.gpu.current():
            return CudaEvent(self.gpu, timed).record(self.handle)

    def follow(self, mark: Mark) -> None:
        if isinstance(mark, CudaEvent):
            mark.precede(self.handle)
        else:
            mark.wait()

    def wait(self) -> None:
        """Block until the work so far has run, and take back the memory that waited for it."""
        with QUEUE_LOCK, self.gpu.current():
            self._memory.collect()
            entries, end = self._entries, self.mark()
        end.wait()
        del end
        with QUEUE_LOCK, self.gpu.current():
            self._entries_finished = max(self._entries_finished, entries)
            self._memory.collect()
            pinned.free_surplus()  # It blocks, which costs least just now.

    def raise_failure(self) -> None:
        self.wait()
        with QUEUE_LOCK, self.gpu.current():
            if self.may_fail:
                self.faults.raise_any(self.handle)
                self.may_fail = False

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self.gpu.chores.append(self._hand_over_to_default)

    def release(self) -> None:
        self.close()
        with QUEUE_LOCK, self.gpu.current():
            self._memory.collect()

    def _hand_over_to_default(self) -> None:
        """Storages still name this queue, so from now on it is another name for the default one."""
        default = self._memory.default_queue
        default.wait_for(self)
        handle, self.handle, self._heir = self.handle, default.handle, default
        self._memory.cache.clear()
        if self._owner is None:
            check(cuda.cuStreamDestroy(handle), "destroying a stream")
        self._owner = None

    def lend(self, storage: Storage, consumer_stream: int | None) -> None:
        if consumer_stream is None:
            consumer_stream = LEGACY_DEFAULT_STREAM
        if not isinstance(consumer_stream, int) or consumer_stream < -1 or consumer_stream == 0:
            raise ValueError(
                "stream must be None or 1 (the default stream), 2 (the per-thread stream), "
                f"-1 (no ordering) or a stream's handle; got {consumer_stream!r}"
            )
        memory = self._memory
        with QUEUE_LOCK, self.gpu.current():
            usage = usage_of(storage)
            # The consumer may write, so it follows the readers too.
            users = {q for alias in usage.with_aliases() for q in alias.writers + alias.readers}
            for user in users if consumer_stream != _NO_ORDERING else ():
                assert isinstance(user, CudaQueue)
                if user.gpu is not self.gpu or user.native_handle != consumer_stream:
                    user.mark().precede(cuda.CUstream(consumer_stream))
            borrower: User = memory.queue_of(consumer_stream) or memory.foreign_streams
            if borrower not in usage.borrowers:
                usage.borrowers += (borrower,)
