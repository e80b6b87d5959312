"""Process-wide settings, and memory."""

from __future__ import annotations

from ._backends import backend_for, open_backends, threads
from ._core.device import Device
from ._core.errors import named_errors
from ._core.scopes import current_device, refuse_capture
from .ops._dispatch import forget_plans


def set_num_threads(count: int) -> None:
    """Let each CPU op use up to `count` threads, the calling one included.

    The default is `OMP_NUM_THREADS` if that is set, and otherwise the number of CPUs that this
    process may use.
    """
    if not hasattr(count, "__index__") or isinstance(count, bool):
        raise TypeError(f"set_num_threads: count must be an int; got {count!r}")
    if not 1 <= count <= threads.MAX_THREADS:
        raise ValueError(
            f"set_num_threads: count must be from 1 to {threads.MAX_THREADS}; got {count}"
        )
    threads.count = int(count)
    forget_plans()


def get_num_threads() -> int:
    """The most threads that a CPU op uses."""
    return threads.count


def memory_stats(device: Device | str | None = None) -> dict[str, int]:
    """Bytes of a device's memory that the runtime has allocated; the default is the placement.

    `allocated_bytes` are in use and `cached_bytes` are kept for reuse. Together they are
    `reserved_bytes`, which have been at most `peak_reserved_bytes`. Imported, mapped and pinned
    memory is not counted.

    >>> sorted(ad.memory_stats("cpu"))
    ['allocated_bytes', 'cached_bytes', 'peak_reserved_bytes', 'reserved_bytes']
    """
    with named_errors("memory_stats"):
        backend = backend_for(current_device() if device is None else Device(device))
    cached, reserved = backend.cached_bytes(), backend.reserve.bytes
    return {
        "allocated_bytes": max(reserved - cached, 0),
        "cached_bytes": cached,
        "reserved_bytes": reserved,
        "peak_reserved_bytes": backend.reserve.peak,
    }


def empty_cache(device: Device | str | None = None) -> None:
    """Give back the unused memory of a device, or of all. It waits for a GPU's work."""
    refuse_capture("empty_cache", "waits on the host")
    with named_errors("empty_cache"):
        backends = open_backends() if device is None else [backend_for(Device(device))]
    for backend in backends:
        backend.empty_cache()
