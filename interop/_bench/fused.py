"""The suite `fused`: the cost of a call, the memory-bound kernels and matrix products."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import adapter as ad
from adapter import ops

from . import overhead
from .harness import BenchError, Options, Table, duration, keep_freed_memory
from .peer import copy_bandwidth, peer_device, race_on_device

_HEAD_SIZE = 128
_CHANNELS, _GROUPS = 128, 32


class Case(NamedTuple):
    name: str
    shapes: list[tuple[int, ...]]
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    # How many tensors of the first one's size must be read or written.
    passes: int


def _add_rms_norm(x: Any, residual: Any, weight: Any) -> Any:
    total = x + residual
    return F.rms_norm(total, weight.shape, weight, 1e-5), total


def _rotary(x: Any, cos: Any, sin: Any) -> Any:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def _gated_linear(x: Any, weight: Any) -> Any:
    gate, up = F.linear(x, weight).chunk(2, -1)
    return F.silu(gate) * up


def _cases(rows: int, width: int) -> list[Case]:
    full, table = (rows, width), (rows, _HEAD_SIZE // 2)
    samples = max(rows // _CHANNELS, 1)
    images = (samples, _CHANNELS, rows * width // (samples * _CHANNELS))
    return [
        Case(
            "add_rms_norm",
            [full, full, (width,)],
            lambda x, residual, weight: ops.add_rms_norm(x, residual, weight=weight, eps=1e-5),
            _add_rms_norm,
            passes=4,
        ),
        Case(
            "layer_norm",
            [full, (width,), (width,)],
            lambda x, weight, bias: ops.layer_norm(x, width, weight, bias),
            lambda x, weight, bias: F.layer_norm(x, [width], weight, bias),
            passes=2,
        ),
        Case(
            "group_norm",
            [images, (_CHANNELS,), (_CHANNELS,)],
            lambda x, weight, bias: ops.group_norm(x, _GROUPS, weight, bias),
            lambda x, weight, bias: F.group_norm(x, _GROUPS, weight, bias),
            passes=2,
        ),
        Case(
            "rotary_embedding",
            [(1, width // _HEAD_SIZE, rows, _HEAD_SIZE), table, table],
            lambda x, cos, sin: ops.rotary_embedding(x, cos=cos, sin=sin),
            _rotary,
            passes=2,
        ),
        Case(
            "swiglu", [full, full], lambda g, u: ops.swiglu(g, up=u), lambda g, u: F.silu(g) * u, 3
        ),
        Case("softmax", [full], ops.softmax, lambda x: torch.softmax(x, -1), passes=2),
        Case("log_softmax", [full], ops.log_softmax, lambda x: torch.log_softmax(x, -1), passes=2),
    ]


def run(options: Options) -> None:
    overhead.run(options)
    on_gpu = options.device.type == "cuda"
    rows, width = (8, 256) if options.quick else (16384 if on_gpu else 4096, 4096)
    faults = "" if on_gpu or keep_freed_memory() else " (PyTorch's times include page faults)"
    bandwidth = copy_bandwidth(4 * rows * width, options)
    table = Table(
        f"fused: {rows} x {width}; a copy moves {bandwidth / 1e9:.1f} GB/s{faults}",
        ["op", "adapter", "GB/s", "of copy", "eager", "speed-up", "compiled", "speed-up"],
    )
    for dtype in (torch.float32, torch.bfloat16):
        for case in _cases(rows, width):
            seconds = _race_case(case, dtype, options, compiled=not options.quick)
            nbytes = case.passes * rows * width * dtype.itemsize
            table.keep(f"{case.name} {_name(dtype)}", seconds, nbytes, dtype=dtype)
            rate = nbytes / seconds["adapter"]
            table.row(
                f"{case.name} {_name(dtype)}",
                duration(seconds["adapter"]),
                f"{rate / 1e9:.1f}",
                f"{rate / bandwidth:.0%}",
                *_versus(seconds, "eager"),
                *_versus(seconds, "compiled"),
            )
    _run_matmul(options)
    _run_gated(options, bandwidth)


def _run_matmul(options: Options) -> None:
    size = 32 if options.quick else 4096 if options.device.type == "cuda" else 1024
    case = Case("linear", [(size, size)] * 2, ops.linear, F.linear, passes=3)
    table = Table(f"linear: {size} cubed", ["dtype", "adapter", "GFLOP/s", "eager", "speed-up"])
    for dtype in (torch.float32, torch.bfloat16):
        seconds = _race_case(case, dtype, options, compiled=False)
        work = 3 * size**2 * dtype.itemsize, 2 * size**3
        table.keep(f"linear {size} cubed {_name(dtype)}", seconds, *work, dtype)
        rate = f"{2 * size**3 / seconds['adapter'] / 1e9:.0f}"
        table.row(_name(dtype), duration(seconds["adapter"]), rate, *_versus(seconds, "eager"))


def _run_gated(options: Options, bandwidth: float) -> None:
    """The one row's weight is larger than the caches, as a model's weights are together."""
    on_gpu = options.device.type == "cuda"
    sizes = [(1, 32768, 2048), (256, 4096, 1024)]
    if options.quick or on_gpu:
        sizes = [(1, 32, 32)] if options.quick else [(rows, 28672, 4096) for rows in (1, 8, 4096)]
    table = Table(
        "linear with swiglu: rows x outputs x inputs",
        ["shape", "adapter", "GFLOP/s", "of copy", "eager", "speed-up"],
    )
    ours = functools.partial(ops.linear, activation="swiglu")
    for dtype in (torch.float32, torch.bfloat16):
        for rows, columns, depth in sizes:
            case = Case("gated linear", [(rows, depth), (columns, depth)], ours, _gated_linear, 1)
            seconds = _race_case(case, dtype, options, compiled=False)
            weights_a_second = columns * depth / seconds["adapter"]
            name = f"{rows} x {columns} x {depth} {_name(dtype)}"
            work = (rows + columns) * depth * dtype.itemsize, 2 * rows * columns * depth
            table.keep(f"linear with swiglu {name}", seconds, *work, dtype)
            table.row(
                name,
                duration(seconds["adapter"]),
                f"{2 * rows * weights_a_second / 1e9:.0f}",
                f"{weights_a_second * dtype.itemsize / bandwidth:.0%}",
                *_versus(seconds, "eager"),
            )


def _race_case(case: Case, dtype: Any, options: Options, compiled: bool) -> dict[str, float]:
    torch.manual_seed(0)
    place = peer_device(options.device)
    inputs = [torch.randn(shape, dtype=dtype, device=place or "cpu") for shape in case.shapes]
    ours = functools.partial(case.ours, *(ad.from_dlpack(x).to(options.device) for x in inputs))
    if case.theirs is _rotary:  # PyTorch models keep their tables doubled.
        inputs[1:] = [torch.cat([half, half], -1) for half in inputs[1:]]
    contenders = {"adapter": ours, "eager": functools.partial(case.theirs, *inputs)}
    _require_agreement(case.name, ours(), contenders["eager"]())
    if place is None:
        del contenders["eager"]
    elif compiled:
        torch.compiler.reset()
        candidate = functools.partial(torch.compile(case.theirs, dynamic=False), *inputs)
        try:
            candidate()
            contenders["compiled"] = candidate
        except RuntimeError as error:
            print(f"torch.compile failed on {case.name}: {str(error).splitlines()[0]}")
    return race_on_device(contenders, options)


def _require_agreement(name: str, ours: Any, theirs: Any) -> None:
    pairs = zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]
    for mine, reference in pairs:
        expected = reference.cpu().float()
        error = (torch.from_dlpack(mine.to("cpu")).float() - expected).norm() / expected.norm()
        if not error <= (1e-5 if reference.dtype is torch.float32 else 2**-7):
            raise BenchError(f"{name} differs from PyTorch by {error:.1e}, so it is not timed")


def _versus(seconds: dict[str, float], peer: str) -> tuple[str, str]:
    if peer not in seconds:
        return "not run", "-"
    return duration(seconds[peer]), f"{seconds[peer] / seconds['adapter']:.2f}x"


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
