"""Sources that offer only `__cuda_array_interface__`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ..._backends import locate_cuda_pointer
from ..._core.device import CPU, Device
from ..._core.dlpack import structs
from ..._core.dlpack.consumer import ForeignArray
from ..._core.dtype import PACKED
from ..._core.layout import (
    Shape,
    dense_strides,
)
from ..._core.scopes import current_device
from ..._core.storage import MemoryKind
from ..._core.tensor import Tensor
from .adoption import (
    ORDINARY,
    follow,
    takes_a_byte,
    wrap,
)
from .host import (
    byte_obstacle,
    dtype_of,
)


def read_cuda_interface(interface: dict[str, Any], source: object) -> Tensor:
    try:
        form, shape = np.dtype(interface["typestr"]), _integers(interface["shape"])
        address, read_only = interface["data"]
        address, stream = operator.index(address), interface.get("stream")
        dense = [stride * form.itemsize for stride in dense_strides(shape)]
        byte_strides = _integers(interface.get("strides") or dense)
        obstacle = byte_obstacle(form, shape, byte_strides)
        is_newer = interface["version"] > 3
        if stream is not None and operator.index(stream) <= 0:
            raise ValueError(f"stream must be None, 1, 2 or a handle; got {stream}")
    except (KeyError, TypeError, ValueError) as error:
        raise BufferError(f"its __cuda_array_interface__ is malformed ({error!r})") from None
    if is_newer:
        raise BufferError(f"its __cuda_array_interface__ has version {interface['version']}")
    if interface.get("mask") is not None:
        raise BufferError("the mask in its __cuda_array_interface__ would be lost")
    dtype = dtype_of(form)
    if obstacle or dtype in PACKED:
        raise BufferError(obstacle or takes_a_byte(dtype))
    device, kind = (_any_gpu(), ORDINARY) if 0 in shape else locate_cuda_pointer(address)
    if device is CPU:
        if kind is not MemoryKind.PINNED:
            raise BufferError(f"CUDA knows no memory at {address:#x}")
        # Mapped host memory: the work that fills it is a GPU's, so only a GPU can follow it.
        device, kind = _any_gpu(), ORDINARY
    follow(device, structs.LEGACY_DEFAULT_STREAM if stream is None else int(stream))
    strides = tuple([stride // form.itemsize for stride in byte_strides])
    flags = structs.READ_ONLY if read_only else 0
    return wrap(ForeignArray(address, dtype, shape, strides, device, kind, flags, source), False)


def _any_gpu() -> Device:
    return Device("cuda") if current_device() is CPU else current_device()


def _integers(values: Any) -> Shape:
    return tuple(map(operator.index, values))
