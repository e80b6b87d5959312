"""Matrix products. They accumulate in float32 and round once, after the bias and activation."""

from __future__ import annotations

import math

from .._core.dtype import MODEL_FLOATS, float32
from .._core.formula import ACTIVATIONS, EPILOGUES, Formula, operands, tanh
from .._core.formula import over_sigmoid_denominator as times_sigmoid
from .._core.layout import Shape, broadcast_shapes
from .._core.primitives import Matmul
from .._core.value import Value
from ._checks import (
    as_activation,
    broadcast_to,
    check_dtype,
    check_parameter_dtype,
    check_rank,
    check_same_dtype,
)
from ._declare import op
from ._gated import halves
from ._options import as_positive

GATE, UP, GATE_CAP, UP_CAP = operands(4)
_GATES = {"swiglu": "silu", "geglu": "gelu", "reglu": "relu", "situ": "silu"}


@op()
def linear(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    activation: str | None = None,
    situ_beta: float = 0.0,
    situ_linear_beta: float = 0.0,
) -> Value:
    """activation(x @ weight.T + bias), for x `[..., in]` and weight `[out, in]`.

    The result has x's dtype. With float32 x, the weight may be float16 or bfloat16.

    The gated activations `"swiglu"`, `"geglu"`, `"reglu"` and `"situ"` halve the last axis; the
    gate g is its first half and u its second. `"situ"` is cap(g, situ_beta) * sigmoid(g) *
    cap(u, situ_linear_beta), where cap(v, c) is c * tanh(v / c), or v if c is 0.

    >>> ad.tensor([1.0, 2.0]).linear(ad.tensor([[3.0, 4.0]]), ad.tensor([0.5])).tolist()
    [11.5]
    """
    check_dtype(x, MODEL_FLOATS)
    check_dtype(weight, MODEL_FLOATS if x.dtype is float32 else [x.dtype])
    check_rank(weight, "[out, in]", 1, 2)
    if not x.shape or x.shape[-1] != weight.shape[-1]:
        raise ValueError(
            f"x has shape {x.shape} and weight has shape {weight.shape}; "
            "their last axes must be equal"
        )
    other = weight.swap(0, -1)
    return _activated_product(x, other, bias, activation, (situ_beta, situ_linear_beta))


@op()
def matmul(
    x: Value,
    other: Value,
    bias: Value | None = None,
    *,
    activation: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    situ_beta: float = 0.0,
    situ_linear_beta: float = 0.0,
) -> Value:
    """activation(x @ other + bias), with NumPy's rules for vectors and for batch axes.

    `transpose_a` and `transpose_b` first swap an operand's last two axes, unless it is a vector.
    The bias broadcasts to the product. The activations are those of `linear`.

    >>> ad.ones(5, 2, 3).matmul(ad.ones(4, 3), transpose_b=True).shape
    (5, 2, 4)
    """
    check_dtype(x, MODEL_FLOATS)
    check_same_dtype(x, other)
    x = x.swap(-1, -2) if transpose_a and x.ndim > 1 else x
    other = other.swap(-1, -2) if transpose_b and other.ndim > 1 else other
    if not (x.shape and other.shape) or x.shape[-1] != other.shape[-min(other.ndim, 2)]:
        raise ValueError(f"cannot multiply x of shape {x.shape} by other of shape {other.shape}")
    return _activated_product(x, other, bias, activation, (situ_beta, situ_linear_beta))


def _activated_product(
    a: Value, b: Value, bias: Value | None, activation: str | None, caps: tuple[float, float]
) -> Value:
    program = a.program
    activation = as_activation(activation, also=_GATES)
    gate_cap = as_positive("situ_beta", caps[0], or_zero=True)
    up_cap = as_positive("situ_linear_beta", caps[1], or_zero=True)
    if (gate_cap or up_cap) and activation != "situ":
        raise ValueError(f"the situ betas {caps} need activation='situ'; got {activation!r}")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if batch is None:
        raise ValueError(f"the batch axes of shapes {a.shape} and {b.shape} do not broadcast")
    shape = batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    if bias is not None:
        check_parameter_dtype(a, bias)
        bias = broadcast_to(bias, shape)
    if activation not in _GATES:
        out = program.result(shape, a.dtype)
        _multiply(out, a, b, bias, EPILOGUES[activation], batch)
        return out

    product = program.empty(shape, float32, name="the product")
    gate, up = halves(product)
    out = program.result(gate.shape, a.dtype)
    _multiply(product, a, b, bias, EPILOGUES["identity"], batch)
    gated = ACTIVATIONS[_GATES[activation]](GATE)
    if gate_cap:
        gated = times_sigmoid(GATE_CAP * tanh(GATE / GATE_CAP), GATE)
    formula = gated * (UP_CAP * tanh(UP / UP_CAP) if up_cap else UP)
    program.map(out, formula, gate, up, gate_cap, up_cap, compute=float32)
    return out


def _multiply(
    out: Value, a: Value, b: Value, bias: Value | None, epilogue: Formula, batch: Shape
) -> None:
    program = out.program
    if a.shape[-1] == 0:
        program.map(out, epilogue, bias or 0.0, compute=float32)
        return
    if b.ndim == 1:
        b, out, bias = b.unsqueeze(-1), out.unsqueeze(-1), bias and bias.unsqueeze(-1)
    if a.ndim == 1:
        a, out, bias = a.unsqueeze(-2), out.unsqueeze(-2), bias and bias.unsqueeze(-2)
    a, b = a.broadcast(batch + a.shape[-2:]), b.broadcast(batch + b.shape[-2:])
    if batch and all(n == 1 or not stride for n, stride in zip(batch, b.strides, strict=False)):
        # One matrix serves the whole batch, so the batch is just more rows: b is read once.
        rows = math.prod(out.shape[:-1])
        flat_out = out.view((rows, out.shape[-1]))
        flat_bias = bias and bias.view((rows, out.shape[-1]))
        if flat_out and (flat_bias or not bias):
            a, out, bias = a.reshape((rows, a.shape[-1])), flat_out, flat_bias
            b = b.restride(b.shape[-2:], b.strides[-2:])
    program.emit(Matmul(out, a, b, bias, epilogue))
