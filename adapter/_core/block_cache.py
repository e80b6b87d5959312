"""A bounded cache of freed memory blocks."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Block = TypeVar("Block")
DEFAULT_LIMIT = 256 << 20
# Tiny blocks count as this many bytes, which bounds their number too.
_LEAST_CHARGE = 4096


class BlockCache(Generic[Block]):
    """Keeps freed blocks by size, up to `limit` bytes, and lets go of the stalest sizes first.

    A block goes back only to the `holder` that gave it, which on a GPU is a stream.

    Finalizers call it, possibly while it is already running, so it never waits for its lock:
    a call that finds it busy just goes without the cache.
    """

    def __init__(self, release: Callable[[Block], None], limit: int = DEFAULT_LIMIT) -> None:
        self.limit = limit
        self.cached_bytes = self._charge = 0
        self._release = release
        self._blocks: dict[tuple[int, Hashable], list[Block]] = {}
        self._lock = threading.Lock()

    def take(self, size: int, holder: Hashable = None) -> Block | None:
        if not self._lock.acquire(blocking=False):
            return None
        try:
            return self._pop((size, holder)) if (size, holder) in self._blocks else None
        finally:
            self._lock.release()

    def give(self, size: int, block: Block, holder: Hashable = None) -> None:
        if size > self.limit or not self._lock.acquire(blocking=False):
            self._release(block)
            return
        try:
            same_size = self._blocks.pop((size, holder), [])
            same_size.append(block)
            self._blocks[size, holder] = same_size
            self.cached_bytes += size
            self._charge += max(size, _LEAST_CHARGE)
            self._shrink(self.limit)
        finally:
            self._lock.release()

    def clear(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                self._shrink(0)
            finally:
                self._lock.release()

    def _shrink(self, limit: int) -> None:
        while self._charge > limit:
            self._release(self._pop(next(iter(self._blocks))))

    def _pop(self, key: tuple[int, Hashable]) -> Block:
        size, same_size = key[0], self._blocks[key]
        block = same_size.pop()
        if not same_size:
            del self._blocks[key]
        self.cached_bytes -= size
        self._charge -= max(size, _LEAST_CHARGE)
        return block
