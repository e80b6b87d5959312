"""Host memory. Freed blocks are kept: the page faults of a fresh one cost more than most ops."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable

import numpy as np

from ..._core.block_cache import BlockCache
from ..._core.device import CPU
from ..._core.layout import next_power_of_two, round_up
from ..._core.storage import Storage

# An aligned address, and the array that owns it.
Block = tuple[int, object]
SMALL_BYTES = 64 << 10
_SMALL_BLOCKS_PER_SIZE = 32

large_blocks: BlockCache[Block] = BlockCache(release=lambda block: None)


class ImportedStorage(Storage):
    __slots__ = ("_owner",)

    def __init__(self, address: int, owner: object) -> None:
        self.address = address
        self._owner = owner


class _OwnStorage(Storage):
    __slots__ = ("block", "give_back")

    block: Block
    give_back: Callable[[Block], None]

    def __del__(self) -> None:
        self.give_back(self.block)


def allocator(nbytes: int) -> Callable[[], Storage]:
    if nbytes <= SMALL_BYTES:
        return _small_allocator(next_power_of_two(max(nbytes, CPU._max_alignment)))
    # Eight sizes to each doubling: a tensor that grows a little finds its last block again.
    size = round_up(nbytes, next_power_of_two(nbytes) // 16)
    take, give_back = (
        functools.partial(large_blocks.take, size),
        functools.partial(large_blocks.give, size),
    )

    def allocate() -> Storage:
        block = take() or _fresh_block(size)
        storage = _OwnStorage()
        storage.address, storage.block, storage.give_back = block[0], block, give_back
        return storage

    return allocate


@functools.cache
def _small_allocator(size: int) -> Callable[[], Storage]:
    # A full deque drops its oldest block, so this needs no lock and no count: 4 MiB in all.
    free: deque[Block] = deque(maxlen=_SMALL_BLOCKS_PER_SIZE)
    take, give_back = free.pop, free.append

    def allocate() -> Storage:
        try:
            block = take()
        except IndexError:
            block = _fresh_block(size)
        storage = _OwnStorage()
        storage.address, storage.block, storage.give_back = block[0], block, give_back
        return storage

    return allocate


def _fresh_block(size: int) -> Block:
    padded = size + CPU._max_alignment
    try:
        array = np.empty(padded, np.uint8)  # NumPy asks for huge pages.
    except MemoryError:
        large_blocks.clear()
        try:
            array = np.empty(padded, np.uint8)
        except MemoryError:
            raise MemoryError(f"cannot allocate {size:,} bytes on cpu") from None
    return round_up(array.ctypes.data, CPU._max_alignment), array
