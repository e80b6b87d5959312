"""A bounded cache of freed memory blocks."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Block = TypeVar("Block")
DEFAULT_LIMIT = 256 << 20
# Tiny blocks count as this many bytes, which bounds their number too.
_LEAST_CHARGE = 4096


class BlockCache(Generic[Block]):
    """Keeps freed blocks by size, up to `limit` bytes, and lets go of the stalest sizes first.

    A block goes back only to the `holder` that gave it, which on a GPU is a stream.

    Finalizers call it, possibly while it is already running, so a call that finds it busy just goes
    without the cache. Python changes threads and raises Ctrl-C only at calls and loops, so there
    are none between testing and setting that flag, or among the changes that belong together.
    """

    def __init__(self, release: Callable[[Block], None], limit: int = DEFAULT_LIMIT) -> None:
        self.limit = limit
        self.cached_bytes = self._charge = 0
        self._release = release
        self._blocks: dict[tuple[int, Hashable], list[Block]] = {}
        self._is_busy = False

    def take(self, size: int, holder: Hashable = None) -> Block | None:
        if self._is_busy:
            return None
        try:
            self._is_busy = True
            return self._pop((size, holder)) if (size, holder) in self._blocks else None
        finally:
            self._is_busy = False

    def give(self, size: int, block: Block, holder: Hashable = None) -> None:
        if size > self.limit or self._is_busy:
            self._release(block)
            return
        try:
            self._is_busy = True
            key, charge = (size, holder), max(size, _LEAST_CHARGE)
            same_size = self._blocks.get(key, [])
            if same_size:
                del self._blocks[key]  # It becomes the freshest.
            same_size += [block]
            self._blocks[key] = same_size
            self.cached_bytes += size
            self._charge += charge
            self._shrink(self.limit)
        finally:
            self._is_busy = False

    def clear(self) -> None:
        if not self._is_busy:
            try:
                self._is_busy = True
                self._shrink(0)
            finally:
                self._is_busy = False

    def _shrink(self, limit: int) -> None:
        while self._charge > limit:
            self._release(self._pop(next(iter(self._blocks))))

    def _pop(self, key: tuple[int, Hashable]) -> Block:
        size, same_size, charge = key[0], self._blocks[key], max(key[0], _LEAST_CHARGE)
        block = same_size[-1]
        del same_size[-1]
        if not same_size:
            del self._blocks[key]
        self.cached_bytes -= size
        self._charge -= charge
        return block
