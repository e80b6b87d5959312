"""Expert parallelism: a token goes once to each rank that holds any of its experts."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import adapter as ad
from adapter._core.dtype import MODEL_FLOATS
from adapter._core.errors import index_error
from adapter.ops._checks import INDEX_DTYPES
from adapter.ops._dispatch import Op
from adapter.ops._exchange import as_tensor
from adapter.ops._options import any_of

from ._collectives import all_to_all
from ._meeting import Meeting
from ._wire import Wire

# Given x and the number of experts on all ranks, the ids and the weights of each token's choices.
Router = Callable[[ad.Tensor, int], tuple[ad.Tensor, ad.Tensor]]
_CHOOSE = Op("moe", "_expert_choice.choose_experts")
_BY_EXPERT = {f"fc{number}_{kind}": [0] for number in (1, 2, 3) for kind in ("experts", "bias")}
_OF_THE_LAYER = {*inspect.signature(ad.ops.routed_experts).parameters} - {
    "x", "expert_ids", "expert_weights", "out"
}  # fmt: skip


def moe(
    wire: Wire, x: Any, router_logits: Any, top_k: int, arguments: Mapping[str, Any]
) -> ad.Tensor:
    names = [parameter.name for parameter in _CHOOSE.parameters[4:]]
    routing = {name: arguments.get(name) for name in names}

    def choose(tokens: ad.Tensor, experts: int) -> tuple[ad.Tensor, ad.Tensor]:
        ids, weights = _CHOOSE.call(tokens, experts, router_logits, top_k, *routing.values())
        return ids, weights

    layer = {name: value for name, value in arguments.items() if name not in routing}
    return _run(wire, "moe", x, choose, routing | {"router_weights": None}, layer)


def routed_experts(
    wire: Wire, x: Any, expert_ids: Any, expert_weights: Any, layer: Mapping[str, Any]
) -> ad.Tensor:
    def as_given(tokens: ad.Tensor, experts: int) -> tuple[ad.Tensor, ad.Tensor]:
        ids = as_tensor(expert_ids, "expert_ids")
        if not ids.ndim:
            raise ValueError("expert_ids must have shape [..., k]; got ()")
        return (
            _per_token(tokens, "expert_ids", ids, ids.shape[-1], INDEX_DTYPES),
            _per_token(tokens, "expert_weights", expert_weights, ids.shape[-1], MODEL_FLOATS),
        )

    return _run(wire, "routed_experts", x, as_given, {}, layer)


def _run(
    wire: Wire, op: str, x: Any, route: Router, routing: Mapping[str, Any], given: Mapping[str, Any]
) -> ad.Tensor:
    with Meeting(wire, op, True) as owners:
        for name in given:
            if name not in _OF_THE_LAYER:
                raise TypeError(f"there is no argument {name!r}")
        layer, x = dict(given), owners.tensor("x", x)
        shared, experts = layer.pop("shared_output", None), layer["fc2_experts"]
        experts = as_tensor(experts, "fc2_experts")
        if not x.ndim or experts.ndim != 3:
            raise ValueError(
                "x must have shape [..., hidden] and fc2_experts [experts, hidden, intermediate]; "
                f"got {x.shape} and {experts.shape}"
            )
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        total = ad.zeros(rows.shape, device=x.device)
        if shared is not None:
            allowed = MODEL_FLOATS if x.dtype is ad.float32 else (x.dtype, ad.float32)
            total.copy_(_per_token(x, "shared_output", shared, x.shape[-1], allowed))
        owners.alike("x", rows, [0])
        owners.arguments({**routing, **layer}, _BY_EXPERT)
        owners.tell_all(experts.shape[0])

    with Meeting(wire, op, True) as traffic:
        ids, weights = route(x, sum(owners.counts))
        traffic.alike("expert_weights", weights, [0])
        tokens, local_ids, sent = _destinations(op, ids.to("cpu").numpy(), owners.counts)
        traffic.counts, index = sent, ad.from_numpy(tokens).to(x.device)
        parcels = [
            rows.index_select(0, index),
            ad.from_numpy(local_ids).to(x.device),
            weights.index_select(0, index),
        ]
    arrived = [all_to_all(wire, op, parcel, traffic.counts, sent) for parcel in parcels]

    with Meeting(wire, op, True):
        # A rank without experts has received no rows.
        results = ad.ops.routed_experts(*arrived, **layer) if experts.shape[0] else arrived[0]
    returned = all_to_all(wire, op, results, sent, traffic.counts).cast(ad.float32)
    # A token comes at most once from each rank, so a GPU too adds in a fixed order.
    for places, part in zip(index.split(sent), returned.split(sent), strict=True):
        total.index_add_(0, places, part)
    return total.cast(x.dtype).reshape(x.shape)


def _destinations(
    op: str, ids: NDArray[Any], held: Sequence[int]
) -> tuple[NDArray[np.int64], NDArray[np.int32], list[int]]:
    """The tokens that go to each rank in turn, their ids as that rank counts, and how many go."""
    if not sum(held):
        raise ValueError("no rank has an expert")
    outside = ids[(ids < -1) | (ids >= sum(held))]
    if outside.size:
        raise index_error(op, "expert_ids", int(outside[0]), -1, sum(held))
    tokens, local_ids = [], []
    for first, end in itertools.pairwise([0, *itertools.accumulate(held)]):
        is_held = (first <= ids) & (ids < end)
        tokens.append(np.flatnonzero(is_held.any(1)))
        local_ids.append(np.where(is_held, ids - first, -1)[tokens[-1]])
    return np.concatenate(tokens), np.concatenate(local_ids).astype(np.int32), [*map(len, tokens)]


def _per_token(
    x: ad.Tensor, name: str, source: Any, width: int, dtypes: Sequence[ad.DType]
) -> ad.Tensor:
    value, flat = as_tensor(source, name), (math.prod(x.shape[:-1]), width)
    if value.dtype not in dtypes:
        raise TypeError(f"{name} must be {any_of(dtypes)}; got {value.dtype}")
    if value.shape not in (flat, (*x.shape[:-1], width)):
        raise ValueError(f"{name} must have shape {(*x.shape[:-1], width)}; got {value.shape}")
    if value.device is not x.device:
        raise ValueError(f"x is on {x.device}, but {name} is on {value.device}; use to()")
    return value.reshape(flat)
