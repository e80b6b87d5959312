"""What the machine is, and which libraries it has."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import adapter as ad
from adapter._backends import backend_for

_LIBRARIES = ("numpy", "torch", "cupy", "nvmath", "onnxruntime", "transformers", "jax")
_CPU0 = Path("/sys/devices/system/cpu/cpu0")
# A container's limit, under each version of control groups.
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def hardware(device: ad.Device) -> dict[str, str]:
    model = re.search(r"model name\s*: (.+)", _text_of("/proc/cpuinfo"))
    host = model[1] if model else platform.machine()
    facts = backend_for(device).describe()
    return {"name": host, **facts} if device.type == "cpu" else {**facts, "host": host}


def versions() -> dict[str, str]:
    """Of the libraries that this process has loaded."""
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    known = {name: str(version) for name, version in loaded.items() if version}
    return {"adapter": ad.__version__, "python": platform.python_version(), **known}


def is_simulated(device: ad.Device) -> bool:
    return "Simulator" in backend_for(device).describe().get("name", "")


def installed(module: str) -> Any:
    """The module, or None if it is missing or does not load."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError):
        return None


def torch_on(device: ad.Device) -> Any:
    """PyTorch, if it can use the device."""
    torch = installed("torch")
    return torch if torch and (device.type == "cpu" or torch.cuda.is_available()) else None


def beyond_caches(device: ad.Device) -> int:
    """A number of bytes of which the device's caches hold only a small part."""
    sizes = [_text_of(path) for path in _CPU0.glob("cache/index*/size")]
    largest = max([int(size[:-1]) << 10 for size in sizes if size.endswith("K")], default=0)
    return min(max(4 * largest, 128 << 20), 1 << 30) if device.type == "cpu" else 512 << 20


def memory_bytes(device: ad.Device) -> int:
    """What a benchmark can hope to allocate."""
    limits = [backend_for(device).memory_bytes]
    if device.type == "cpu":
        limits += [int(text) for text in map(_text_of, _MEMORY_LIMITS) if text.isdigit()]
        available = re.search(r"MemAvailable:\s*(\d+) kB", _text_of("/proc/meminfo"))
        limits += [int(available[1]) << 10] if available else []
    return min(limits)


def release_cached_memory(device: ad.Device) -> None:
    """What one library's allocator keeps of a large case, the others would lack for the next."""
    ad.empty_cache(device)
    if device.type == "cuda" and (torch := torch_on(device)):
        torch.cuda.empty_cache()
    if device.type == "cuda" and (cupy := sys.modules.get("cupy")):
        with contextlib.suppress(RuntimeError), cupy.cuda.Device(device.index):
            cupy.get_default_memory_pool().free_all_blocks()


def keep_freed_memory() -> bool:
    """Make glibc reuse large blocks, as our allocator does, so that no side pays page faults."""
    trim_threshold, mmap_max = -1, -4
    with contextlib.suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        return bool(mallopt(mmap_max, 0) and mallopt(trim_threshold, -1))
    return False


@contextlib.contextmanager
def equal_threads() -> Iterator[None]:
    """Gives the loaded libraries as many threads as the adapter has."""
    count, torch = ad.get_num_threads(), sys.modules.get("torch")
    with contextlib.ExitStack() as stack:
        if torch and torch.get_num_threads() != count:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        if threadpoolctl := installed("threadpoolctl"):
            stack.enter_context(threadpoolctl.threadpool_limits(count, "blas"))
        yield


def _text_of(path: str | os.PathLike[str]) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
