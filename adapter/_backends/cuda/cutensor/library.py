"""Loading cuTENSOR, which is optional, and turning its status codes into exceptions."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from ...._core.errors import VendorError
from ...._core.locks import SETUP_LOCK
from ..driver import import_binding
from ..gpu import Gpu
from . import log

NAME = "cuTENSOR"
INVALID_VALUE, ARCH_MISMATCH, NOT_SUPPORTED, INSUFFICIENT_WORKSPACE = 7, 8, 15, 19
_INSTALL_HINT = "install cutensor-cu13, or cutensor-cu12 beside CUDA 12"
# Each GPU's handle, which lasts as long as the process, or the reason why it has none.
_opened: dict[Gpu, int | str] = {}


@functools.cache
def binding() -> Any:
    return import_binding("nvmath.bindings.cutensor", "nvmath-python")


@contextlib.contextmanager
def reported(doing: str) -> Iterator[None]:
    """A scope for calls into the library. The log, if it is on, supplies a failure's reason."""
    ct = binding()
    try:
        yield
    except ct.cuTENSORError as error:
        message = ": ".join([f"{doing} failed in {NAME}", str(error), *log.drain()[-1:]])
        raise VendorError(message, NAME, int(error.status)) from error
    except VendorError:
        raise
    except (RuntimeError, ImportError, OSError) as error:
        # The library is missing, or is too old to have the function.
        cause = str(error).partition("\n")[0]
        message = f"{doing} needs {NAME}, which did not load ({cause:.200}); {_INSTALL_HINT}"
        raise VendorError(message, NAME) from error
    finally:
        log.drain()


def _open(gpu: Gpu) -> int | str:
    if gpu not in _opened:
        with SETUP_LOCK:
            if gpu not in _opened:
                try:
                    with reported(f"opening it on {gpu.device}"), gpu.current():
                        _opened[gpu] = int(binding().create())
                except VendorError as error:
                    _opened[gpu] = str(error)
    return _opened[gpu]


def is_available(gpu: Gpu) -> bool:
    """Every use of a GPU's handle asks here first."""
    return isinstance(_open(gpu), int)


def why_unavailable(gpu: Gpu) -> str:
    opened = _open(gpu)
    return f"{NAME} is not available" + (f": {opened}" if isinstance(opened, str) else "")


def handle(gpu: Gpu) -> int:
    if not is_available(gpu):
        raise VendorError(why_unavailable(gpu), NAME)
    return int(_open(gpu))


def version() -> str:
    with reported("reading its version"):
        number = binding().get_version()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def describe(gpu: Gpu) -> str:
    """A line for `adapter info`."""
    if not is_available(gpu):
        return why_unavailable(gpu).removeprefix(f"{NAME} is ")
    cuda = binding().get_cudart_version()
    return f"{version()}, built with CUDA {cuda // 1000}.{cuda % 1000 // 10}"


def set_log_level(level: int) -> None:
    with reported("set_log_level"):
        log.set_level(binding(), level)
