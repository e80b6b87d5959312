"""Matrix products. 16-bit ones accumulate in float32 and round once, after the activation."""

from __future__ import annotations

import math

from .._core.dtype import (
    ARITHMETIC,
    MODEL_FLOATS,
    complex64,
    complex128,
    compute_type,
    float32,
    int64,
)
from .._core.formula import EPILOGUES, IDENTITY, Formula, operands
from .._core.layout import Shape, broadcast_shapes
from .._core.primitives import Contract, Matmul
from .._core.products import finish_product
from .._core.value import Value
from ._checks import (
    as_activation,
    broadcast_to,
    check_dtype,
    check_parameter_dtype,
    check_rank,
    check_same_dtype,
)
from ._complex_parts import map_parts
from ._declare import op
from ._gated import GATES, halves, situ_formula
from ._options import as_positive

_DTYPES = (*ARITHMETIC, complex64, complex128)


@op()
def linear(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    activation: str | None = None,
    situ_beta: float = 0.0,
    situ_linear_beta: float = 0.0,
    residual: Value | None = None,
) -> Value:
    """activation(x @ weight.T + bias + residual), for x `[..., in]` and weight `[out, in]`.

    The result has x's dtype. With float32 x, the weight may be float16 or bfloat16.

    The gated activations `"swiglu"`, `"geglu"`, `"reglu"` and `"situ"` halve the last axis; the
    gate g is its first half and u its second. `"situ"` is cap(g, situ_beta) * sigmoid(g) *
    cap(u, situ_linear_beta), where cap(v, c) is c * tanh(v / c), or v if c is 0.

    >>> ad.tensor([1.0, 2.0]).linear(ad.tensor([[3.0, 4.0]]), ad.tensor([0.5])).tolist()
    [11.5]
    """
    check_dtype(x, _DTYPES)
    check_dtype(weight, MODEL_FLOATS if x.dtype is float32 else [x.dtype])
    check_rank(weight, "[out, in]", 1, 2)
    if not x.shape or x.shape[-1] != weight.shape[-1]:
        raise ValueError(
            f"x has shape {x.shape} and weight has shape {weight.shape}; "
            "their last axes must be equal"
        )
    other = weight.swap(0, -1)
    return _activated_product(x, other, bias, residual, activation, (situ_beta, situ_linear_beta))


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
    residual: Value | None = None,
) -> Value:
    """activation(x @ other + bias + residual), with NumPy's rules for vectors and for batch axes.

    `transpose_a` and `transpose_b` first swap an operand's last two axes, unless it is a vector.
    The bias and the residual broadcast to the product. The activations are those of `linear`.

    >>> ad.ones(5, 2, 3).matmul(ad.ones(4, 3), transpose_b=True).shape
    (5, 2, 4)
    """
    check_dtype(x, _DTYPES)
    check_same_dtype(x, other)
    x = x.swap(-1, -2) if transpose_a and x.ndim > 1 else x
    other = other.swap(-1, -2) if transpose_b and other.ndim > 1 else other
    _check_depths(x, other)
    return _activated_product(x, other, bias, residual, activation, (situ_beta, situ_linear_beta))


@op()
def mm(
    x: Value, other: Value, bias: Value | None = None, *, activation: str | None = None
) -> Value:
    """`matmul` for two matrices.

    >>> ad.tensor([[1, 2]]).mm(ad.tensor([[3], [4]])).tolist()
    [[11]]
    """
    check_rank(x, "[m, k]", 2)
    check_rank(other, "[k, n]", 2)
    return _product_of_alike(x, other, bias, activation)


@op()
def bmm(
    x: Value, other: Value, bias: Value | None = None, *, activation: str | None = None
) -> Value:
    """`matmul` for two batches of equally many matrices.

    >>> ad.ones(5, 2, 3).bmm(ad.ones(5, 3, 4)).shape
    (5, 2, 4)
    """
    check_rank(x, "[batch, m, k]", 3)
    check_rank(other, "[batch, k, n]", 3)
    if x.shape[0] != other.shape[0]:
        raise ValueError(f"x has shape {x.shape}, but other has a batch of {other.shape[0]}")
    return _product_of_alike(x, other, bias, activation)


@op()
def mv(x: Value, vec: Value, bias: Value | None = None, *, activation: str | None = None) -> Value:
    """`matmul` for a matrix and a vector. The activation cannot be a gated one.

    >>> ad.tensor([[1, 2], [3, 4]]).mv(ad.tensor([1, 1])).tolist()
    [3, 7]
    """
    check_rank(x, "[m, k]", 2)
    check_rank(vec, "[k]", 1)
    return _product_of_alike(x, vec, bias, as_activation(activation))


def _product_of_alike(x: Value, other: Value, bias: Value | None, activation: str | None) -> Value:
    check_dtype(x, _DTYPES)
    check_same_dtype(x, other)
    _check_depths(x, other)
    return _activated_product(x, other, bias, None, activation)


def _check_depths(x: Value, other: Value) -> None:
    if not (x.shape and other.shape) or x.shape[-1] != other.shape[-min(other.ndim, 2)]:
        raise ValueError(
            f"cannot multiply x of shape {x.shape} by {other.name} of shape {other.shape}"
        )


def _activated_product(
    a: Value,
    b: Value,
    bias: Value | None,
    residual: Value | None,
    activation: str | None,
    caps: tuple[float, float] = (0, 0),
) -> Value:
    program = a.program
    activation = as_activation(activation, also=GATES)
    epilogue = epilogue_of(activation, *caps)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if batch is None:
        raise ValueError(f"the batch axes of shapes {a.shape} and {b.shape} do not broadcast")
    shape = batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    if activation != "identity" and not a.dtype.is_floating_point:
        raise TypeError(f"activation {activation!r} needs floating operands; got {a.dtype}")
    for addend in filter(None, (bias, residual)):
        (check_parameter_dtype if a.dtype in MODEL_FLOATS else check_same_dtype)(a, addend)
    bias, residual = (x and broadcast_to(x, shape) for x in (bias, residual))
    if activation not in GATES:
        out = program.result(shape, a.dtype)
        _multiply(out, a, b, bias, residual, epilogue, batch)
        return out

    product = program.empty(shape, compute_type(a.dtype), name="the product")
    out = program.result(halves(product)[0].shape, a.dtype)
    if b.ndim > 1:
        _multiply(out, a, b, bias, residual, epilogue, batch)
    else:  # The halves are rows of `a`, which no kernel pairs.
        _multiply(product, a, b, bias, residual, IDENTITY, batch)
        finish_product(out, epilogue, [product])
    return out


def epilogue_of(activation: str | None, *caps: float) -> Formula:
    activation = as_activation(activation, also=GATES)
    gate_cap = as_positive("situ_beta", caps[0], or_zero=True)
    up_cap = as_positive("situ_linear_beta", caps[1], or_zero=True)
    if not (gate_cap or up_cap):
        return GATES.get(activation) or EPILOGUES[activation]
    if activation != "situ":
        raise ValueError(f"the situ betas {caps} need activation='situ'; got {activation!r}")
    return situ_formula(gate_cap, up_cap)


def product_into(
    out: Value, a: Value, b: Value, bias: Value | None = None, residual: Value | None = None
) -> None:
    """out = a @ b + bias + residual, for a matrix or vector b. `out` may have a's compute type."""
    bias, residual = (x and x.broadcast(out.shape) for x in (bias, residual))
    _multiply(out, a, b, bias, residual, IDENTITY, a.shape[:-2])


def _multiply(
    out: Value,
    a: Value,
    b: Value,
    bias: Value | None,
    residual: Value | None,
    epilogue: Formula,
    batch: Shape,
) -> None:
    """`out` has the product's shape, or half its columns for a gated epilogue."""
    program = out.program
    whole = (*out.shape[:-1], b.shape[-1]) if b.ndim > 1 else out.shape
    if a.shape[-1] == 0:
        zero = program.empty((), a.dtype)
        program.map(zero.as_bits(), IDENTITY, 0, compute=int64)
        _finish(out, epilogue, [zero.broadcast(whole), bias, residual])
        return
    shaped = [out, bias, residual]
    if b.ndim == 1:
        b, shaped = b.unsqueeze(-1), [x and x.unsqueeze(-1) for x in shaped]
    if a.ndim == 1:
        a, shaped = a.unsqueeze(-2), [x and x.unsqueeze(-2) for x in shaped]
    a, b = a.broadcast(batch + a.shape[-2:]), b.broadcast(batch + b.shape[-2:])
    shape = (*a.shape[:-1], b.shape[-1])
    if a.dtype not in MODEL_FLOATS:
        is_bare = bias is None and residual is None and epilogue == IDENTITY
        product = shaped[0] if is_bare and shaped[0] else program.empty(shape, a.dtype)
        joint = (*shape, a.shape[-1])
        left, right = a.unsqueeze(-2), b.swap(-1, -2).unsqueeze(-3)
        program.emit(Contract(product, left.broadcast(joint), right.broadcast(joint)))
        if not is_bare:
            _finish(out, epilogue, [product.reshape(whole), bias, residual])
        return
    if batch and all(n == 1 or not stride for n, stride in zip(batch, b.strides, strict=False)):
        # One matrix serves the whole batch, so the batch is just more rows: b is read once.
        rows = math.prod(shape[:-1])
        flat = [x and x.view((rows, x.shape[-1])) for x in shaped]
        if flat.count(None) == shaped.count(None):
            a, shaped = a.reshape((rows, a.shape[-1])), flat
            b = b.restride(b.shape[-2:], b.strides[-2:])
    target, bias, residual = shaped
    program.emit(Matmul(target or out, a, b, bias, epilogue, residual))


def _finish(out: Value, epilogue: Formula, terms: list[Value | None]) -> None:
    if not out.dtype.is_complex:
        finish_product(out, epilogue, terms)
        return
    given = [*filter(None, terms)]
    first, *others = operands(len(given))
    map_parts(out, sum(others, first), given, out.parts()[0].dtype)
