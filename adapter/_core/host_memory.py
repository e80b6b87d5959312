"""Host memory. Freed blocks are kept: the page faults of a fresh one cost more than most ops."""

from __future__ import annotations

import functools
import os
from collections import deque
from collections.abc import Callable

import numpy as np

from .block_cache import BlockCache
from .device import CPU
from .layout import next_power_of_two, round_up
from .storage import MemoryKind, Reserve, Storage

SMALL_BYTES = 64 << 10
_SMALL_BLOCKS_PER_SIZE = 32
_new = object.__new__


class _Block:
    _reserve: Reserve | None = None

    def __init__(self, array: np.ndarray[tuple[int], np.dtype[np.uint8]], size: int) -> None:
        self._array, self._size = array, size
        self.address = round_up(array.ctypes.data, CPU._max_alignment)
        reserve.change(size)
        self._reserve = reserve

    def __del__(self) -> None:
        if self._reserve is not None:
            self._reserve.change(-self._size)


reserve = Reserve()
large_blocks: BlockCache[_Block] = BlockCache(release=lambda block: None)
# A full deque drops its oldest block, so these need no lock and no count: 4 MiB in all.
_small_blocks: dict[int, deque[_Block]] = {
    1 << bits: deque(maxlen=_SMALL_BLOCKS_PER_SIZE) for bits in range(SMALL_BYTES.bit_length())
}


class ImportedStorage(Storage):
    _shared = True

    def __init__(self, address: int, nbytes: int, owner: object, kind: MemoryKind) -> None:
        self._address, self.nbytes, self._owner, self._kind = address, nbytes, owner, kind


class _OwnStorage(Storage):
    _block: _Block
    _give_back: Callable[[_Block], None]

    def __del__(self) -> None:
        try:
            self._give_back(self._block)
        except AttributeError:  # Ctrl-C came before it had a block.
            return


def block_size(nbytes: int) -> int:
    if nbytes <= SMALL_BYTES:
        return next_power_of_two(max(nbytes, CPU._max_alignment))
    # Eight sizes to each doubling: a tensor that grows a little finds its last block again.
    return round_up(nbytes, next_power_of_two(nbytes) // 16)


@functools.lru_cache(maxsize=1024)
def allocator(nbytes: int) -> Callable[[], Storage]:
    size = block_size(nbytes)
    take: Callable[[], _Block | None]
    give_back: Callable[[_Block], None]
    if nbytes <= SMALL_BYTES:
        take, give_back = _small_blocks[size].pop, _small_blocks[size].append
    else:
        take = functools.partial(large_blocks.take, size)
        give_back = functools.partial(large_blocks.give, size)

    def allocate() -> Storage:
        try:
            block = take() or _fresh_block(size)
        except IndexError:
            block = _fresh_block(size)
        storage = _new(_OwnStorage)
        storage._address, storage.nbytes = block.address, nbytes
        storage._block, storage._give_back = block, give_back
        return storage

    return allocate


def physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cached_bytes() -> int:
    small = sum(size * len(blocks) for size, blocks in _small_blocks.items())
    return small + large_blocks.cached_bytes


def empty_cache() -> None:
    large_blocks.clear()
    for blocks in _small_blocks.values():
        blocks.clear()


def _fresh_block(size: int) -> _Block:
    padded = size + CPU._max_alignment
    try:
        return _Block(np.empty(padded, np.uint8), size)  # NumPy asks for huge pages.
    except MemoryError:
        empty_cache()
    try:
        return _Block(np.empty(padded, np.uint8), size)
    except MemoryError:
        raise MemoryError(f"cannot allocate {size:,} bytes on cpu") from None
