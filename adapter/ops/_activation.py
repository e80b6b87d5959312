"""Gated activations. The pointwise ones are a table in `_core/formula.py`."""

from __future__ import annotations

import math

from .._core.dtype import MODEL_FLOATS, compute_type, float64
from .._core.formula import at_least, at_most, operands, over_sigmoid_denominator
from .._core.value import Value
from ._checks import check_dtype, check_same_dtype
from ._declare import op
from ._options import as_float, as_positive

GATE, UP, ALPHA, BETA, LIMIT = operands(5)
_SWIGLU = over_sigmoid_denominator(GATE, GATE) * UP
_CLAMPED_GATE = at_most(GATE, LIMIT)
_GENERAL_SWIGLU = over_sigmoid_denominator(_CLAMPED_GATE, ALPHA * _CLAMPED_GATE) * (
    at_least(at_most(UP, LIMIT), -LIMIT) + BETA
)


@op(in_place_safe=True)
def swiglu(
    x: Value,
    alpha: float = 1.0,
    beta: float = 0.0,
    limit: float | None = None,
    *,
    up: Value | None = None,
) -> Value:
    """g * sigmoid(alpha * g) * (u + beta), computed in float32 and rounded once.

    The gate g is the first half of x's last axis and u is the second; with `up`, g is all of x
    and u is `up`. A `limit` first clamps g from above and u on both sides.

    >>> ad.tensor([0.0, 20.0, 5.0, 2.0]).swiglu().tolist()
    [0.0, 40.0]
    """
    check_dtype(x, (*MODEL_FLOATS, float64))
    if up is None:
        gate, up = halves(x)
    else:
        gate = x
        check_same_dtype(x, up)
        if up.shape != x.shape:
            raise ValueError(f"up has shape {up.shape}, but x has shape {x.shape}")
    options = (
        as_float("alpha", alpha),
        as_float("beta", beta),
        math.inf if limit in (None, math.inf) else as_positive("limit", limit, or_zero=True),
    )
    out = x.program.result(gate.shape, x.dtype)
    if options == (1, 0, math.inf):
        x.program.map(out, _SWIGLU, gate, up, compute=compute_type(x.dtype))
    else:
        x.program.map(out, _GENERAL_SWIGLU, gate, up, *options, compute=compute_type(x.dtype))
    return out


def halves(x: Value) -> tuple[Value, Value]:
    if not x.shape or x.shape[-1] % 2:
        raise ValueError(
            f"{x.name} has shape {x.shape}, but its last axis must split into two equal halves"
        )
    half = x.shape[-1] // 2
    return x.narrow(-1, 0, half), x.narrow(-1, half, half)
