"""The suite `moe`: one layer of experts, from the router's logits on, against transformers."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from transformers.models.mixtral import modeling_mixtral as mixtral

import adapter as ad

from .fused import _name, _require_agreement
from .harness import Options, Table, duration, keep_freed_memory, race
from .peer import copy_bandwidth, device_seconds, peer_device, race_on_device, wait_for_both


class Shape(NamedTuple):
    experts: int
    top_k: int
    hidden: int
    intermediate: int
    tokens: tuple[int, ...]


_CPU = Shape(32, 8, 1024, 512, (1, 32, 1024))
_GPU = Shape(128, 8, 2048, 768, (1, 128, 1024, 8192))
_QUICK = Shape(4, 2, 32, 16, (1,))
# Each call routes anew. Otherwise the caches would keep the few experts of one token.
_ROUTINGS = 16
# `batched_mm` copies an expert's weights for each choice, which soon fills the memory.
_MOST_BATCHED_CHOICES = 64


def run(options: Options) -> None:
    on_gpu = options.device.type == "cuda"
    shape = _QUICK if options.quick else _GPU if on_gpu else _CPU
    faults = "" if on_gpu or keep_freed_memory() else " (PyTorch's times include page faults)"
    bandwidth = copy_bandwidth(1 << 10 if options.quick else 1 << 30, options)
    table = Table(
        f"moe: {shape.experts} experts, top {shape.top_k}, {shape.hidden} x {shape.intermediate}; "
        f"a copy moves {bandwidth / 1e9:.1f} GB/s{faults}",
        ["tokens", "adapter", "device", "weights GB/s", "of copy", "GFLOP/s", "peer", "speed-up"],
    )
    for dtype in [torch.bfloat16] if on_gpu else [torch.float32, torch.bfloat16]:
        experts = _random_experts(shape, dtype, peer_device(options.device) or "cpu")
        expert_size = 3 * shape.hidden * shape.intermediate
        for tokens in shape.tokens:
            seconds, busy_experts = _race(experts, shape, tokens, options)
            busy = seconds.pop("device", seconds["adapter"])
            flops = 2 * tokens * shape.top_k * expert_size
            named = {x if x == "adapter" else f"transformers {x}": seconds[x] for x in seconds}
            nbytes = busy_experts * expert_size * dtype.itemsize
            table.keep(f"{tokens} tokens {_name(dtype)}", named, nbytes, flops, dtype)
            ours = seconds.pop("adapter")
            rate = nbytes / busy
            peer = min(seconds, key=seconds.__getitem__, default=None)
            table.row(
                f"{tokens} {_name(dtype)}" + (f", against {peer}" if peer else ""),
                duration(ours),
                duration(busy) if on_gpu else "-",
                f"{rate / 1e9:.1f}",
                f"{rate / bandwidth:.0%}",
                f"{flops / busy / 1e9:.0f}",
                duration(seconds[peer]) if peer else "not run",
                f"{seconds[peer] / ours:.2f}x" if peer else "-",
            )


def _random_experts(shape: Shape, dtype: Any, place: str) -> Any:
    torch.manual_seed(0)
    config = mixtral.MixtralConfig(
        num_local_experts=shape.experts,
        hidden_size=shape.hidden,
        intermediate_size=shape.intermediate,
    )
    with torch.device(place):
        experts = mixtral.MixtralExperts(config).to(dtype).requires_grad_(False)
    for weight in experts.parameters():
        weight.uniform_(-0.05, 0.05)
    return experts


def _race(
    experts: Any, shape: Shape, tokens: int, options: Options
) -> tuple[dict[str, float], float]:
    """Seconds a call, and how many experts have tokens in the average call."""
    x = experts.down_proj.new_empty(tokens, shape.hidden).normal_()
    # In float32, no two logits of a token are equal, and so both sides choose alike.
    routings = torch.randn(_ROUTINGS, tokens, shape.experts, device=x.device)
    busy = sum(len(logits.topk(shape.top_k).indices.unique()) for logits in routings) / _ROUTINGS
    our_x, fc1, fc2, our_routings = (
        ad.from_dlpack(tensor.detach()).to(options.device)
        for tensor in (x, experts.gate_up_proj, experts.down_proj, routings)
    )

    def ours(logits: ad.Tensor) -> ad.Tensor:
        return our_x.moe(logits, fc1, fc2, shape.top_k)

    def theirs(implementation: str, logits: Any) -> Any:
        experts.config._experts_implementation = implementation
        weights, ids = logits.softmax(-1).topk(shape.top_k)
        return experts(x, ids, weights / weights.sum(-1, keepdim=True))

    _require_agreement("moe", ours(our_routings[0]), theirs("grouped_mm", routings[0]))
    contenders = {"adapter": _in_turn(ours, our_routings)}
    if peer_device(options.device):
        may_batch = tokens * shape.top_k <= _MOST_BATCHED_CHOICES
        for name in ["eager", "grouped_mm", *["batched_mm"] * may_batch]:
            contenders[name] = _in_turn(functools.partial(theirs, name), routings)
    if options.device.type == "cuda":
        on_device = {"device": device_seconds(contenders["adapter"], _ROUTINGS, options)}
        return race_on_device(contenders, options) | on_device, busy
    wait = functools.partial(wait_for_both, options.device)
    rounds, calls = (1, 1) if options.quick else (5, math.ceil(_ROUTINGS / tokens**0.5))
    return race(contenders, wait, rounds=rounds, calls=calls), busy


def _in_turn(layer: Callable[[Any], Any], routings: Any) -> Callable[[], Any]:
    logits = itertools.cycle([routings[index] for index in range(_ROUTINGS)])
    return lambda: layer(next(logits))
