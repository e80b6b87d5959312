"""New tensors on a device, and copies from one device to another."""

from __future__ import annotations

import math

from .._backends import backend_for, locate_cuda_pointer, open_backends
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
from .._core.scopes import current_device, refuse_capture, scopes
from .._core.state import run_traced_readers
from .._core.storage import MemoryKind, Storage
from .._core.tensor import Tensor, make_tensor
from ._options import as_int, as_option


def allocate(shape: Shape, dtype: DType, device: Device, fake: bool = False) -> Tensor:
    check_shape(shape, dtype)
    if fake:
        return make_fake(shape, dtype, device)
    backend = backend_for(device)
    made = tensor_on(backend.allocate(byte_count(math.prod(shape), dtype)), shape, dtype)
    if scopes.recorder is not None:
        scopes.recorder.add_new(made, "empty", backend)
    return made


def allocate_storage(nbytes: int, device: Device | str | None) -> Storage:
    with named_errors("Storage"):
        nbytes = as_int("nbytes", as_option("nbytes", nbytes))
        if nbytes < 0:
            raise ValueError(f"nbytes must not be negative; got {nbytes}")
        refuse_capture("Storage", "makes memory that a replay would not")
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


def allocate_pinned(shape: Shape, dtype: DType) -> Tensor:
    """Pinned memory serves every GPU, so any that is at hand can give it."""
    gpus = [backend.device for backend in open_backends() if backend.device is not CPU]
    device = next(x for x in (current_device(), *gpus, Device("cuda")) if x is not CPU)
    storage = _gpu(device).allocate_pinned(byte_count(math.prod(shape), dtype))
    return tensor_on(storage, shape, dtype)


def is_pinned(x: Tensor) -> bool:
    """Whether it lies in page-locked host memory."""
    storage = x._storage
    if x.device is not CPU or storage._kind is MemoryKind.PINNED:
        return storage._kind is MemoryKind.PINNED
    # Not every producer says so. If no GPU is in use, it makes no difference.
    can_ask = storage._shared and any(backend.device is not CPU for backend in open_backends())
    return can_ask and locate_cuda_pointer(x._address)[1] is MemoryKind.PINNED


def transfer(source: Tensor, device: Device, op: str, non_blocking: bool = False) -> Tensor:
    """A copy of a row-major tensor on another device."""
    if source.is_fake:
        return make_fake(source.shape, source.dtype, device)
    refuse_capture(op, f"copies from {source.device} to {device}")
    if non_blocking and device is CPU:
        target = allocate_pinned(source.shape, source.dtype)
    else:
        target = allocate(source.shape, source.dtype, device)
    transfer_into(target, source, op, non_blocking)
    return target


def transfer_into(target: Tensor, source: Tensor, op: str, non_blocking: bool = False) -> None:
    """Copy between equal row-major tensors on two devices."""
    refuse_capture(op, f"copies from {source.device} to {target.device}")
    if not target.nbytes:
        return
    source.schedule()
    run_traced_readers(target.schedule()._storage)
    copied = f"{source.dtype}{list(source.shape)} from {source.device}"
    report([Step(op, str(target.device), "CUDA driver", "memcpy", copied)])
    near, far = (target, source) if target.device is CPU else (source, target)
    # Another library that has the memory knows nothing of our streams, so only the caller can tell
    # that it is safe to go on.
    goes_on = (non_blocking or not near._storage._shared) and is_pinned(near)
    _gpu(far.device).transfer(target, source, waits=not goes_on)


def _gpu(device: Device) -> GpuBackend:
    backend = backend_for(device)
    assert isinstance(backend, GpuBackend)
    return backend
