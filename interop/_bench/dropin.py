"""What a small op costs the host with PyTorch's tensors in and out."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from interop import ops

from .harness import BenchError, Options, Table, duration, race
from .peer import peer_device, wait_for_both

_WIDTH = 64
_Call = Callable[[], Any]


def run(options: Options) -> None:
    place = peer_device(options.device)
    if place is None:
        print(f"\ndropin: PyTorch cannot use {options.device}")
        return
    rounds, calls = (1, 2) if options.quick else (150, 200)
    wait = functools.partial(wait_for_both, options.device)
    x = torch.randn(1, _WIDTH, device=place)
    title = f"interop.ops on 1 x {_WIDTH} float32, where weights are Parameters"
    table = Table(title, ["call", "time", "PyTorch", "of torch.add"])
    with torch.no_grad():
        for name, (ours, theirs) in _cases(x).items():
            if not torch.allclose(ours(), theirs(), atol=1e-3):
                raise BenchError(f"{name} differs from PyTorch")
            contenders = {"ours": ours, "theirs": theirs, "add": lambda: torch.add(x, x)}
            seconds = race(contenders, wait, rounds=rounds, calls=calls, settle=0)
            table.keep(name, {"adapter": seconds["ours"], "eager": seconds["theirs"]})
            ratio = f"{seconds['ours'] / seconds['add']:.2f}x"
            table.row(name, duration(seconds["ours"]), duration(seconds["theirs"]), ratio)


def _cases(x: Any) -> dict[str, tuple[_Call, _Call]]:
    norm = torch.nn.Parameter(torch.rand_like(x[0]))
    weight = torch.nn.Parameter(x.new_empty(16, _WIDTH).uniform_(-1, 1))
    codes = ops.quantize_to_scheme(weight, "int8")
    decoded, y, shape = torch.from_dlpack(codes.dequantize()), x.flip(-1), [_WIDTH]
    return {
        "add": (lambda: ops.add(x, y), lambda: torch.add(x, y)),
        "softmax": (lambda: ops.softmax(x), lambda: torch.softmax(x, -1)),
        "swiglu": (lambda: ops.swiglu(x, up=y), lambda: F.silu(x) * y),
        "rms_norm": (
            lambda: ops.rms_norm(x, shape, norm, eps=1e-5),
            lambda: F.rms_norm(x, shape, norm, eps=1e-5),
        ),
        "linear": (lambda: ops.linear(x, weight), lambda: F.linear(x, weight)),
        "qlinear_woq": (lambda: ops.qlinear_woq(x, codes), lambda: F.linear(x, decoded)),
        "einsum": (
            lambda: ops.einsum("ij,kj->ik", x, weight),
            lambda: torch.einsum("ij,kj->ik", x, weight),
        ),
        "cat": (lambda: ops.cat([x, y]), lambda: torch.cat([x, y])),
    }
