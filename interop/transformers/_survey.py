"""Decides what each module of a model becomes, and changes none of them."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.nn.utils import parametrize

from ._attention import attention_forward, attention_obstacle, interfaces_in, rotaries_in
from ._calls import FLOATS, Derive, proof_for
from ._experts import EXACT_IMPLEMENTATIONS, derive_experts, experts_forward, has_experts
from ._formulas import NO_MATCH
from ._linear import IS_TRANSPOSED, linear_forward
from ._mlps import derive_mlp, mlp_forward
from ._norms import derive_norm, norm_forward
from ._proofs import Proof
from ._quantized import misfit, quantized
from ._swapping import Setting, State, has_own_forward, original_class, patched, unpatched
from ._terms import Unproven


class Verdict(NamedTuple):
    setting: Setting
    replaced: str = ""
    left: str = ""


class Survey:
    def __init__(self, model: Any, scheme: str | None) -> None:
        self._model, self._scheme = model, scheme
        floats = (x.dtype for x in model.parameters() if x.is_floating_point())
        self._dtype = next(floats, torch.float32)
        self._head = getattr(model, "get_output_embeddings", lambda: None)()
        self._routers = set(_routers_in(model))
        # Activations and such, whose work a replaced parent does.
        self._absorbed: set[Any] = set()

    def verdicts(self) -> Iterator[tuple[str, Any, Verdict]]:
        for name, module in self._model.named_modules():
            try:
                verdict = self._judge(module)
            except Unproven as reason:
                is_listed = _computes(module) and module not in self._absorbed
                verdict = Verdict(unpatched(module), left=str(reason) * is_listed)
            yield name, module, verdict

    def _judge(self, module: Any) -> Verdict:
        forward = original_class(module).forward
        if has_own_forward(module):
            raise Unproven("something else has replaced its forward")
        if parametrize.is_parametrized(module):
            raise Unproven("it is parametrized")
        for name, parameter in module.named_parameters(recurse=False):
            if type(parameter) is not torch.nn.Parameter:
                raise Unproven(f"`{name}` is a {type(parameter).__name__}")
            if parameter.dtype not in FLOATS:
                raise Unproven(f"`{name}` is {parameter.dtype}")
            if parameter.device.type not in ("cpu", "cuda", "meta"):
                raise Unproven(f"`{name}` is on {parameter.device}")
        if forward in IS_TRANSPOSED:
            return self._linear(module, IS_TRANSPOSED[forward])
        if has_experts(forward):
            return self._experts(module)
        if interfaces_in(forward) or rotaries_in(forward):
            return self._attention(module, forward)
        if not _computes(module) or not _takes_one_input(forward):
            raise Unproven(NO_MATCH)
        if any(map(_has_parameters, module.children())):
            state = State()
            self._prove(module, state, derive_mlp)
            return Verdict(patched(module, mlp_forward, state), "mlp")
        state = State()
        norm = self._prove(module, state, derive_norm).formula
        name = "layer_norm" if norm.is_centered else "rms_norm"
        return Verdict(patched(module, norm_forward, state), name)

    def _prove(self, module: Any, state: State, derive: Derive) -> Proof:
        dtype = next(module.parameters()).dtype if _has_parameters(module) else self._dtype
        if dtype not in FLOATS:
            raise Unproven(f"it is {dtype}")
        proof = proof_for(module, state, derive, dtype)
        if proof.formula is None:
            raise Unproven(proof.failure)
        self._absorbed.update(module.get_submodule(".".join(path)) for path in proof.inlined)
        return proof

    def _linear(self, module: Any, is_transposed: bool) -> Verdict:
        if not {"weight", "bias"} <= module._parameters.keys():
            raise Unproven("its weight or bias is computed, and not a parameter")
        verdict = Verdict(patched(module, linear_forward, State()), "linear")
        if self._scheme and module in self._routers:
            return verdict._replace(
                left="not quantized: a router's errors change which experts run"
            )
        return self._quantize(module, verdict, ["weight"], is_transposed)

    def _experts(self, module: Any) -> Verdict:
        name = module.config._experts_implementation
        if name not in EXACT_IMPLEMENTATIONS:
            raise Unproven(f"its implementation is {name!r}")
        state = State()
        experts = self._prove(module, state, derive_experts).formula
        verdict = Verdict(patched(module, experts_forward, state), "experts")
        return self._quantize(module, verdict, experts.matrices, experts.is_transposed)

    def _quantize(self, module: Any, verdict: Verdict, names: Any, is_transposed: bool) -> Verdict:
        if not self._scheme:
            return verdict
        # A head of fewer bits costs far more accuracy than any other layer.
        scheme = "int8" if module is self._head else self._scheme
        weights = {name: module._parameters[name] for name in names}
        for weight in weights.values():
            if reason := misfit(scheme, weight.shape[-1 - is_transposed]):
                return verdict._replace(left=f"not quantized: {reason}")
        state = verdict.setting.state
        assert state
        state.scheme = scheme
        for name, weight in weights.items():
            if not weight.is_meta:
                quantized(state, name, weight, is_transposed)
        return verdict._replace(replaced=f"{verdict.replaced} in {scheme}")

    def _attention(self, module: Any, forward: Any) -> Verdict:
        obstacles = {"attention": "it does not go through AttentionInterface"}
        for interface in interfaces_in(forward):
            obstacles["attention"] = attention_obstacle(module, interface) or ""
        for rotary in rotaries_in(forward):
            try:
                rotary.derive(self._dtype, self._dtype)
                obstacles["rotary"] = ""
            except Unproven as reason:
                obstacles.setdefault("rotary", str(reason))
        replaced = ", ".join(part for part, obstacle in obstacles.items() if not obstacle)
        left = "; ".join(f"{part}: {obstacle}" for part, obstacle in obstacles.items() if obstacle)
        if not replaced or self._dtype not in FLOATS:
            raise Unproven(left or f"the model is {self._dtype}")
        return Verdict(patched(module, attention_forward, State()), replaced, left)


def _has_parameters(module: Any) -> bool:
    return next(module.parameters(), None) is not None


def _computes(module: Any) -> bool:
    """Whether it is a layer, and not just a list of them or the code that calls them in turn."""
    children = list(module.children())
    if type(module).forward is torch.nn.Module.forward or hasattr(module, "base_model_prefix"):
        return False
    has_linear = any(original_class(child).forward in IS_TRANSPOSED for child in children)
    return not children or has_linear or any(x is not None for x in module._parameters.values())


def _takes_one_input(forward: Any) -> bool:
    try:
        inspect.signature(forward).bind("self", "x")
    except (TypeError, ValueError):
        return False
    return True


def _routers_in(model: Any) -> Iterator[Any]:
    """The linear layers beside the experts, or in a sibling of theirs, with a result for each."""
    for block in model.modules():
        for experts in block.children():
            if has_experts(original_class(experts).forward):
                count = len(experts.down_proj)
                yield from (x for x in block.modules() if getattr(x, "out_features", 0) == count)
