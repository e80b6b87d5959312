"""What an op needs of its caller's library: to describe an array, name a stream and allocate."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable
from typing import Any

from adapter import Tensor
from adapter._backends import backend_for
from adapter._core.callers import CallerHost, CallerStorage
from adapter._core.device import CPU, Device
from adapter._core.layout import Layout
from adapter._core.queue import Queue
from adapter._core.tensor import make_tensor
from adapter.ops._sources.adoption import Footprint

MAX_FORMS = 4096


class Form:
    """All that a plan may know of a library's array. As a Layout does, it hashes by identity."""

    __slots__ = ("framework", "layout", "nbytes")

    def __init__(self, framework: Lender, footprint: Footprint) -> None:
        self.framework = framework
        self.layout, _, self.nbytes = footprint


class Framework(abc.ABC):
    """A library whose arrays an op can take and return."""

    def __init__(self, library: Any) -> None:
        self.library = library

    @abc.abstractmethod
    def convert(self, tensor: Tensor) -> Any:
        """Hand a result over by DLPack."""

    def detach(self, array: Any) -> Any:
        """The array as mere values, once it is known that no gradient is needed."""
        return array

    def intercept(self, name: str, arguments: dict[str, Any]) -> Any:
        """Run a call that the library must see, to trace or differentiate it. Else give None."""
        return None


class Lender(Framework):
    """One that also lends its allocator and its current stream.

    Its methods raise BufferError for an array or a layout that they cannot express.
    """

    # True while `intercept` may have work for any call, whatever its arrays.
    is_watching: Callable[[], bool] | None = None
    # True while it may for a call of an op that autocast applies to.
    is_casting: Callable[[], bool] | None = None
    # Tells the library that an array has been written.
    note_write: Callable[[Any], None] | None = None
    # The address of an array's first element.
    address: Callable[[Any], int]

    def __init__(self, library: Any) -> None:
        super().__init__(library)
        self._forms: dict[tuple[Any, ...], Form] = {}
        self._queues: dict[Device, Any] = {}

    @abc.abstractmethod
    def describe(self, array: Any) -> Form:
        """For an array that a kernel can take as it lies, with nothing more to be done."""

    @abc.abstractmethod
    def stream_reader(self, device: Device) -> Callable[[], int]:
        """Gives the handle of the thread's current stream."""

    @abc.abstractmethod
    def allocator(self, layout: Layout) -> Callable[[], Any]:
        """Makes arrays of a layout without gaps, aligned as ours are. The device is current."""

    @abc.abstractmethod
    def allocate_bytes(self, device: Device, nbytes: int) -> Any:
        """As `allocator` does."""

    @abc.abstractmethod
    def view(self, array: Any, layout: Layout, offset: int) -> Any:
        """An array on another's memory, which starts `offset` bytes after its first element."""

    def check_view(self, layout: Layout) -> None:
        """Raise now if `view` would."""
        self.allocator(layout)

    def borrow(self, array: Any) -> Tensor:
        """The array as it lies on its library's current stream, for the length of one call."""
        form, address = self.describe(array), self.address(array)
        queue = self.current_queue(form.layout.device)
        return make_tensor(form.layout, address, CallerStorage(array, address, form.nbytes, queue))

    def gpu_queues(self, device: Device) -> dict[int, Queue]:
        """By stream handle."""
        if device not in self._queues:
            from adapter._backends.cuda.callers import despite_capture

            with despite_capture():
                backend: Any = backend_for(device)
                allocate = functools.partial(self._allocate, device)
                self._queues[device] = backend.caller_queues(allocate)
        queues: dict[int, Queue] = self._queues[device]
        return queues

    def current_queue(self, device: Device) -> Queue:
        if device is CPU:
            return self._host
        return self.gpu_queues(device)[self.stream_reader(device)()]

    @functools.cached_property
    def _host(self) -> Queue:
        return CallerHost(CPU, functools.partial(self._allocate, CPU))

    def _allocate(self, device: Device, nbytes: int) -> tuple[Any, int]:
        array = self.allocate_bytes(device, nbytes)
        return array, self.address(array)

    def _remember(self, key: tuple[Any, ...], footprint: Footprint) -> Form:
        if len(self._forms) >= MAX_FORMS:
            self._forms.clear()
        form = self._forms[key] = Form(self, footprint)
        return form
