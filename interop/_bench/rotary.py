"""The suite `rotary`: each kind of rotary embedding, against PyTorch with its tables at hand."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import adapter as ad

from .fused import _name, _require_agreement, _rotary, _versus
from .harness import Options, Table, duration, keep_freed_memory
from .peer import copy_bandwidth, peer_device, race_on_device

_HEAD_SIZE, _SECTIONS, _BATCH = 128, (16, 24, 24), 4


class Case(NamedTuple):
    """`positions` broadcast to x's tokens and pairs."""

    ours: Callable[[], ad.Tensor]
    x: Any
    positions: Any


def _tables(positions: Any, dtype: Any) -> list[Any]:
    pairs = torch.arange(_HEAD_SIZE // 2, dtype=torch.float64, device=positions.device)
    angles = positions * 10000.0 ** (-pairs / len(pairs))
    return [angles.cos().to(dtype), angles.sin().to(dtype)]


def _cases(heads: int, tokens: int, dtype: Any, options: Options) -> dict[str, Case]:
    def own(tensor: Any) -> ad.Tensor:
        return ad.from_dlpack(tensor).to(options.device)

    torch.manual_seed(0)
    with torch.device(peer_device(options.device) or "cpu"):
        dense = torch.randn(_BATCH, heads, tokens, _HEAD_SIZE, dtype=dtype)
        counted, on_axes = torch.arange(tokens), torch.randint(tokens, (3, _BATCH, tokens))
        boundaries = own(torch.arange(_BATCH + 1, dtype=torch.int32) * tokens)
        owners = torch.repeat_interleave(torch.tensor(_SECTIONS))
    column, by_pair = counted[:, None], on_axes[owners].permute(1, 2, 0)
    ids, cos, sin = map(own, (counted, *_tables(column, torch.float32)))
    view = dense.view(_BATCH, tokens, heads, _HEAD_SIZE).transpose(1, 2)
    packed = dense.view(-1, heads, _HEAD_SIZE)
    x = own(dense)
    x_view, x_packed = x.reshape(_BATCH, tokens, heads, -1).transpose(1, 2), x.reshape(packed.shape)
    call = functools.partial
    return {
        "tables": Case(call(x.rotary_embedding, ids, cos, sin), dense, column),
        "no tables": Case(x.rotary_embedding, dense, column),
        "transposed, tables": Case(call(x_view.rotary_embedding, ids, cos, sin), view, column),
        "transposed, no tables": Case(x_view.rotary_embedding, view, column),
        "varlen": Case(
            call(x_packed.rotary_embedding_varlen, boundaries),
            packed,
            column.repeat(_BATCH, 1)[:, None],
        ),
        "mrope": Case(
            call(x.mrope_rotary_embedding, own(on_axes), _SECTIONS), dense, by_pair[:, None]
        ),
    }


def run(options: Options) -> None:
    on_gpu = options.device.type == "cuda"
    heads, tokens = (2, 4) if options.quick else (32, 4096 if on_gpu else 1024)
    faults = "" if on_gpu or keep_freed_memory() else " (PyTorch's times include page faults)"
    count = _BATCH * heads * tokens * _HEAD_SIZE
    bandwidth = copy_bandwidth(4 * count, options)
    table = Table(
        f"rotary: {[_BATCH, heads, tokens, _HEAD_SIZE]}; "
        f"a copy moves {bandwidth / 1e9:.1f} GB/s{faults}",
        ["case", "adapter", "GB/s", "of copy", "eager", "speed-up"],
    )
    for dtype in [torch.bfloat16] if options.quick else [torch.float32, torch.bfloat16]:
        for name, (ours, x, positions) in _cases(heads, tokens, dtype, options).items():
            doubled = [torch.cat([half, half], -1) for half in _tables(positions, dtype)]
            theirs = functools.partial(_rotary, x, *doubled)
            _require_agreement(name, ours(), theirs())
            peers = {"eager": theirs} if peer_device(options.device) else {}
            seconds = race_on_device({"adapter": ours, **peers}, options)
            table.keep(f"{name} {_name(dtype)}", seconds, 2 * x.nbytes, dtype=dtype)
            rate = 2 * x.nbytes / seconds["adapter"]
            table.row(
                f"{name} {_name(dtype)}",
                duration(seconds["adapter"]),
                f"{rate / 1e9:.1f}",
                f"{rate / bandwidth:.0%}",
                *_versus(seconds, "eager"),
            )
