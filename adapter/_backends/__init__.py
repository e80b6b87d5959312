"""How primitives run. A backend is imported when its device is first used."""

from __future__ import annotations

import os
import threading

from .._core.backend import Backend
from .._core.device import CPU, Device

_backends: dict[Device, Backend] = {}
# Held to open a backend and to compile for the CPU. A fork waits for it, so that no child inherits
# either half done.
SETUP_LOCK = threading.RLock()
os.register_at_fork(
    before=SETUP_LOCK.acquire, after_in_parent=SETUP_LOCK.release, after_in_child=SETUP_LOCK.release
)


def backend_for(device: Device) -> Backend:
    if device not in _backends:
        with SETUP_LOCK:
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
