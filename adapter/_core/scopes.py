"""What each thread's `with` scopes have changed about how its ops run."""

from __future__ import annotations

import threading

from .device import CPU, Device


class _Scopes(threading.local):
    device: Device = CPU


scopes = _Scopes()


def current_device() -> Device:
    """Where this thread makes a tensor when no device is named."""
    return scopes.device
