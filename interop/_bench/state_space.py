"""The suite `state_space`: a Mamba 2 layer's two updates, against their formulas in PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import adapter as ad

from .fused import _require_agreement, _versus
from .harness import Options, Table, duration, keep_freed_memory
from .peer import copy_bandwidth, peer_device, race_on_device


class Case(NamedTuple):
    """The last operand is the state."""

    name: str
    operands: list[Any]
    ours: Callable[..., ad.Tensor]
    theirs: Callable[..., Any]


def _convolve(x: Any, weight: Any, bias: Any, state: Any) -> Any:
    inputs = torch.cat([state, x[..., None]], -1)
    state.copy_(inputs[..., 1:])
    return F.silu((inputs.float() * weight).sum(-1) + bias).to(x.dtype)


def _recur(
    x: Any, dt: Any, a_rate: Any, b: Any, c: Any, d_skip: Any, dt_bias: Any, gate: Any, state: Any
) -> Any:
    delta = F.softplus(dt + dt_bias)[..., None]
    state.mul_((delta * a_rate[:, None]).exp()[..., None])
    state.addcmul_((delta * x)[..., None], b[:, :, None])
    y = (state.flatten(1, 2) @ c.float().mT).view(x.shape)
    return ((y + d_skip[:, None] * x) * F.silu(gate.float())).to(x.dtype)


def _cases(batch: int, heads: int, width: int, size: int, place: str) -> list[Case]:
    torch.manual_seed(0)
    wide = functools.partial(torch.randn, device=place)
    narrow = functools.partial(wide, dtype=torch.bfloat16)
    channels = heads * width + 2 * size
    x, gate = narrow(2, batch, heads, width)
    b, c = narrow(2, batch, 1, size)
    rate, skip, bias = wide(3, heads)
    state = wide(batch, heads, width, size)
    return [
        Case(
            "causal_conv_update",
            [*map(narrow, [(batch, channels), (channels, 4), (channels,), (batch, channels, 3)])],
            functools.partial(ad.ops.causal_conv_update, activation="silu"),
            _convolve,
        ),
        Case(
            "ssd_update",
            [x, narrow(batch, heads), -rate.exp(), b, c, skip, bias, gate, state],
            functools.partial(ad.ops.ssd_update, dt_softplus=True),
            _recur,
        ),
    ]


def run(options: Options) -> None:
    on_gpu, place = options.device.type == "cuda", peer_device(options.device)
    heads, width, size = (2, 8, 16) if options.quick else (80, 64, 128)
    faults = "" if on_gpu or keep_freed_memory() else " (PyTorch's times include page faults)"
    bandwidth = copy_bandwidth(1 << (10 if options.quick else 28), options)
    table = Table(
        f"state_space: one step of {heads} heads of {width} x {size}, in bfloat16 with a float32 "
        f"recurrent state; a copy moves {bandwidth / 1e9:.1f} GB/s{faults}",
        ["op, batch", "adapter", "GB/s", "of copy", "eager", "speed-up"],
    )
    for batch in (2,) if options.quick else (1, 256 if on_gpu else 32):
        for name, operands, ours, theirs in _cases(batch, heads, width, size, place or "cpu"):
            own = [ad.from_dlpack(x.clone()).to(options.device) for x in operands]
            contenders = {
                "adapter": functools.partial(ours, *own),
                "eager": functools.partial(theirs, *operands),
            }
            y, expected = contenders["adapter"](), contenders["eager"]()
            _require_agreement(name, (y, own[-1]), (expected, operands[-1]))
            if place is None:
                del contenders["eager"]
            seconds = race_on_device(contenders, options)
            nbytes = sum(x.nbytes for x in (*own, y, own[-1]))
            table.keep(f"{name} {batch}", seconds, nbytes)
            rate = nbytes / seconds["adapter"]
            table.row(
                f"{name} {batch}",
                duration(seconds["adapter"]),
                f"{rate / 1e9:.1f}",
                f"{rate / bandwidth:.0%}",
                *_versus(seconds, "eager"),
            )
