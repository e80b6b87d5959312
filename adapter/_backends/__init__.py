"""How primitives run. A backend is imported when its device is first used."""

from __future__ import annotations

from .._core.backend import Backend
from .._core.device import CPU, Device
from .._core.locks import SETUP_LOCK
from .._core.storage import MemoryKind

_backends: dict[Device, Backend] = {}


def backend_for(device: Device) -> Backend:
    if device not in _backends:
        with SETUP_LOCK:
            if device not in _backends:
                _backends[device] = _open(device)
    return _backends[device]


def open_backends() -> list[Backend]:
    return list(_backends.values())


def locate_cuda_pointer(address: int) -> tuple[Device, MemoryKind]:
    from .cuda.pointers import locate

    return locate(address)


def _open(device: Device) -> Backend:
    if device is CPU:
        from .cpu import CpuBackend

        return CpuBackend()
    from .cuda import CudaBackend

    return CudaBackend(device)
