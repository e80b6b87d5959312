"""How each kind of foreign array becomes a Tensor.

A reader shares the memory. Where that cannot be done but a copy would be right, it makes one if
`may_copy`. Otherwise it raises BufferError with the reason.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..._core.dlpack import structs
from ..._core.tensor import Tensor
from .adoption import wrap
from .capsules import ask, read_capsule
from .cuda_interface import read_cuda_interface
from .frameworks import read_cupy, read_jax, read_torch
from .host import read_array_method, read_buffer, read_host_interface, read_numpy

_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__", "__array_interface__", "__array__")
# NumPy's scalars are numbers, and a class only seems to have its instances' protocols.
_NO_ARRAYS = (np.generic, type)


def is_array(value: object) -> bool:
    """Whether `read` has a protocol by which to take it."""
    if isinstance(value, _NO_ARRAYS):
        return False
    return any(hasattr(value, name) for name in _PROTOCOLS) or bool(structs.has_buffer(value))


def speaks_dlpack(value: object) -> bool:
    """In newer releases NumPy's scalars have the method too, but here they stay numbers."""
    return hasattr(value, "__dlpack__") and not isinstance(value, _NO_ARRAYS)


def read(source: Any, may_copy: bool) -> Tensor | None:
    """None if the source is no array."""
    if isinstance(source, np.ndarray):
        return read_numpy(source, may_copy, source)
    if type(source) is structs.Capsule:
        return read_capsule(source, may_copy)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.Tensor):
        return read_torch(source, may_copy, torch)
    if isinstance(source, _NO_ARRAYS):
        return None
    if hasattr(source, "__dlpack__"):
        if type(source).__module__.partition(".")[0] in ("jax", "jaxlib"):
            return read_jax(source, may_copy)
        cupy = sys.modules.get("cupy")
        if cupy is not None and isinstance(source, cupy.ndarray):
            return read_cupy(source, may_copy)
        return wrap(ask(source, may_copy), may_copy)
    if (interface := getattr(source, "__cuda_array_interface__", None)) is not None:
        return read_cuda_interface(interface, source)
    if (interface := getattr(source, "__array_interface__", None)) is not None:
        return read_host_interface(interface, may_copy, source)
    if structs.has_buffer(source):
        return read_buffer(source, may_copy)
    if hasattr(source, "__array__"):
        return read_array_method(source, may_copy)
    return None
