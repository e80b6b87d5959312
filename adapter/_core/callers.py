"""What it takes to run an op on another library's terms: in its memory, and on its stream."""

from __future__ import annotations

from collections.abc import Callable

from .device import Device
from .queue import HostQueue, Queue
from .storage import Storage
from .usage import Usage

# Makes an array of that many bytes, aligned as ours are, and gives its address too.
Allocator = Callable[[int], tuple[object, int]]


class CallerStorage(Storage):
    """The memory of the caller's `array`, for the length of one call.

    The caller's allocator knows its stream, so the memory may go before the work has run.
    """

    def __init__(self, array: object, address: int, nbytes: int, queue: Queue) -> None:
        self.array, self._address, self.nbytes = array, address, nbytes
        self.queue, self.device = queue, queue.device
        if not isinstance(queue, HostQueue):
            self._usage = Usage((queue,))


class CallerHost(HostQueue):
    """The calling thread, with the caller's allocator."""

    def __init__(self, device: Device, allocator: Allocator) -> None:
        super().__init__(device)
        self._allocator = allocator

    def allocate(self, nbytes: int) -> Storage:
        return CallerStorage(*self._allocator(nbytes), nbytes, self)
