"""Loading the CUDA driver, and turning its status codes into exceptions."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from ..._core.errors import VendorError

INSTALL_HINT = (
    "install the CUDA extra from the project's folder: pip install '.[cu13]', "
    "or '.[cu12]' if nvidia-smi shows a CUDA version below 13"
)
OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE, NOT_READY = 2, 3, 100, 600


def import_binding(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        message = f"CUDA needs the Python package {package} ({error}); {INSTALL_HINT}"
        raise VendorError(message, package) from error


cuda = import_binding("cuda.bindings.driver", "cuda-bindings")


def check(outcome: tuple[Any, ...], doing: str) -> Any:
    """The value that a driver call returned beside its status."""
    if outcome[0]:
        raise failure(outcome[0], doing)
    return outcome[-1]


def failure(status: Any, doing: str) -> VendorError:
    reason = (cuda.cuGetErrorString(status)[1] or b"unknown error").decode()
    if status == NOT_INITIALIZED:
        reason += (
            "; a forked child cannot use a GPU that its parent has opened, so start processes "
            "with multiprocessing's 'spawn' method"
        )
    return VendorError(f"{doing} failed: {status.name}, {reason}", "CUDA driver", int(status))


@functools.cache
def device_count() -> int:
    """Start the driver, and count the GPUs."""
    try:
        (status,) = cuda.cuInit(0)
    except RuntimeError as error:
        raise VendorError(
            "CUDA needs NVIDIA's driver, and libcuda was not found. Install it from "
            "https://www.nvidia.com/drivers, or start the container with --gpus all",
            "CUDA driver",
        ) from error
    if status == NO_DEVICE:
        return 0
    check((status,), "starting the CUDA driver")
    return int(check(cuda.cuDeviceGetCount(), "counting GPUs"))


def driver_version() -> tuple[int, int]:
    version = int(check(cuda.cuDriverGetVersion(), "reading the driver's version"))
    return version // 1000, version % 1000 // 10
