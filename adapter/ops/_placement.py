"""Moving a tensor to another device or dtype."""

from __future__ import annotations

from .._core.device import CPU, Device
from .._core.dtype import DType, as_dtype, check_convertible
from .._core.errors import named_errors
from .._core.scopes import refuse_capture
from .._core.tensor import Tensor, TensorLike
from ._dispatch import row_major
from ._exchange import as_tensor
from ._generated import cast, copy_
from ._transfer import allocate_pinned, is_pinned, transfer


def to(
    x: Tensor,
    device: Device | DType | str | None = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
) -> Tensor:
    """`to(dtype)` or `to(device, dtype=None)`. It shares x's memory if nothing changes.

    A copy between the host and a GPU waits, unless the host's side is pinned memory that no other
    library has. With `non_blocking`, any pinned memory will do, and a result on the host is pinned.

    >>> ad.arange(2).to("cpu", ad.float16).tolist()
    [0.0, 1.0]
    """
    with named_errors("to"):
        if dtype is None and _names_a_dtype(device):
            device, dtype = None, as_dtype(device)
        target = x.device if device is None else Device(device)  # type: ignore[arg-type]
        dtype = x.dtype if dtype is None else as_dtype(dtype)
        check_convertible(x.dtype, dtype)
        if target is not x.device:
            x = transfer(row_major(x), target, "to", non_blocking)
        return x if dtype is x.dtype else cast(x, dtype)


def cast_like(x: TensorLike, reference: TensorLike) -> Tensor:
    """`cast` to the dtype of `reference`, whose device and values play no part.

    >>> ad.arange(2).cast_like(ad.empty(0)).tolist()
    [0.0, 1.0]
    """
    with named_errors("cast_like"):
        try:
            target = as_dtype(reference.dtype)  # type: ignore[attr-defined]
        except (AttributeError, TypeError):
            target = as_tensor(reference, "reference").dtype
        return cast(x, target)


def pin_memory(x: Tensor) -> Tensor:
    """A CPU tensor in page-locked memory, which a GPU can copy while the host goes on.

    It is x itself if that is pinned already. It needs a GPU.
    """
    if x.device is not CPU:
        raise ValueError(f"pin_memory: the tensor is on {x.device}; only CPU tensors can be pinned")
    if x.is_fake or is_pinned(x):
        return x
    refuse_capture("pin_memory", "allocates page-locked memory")
    return copy_(allocate_pinned(x.shape, x.dtype), x)


def _names_a_dtype(value: object) -> bool:
    if value is None or isinstance(value, Device):
        return False
    try:
        as_dtype(value)
    except TypeError:
        return False
    return True
