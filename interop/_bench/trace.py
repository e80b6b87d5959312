"""The suite `trace`: a chain of elementwise ops, fused by tracing, beside PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

import adapter as ad

from .harness import BenchError, Options, Table, duration, keep_freed_memory
from .peer import peer_device, race_on_device


def chain(a: Any, b: Any, c: Any) -> Any:
    return ((a * b + c).sigmoid() * a - b).relu()


def run(options: Options) -> None:
    count = 1000 if options.quick else 1 << 24
    place = peer_device(options.device)
    torch.manual_seed(0)
    theirs = [torch.randn(count).to(place or "cpu") for _ in range(3)]
    ours = [ad.from_dlpack(x).to(options.device) for x in theirs]

    def traced() -> ad.Tensor:
        with ad.tracing():
            result: ad.Tensor = chain(*ours)
        return result.schedule()

    expected = chain(*[x.cpu().double() for x in theirs])
    if not torch.allclose(torch.from_dlpack(traced().to("cpu")).double(), expected, atol=1e-5):
        raise BenchError("the traced chain disagrees with float64")
    contenders: dict[str, Callable[[], object]] = {
        "adapter traced": traced,
        "adapter eager": lambda: chain(*ours),
    }
    if place is not None:
        contenders["PyTorch eager"] = lambda: chain(*theirs)
        if not options.quick:
            compiled = torch.compile(chain, dynamic=False)
            compiled(*theirs)
            contenders["torch.compile"] = lambda: compiled(*theirs)
    reuses = keep_freed_memory()
    seconds = race_on_device(contenders, options)

    title = f"trace: relu(sigmoid(a*b+c)*a-b) on {count:,} float32"
    table = Table(title, ["contender", "time", "traced speed-up"])
    table.keep("chain float32", seconds, 16 * count, dtype="float32")
    for name, taken in seconds.items():
        table.row(name, duration(taken), f"{taken / seconds['adapter traced']:.2f}x")
    if not reuses and options.device.type == "cpu":
        print("PyTorch pays for page faults here, since the C library's allocator is not glibc's")
