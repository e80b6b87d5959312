"""A stand-in GPU: a CUDA driver, a cuBLASLt and a cuTENSOR that sit below the real Python bindings.

Kernels run on the CPU from their own source, with every access checked. Queued work runs only when
the host waits for it. A call that the vendor's library would reject returns its error status, and
`last_refusal` says why. What would be undefined on a GPU is a *fault*: it stops later kernels, and
every synchronising call fails until `take_fault` clears it.

The C++ is in `core` (queues, captures, memory, devices), `driver`, `cublaslt` and `cutensor` (the
entry points), `numeric` (the libraries' arithmetic and checked operands), `kernel` (compiling and
running one) and `shim` (what a kernel is compiled against).
"""

import contextlib
import ctypes
import ctypes.util
import functools
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path

from cuda.pathfinder import find_nvidia_header_directory

from ._build import CACHE, CUBLASLT, CUTENSOR, DRIVER, EMPTY_CUTENSOR, build

__all__ = [
    "cutensor_executions",
    "cutensor_refuses",
    "environment",
    "failing_call",
    "fastest",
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
_COUNTED += ("kernel_launches", "graph_launches", "cutensor_executions")
_ENGINES = ("adapter", "cublaslt", "cutensor")


class _Counts(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in _COUNTED]


@functools.cache
def _driver() -> ctypes.CDLL:
    for name in (DRIVER, CUBLASLT):
        ctypes.CDLL(str(build() / name), ctypes.RTLD_GLOBAL)
    # By bare name, as the bindings ask for it: whichever driver came first answers.
    driver = ctypes.CDLL(DRIVER)
    if not hasattr(driver, "simulator_take_fault"):
        raise RuntimeError("the real CUDA driver was loaded before the simulator was installed")
    driver.simulator_take_fault.restype = ctypes.c_char_p
    driver.simulator_last_refusal.restype = ctypes.c_char_p
    driver.simulator_limit_memory.argtypes = [ctypes.c_int64]
    driver.simulator_fail_call.argtypes = [ctypes.c_int64, ctypes.c_int]
    driver.simulator_fail_call.restype = ctypes.c_int64
    return driver


def _counts() -> _Counts:
    counts = _Counts()
    _driver().simulator_count(ctypes.byref(counts))
    return counts


def _kernel_cache() -> str:
    """Where the driver looks for a cubin's source, so the product must use the same place."""
    return os.environ.get("ADAPTER_CACHE_DIR", str(CACHE / "adapter"))


def _cutensor_libraries(is_present: bool) -> list[str]:
    """To be absent, a real cuTENSOR is hidden behind a library of its name with no functions."""
    if is_present:
        return [str(build() / CUTENSOR)]
    is_installed = importlib.util.find_spec("cutensor") or ctypes.util.find_library("cutensor")
    return [str(build() / EMPTY_CUTENSOR)] if is_installed else []


def _for_pytorch() -> list[str]:
    """A CUDA build of PyTorch cannot load without symbols that only the real cuBLASLt has.

    That comes after the stand-in, which so still answers every call that it knows.
    """
    torch = importlib.util.find_spec("torch")
    if not (torch and Path(torch.origin).with_name("lib").joinpath("libtorch_cuda.so").exists()):
        return []
    toolkit = Path(find_nvidia_header_directory("cublas")).parent
    return [str(path) for path in toolkit.glob(f"lib*/{CUBLASLT}")]


def install(*, cutensor: bool = True) -> None:
    """Builds the stand-ins if need be, and loads them. Call it before the bindings' first use.

    A process that was started with `environment(cutensor=False)` stays without cuTENSOR.
    """
    os.environ["ADAPTER_CACHE_DIR"] = _kernel_cache()
    _driver()
    cutensor = cutensor and os.environ.get("SIMULATOR_CUTENSOR") != "0"
    if not cutensor and hasattr(ctypes.CDLL(None), "cutensorCreate"):
        raise RuntimeError("cuTENSOR is already loaded, so this process cannot be without it")
    for path in _cutensor_libraries(cutensor) + _for_pytorch():
        ctypes.CDLL(path, ctypes.RTLD_GLOBAL)


def environment(
    *, devices: int = 2, capability: tuple[int, int] = (9, 0), cutensor: bool = True
) -> dict[str, str]:
    """The variables to add to a child process's environment to make it use the stand-ins."""

    def prepend(variable: str, *entries: str) -> str:
        inherited = os.environ.get(variable, "").split(":")
        kept = [entry for entry in inherited if entry and "libcutensor" not in entry]
        return ":".join([*entries, *kept])

    optional = _cutensor_libraries(cutensor) + _for_pytorch()
    return {
        # Preloaded, since the bindings would find the real cuBLASLt's wheel before any search path.
        "LD_PRELOAD": prepend("LD_PRELOAD", DRIVER, CUBLASLT, *optional),
        "LD_LIBRARY_PATH": prepend("LD_LIBRARY_PATH", str(build())),
        "ADAPTER_CACHE_DIR": _kernel_cache(),
        "SIMULATOR_DEVICES": str(devices),
        "SIMULATOR_CAPABILITY": str(10 * capability[0] + capability[1]),
        "SIMULATOR_CUTENSOR": str(int(cutensor)),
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
    """How many events, graphs, executable graphs, pinned blocks and library objects exist.

    cuTENSOR's library handles, which last as long as the process, are left out.
    """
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


def cutensor_executions() -> int:
    """How many cuTENSOR operations have been queued so far, by graphs too."""
    return _counts().cutensor_executions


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
def failing_call(number: int, *, for_memory: bool = False) -> Iterator[list[str]]:
    """Makes one call of any library fail and do nothing: the first if `number` is 0, and so on.

    After the scope, the list holds that refusal, unless there were too few calls.
    """
    refusals: list[str] = []
    _driver().simulator_fail_call(number, for_memory)
    try:
        yield refusals
    finally:
        if _driver().simulator_fail_call(-1, False) < 0:
            refusals.append(last_refusal())


@contextlib.contextmanager
def no_cublas_algorithms() -> Iterator[None]:
    """Makes cuBLASLt's heuristic succeed but find nothing."""
    _driver().simulator_offer_cublas_algorithms(False)
    try:
        yield
    finally:
        _driver().simulator_offer_cublas_algorithms(True)


@contextlib.contextmanager
def cutensor_refuses() -> Iterator[None]:
    """Makes cuTENSOR answer NOT_SUPPORTED whenever it is asked for a plan."""
    _driver().simulator_offer_cutensor_kernels(False)
    try:
        yield
    finally:
        _driver().simulator_offer_cutensor_kernels(True)


@contextlib.contextmanager
def fastest(library: str, rank: int | None = None) -> Iterator[None]:
    """Makes timed events find one library quickest: "cublaslt", "cutensor" or "adapter" (kernels).

    `rank` narrows that to a place in cuBLASLt's heuristic results or a cuTENSOR kernel rank. The
    time between two events gains a minute unless that work ran, and no other library work did.
    """
    _driver().simulator_favour(_ENGINES.index(library), -1 if rank is None else rank)
    try:
        yield
    finally:
        _driver().simulator_favour(-1, -1)
