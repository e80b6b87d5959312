"""Random numbers. Each device's generator lies in its own memory, so a captured draw moves on."""

from __future__ import annotations

import os
from typing import Any

from .._core import dtype as dtypes
from .._core.device import Device, StreamLike
from .._core.dtype import DType, Kind, integer_range
from .._core.errors import named_errors
from .._core.locks import DRAW_LOCK
from .._core.scopes import refuse_capture, suspended
from .._core.tensor import Tensor, TensorLike
from . import _generated
from ._dispatch import Op
from ._exchange import as_tensor
from ._factories import empty
from ._from_values import tensor
from ._named_streams import running_on
from ._options import Ints, as_float, as_int, as_option, as_signed, as_word
from ._transfer import allocate

_UNIFORM = Op("uniform_", "_sampling.uniform")
_NORMAL = Op("normal_", "_sampling.normal")
_EXPONENTIAL = Op("exponential_", "_sampling.exponential")
_BERNOULLI = Op("bernoulli_", "_sampling.bernoulli")
_INTEGERS = Op("random_", "_sampling.integers")
_seed = int.from_bytes(os.urandom(8))
_states: dict[Device, Tensor] = {}


def manual_seed(seed: int) -> None:
    """Restart every device's generator. All give the same numbers for a seed, up to rounding.

    >>> ad.manual_seed(7)
    >>> first = ad.rand(3).tolist()
    >>> ad.manual_seed(7)
    >>> ad.rand(3).tolist() == first
    True
    """
    global _seed
    refuse_capture("manual_seed", "also applies to devices that are not in use yet")
    with named_errors("manual_seed"), DRAW_LOCK, suspended():
        _seed = as_word("seed", as_option("seed", seed))
        for state in _states.values():
            _generated.copy_(state, tensor([_seed, 0], dtypes.uint64))


def rand(*shape: Ints, dtype: DType | None = None, device: Device | str | None = None) -> Tensor:
    """A tensor of floats that are uniform on [0, 1)."""
    with named_errors("rand"):
        return uniform_(empty(*shape, dtype=dtype, device=device))


def randn(*shape: Ints, dtype: DType | None = None, device: Device | str | None = None) -> Tensor:
    """A tensor of floats from the standard normal distribution."""
    with named_errors("randn"):
        return normal_(empty(*shape, dtype=dtype, device=device))


def randint(
    low: int = 0,
    high: Ints | None = None,
    size: Ints | None = None,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
) -> Tensor:
    """`randint(high, size)` or `randint(low, high, size)`: int64 that are uniform on [low, high).

    >>> ad.randint(3, 4, [2]).tolist()
    [3, 3]
    """
    with named_errors("randint"):
        if size is None and high is None:
            raise TypeError(f"size is missing; got only the bound {low}")
        start, end, shape = (0, low, high) if size is None or high is None else (low, high, size)
        sizes: Any = size if shape is None else shape
        made = empty(sizes, dtype=dtypes.int64 if dtype is None else dtype, device=device)
        return random_(made, start, as_int("high", as_option("high", end)))


def uniform_(
    x: TensorLike,
    low: float = 0.0,
    high: float = 1.0,
    *,
    device: Device | StreamLike | str | None = None,
) -> Tensor:
    """Fill x with floats that are uniform on [low, high), once both are rounded to its dtype.

    >>> 2 <= ad.empty(1).uniform_(2, 3).item() < 3
    True
    """
    with named_errors("uniform_"), running_on("uniform_", device) as device:
        target = _target(x, device)
        if target.dtype not in dtypes.FLOAT_FORMATS:
            raise TypeError(f"x must be floating; got {target.dtype}")
        largest = dtypes.FLOAT_FORMATS[target.dtype].largest
        first = as_float("low", as_option("low", low), wide=True)
        end = as_float("high", as_option("high", high), wide=True)
        if not -largest <= first <= end <= largest:
            raise ValueError(f"low {low} and high {high} must be in order and fit {target.dtype}")
        return _drawn(_UNIFORM, target, first, end)


def normal_(
    x: TensorLike,
    mean: TensorLike | float = 0,
    stddev: TensorLike | float = 1,
    *,
    device: Device | StreamLike | str | None = None,
) -> Tensor:
    """Fill x from normal distributions. Tensors for `mean` and `stddev` broadcast to x.

    >>> ad.empty(2).normal_(ad.tensor([1.0, 5.0]), 0).tolist()
    [1.0, 5.0]
    """
    with named_errors("normal_"), running_on("normal_", device) as device:
        return _drawn(_NORMAL, _target(x, device), mean, stddev)


def exponential_(
    x: TensorLike, lambd: float = 1.0, *, device: Device | StreamLike | str | None = None
) -> Tensor:
    """Fill x from the exponential distribution whose mean is 1 / lambd.

    >>> ad.empty(1).exponential_().item() > 0
    True
    """
    with named_errors("exponential_"), running_on("exponential_", device) as device:
        return _drawn(_EXPONENTIAL, _target(x, device), lambd)


def bernoulli_(x: TensorLike, *, device: Device | StreamLike | str | None = None) -> Tensor:
    """Replace each element by 1 with the probability that it holds, and otherwise by 0.

    PyTorch's takes the probability as an argument; here that is `x.fill_(p).bernoulli_()`.

    >>> ad.tensor([0.0, 1.0]).bernoulli_().tolist()
    [0.0, 1.0]
    """
    with named_errors("bernoulli_"), running_on("bernoulli_", device) as device:
        return _drawn(_BERNOULLI, _target(x, device))


def random_(
    x: TensorLike,
    low: int | None = None,
    high: int | None = None,
    *,
    device: Device | StreamLike | str | None = None,
) -> Tensor:
    """Fill x with whole numbers that are uniform on [low, high).

    By default they run from 0 to the last that x holds with all below it. A lone argument is
    `low`, where PyTorch reads it as `high`.

    >>> ad.empty(2, dtype=ad.int8).random_(127).tolist()
    [127, 127]
    """
    with named_errors("random_"), running_on("random_", device) as device:
        target = _target(x, device)
        lowest, highest = _whole_range(target.dtype)
        first = 0 if low is None else as_int("low", as_option("low", low))
        end = highest + 1 if high is None else as_int("high", as_option("high", high))
        if not lowest <= first < end <= highest + 1:
            raise ValueError(
                f"low {first} must be less than high {end}, and the numbers between must be from "
                f"{lowest} to {highest} for {target.dtype}"
            )
        return _drawn(_INTEGERS, target, as_signed(first), as_signed(end - first))


def _whole_range(dtype: DType) -> tuple[int, int]:
    if dtype in dtypes.FLOAT_FORMATS:
        digits = dtypes.FLOAT_FORMATS[dtype].digits
        return -(2**digits), 2**digits
    if dtype not in dtypes.ARITHMETIC:
        raise TypeError(f"x must be bool, integer or floating; got {dtype}")
    return (0, 1) if dtype._kind is Kind.BOOL else integer_range(dtype)


def _target(x: TensorLike, device: Device | str | None) -> Tensor:
    target = as_tensor(x, "x")
    if device is not None and Device(device) is not target.device:
        raise ValueError(f"device is {device}, but x is on {target.device} and changes in place")
    return target


def _drawn(op: Op, x: Tensor, *parameters: object) -> Tensor:
    with DRAW_LOCK:
        # As in a generated wrapper. Only tensors and plain numbers can match a plan's key.
        state, kinds = _states.get(x.device), [getattr(p, "_layout", type(p)) for p in parameters]
        plan = state is not None and op.plans.get((x._layout, state._layout, *kinds))
        run = plan or op.call
        drawn: Tensor = run(x, state if plan else _state_for(x, parameters), *parameters)
    return drawn


def _state_for(x: Tensor, parameters: tuple[object, ...]) -> Tensor:
    if any(isinstance(each, Tensor) and each.is_fake for each in (x, *parameters)):
        return allocate((2,), dtypes.uint64, x.device, fake=True)
    if x.device not in _states:
        with suspended():
            _states[x.device] = tensor([_seed, 0], dtypes.uint64, x.device)
    return _states[x.device]
