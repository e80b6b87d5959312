"""Mixtures of experts, through a layer's own `ExpertsInterface`. Routing stays the model's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS, ExpertsInterface

from .. import ops
from ._calls import is_autocast_to_another, is_plain, needs_gradient, proof_for
from ._formulas import INPUT, NO_MATCH, activation_of, gate_of, halves_of, input_of
from ._quantized import forget_if_training, quantized
from ._rebinding import named_by, with_swaps
from ._swapping import STATE
from ._terms import Unproven, term_of

# Those of transformers' implementations that compute the layer as its flags describe it.
EXACT_IMPLEMENTATIONS = (None, "eager", "auto", "batched_mm", "grouped_mm")
_OBSTACLES = {
    "has_post_expert_norm": "it normalises each expert's result",
    "_is_expert_parallel": "its experts are spread over processes",
    "_is_hooked": "its experts are spread over processes",
}


class Experts(NamedTuple):
    matrices: tuple[str, str]
    biases: tuple[str, str] | None
    is_transposed: bool
    options: dict[str, Any]


def has_experts(forward: Any) -> bool:
    return any(value is ALL_EXPERTS_FUNCTIONS for value in named_by(forward))


def derive_experts(module: Any, dtype: Any) -> Experts:
    for flag, obstacle in _OBSTACLES.items():
        if getattr(module, flag, False):
            raise Unproven(obstacle)
    first = "gate_up_proj" if module.has_gate else "up_proj"
    biases = (f"{first}_bias", "down_proj_bias") if module.has_bias else None
    for name in (first, "down_proj", *(biases or ())):
        if getattr(module, name).dtype is not dtype:
            raise Unproven(f"`{name}` is not {dtype}")
    return Experts((first, "down_proj"), biases, module.is_transposed, _options(module, dtype))


def _options(module: Any, dtype: Any) -> dict[str, Any]:
    if not module.has_gate:
        name, argument = activation_of(term_of(module.act_fn(input_of(dtype)))) or (None, None)
        if argument != INPUT:
            raise Unproven(NO_MATCH)
        return {"activation": name, "swiglu_fusion": "none"}
    gate = gate_of(term_of(module._apply_gate(input_of(dtype))))
    fusion, both = (gate and halves_of(gate)) or (None, None)
    if not gate or both != INPUT:
        raise Unproven(NO_MATCH)
    if gate.swiglu is None:
        return {"activation": gate.activation, "swiglu_fusion": fusion}
    names = ("swiglu_alpha", "swiglu_beta", "swiglu_limit")
    return {"swiglu_fusion": fusion, **dict(zip(names, gate.swiglu, strict=True))}


def _mix(module: Any, x: Any, ids: Any, weights: Any) -> Any:
    if not (is_plain(x) and is_plain(weights)) or is_autocast_to_another(x):
        return None
    if x.ndim != 2 or ids.ndim != 2 or weights.shape != ids.shape:
        return None
    state, parameters = module.__dict__[STATE], module._parameters
    experts = proof_for(module, state, derive_experts, x.dtype).formula
    if experts is None:
        return None
    matrices = [parameters[name] for name in experts.matrices]
    biases = [parameters[name] for name in experts.biases or ()]
    if needs_gradient(x, weights, *matrices, *biases):
        for matrix in matrices:
            forget_if_training(state, matrix)
        return None
    if not state.scheme:
        matrices = [matrix.mT for matrix in matrices] if experts.is_transposed else matrices
        return ops.routed_experts(x, ids, weights, *matrices, *biases, **experts.options)
    first, last = (
        quantized(state, name, parameters[name], experts.is_transposed) for name in experts.matrices
    )
    # The quantized op routes by itself, so it gets logits that lead to the model's choice.
    zeros, ids = weights.new_zeros(len(x), len(matrices[0]), dtype=torch.float32), ids.long()
    operands: list[Any] = [x, zeros.scatter(1, ids, 1.0), first, last, ids.shape[1], *biases]
    routed: Callable[..., Any] = ops.qmoe_woq
    return routed(
        *operands,
        router_weights=zeros.scatter_add(1, ids, weights.float()),
        renormalize=False,
        **experts.options,
    )


def _mix_or(original: Callable[..., Any], module: Any, /, *arguments: Any, **options: Any) -> Any:
    """Models name these three arguments in many ways, and mostly pass them by position."""
    result = _mix(module, *arguments) if len(arguments) == 3 and not options else None
    return original(module, *arguments, **options) if result is None else result


class _Interface(ExpertsInterface):  # type: ignore[misc]
    def get_interface(self, name: str | None, default: Callable[..., Any]) -> Callable[..., Any]:
        original: Callable[..., Any] = ALL_EXPERTS_FUNCTIONS.get_interface(name, default)
        return functools.partial(_mix_or, original) if name in EXACT_IMPLEMENTATIONS else original


experts_forward = with_swaps(lambda forward: {id(ALL_EXPERTS_FUNCTIONS): _Interface()})
