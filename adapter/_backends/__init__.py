"""How primitives run. A backend is imported when its device is first used."""

from __future__ import annotations

import os
import threading

from .._core.backend import Backend
from .._core.device import CPU, Device

_backends: dict[Device, Backend] = {}
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def backend_for(device: Device) -> Backend:
    if device not in _backends:
        with _lock:
            if device not in _backends:
                _backends[device] = _open(device)
    return _backends[device]


def open_backends() -> list[Backend]:
    return list(_backends.values())


def _open(device: Device) -> Backend:
    if device is CPU:
        from .cpu import CpuBackend

        return CpuBackend()
    from .cuda import CudaBackend

    return CudaBackend(device)
