"""Products of which a process holds only some terms. 16-bit sums stay in float32 until joined."""

from __future__ import annotations

from .._core.dtype import MODEL_FLOATS, DType, float32
from .._core.products import finish_product
from .._core.value import Value
from ._equation import parse
from ._gated import GATES, halves
from ._linalg import epilogue_of, linear, product_into
from ._network import Term, multiply_out, promoted


def partial_linear(
    x: Value,
    weight: Value,
    bias: Value | None,
    residual: Value | None,
    adds: bool,
    activation: str | None,
    caps: tuple[float, float],
) -> Value:
    """What the activation of `linear` sees. Bias and residual count only where one `adds` them."""
    program, (gate_cap, up_cap) = x.program, caps
    linear(
        *(x, weight, bias),
        activation=activation,
        situ_beta=gate_cap,
        situ_linear_beta=up_cap,
        residual=residual,
    )
    program.primitives.clear()  # It has only checked the arguments.
    out = program.result(x.shape[:-1] + weight.shape[:-1], _widened(x.dtype))
    product_into(out, x, weight.swap(0, -1), *((bias, residual) if adds else ()))
    return out


def finish_linear(
    total: Value, dtype: DType, activation: str | None, caps: tuple[float, float]
) -> Value:
    if total.dtype is dtype and activation in (None, "identity"):
        return total
    out = total.program.result((halves(total)[0] if activation in GATES else total).shape, dtype)
    finish_product(out, epilogue_of(activation, *caps), [total])
    return out


def partial_einsum(equation: str, operands: tuple[Value, ...]) -> Value:
    parsed, dtype = parse(equation, [x.shape for x in operands]), promoted(operands)
    out = operands[0].program.result(parsed.shape, _widened(dtype))
    terms = [Term.of(x, labels) for x, labels in zip(operands, parsed.inputs, strict=True)]
    multiply_out(Term.of(out, parsed.output), terms, parsed.sizes, dtype=dtype)
    return out


def _widened(dtype: DType) -> DType:
    return float32 if dtype in MODEL_FLOATS else dtype
