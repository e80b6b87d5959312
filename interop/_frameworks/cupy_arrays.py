"""CuPy."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from adapter import Tensor
from adapter._core.device import Device
from adapter._core.dtype import PACKED
from adapter._core.layout import Layout, alignment_of
from adapter.ops._sources.adoption import footprint_of, takes_a_byte
from adapter.ops._sources.host import byte_obstacle, dtype_of

from .._convert import to_cupy
from .base import Form, Lender
from .numpy_arrays import in_bytes

_ALIGNMENT = Device("cuda")._max_alignment


class Adapter(Lender):
    address = operator.attrgetter("data.ptr")

    def convert(self, tensor: Tensor) -> Any:
        return to_cupy(tensor)

    def describe(self, array: Any) -> Form:
        data = array.data
        alignment = alignment_of(data.ptr, _ALIGNMENT)
        key = (array.dtype, array.shape, array.strides, alignment, data.device_id)
        form = self._forms.get(key)
        if form is None:
            dtype = dtype_of(array.dtype)
            reason = takes_a_byte(dtype) if dtype in PACKED else byte_obstacle(*key[:3])
            if reason:
                raise BufferError(reason)
            strides = tuple([stride // dtype.itemsize for stride in array.strides])
            device = Device(f"cuda:{array.device.id}")
            footprint = footprint_of(dtype, array.shape, strides, alignment, device, True)
            form = self._remember(key, footprint)
        return form

    def stream_reader(self, device: Device) -> Callable[[], int]:
        current = functools.partial(self.library.cuda.get_current_stream, device.index)
        return lambda: current().ptr

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        shape, dtype, strides = in_bytes(layout)
        nbytes = layout.shape.numel() * dtype.itemsize
        array, alloc = self.library.ndarray, self.library.cuda.alloc
        return lambda: array(shape, dtype, alloc(nbytes), strides)

    def allocate_bytes(self, device: Device, nbytes: int) -> Any:
        return self.library.ndarray((nbytes,), np.uint8)

    def view(self, array: Any, layout: Layout, offset: int) -> Any:
        shape, dtype, strides = in_bytes(layout)
        start = array.data + offset if array.data.ptr else array.data
        return self.library.ndarray(shape, dtype, start, strides)
