"""The protocols by which other libraries take a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from .device import CPU
from .dlpack import structs
from .dlpack.producer import make_capsule
from .dtype import NOT_IN_NUMPY, bfloat16
from .errors import named_errors
from .state import TensorState


class Exportable(TensorState):
    __slots__ = ()

    def numpy(self) -> np.ndarray[Any, Any]:
        """A NumPy array that shares this CPU tensor's memory."""
        self._check_readable("numpy")
        if self._layout.device is not CPU:
            raise TypeError(f"numpy: the tensor is on {self._layout.device}; use to('cpu') first")
        if self._layout.dtype in NOT_IN_NUMPY:
            remedy = "cast(float32)" if self._layout.dtype is bfloat16 else "DLPack"
            raise TypeError(f"numpy: NumPy has no {self._layout.dtype}; read it through {remedy}")
        self._lend("numpy", None)
        return np.asarray(_ArrayInterface(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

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

        Unless `copy=False`, two kinds of tensor are copied: those with negative strides, on which
        PyTorch aborts, and read-only ones when the old protocol, which has no such flag, is used.
        """
        self._check_real("__dlpack__")
        with named_errors("__dlpack__"):
            versioned = max_version is not None and max_version[0] >= 1
            moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
            if moves and tuple(dl_device or ()) != structs.device_code(CPU):
                raise BufferError(f"cannot export a tensor on {self._layout.device} to {dl_device}")
            reason = "it is on another device" if moves else self._export_obstacle(versioned)
            if reason and copy is False:
                raise BufferError(f"copy=False, but the tensor must be copied: {reason}")
            source: Exportable = self
            if reason or copy:
                source = self.to(CPU) if moves else self.contiguous(force_copy=True)
            source._lend("__dlpack__", stream)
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


class _ArrayInterface:
    """Shows NumPy a CPU tensor as it lies, negative strides included, and keeps it alive."""

    def __init__(self, tensor: TensorState) -> None:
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
