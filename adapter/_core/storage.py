"""Memory shared by a tensor and its views."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from .device import CPU, Device
from .locks import QUEUE_LOCK
from .usage import Usage, usage_of

if TYPE_CHECKING:
    from .state import TensorState


class MemoryKind(enum.Enum):
    ORDINARY = enum.auto()
    PINNED = enum.auto()  # host memory that a GPU can copy while the host goes on
    MANAGED = enum.auto()  # GPU memory that the host can address too


class Storage:
    """`nbytes` of memory on a device, alive for as long as this or a tensor on it is.

    >>> ad.Storage(16).nbytes, ad.ones(3)[1:].storage().nbytes
    (16, 12)
    """

    # `import adapter` supplies it.
    _allocate: Callable[[int, Device | str | None], Storage]

    # Subclasses give the memory back. The defaults spare each allocation from setting them.
    nbytes: int
    device: Device = CPU
    _address: int
    _kind = MemoryKind.ORDINARY
    _writable = True
    _usage: Usage | None = None
    # Whether another library, and so perhaps another storage, has these bytes too.
    _shared = False
    # Whether it only stands for the result of traced work. Its tensors' addresses are offsets.
    _is_pending = False
    # Whether only plans hold it, so that a caller who records their launches cannot.
    _is_table = False

    def __init__(self, nbytes: int, device: Device | str | None = None) -> None:
        self._stand_for(Storage._allocate(nbytes, device))

    def data_ptr(self) -> int:
        """The address of the first byte."""
        return self._address

    def _stand_for(self, other: Storage) -> None:
        self._owner: object = other
        self._address, self.nbytes, self.device = other._address, other.nbytes, other.device
        self._kind, self._shared = other._kind, True
        with QUEUE_LOCK:
            self._usage = usage_of(other)

    def _schedule(self) -> None:
        """Launch the traced work that gives pending storage its memory."""

    def _share(self, view: TensorState, source: TensorState) -> None:
        view._layout, view._address, view._storage = source._layout, source._address, self

    def __repr__(self) -> str:
        return f"Storage({self.nbytes}, '{self.device}')"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Storage cannot be pickled or copied; use a tensor on it")


class Reserve:
    """Counts the bytes that a device's allocator has taken from the system."""

    def __init__(self) -> None:
        self.bytes = self.peak = 0

    def change(self, nbytes: int) -> None:
        self.bytes += nbytes
        self.peak = max(self.peak, self.bytes)
