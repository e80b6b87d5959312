"""A dense buffer on a device, for callers that manage memory and pass pointers themselves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

from ._core.device import CPU, Device
from ._core.dtype import DType
from ._core.errors import named_errors
from ._core.fake import FakeTensor
from ._core.layout import Size
from ._core.storage import Storage
from ._core.tensor import Tensor
from .ops._transfer import allocate, tensor_on


class TensorSpec:
    """A shape and a dtype. Specs are immutable, and equal if both agree.

    >>> ad.TensorSpec([2, 3], ad.float16)
    TensorSpec((2, 3), float16)
    """

    __slots__ = ("_dtype", "_shape")

    def __init__(self, shape: int | Sequence[int], dtype: DType | str) -> None:
        with named_errors("TensorSpec"):
            checked = FakeTensor(shape, dtype, CPU)
        self._shape, self._dtype = checked.shape, checked.dtype

    @property
    def shape(self) -> Size:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorSpec):
            return NotImplemented
        return (self._shape, self._dtype) == (other._shape, other._dtype)

    def __hash__(self) -> int:
        return hash((self._shape, self._dtype))

    def __repr__(self) -> str:
        return f"TensorSpec({self._shape}, {self._dtype})"


class DeviceTensor:
    """A dense, row-major buffer. It speaks DLPack, so ops and other frameworks take it.

    `DeviceTensor(spec, device, name=None)` allocates one, uninitialised. `DeviceTensor(storage,
    spec)` adopts a Storage that is large enough. `DeviceTensor()` is empty: using it raises.
    `copy.copy` shares the storage.

    >>> buffer = ad.DeviceTensor(ad.TensorSpec([2], ad.int32), "cpu", name="ids")
    >>> buffer.to_tensor().fill_(7).tolist(), buffer.bytecount()
    ([7, 7], 8)
    """

    __slots__ = ("__weakref__", "_name", "_tensor")

    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(self, spec: TensorSpec, device: Device | str, name: str | None = None) -> None: ...
    @overload
    def __init__(self, storage: Storage, spec: TensorSpec) -> None: ...
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._tensor: Tensor | None = None
        self._name: str | None = None
        with named_errors("DeviceTensor"):
            if "storage" in keywords or (arguments and isinstance(arguments[0], Storage)):
                self._adopt(*arguments, **keywords)
            elif arguments or keywords:
                self._allocate(*arguments, **keywords)

    def _allocate(self, spec: TensorSpec, device: Device | str, name: str | None = None) -> None:
        _check_type("spec", spec, TensorSpec)
        if name is not None:
            _check_type("name", name, str)
        self._tensor, self._name = allocate(spec.shape, spec.dtype, Device(device)), name

    def _adopt(self, storage: Storage, spec: TensorSpec) -> None:
        _check_type("storage", storage, Storage)
        _check_type("spec", spec, TensorSpec)
        self._tensor = tensor_on(storage, spec.shape, spec.dtype)

    def _contents(self, member: str, argument: str = "the DeviceTensor") -> Tensor:
        if self._tensor is None:
            raise ValueError(f"{member}: {argument} is empty")
        return self._tensor

    @property
    def spec(self) -> TensorSpec:
        tensor = self._contents("spec")
        return TensorSpec(tensor.shape, tensor.dtype)

    def device(self) -> Device:
        return self._contents("device").device

    def name(self) -> str | None:
        self._contents("name")
        return self._name

    def bytecount(self) -> int:
        """The bytes that the values take. An adopted storage may hold more."""
        return self._contents("bytecount").nbytes

    def unsafe_ptr(self) -> int:
        """The address of the first byte. It neither keeps the memory alive nor waits for work."""
        return self._contents("unsafe_ptr").data_ptr()

    def to_tensor(self) -> Tensor:
        """A Tensor on the same storage."""
        return self._contents("to_tensor")._alias()

    def copy_to(self, device: Device | str, name: str | None = None) -> DeviceTensor:
        """A copy on another device."""
        tensor = self._contents("copy_to")
        with named_errors("copy_to"):
            if name is not None:
                _check_type("name", name, str)
            if Device(device) is tensor.device:
                raise ValueError(f"it is on {tensor.device} already; use move_to or copy_into")
            return _holding(tensor.to(Device(device)), name)

    def copy_into(self, other: DeviceTensor) -> None:
        """Overwrite `other`, which has an equal spec and may be on any device."""
        source = self._contents("copy_into")
        with named_errors("copy_into"):
            _check_type("other", other, DeviceTensor)
        target = other._contents("copy_into", "other")
        with named_errors("copy_into"):
            if other.spec != self.spec:
                raise ValueError(f"other must have the spec {self.spec}; got {other.spec}")
            target.copy_(source)

    def move_to(self, device: Device | str) -> DeviceTensor:
        """This very object if it is on `device`, and otherwise a copy there with its name."""
        tensor = self._contents("move_to")
        with named_errors("move_to"):
            return self if Device(device) is tensor.device else self.copy_to(device, self._name)

    def take(self) -> DeviceTensor:
        """A DeviceTensor with this one's storage and name. This one is left empty."""
        taken = _holding(self._contents("take"), self._name)
        self._tensor = self._name = None
        return taken

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._contents("__dlpack_device__").__dlpack_device__()

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return self._contents("__dlpack__").__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __copy__(self) -> DeviceTensor:
        return _holding(self._tensor, self._name)

    def __repr__(self) -> str:
        if self._tensor is None:
            return "DeviceTensor(empty)"
        name = "" if self._name is None else f", name={self._name!r}"
        return f"DeviceTensor({self.spec}, '{self._tensor.device}'{name})"


def _holding(tensor: Tensor | None, name: str | None) -> DeviceTensor:
    holder = DeviceTensor()
    holder._tensor, holder._name = tensor, name
    return holder


def _check_type(argument: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{argument} must be a {kind.__name__}; got {value!r:.80}")
