"""Queues of work, which users know as streams, and the order in which they may touch storage."""

from __future__ import annotations

import abc
import contextlib
import time
from collections.abc import Callable

from . import host_memory
from .device import CPU, Device
from .locks import QUEUE_LOCK
from .storage import Storage
from .usage import Usage, usage_of

_NO_LOCK = contextlib.nullcontext()


class Mark:
    """A point in a queue's work. This one has been reached already."""

    def __init__(self) -> None:
        self.seconds = time.perf_counter()

    def is_reached(self) -> bool:
        return True

    def wait(self) -> None:
        """Block until it is reached."""

    def milliseconds_to(self, end: Mark) -> float:
        return 1000 * (end.seconds - self.seconds)


class User(abc.ABC):
    """Work that a queue can be made to wait for."""

    def is_known_idle(self) -> bool:
        """True only if it has no work left. Finalizers may call it."""
        return False

    @abc.abstractmethod
    def mark(self, timed: bool = False) -> Mark:
        """The end of the work queued so far."""

    def suspects(self) -> tuple[Queue, ...]:
        """The queues whose unreported failure would spoil this one's results."""
        return ()


class Queue(User):
    """Work that runs in order.

    An op, `with queue.turn(), queue`, allocates, declares its storages and launches.
    A mark is made only when storage passes from one queue to another.
    """

    # Whether its work may hold a failure that nobody has been told of.
    may_fail = False

    def __init__(self, device: Device) -> None:
        self.device = device
        self.is_closed = False
        self._upstream: tuple[Queue, ...] = ()

    def turn(self) -> contextlib.AbstractContextManager[object]:
        """What to hold while inside it. Any waiting comes first, so that it is outside the lock."""
        return QUEUE_LOCK

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass

    @abc.abstractmethod
    def allocate(self, nbytes: int) -> Storage: ...

    @abc.abstractmethod
    def launch(self, run: Callable[..., object], *operands: float) -> None: ...

    @abc.abstractmethod
    def follow(self, mark: Mark) -> None:
        """Put later work behind the mark."""

    @abc.abstractmethod
    def is_idle(self) -> bool: ...

    def wait(self) -> None:
        """Block until the work so far has run."""
        self.mark().wait()

    @property
    def heir(self) -> Queue:
        """The queue that stands for this one's work, which is another once it has closed."""
        return self

    @property
    def native_handle(self) -> int:
        return 0

    def close(self) -> None:
        """Take no more work, and go away once the rest has run. Finalizers may call it."""

    def release(self) -> None:
        """Close it, and have no more use for its native handle."""
        self.close()

    def raise_failure(self) -> None:
        """Raise, once, the first error that its work has deferred."""

    def wait_for(self, other: User) -> None:
        self.follow(other.mark())
        self.depend_on(other)

    def depend_on(self, other: User) -> None:
        if suspects := other.suspects():
            self._upstream = tuple({*self.suspects(), *suspects} - {self})

    def suspects(self) -> tuple[Queue, ...]:
        return tuple([queue for queue in (*self._upstream, self) if queue.may_fail])

    def synchronize(self) -> None:
        """Block until the work so far has run, then raise any error that has spoilt it."""
        self.wait()
        for queue in self.suspects():
            queue.raise_failure()
        with QUEUE_LOCK:
            self._upstream = tuple([queue for queue in self._upstream if queue.may_fail])

    def before_read(self, storage: Storage) -> None:
        usage = usage_of(storage)
        if self not in usage.current:
            for writer in usage.writers:
                if writer is not self:
                    self.wait_for(writer)
            self._note_read(usage)

    def before_write(self, storage: Storage, is_scratch: bool = False) -> None:
        """Only a writer's failure can spoil the storage, and not even that if it is scratch."""
        for usage in usage_of(storage).with_aliases():
            for user in usage.users():
                if user is not self:
                    self.follow(user.mark())
                    if not is_scratch and user in usage.writers:
                        self.depend_on(user)
            self._note_write(usage)

    def _note_read(self, usage: Usage) -> None:
        usage.current = (*[queue for queue in usage.current if not queue.is_closed], self)
        usage.readers = tuple({self, *[queue.heir for queue in usage.readers]})

    def _note_write(self, usage: Usage) -> None:
        usage.writers = usage.current = (self,)
        usage.readers = ()
        usage.writes += 1

    def lend(self, storage: Storage, consumer_stream: int | None) -> None:
        """Make storage of this device safe for a DLPack consumer to read and write."""
        if consumer_stream not in (None, -1):
            raise ValueError(f"stream must be None for a CPU tensor; got {consumer_stream!r}")
        HOST.before_write(storage)


class HostQueue(Queue):
    """The CPU's default stream: the calling thread, which waits instead of queueing."""

    def turn(self) -> contextlib.AbstractContextManager[object]:
        return _NO_LOCK

    def is_idle(self) -> bool:
        return True

    def allocate(self, nbytes: int) -> Storage:
        return host_memory.allocator(nbytes)()

    def launch(self, run: Callable[..., object], *operands: float) -> None:
        run(*operands)

    def mark(self, timed: bool = False) -> Mark:
        return Mark()

    def follow(self, mark: Mark) -> None:
        mark.wait()

    def depend_on(self, other: User) -> None:
        for queue in other.suspects():
            queue.raise_failure()

    # These two wait outside the lock, so they note nothing if the usage has changed meanwhile.
    def before_read(self, storage: Storage) -> None:
        if storage._usage is None and not storage._shared:
            return
        with QUEUE_LOCK:
            usage = usage_of(storage)
            writers, writes = usage.writers, usage.writes
            if not writers or self in usage.current:
                return
        for writer in writers:
            writer.synchronize()
        with QUEUE_LOCK:
            if usage.writes == writes:
                usage.current += (self,)

    def before_write(self, storage: Storage, is_scratch: bool = False) -> None:
        if storage._usage is None and not storage._shared:
            return
        with QUEUE_LOCK:
            usages = usage_of(storage).with_aliases()
            seen = [(usage, usage.writes, usage.writers, usage.readers) for usage in usages]
        for usage, writes, writers, readers in seen:
            for queue in {*writers, *readers}:
                if queue in writers and not is_scratch:
                    queue.synchronize()
                else:
                    queue.wait()
            with QUEUE_LOCK:
                if usage.writes == writes and usage.readers == readers:
                    usage.writers = usage.readers = usage.current = ()


HOST: Queue = HostQueue(CPU)
