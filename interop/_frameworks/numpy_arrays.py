"""NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adapter import Tensor
from adapter._core.device import CPU, Device
from adapter._core.dtype import PACKED
from adapter._core.host_memory import ImportedStorage
from adapter._core.layout import Layout, Shape, alignment_of
from adapter._core.storage import MemoryKind
from adapter._core.tensor import make_tensor
from adapter.ops._sources.host import address_of, numpy_footprint

from .._convert import numpy_dtype, to_numpy
from .base import Form, Lender

_ALIGNMENT = CPU._max_alignment


def in_bytes(layout: Layout) -> tuple[Shape, np.dtype[Any], Shape]:
    """A layout's shape, dtype and strides, as NumPy and CuPy take them."""
    if layout.dtype in PACKED:
        raise BufferError(f"{layout.dtype} is packed")
    strides = tuple([stride * layout.dtype.itemsize for stride in layout.strides])
    return tuple(layout.shape), numpy_dtype(layout.dtype, "interop.ops"), strides


class Adapter(Lender):
    address = staticmethod(address_of)

    def convert(self, tensor: Tensor) -> Any:
        return to_numpy(tensor)

    def describe(self, array: Any) -> Form:
        if type(array) is not np.ndarray:
            raise BufferError("a subclass may be more than its memory")
        alignment = alignment_of(address_of(array), _ALIGNMENT)
        key = (array.dtype, array.shape, array.strides, array.flags.num, alignment)
        form = self._forms.get(key)
        if form is None:
            found = numpy_footprint(*key)
            if isinstance(found, str):
                raise BufferError(found)
            form = self._remember(key, found)
        return form

    def stream_reader(self, device: Device) -> Callable[[], int]:
        raise BufferError(f"NumPy has no {device}")

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        shape, dtype, strides = in_bytes(layout)
        padded = layout.shape.numel() * dtype.itemsize + _ALIGNMENT

        def allocate() -> Any:
            memory = np.empty(padded, np.uint8)  # NumPy aligns less than our kernels count on.
            return np.ndarray(shape, dtype, memory, -address_of(memory) % _ALIGNMENT, strides)

        return allocate

    def allocate_bytes(self, device: Device, nbytes: int) -> Any:
        memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
        return memory[-address_of(memory) % _ALIGNMENT :]

    def view(self, array: Any, layout: Layout, offset: int) -> Any:
        address = address_of(array) + offset
        owner = ImportedStorage(address, 0, array, MemoryKind.ORDINARY)
        return to_numpy(make_tensor(layout, address, owner), copy=False)
