"""Checks on the values in a tensor. A GPU raises their errors at the next read."""

from __future__ import annotations

import math

from .._core import formula as f
from .._core.dtype import compute_type, float32, int32
from .._core.formula import IDENTITY
from .._core.reducing import Combine, Reduce
from .._core.requiring import FLOAT32_MAX, RequireRange
from .._core.value import Value


def require_range(values: Value, low: float, high: float, subject: str, complaint: str) -> Value:
    """For a few float32 values. The int32 verdict is 1 if one is bad."""
    verdict = values.program.empty((1,), int32)
    values.program.emit(RequireRange(verdict, values, low, high, subject, complaint))
    return verdict


def require_up_to(x: Value, high: float, complaint: str) -> Value:
    """The verdict, without axes, on whether any of x's values, however many, is not 0 to `high`."""
    culprit = x.program.empty((), float32)
    if x.numel:
        is_good = (IDENTITY >= 0) & (high >= IDENTITY)
        bad_only = f.where(is_good, -math.inf, f.at_least(IDENTITY, -FLOAT32_MAX))
        or_zero = f.where(f.equal(IDENTITY, -math.inf), 0, IDENTITY)
        terms = x if x.ndim else x.unsqueeze(0)
        compute = compute_type(x.dtype) if x.dtype.is_floating_point else float32
        work = Reduce(culprit, Combine.MAX, bad_only, (terms,), compute, or_zero)
        x.program.emit(work)
    else:
        x.program.map(culprit, IDENTITY, 0, compute=float32)
    return require_range(culprit, 0, high, f"{x.name} holds", f", {complaint}").select(0, 0)
