"""Taking in other libraries' tensors without a copy."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .._backends import backend_for
from .._core.device import CPU
from .._core.dlpack import structs
from .._core.dlpack.consumer import ForeignArray, consume, device_from_code
from .._core.dtype import BY_NAME, PACKED
from .._core.errors import named_errors
from .._core.layout import alignment_of, byte_span, intern_layout
from .._core.tensor import Tensor, TensorLike, make_tensor


def from_dlpack(source: TensorLike, /) -> Tensor:
    """A Tensor on the memory of any DLPack tensor or capsule. It never copies.

    A GPU producer's pending work is ordered before ours at this call, and at no later time.
    Read-only data stays read-only. A PyTorch tensor that requires a gradient is refused, since
    the gradient would be lost: pass `tensor.detach()`.

    >>> ad.from_dlpack(np.arange(3)).tolist()
    [0, 1, 2]
    """
    with named_errors("from_dlpack"):
        return as_tensor(source, "source")


def from_numpy(array: np.ndarray[Any, Any], /) -> Tensor:
    """A Tensor on a NumPy array's memory. Arrays of `ml_dtypes` types work too."""
    with named_errors("from_numpy"):
        if not isinstance(array, np.ndarray):
            raise TypeError(f"array must be a numpy.ndarray; got {type(array).__name__}")
        return as_tensor(array, "array")


def as_tensor(source: Any, name: str) -> Tensor:
    if isinstance(source, Tensor):
        return source
    try:
        foreign = _describe(source, name)
    except BufferError as error:
        raise BufferError(f"cannot share the memory of {name}: {error}") from None
    address, dtype, shape, strides, device, writable, owner = foreign
    alignment = alignment_of(address, device._max_alignment)
    if device is not CPU and alignment < dtype.itemsize // (2 if dtype.is_complex else 1):
        raise BufferError(f"{name} is at {address:#x}, where a GPU cannot read {dtype}")
    layout = intern_layout(dtype, shape, strides, alignment, device, writable)
    first, end = (0, 0) if 0 in shape else byte_span(shape, strides, dtype)
    storage = backend_for(device).adopt(address + first, end - first, owner)
    return make_tensor(layout, address, storage)


def _describe(source: Any, name: str) -> ForeignArray:
    if isinstance(source, np.ndarray):
        return _describe_numpy(source)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.Tensor):
        return _describe_torch(source, torch)
    if hasattr(source, "__dlpack__"):
        foreign = consume(_ask_for_capsule(source))
        # JAX arrays are immutable, but their capsules do not say so.
        is_jax = type(source).__module__.partition(".")[0] in ("jax", "jaxlib")
        return foreign._replace(writable=False) if is_jax else foreign
    if type(source).__name__ == "PyCapsule":
        return consume(source)
    raise TypeError(f"{name} must be a tensor that speaks DLPack; got {source!r:.80}")


def _ask_for_capsule(source: Any) -> object:
    device = device_from_code(*source.__dlpack_device__())
    options = {}
    if device is not CPU:
        options["stream"] = backend_for(device).import_stream()
    try:
        return source.__dlpack__(max_version=structs.VERSION, **options)
    except TypeError:
        return source.__dlpack__(**options)


def _describe_numpy(array: np.ndarray[Any, Any]) -> ForeignArray:
    # Read directly, since NumPy's DLPack export refuses the ml_dtypes types.
    if hasattr(array, "mask"):
        raise BufferError("a masked array's mask would be lost; use filled()")
    dtype = BY_NAME.get(array.dtype.name)
    if dtype is None or dtype in PACKED or not array.dtype.isnative:
        raise BufferError(f"unsupported NumPy dtype {array.dtype}")
    axes = zip(array.shape, array.strides, strict=True)
    if any(size > 1 and stride % dtype.itemsize for size, stride in axes):
        raise BufferError(f"its byte strides {array.strides} are not whole {dtype} elements")
    strides = tuple([stride // dtype.itemsize for stride in array.strides])
    address, read_only = array.__array_interface__["data"]
    return ForeignArray(address, dtype, array.shape, strides, CPU, not read_only, array)


def _describe_torch(tensor: Any, torch: Any) -> ForeignArray:
    if tensor.requires_grad:
        raise BufferError("it requires a gradient, which would be lost; use detach()")
    if tensor.is_conj() or tensor.is_neg():
        raise BufferError("it is lazily conjugated or negated; use resolve_conj().resolve_neg()")
    dtype = BY_NAME.get(str(tensor.dtype).removeprefix("torch."))
    if dtype is None or dtype in PACKED:
        raise BufferError(f"unsupported dtype {tensor.dtype}")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise BufferError(f"it is not a plain strided tensor (layout {tensor.layout})")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise BufferError(f"it is on {tensor.device}, which is neither the CPU nor CUDA")
    try:
        address, storage = tensor.data_ptr(), tensor.untyped_storage()
    except RuntimeError as error:
        raise BufferError(f"it has no memory of its own ({error})") from None
    shape, strides = tuple(tensor.shape), tensor.stride()
    # Sharded and offloaded models release a storage under tensors that keep their shapes.
    end = tensor.storage_offset() * dtype.itemsize + byte_span(shape, strides, dtype)[1]
    if 0 not in shape and (not address or end > storage.nbytes()):
        raise BufferError(f"it needs {end} bytes, but its storage has been released or shrunk")
    if tensor.is_cuda:
        # Only the export orders PyTorch's stream before ours, and it wants its device current.
        with torch.cuda.device(tensor.device):
            foreign = consume(_ask_for_capsule(tensor))
    elif type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        foreign = consume(_ask_for_capsule(tensor))
    else:
        foreign = ForeignArray(address, dtype, shape, strides, CPU, True, None)
    # A capsule holds the tensor object, whose memory goes away on `tensor.data = other`.
    return foreign._replace(owner=(foreign.owner, storage))
