"""From a description of foreign memory to a Tensor on it."""

from __future__ import annotations

import functools
from typing import NamedTuple

from ..._backends import backend_for
from ..._core.backend import GpuBackend
from ..._core.device import CPU, Device
from ..._core.dlpack import structs
from ..._core.dlpack.consumer import ForeignArray
from ..._core.dtype import DType, uint4, uint8
from ..._core.layout import (
    MAX_BYTES,
    Layout,
    Shape,
    alignment_of,
    byte_span,
    check_shape,
    dense_strides,
    intern_layout,
)
from ..._core.storage import MemoryKind
from ..._core.tensor import Tensor, make_tensor
from .._transfer import allocate

ORDINARY = MemoryKind.ORDINARY
CACHED_FOOTPRINTS = 4096
_WIDEST_UNUSED_STRIDE = 1 << 48


class Footprint(NamedTuple):
    """A layout, and the bytes that it covers, measured from its first element."""

    layout: Layout
    first: int
    nbytes: int


@functools.lru_cache(maxsize=CACHED_FOOTPRINTS)
def footprint_of(
    dtype: DType, shape: Shape, strides: Shape, low_bits: int, device: Device, writable: bool
) -> Footprint:
    """`low_bits` are those of the address, up to the device's greatest alignment."""
    try:
        check_shape(shape, dtype)
    except ValueError as error:
        raise BufferError(f"its {error}") from None
    alignment = alignment_of(low_bits, device._max_alignment)
    if device is not CPU and alignment < dtype.itemsize // (2 if dtype.is_complex else 1):
        raise BufferError(f"it is aligned to {alignment} bytes, where a GPU cannot read {dtype}")
    first, end = (0, 0) if 0 in shape else byte_span(shape, strides, dtype)
    if end - first > MAX_BYTES:
        raise BufferError(f"its strides {strides} reach too far to address")
    if max(map(abs, strides), default=0) > _WIDEST_UNUSED_STRIDE:
        strides = _without_wild_strides(shape, strides)
    layout = intern_layout(dtype, shape, strides, alignment, device, writable)
    return Footprint(layout, first, end - first)


def _without_wild_strides(shape: Shape, strides: Shape) -> Shape:
    """A stride that no step takes may be anything, but its multiples must still fit 64 bits."""
    if 0 in shape:
        return dense_strides(shape)
    axes = zip(shape, strides, strict=True)
    return tuple([1 if n == 1 and abs(step) > _WIDEST_UNUSED_STRIDE else step for n, step in axes])


def adopt(footprint: Footprint, address: int, owner: object, kind: MemoryKind) -> Tensor:
    layout, first, nbytes = footprint
    storage = backend_for(layout.device).adopt(address + first, nbytes, owner, kind)
    return make_tensor(layout, address, storage)


def require_copy(may_copy: bool, reason: str) -> None:
    if not may_copy:
        raise BufferError(f"{reason}; from_dlpack(copy=None) makes a copy")


def pack(codes: Tensor, dtype: DType) -> Tensor:
    """A packed copy of bytes that each hold one value's bits."""
    packed = allocate(tuple(codes.shape), uint4, codes.device).copy_(codes)
    if codes.device is CPU:
        packed.synchronize()
    return reinterpret(packed, dtype, "from_dlpack")


def reinterpret(
    x: Tensor, dtype: DType, op: str, axes: tuple[Shape, Shape] | None = None
) -> Tensor:
    """The bits of x as another dtype, with its own shape and strides or with those in `axes`."""
    x._lend(op, None)
    old = x._layout
    shape, strides = axes or (tuple(old.shape), old.strides)
    layout = intern_layout(dtype, shape, strides, old.alignment, old.device, old.writable)
    return make_tensor(layout, x._address, x._storage)


def wrap(foreign: ForeignArray, may_copy: bool) -> Tensor:
    address, dtype, shape, strides, device, kind, flags, owner = foreign
    if flags & structs.IS_COPIED:
        require_copy(may_copy, "its library made a copy")
    if flags & structs.PADDED:
        require_copy(may_copy, takes_a_byte(dtype))
        codes = foreign._replace(dtype=uint8, flags=flags & ~structs.PADDED)
        return pack(wrap(codes, may_copy), dtype)
    low_bits, writable = address % device._max_alignment, not flags & structs.READ_ONLY
    footprint = footprint_of(dtype, shape, strides, low_bits, device, writable)
    return adopt(footprint, address, owner, kind)


def takes_a_byte(dtype: DType) -> str:
    return f"it has a byte for each value, and {dtype} packs two into one"


def follow(device: Device, stream: int) -> None:
    backend = backend_for(device)
    assert isinstance(backend, GpuBackend)
    if stream != backend.import_stream():
        backend.follow(stream)
