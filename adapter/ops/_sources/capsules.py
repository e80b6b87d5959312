"""Sources that speak DLPack."""

from __future__ import annotations

import functools
from typing import Any

from ..._backends import backend_for, locate_cuda_pointer
from ..._core.device import CPU, Device
from ..._core.dlpack import structs
from ..._core.dlpack.consumer import ForeignArray, consume, memory_from_code
from ..._core.storage import MemoryKind
from ..._core.tensor import Tensor
from .adoption import (
    ORDINARY,
    follow,
    wrap,
)


def ask(source: Any, may_copy: bool) -> ForeignArray:
    """Get a capsule from a producer, with its pending work ordered before our stream."""
    if not hasattr(source, "__dlpack_device__"):
        raise BufferError("it has __dlpack__ but no __dlpack_device__")
    device, kind = memory_from_code(*source.__dlpack_device__())
    foreign = _locate(consume(_capsule_of(source, device, may_copy)))
    if foreign.device is not device:
        if foreign.kind is not MemoryKind.MANAGED:
            raise BufferError(f"it claims to be on {device}, but its capsule says {foreign.device}")
        # The stream that we gave belongs to the wrong GPU.
        foreign = _locate(consume(_capsule_of(source, foreign.device, may_copy)))
    # PyTorch says that memory is pinned when asked, but not in its capsules.
    return foreign if kind is ORDINARY else foreign._replace(kind=kind)


def _capsule_of(source: Any, device: Device, may_copy: bool) -> object:
    export = source.__dlpack__
    if device is not CPU:
        export = functools.partial(export, stream=backend_for(device).import_stream())
    try:
        return export(max_version=structs.VERSION, copy=None if may_copy else False)
    except TypeError:
        pass
    try:
        return export(max_version=structs.VERSION)
    except TypeError:
        return export()


def _locate(foreign: ForeignArray) -> ForeignArray:
    """DLPack lets managed memory have the device index 0, whichever GPU it belongs to."""
    if foreign.device is CPU or foreign.kind is ORDINARY or 0 in foreign.shape:
        return foreign
    device, kind = locate_cuda_pointer(foreign.address)
    return foreign._replace(device=device) if kind is MemoryKind.MANAGED else foreign


def read_capsule(capsule: object, may_copy: bool) -> Tensor:
    foreign = _locate(consume(capsule))
    if foreign.device is not CPU:
        # Where `__dlpack__()` orders a consumer that names no stream.
        follow(foreign.device, structs.LEGACY_DEFAULT_STREAM)
    # Whoever made the capsule asked for any copy, and we make none.
    if foreign.flags & structs.IS_COPIED:
        foreign = foreign._replace(flags=foreign.flags & ~structs.IS_COPIED)
    return wrap(foreign, may_copy)
