"""Any framework's tensor as any other's, on the same memory wherever both sides allow it.

Each function imports its argument, copies it if the receiver could not take it as it lies, and
hands it over in the form that the receiver knows.
"""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

import adapter as ad
from adapter._core.dtype import BITS_OF_SIZE, FLOAT8, NOT_IN_NUMPY, PACKED
from adapter._core.errors import named_errors
from adapter._core.export import address_obstacle, export_obstacle
from adapter.ops._exchange import check_copy, import_tensor, snapshot
from adapter.ops._sources.adoption import reinterpret

_CPU = ad.Device("cpu")
# JAX's CPU client copies anything less aligned without a word.
_JAX_ALIGNMENT = 64


def to_numpy(x: object, *, copy: bool | None = None) -> np.ndarray[Any, Any]:
    """x as a NumPy array. `copy=False` raises BufferError rather than copies; True always copies.

    Every layout is shared, and read-only data stays so. bfloat16 and float8 are shared as
    `ml_dtypes` types. 4-bit values are unpacked into a copy, and GPU memory is copied to the host.

    >>> interop.to_numpy(ad.ones(2, dtype=ad.bfloat16)).dtype
    dtype(bfloat16)
    """
    with named_errors("to_numpy"):
        check_copy(copy)
        if isinstance(x, np.ndarray):
            return x.copy() if copy else x
        tensor = _import(x, "to_numpy", _CPU, copy)
        if tensor.dtype not in NOT_IN_NUMPY:
            return tensor._as_array("to_numpy", BufferError)
        form = numpy_dtype(tensor.dtype, "to_numpy")
        return _as_bits(tensor, copy, "to_numpy")._as_array("to_numpy", BufferError).view(form)


def to_torch(x: object, *, copy: bool | None = None) -> Any:
    """x as a PyTorch tensor on the same device. `copy` is as for `to_numpy`.

    Negative strides are copied. So is read-only data, which PyTorch would let you overwrite;
    `copy=False` shares it on your word that nothing will. float4 becomes `float4_e2m1fn_x2`, with
    the last axis halved.

    >>> interop.to_torch(np.arange(3)[::-1])
    tensor([2, 1, 0])
    """
    torch = _framework("torch", "to_torch")
    with named_errors("to_torch"):
        check_copy(copy)
        if isinstance(x, torch.Tensor):
            return x.clone() if copy else x
        tensor = _import(x, "to_torch", None, copy)
        if tensor.device is not _CPU and not torch.cuda.is_available():
            raise BufferError(f"x is on {tensor.device}, which this PyTorch cannot use")
        obstacle = export_obstacle(tensor._layout, True) or _unguarded(tensor, copy)
        if tensor.dtype not in PACKED:
            return torch.from_dlpack(_Handover(_clear(tensor, obstacle, copy), "to_torch"))
        if tensor.dtype is not ad.float4_e2m1fn:
            raise BufferError(f"PyTorch cannot hold {tensor.dtype} values; cast x to int8 first")
        if not tensor.ndim or tensor.shape[-1] % 2:
            raise BufferError(
                f"PyTorch holds float4 in pairs along the last axis, but x has shape {tensor.shape}"
            )
        pairs = _as_pairs(_clear(tensor, obstacle or _splits_pairs(tensor), copy))
        return torch.from_dlpack(_Handover(pairs, "to_torch")).view(torch.float4_e2m1fn_x2)


def to_cupy(x: object, *, copy: bool | None = None) -> Any:
    """x as a CuPy array. `copy` is as for `to_numpy`, and read-only data as for `to_torch`.

    Host memory is copied to CuPy's current device. float8 is shared, and 4-bit values are unpacked
    into a copy, as `ml_dtypes` types that CuPy can hold but not compute on.
    """
    cupy = _framework("cupy", "to_cupy")
    with named_errors("to_cupy"):
        check_copy(copy)
        if isinstance(x, cupy.ndarray) and not copy:
            return x
        tensor = _import(x, "to_cupy", None, False if copy is False else None)
        dtype = tensor.dtype
        form = numpy_dtype(dtype, "to_cupy")
        if tensor.device is _CPU:
            tensor = import_tensor(tensor, "x", f"cuda:{cupy.cuda.Device().id}", copy)
        elif dtype not in PACKED:
            obstacle = address_obstacle(tensor._layout) or _unguarded(tensor, copy)
            tensor = snapshot(tensor, tensor.device) if copy else _clear(tensor, obstacle, copy)
        if dtype not in FLOAT8 and dtype not in PACKED:
            return cupy.from_dlpack(_Handover(tensor, "to_cupy"))
        return cupy.from_dlpack(_Handover(_as_bits(tensor, copy, "to_cupy"), "to_cupy")).view(form)


def to_jax(x: object, *, copy: bool | None = None) -> Any:
    """x as a JAX array on the same device. `copy` is as for `to_numpy`.

    JAX shares only memory that is aligned to 64 bytes and has no gaps, and takes it to be constant:
    do not write to x afterwards. 4-bit values are copied. 64-bit dtypes are refused unless
    `jax_enable_x64` is set, since JAX would narrow them.

    >>> interop.to_jax(ad.ones(2), copy=False)
    Array([1., 1.], dtype=float32)
    """
    jax = _framework("jax", "to_jax")
    with named_errors("to_jax"):
        check_copy(copy)
        if isinstance(x, jax.Array):
            return jax.numpy.array(x, copy=True) if copy else x
        tensor = _import(x, "to_jax", None, copy)
        form = numpy_dtype(tensor.dtype, "to_jax")
        if (narrowed := jax.dtypes.canonicalize_dtype(form)) != form:
            raise BufferError(
                f"JAX would narrow {tensor.dtype} to {narrowed}; set jax_enable_x64, or cast x"
            )
        if tensor.device is not _CPU:
            try:
                jax.devices("cuda")
            except RuntimeError:
                raise BufferError(f"x is on {tensor.device}, which this JAX cannot use") from None
        is_packed = tensor.dtype in PACKED
        if is_packed:
            if copy is False:
                raise BufferError(f"copy=False, but JAX cannot import {tensor.dtype}")
            # By way of a dtype that holds each value exactly, so that it stays on its device.
            tensor = tensor.cast(ad.float16 if tensor.dtype.is_floating_point else ad.int8)
        tensor = _clear(tensor, _jax_obstacle(tensor), copy)
        array = jax.numpy.from_dlpack(_Handover(tensor, "to_jax"), copy=False)
        return array.astype(form) if is_packed else array


class _Handover:
    """Exports a tensor as it lies, to a receiver that is known to take it."""

    __slots__ = ("_op", "_tensor")

    def __init__(self, tensor: ad.Tensor, op: str) -> None:
        self._tensor, self._op = tensor, op

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: object = None,
        copy: bool | None = None,
    ) -> object:
        versioned = max_version is not None and max_version[0] >= 1
        return self._tensor._capsule(self._op, stream, versioned, False)


def _framework(name: str, op: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ModuleNotFoundError(f"{op}: {name} is not installed", name=name) from None


def _import(x: object, op: str, device: ad.Device | None, copy: bool | None) -> ad.Tensor:
    if isinstance(x, ad.Tensor):
        x._check_real(op)
    return import_tensor(x, "x", device, copy)


def numpy_dtype(dtype: ad.DType, op: str) -> np.dtype[Any]:
    form: np.dtype[Any] = np.dtype(
        getattr(_framework("ml_dtypes", op), dtype.name) if dtype in NOT_IN_NUMPY else dtype.name
    )
    return form


def _clear(tensor: ad.Tensor, obstacle: str | None, copy: bool | None) -> ad.Tensor:
    """The tensor, or a row-major copy if something stands in the way of sharing it."""
    if obstacle is None:
        return tensor
    if copy is False:
        raise BufferError(f"copy=False, but x must be copied: {obstacle}")
    return snapshot(tensor, tensor.device)


def _unguarded(tensor: ad.Tensor, copy: bool | None) -> str | None:
    """For receivers that ignore the read-only flag. With `copy=False` the caller vouches."""
    return None if tensor._layout.writable or copy is False else "it is read-only"


def _as_bits(tensor: ad.Tensor, copy: bool | None, op: str) -> ad.Tensor:
    """An unsigned integer with the bits of each value, as the `ml_dtypes` types hold them."""
    if tensor.dtype not in PACKED:
        return reinterpret(tensor, BITS_OF_SIZE[tensor.dtype.itemsize], op)
    if copy is False:
        raise BufferError(
            f"copy=False, but x must be copied: ml_dtypes has a byte for each {tensor.dtype} value"
        )
    return reinterpret(tensor, ad.uint4, op).cast(ad.uint8)


def _splits_pairs(tensor: ad.Tensor) -> str | None:
    *outer, (_, step) = zip(tensor.shape, tensor.stride(), strict=True)
    if tensor.numel() and (step != 1 or any(size > 1 and stride % 2 for size, stride in outer)):
        return f"with strides {tensor.stride()}, neighbours along its last axis do not share a byte"
    return None


def _as_pairs(tensor: ad.Tensor) -> ad.Tensor:
    *sizes, width = tensor.shape
    strides = [stride // 2 for stride in tensor.stride()[:-1]]
    return reinterpret(tensor, ad.uint8, "to_torch", ((*sizes, width // 2), (*strides, 1)))


def _jax_obstacle(tensor: ad.Tensor) -> str | None:
    if not tensor.numel():
        return None
    if tensor.data_ptr() % _JAX_ALIGNMENT:
        return f"it is not aligned to {_JAX_ALIGNMENT} bytes"
    step = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride != step:
            return f"its strides {tensor.stride()} are not those of a dense or transposed array"
        step *= size
    return None
