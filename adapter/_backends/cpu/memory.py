"""Host memory. Freed blocks are kept: the page faults of a fresh one cost more than most ops."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable

import numpy as np

from ..._core.block_cache import BlockCache
from ..._core.device import CPU
from ..._core.layout import next_power_of_two, round_up
from ..._core.storage import MemoryKind, Storage

# An aligned address, and the array that owns it.
Block = tuple[int, object]
SMALL_BYTES = 64 << 10
_SMALL_BLOCKS_PER_SIZE = 32

large_blocks: BlockCache[Block] = BlockCache(release=lambda block: None)
# A full deque drops its oldest block, so these need no lock and no count: 4 MiB in all.
_small_blocks: dict[int, deque[Block]] = {
    1 << bits: deque(maxlen=_SMALL_BLOCKS_PER_SIZE) for bits in range(SMALL_BYTES.bit_length())
}
_new = object.__new__


class ImportedStorage(Storage):
    def __init__(self, address: int, nbytes: int, owner: object, kind: MemoryKind) -> None:
        self._address, self.nbytes, self._owner, self._kind = address, nbytes, owner, kind


class _OwnStorage(Storage):
    _block: Block
    _give_back: Callable[[Block], None]

    def __del__(self) -> None:
        self._give_back(self._block)


def allocator(nbytes: int) -> Callable[[], Storage]:
    if nbytes <= SMALL_BYTES:
        return _small_allocator(nbytes)
    # Eight sizes to each doubling: a tensor that grows a little finds its last block again.
    size = round_up(nbytes, next_power_of_two(nbytes) // 16)
    take, give_back = (
        functools.partial(large_blocks.take, size),
        functools.partial(large_blocks.give, size),
    )

    def allocate() -> Storage:
        block = take() or _fresh_block(size)
        storage = _new(_OwnStorage)
        storage._address, storage.nbytes = block[0], nbytes
        storage._block, storage._give_back = block, give_back
        return storage

    return allocate


def _small_allocator(nbytes: int) -> Callable[[], Storage]:
    size = next_power_of_two(max(nbytes, CPU._max_alignment))
    free = _small_blocks[size]
    take, give_back = free.pop, free.append

    def allocate() -> Storage:
        try:
            block = take()
        except IndexError:
            block = _fresh_block(size)
        storage = _new(_OwnStorage)
        storage._address, storage.nbytes = block[0], nbytes
        storage._block, storage._give_back = block, give_back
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
