"""PyTorch, JAX and CuPy, whose capsules do not tell the whole truth."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..._core.device import CPU
from ..._core.dlpack import structs
from ..._core.dlpack.consumer import consume, values_of_pairs
from ..._core.dtype import BY_NAME, FLOAT8, NOT_IN_NUMPY, PACKED, float4_e2m1fn
from ..._core.layout import Shape
from ..._core.storage import MemoryKind
from ..._core.tensor import Tensor
from .adoption import (
    CACHED_FOOTPRINTS,
    ORDINARY,
    Footprint,
    adopt,
    footprint_of,
    pack,
    require_copy,
    wrap,
)
from .capsules import ask
from .host import (
    byte_obstacle,
    dtype_of,
    read_numpy,
)


def read_torch(tensor: Any, may_copy: bool, torch: Any) -> Tensor:
    if tensor.requires_grad:
        raise BufferError("it requires a gradient, which would be lost; use detach()")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise BufferError(f"it is not a plain strided tensor (layout {tensor.layout})")
    is_cpu = tensor.is_cpu
    if not (is_cpu or tensor.is_cuda):
        raise BufferError(f"it is on {tensor.device}, which is neither the CPU nor CUDA")
    try:
        address, storage = tensor.data_ptr(), tensor.untyped_storage()
    except RuntimeError as error:
        raise BufferError(f"it has no memory of its own ({error})") from None
    low_bits = address % CPU._max_alignment
    footprint = _torch_footprint(tensor.dtype, tensor.shape, tensor.stride(), low_bits)
    # Sharded and offloaded models release a storage under tensors that keep their shapes.
    end = tensor.storage_offset() * footprint.layout.dtype.itemsize + footprint.nbytes
    if footprint.nbytes and (not address or end > storage.nbytes()):
        raise BufferError(f"it needs {end} bytes, but its storage has been released or shrunk")
    if tensor.is_conj() or tensor.is_neg():
        if not may_copy:
            raise BufferError(
                "it is lazily conjugated or negated; use resolve_conj().resolve_neg()"
            )
        return read_torch(tensor.resolve_conj().resolve_neg(), False, torch)
    # The storage is the owner. A capsule holds only the tensor object, whose memory goes away on
    # `tensor.data = other`.
    if is_cpu and (type(tensor) is torch.Tensor or type(tensor) is torch.nn.Parameter):
        kind = MemoryKind.PINNED if tensor.is_pinned() else ORDINARY
        return adopt(footprint, address, storage, kind)
    if is_cpu:
        foreign = ask(tensor, may_copy)
    else:
        # Only the export orders PyTorch's stream before ours, and it wants its device current.
        with torch.cuda.device(tensor.device):
            foreign = ask(tensor, may_copy)
    owner = storage if foreign.address == address else (foreign.owner, storage)
    return wrap(foreign._replace(owner=owner), may_copy)


@functools.lru_cache(maxsize=CACHED_FOOTPRINTS)
def _torch_footprint(form: object, sizes: Shape, strides: Shape, low_bits: int) -> Footprint:
    name, shape = str(form).removeprefix("torch."), tuple(sizes)
    if name == "float4_e2m1fn_x2":
        return footprint_of(float4_e2m1fn, *values_of_pairs(shape, strides), low_bits, CPU, True)
    # Its int4 and uint4 are mere labels, with no rule for how values lie in memory.
    if name not in BY_NAME or BY_NAME[name] in PACKED:
        raise BufferError(f"unsupported dtype {form}")
    return footprint_of(BY_NAME[name], shape, strides, low_bits, CPU, True)


def read_jax(array: Any, may_copy: bool) -> Tensor:
    """Both ways wait until a CPU array is computed. Its bare address would come too early."""
    dtype = dtype_of(array.dtype)
    if not hasattr(array, "platform"):
        raise BufferError("JAX is tracing it, so it has no memory yet")
    if array.is_deleted():  # Asking for its device would crash.
        raise BufferError("it has been deleted or donated")
    is_cpu = array.platform() == "cpu"
    if is_cpu and dtype not in NOT_IN_NUMPY:
        try:
            view = memoryview(array)  # It is read-only, and takes a fifth of a capsule's time.
        except BufferError:
            pass
        else:
            return read_numpy(np.asarray(view), False, view)
    if dtype in PACKED and dtype is not float4_e2m1fn:
        require_copy(may_copy, f"JAX cannot export {dtype}")
        return pack(read_jax(array.astype(np.int8), False), dtype)
    # JAX arrays are immutable, but their capsules do not say so.
    if is_cpu:
        return wrap(consume(array.__dlpack__(), structs.READ_ONLY), may_copy)
    return wrap(ask(array, may_copy)._replace(flags=structs.READ_ONLY), may_copy)


def read_cupy(array: Any, may_copy: bool) -> Tensor:
    dtype = dtype_of(array.dtype)
    # Its export would round such strides down.
    if reason := byte_obstacle(array.dtype, array.shape, array.strides):
        raise BufferError(reason)
    # It exports after the current device's stream, whichever device the array is on.
    with array.device:
        # It can hold these `ml_dtypes` types, but exports them only as bytes.
        as_bytes = dtype in FLOAT8 or dtype in PACKED
        foreign = ask(array.view(np.uint8) if as_bytes else array, may_copy)
    # Its export divides strides as unsigned numbers, which ruins the negative ones.
    strides = tuple([stride // array.itemsize for stride in array.strides])
    flags = foreign.flags | (structs.PADDED if dtype in PACKED else 0)
    return wrap(foreign._replace(dtype=dtype, strides=strides, flags=flags), may_copy)
