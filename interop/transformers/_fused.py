"""A whole layer as one plan, whose checks are made once for each set of layouts.

Decoding is decided by the host's cost for each call. These give None for any call that they do not
take, and the layer then goes on to the separate ops or to its original code.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from adapter._core.dtype import MODEL_FLOATS, float32
from adapter._core.formula import IDENTITY, operands
from adapter._core.layout import memory_order
from adapter._core.quantized import Quantized
from adapter._core.value import Number, Value, Varying
from adapter.ops import _attention, _gated, _linalg, _norm, _quantized_matmul
from adapter.ops._checks import broadcast_to, check_dtype, check_same_dtype
from adapter.ops._tables import table_of

from ..ops._wrappers import plan_only
from ._formulas import Norm, Rotary

_OWN, _PARTNER, _COS, _SIN, _SIGN = operands(5)
_TURN = _OWN * _COS + _SIGN * _PARTNER * _SIN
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


@plan_only("rms_norm")
def norm(x: Value, weight: Value | None, bias: Value | None, fields: Norm) -> Value:
    formula = Norm(*fields)  # A plan's key keeps only plain tuples.
    if weight is not None and formula.offset:
        check_dtype(weight, MODEL_FLOATS)
        stored, weight = weight, x.program.empty(weight.shape, float32)
        x.program.map(weight, IDENTITY + formula.offset, stored, compute=float32)
    normalize = _norm.layer_norm if formula.is_centered else _norm.rms_norm
    return normalize(x, formula.shape or (), weight, bias, formula.eps)


@plan_only("rotary_embedding")
def rotary(
    q: Value, k: Value | None, cos: Value, sin: Value, fields: Rotary, is_backward: bool
) -> tuple[Value, ...]:
    """A map, since the rotary op takes each angle once and transformers' tables have it twice.

    To compare the two entries would wait for the device.
    """
    formula = Rotary(*fields)
    check_same_dtype(cos, sin)
    if cos.ndim != 3 or sin.shape != cos.shape:
        raise ValueError("the tables must be [B, S, width]")
    cos, sin = (_entries(table.unsqueeze(formula.head_axis), formula) for table in (cos, sin))
    signs = table_of(q.program, _signs).unsqueeze(1)
    if is_backward:
        signs, sin = _exchanged(signs), _exchanged(sin)
    results = []
    for x in filter(None, (q, k)):
        check_same_dtype(q, x)
        check_dtype(x, MODEL_FLOATS)
        width = 2 * cos.shape[-1]
        rest = x.shape[-1] - width if x.ndim == 4 else -1
        if rest < 0 or (rest and not formula.is_partial):
            raise ValueError("the tables do not fit")
        # As in PyTorch, a product keeps its operand's order and a concatenation does not.
        order = None if formula.is_partial else [*memory_order(x.strides[:3]), 3]
        out = x.program.empty(x.shape, x.dtype, order)
        turned, pairs = (_as_pairs(each.narrow(3, 0, width), formula) for each in (out, x))
        factors = [broadcast_to(each, pairs.shape) for each in (cos, sin, signs)]
        x.program.map(turned, _TURN, pairs, _exchanged(pairs), *factors, compute=float32)
        if rest:
            x.program.copy(out.narrow(3, width, rest), x.narrow(3, width, rest))
        results.append(out)
    return tuple(results)


def _signs() -> NDArray[np.float32]:
    return np.array([-1, 1], np.float32)


def _as_pairs(x: Value, formula: Rotary) -> Value:
    """`[..., 2, pairs]`."""
    pairs, step = x.shape[-1] // 2, x.strides[-1]
    strides = (step, 2 * step) if formula.is_interleaved else (pairs * step, step)
    return x.restride((*x.shape[:-1], 2, pairs), (*x.strides[:-1], *strides))


def _exchanged(pairs: Value) -> Value:
    return pairs.narrow(pairs.ndim - 2, 1, 2, -1) if pairs.shape[-2] == 2 else pairs


def _entries(table: Value, formula: Rotary) -> Value:
    check_dtype(table, MODEL_FLOATS)
    if formula.entries == "pairs":
        return table.unsqueeze(-2)
    if table.shape[-1] % 2:
        raise ValueError("the tables' width is odd")
    if formula.entries == "pairs in the first half":
        return table.narrow(3, 0, table.shape[-1] // 2).unsqueeze(-2)
    return _as_pairs(table, formula)


def _attend(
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


attention = plan_only("attention")(_attend)


@plan_only("attention")
def attention_to_cache(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    keys: Number,
    k_batch: Number,
    k_head: Number,
    v_batch: Number,
    v_head: Number,
    mask_batch: Number,
    typical_keys: int,
    scale: float | None,
) -> Value:
    """One token's attention to a dense cache of any length, whose strides are the numbers.

    k, v and the mask stand for where theirs start, and have the shapes of a cache of one key.
    """
    length = Varying(typical_keys, keys)

    def grown(x: Value, batch: Number, head: Number) -> Value:
        sequences, heads, _, width = x.shape
        strides = Varying(heads * length * width, batch), Varying(length * width, head), width, 1
        return x.restride((sequences, heads, length, width), strides)

    if mask is not None:
        mask = mask.restride((mask.shape[0], 1, 1, length), (Varying(length, mask_batch), 0, 0, 1))
    return _attend(q, grown(k, k_batch, k_head), grown(v, v_batch, v_head), mask, False, scale)
