"""Checks the experts' weights and activation, and runs the experts that the tokens chose."""

from __future__ import annotations

import math
from typing import NamedTuple

from .._core.dtype import MODEL_FLOATS, float32
from .._core.experts import Experts
from .._core.formula import ACTIVATIONS, IDENTITY, Formula
from .._core.quantized import Projection, Quantized
from .._core.value import Value
from ._checks import as_activation, check_dtype, check_parameter_dtype
from ._expert_choice import given_or, per_token
from ._gated import GATE, GATES, UP, swiglu_formula
from ._options import as_choice, as_float, as_positive

# In the order of the numbers that ONNX Runtime gives them.
_FUSIONS = ("none", "interleaved", "concat")
_PLAIN_SWIGLU = (1.0, 0.0, math.inf)


class Activation(NamedTuple):
    """The options that say what lies between an expert's two products."""

    name: str | None
    fusion: str | int | None
    alpha: float | None
    beta: float | None
    limit: float | None
    gelu_mode: str | None


class Layer(NamedTuple):
    first: Projection
    up: Projection | None
    down: Projection
    activation: Formula
    weighs_input: bool
    int8_activations: bool = False

    @property
    def experts(self) -> int:
        return self.down.weight.shape[0]

    def apply(
        self, x: Value, ids: Value, weights: Value, shared: Value | None, *, ids_are_valid: bool
    ) -> Value:
        program, hidden = x.program, x.shape[-1]
        if shared is not None:
            check_parameter_dtype(x, shared)
            shared = per_token(x, shared, hidden)
        result = program.result(x.shape, x.dtype)
        rows = (ids.shape[0], hidden)
        out = result.view(rows)
        if out is None:
            result = program.empty(x.shape, x.dtype)
            out = result.reshape(rows)
        if ids.shape[1] == 0:
            program.map(out, IDENTITY, shared or 0.0, compute=float32)
            return result
        layer = self
        if self.down.weight.shape[2] == 0:
            x, layer = self._with_one_idle_unit(x)
        x, experts = x.reshape(rows), layer[:5]
        program.emit(
            Experts(out, x, ids, weights, *experts, shared, ids_are_valid, layer.int8_activations)
        )
        return result

    def _with_one_idle_unit(self, x: Value) -> tuple[Value, Layer]:
        """Experts of no width give their last bias, and so do these, which kernels can run."""
        hidden = x.shape[-1]
        zeros = x.program.empty((hidden,), x.dtype)
        x.program.map(zeros, IDENTITY, 0.0, compute=float32)
        weight = zeros.broadcast((self.experts, 1, hidden))
        down = Projection(weight.swap(1, 2), self.down.bias)
        idle = Layer(Projection(weight), None, down, IDENTITY, self.weighs_input)
        return zeros.broadcast(x.shape), idle


def expert_layer(
    x: Value,
    fc1: Projection,
    fc2: Projection,
    fc3_experts: Value | Quantized | None,
    fc3_bias: Value | None,
    apply_router_weight_on_input: bool | None,
    activation: Activation,
) -> Layer:
    check_dtype(x, MODEL_FLOATS)
    if not x.shape:
        raise ValueError("x must have shape [..., hidden]; got ()")
    if fc3_experts is None and fc3_bias is not None:
        raise ValueError("fc3_bias is given, but fc3_experts is not")
    fc3 = None if fc3_experts is None else Projection(fc3_experts, fc3_bias)
    hidden, shape = x.shape[-1], fc2.weight.shape
    if len(shape) != 3 or shape[1] != hidden or shape[0] == 0:
        raise ValueError(
            f"fc2_experts must have shape [experts, {hidden}, intermediate], with at least one "
            f"expert; got {shape}"
        )
    experts, _, width = shape
    fusion = _fusion(activation.fusion, fc1.weight.shape, width, fc3 is not None)
    _check_shapes(x, "fc1", fc1, (experts, width if fusion == "none" else 2 * width, hidden))
    _check_shapes(x, "fc2", fc2, shape)
    if fc3 is not None:
        _check_shapes(x, "fc3", fc3, (experts, width, hidden))
    first, up = fc1, fc3
    if fusion == "concat":
        first, up = _rows(fc1, 0, width, 1), _rows(fc1, width, width, 1)
    elif fusion == "interleaved":
        first, up = _rows(fc1, 0, width, 2), _rows(fc1, 1, width, 2)
    weighs_input = given_or(apply_router_weight_on_input, False)
    return Layer(first, up, fc2, _formula(activation, is_gated=up is not None), weighs_input)


def _fusion(given: str | int | None, fc1: tuple[int, ...], width: int, has_fc3: bool) -> str:
    if given is None:
        return "concat" if not has_fc3 and fc1[1:2] == (2 * width,) else "none"
    name = dict[object, str](enumerate(_FUSIONS)).get(given, given)
    fusion = as_choice("swiglu_fusion", name, _FUSIONS)
    if has_fc3 and fusion != "none":
        raise ValueError(
            f"swiglu_fusion={given!r} puts both halves in fc1_experts, so it takes no fc3_experts"
        )
    return fusion


def _check_shapes(x: Value, name: str, projection: Projection, shape: tuple[int, ...]) -> None:
    weight, bias = projection
    if weight.shape != shape:
        raise ValueError(f"{name}_experts must have shape {shape}; got {weight.shape}")
    if bias is not None:
        check_parameter_dtype(x, bias)
        if bias.shape != shape[:2]:
            raise ValueError(f"{bias.name} must have shape {shape[:2]}; got {bias.shape}")


def _rows(projection: Projection, start: int, count: int, step: int) -> Projection:
    weight, bias = projection

    def part(value: Value) -> Value:
        return value.narrow(1, start, count, step)

    if isinstance(weight, Value):
        return Projection(part(weight), bias and part(bias))
    scales, zero_points = (x and part(x) for x in (weight.scales, weight.zero_points))
    rows = weight._replace(codes=part(weight.codes), scales=scales, zero_points=zero_points)
    return Projection(rows, bias and part(bias))


def _formula(options: Activation, *, is_gated: bool) -> Formula:
    name = as_activation(given_or(options.name, "swiglu" if is_gated else "relu"), also=GATES)
    if name in GATES and not is_gated:
        raise ValueError(
            f"activation={name!r} is gated, so it needs fc3_experts, or fc1_experts with twice as "
            "many rows as fc2_experts has columns"
        )
    limit = given_or(options.limit, math.inf)
    swiglu = (
        as_float("swiglu_alpha", given_or(options.alpha, 1.0)),
        as_float("swiglu_beta", given_or(options.beta, 0.0)),
        limit if limit == math.inf else as_positive("swiglu_limit", limit, or_zero=True),
    )
    if name != "swiglu" and swiglu != _PLAIN_SWIGLU:
        raise ValueError(
            f"swiglu_alpha, swiglu_beta and swiglu_limit are {swiglu}, which needs "
            f"activation='swiglu'; got {name!r}"
        )
    if as_choice("gelu_mode", given_or(options.gelu_mode, "none"), ("none", "tanh")) == "tanh":
        if name not in ("gelu", "geglu", "gelu_tanh", "fast_gelu"):
            raise ValueError(f"gelu_mode='tanh' needs activation='gelu' or 'geglu'; got {name!r}")
        name = "gelu_tanh"
    if name in GATES:
        return swiglu_formula(*swiglu) if name == "swiglu" else GATES[name]
    return ACTIVATIONS[name](GATE) * UP if is_gated else ACTIVATIONS[name](GATE)
