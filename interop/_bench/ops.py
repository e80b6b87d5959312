"""The suite `ops`: common ops and a ResNet against PyTorch eager, and how the ops' costs grow."""

from __future__ import annotations

import functools
import runpy
import statistics
import tracemalloc
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import adapter as ad

from .fused import _name, _versus
from .harness import BenchError, Options, Table, duration, keep_freed_memory, race
from .ops_cases import FAMILIES, Case, Operand
from .peer import peer_device, race_on_device, wait_for_both

Contenders = dict[str, Callable[[], Any]]
_GROWTH = 10
_QUICK_SCALE, _QUICK_CASES = 1 / 64, ("flip", "argmax", "uniform_")
# There are many rows, so turns are short. The pause outlasts the spinning of OpenMP's threads.
_TURN_SECONDS, _PAUSE_SECONDS = 0.005, 0.02
_RESNET = Path(__file__).parents[2] / "examples/resnet.py"


def run(options: Options) -> None:
    on_gpu = options.device.type == "cuda"
    faults = "" if on_gpu or keep_freed_memory() else " (PyTorch's times include page faults)"
    cases = [
        (family, case)
        for family, members in FAMILIES.items()
        for case in members
        if not options.quick or case.name in _QUICK_CASES
    ]
    scale = _QUICK_SCALE if options.quick else 1
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*quantize.* deprecated")
        _run_speeds(f"ops: about a million elements{faults}", cases, scale, options)
        _run_resnet(options)
        _run_growth(cases, scale, options)


def _run_speeds(title: str, cases: list[tuple[str, Case]], scale: float, options: Options) -> None:
    table = Table(title, ["op", "dtype", "adapter", "eager", "speed-up"])
    speed_ups: dict[str, dict[str, float]] = {"float32": {}, "bfloat16": {}}
    for family, case in cases:
        for name in ["float32"] if case.float32_only else speed_ups:
            seconds = _race(prepare(family, case, getattr(torch, name), scale, options), options)
            table.keep(f"{case.name} {name}", seconds)
            table.row(case.name, name, duration(seconds["adapter"]), *_versus(seconds, "eager"))
            if "eager" in seconds:
                speed_ups[name][case.name] = seconds["eager"] / seconds["adapter"]
    for name, by_op in speed_ups.items():
        if by_op:
            mean = statistics.geometric_mean(by_op.values())
            lowest, op = min(zip(by_op.values(), by_op, strict=True))
            print(f"{name}: geometric mean {mean:.2f}x; lowest {lowest:.2f}x ({op})")


def _run_growth(cases: list[tuple[str, Case]], scale: float, options: Options) -> None:
    table = Table(
        f"ops: growth at {_GROWTH} times the size, in float32; the row of copy_ shows what leaving "
        "the caches costs",
        ["op", "adapter", "time", "memory", "eager", "speed-up"],
    )
    for family, case in cases:
        measured = []
        for size in (scale, _GROWTH * scale):
            contenders = prepare(family, case, torch.float32, size, options)
            measured.append((_race(contenders, options), _memory(contenders["adapter"], options)))
        (before, small), (after, large) = measured
        table.row(
            case.name,
            duration(after["adapter"]),
            f"{after['adapter'] / before['adapter']:.1f}x",
            f"{large / small:.1f}x" if small else "none" if not large else f"{large} B",
            *_versus(after, "eager"),
        )


def _run_resnet(options: Options) -> None:
    if not _RESNET.exists():
        print("\nResNet-50 was not run: it is examples/resnet.py, which only a checkout has")
        return
    import transformers

    tiny = {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]} if options.quick else {}
    torch.manual_seed(0)
    config = transformers.ResNetConfig.from_dict({"num_labels": 1000, **tiny})
    model: Any = transformers.ResNetForImageClassification(config).eval().requires_grad_(False)
    pixels = torch.randn(1, 3, *[16 if options.quick else 224] * 2)
    ours = runpy.run_path(str(_RESNET))["ResNet"](model, str(options.device))
    contenders = {"adapter": functools.partial(ours, ad.from_dlpack(pixels).to(options.device))}
    _require_agreement("ResNet-50", contenders["adapter"](), model(pixels).logits)
    if place := peer_device(options.device):
        contenders["eager"] = functools.partial(model.to(place), pixels.to(place))
    seconds = race_on_device(contenders, options)
    table = Table("ResNet-50 with random weights", ["batch", "adapter", "eager", "speed-up"])
    table.keep("ResNet-50 float32", seconds)
    table.row("1 float32", duration(seconds["adapter"]), *_versus(seconds, "eager"))


def prepare(family: str, case: Case, dtype: Any, scale: float, options: Options) -> Contenders:
    """Each side's call, on operands of its own, once the results are found to agree."""
    place, theirs = peer_device(options.device), case.theirs or case.ours
    torch.manual_seed(0)
    with torch.device(place or "cpu"):
        first = _shape(case.operands[0], scale)
        inputs = [_draw(operand, scale, first, dtype) for operand in case.operands]
    own = [ad.from_dlpack(x.clone()).to(options.device) for x in inputs]
    # PyTorch's float32 norm of ten million elements is itself too far off to judge ours.
    exact = torch.float64 if family == "reduction" else torch.float32
    wide = [x.to(exact if x.dtype is dtype else x.dtype, copy=True) for x in inputs]
    with torch.backends.cudnn.flags(enabled=False):  # cuDNN would round to TF32.
        expected = theirs(*wide)
    check = _require_like_moments if family == "random" else _require_agreement
    check(f"{case.name} {_name(dtype)}", case.ours(*own), expected)
    peers = {"eager": functools.partial(theirs, *inputs)} if place else {}
    return {"adapter": functools.partial(case.ours, *own), **peers}


def _shape(operand: Operand, scale: float) -> tuple[int, ...]:
    batch, *rest = operand.shape
    return (max(round(batch * scale), 1) if operand.grows else batch, *rest)


def _draw(operand: Operand, scale: float, first: tuple[int, ...], dtype: Any) -> Any:
    shape = _shape(operand, scale)
    match operand.values:
        case "normal":
            return torch.randn(shape).to(dtype)
        case "unit":
            return torch.rand(shape).to(dtype)
        case "mask":
            return torch.rand(shape) < 0.5
        case "rows":
            return torch.randperm(first[0])
        case "columns":
            return torch.randint(first[-1], shape)
        case "distinct":
            return (torch.randperm(first[-1]) + torch.randint(first[-1], (shape[0], 1))) % first[-1]


def _race(contenders: Contenders, options: Options) -> dict[str, float]:
    wait = functools.partial(wait_for_both, options.device)
    first = race(contenders, wait, rounds=1, calls=1)
    if options.quick:
        return first
    slowest = max(first.values())
    calls = min(max(round(_TURN_SECONDS / slowest), 1), 100)
    pause = _PAUSE_SECONDS if options.device.type == "cpu" else 0
    return race(contenders, wait, rounds=3 if slowest > 0.05 else 5, calls=calls, settle=pause)


def _memory(call: Callable[[], object], options: Options) -> int:
    """The bytes that a call needs beside its operands."""
    ad.empty_cache(options.device)
    if options.device.type == "cuda":
        before = ad.memory_stats(options.device)["reserved_bytes"]
        _kept = call()
        return ad.memory_stats(options.device)["reserved_bytes"] - before
    tracemalloc.start()  # It also sees the scratch memory of NumPy's sorts and transforms.
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _as_torch(x: ad.Tensor, like: Any) -> Any:
    return torch.from_dlpack(x if like.is_cuda else x.to("cpu"))


def _require_agreement(name: str, ours: Any, theirs: Any) -> None:
    pairs = zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]
    for mine, expected in pairs:
        actual = _as_torch(mine, expected)
        if actual.shape != expected.shape:
            agrees = False
        elif expected.is_quantized:  # PyTorch multiplies by the scale's reciprocal.
            agrees = (actual != expected.int_repr()).float().mean() < 1e-3
        elif expected.is_floating_point() or expected.is_complex():
            allowed = 1e-4 if actual.itemsize >= 4 else 2**-7
            wide = expected.to(torch.promote_types(expected.dtype, torch.float32))
            agrees = (actual - wide).norm() <= allowed * wide.norm()
        else:
            agrees = torch.equal(actual.cpu(), expected.cpu())
        if not agrees:
            raise BenchError(f"{name} differs from PyTorch, so it is not timed")


def _require_like_moments(name: str, ours: ad.Tensor, theirs: Any) -> None:
    (deviation, mean), (wanted_deviation, wanted_mean) = (
        torch.std_mean(x.float()) for x in (_as_torch(ours, theirs), theirs)
    )
    allowed = wanted_deviation * (10 / theirs.numel() ** 0.5 + 2**-6)
    if not max(abs(mean - wanted_mean), abs(deviation - wanted_deviation)) <= allowed:
        raise BenchError(f"{name} is distributed unlike PyTorch's, so it is not timed")
