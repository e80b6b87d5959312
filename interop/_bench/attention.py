"""The suite `attention`: decoding and prompts, against PyTorch's on a dense cache."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import adapter as ad

from .fused import _require_agreement, _versus
from .harness import Options, Table, duration
from .peer import copy_bandwidth, peer_device, race_on_device

_BLOCK_SIZE = 16


class Case(NamedTuple):
    """With one query it decodes, and otherwise it is a causal prompt."""

    batch: int
    queries: int
    keys: int
    head_size: int


_CASES = {
    "cuda": [
        *(Case(64, 1, 2048, 128), Case(1, 1, 32768, 128), Case(32, 1, 4096, 64)),
        *(Case(2, 4096, 4096, 128), Case(2, 4096, 4096, 64)),
    ],
    "cpu": [Case(8, 1, 2048, 128), Case(1, 1, 8192, 64), Case(1, 256, 256, 64)],
}
_QUICK = [Case(2, 1, 32, 64), Case(1, 32, 32, 64)]


def run(options: Options) -> None:
    heads, key_heads = (2, 1) if options.quick else (32, 8)
    bandwidth = copy_bandwidth(1 << 10 if options.quick else 1 << 29, options)
    table = Table(
        f"attention: bfloat16, {heads}/{key_heads} heads; a copy moves {bandwidth / 1e9:.1f} GB/s",
        [
            "batch x queries x keys x head size",
            "adapter",
            "of copy",
            "GFLOP/s",
            "eager",
            "speed-up",
        ],
    )
    for case in _QUICK if options.quick else _CASES[options.device.type]:
        batch, queries, keys, head_size = case
        torch.manual_seed(0)
        with torch.device(peer_device(options.device) or "cpu"):
            q = torch.randn(batch, heads, queries, head_size, dtype=torch.bfloat16)
            k, v = torch.randn(2, batch, key_heads, keys, head_size, dtype=torch.bfloat16)
        theirs = functools.partial(
            torch.nn.functional.scaled_dot_product_attention, is_causal=queries > 1, enable_gqa=True
        )
        expected = theirs(q.float(), k.float(), v.float()).to(q.dtype)
        peers = {"eager": functools.partial(theirs, q, k, v)} if peer_device(options.device) else {}
        flops = 4 * q.numel() * (keys - (queries - 1) / 2)
        for layout, ours in _calls(q, k, v, options).items():
            name = f"{'x'.join(map(str, case))} {layout}"
            _require_agreement(name, ours(), expected)
            seconds = race_on_device({"adapter": ours, **peers}, options)
            table.keep(name, seconds, 2 * (q.nbytes + k.nbytes), flops, q.dtype)
            table.row(
                name,
                duration(seconds["adapter"]),
                f"{2 * (q.nbytes + k.nbytes) / seconds['adapter'] / bandwidth:.0%}",
                f"{flops / seconds['adapter'] / 1e9:.0f}",
                *_versus(seconds, "eager"),
            )


def _calls(q: Any, k: Any, v: Any, options: Options) -> dict[str, Callable[[], ad.Tensor]]:
    """The paged cache holds the same keys, in shuffled blocks of [slots, heads, features]."""
    batch, key_heads, keys, head_size = k.shape
    order = torch.randperm(batch * keys // _BLOCK_SIZE, device=k.device)
    shape = (-1, _BLOCK_SIZE, key_heads, head_size)
    caches = [x.transpose(1, 2).reshape(shape)[order.argsort()].transpose(1, 2) for x in (k, v)]
    paged = q, *caches, order.view(batch, -1), order.new_full([batch], keys)

    def call(op: Callable[..., ad.Tensor], *tensors: Any) -> Callable[[], ad.Tensor]:
        operands = (ad.from_dlpack(tensor).to(options.device) for tensor in tensors)
        return functools.partial(op, *operands, causal=True)

    return {"dense": call(ad.ops.attention, q, k, v), "paged": call(ad.ops.paged_attention, *paged)}
