"""Process-wide settings and waits."""

from __future__ import annotations

from ._backends import open_backends, threads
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


def synchronize() -> None:
    """Wait for all queued work, and raise any error that it deferred."""
    for backend in open_backends():
        if backend.stream is not None:
            backend.stream.synchronize()
