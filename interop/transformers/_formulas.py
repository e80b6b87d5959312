"""What the adapter's ops compute, as PyTorch formulas, and which of them a term is."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from ._terms import Term, Unproven, match, symbol

Formula = Callable[..., Any]
INPUT = Term("input", ("x",))
NO_MATCH = "its formula is none of the adapter's"


def _gelu_by_tanh(x: Any) -> Any:
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


# Under the names that the ops take.
ACTIVATIONS: dict[str, list[Formula]] = {
    "silu": [lambda x: functional.silu(x), lambda x: x * torch.sigmoid(x)],
    "gelu": [lambda x: functional.gelu(x)],
    "gelu_tanh": [lambda x: functional.gelu(x, approximate="tanh"), _gelu_by_tanh],
    "quick_gelu": [lambda x: x * torch.sigmoid(1.702 * x)],
    "relu": [lambda x: torch.relu(x)],
    "relu2": [lambda x: torch.relu(x) ** 2],
}


def activation_of(term: Any) -> tuple[str, Any] | None:
    """The activation's name and its argument."""
    for name, formulas in ACTIVATIONS.items():
        for formula in formulas:
            if found := match(term, formula):
                return name, found["x"]
    return None


def _factors(term: Any) -> list[tuple[Any, Any]]:
    """A product's two factors, in both orders."""
    return [term.operands, term.operands[::-1]] if _is(term, "mul") else []


def _is(term: Any, op: str) -> bool:
    return isinstance(term, Term) and term.op == op


def _are_numbers(*values: Any) -> bool:
    return all(type(value) in (int, float) for value in values)


class Norm(NamedTuple):
    is_centered: bool
    eps: float
    shape: tuple[int, ...] | None = None  # None is the last axis, of any size.
    weight: str | None = None
    bias: str | None = None
    offset: float = 0  # It is added to the weight.


def _rms(x: Any, eps: Any) -> Any:
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps)


def _standardized(x: Any, eps: Any) -> Any:
    return _rms(x - x.mean(-1, keepdim=True), eps)


def _offset(offset: Any, weight: Any) -> Any:
    return offset + weight


def _is_vector(term: Any) -> bool:
    return _is(term, "parameter") and len(term.operands[1]) == 1


@functools.lru_cache(maxsize=256)
def norm_of(term: Any) -> Norm | None:
    if _is(term, "layer_norm") or _is(term, "rms_norm"):
        x, shape, *parameters, eps = term.operands
        given = [parameter for parameter in parameters if parameter is not None]
        if x != INPUT or not _are_numbers(eps) or type(shape) is not tuple:
            return None
        if not _are_numbers(*shape) or not all(_is(one, "parameter") for one in given):
            return None
        names = [parameter and parameter.operands[0] for parameter in parameters]
        return Norm(term.op == "layer_norm", eps, shape, *names)
    for formula in (_rms, _standardized):
        if (found := match(term, formula, x=INPUT)) and _are_numbers(found["eps"]):
            return Norm(formula is _standardized, found["eps"])
    for normed, scale in _factors(term):
        found = match(scale, _offset) or {"offset": 0, "weight": scale}
        offset, weight = sorted(found.values(), key=lambda value: isinstance(value, Term))
        norm = norm_of(normed)
        if norm and not (norm.weight or norm.bias) and _are_numbers(offset) and _is_vector(weight):
            name, shape = weight.operands
            if norm.shape in (None, shape):
                return norm._replace(shape=shape, weight=name, offset=offset)
    return None


class Gate(NamedTuple):
    """activation(gate) * up, or with the options of `swiglu`."""

    activation: str
    gate: Any
    up: Any
    swiglu: tuple[float, float, float] | None = None


def _clamped_swiglu(gate: Any, up: Any, limit: Any, low: Any, alpha: Any, beta: Any) -> Any:
    gate = gate.clamp(max=limit)
    return gate * torch.sigmoid(gate * alpha) * (up.clamp(low, limit) + beta)


def _clamped_silu(gate: Any, up: Any, limit: Any, low: Any) -> Any:
    return functional.silu(gate.clamp(max=limit)) * up.clamp(low, limit)


def gate_of(term: Any) -> Gate | None:
    if found := match(term, _clamped_swiglu) or match(term, _clamped_silu, alpha=1, beta=0):
        alpha, beta, limit, low = (found[name] for name in ("alpha", "beta", "limit", "low"))
        if _are_numbers(alpha, beta, limit, low) and limit == -low > 0:
            return Gate("silu", found["gate"], found["up"], (alpha, beta, limit))
    for activated, up in _factors(term):
        if activation := activation_of(activated):
            return Gate(*activation, up)
    return None


# How one tensor holds the gate and the up half, under the names of `swiglu_fusion`.
_HALVES: dict[str, Formula] = {
    "concat": lambda x: x.chunk(2, dim=-1),
    "interleaved": lambda x: (x[..., ::2], x[..., 1::2]),
}


def halves_of(gate: Gate) -> tuple[str, Any] | None:
    for fusion, formula in _HALVES.items():
        if found := match((gate.gate, gate.up), formula):
            return fusion, found["x"]
    return None


class Mlp(NamedTuple):
    """The children by name. A gated one without `up` takes both halves from `first`."""

    activation: str
    is_gated: bool
    first: str
    up: str | None
    last: str


def _child_of_input(term: Any) -> str | None:
    return term.operands[0] if _is(term, "call") and term.operands[1] == INPUT else None


@functools.lru_cache(maxsize=256)
def mlp_of(term: Any) -> Mlp | None:
    if not _is(term, "call"):
        return None
    last, hidden = term.operands
    if (activation := activation_of(hidden)) and (first := _child_of_input(activation[1])):
        return Mlp(activation[0], False, first, None, last)
    if (gate := gate_of(hidden)) and not gate.swiglu:
        if (first := _child_of_input(gate.gate)) and (up := _child_of_input(gate.up)):
            return Mlp(gate.activation, True, first, up, last)
        fusion, both = halves_of(gate) or (None, None)
        if fusion == "concat" and (first := _child_of_input(both)):
            return Mlp(gate.activation, True, first, None, last)
    return None


class Rotary(NamedTuple):
    is_interleaved: bool
    # What a table has an entry for: "features", "pairs" or "pairs in the first half".
    entries: str
    is_partial: bool = False
    head_axis: int = 1


def _first_half(x: Any) -> Any:
    return x[..., : x.shape[-1] // 2]


def _by_halves(x: Any, cos: Any, sin: Any) -> Any:
    return x * cos + torch.cat((-x[..., x.shape[-1] // 2 :], _first_half(x)), dim=-1) * sin


def _by_neighbours(x: Any, cos: Any, sin: Any) -> Any:
    return x * cos + torch.stack((-x[..., 1::2], x[..., ::2]), dim=-1).flatten(-2) * sin


def _by_pairs(x: Any, cos: Any, sin: Any) -> Any:
    first, second = x.chunk(2, dim=-1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), dim=-1)


def _doubled(table: Any) -> Any:
    return _first_half(table).repeat_interleave(2, dim=-1)


def _turned(
    turn: Formula, spread: Formula | None, rotary: Rotary, x: Any, cos: Any, sin: Any
) -> Any:
    cos, sin = cos.unsqueeze(rotary.head_axis), sin.unsqueeze(rotary.head_axis)
    if spread:
        cos, sin = spread(cos), spread(sin)
    if not rotary.is_partial:
        return turn(x, cos, sin)
    width = cos.shape[-1]
    return torch.cat((turn(x[..., :width], cos, sin), x[..., width:]), dim=-1)


_TURNS: list[tuple[Formula, Formula | None, Rotary]] = [
    (_by_halves, None, Rotary(False, "features")),
    (_by_halves, None, Rotary(False, "features", is_partial=True)),
    (_by_neighbours, None, Rotary(True, "features")),
    (_by_neighbours, _doubled, Rotary(True, "pairs in the first half")),
    (_by_neighbours, _doubled, Rotary(True, "pairs in the first half", is_partial=True)),
    (_by_pairs, None, Rotary(False, "pairs")),
]
_ROTARIES = {
    variant: functools.partial(_turned, turn, spread, variant)
    for turn, spread, rotary in _TURNS
    for variant in (rotary, rotary._replace(head_axis=2))
}


def rotary_of(term: Any, x: Term, cos: Term, sin: Term) -> Rotary:
    for rotary, formula in _ROTARIES.items():
        if match(term, formula, x=x, cos=cos, sin=sin):
            return rotary
    raise Unproven(NO_MATCH)


def turned_by(rotary: Rotary, x: Any, cos: Any, sin: Any) -> Any:
    return _ROTARIES[rotary](x, cos, sin)


def input_of(dtype: Any, name: str = "x") -> Any:
    return symbol("input", name, dtype=dtype)
