"""What the driver knows about an address."""

from __future__ import annotations

from ..._core.device import CPU, Device
from ..._core.storage import MemoryKind
from .driver import check, cuda, device_count


def locate(address: int) -> tuple[Device, MemoryKind]:
    """Memory that the driver has never seen is the host's."""
    if not device_count():
        return CPU, MemoryKind.ORDINARY
    names = ("MEMORY_TYPE", "DEVICE_ORDINAL", "IS_MANAGED")
    asked = [getattr(cuda.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}") for name in names]
    outcome = cuda.cuPointerGetAttributes(len(asked), asked, address)
    memory_type, index, is_managed = map(int, check(outcome, f"looking up {address:#x}"))
    if is_managed or memory_type == int(cuda.CUmemorytype.CU_MEMORYTYPE_DEVICE):
        return Device(f"cuda:{index}"), MemoryKind.MANAGED if is_managed else MemoryKind.ORDINARY
    return CPU, MemoryKind.PINNED if memory_type else MemoryKind.ORDINARY
