"""Moving a tensor to another device."""

from __future__ import annotations

from .._core.device import Device
from .._core.dtype import DType, as_dtype, check_convertible
from .._core.errors import named_errors
from .._core.tensor import Tensor
from ._dispatch import row_major
from ._generated import cast
from ._transfer import transfer


def to(x: Tensor, device: Device | DType | str | None = None, dtype: DType | None = None) -> Tensor:
    """`to(dtype)` or `to(device, dtype=None)`. It shares x's memory if nothing changes.

    A copy between the host and a GPU waits for that GPU's stream.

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
            x = transfer(row_major(x), target, "to")
        return x if dtype is x.dtype else cast(x, dtype)


def _names_a_dtype(value: object) -> bool:
    if value is None or isinstance(value, Device):
        return False
    try:
        as_dtype(value)
    except TypeError:
        return False
    return True
