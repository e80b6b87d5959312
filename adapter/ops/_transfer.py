"""New tensors on a device, and copies from one device to another."""

from __future__ import annotations

import math

from .._backends import backend_for
from .._core.backend import GpuBackend
from .._core.device import CPU, Device
from .._core.dtype import DType
from .._core.explain import Step, report
from .._core.layout import Shape, check_shape, dense_strides, intern_layout
from .._core.tensor import Tensor, make_tensor


def allocate(shape: Shape, dtype: DType, device: Device) -> Tensor:
    check_shape(shape, dtype)
    storage = backend_for(device).allocate(math.prod(shape) * dtype.itemsize)
    layout = intern_layout(dtype, shape, dense_strides(shape), device._max_alignment, device, True)
    return make_tensor(layout, storage.address, storage)


def transfer(source: Tensor, device: Device, op: str) -> Tensor:
    """A copy of a row-major tensor on another device."""
    target = allocate(source.shape, source.dtype, device)
    if target.nbytes:
        copied = f"{source.dtype}{list(source.shape)} from {source.device}"
        report([Step(op, str(device), "CUDA driver", "memcpy", copied)])
        gpu = backend_for(source.device if device is CPU else device)
        assert isinstance(gpu, GpuBackend)
        gpu.transfer(target, source)
    return target
