"""What the driver knows about an address or a stream."""

from __future__ import annotations

from ..._core.device import CPU, Device
from ..._core.dlpack.structs import LEGACY_DEFAULT_STREAM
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


def device_of_stream(handle: int, index: int) -> Device:
    """`index` is the GPU that the stream's owner names, or negative if it names none."""
    device_count()
    if index < 0 and handle > LEGACY_DEFAULT_STREAM:
        doing = f"looking up the stream {handle:#x}"
        check(cuda.cuCtxPushCurrent(check(cuda.cuStreamGetCtx(handle), doing)), doing)
        try:
            index = int(check(cuda.cuCtxGetDevice(), doing))
        finally:
            cuda.cuCtxPopCurrent()
    elif index < 0:  # A default stream is that of the thread's current GPU.
        status, current = cuda.cuCtxGetDevice()
        index = 0 if status else int(current)
    return Device(f"cuda:{index}")
