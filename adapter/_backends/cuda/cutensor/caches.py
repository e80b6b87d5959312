"""cuTENSOR's plan cache and its cache of compiled kernels, as bytes."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ...._core.errors import VendorError
from ...._core.locks import QUEUE_LOCK, SETUP_LOCK
from ..gpu import Gpu
from . import library

_WRITERS = {"plan": "handle_write_plan_cache_to_file", "kernel": "write_kernel_cache_to_file"}
_READERS = {"plan": "handle_read_plan_cache_from_file", "kernel": "read_kernel_cache_from_file"}
_FIRST_CAPACITY = 64
MAX_CAPACITY = 1 << 20
_capacities: dict[Gpu, int] = {}


@contextlib.contextmanager
def _private_file(gpu: Gpu, doing: str) -> Iterator[Path]:
    """The library takes only a file's name."""
    with tempfile.TemporaryDirectory() as folder, SETUP_LOCK, gpu.current():
        yield Path(folder, doing)


def dump(gpu: Gpu, cache: str, doing: str) -> bytes:
    handle = library.handle(gpu)
    with _private_file(gpu, doing) as path:
        with library.reported(doing):
            getattr(library.binding(), _WRITERS[cache])(handle, str(path))
        return path.read_bytes() if path.exists() else b""


def restore(gpu: Gpu, cache: str, content: bytes, doing: str) -> None:
    handle = library.handle(gpu)
    with _private_file(gpu, doing) as path:
        path.write_bytes(content)
        while content:
            try:
                with library.reported(doing):
                    getattr(library.binding(), _READERS[cache])(handle, str(path))
                return
            except VendorError as error:
                # The bindings drop the size that the library asks for.
                larger = 4 * max(_capacities.get(gpu, 0), _FIRST_CAPACITY)
                if error.status != library.INSUFFICIENT_WORKSPACE or larger > MAX_CAPACITY:
                    raise
                resize(gpu, larger, doing)


def resize(gpu: Gpu, capacity: int, doing: str) -> None:
    handle = library.handle(gpu)
    # This one call is not thread-safe, so nothing may be planned or launched meanwhile.
    with SETUP_LOCK, QUEUE_LOCK, library.reported(doing), gpu.current():
        library.binding().handle_resize_plan_cache(handle, capacity)
    _capacities[gpu] = capacity
