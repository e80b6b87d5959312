"""New tensors on a device, and copies from one device to another."""

from __future__ import annotations

import math

from .._backends import backend_for
from .._core.backend import GpuBackend
from .._core.device import CPU, Device
from .._core.dtype import DType, uint8
from .._core.errors import named_errors
from .._core.explain import Step, report
from .._core.fake import make_fake
from .._core.layout import (
    Shape,
    alignment_of,
    byte_count,
    check_shape,
    dense_strides,
    intern_layout,
)
from .._core.scopes import current_device
from .._core.storage import Storage
from .._core.tensor import Tensor, make_tensor
from ._options import as_int


def allocate(shape: Shape, dtype: DType, device: Device, fake: bool = False) -> Tensor:
    check_shape(shape, dtype)
    if fake:
        return make_fake(shape, dtype, device)
    storage = backend_for(device).allocate(byte_count(math.prod(shape), dtype))
    return tensor_on(storage, shape, dtype)


def allocate_storage(nbytes: int, device: Device | str | None) -> Storage:
    with named_errors("Storage"):
        if as_int("nbytes", nbytes) < 0:
            raise ValueError(f"nbytes must not be negative; got {nbytes}")
        target = current_device() if device is None else Device(device)
        return allocate((nbytes,), uint8, target)._storage


def tensor_on(storage: Storage, shape: Shape, dtype: DType) -> Tensor:
    """A row-major tensor at the start of a storage."""
    needed, device = byte_count(math.prod(shape), dtype), storage.device
    if needed > storage.nbytes:
        raise ValueError(
            f"storage has {storage.nbytes} bytes, but {dtype}{list(shape)} takes {needed}"
        )
    alignment = alignment_of(storage._address, device._max_alignment)
    if device is not CPU and alignment < dtype.itemsize:
        raise ValueError(f"storage is at {storage._address:#x}, where a GPU cannot read {dtype}")
    layout = intern_layout(dtype, shape, dense_strides(shape), alignment, device, storage._writable)
    return make_tensor(layout, storage._address, storage)


def transfer(source: Tensor, device: Device, op: str) -> Tensor:
    """A copy of a row-major tensor on another device."""
    target = allocate(source.shape, source.dtype, device, source.is_fake)
    if target.nbytes and not source.is_fake:
        copied = f"{source.dtype}{list(source.shape)} from {source.device}"
        report([Step(op, str(device), "CUDA driver", "memcpy", copied)])
        gpu = backend_for(source.device if device is CPU else device)
        assert isinstance(gpu, GpuBackend)
        gpu.transfer(target, source)
    return target
