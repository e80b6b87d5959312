"""A stand-in GPU: a CUDA driver and a cuBLASLt that sit below the real Python bindings.

Kernels run on the CPU from their own source, with every access checked. Queued work runs only when
the host waits for it. A call that the vendor's library would reject returns its error status, and
`last_refusal` says why. What would be undefined on a GPU is a *fault*: it stops later kernels, and
every synchronising call fails until `take_fault` clears it.

The C++ is in five directories: `core` (queues, captures, memory, devices), `driver` and `cublaslt`
(the entry points), `kernel` (compiling and running one) and `shim` (what a kernel is compiled
against).
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator

from ._build import CACHE, DRIVER, LIBRARIES, build

__all__ = [
    "environment",
    "graph_launches",
    "host_waits",
    "install",
    "kernel_launches",
    "last_refusal",
    "launches",
    "live_allocations",
    "live_bytes",
    "live_handles",
    "live_streams",
    "matmuls",
    "memory_limit",
    "no_cublas_algorithms",
    "take_fault",
]

_COUNTED = ("allocations", "bytes", "handles", "streams", "host_waits", "launches", "matmuls")
_COUNTED += ("kernel_launches", "graph_launches")


class _Counts(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in _COUNTED]


@functools.cache
def _driver() -> ctypes.CDLL:
    for name in LIBRARIES:
        ctypes.CDLL(str(build() / name), ctypes.RTLD_GLOBAL)
    # By bare name, as the bindings ask for it: whichever driver came first answers.
    driver = ctypes.CDLL(DRIVER)
    if not hasattr(driver, "simulator_take_fault"):
        raise RuntimeError("the real CUDA driver was loaded before the simulator was installed")
    driver.simulator_take_fault.restype = ctypes.c_char_p
    driver.simulator_last_refusal.restype = ctypes.c_char_p
    driver.simulator_limit_memory.argtypes = [ctypes.c_int64]
    return driver


def _counts() -> _Counts:
    counts = _Counts()
    _driver().simulator_count(ctypes.byref(counts))
    return counts


def _kernel_cache() -> str:
    """Where the driver looks for a cubin's source, so the product must use the same place."""
    return os.environ.get("ADAPTER_CACHE_DIR", str(CACHE / "adapter"))


def install() -> None:
    """Builds the stand-ins if need be, and loads them. Call it before the bindings' first use."""
    os.environ["ADAPTER_CACHE_DIR"] = _kernel_cache()
    _driver()


def environment(*, devices: int = 2, capability: tuple[int, int] = (9, 0)) -> dict[str, str]:
    """The variables to add to a child process's environment to make it use the stand-ins."""

    def prepend(variable: str, *entries: str) -> str:
        return ":".join(filter(None, [*entries, os.environ.get(variable)]))

    return {
        # Preloaded, since the bindings would find the real cuBLASLt's wheel before any search path.
        "LD_PRELOAD": prepend("LD_PRELOAD", *LIBRARIES),
        "LD_LIBRARY_PATH": prepend("LD_LIBRARY_PATH", str(build())),
        "ADAPTER_CACHE_DIR": _kernel_cache(),
        "SIMULATOR_DEVICES": str(devices),
        "SIMULATOR_CAPABILITY": str(10 * capability[0] + capability[1]),
    }


def take_fault() -> str | None:
    """Runs all queued work, then returns the first fault since the last call, and clears it."""
    message = _driver().simulator_take_fault()
    return None if message is None else message.decode()


def last_refusal() -> str:
    """Why the most recently rejected call was rejected."""
    return _driver().simulator_last_refusal().decode()


def live_allocations() -> int:
    """How many device and managed allocations the host has yet to ask to free."""
    return _counts().allocations


def live_bytes() -> int:
    """The total size of the live allocations."""
    return _counts().bytes


def live_handles() -> int:
    """How many events, graphs, executable graphs, pinned blocks and cuBLASLt objects exist."""
    return _counts().handles


def live_streams() -> int:
    """How many streams have been created and not destroyed."""
    return _counts().streams


def host_waits() -> int:
    """How many calls so far could block the host.

    They are the synchronising ones, `cuMemFree`, `cuMemFreeHost` and copies to pageable memory.
    """
    return _counts().host_waits


def launches() -> int:
    """How many kernels have been queued so far, by graphs too. `matmuls` counts cuBLASLt's."""
    return _counts().launches


def matmuls() -> int:
    """How many cuBLASLt products have been queued so far, by graphs too."""
    return _counts().matmuls


def kernel_launches() -> int:
    """How many calls of `cuLaunchKernel` have succeeded, in a capture or not. A replay is none."""
    return _counts().kernel_launches


def graph_launches() -> int:
    """How many calls of `cuGraphLaunch` have succeeded."""
    return _counts().graph_launches


@contextlib.contextmanager
def memory_limit(nbytes: int) -> Iterator[None]:
    """Leaves each device `nbytes` of free memory beyond what is allocated now. Does not nest."""
    _driver().simulator_limit_memory(nbytes)
    try:
        yield
    finally:
        _driver().simulator_limit_memory(-1)


@contextlib.contextmanager
def no_cublas_algorithms() -> Iterator[None]:
    """Makes cuBLASLt's heuristic succeed but find nothing."""
    _driver().simulator_offer_cublas_algorithms(False)
    try:
        yield
    finally:
        _driver().simulator_offer_cublas_algorithms(True)
