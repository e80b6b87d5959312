"""Gradients of `linear` and `einsum`. Complex ones follow PyTorch's convention."""

from __future__ import annotations

import math

from ..._core.dtype import compute_type
from ..._core.formula import IDENTITY
from ..._core.products import halves_for
from ..._core.value import Value
from .._complex import conj
from .._einsum import force_library
from .._equation import parse
from .._linalg import epilogue_of, product_into
from .._network import Term, multiply_out
from .._raw_views import clear
from .call import Call, Rule
from .gated import differentiate_map


def _linear(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    activation: str | None,
    situ_beta: float,
    situ_linear_beta: float,
    residual: Value | None,
) -> None:
    program, (gradient,) = call.program, call.incoming
    epilogue = epilogue_of(activation, situ_beta, situ_linear_beta)
    if epilogue != IDENTITY:
        # The forward pass never stored what its activation saw, so that is computed again.
        product = program.empty(x.shape[:-1] + weight.shape[:-1], compute_type(x.dtype))
        product_into(product, x, weight.swap(0, -1), bias, residual)
        incoming, gradient = gradient, program.empty(product.shape, x.dtype)
        outs, inputs = (halves_for(incoming, each) for each in (gradient, product))
        differentiate_map(outs, epilogue, inputs, incoming)
    call.give(residual, gradient)
    call.give(bias, gradient)
    tokens, units = math.prod(x.shape[:-1]), math.prod(weight.shape[:-1])
    width = x.shape[-1]
    if call.wants(x, weight):
        gradient = gradient.reshape((tokens, units))
    if out := call.memory(x):
        product_into(out.reshape((tokens, width)), gradient, conj(weight).reshape((units, width)))
    if call.wants(weight):
        out = program.empty((units, width), x.dtype, name="result")
        product_into(out, gradient.swap(0, 1), conj(x).reshape((tokens, width)))
        call.give(weight, out.reshape(weight.shape))


def _einsum(call: Call, equation: str, library: str | None, **named: Value) -> None:
    program, (incoming,) = call.program, call.incoming
    force_library(program, library)
    tensors = [*named.values()]
    inputs, output, sizes = parse(equation, [x.shape for x in tensors])
    for x, labels in zip(tensors, inputs, strict=True):
        if not call.wants(x):
            continue
        others = [(y, own) for y, own in zip(tensors, inputs, strict=True) if y is not x]
        terms = [Term.of(incoming, output), *(Term.of(conj(y), own) for y, own in others)]
        out = program.empty(x.shape, incoming.dtype, name="result")
        if len(set(labels)) < len(labels):  # Only a diagonal takes part.
            clear(out)
        target = Term.of(out, labels)
        shared = [label for label in target.strides if any(label in t.strides for t in terms)]
        if len(shared) == len(target.strides):
            multiply_out(target, terms, sizes)
        elif x.numel:  # Along a label that x alone has, the gradient is constant.
            part = Term.of(program.empty(target.view(shared, sizes).shape, out.dtype), (*shared,))
            multiply_out(part, terms, sizes)
            program.copy(target.view(target.strides, sizes), part.view(target.strides, sizes))
        call.give(x, out)


RULES: dict[str, Rule] = {"linear": _linear, "einsum": _einsum}
