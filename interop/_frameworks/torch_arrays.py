"""PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from adapter import Tensor
from adapter._core.device import CPU, Device
from adapter._core.dtype import BY_NAME, PACKED, DType
from adapter._core.layout import Layout
from adapter.ops._sources.adoption import footprint_of

from .._convert import to_torch
from .base import Form, Lender

_HOST_ALIGNMENT, _GPU_ALIGNMENT = CPU._max_alignment, Device("cuda")._max_alignment


class Adapter(Lender):
    def __init__(self, torch: Any) -> None:
        super().__init__(torch)
        self.address = torch.Tensor.data_ptr
        self.note_write = torch.autograd.graph.increment_version
        self.is_casting = torch._C._is_any_autocast_enabled
        self._is_grad_enabled = torch.is_grad_enabled
        self._plain = (torch.Tensor, torch.nn.Parameter)
        self._dtypes: dict[DType, Any] = {
            dtype: getattr(torch, name)
            for name, dtype in BY_NAME.items()
            if dtype not in PACKED and hasattr(torch, name)
        }
        self._our_dtypes = {theirs: ours for ours, theirs in self._dtypes.items()}
        count_modes, is_tracing = torch._C._len_torch_dispatch_stack, torch._C._is_tracing
        forward_ad = torch.autograd.forward_ad
        self.is_watching = lambda: count_modes() or is_tracing() or forward_ad._current_level >= 0

    def convert(self, tensor: Tensor) -> Any:
        return to_torch(tensor)

    def detach(self, array: Any) -> Any:
        return array.detach() if array.requires_grad else array

    def intercept(self, name: str, arguments: dict[str, Any]) -> Any:
        from ..ops._torch_calls import intercept

        return intercept(name, arguments)

    def describe(self, array: Any) -> Form:
        if type(array) not in self._plain or (array.requires_grad and self._is_grad_enabled()):
            raise BufferError("PyTorch must see the call")
        try:
            # An alignment is the lowest bit that is set, and a call to find it would take too long.
            if array.is_cpu:
                device, bits = None, array.data_ptr() | _HOST_ALIGNMENT
            else:
                device, bits = array.device, array.data_ptr() | _GPU_ALIGNMENT
            key = (array.dtype, array.shape, array.stride(), bits & -bits, device)
            room = array.untyped_storage().nbytes()
        except RuntimeError as error:
            raise BufferError(f"it is not a plain strided tensor ({error})") from None
        form = self._forms.get(key) or self._new_form(key)
        end = array.storage_offset() * form.layout.dtype.itemsize + form.nbytes
        if (end > room or bits <= _GPU_ALIGNMENT) and form.nbytes:
            raise BufferError("its storage has been released or shrunk")
        if array.is_neg() or (key[0].is_complex and array.is_conj()):
            raise BufferError("it is lazily conjugated or negated")
        return form

    def _new_form(self, key: tuple[Any, ...]) -> Form:
        dtype, shape, strides, alignment, device = key
        if not all(type(size) is int for size in shape):
            raise BufferError("torch.jit is tracing its sizes")
        if dtype not in self._our_dtypes or (device and device.type != "cuda"):
            raise BufferError(f"it holds {dtype} on {device or CPU}")
        facts = (self._our_dtypes[dtype], tuple(shape), strides, alignment, Device(device or CPU))
        return self._remember(key, footprint_of(*facts, True))

    def stream_reader(self, device: Device) -> Callable[[], int]:
        return functools.partial(self.library._C._cuda_getCurrentRawStream, device.index)

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        where = {"dtype": self._dtype_for(layout), "device": self._device(layout.device)}
        shape = tuple(layout.shape)
        return functools.partial(self.library.empty_strided, shape, layout.strides, **where)

    def allocate_bytes(self, device: Device, nbytes: int) -> Any:
        return self.library.empty(nbytes, dtype=self.library.uint8, device=self._device(device))

    @functools.cache  # noqa: B019 - an adapter lives as long as the process
    def _device(self, device: Device) -> Any:
        return self.library.device(str(device))

    def view(self, array: Any, layout: Layout, offset: int) -> Any:
        dtype, itemsize = self._dtype_for(layout), layout.dtype.itemsize
        start = array.storage_offset() * array.element_size() + offset
        if start % itemsize:
            raise BufferError(f"the result would start between two {dtype} elements")
        if dtype is not array.dtype:
            count = array.untyped_storage().nbytes() // array.element_size()
            raw = array.detach().as_strided((count,), (1,), 0).view(self.library.uint8)
            array = raw[: len(raw) - len(raw) % itemsize].view(dtype)
        # It shares the version counter. Being no view to autograd, it may be changed in place.
        return array.as_strided(layout.shape, layout.strides, start // itemsize).detach()

    def _dtype_for(self, layout: Layout) -> Any:
        if layout.dtype not in self._dtypes or min(layout.strides, default=0) < 0:
            raise BufferError(f"PyTorch has no {layout.dtype} with strides {layout.strides}")
        return self._dtypes[layout.dtype]
