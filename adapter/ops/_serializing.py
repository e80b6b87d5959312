"""Tensors as raw bytes, and as pickles."""

from __future__ import annotations

import copyreg
import math
import pickle
from typing import Any

import numpy as np

from .._core.device import CPU, Device
from .._core.dtype import DType, as_dtype
from .._core.errors import check_pickle_version, named_errors
from .._core.layout import byte_count, check_shape
from .._core.tensor import Tensor
from ._dispatch import Op
from ._from_values import copy_array
from ._options import Ints, as_ints, as_option
from ._placement import to
from ._transfer import allocate

# Users store pickles. A change to the state takes a new number, and old ones stay readable.
PICKLE_VERSION = 1
_AS_BYTES = Op("bytes", "_raw_views.as_bytes")
_AS_VALUES = Op("from_bytes", "_raw_views.as_values")


def to_bytes(x: Tensor) -> bytes:
    """The values as raw bytes: row-major, little-endian, and packed if the dtype is."""
    return host_bytes(x, "bytes").tobytes()


def host_bytes(x: Tensor, op: str) -> np.ndarray[Any, Any]:
    """It may share x's memory."""
    x._check_readable(op)
    raw = to(_AS_BYTES.call(x), CPU).numpy()
    if x.numel() * x.dtype._bits % 8:  # The rest of the last byte is not x's.
        raw = raw.copy()
        raw[-1] &= 0x0F
    return raw


def from_bytes(data: Any, shape: Ints, dtype: DType, device: Device | str | None = None) -> Tensor:
    """A tensor with a copy of `data`, which is any buffer laid out as `Tensor.bytes` gives it.

    >>> ad.Tensor.from_bytes(bytes([0x21, 0x0F]), [3], ad.int4).tolist()
    [1, 2, -1]
    """
    with named_errors("from_bytes"):
        sizes, dtype = as_ints("shape", as_option("shape", shape)), as_dtype(dtype)
        check_shape(sizes, dtype)
        raw, needed = _as_raw(data), byte_count(math.prod(sizes), dtype)
        if raw.size != needed:
            raise ValueError(f"data has {raw.size} bytes, but {dtype}{list(sizes)} takes {needed}")
        made: Tensor = _AS_VALUES.call(copy_array(raw, "data", device), sizes, dtype)
        return made


def _as_raw(data: Any) -> np.ndarray[Any, Any]:
    if isinstance(data, np.ndarray):  # Those of `ml_dtypes` types are no buffers.
        return np.ascontiguousarray(data).reshape(-1).view(np.uint8)
    try:
        view = memoryview(data)
    except TypeError:
        raise TypeError(f"data must be bytes or another buffer; got {data!r:.80}") from None
    return np.frombuffer(view if view.c_contiguous else view.tobytes(), np.uint8)


def reduce(x: Tensor, protocol: int) -> tuple[Any, ...]:
    """A pickle names only `adapter.Tensor`. Its state is plain data, led by the version."""
    payload: object = None
    if not x.is_fake:
        raw = host_bytes(x, "pickle")
        payload = pickle.PickleBuffer(raw.data) if protocol >= 5 else raw.tobytes()
    state = (PICKLE_VERSION, x.dtype.name, tuple(x.shape), str(x.device), payload)
    return copyreg.__newobj__, (Tensor,), state  # type: ignore[attr-defined]


def restore(x: Tensor, state: tuple[Any, ...]) -> None:
    with named_errors("unpickling a Tensor"):
        check_pickle_version(state[0], PICKLE_VERSION)
        _, dtype, shape, device, payload = state
        if payload is None:
            x._bind(allocate(shape, as_dtype(dtype), Device(device), fake=True))
        else:
            x._bind(from_bytes(payload, shape, dtype, device))
