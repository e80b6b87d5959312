"""A tensor's `repr`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._core.device import CPU
from .._core.dtype import OF_PYTHON_TYPE, float32
from .._core.tensor import Tensor
from ._dispatch import Op

_PREFIX = "Tensor("
_LINE_WIDTH = 80
_SUMMARISED_ABOVE = 1000
_EDGE = 3
# Many short axes cannot be summarised.
_MOST_SHOWN = 50_000
_EDGES = Op("repr", "_raw_views.edges")


def describe(x: Tensor) -> str:
    """The values, and whatever they do not tell: the shape, an unusual dtype, the device."""
    count = x.numel()
    is_large = count > _SUMMARISED_ABOVE
    shown = tuple([min(size, 2 * _EDGE) for size in x.shape]) if is_large else x.shape
    if not x._shows_values() or math.prod(shown) > _MOST_SHOWN:
        fake = ", fake=True" if x.is_fake else ""
        return f"{_PREFIX}shape={x.shape}, dtype={x.dtype}, device='{x.device}'{fake})"
    notes = []
    if shown != x.shape or (count == 0 and x.ndim > 1):
        notes.append(f"shape={x.shape}")
    if x.dtype not in (OF_PYTHON_TYPE.values() if count else [float32]):
        notes.append(f"dtype={x.dtype}")
    if x.device is not CPU:
        notes.append(f"device='{x.device}'")
    text = _PREFIX + (_format(x, shown) if count else "[]")
    if notes:
        rest = ", ".join(notes)
        fits = len(text.rpartition("\n")[2]) + len(f", {rest})") <= _LINE_WIDTH
        text += f", {rest}" if fits else f",\n{' ' * len(_PREFIX)}{rest}"
    return f"{text})"


def _format(x: Tensor, shown: tuple[int, ...]) -> str:
    source = x if shown == x.shape else _EDGES.call(x, _EDGE)
    values: np.ndarray[Any, Any] = source._readable("repr").numpy().reshape(shown)
    for axis, size in enumerate(x.shape):
        if size > shown[axis]:  # NumPy prints "..." in place of this entry, and never reads it.
            values = np.insert(values, _EDGE, 0, axis)
    finite = values[np.isfinite(values)]
    is_whole = values.dtype.kind == "f" and bool((finite % 1 == 0).all())
    with np.printoptions(legacy=False, formatter=None, sign="-", nanstr="nan", infstr="inf"):
        return np.array2string(
            values.astype(np.float32) if values.dtype == np.float16 else values,
            max_line_width=_LINE_WIDTH,
            precision=4,
            suppress_small=is_whole,
            separator=", ",
            prefix=_PREFIX,
            suffix=")",
            threshold=0 if shown != x.shape else _MOST_SHOWN,
            edgeitems=_EDGE,
            floatmode="maxprec_equal",
        )
