"""The seam between ops and the devices that run them."""

from __future__ import annotations

import abc
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from .device import Device
from .layout import MAX_BYTES
from .queue import Queue
from .scopes import scopes
from .storage import MemoryKind, Reserve, Storage
from .tensor import Tensor

if TYPE_CHECKING:
    from .script import Script


class Target:
    """What planning needs of a device."""

    is_fake = False
    memory_bytes = MAX_BYTES
    # A lowering takes a primitive and adds its launches to the primitive's program.
    lowerings: Mapping[type, Callable[[Any], None]]

    def __init__(self, queue: Queue, device: Device) -> None:
        self.device = device
        self.default_queue = queue

    def current_queue(self) -> Queue:
        return scopes.queues.get(self.device, self.default_queue)


class Backend(Target, abc.ABC):
    """One device: its memory, its queues, and a lowering for each primitive."""

    reserve: Reserve

    def __init__(self, queue: Queue) -> None:
        super().__init__(queue, queue.device)
        self.queues = weakref.WeakSet([queue])

    def allocate(self, nbytes: int) -> Storage:
        queue = self.current_queue()
        with queue.turn(), queue:
            return queue.allocate(nbytes)

    @abc.abstractmethod
    def adopt(
        self, low: int, nbytes: int, owner: object, kind: MemoryKind = MemoryKind.ORDINARY
    ) -> Storage:
        """Storage for another library's memory, which lives as long as `owner`."""

    def import_stream(self) -> int | None:
        """The stream that a DLPack producer must order its work before."""
        return None

    def release_imports(self) -> None:
        """Wait until other libraries' memory that no tensor refers to can go, and let it go."""

    def finish_callers(self) -> None:
        """Wait for our work on streams that callers have lent, and raise any error of it."""

    @abc.abstractmethod
    def new_queue(self) -> Queue: ...

    @abc.abstractmethod
    def replayer(self, script: Script) -> Callable[..., object]:
        """One launch that does all of a script. Its operands are the script's open addresses."""

    @abc.abstractmethod
    def cached_bytes(self) -> int: ...

    @abc.abstractmethod
    def empty_cache(self) -> None: ...

    @abc.abstractmethod
    def describe(self) -> dict[str, str]:
        """Facts for `adapter info`."""


class GpuBackend(Backend):
    """A device with memory of its own."""

    @abc.abstractmethod
    def transfer(self, target: Tensor, source: Tensor, waits: bool) -> None:
        """Copy between equal row-major tensors: one here, one on the host or on another GPU.

        Unless it `waits`, the host's side must be pinned.
        """

    @abc.abstractmethod
    def allocate_pinned(self, nbytes: int) -> Storage: ...

    @abc.abstractmethod
    def follow(self, handle: int) -> None:
        """Queue this thread's later work behind all that another library's stream holds."""

    @abc.abstractmethod
    def wrap_stream(self, handle: int, owner: object) -> Queue:
        """A queue on another library's stream, which is valid for as long as `owner` lives."""
