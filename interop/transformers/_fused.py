"""A whole layer as one plan, whose checks are made once for each set of layouts.

Decoding is decided by the host's cost for each call. These give None for any call that they do not
take, and the layer then goes on to the separate ops or to its original code.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable

from adapter._core.dtype import MODEL_FLOATS
from adapter._core.quantized import Quantized
from adapter._core.value import Value
from adapter.ops import _attention, _gated, _linalg, _quantized_matmul, _rotary
from adapter.ops._checks import check_dtype, check_same_dtype

from ..ops._wrappers import plan_only

# By the gate's activation, the op that applies it and that op's options.
GATES = {
    "silu": ("swiglu", ()),
    "gelu": ("geglu", ()),
    "gelu_tanh": ("geglu", ("tanh",)),
    "relu": ("reglu", ()),
}


def _project(
    x: Value,
    weight: Value | None,
    codes: Quantized | None,
    bias: Value | None,
    activation: str | None,
) -> Value:
    """The layer has either a weight or its quantized codes."""
    check_dtype(x, MODEL_FLOATS)
    for parameter in filter(None, (weight, bias)):
        check_same_dtype(x, parameter)
    if codes is not None:
        return _quantized_matmul.qlinear_woq(x, codes, bias, activation=activation)
    if weight is None:
        raise TypeError("the layer has no weight")
    return _linalg.linear(x, weight, bias, activation=activation)


linear = plan_only("linear")(_project)


@plan_only("linear")
def mlp(
    x: Value,
    first: Value | None,
    first_codes: Quantized | None,
    first_bias: Value | None,
    up: Value | None,
    up_codes: Quantized | None,
    up_bias: Value | None,
    last: Value | None,
    last_codes: Quantized | None,
    last_bias: Value | None,
    activation: str,
    is_gated: bool,
) -> Value:
    hidden = _project(x, first, first_codes, first_bias, None if is_gated else activation)
    if is_gated:
        has_up = up is not None or up_codes is not None
        values = _project(x, up, up_codes, up_bias, None) if has_up else None
        name, options = GATES[activation]
        gate: Callable[..., Value] = getattr(_gated, name)
        hidden = gate(hidden, *options, up=values)
    return _project(hidden, last, last_codes, last_bias, None)


@plan_only("rotary_embedding")
def rotary_pair(q: Value, k: Value, cos: Value, sin: Value, mode: str) -> tuple[Value, Value]:
    first, second = (_rotary.rotary_embedding(x, None, cos, sin, mode) for x in (q, k))
    return first, second


@plan_only("attention")
def attention(
    q: Value, k: Value, v: Value, mask: Value | None, is_causal: bool, scale: float | None
) -> Value:
    """transformers' `sdpa_attention_forward`, whose result is `[B, S, heads, D]`."""
    if {q.ndim, k.ndim, v.ndim} != {4}:
        raise ValueError("the operands must have four axes")
    queries = q.shape[2]
    causal = is_causal and mask is None and queries > 1
    if causal:  # PyTorch aligns the first query with the first key.
        if not queries <= k.shape[2] == v.shape[2]:
            raise ValueError("there are too few keys")
        k, v = k.narrow(2, 0, queries), v.narrow(2, 0, queries)
    out = q.program.empty((q.shape[0], queries, q.shape[1], v.shape[3]), q.dtype)
    q.program.destination = out.swap(1, 2)
    inspect.unwrap(_attention.attention)(q, k, v, mask, causal=causal, scale=scale)
    q.program.destination = None
    return out
