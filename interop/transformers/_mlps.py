"""MLPs, plain and gated. Their linear layers stay modules, which may be hooked, wrapped or left."""

from __future__ import annotations

from typing import Any

from .. import ops
from . import _fused
from ._calls import is_eager, is_like, is_plain, of_one_tensor, proof_for
from ._formulas import ACTIVATIONS, NO_MATCH, Mlp, input_of, mlp_of
from ._linear import operands_of
from ._proofs import is_watched
from ._swapping import STATE, State
from ._terms import Symbol, Unproven, term_of

_NO_LAYER = (None, None, None)


def derive_mlp(module: Any, dtype: Any) -> Mlp:
    result = module(input_of(dtype))
    mlp = mlp_of(term_of(result)) if isinstance(result, Symbol) else None
    if mlp is None or result.precision is not dtype:
        raise Unproven(NO_MATCH)
    if mlp.is_gated and mlp.activation not in _fused.GATES:
        raise Unproven(f"the adapter has no gate with {mlp.activation}")
    return mlp


def _mix(module: Any, state: State, x: Any) -> Any:
    mlp = proof_for(module, state, derive_mlp, x.dtype).formula
    if mlp is None:
        return None
    activation, is_gated, *names = mlp
    first, up, last = map(module._modules.get, names)
    if (
        (of_first := _unnoticed(first, x))
        and (of_up := _NO_LAYER if up is None else _unnoticed(up, x))
        and (of_last := _unnoticed(last, x))
    ):
        result = _fused.mlp(x, *of_first, *of_up, *of_last, activation, is_gated)
        if result is not None:
            return result
    if not (is_gated and is_eager()):
        return None
    gate, values = first(x).chunk(2, dim=-1) if up is None else (first(x), up(x))
    if not (is_plain(gate) and is_like(gate, values) and gate.shape == values.shape):
        return last(ACTIVATIONS[activation][0](gate) * values)
    name, options = _fused.GATES[activation]
    return last(getattr(ops, name)(gate, *options, up=values))


def _unnoticed(layer: Any, x: Any) -> tuple[Any, Any, Any] | None:
    """A patched linear layer's operands, unless somebody would miss the call."""
    state = layer.__dict__.get(STATE)
    return operands_of(layer, state, x) if state and not is_watched(layer) else None


mlp_forward = of_one_tensor(_mix)
