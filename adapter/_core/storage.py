"""Memory shared by a tensor and its views, and the order in which streams may touch it."""

from __future__ import annotations

import abc
import enum
from collections.abc import Callable
from typing import Any, NoReturn

from .device import CPU, Device


class MemoryKind(enum.Enum):
    ORDINARY = enum.auto()
    PINNED = enum.auto()  # host memory that a GPU can copy while the host goes on
    MANAGED = enum.auto()  # GPU memory that the host can address too


class Storage:
    """`nbytes` of memory on a device, alive for as long as this or a tensor on it is."""

    _allocate: Callable[[int, Device | str | None], Storage]

    nbytes: int
    device: Device = CPU
    _address: int
    _kind = MemoryKind.ORDINARY
    _writable = True

    def __init__(self, nbytes: int, device: Device | str | None = None) -> None:
        self._owner: object = Storage._allocate(nbytes, device)
        self._address, self.nbytes, self.device = self._owner._address, nbytes, self._owner.device

    def data_ptr(self) -> int:
        """The address of the first byte."""
        return self._address

    def hand_over(self, consumer_stream: int | None) -> None:
        """Make the contents safe to use on a DLPack consumer's stream."""
        if consumer_stream not in (None, -1):
            raise ValueError(f"stream must be None for a CPU tensor; got {consumer_stream!r}")

    def synchronize(self) -> None:
        """Wait until the contents are final."""

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tensor's memory cannot be pickled; use tolist() or numpy()")


class QueuedStorage(Storage):
    """Storage whose work runs later, on streams.

    `writer` wrote it last and `readers` have read it since. `borrowers` belong to other
    frameworks: their work is invisible, so they count as users for as long as the memory lives.
    """

    writer: Stream
    readers: tuple[Stream, ...]
    borrowers: tuple[User, ...]

    def users(self) -> tuple[User, ...]:
        return (self.writer, *self.readers, *self.borrowers)

    def synchronize(self) -> None:
        self.writer.synchronize()


class User(abc.ABC):
    """Work that a stream can be made to wait for."""

    @abc.abstractmethod
    def record(self) -> Any:
        """An event that follows all the work queued so far. The caller destroys it."""


class Stream(User):
    """A queue of work. An event is recorded only when storage passes from one to another."""

    @abc.abstractmethod
    def wait_for(self, other: User) -> None:
        """Queue later work behind all that `other` holds now, without blocking the host."""

    @abc.abstractmethod
    def synchronize(self) -> None:
        """Block until the queue is empty, then raise any error that its work deferred."""

    def before_read(self, storage: QueuedStorage) -> None:
        if storage.writer is not self and self not in storage.readers:
            self.wait_for(storage.writer)
            storage.readers += (self,)

    def before_write(self, storage: QueuedStorage) -> None:
        for user in storage.users():
            if user is not self:
                self.wait_for(user)
        storage.writer = self
        storage.readers = ()
