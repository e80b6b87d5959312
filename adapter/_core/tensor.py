"""The Tensor: a layout, an address and the storage that keeps it valid."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn, Protocol, overload

import numpy as np

from .device import CPU, Device
from .dlpack import structs
from .dlpack.producer import make_capsule
from .dtype import NOT_IN_NUMPY, DType, bfloat16, float32
from .errors import named_errors
from .layout import Layout, Size, is_dense
from .methods import TensorMethods
from .storage import Storage


class TensorLike(Protocol):
    """A Tensor, or any other library's array that speaks DLPack."""

    def __dlpack_device__(self) -> tuple[int, int]: ...


class Tensor(TensorMethods):
    """A strided array on the CPU or a GPU.

    `Tensor([1, 2])` copies values, as `adapter.tensor` does; `adapter.from_dlpack` shares
    memory. Each op in `adapter.ops` whose first argument is `x` is also a method.
    """

    __slots__ = ("__weakref__", "_address", "_layout", "_storage")
    # Makes NumPy leave `array + tensor` to us.
    __array_ufunc__ = None

    _layout: Layout
    _address: int
    _storage: Storage

    def __init__(
        self, data: object, dtype: DType | None = None, device: Device | str | None = None
    ) -> None:
        made = self._from_values(data, dtype, device)
        self._layout, self._address, self._storage = made._layout, made._address, made._storage

    @property
    def shape(self) -> Size:
        return self._layout.shape

    @property
    def dtype(self) -> DType:
        return self._layout.dtype

    @property
    def device(self) -> Device:
        return self._layout.device

    @property
    def ndim(self) -> int:
        return len(self._layout.shape)

    @property
    def nbytes(self) -> int:
        return self.numel() * self.element_size()

    @property
    def T(self) -> Tensor:
        """A view with all axes reversed."""
        return self.permute(*reversed(range(self.ndim)))

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        if self.ndim < 2:
            raise ValueError(f"mT: the tensor must have at least two axes; got shape {self.shape}")
        return self.transpose(-2, -1)

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self._layout.shape.numel()

    def element_size(self) -> int:
        return self._layout.dtype.itemsize

    def data_ptr(self) -> int:
        """The address of the first element."""
        return self._address

    def is_contiguous(self) -> bool:
        return is_dense(self._layout.shape, self._layout.strides)

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Size | int:
        return self.shape if dim is None else self.shape[self._axis("size", dim)]

    @overload
    def stride(self, dim: None = None) -> tuple[int, ...]: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> tuple[int, ...] | int:
        """Strides count elements, and may be zero or negative."""
        strides = self._layout.strides
        return strides if dim is None else strides[self._axis("stride", dim)]

    def _axis(self, member: str, dim: int) -> int:
        if not hasattr(dim, "__index__"):
            raise TypeError(f"{member}: dim must be an int; got {dim!r}")
        if not -self.ndim <= dim < self.ndim:
            raise IndexError(f"{member}: dim {dim} is out of range for shape {self.shape}")
        return dim

    def synchronize(self) -> Tensor:
        """Wait until the values are final, and raise any error that was deferred."""
        self._storage.synchronize()
        return self

    def numpy(self) -> np.ndarray[Any, Any]:
        """A NumPy array that shares this CPU tensor's memory."""
        if self.device is not CPU:
            raise TypeError(f"numpy: the tensor is on {self.device}; use to('cpu') first")
        if self.dtype in NOT_IN_NUMPY:
            remedy = "cast(float32)" if self.dtype is bfloat16 else "DLPack"
            raise TypeError(f"numpy: NumPy has no {self.dtype}; read it through {remedy}")
        return np.asarray(_ArrayInterface(self))

    def tolist(self) -> Any:
        """The values as nested lists, or as one number if there are no axes."""
        return self._readable().numpy().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.numel() != 1:
            raise ValueError(f"item: the tensor must have one element; got shape {self.shape}")
        return self._readable().numpy().item()

    def _readable(self) -> Tensor:
        on_host = self.to(CPU)
        return on_host.cast(float32) if self.dtype is bfloat16 else on_host

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return structs.device_code(self.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Export by DLPack. `stream` is the consumer's, and is made to wait for our work.

        Unless `copy=False`, two kinds of tensor are copied: those with negative strides, on which
        PyTorch aborts, and read-only ones when the old protocol, which has no such flag, is used.
        """
        with named_errors("__dlpack__"):
            versioned = max_version is not None and max_version[0] >= 1
            moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
            if moves and tuple(dl_device or ()) != structs.device_code(CPU):
                raise BufferError(f"cannot export a tensor on {self.device} to {dl_device}")
            reason = "it is on another device" if moves else self._export_obstacle(versioned)
            if reason and copy is False:
                raise BufferError(f"copy=False, but the tensor must be copied: {reason}")
            source = self
            if reason or copy:
                source = self.to(CPU) if moves else self.contiguous(force_copy=True)
            source._storage.hand_over(stream)
            return make_capsule(
                source._layout,
                source._address,
                source._storage,
                versioned=versioned,
                copied=source is not self,
            )

    def _export_obstacle(self, versioned: bool) -> str | None:
        if min(self._layout.strides, default=0) < 0:
            return f"its strides {self._layout.strides} are negative"
        if not (versioned or self._layout.writable):
            return "it is read-only, which only DLPack 1.0 and later can express"
        return None

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len: the tensor has no axes")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self.select(0, index) for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __eq__(self, other: object) -> NoReturn:
        # Python's default would compare identities and quietly answer False.
        raise TypeError("tensors have no elementwise ==; compare tolist() or numpy(), or use 'is'")

    __hash__ = object.__hash__

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.contiguous(force_copy=True)

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, device='{self.device}')"


class _ArrayInterface:
    """Shows NumPy a CPU tensor as it lies, negative strides included, and keeps it alive."""

    def __init__(self, tensor: Tensor) -> None:
        layout = tensor._layout
        self._tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(layout.shape),
            "strides": tuple(stride * layout.dtype.itemsize for stride in layout.strides),
            "typestr": np.dtype(layout.dtype.name).str,
            # An empty tensor may have a null pointer, which NumPy does not take.
            "data": (tensor._address or CPU._max_alignment, not layout.writable),
        }


def make_tensor(layout: Layout, address: int, storage: Storage) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._layout, tensor._address, tensor._storage = layout, address, storage
    return tensor
