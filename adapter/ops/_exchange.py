"""Taking in other libraries' tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core.device import CPU, Device
from .._core.dlpack import structs
from .._core.dlpack.consumer import UnknownDeviceError
from .._core.errors import named_errors
from .._core.scopes import scopes
from .._core.tensor import Tensor
from ._sources import read
from ._transfer import allocate


def from_dlpack(
    source: object, /, *, device: Device | str | None = None, copy: bool | None = False
) -> Tensor:
    """A Tensor on the memory of any library's array. By default it never copies.

    `source` is a DLPack tensor or capsule, or offers `__cuda_array_interface__`,
    `__array_interface__`, the buffer protocol or `__array__`. `copy=None` copies what cannot be
    shared, which includes a move to `device`, and `copy=True` always copies.

    A GPU producer's pending work is ordered before ours at this call, and at no later time.
    Read-only data stays read-only. A PyTorch tensor that requires a gradient is refused, since
    the gradient would be lost: pass `tensor.detach()`.

    >>> ad.from_dlpack(np.arange(3)).tolist()
    [0, 1, 2]
    >>> ad.from_dlpack(np.arange(3, dtype=">i4"), copy=None).tolist()
    [0, 1, 2]
    """
    try:
        if device is None and copy is False:
            return as_tensor(source, "source")
        return import_tensor(source, "source", device, copy)
    except Exception:
        # Entering the scope only now takes a fifth off an import.
        with named_errors("from_dlpack"):
            raise


def from_numpy(array: np.ndarray[Any, Any], /) -> Tensor:
    """A Tensor on a NumPy array's memory. `ml_dtypes` types of 8 bits or more work too."""
    with named_errors("from_numpy"):
        if not isinstance(array, np.ndarray):
            raise TypeError(f"array must be a numpy.ndarray; got {type(array).__name__}")
        return as_tensor(array, "array")


def as_tensor(source: Any, name: str, may_copy: bool = False) -> Tensor:
    """A Tensor on the source's memory; or, if `may_copy`, a copy of what cannot be shared."""
    if isinstance(source, Tensor):
        return source
    try:
        tensor = read(source, may_copy)
    except BufferError as error:
        problem = f"cannot {'import' if may_copy else 'share the memory of'} {name}: {error}"
        raise BufferError(problem) from error if type(error) is UnknownDeviceError else None
    if tensor is None:
        raise TypeError(f"{name} must be a tensor that speaks DLPack; got {source!r:.80}")
    return tensor


def import_tensor(source: Any, name: str, device: Device | str | None, copy: bool | None) -> Tensor:
    check_copy(copy)
    target = None if device is None else Device(device)
    try:
        tensor = as_tensor(source, name, copy is not False)
    except BufferError as error:
        elsewhere = isinstance(error.__cause__, UnknownDeviceError)
        if not (elsewhere and target and copy is not False and hasattr(source, "__dlpack__")):
            raise
        tensor = as_tensor(_host_capsule(source, error), name, True)
    if target is None or target is tensor.device:
        return snapshot(tensor, tensor.device) if copy else tensor
    if copy is False:
        raise BufferError(
            f"copy=False, but {name} is on {tensor.device} and not {target}; pass copy=None"
        )
    return snapshot(tensor, target)


def check_copy(copy: object) -> None:
    if copy is not None and type(copy) is not bool:
        raise TypeError(f"copy must be True, False or None; got {copy!r:.80}")


def snapshot(x: Tensor, device: Device) -> Tensor:
    """A row-major copy that has read host memory by the time it returns, even under tracing."""
    if x.device is not device:
        return x.to(device)
    copy = allocate(tuple(x.shape), x.dtype, device, x.is_fake).copy_(x)
    return copy.synchronize() if device is CPU and scopes.recorder is None else copy


def _host_capsule(source: Any, refusal: BufferError) -> object:
    """Ask the producer for a copy of memory that only it can read."""
    try:
        return source.__dlpack__(max_version=structs.VERSION, dl_device=structs.device_code(CPU))
    except TypeError:
        raise refusal from None
