"""Streams that callers lend us for one call at a time, and which they may be capturing.

Such a stream may be destroyed between calls, so nothing uses its handle later. While it is being
captured, launches are all that it gets: no allocation, no event and no wait.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import warnings
from collections.abc import Iterator

from ..._core.callers import Allocator, CallerStorage
from ..._core.dlpack.structs import LEGACY_DEFAULT_STREAM
from ..._core.locks import QUEUE_LOCK
from ..._core.queue import Queue
from ..._core.storage import Storage
from ..._core.usage import usage_of
from . import pinned
from .driver import check, cuda
from .faults import FaultRecord, Record, error_of
from .memory import Memory
from .queue import CudaQueue

_PER_THREAD_STREAM = 2
_MAX_STREAMS = 256
# A caller's graph may be replayed for as long as the process lives.
_captured_tables: set[Storage] = set()


@contextlib.contextmanager
def despite_capture() -> Iterator[None]:
    """A scope for planning, whose driver calls a capture would otherwise forbid in this thread."""
    relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    mode = check(cuda.cuThreadExchangeStreamCaptureMode(relaxed), "planning")
    try:
        yield
    finally:
        cuda.cuThreadExchangeStreamCaptureMode(mode)


class CallerFaults(FaultRecord):
    """One GPU's record for all its callers. They never wait through us, so it lies in host memory,
    where each call can look without a word to the driver, and where a replayed graph reports too.
    """

    def __init__(self, memory: Memory) -> None:
        self._streams = memory.foreign_streams
        with QUEUE_LOCK, memory.gpu.current():
            self._storage = pinned.allocate(self.BYTES)
        self.address = self._storage._address
        self.record = Record.from_address(self.address)
        ctypes.memset(self.address, 0, self.BYTES)
        atexit.register(self._warn_if_unread)

    def raise_any(self, stream: object = None) -> None:
        if self.record[0]:
            self._wait()  # A kernel writes the site first, and the rest after it.
            with QUEUE_LOCK:
                found, self.record[:] = self.record[:], [0] * len(self.record)
            if found[0]:
                raise error_of(*found)

    def wait_and_raise(self) -> None:
        self._wait()
        self.raise_any()

    def _wait(self) -> None:
        self._streams.mark().wait()

    def _warn_if_unread(self) -> None:
        if self.record[0]:
            message = f"a GPU kernel's error was never read: {error_of(*self.record)}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)


class CallerQueue(CudaQueue):
    def __init__(
        self, memory: Memory, faults: CallerFaults, handle: int, allocator: Allocator
    ) -> None:
        Queue.__init__(self, memory.gpu.device)
        self.gpu, self.faults, self.handle = memory.gpu, faults, cuda.CUstream(handle)
        self._memory, self._allocator, self._record = memory, allocator, faults.record
        self._heir = self
        self._pushed = []
        # The queues that must follow this call's work, since they look after memory that it uses.
        self._followers: list[Queue] = []

    def turn(self) -> contextlib.AbstractContextManager[object]:
        if self._record[0] and not self.is_capturing():
            self.faults.raise_any(self.handle)
        return QUEUE_LOCK

    def __enter__(self) -> None:
        self._pushed.append(self.gpu.enter())

    def __exit__(self, *exception: object) -> None:
        try:
            while self._followers:
                follower = self._followers.pop()
                with _context_of(follower):
                    follower.wait_for(self)
        finally:
            super().__exit__()

    def is_capturing(self) -> bool:
        if self.native_handle == LEGACY_DEFAULT_STREAM:
            return False
        with self.gpu.current():
            return bool(check(cuda.cuStreamIsCapturing(self.handle), "asking about a capture"))

    def is_known_idle(self) -> bool:
        return False

    def allocate(self, nbytes: int) -> CallerStorage:
        return CallerStorage(*self._allocator(nbytes), nbytes, self)

    def wait(self) -> None:
        self.mark().wait()

    def raise_failure(self) -> None:
        self.faults.raise_any(self.handle)

    def before_read(self, storage: Storage) -> None:
        if storage._is_table and storage not in _captured_tables and self.is_capturing():
            _captured_tables.add(storage)
        if self in usage_of(storage).current:
            return
        if isinstance(storage, CallerStorage) or storage.device is not self.device:
            self._use_through_keeper(storage, writes=False)
            return
        usage = usage_of(storage)
        # From now on, whoever writes or frees it waits for every stream of the GPU.
        if self._memory.foreign_streams not in usage.borrowers:
            usage.borrowers += (self._memory.foreign_streams,)
        if not self.is_capturing():
            for writer in usage.writers:
                self.wait_for(writer)
            if self.native_handle != _PER_THREAD_STREAM:
                usage.current = (*[queue for queue in usage.current if not queue.is_closed], self)

    def before_write(self, storage: Storage, is_scratch: bool = False) -> None:
        self._use_through_keeper(storage, writes=True)

    def _use_through_keeper(self, storage: Storage, writes: bool) -> None:
        """Order the work as if it ran on the stream that will still be there after the call."""
        is_callers = isinstance(storage, CallerStorage)
        keeper = storage.queue if isinstance(storage, CallerStorage) else self._memory.default_queue
        is_this_stream = (keeper.device, keeper.native_handle) == (self.device, self.native_handle)
        if (is_callers and is_this_stream) or self.is_capturing():
            return
        with keeper.turn(), keeper:
            (keeper.before_write if writes else keeper.before_read)(storage)
        self.wait_for(keeper)
        self._followers.append(keeper)


def _context_of(queue: Queue) -> contextlib.AbstractContextManager[None]:
    return queue.gpu.current() if isinstance(queue, CudaQueue) else contextlib.nullcontext()


class CallerQueues(dict[int, CallerQueue]):
    """One library's streams on one GPU, by handle."""

    def __init__(self, memory: Memory, faults: CallerFaults, allocator: Allocator) -> None:
        self._make = functools.partial(CallerQueue, memory, faults, allocator=allocator)

    def __missing__(self, handle: int) -> CallerQueue:
        while len(self) >= _MAX_STREAMS:
            self.popitem()[1].is_closed = True
        return self.setdefault(handle, self._make(handle or LEGACY_DEFAULT_STREAM))
