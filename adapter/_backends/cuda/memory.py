"""Device memory: a stream-ordered pool of our own, a bounded cache above it, and imported memory.

A finalizer may run on any thread, in the middle of anything, so it never calls the driver. It
leaves the memory in a queue, which the next op or `synchronize` on that GPU empties.
"""

from __future__ import annotations

import weakref
from collections import deque
from typing import Any

from ..._core.block_cache import BlockCache
from ..._core.dlpack.structs import LEGACY_DEFAULT_STREAM
from ..._core.queue import Mark, Queue
from ..._core.storage import Reserve, Storage
from ..._core.usage import Usage
from .driver import OUT_OF_MEMORY, check, cuda
from .events import ForeignStreams
from .gpu import Gpu
from .queue import CudaQueue

_HELD_WITHOUT_WAITING = 2
# An address, its size, and the stream on which it is free.
_Block = tuple[int, int, CudaQueue]
# An address, its size, its owner if it was imported, and who has used it.
_Retired = tuple[int, int, object, Usage]


class CudaStorage(Storage):
    """`nbytes` from the pool, or else of the memory of an `owner`."""

    _usage: Usage

    def __init__(
        self, memory: Memory, address: int, nbytes: int, queue: Queue, owner: object = None
    ) -> None:
        self._address, self.nbytes, self.device = address, nbytes, queue.device
        self._memory, self._owner, self._usage = memory, owner, Usage((queue,))

    def __del__(self) -> None:
        usage: Usage | None = self._usage
        if usage is None:  # Ctrl-C came before it was whole.
            return
        # A borrower's work is unseen even on a stream that we know, so that is never known idle.
        is_done = not usage.borrowers and all(user.is_known_idle() for user in usage.users())
        if self._owner is None or not is_done:
            self._memory.retired.append((self._address, self.nbytes, self._owner, usage))


class Memory:
    """Its methods need QUEUE_LOCK, and the GPU to be current."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.foreign_streams = ForeignStreams(gpu)
        self.cache: BlockCache[_Block] = BlockCache(self._free)
        self.reserve = Reserve()
        self.retired: deque[_Retired] = deque()
        # What keeps others' memory alive, each behind the marks that end our use of it.
        self._held: deque[tuple[list[Mark], object, int]] = deque()
        self._held_bytes = 0
        # How much memory may sit unused in the pool, and how much imported memory may be held.
        self.slack = gpu.memory_bytes // 16
        self._threshold = 0
        self._pool = self._create_pool()
        self.default_queue = CudaQueue(self, cuda.CUstream(LEGACY_DEFAULT_STREAM))
        self.queues: weakref.WeakSet[Queue] = weakref.WeakSet([self.default_queue])

    def _create_pool(self) -> Any:
        properties = cuda.CUmemPoolProps()
        properties.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.gpu.index
        return check(cuda.cuMemPoolCreate(properties), "creating a memory pool")

    def queue_of(self, handle: int) -> Queue | None:
        if handle == LEGACY_DEFAULT_STREAM:
            return self.default_queue
        return next((q for q in self.queues if not q.is_closed and q.native_handle == handle), None)

    def allocate(self, nbytes: int, queue: CudaQueue) -> CudaStorage:
        block = self.cache.take(nbytes, queue) if nbytes else (0, 0, queue)
        return CudaStorage(
            self, block[0] if block else self._from_pool(nbytes, queue), nbytes, queue
        )

    def hold(self, marks: list[Mark], owner: object, nbytes: int) -> None:
        """Keep an object alive until the marks have been reached."""
        self._held.append((marks, owner, nbytes))
        self._held_bytes += nbytes

    def awaited_marks(self) -> list[Mark]:
        return [mark for marks, _, _ in self._held for mark in marks]

    def collect(self) -> None:
        """Take back what finalizers have left, behind all the work that uses it."""
        if self.retired:
            self._take_back()
        while self._held:
            marks, _, nbytes = self._held[0]
            # A host that ran far ahead of the GPU would pin down ever more imported memory.
            if self._held_bytes > self.slack and len(self._held) > _HELD_WITHOUT_WAITING:
                for mark in marks:
                    mark.wait()
            elif not all(mark.is_reached() for mark in marks):
                break
            marks.clear()
            self._held_bytes -= nbytes
            self._held.popleft()
        while self.gpu.chores:
            self.gpu.chores.popleft()()

    def _take_back(self) -> None:
        imported: list[_Retired] = []
        try:
            while self.retired:
                address, nbytes, owner, usage = self.retired[0]
                if owner is None and nbytes:
                    home = usage.writers[0].heir
                    assert isinstance(home, CudaQueue)
                    for user in usage.users():
                        if user is not home:
                            home.follow(user.mark())
                    self.retired.popleft()
                    self.cache.give(nbytes, (address, nbytes, home), home)
                    continue
                if owner is not None:
                    # The usage stays too, since the same memory may be imported again meanwhile.
                    imported.append(self.retired[0])
                self.retired.popleft()
            if imported:
                users = {user for *_, usage in imported for user in usage.users()}
                nbytes = sum([entry[1] for entry in imported])
                self.hold([user.mark() for user in users], imported, nbytes)
        except BaseException:
            self.retired.extend(imported)  # Their owners must not go before the work on them.
            raise

    def empty_cache(self) -> None:
        """Wait for the GPU, and give all unused memory back to the driver."""
        for _ in range(2):  # The first wait lets held memory go, and the second ends the frees.
            self.collect()
            self.cache.clear()
            for queue in list(self.queues):
                queue.mark().wait()
            for mark in self.awaited_marks():
                mark.wait()
        self.collect()
        check(cuda.cuMemPoolTrimTo(self._pool, 0), "shrinking the memory pool")

    def _from_pool(self, nbytes: int, queue: CudaQueue) -> int:
        outcome = cuda.cuMemAllocFromPoolAsync(nbytes, self._pool, queue.handle)
        if outcome[0] == OUT_OF_MEMORY:
            self.empty_cache()
            outcome = cuda.cuMemAllocFromPoolAsync(nbytes, self._pool, queue.handle)
        if outcome[0] == OUT_OF_MEMORY:
            raise MemoryError(f"cannot allocate {nbytes:,} bytes on {self.gpu.device}")
        address = int(check(outcome, f"allocating {nbytes:,} bytes"))
        self._count(nbytes)
        return address

    def _free(self, block: _Block) -> None:
        address, nbytes, queue = block
        check(cuda.cuMemFreeAsync(address, queue.handle), "freeing memory")
        self._count(-nbytes)

    def _count(self, change: int) -> None:
        """At each wait the pool shrinks to a threshold that includes the memory in use.

        Too low a one maps the same memory again and again, and too high a one starves other
        libraries, so it follows our use.
        """
        self.reserve.change(change)
        if not self.slack // 2 <= self._threshold - self.reserve.bytes <= 2 * self.slack:
            self._threshold = self.reserve.bytes + self.slack
            attribute = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            outcome = cuda.cuMemPoolSetAttribute(
                self._pool, attribute, cuda.cuuint64_t(self._threshold)
            )
            check(outcome, "configuring the memory pool")
