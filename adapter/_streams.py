"""Streams and events, and the scope that chooses where a thread's work goes."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, NoReturn

from ._backends import backend_for, open_backends
from ._core.backend import GpuBackend
from ._core.device import CPU, Device
from ._core.dtype import DType, as_dtype
from ._core.errors import named_errors
from ._core.locks import QUEUE_LOCK
from ._core.queue import Mark, Queue
from ._core.scopes import changed, current_device, refuse_capture, scopes
from ._core.tensor import Tensor
from .ops._factories import empty
from .ops._options import Ints

# So that one queue has one Stream, and so one count of references.
_streams: weakref.WeakValueDictionary[Queue, Stream] = weakref.WeakValueDictionary()


class Stream:
    """A queue of work on one device. Ops run on it inside `placement(stream)`.

    Tensors may pass freely between streams: each op waits for the work that it depends on.

    >>> stream = ad.Stream.create("cpu")
    >>> with ad.placement(stream):
    ...     y = ad.ones(2) * 3
    >>> y.tolist()
    [3.0, 3.0]
    """

    __slots__ = ("__weakref__", "_queue", "_references")

    _queue: Queue
    _references: int

    def __init__(self) -> None:
        raise TypeError("Stream: use Stream.create, Stream.default_stream or Stream.from_external")

    @staticmethod
    def create(device: Device | str | None = None) -> Stream:
        """A new stream, which holds one reference. On the CPU it has a thread of its own."""
        return _stream_of(backend_for(_as_device("Stream.create", device)).new_queue())

    @staticmethod
    def default_stream(device: Device | str | None = None) -> Stream:
        """CUDA's legacy default stream, or on the CPU the calling thread."""
        return _stream_of(backend_for(_as_device("Stream.default_stream", device)).default_queue)

    @staticmethod
    def from_external(stream: Any) -> Stream:
        """A PyTorch or CuPy stream, or any object with `__cuda_stream__`. It is never destroyed."""
        if isinstance(stream, Stream):
            return stream
        from ._backends.cuda.pointers import device_of_stream

        handle = _handle_of(stream)
        named = getattr(stream, "device_index", getattr(stream, "device_id", None))
        backend = backend_for(device_of_stream(handle, named if isinstance(named, int) else -1))
        assert isinstance(backend, GpuBackend)
        return _stream_of(backend.wrap_stream(handle, stream))

    @property
    def device(self) -> Device:
        return self._queue.device

    @property
    def is_default(self) -> bool:
        return self._queue is backend_for(self.device).default_queue

    @property
    def native_handle(self) -> int:
        """The `CUstream`, which is 1 for a GPU's default stream. On the CPU it is 0."""
        return self._open("native_handle").native_handle

    @property
    def __cuda_stream__(self) -> Any:
        if self.device is CPU:
            raise AttributeError("a CPU stream has no __cuda_stream__")
        return lambda: (0, self.native_handle)

    def allocate(self, shape: Ints, dtype: DType | str = "float32") -> Tensor:
        """A tensor whose values are not set, and which this stream can use without waiting."""
        self._open("allocate")
        with named_errors("Stream.allocate"), placement(self):
            return empty(shape, dtype=as_dtype(dtype))

    def query_idle(self) -> bool:
        """Whether all its work has run."""
        refuse_capture("Stream.query_idle", "asks the device")
        return self._open("query_idle").is_idle()

    def synchronize(self) -> None:
        """Wait for its work, and raise any error that was deferred."""
        refuse_capture("Stream.synchronize", "waits on the host")
        self._open("synchronize").synchronize()

    def record_event(self, event: Event | None = None) -> Event:
        """Record `event`, or a new one, behind the work so far."""
        event = Event() if event is None else _as_event("Stream.record_event", event)
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Put later work behind an event."""
        _as_event("Stream.wait_event", event).wait(self)

    def wait_stream(self, other: Stream) -> None:
        """Put later work behind all that another stream holds now."""
        self.wait_event(_as_stream("Stream.wait_stream", other).record_event())

    def retain(self) -> Stream:
        """Add a reference, as a holder of the native handle should, and return the stream."""
        with QUEUE_LOCK:
            self._open("retain")
            self._references += 1
        return self

    def release(self) -> None:
        """Drop a reference. The last one waits for queued work, and later use then raises.

        A default stream is never destroyed. Any other also goes away with this object.
        """
        if self.is_default:
            return
        with QUEUE_LOCK:
            queue = self._open("release")
            self._references -= 1
            if self._references:
                return
            end = queue.mark()
            queue.release()
        end.wait()

    def _open(self, member: str) -> Queue:
        if self._queue.is_closed:
            raise RuntimeError(f"Stream.{member}: the stream has been released")
        return self._queue

    def __repr__(self) -> str:
        state = ", default" if self.is_default else ", released" * self._queue.is_closed
        return f"Stream('{self.device}'{state})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Stream cannot be pickled or copied")


class Event:
    """A point in a stream's work. One that has not been recorded counts as reached.

    >>> start, end = ad.Event(enable_timing=True), ad.Event(enable_timing=True)
    >>> start.record(), ad.ones(3).softmax().shape, end.record()
    (None, (3,), None)
    >>> start.elapsed_time(end) >= 0
    True
    """

    __slots__ = ("_is_timed", "_recorded")

    def __init__(self, enable_timing: bool = False) -> None:
        self._is_timed = bool(enable_timing)
        self._recorded: tuple[Queue, Mark] | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Move it behind a stream's work so far. The default is the thread's placement."""
        queue = _queue_for("Event.record", stream)
        with QUEUE_LOCK:
            self._recorded = queue, queue.mark(self._is_timed)

    def wait(self, stream: Stream | None = None) -> None:
        """Put a stream's later work behind it. The default is the thread's placement."""
        queue = _queue_for("Event.wait", stream)
        if self._recorded is not None:
            source, mark = self._recorded
            with queue.turn(), queue:
                queue.follow(mark)
                queue.depend_on(source)

    def query(self) -> bool:
        """Whether it has been reached."""
        refuse_capture("Event.query", "asks the device")
        return self._recorded is None or self._recorded[1].is_reached()

    def synchronize(self) -> None:
        """Wait until it is reached. Deferred errors are left for the next read."""
        refuse_capture("Event.synchronize", "waits on the host")
        if self._recorded is not None:
            self._recorded[1].wait()

    def elapsed_time(self, end: Event) -> float:
        """The milliseconds from this event to `end`. It waits for both."""
        marks = []
        for name, event in (("the start", self), ("end", _as_event("Event.elapsed_time", end))):
            if not event._is_timed or event._recorded is None:
                raise ValueError(
                    f"Event.elapsed_time: {name} must be recorded, with enable_timing=True"
                )
            event.synchronize()
            marks.append(event._recorded)
        (first_queue, first), (last_queue, last) = marks
        if first_queue.device is not last_queue.device:
            raise ValueError(
                f"Event.elapsed_time: the start is on {first_queue.device}, "
                f"but end is on {last_queue.device}"
            )
        return first.milliseconds_to(last)


@contextlib.contextmanager
def placement(device_or_stream: Device | str | Stream, /) -> Iterator[None]:
    """A scope in which this thread makes new tensors on a device, and uses one stream there.

    A device means its default stream. Ops still run where their operands are, and other devices
    keep the streams that outer scopes chose.

    >>> with ad.placement("cpu"):
    ...     ad.ones(1).device
    Device('cpu')
    """
    queues = dict(scopes.queues)
    if isinstance(device_or_stream, Stream):
        device = device_or_stream.device
        if device_or_stream._queue.is_closed:
            raise RuntimeError("placement: the stream has been released")
        queues[device] = device_or_stream._queue
    else:
        with named_errors("placement"):
            device = Device(device_or_stream)
        queues.pop(device, None)
    with changed(device=device, queues=queues):
        yield


def synchronize(stream: Stream | None = None) -> None:
    """Wait for a stream, or for all of them, and raise any error that their work deferred.

    Traced work that has not been scheduled is not run.
    """
    refuse_capture("synchronize", "waits on the host")
    if stream is not None:
        _as_stream("synchronize", stream).synchronize()
        return
    with QUEUE_LOCK:
        queues = [queue for backend in open_backends() for queue in backend.queues]
        ends = [queue.mark() for queue in queues]
    for end in ends:
        end.wait()
    for backend in open_backends():
        backend.release_imports()
    for queue in queues:
        queue.synchronize()
    for backend in open_backends():
        backend.finish_callers()


def _stream_of(queue: Queue) -> Stream:
    is_default = queue is backend_for(queue.device).default_queue
    with QUEUE_LOCK:
        stream = _streams.get(queue)
        if stream is None:
            stream = _streams[queue] = object.__new__(Stream)
            stream._queue, stream._references = queue, 1
            if not is_default:
                weakref.finalize(stream, queue.close).atexit = False
        return stream


def _handle_of(stream: Any) -> int:
    protocol = getattr(stream, "__cuda_stream__", None)
    if protocol is not None:
        handle = (protocol() if callable(protocol) else protocol)[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", None))
    if not isinstance(handle, int):
        raise TypeError(
            f"Stream.from_external: stream must be a PyTorch or CuPy stream; got {stream!r:.80}"
        )
    if handle < 0 or handle == 2:
        raise ValueError(
            f"Stream.from_external: stream has handle {handle}, which is no single stream"
        )
    return handle


def _queue_for(op: str, stream: Stream | None) -> Queue:
    refuse_capture(op, "names a point between launches, and a replay is one launch")
    if stream is None:
        return backend_for(current_device()).current_queue()
    if _as_stream(op, stream)._queue.is_closed:
        raise RuntimeError(f"{op}: the stream has been released")
    return stream._queue


def _as_device(op: str, device: Device | str | None) -> Device:
    with named_errors(op):
        return current_device() if device is None else Device(device)


def _as_stream(op: str, stream: object) -> Stream:
    if not isinstance(stream, Stream):
        raise TypeError(f"{op}: stream must be a Stream; got {stream!r:.80}")
    return stream


def _as_event(op: str, event: object) -> Event:
    if not isinstance(event, Event):
        raise TypeError(f"{op}: event must be an Event; got {event!r:.80}")
    return event
