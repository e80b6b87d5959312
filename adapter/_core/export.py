"""The protocols by which other libraries take a tensor."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .device import CPU
from .dlpack import structs
from .dlpack.producer import make_capsule
from .dtype import NOT_IN_NUMPY
from .errors import named_errors
from .layout import Layout, is_dense
from .state import TensorState


class Exportable(TensorState):
    __slots__ = ()

    def numpy(self) -> np.ndarray[Any, Any]:
        """A NumPy array that shares this CPU tensor's memory.

        `interop.to_numpy` also takes GPU tensors, and the dtypes that need `ml_dtypes`.
        """
        self._check_readable("numpy")
        return self._as_array("numpy", TypeError)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self._as_array("numpy", TypeError), dtype=dtype, copy=copy)

    def __buffer__(self, flags: int, /) -> memoryview:
        """The buffer protocol, from Python 3.12, which checks `flags` against the view."""
        return self._as_array("__buffer__", BufferError).data

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return self._host_interface("__array_interface__", AttributeError)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Version 3. The consumer must follow the stream that it names, and keep this tensor."""
        op, layout = "__cuda_array_interface__", self._layout
        if layout.device is CPU:
            raise AttributeError(f"{op}: the tensor is on cpu")
        # This protocol has no way to hand over a copy.
        if reason := _lacks_typestr(layout) or export_obstacle(layout, True):
            raise AttributeError(f"{op}: {reason}; use DLPack or interop.to_cupy")
        self._lend(op, structs.LEGACY_DEFAULT_STREAM)
        self._lend(op, structs.NO_ORDERING)  # The consumer may go on to use any stream.
        data = 0 if 0 in layout.shape else self._address, not layout.writable
        return {**_interface(layout), "data": data, "stream": structs.LEGACY_DEFAULT_STREAM}

    def _as_array(self, op: str, error: type[Exception]) -> np.ndarray[Any, Any]:
        holder = _ArrayHolder()
        holder.__array_interface__ = self._host_interface(op, error)
        holder.storage = self._storage
        return np.asarray(holder)

    def _host_interface(self, op: str, error: type[Exception]) -> dict[str, Any]:
        layout = self._layout
        if layout.device is not CPU:
            raise error(f"{op}: the tensor is on {layout.device}; use to('cpu') first")
        if reason := _lacks_typestr(layout):
            raise error(f"{op}: {reason}; use cast(float32), or interop.to_numpy to share it")
        self._lend(op, None)
        # An empty tensor may have a null pointer, which NumPy does not take.
        data = self._address or CPU._max_alignment, not layout.writable
        return {**_interface(layout), "data": data}

    def __dlpack_device__(self) -> tuple[int, int]:
        return structs.device_code(self._layout.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Export by DLPack. `stream` is the consumer's, and is made to wait for our work.

        Unless `copy=False`, a tensor is copied if sharing it could harm an unknown consumer: with
        negative strides, on which PyTorch aborts, or read-only under the old protocol.
        """
        versioned = max_version is not None and max_version[0] >= 1
        try:
            if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
                source = self._moved_for_export(dl_device, stream, copy)
            elif (reason := export_obstacle(self._layout, versioned)) and copy is False:
                raise BufferError(f"copy=False, but the tensor must be copied: {reason}")
            else:
                source = self.contiguous(force_copy=True) if reason or copy else self
            return source._capsule("__dlpack__", stream, versioned, source is not self)
        except Exception:
            # Entering the scope only now takes a fifth off an export.
            with named_errors("__dlpack__"):
                raise

    def _moved_for_export(
        self, dl_device: tuple[int, int], stream: int | None, copy: bool | None
    ) -> Exportable:
        if tuple(dl_device) != structs.device_code(CPU):
            raise BufferError(f"cannot export a tensor on {self._layout.device} to {dl_device}")
        if copy is False:
            raise BufferError("copy=False, but the tensor must be copied: it is on another device")
        if stream not in (None, structs.NO_ORDERING):
            raise ValueError(f"stream must be None for an export to the CPU; got {stream!r}")
        return self.to(CPU)

    def _capsule(self, op: str, stream: int | None, versioned: bool, copied: bool) -> object:
        """This very view, for a consumer that is known to take it."""
        self._lend(op, stream)
        return make_capsule(self._layout, self._address, self._storage, versioned, copied)


@functools.lru_cache(maxsize=1024)
def export_obstacle(layout: Layout, versioned: bool) -> str | None:
    """Why a consumer that may be any library must be given a copy."""
    if 0 in layout.shape:
        return None
    if reason := address_obstacle(layout):
        return reason
    if any(s < 0 and size > 1 for size, s in zip(layout.shape, layout.strides, strict=True)):
        return f"its strides {layout.strides} are negative"
    if not (versioned or layout.writable):
        return "it is read-only, which only DLPack 1.0 and later can express"
    return None


def address_obstacle(layout: Layout) -> str | None:
    """Why no other library can be given the address of the first element."""
    if layout.device is not CPU and layout.alignment < layout.dtype.itemsize:
        return f"it is not aligned to its {layout.dtype.itemsize}-byte elements"
    return None


def _lacks_typestr(layout: Layout) -> str | None:
    return f"NumPy has no {layout.dtype}" if layout.dtype in NOT_IN_NUMPY else None


@functools.lru_cache(maxsize=1024)
def _interface(layout: Layout) -> dict[str, Any]:
    """What NumPy's and CUDA's array interfaces have in common, but for the address."""
    shape, itemsize = tuple(layout.shape), layout.dtype.itemsize
    strides = tuple([stride * itemsize for stride in layout.strides])
    # Many readers of CUDA's interface take any strides at all to mean that there are gaps.
    implied = layout.device is not CPU and is_dense(shape, layout.strides)
    typestr = np.dtype(layout.dtype.name).str
    return {
        "version": 3,
        "shape": shape,
        "strides": None if implied else strides,
        "typestr": typestr,
    }


class _ArrayHolder:
    """The base of an array on a tensor's memory.

    It holds the storage and not the Tensor, since the cycle collector cannot see through an array.
    """

    __slots__ = ("__array_interface__", "storage")

    __array_interface__: dict[str, Any]
    storage: object
