"""Tensors that have a shape, a dtype and a device, but no memory."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from .backend import Target
from .device import Device
from .dtype import DType, as_dtype
from .errors import named_errors
from .layout import Shape, Size, check_shape, dense_strides, intern_layout
from .queue import HOST, Queue
from .scopes import current_device
from .storage import Storage
from .tensor import Tensor, make_tensor


class FakeTensor:
    """What `Tensor.fake` makes a tensor of. The device need not exist.

    >>> ad.Tensor.fake(ad.FakeTensor((2, 3), ad.bfloat16, "cuda:7")).softmax().shape
    (2, 3)
    """

    __slots__ = ("device", "dtype", "shape")

    def __init__(
        self,
        shape: int | Sequence[int],
        dtype: DType | str = "float32",
        device: Device | str | None = None,
    ) -> None:
        with named_errors("FakeTensor"):
            try:
                sizes = shape if isinstance(shape, Sequence) else [shape]
                self.shape = Size(map(operator.index, sizes))
            except TypeError:
                raise TypeError(f"shape must hold ints; got {shape!r:.80}") from None
            self.dtype = as_dtype(dtype)
            self.device = current_device() if device is None else Device(device)
            check_shape(self.shape, self.dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FakeTensor) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"FakeTensor({self.shape}, {self.dtype}, '{self.device}')"


def fake(spec: FakeTensor) -> Tensor:
    """A tensor without memory. Ops on it check their arguments and give more such tensors.

    Reading it raises until `load_state_dict` binds it. Any tensor can serve as `spec`.
    """
    if not (hasattr(spec, "shape") and hasattr(spec, "dtype")):
        raise TypeError(f"fake: spec must be a FakeTensor; got {spec!r:.80}")
    with named_errors("fake"):
        spec = FakeTensor(tuple(spec.shape), spec.dtype, getattr(spec, "device", None))
    return make_fake(tuple(spec.shape), spec.dtype, spec.device)


def make_fake(shape: Shape, dtype: DType, device: Device) -> Tensor:
    strides, alignment = dense_strides(shape), device._max_alignment
    layout = intern_layout(dtype, shape, strides, alignment, device, True, True)
    return make_tensor(layout, 0, NO_MEMORY)


class FakeTarget(Target):
    """Plans for fake tensors: nothing is compiled, allocated or launched."""

    is_fake = True

    def __init__(self, device: Device) -> None:
        super().__init__(HOST, device)

    def current_queue(self) -> Queue:
        return HOST


NO_MEMORY = object.__new__(Storage)
NO_MEMORY._address = NO_MEMORY.nbytes = 0
