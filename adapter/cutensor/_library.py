"""The library itself: whether it is there, its log, and what its planner may do."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backends import backend_for
from .._core.cutensor_options import (
    ALGORITHMS,
    COMPUTE_TYPES,
    WORKSPACES,
    CutensorOptions,
    options_in,
)
from .._core.device import CPU, Device
from .._core.errors import VendorError, named_errors
from .._core.scopes import changed, current_preferences
from ..ops._options import as_choice

if TYPE_CHECKING:
    from .._backends.cuda.gpu import Gpu

_LOG_LEVELS = ("off", "error", "trace", "hint", "heuristics", "api")


def is_available(device: Device | str = "cuda") -> bool:
    """Whether cuTENSOR can run work on a device. Elsewhere, our own kernels run it."""
    with named_errors("is_available"):
        if Device(device) is CPU:
            return False
    try:
        from .._backends.cuda.cutensor import library

        return library.is_available(gpu_of(device))
    except VendorError:
        return False


def version() -> str | None:
    """The library's version, such as `"2.9.0"`, or None if it does not load."""
    try:
        from .._backends.cuda.cutensor import library

        return library.version()
    except VendorError:
        return None


def set_log_level(level: str) -> None:
    """Send cuTENSOR's log to the `logging` logger `adapter.cutensor`, for the whole process.

    The levels are `"off"`, `"error"`, `"trace"`, `"hint"`, `"heuristics"` and `"api"`, and each
    includes those before it. From `"error"` on, exceptions also carry the library's reason.
    Without the library there is nothing to log, and this does nothing.
    """
    with named_errors("set_log_level"):
        number = _LOG_LEVELS.index(as_choice("level", level, _LOG_LEVELS))
    if version() is not None:
        from .._backends.cuda.cutensor import library

        library.set_log_level(number)


@contextlib.contextmanager
def preferences(
    *,
    algorithm: str | None = None,
    kernel_rank: int | None = None,
    compute: str | None = None,
    jit: bool | None = None,
    workspace: str | int | None = None,
    reproducible: bool | None = None,
) -> Iterator[None]:
    """A scope that steers the work that this thread sends to cuTENSOR. The rest stays as it is.

    Args:
        algorithm: `"default"` or `"patient"`; for two dense factors also `"gett"`, `"tgett"` or
            `"ttgt"`.
        kernel_rank: for two dense factors, 0 is the kernel that the library ranks best, 1 the next.
        compute: the precision of dense contractions whose dtype has it. `"default"` is the dtype's
            own. The others are `"float16"`, `"bfloat16"`, `"tf32"`, `"3xtf32"`, `"4xfloat16"`,
            `"9xbfloat16"`, `"float32"` and `"8xint8"`.
        jit: the library may compile a kernel for each problem.
        workspace: `"min"`, `"default"`, `"max"`, or a limit in bytes.
        reproducible: block-sparse contractions give the same bits on every run.

    >>> with ad.cutensor.preferences(algorithm="patient", workspace=1 << 20):
    ...     ad.cutensor.contract("i,i->", ad.ones(3), ad.ones(3)).item()
    3.0
    """
    chosen: dict[str, Any] = {}
    with named_errors("preferences"):
        if algorithm is not None:
            chosen["algorithm"] = as_choice("algorithm", algorithm, ALGORITHMS)
        if kernel_rank is not None:
            chosen["kernel_rank"] = as_count("kernel_rank", kernel_rank, (1 << 31) - 1)
        if compute is not None:
            chosen["compute"] = as_choice("compute", compute, ["default", *COMPUTE_TYPES])
        if isinstance(workspace, str):
            chosen["workspace"] = as_choice("workspace", workspace, WORKSPACES)
        elif workspace is not None:
            chosen["workspace"] = as_count("workspace", workspace, 1 << 62)
        for name, flag in (("jit", jit), ("reproducible", reproducible)):
            if isinstance(flag, bool):
                chosen[name] = flag
            elif flag is not None:
                raise TypeError(f"{name} must be True or False; got {flag!r:.80}")
    outer = current_preferences()
    options = options_in(outer.vendor)._replace(**chosen)
    with changed(
        preferences=outer._replace(vendor=None if options == CutensorOptions() else options)
    ):
        yield


def as_count(name: str, value: object, most: int) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        raise TypeError(f"{name} must be an int; got {value!r:.80}")
    if not 0 <= value <= most:
        raise ValueError(f"{name} must be from 0 to {most}; got {value}")
    return int(value)


def gpu_of(device: Device | str) -> Gpu:
    if Device(device) is CPU:
        raise ValueError("device must be a GPU; got cpu")
    from .._backends.cuda import CudaBackend

    backend = backend_for(Device(device))
    assert isinstance(backend, CudaBackend)
    return backend.gpu
