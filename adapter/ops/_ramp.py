"""Evenly spaced values, for `arange` and `linspace`."""

from __future__ import annotations

from .._core import dtype as dtypes
from .._core.formula import operands, where
from .._core.primitives import Position
from .._core.value import Number, Value

INDEX, FIRST, LAST, STEP, COUNT = operands(5)
# Counting from the nearer end makes both ends exact.
_RAMP = where(2 * INDEX < COUNT, FIRST + INDEX * STEP, LAST - (COUNT - 1 - INDEX) * STEP)


def ramp(x: Value, start: Number, last: Number, step: Number) -> Value:
    for number in (start, last, step):
        if number.type is int:
            x.program.require_range(number, dtypes.int64)
        if x.dtype._kind is dtypes.Kind.INTEGER and number is not step and x.numel:
            x.program.require_range(number, x.dtype)
    compute = dtypes.float64 if step.type is float else dtypes.int64
    is_direct = not (x.dtype.is_complex or x.dtype in dtypes.PACKED)
    values = x if is_direct else x.program.empty(x.shape, compute)
    x.program.map(values, _RAMP, Position(), start, last, step, x.numel, compute=compute)
    if not is_direct:
        x.program.copy(x, values)
    return x
