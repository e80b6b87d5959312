"""The suite `reduce`: reductions and scans, against the speed of a copy and against PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import adapter as ad

from .harness import BenchError, Options, Table, duration, keep_freed_memory
from .peer import copy_bandwidth, peer_device, race_on_device

_SIDE = 4096


class Case(NamedTuple):
    """`call` takes a tensor of either library. The -1 in `shape` takes up the elements left."""

    name: str
    shape: tuple[int, ...]
    call: Callable[[Any], Any]


def _cases(side: int) -> list[Case]:
    square = (-1, side)
    return [
        Case("sum of all", square, lambda x: x.sum()),
        Case("sum of rows", square, lambda x: x.sum(1)),
        Case("sum of columns", square, lambda x: x.sum(0)),
        Case("sum of rows of 2", (-1, 2), lambda x: x.sum(1)),
        Case("sum of rows of 32", (-1, 32), lambda x: x.sum(1)),
        Case("sum of 4 columns", (-1, 4), lambda x: x.sum(0)),
        Case("mean of channels", (-1, 16, side // 4), lambda x: x.mean((0, 2))),
        Case("amax of rows", square, lambda x: x.amax(1)),
        Case("amax of columns", square, lambda x: x.amax(0)),
        Case("argmax of all", square, lambda x: x.argmax()),
        Case("argmax of columns", square, lambda x: x.argmax(0)),
        Case("var of rows", square, lambda x: x.var(1)),
        Case("norm of all", square, lambda x: x.norm()),
        Case("logsumexp of rows", square, lambda x: x.logsumexp(1)),
        Case("cumsum of all", (-1,), lambda x: x.cumsum(0)),
        Case("cumsum of rows", square, lambda x: x.cumsum(1)),
        Case("cumsum of columns", square, lambda x: x.cumsum(0)),
    ]


def run(options: Options) -> None:
    on_gpu = options.device.type == "cuda"
    rows, side = (16, 64) if options.quick else (32768 if on_gpu else _SIDE, _SIDE)
    faults = "" if on_gpu or keep_freed_memory() else " (PyTorch's times include page faults)"
    bandwidth = copy_bandwidth(4 * rows * side, options)
    table = Table(
        f"reduce: {rows * side} elements; a copy moves {bandwidth / 1e9:.1f} GB/s{faults}",
        ["op", "adapter", "GB/s", "of copy", "eager", "speed-up"],
    )
    place = peer_device(options.device)
    torch.manual_seed(0)
    values = torch.randn(rows * side, device=place or "cpu")
    for name in ("float32", "bfloat16"):
        theirs = values.to(getattr(torch, name))
        ours = ad.from_dlpack(theirs).to(options.device)
        # Each case compiles kernels, which would be most of a quick run.
        for case in _cases(side)[:: 8 if options.quick else 1]:
            contenders = {"adapter": functools.partial(case.call, ours.reshape(case.shape))}
            result = contenders["adapter"]()
            _require_agreement(case.name, result, case.call(theirs.double().reshape(case.shape)))
            if place:
                contenders["eager"] = functools.partial(case.call, theirs.reshape(case.shape))
            seconds = race_on_device(contenders, options)
            table.keep(f"{case.name} {name}", seconds, ours.nbytes + result.nbytes, dtype=name)
            rate = (ours.nbytes + result.nbytes) / seconds["adapter"]
            table.row(
                f"{case.name} {name}",
                duration(seconds["adapter"]),
                f"{rate / 1e9:.1f}",
                f"{rate / bandwidth:.0%}",
                duration(seconds["eager"]) if place else "not run",
                f"{seconds['eager'] / seconds['adapter']:.2f}x" if place else "-",
            )


def _require_agreement(name: str, ours: ad.Tensor, expected: Any) -> None:
    actual = torch.from_dlpack(ours.to("cpu"))
    expected = expected.cpu().double()
    error = (actual.double() - expected).norm()
    allowed = {torch.float32: 1e-5, torch.bfloat16: 2**-8}.get(actual.dtype, 0) * expected.norm()
    if not error <= allowed:
        raise BenchError(f"{name} is {error:.1e} away from the float64 result, so it is not timed")
