"""Making tensors. Dtypes default as in PyTorch, and the device to the CPU."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._core import dtype as dtypes
from .._core.device import CPU, Device
from .._core.dtype import DType, Kind, as_dtype
from .._core.errors import named_errors
from .._core.layout import MAX_BYTES
from .._core.tensor import Tensor, TensorLike
from ._dispatch import Op
from ._exchange import as_tensor
from ._generated import cast, contiguous, fill_, zero_
from ._options import Ints, as_float, as_int, as_ints, as_option
from ._placement import to
from ._transfer import allocate

_DTYPE_OF_NUMPY_KIND = {
    "b": dtypes.bool_,
    "i": dtypes.int64,
    "u": dtypes.int64,
    "f": dtypes.float32,
    "c": dtypes.complex64,
}


def tensor(data: object, dtype: DType | None = None, device: Device | str | None = None) -> Tensor:
    """A copy of a number, nested sequences of numbers, or any library's tensor.

    Python floats become float32 and ints int64. A tensor keeps its dtype and device by default.

    >>> ad.tensor([[1, 2.5]]).dtype
    float32
    """
    with named_errors("tensor"):
        dtype = None if dtype is None else as_dtype(dtype)
        if isinstance(data, np.generic):
            data = np.asarray(data)
        source = as_tensor(data, "data") if hasattr(data, "__dlpack__") else _parse(data, dtype)
        moved = to(source, device, dtype)
        return contiguous(moved, force_copy=moved._storage is source._storage)


def _parse(data: object, dtype: DType | None) -> Tensor:
    array = np.array(data)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"data must hold numbers that fit 64 bits; got {data!r:.80}")
    dtype = dtype or _inferred_dtype(data, array)
    if array.dtype.kind == "c" and not dtype.is_complex:
        raise TypeError(f"data is complex, which {dtype} cannot hold")
    if dtype._kind is Kind.INTEGER:
        low, high = dtypes.integer_range(dtype)
        for number in np.array(data, object).flat:
            if not low - 1 < number < high + 1:
                raise ValueError(f"data holds {number}, which does not fit {dtype}")
    if dtype in dtypes.NOT_IN_NUMPY:
        return cast(as_tensor(array, "data"), dtype)
    with np.errstate(over="ignore"):
        return as_tensor(np.array(data, dtype.name), "data")


def _inferred_dtype(data: Any, array: np.ndarray[Any, Any]) -> DType:
    first = data
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, np.generic | np.ndarray):
        return as_dtype(array.dtype)
    # NumPy reads a mix of huge and small ints as floats.
    is_huge = array.dtype.kind == "f" and array.max(initial=0) >= 2**63
    if is_huge and all(isinstance(number, int) for number in np.array(data, object).flat):
        return dtypes.int64
    return _DTYPE_OF_NUMPY_KIND[array.dtype.kind]


def empty(*shape: Ints, dtype: DType | None = None, device: Device | str | None = None) -> Tensor:
    """A tensor whose values are not set. The shape is one sequence or separate ints."""
    with named_errors("empty"):
        sizes = as_ints("shape", as_option("shape", shape))
        return allocate(
            sizes,
            dtypes.float32 if dtype is None else as_dtype(dtype),
            CPU if device is None else Device(device),
        )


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
    fill_value: float,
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
    """`empty`, with x's shape and by default its dtype and device. The result is row-major."""
    with named_errors("empty_like"):
        like = as_tensor(x, "x")
        dtype = like.dtype if dtype is None else dtype
        return empty(like.shape, dtype=dtype, device=like.device if device is None else device)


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
    fill_value: float,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
) -> Tensor:
    """`full`, with x's shape and by default its dtype and device."""
    with named_errors("full_like"):
        return fill_(empty_like(x, dtype=dtype, device=device), _fill_value(fill_value))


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
        if (
            dtype is not None
            and not as_dtype(dtype).is_floating_point
            and (first % 1 or stride % 1)
        ):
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


def _fill_value(value: object) -> float:
    number = as_option("fill_value", value)
    if not isinstance(number, int | float):
        raise TypeError(f"fill_value must be a real number; got {value!r:.80}")
    return number


def _fill_ramp(out: Tensor, first: float, last: float, step: float) -> Tensor:
    if not all(isinstance(number, int) for number in (first, last, step)):
        first, last, step = float(first), float(last), float(step)
    filled: Tensor = _RAMP.call(out, first, last, step)
    return filled


_RAMP = Op("ramp_", "_ramp.ramp")
