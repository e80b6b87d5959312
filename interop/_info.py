"""`adapter info`, and which devices can be used."""

from __future__ import annotations

import platform
from collections.abc import Iterator

import numpy as np

import adapter as ad
from adapter._backends import backend_for
from adapter._core.disk_cache import cache_root


def survey() -> Iterator[tuple[ad.Device, dict[str, str] | ad.VendorError]]:
    """Each device with its facts, or with the reason why it cannot be used."""
    for name in ("cpu", *(f"cuda:{index}" for index in range(max(_gpu_count(), 1)))):
        device = ad.Device(name)
        try:
            yield device, backend_for(device).describe()
        except ad.VendorError as reason:
            yield device, reason


def best_device() -> ad.Device:
    usable = [device for device, facts in survey() if isinstance(facts, dict)]
    return usable[1] if len(usable) > 1 else usable[0]


def show() -> None:
    print(f"adapter {ad.__version__}, Python {platform.python_version()}, NumPy {np.__version__}")
    print(f"kernel cache: {cache_root()}")
    for device, facts in survey():
        if isinstance(facts, dict):
            print(f"{device}:", *(f"  {name}: {fact}" for name, fact in facts.items()), sep="\n")
        else:
            print(f"{device}: unavailable: {facts}")


def _gpu_count() -> int:
    try:
        from adapter._backends.cuda.driver import device_count

        return device_count()
    except ad.VendorError:
        return 0  # Opening GPU 0 then gives the reason.
