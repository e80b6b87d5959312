"""Quantized copies of a module's weights, which are made again when the weights change."""

from __future__ import annotations

import functools
import weakref
from typing import Any, NamedTuple

from torch.optim.optimizer import register_optimizer_step_post_hook

import adapter as ad

from ._swapping import State


class _Copy(NamedTuple):
    # Holding it keeps other values from turning up at the same address.
    source: Any
    parameter: int
    version: int | None
    quantized: ad.QTensor


def version_of(tensor: Any) -> int | None:
    return None if tensor.is_inference() else int(tensor._version)


def misfit(scheme: str, width: int) -> str | None:
    """Why rows of that width cannot take the scheme."""
    try:
        ad.ops.quantize_to_scheme(ad.empty(0, width, device="cpu"), scheme)
    except ValueError as error:
        return str(error).removeprefix("quantize_to_scheme: ")
    return None


def quantized(state: State, name: str, weight: Any, is_transposed: bool) -> ad.QTensor:
    kept: _Copy | None = state.copies.get(name)
    if kept is None or kept.version != version_of(weight) or not kept.source.is_set_to(weight):
        assert state.scheme
        source = weight.detach()
        rows = ad.ops.quantize_to_scheme(source.mT if is_transposed else source, state.scheme)
        kept = state.copies[name] = _Copy(source, id(weight), version_of(weight), rows)
        _holders().add(state)
    return kept.quantized


def forget_if_training(state: State, weight: Any) -> None:
    """For a call that needs a gradient. An optimizer that writes `.data` leaves no other sign."""
    if weight.requires_grad:
        state.copies.clear()


@functools.cache
def _holders() -> weakref.WeakSet[State]:
    """They are told of each optimizer's step, since a fused one leaves versions as they were."""
    holders: weakref.WeakSet[State] = weakref.WeakSet()

    def forget_stepped(optimizer: Any, *_: object) -> None:
        if states := [state for state in holders if state.copies]:
            stepped = {id(x) for group in optimizer.param_groups for x in group["params"]}
            for state in states:
                if any(copy.parameter in stepped for copy in state.copies.values()):
                    state.copies.clear()

    register_optimizer_step_post_hook(forget_stepped)
    return holders
