"""Who is using a piece of memory. Everything here needs QUEUE_LOCK."""

from __future__ import annotations

import bisect
import itertools
import weakref
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .queue import Queue, User
    from .storage import Storage


class Usage:
    """`writers` wrote it last and `readers` have read it since; `current` need not wait to read.

    `borrowers` belong to other libraries: their work is invisible, so they count as users for as
    long as the memory lives. `traced` is the recorded work that has yet to read it.
    """

    __slots__ = (
        "__weakref__", "borrowers", "current", "readers", "span", "traced", "writers", "writes",
    )  # fmt: skip

    def __init__(self, writers: tuple[Queue, ...] = ()) -> None:
        self.writers = self.current = writers
        self.readers: tuple[Queue, ...] = ()
        self.borrowers: tuple[User, ...] = ()
        self.traced: weakref.WeakSet[Any] | None = None
        self.writes = 0
        # The addresses, once another storage may cover them too.
        self.span: tuple[int, int] | None = None

    def users(self) -> tuple[User, ...]:
        return (*self.writers, *self.readers, *self.borrowers)

    def with_aliases(self) -> list[Usage]:
        """It, and the usage of other storages on the same bytes: a buffer can be imported twice."""
        return [self] if self.span is None else _shared.overlapping(*self.span) or [self]


def usage_of(storage: Storage) -> Usage:
    usage = storage._usage
    if usage is None:
        usage = storage._usage = Usage()
    if storage._shared and usage.span is None:
        usage.span = (storage._address, storage._address + storage.nbytes)
        # From now on each write reaches all aliases. Earlier ones are taken over here.
        for alias in _shared.overlapping(*usage.span):
            if alias.writes and alias.writers != usage.writers:
                usage.writers = tuple(dict.fromkeys(usage.writers + alias.writers))
                usage.current = ()
        _shared.add(usage, *usage.span)
    return usage


class _AddressIndex:
    """Weak references to usages, by address. Host and device addresses never coincide."""

    def __init__(self) -> None:
        self._entries: list[tuple[int, int, int, weakref.ref[Usage]]] = []
        self._serials = itertools.count()
        self._longest = 0
        self._sweep_at = 0

    def add(self, usage: Usage, low: int, end: int) -> None:
        if len(self._entries) >= self._sweep_at:
            self._entries = [entry for entry in self._entries if entry[3]() is not None]
            self._longest = max([entry[1] - entry[0] for entry in self._entries], default=0)
            self._sweep_at = len(self._entries) * 5 // 4 + 16
        bisect.insort(self._entries, (low, end, next(self._serials), weakref.ref(usage)))
        self._longest = max(self._longest, end - low)

    def overlapping(self, low: int, end: int) -> list[Usage]:
        first = bisect.bisect_left(self._entries, (low - self._longest,))
        last = bisect.bisect_left(self._entries, (end,))
        found = [entry[3]() for entry in self._entries[first:last] if entry[1] > low]
        return [usage for usage in found if usage is not None]


_shared = _AddressIndex()
