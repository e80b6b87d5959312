"""A `device=` or `target=` argument that names a stream."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from .._core.device import Device
from .._core.scopes import changed, scopes


def is_stream(value: object) -> bool:
    return hasattr(value, "_queue")


def running_on(op: str, place: Any) -> contextlib.AbstractContextManager[Device | str | None]:
    """A scope that uses the stream, if `place` is one. It gives the device."""
    return _on_stream(op, place) if is_stream(place) else contextlib.nullcontext(place)


@contextlib.contextmanager
def _on_stream(op: str, stream: Any) -> Iterator[Device]:
    if stream._queue.is_closed:
        raise RuntimeError(f"{op}: the stream has been released")
    with changed(queues={**scopes.queues, stream.device: stream._queue}):
        yield stream.device
