"""The Tensor: a layout, an address and the storage that keeps it valid."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any, Protocol, overload

from .device import CPU, Device
from .dtype import DType, Kind, exact_holder, int64
from .export import Exportable
from .layout import Layout, Size, byte_count, is_dense
from .storage import Storage


class TensorLike(Protocol):
    """A Tensor, or any other library's array that speaks DLPack."""

    def __dlpack_device__(self) -> tuple[int, int]: ...


class Tensor(Exportable):
    """A strided array on the CPU or a GPU.

    `Tensor([1, 2])` copies values, as `adapter.tensor` does; `adapter.from_dlpack` shares
    memory. Each op in `adapter.ops` whose first argument is `x` is also a method.
    """

    __slots__ = ()
    # Pickles hold the class's name, so it must be the public one.
    __module__ = "adapter"
    # Makes NumPy leave `array + tensor` to us.
    __array_ufunc__ = None

    def __init__(
        self, data: object, dtype: DType | None = None, device: Device | str | None = None
    ) -> None:
        self._bind(self._from_values(data, dtype, device))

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
        return byte_count(self.numel(), self.dtype)

    @property
    def is_quantized(self) -> bool:
        """False: only a QTensor carries a scheme."""
        return False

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
        """The number of axes."""
        return self.ndim

    def numel(self) -> int:
        """The number of elements."""
        return self._layout.shape.numel()

    def element_size(self) -> int:
        """The bytes of one element, which is 1 for the packed dtypes."""
        return self._layout.dtype.itemsize

    def is_contiguous(self) -> bool:
        """Whether the elements lie in row-major order, without gaps."""
        return is_dense(self._layout.shape, self._layout.strides)

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Size | int:
        """The shape, or the size of axis `dim`."""
        return self.shape if dim is None else self.shape[self._axis("size", dim)]

    @overload
    def stride(self, dim: None = None) -> tuple[int, ...]: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> tuple[int, ...] | int:
        """Strides count elements, and may be zero or negative."""
        strides = self._layout.strides
        return strides if dim is None else strides[self._axis("stride", dim)]

    @overload
    def shape_host(self) -> Tensor: ...
    @overload
    def shape_host(self, dim: int) -> Tensor: ...
    @overload
    def shape_host(self, start: int | None = None, end: int | None = None) -> Tensor: ...
    def shape_host(self, *bounds: Any, **named: Any) -> Tensor:
        """The shape, the size of axis `dim`, or `shape[start:end]`, as an int64 CPU tensor."""
        is_one_axis = "dim" in named or (len(bounds) == 1 and not named)
        names = ("dim",) if is_one_axis else ("start", "end")
        given = dict(zip(names, bounds, strict=False))
        if len(bounds) > 2 or not named.keys() <= set(names) - given.keys():
            raise TypeError(f"shape_host: give dim, or start and end; got {bounds} and {named}")
        given |= named
        if "dim" in given:
            return self._from_values(self.shape[self._axis("shape_host", given["dim"])], int64, CPU)
        start, end = (
            None if given.get(name) is None else _as_index("shape_host", name, given[name])
            for name in names
        )
        return self._from_values(self.shape[start:end], int64, CPU)

    def ndim_host(self) -> Tensor:
        """The number of axes, as a 0-d int64 CPU tensor."""
        return self._from_values(self.ndim, int64, CPU)

    def numel_host(self) -> Tensor:
        """The number of elements, as a 0-d int64 CPU tensor."""
        return self._from_values(self.numel(), int64, CPU)

    def _axis(self, member: str, dim: int) -> int:
        dim = _as_index(member, "dim", dim)
        if not -self.ndim <= dim < self.ndim:
            raise IndexError(f"{member}: dim {dim} is out of range for shape {self.shape}")
        return dim

    def tolist(self) -> Any:
        """The values as nested lists, or as one number if there are no axes."""
        return self._readable("tolist").numpy().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.numel() != 1:
            raise ValueError(f"item: the tensor must have one element; got shape {self.shape}")
        return self._readable("item").numpy().item()

    def _readable(self, op: str) -> Tensor:
        self._check_readable(op)
        return self.to(CPU, exact_holder(self.dtype))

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

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.dtype._kind > Kind.INTEGER or self.numel() != 1:
            raise TypeError(
                f"index: the tensor must hold one integer; got {self.dtype}{list(self.shape)}"
            )
        return int(self.item())

    def __format__(self, spec: str) -> str:
        """One element formats as its number does. Without a spec, only a 0-d tensor does so."""
        if not spec:
            return format(self.item()) if not self.shape and self._shows_values() else str(self)
        if self.numel() != 1:
            raise TypeError(f"format: {spec!r} needs one element; got shape {self.shape}")
        return format(self.item(), spec)

    def __contains__(self, value: Any) -> bool:
        return bool(self.eq(value)._readable("in").numpy().any())

    __hash__ = object.__hash__

    def __copy__(self) -> Tensor:
        return self._alias()

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if id(self) not in memo:
            memo[id(self)] = self.contiguous(force_copy=True)
        duplicate: Tensor = memo[id(self)]
        return duplicate


def _as_index(member: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{member}: {name} must be an int; got {value!r:.80}") from None


def make_tensor(layout: Layout, address: int, storage: Storage) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._layout, tensor._address, tensor._storage = layout, address, storage
    return tensor
