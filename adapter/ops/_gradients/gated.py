"""Gradients of the gated activations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..._core.derivative import derivative
from ..._core.dtype import compute_type
from ..._core.formula import Formula, operands
from ..._core.primitives import Map, MapInput
from ..._core.value import Value
from .. import _gated
from .._gated import halves
from .call import Call, Rule


def differentiate_map(
    outs: Sequence[Value | None], formula: Formula, inputs: Sequence[MapInput], incoming: Value
) -> None:
    """outs[i] = the gradient of inputs[i], where `incoming` is that of formula(inputs)."""
    factor, compute = operands(len(inputs) + 1)[-1], compute_type(incoming.dtype)
    for position, out in enumerate(outs):
        if out:
            slope = derivative(formula, position, factor)
            out.program.map(out, slope, *inputs, incoming, compute=compute)


def _rule(forward: Callable[..., Value], call: Call, x: Value, **options: Any) -> None:
    up, out = options.get("up"), call.memory(x)
    if up:
        outs = out, call.memory(up)
    else:
        assert out is not None
        outs = halves(out, options.get("dim", -1) % x.ndim)
    if x.numel:
        forward(x, **options)
        work = call.take_back(Map)
        # A formula takes the gate first, which in `glu` is the second half.
        in_order = outs[::-1] if forward is _gated.glu else outs
        differentiate_map(in_order, work.formula, work.inputs, call.incoming[0])


RULES: dict[str, Rule] = {
    forward.__name__: functools.partial(_rule, forward)
    for forward in (_gated.swiglu, _gated.geglu, _gated.reglu, _gated.glu)
}
