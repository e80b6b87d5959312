"""Page-locked host memory, which any GPU can copy while the host goes on.

Locking pages is slow and unlocking them waits for the GPU, so freed blocks are kept. A block is
freed only after its copies, since they hold its storage.
"""

from __future__ import annotations

from collections import deque

from ..._core.block_cache import BlockCache
from ..._core.host_memory import block_size
from ..._core.storage import MemoryKind, Storage
from .driver import OUT_OF_MEMORY, check, cuda

_surplus: deque[int] = deque()
cache: BlockCache[int] = BlockCache(_surplus.append)


class _PinnedStorage(Storage):
    _kind = MemoryKind.PINNED
    _size = 0
    _cache = cache

    def __init__(self, address: int, nbytes: int) -> None:
        self._address, self.nbytes = address, nbytes
        self._size = block_size(nbytes)

    def __del__(self) -> None:
        if self._size:
            self._cache.give(self._size, self._address)


def allocate(nbytes: int) -> Storage:
    """This and the functions below need a GPU to be current."""
    size = block_size(nbytes)
    return _PinnedStorage(cache.take(size) or _fresh_block(size), nbytes)


def free_surplus() -> None:
    while _surplus:
        check(cuda.cuMemFreeHost(_surplus.popleft()), "freeing pinned memory")


def empty_cache() -> None:
    cache.clear()
    free_surplus()


def _fresh_block(size: int) -> int:
    free_surplus()
    outcome = cuda.cuMemHostAlloc(size, cuda.CU_MEMHOSTALLOC_PORTABLE)
    if outcome[0] == OUT_OF_MEMORY:
        empty_cache()
        outcome = cuda.cuMemHostAlloc(size, cuda.CU_MEMHOSTALLOC_PORTABLE)
    if outcome[0] == OUT_OF_MEMORY:
        raise MemoryError(f"cannot pin {size:,} bytes of host memory")
    return int(check(outcome, f"pinning {size:,} bytes"))
