"""Device memory: a stream-ordered pool of our own, a bounded cache above it, and imported memory.

A finalizer may run on any thread, in the middle of anything, so it never calls the driver. It
leaves the memory in a queue, which the next op or `synchronize` on that GPU empties.
"""

from __future__ import annotations

from collections import deque
from typing import Any

from ..._core.block_cache import BlockCache
from ..._core.device import Device
from ..._core.dlpack.structs import LEGACY_DEFAULT_STREAM
from ..._core.storage import QueuedStorage, User
from .driver import NOT_READY, OUT_OF_MEMORY, check, cuda
from .stream import CudaStream, ForeignStreams, queue_behind

_NO_ORDERING = -1
_HELD_WITHOUT_WAITING = 2


class CudaStorage(QueuedStorage):
    """`nbytes` from the pool, or else of the memory of an `owner`."""

    def __init__(self, memory: Memory, address: int, nbytes: int, owner: object) -> None:
        self._address, self.device = address, Device(f"cuda:{memory.stream.gpu.index}")
        self.writer, self.readers, self.borrowers = memory.stream, (), ()
        self._memory, self.nbytes, self._owner = memory, nbytes, owner

    def hand_over(self, consumer_stream: int | None) -> None:
        if consumer_stream is None:
            consumer_stream = LEGACY_DEFAULT_STREAM
        if not isinstance(consumer_stream, int) or consumer_stream < -1 or consumer_stream == 0:
            raise ValueError(
                "stream must be None or 1 (the default stream), 2 (the per-thread stream), "
                f"-1 (no ordering) or a stream's handle; got {consumer_stream!r}"
            )
        stream = self._memory.stream
        with stream:
            # The consumer may write, so it follows the readers too.
            if consumer_stream != _NO_ORDERING:
                for user in {self.writer, *self.readers}:
                    if user is not stream or consumer_stream != LEGACY_DEFAULT_STREAM:
                        queue_behind(cuda.CUstream(consumer_stream), user)
            if consumer_stream != LEGACY_DEFAULT_STREAM:
                self.borrowers = (self._memory.foreign_streams,)

    def __del__(self) -> None:
        stream = self._memory.stream
        others = self.readers or self.borrowers or self.writer is not stream
        if self._owner is None or others or not stream.is_known_idle:
            users = self.users() if others else ()
            self._memory.retired.append((self._address, self.nbytes, self._owner, users))


class Memory:
    """All methods but `adopt` need the stream to have been entered."""

    def __init__(self, stream: CudaStream) -> None:
        self.stream = stream
        self.foreign_streams = ForeignStreams(stream.gpu)
        self.cache: BlockCache[tuple[int, int]] = BlockCache(self._free)
        self.retired: deque[tuple[int, int, object, tuple[User, ...]]] = deque()
        # Owners of imported memory, each behind the event that ends our use of it.
        self._held: deque[tuple[Any, list[object], int]] = deque()
        self._held_bytes = 0
        # How much memory may sit unused in the pool, and how much imported memory may be held.
        self.slack = stream.gpu.memory_bytes // 16
        self._taken = self._threshold = 0
        self._pool = self._create_pool()

    def _create_pool(self) -> Any:
        gpu = self.stream.gpu
        properties = cuda.CUmemPoolProps()
        properties.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = gpu.index
        return check(cuda.cuMemPoolCreate(properties), "creating a memory pool")

    def allocate(self, nbytes: int) -> CudaStorage:
        address, _ = (self.cache.take(nbytes) or self._from_pool(nbytes)) if nbytes else (0, 0)
        return CudaStorage(self, address, nbytes, None)

    def adopt(self, address: int, nbytes: int, owner: object) -> CudaStorage:
        return CudaStorage(self, address, nbytes, owner)

    def collect(self) -> None:
        """Take back what finalizers have left, behind all the work that uses it."""
        owners, owners_bytes = [], 0
        while self.retired:
            address, nbytes, owner, users = self.retired.popleft()
            for user in users:
                if user is not self.stream:
                    self.stream.wait_for(user)
            if owner is not None:
                owners.append(owner)
                owners_bytes += nbytes
            elif nbytes:
                self.cache.give(nbytes, (address, nbytes))
        if owners:
            self._held.append((self.stream.record(), owners, owners_bytes))
            self._held_bytes += owners_bytes
        while self._held:
            event, _, nbytes = self._held[0]
            # A host that ran far ahead of the GPU would pin down ever more imported memory.
            if self._held_bytes > self.slack and len(self._held) > _HELD_WITHOUT_WAITING:
                check(cuda.cuEventSynchronize(event), "earlier work on the GPU")
            elif cuda.cuEventQuery(event)[0] == NOT_READY:
                break
            cuda.cuEventDestroy(event)
            self._held_bytes -= nbytes
            self._held.popleft()

    def _from_pool(self, nbytes: int) -> tuple[int, int]:
        outcome = cuda.cuMemAllocFromPoolAsync(nbytes, self._pool, self.stream.handle)
        if outcome[0] == OUT_OF_MEMORY:
            self.collect()
            self.cache.clear()
            self.stream.wait()
            self.collect()
            outcome = cuda.cuMemAllocFromPoolAsync(nbytes, self._pool, self.stream.handle)
        if outcome[0] == OUT_OF_MEMORY:
            raise MemoryError(f"cannot allocate {nbytes:,} bytes on cuda:{self.stream.gpu.index}")
        address = int(check(outcome, f"allocating {nbytes:,} bytes"))
        self._count(nbytes)
        return address, nbytes

    def _free(self, block: tuple[int, int]) -> None:
        address, nbytes = block
        check(cuda.cuMemFreeAsync(address, self.stream.handle), "freeing memory")
        self._count(-nbytes)

    def _count(self, change: int) -> None:
        """At each wait the pool shrinks to a threshold that includes the memory in use.

        Too low a one maps the same memory again and again, and too high a one starves other
        libraries, so it follows our use.
        """
        self._taken += change
        if not self.slack // 2 <= self._threshold - self._taken <= 2 * self.slack:
            self._threshold = self._taken + self.slack
            attribute = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            outcome = cuda.cuMemPoolSetAttribute(
                self._pool, attribute, cuda.cuuint64_t(self._threshold)
            )
            check(outcome, "configuring the memory pool")
