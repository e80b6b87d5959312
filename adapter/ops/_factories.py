"""Making tensors. Dtypes default as in PyTorch, and the device to the thread's placement."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import dtype as dtypes
from .._core.device import CPU, Device, StreamLike
from .._core.dtype import DType, Kind, as_dtype
from .._core.errors import named_errors
from .._core.layout import MAX_BYTES, MAX_RANK, Shape
from .._core.scopes import current_device, scopes
from .._core.tensor import Tensor, TensorLike
from . import _generated
from ._dispatch import Op
from ._exchange import as_tensor
from ._generated import cast, contiguous, fill_, zero_
from ._named_streams import running_on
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
    """A copy of a number, any library's tensor, or nested sequences of those.

    Python floats become float32 and ints int64. By default a tensor keeps its dtype and
    device, and numbers and NumPy arrays go to the thread's placement.

    >>> ad.tensor([[1, 2.5]]).dtype
    float32
    """
    with named_errors("tensor"):
        dtype = None if dtype is None else as_dtype(dtype)
        if isinstance(data, np.generic | np.ndarray):
            return copy_array(np.asanyarray(data), "data", device, dtype)
        if hasattr(data, "__dlpack__"):
            return _copy_tensor(data, device, dtype)
        return _copy(_parse(data, dtype), _placed(device), dtype)


def from_data(array: Any, device: Device | str | None = None) -> Tensor:
    """A row-major copy of a NumPy array, which may have any strides or an `ml_dtypes` type.

    >>> ad.Tensor.from_data(np.arange(3, dtype=np.int8)).dtype
    int8
    """
    with named_errors("from_data"):
        if not isinstance(array, np.ndarray | np.generic):
            raise TypeError(f"array must be a numpy.ndarray; got {type(array).__name__}")
        as_dtype(array.dtype.name, "the array's dtype")
        return copy_array(np.asanyarray(array), "array", device)


def copy_array(
    array: np.ndarray[Any, Any], name: str, device: Device | str | None, dtype: DType | None = None
) -> Tensor:
    """The values that the array has now, even if the op that copies them runs later."""
    own = dtypes.BY_NAME.get(array.dtype.name)
    if own in dtypes.PACKED:  # NumPy gives each value a byte.
        array, dtype = array.astype(dtypes.exact_holder(own).name), dtype or own
    elif own and (not array.dtype.isnative or any(step % own.itemsize for step in array.strides)):
        array = array.astype(array.dtype.newbyteorder("="))
    source, target = as_tensor(array, name), _placed(device)
    if not source._shows_values():
        return _copy(as_tensor(array.copy(), name), target, dtype)
    made = _copy(source, target, dtype)
    return made.synchronize() if target is CPU else made


def _copy_tensor(data: object, device: Device | str | None, dtype: DType | None) -> Tensor:
    """Another library may change its tensor as soon as this returns, so the copy is not put off."""
    source = as_tensor(data, "data")
    made = _copy(source, device, dtype)
    if source is data or scopes.recorder is not None:
        return made
    return made.synchronize() if made.device is CPU else made.schedule()


def _copy(source: Tensor, device: Device | str | None, dtype: DType | None) -> Tensor:
    moved = to(source, device, dtype)
    is_shared = moved.device is source.device and moved.dtype is source.dtype
    return contiguous(moved, force_copy=is_shared)


def _placed(device: Device | str | None) -> Device:
    return current_device() if device is None else Device(device)


def _parse(data: object, dtype: DType | None) -> Tensor:
    _check_nesting(data)
    if _holds_tensors(data):
        found: list[DType] = []
        data = _as_numbers(data, found)
        dtype = dtype or functools.reduce(dtypes.promote, found)
    try:
        array = np.array(data)
    except ValueError:
        raise ValueError(f"data has sequences of unequal lengths; got {data!r:.80}") from None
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
    if dtype is dtypes.float4_e2m1fn and np.isnan(array).any():
        raise ValueError(f"data holds nan, which does not fit {dtype}")
    if dtype in dtypes.NOT_IN_NUMPY:
        return cast(as_tensor(array, "data"), dtype)
    with np.errstate(over="ignore"):
        return as_tensor(np.array(data, dtype.name), "data")


def _check_nesting(data: object) -> None:
    """Each level is walked once, however often its sequences recur, or hold themselves."""
    level = [data] if isinstance(data, list | tuple) else []
    for _ in range(MAX_RANK):
        nested = (x for x in level if not _is_flat(x))
        level = [*{id(y): y for x in nested for y in x if isinstance(y, list | tuple)}.values()]
        if not level:
            return
    raise ValueError(f"data is nested more than {MAX_RANK} deep")


def _holds_tensors(data: object) -> bool:
    if not isinstance(data, list | tuple):
        return hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray | np.generic)
    return not _is_flat(data) and any(map(_holds_tensors, data))


def _is_flat(sequence: Sequence[object]) -> bool:
    return set(map(type, sequence)) <= dtypes.OF_PYTHON_TYPE.keys()


def _as_numbers(data: Any, found: list[DType]) -> object:
    """Nested sequences with each tensor's values in its place. The dtypes go to `found`."""
    if isinstance(data, list | tuple):
        return [_as_numbers(member, found) for member in data]
    if isinstance(data, np.ndarray | np.generic):
        found.append(as_dtype(data.dtype))
        return data.tolist()
    if hasattr(data, "__dlpack__"):
        member = as_tensor(data, "data")
        found.append(member.dtype)
        return member._readable("tensor").tolist()
    found.append(dtypes.OF_PYTHON_TYPE.get(type(data), dtypes.bool_))
    return data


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
        dtype = dtypes.float32 if dtype is None else as_dtype(dtype)
        return _allocate(sizes, dtype, _placed(device))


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
