"""Tensors of a given shape. Dtypes default as in PyTorch, and the device to the placement."""

from __future__ import annotations

import math
from typing import Any

from .._core import dtype as dtypes
from .._core.device import Device, StreamLike
from .._core.dtype import DType, Kind, as_dtype
from .._core.errors import named_errors
from .._core.layout import MAX_BYTES, Shape
from .._core.tensor import Tensor, TensorLike
from . import _generated
from ._dispatch import Op
from ._exchange import as_tensor
from ._from_values import placed
from ._generated import fill_, zero_
from ._named_streams import running_on
from ._options import Ints, as_float, as_int, as_ints, as_option
from ._transfer import allocate


def empty(*shape: Ints, dtype: DType | None = None, device: Device | str | None = None) -> Tensor:
    """A tensor whose values are not set. The shape is one sequence or separate ints."""
    with named_errors("empty"):
        sizes = as_ints("shape", as_option("shape", shape))
        dtype = dtypes.float32 if dtype is None else as_dtype(dtype)
        return _allocate(sizes, dtype, placed(device))


def _allocate(shape: Shape, dtype: DType, device: Device, fake: bool = False) -> Tensor:
    made = allocate(shape, dtype, device, fake)
    if dtype in dtypes.PACKED:  # To write half of a byte is to read the other, which must be set.
        _CLEAR.call(made)
    return made


def zeros(*shape: Ints, dtype: DType | None = None, device: Device | str | None = None) -> Tensor:
    """A tensor of zeros."""
    with named_errors("zeros"):
        return zero_(empty(*shape, dtype=dtype, device=device))


def ones(*shape: Ints, dtype: DType | None = None, device: Device | str | None = None) -> Tensor:
    """A tensor of ones."""
    with named_errors("ones"):
        return fill_(empty(*shape, dtype=dtype, device=device), 1)


def full(
    shape: Ints,
    fill_value: complex,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
) -> Tensor:
    """A tensor filled with one number, whose type gives the default dtype.

    >>> ad.full((2,), 7).tolist()
    [7, 7]
    """
    with named_errors("full"):
        number = _fill_value(fill_value)
        dtype = dtypes.OF_PYTHON_TYPE.get(type(number)) if dtype is None else dtype
        return fill_(empty(shape, dtype=dtype, device=device), number)


def empty_like(
    x: TensorLike, *, dtype: DType | None = None, device: Device | str | None = None
) -> Tensor:
    """`empty`, with x's shape and by default its dtype and device.

    The result is row-major, and is fake if x is.
    """
    with named_errors("empty_like"):
        like = as_tensor(x, "x")
        dtype = like.dtype if dtype is None else as_dtype(dtype)
        target = like.device if device is None else Device(device)
        return _allocate(tuple(like.shape), dtype, target, fake=like.is_fake)


def zeros_like(
    x: TensorLike, *, dtype: DType | None = None, device: Device | str | None = None
) -> Tensor:
    """`zeros`, with x's shape and by default its dtype and device."""
    with named_errors("zeros_like"):
        return zero_(empty_like(x, dtype=dtype, device=device))


def ones_like(
    x: TensorLike, *, dtype: DType | None = None, device: Device | str | None = None
) -> Tensor:
    """`ones`, with x's shape and by default its dtype and device."""
    with named_errors("ones_like"):
        return fill_(empty_like(x, dtype=dtype, device=device), 1)


def full_like(
    x: TensorLike,
    fill_value: complex,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
) -> Tensor:
    """`full`, with x's shape and by default its dtype and device."""
    with named_errors("full_like"):
        return fill_(empty_like(x, dtype=dtype, device=device), _fill_value(fill_value))


def fill(
    x: TensorLike,
    value: float,
    *,
    device: Device | StreamLike | str | None = None,
    out: TensorLike | None = None,
) -> Tensor:
    """A new tensor like x, on the device or stream `device` if given, full of `value`. See `fill_`.

    >>> ad.arange(2).fill(7).tolist()
    [7, 7]
    """
    if device is None:
        return _generated.fill(x, value, out=out)
    with named_errors("fill"), running_on("fill", device) as device:
        like = empty_like(x, device=device)
        return fill_(like, value) if out is None else _generated.fill(like, value, out=out)


def arange(
    start: float,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
) -> Tensor:
    """start, start + step, ... up to but without `end`; `arange(n)` starts at 0.

    The dtype is int64 if all three are ints, and otherwise float32.

    >>> ad.arange(1, 8, 3).tolist()
    [1, 4, 7]
    """
    with named_errors("arange"):
        bounds: Any = as_option("start", (0, start, step) if end is None else (start, end, step))
        for name, bound in zip(("start", "end", "step"), bounds, strict=True):
            as_float(name, bound, wide=True)
        first, stop, stride = bounds
        if stride == 0 or (stop - first) * stride < 0:
            raise ValueError(f"step {stride} does not lead from start {first} to end {stop}")
        if (stop - first) / stride > MAX_BYTES:
            raise ValueError(f"step {stride} gives too many values from {first} to {stop}")
        if dtype is not None and as_dtype(dtype)._kind < Kind.FLOAT and (first % 1 or stride % 1):
            raise ValueError(f"start {first} and step {stride} must be whole for dtype {dtype}")
        whole = all(isinstance(bound, int) for bound in bounds)
        count = -((first - stop) // stride) if whole else math.ceil((stop - first) / stride)
        if dtype is None:
            dtype = dtypes.int64 if whole else dtypes.float32
        out = empty(count, dtype=dtype, device=device)
        return _fill_ramp(out, first, first + max(count - 1, 0) * stride, stride)


def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included.

    >>> ad.linspace(0, 1, 3).tolist()
    [0.0, 0.5, 1.0]
    """
    with named_errors("linspace"):
        first = as_float("start", as_option("start", start), wide=True)
        last = as_float("end", as_option("end", end), wide=True)
        count = as_int("steps", as_option("steps", steps))
        if count < 0:
            raise ValueError(f"steps must not be negative; got {steps}")
        out = empty(count, dtype=dtype, device=device)
        if math.isinf(last - first):
            raise ValueError(f"start {start} and end {end} are too far apart for float64")
        return _fill_ramp(out, first, last, (last - first) / max(count - 1, 1))


def eye(
    n: int, m: int | None = None, *, dtype: DType | None = None, device: Device | str | None = None
) -> Tensor:
    """An `[n, m]` matrix, square by default, with ones on the diagonal and zeros elsewhere."""
    with named_errors("eye"):
        matrix = zeros(n, n if m is None else m, dtype=dtype, device=device)
        rows, columns = matrix.shape
        fill_(matrix.flatten()[:: columns + 1][: min(rows, columns)], 1)
        return matrix


def _fill_value(value: object) -> Any:
    number = as_option("fill_value", value)
    if not isinstance(number, int | float | complex):
        raise TypeError(f"fill_value must be a number; got {value!r:.80}")
    return number


def _fill_ramp(out: Tensor, first: float, last: float, step: float) -> Tensor:
    if not all(isinstance(number, int) for number in (first, last, step)):
        first, last, step = float(first), float(last), float(step)
    filled: Tensor = _RAMP.call(out, first, last, step)
    return filled


_CLEAR = Op("empty_", "_raw_views.clear")
_RAMP = Op("ramp_", "_ramp.ramp")
