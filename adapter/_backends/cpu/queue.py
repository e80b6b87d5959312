"""A CPU stream: the same launches, run in order by a thread of its own."""

from __future__ import annotations

import atexit
import contextlib
import os
import queue
import threading
import time
import warnings
import weakref
from collections.abc import Callable

from ..._core import host_memory
from ..._core.device import CPU
from ..._core.locks import QUEUE_LOCK
from ..._core.queue import HOST, Mark, Queue
from ..._core.scopes import detours
from ..._core.storage import Storage
from ..._core.usage import Usage

# Queued ops hold their memory, so a caller that is this far ahead waits.
MAX_QUEUED_OPS = 4096
MAX_QUEUED_BYTES = 1 << 30


class _Task:
    """One op: its launches, the storages that they use, and how many bytes it allocated."""

    __slots__ = ("held", "launches", "nbytes")

    def __init__(self, *launches: Callable[[], object]) -> None:
        self.launches: list[tuple[Callable[..., object], tuple[float, ...]]]
        self.launches = [(run, ()) for run in launches]
        self.held: list[Storage] = []
        self.nbytes = 0


class _Ticket(Mark):
    def __init__(self, owner: WorkerQueue, count: int) -> None:
        self._owner, self._count = owner, count

    def is_reached(self) -> bool:
        return self._owner._finished >= self._count

    def wait(self) -> None:
        self._owner._wait_until(self.is_reached)

    def take_time(self) -> None:
        self.seconds = time.perf_counter()


class WorkerQueue(Queue):
    """While it has work or an unreported failure, it sends every op on a detour to look for it."""

    def __init__(self) -> None:
        super().__init__(CPU)
        self._failure: BaseException | None = None
        self._submitted = self._finished = 0
        self._entered: list[_Task] = []
        self._start_afresh()
        _queues.add(self)

    def _start_afresh(self) -> None:
        self._tasks: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        # A Condition is written in Python, so Ctrl-C could leave its lock held.
        self._lock = threading.Lock()
        self._waiters: list[tuple[Callable[[], bool], threading.Lock]] = []
        self._queued_bytes = 0
        self._thread: threading.Thread | None = None

    def turn(self) -> contextlib.AbstractContextManager[object]:
        self._wait_until(self._has_room)
        return QUEUE_LOCK

    def __enter__(self) -> None:
        if self.is_closed:
            raise RuntimeError("the stream of this placement has been released")
        self._entered += [_Task()]

    def __exit__(self, *exception: object) -> None:
        task = self._entered.pop()
        if task.launches and exception[0] is None:
            self._submit(task)

    def _wait_until(self, holds: Callable[[], bool]) -> None:
        if holds():
            return
        gate = threading.Lock()
        gate.acquire()
        with self._lock:
            if holds():
                return
            self._waiters.append((holds, gate))
        gate.acquire()

    def _has_room(self) -> bool:
        queued = self._submitted - self._finished
        return queued < 2 or (queued < MAX_QUEUED_OPS and self._queued_bytes < MAX_QUEUED_BYTES)

    def allocate(self, nbytes: int) -> Storage:
        storage = host_memory.allocator(nbytes)()
        storage._usage = Usage((self,))
        self._entered[-1].held.append(storage)
        self._entered[-1].nbytes += nbytes
        return storage

    def before_read(self, storage: Storage) -> None:
        super().before_read(storage)
        self._entered[-1].held.append(storage)

    def before_write(self, storage: Storage, is_scratch: bool = False) -> None:
        super().before_write(storage, is_scratch)
        self._entered[-1].held.append(storage)

    def launch(self, run: Callable[..., object], *operands: float) -> None:
        self._entered[-1].launches.append((run, operands))

    def mark(self, timed: bool = False) -> Mark:
        with QUEUE_LOCK:
            ticket = _Ticket(self, self._submitted + timed)
            if timed:
                self._submit(_Task(ticket.take_time))
        return ticket

    def follow(self, mark: Mark) -> None:
        if not mark.is_reached():
            self._submit(_Task(mark.wait))

    def is_idle(self) -> bool:
        return self._finished == self._submitted

    @property
    def heir(self) -> Queue:
        return HOST if self.is_closed and not self.may_fail else self

    def close(self) -> None:
        self.is_closed = True
        self._tasks.put(None)

    def raise_failure(self) -> None:
        with self._lock:
            failure, self._failure = self._failure, None
            self._update()
        if failure is not None:
            raise failure

    def _update(self) -> None:
        self.may_fail = self._failure is not None or not self.is_idle()
        (detours.add if self.may_fail else detours.discard)(self)

    def _submit(self, task: _Task) -> None:
        with self._lock:
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(
                    target=self._work, name="adapter stream", daemon=True
                )
                self._thread.start()
            self.may_fail = True
            detours.add(self)
            # No call comes between these, so no interrupt can count a task that never runs.
            self._submitted += 1
            self._queued_bytes += task.nbytes
            self._tasks.put(task)

    def _work(self) -> None:
        with self._lock:
            if self._thread is not threading.current_thread():
                return  # Its start was interrupted, and another has taken its place.
        while True:
            task = self._tasks.get()
            failure = _run(task) if task else None
            with self._lock:
                if task:
                    self._failure = self._failure or failure
                    self._finished += 1
                    self._queued_bytes -= task.nbytes
                self._update()
                self._wake_waiters()
                # An op may have been on its way in when the queue closed.
                if self.is_closed and self.is_idle():
                    self._thread = None
                    return

    def _wake_waiters(self) -> None:
        waiters, self._waiters = self._waiters, []
        for holds, gate in waiters:
            if holds():
                gate.release()
            else:
                self._waiters.append((holds, gate))


def _run(task: _Task) -> BaseException | None:
    try:
        for run, operands in task.launches:
            run(*operands)
    except Exception as error:
        return error.with_traceback(None)
    finally:
        task.held.clear()
        task.launches.clear()
    return None


def _finish_all() -> None:
    for worker in list(_queues):
        worker.mark().wait()


def _at_exit() -> None:
    # Python is about to free the memory that the threads work on.
    _finish_all()
    for worker in list(_queues):
        if worker._failure is not None:
            message = f"a CPU stream's error was never read: {worker._failure}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)


def _in_child() -> None:
    for worker in list(_queues):
        worker._start_afresh()
        if not worker.is_idle():
            worker._failure = RuntimeError("work queued during a fork was lost to the child")
            worker._finished = worker._submitted


_queues: weakref.WeakSet[WorkerQueue] = weakref.WeakSet()
atexit.register(_at_exit)
os.register_at_fork(before=_finish_all, after_in_child=_in_child)
