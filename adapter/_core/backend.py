"""The seam between ops and the devices that run them."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping
from typing import Any

from .device import Device
from .storage import MemoryKind, Storage, Stream
from .tensor import Tensor


class Backend(abc.ABC):
    """One device: its memory, its default stream, and a lowering for each primitive."""

    device: Device
    is_fake = False
    # None where an op has finished when it returns. Otherwise also a context manager, entered
    # around each op's launches.
    stream: Stream | None
    # A lowering takes a primitive and adds its launches to the primitive's program.
    lowerings: Mapping[type, Callable[[Any], None]]

    @abc.abstractmethod
    def allocator(self, nbytes: int) -> Callable[[], Storage]:
        """A function that returns new storage of that size. Plans make it once and keep it."""

    def allocate(self, nbytes: int) -> Storage:
        return self.allocator(nbytes)()

    @abc.abstractmethod
    def adopt(
        self, low: int, nbytes: int, owner: object, kind: MemoryKind = MemoryKind.ORDINARY
    ) -> Storage:
        """Storage for another library's memory, which lives as long as `owner`."""

    def import_stream(self) -> int | None:
        """The stream that a DLPack producer must order its work before."""
        return None

    @abc.abstractmethod
    def describe(self) -> dict[str, str]:
        """Facts for `adapter info`."""


class GpuBackend(Backend):
    """A device with memory of its own."""

    @abc.abstractmethod
    def transfer(self, target: Tensor, source: Tensor) -> None:
        """Copy between equal row-major tensors: one here, one on the host or on another GPU."""

    @abc.abstractmethod
    def follow(self, handle: int) -> None:
        """Queue this thread's later work behind all that another library's stream holds."""
