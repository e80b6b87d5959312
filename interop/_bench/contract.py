"""The suite `contract`: einsum in float32, against the faster of two peers on each case."""

from __future__ import annotations

import functools
import importlib
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import opt_einsum
import torch

import adapter as ad
from adapter import ops

from .contractions import GROUPS, Case
from .harness import BenchError, Options, Table, duration, keep_freed_memory, race
from .peer import peer_device, race_on_device, wait_for_both

_QUICK_SIZE = 3
_SMALL = Case("a repeat call", "bij,bjk->bik", "bijk=4", "bijk=4")
Contenders = dict[str, Callable[[], Any]]


def run(options: Options) -> None:
    on_gpu = options.device.type == "cuda"
    faults = "" if on_gpu or keep_freed_memory() else " (the peers' times include page faults)"
    peers = ["PyTorch", "CuPy" if on_gpu else "NumPy"]
    for group, cases in GROUPS.items():
        table = Table(f"contract, {group}{faults}", ["case", "adapter", *peers, "speed-up"])
        ratios = []
        for case in cases:
            seconds = _race(_contenders(case, options), options)
            table.keep(f"{group}: {case.name}", seconds, *_work(case, options), "float32")
            times = [duration(seconds[peer]) if peer in seconds else "not run" for peer in peers]
            ours = seconds.pop("adapter")
            if seconds:
                ratios.append(min(seconds.values()) / ours)
            table.row(case.name, duration(ours), *times, f"{ratios[-1]:.2f}x" if seconds else "-")
        if ratios:
            table.row("geometric mean", "", "", "", f"{statistics.geometric_mean(ratios):.2f}x")
            table.row("lowest", "", "", "", f"{min(ratios):.2f}x")
    _run_small(options)


def _run_small(options: Options) -> None:
    contenders = _contenders(_SMALL, options)
    contenders = {name: contenders[name] for name in ("adapter", "PyTorch") if name in contenders}
    rounds, calls = (1, 2) if options.quick else (7, 5000)
    seconds = race(contenders, lambda: wait_for_both(options.device), rounds=rounds, calls=calls)
    table = Table("contract, small operands", ["case", "adapter", "PyTorch", "speed-up"])
    table.keep(_SMALL.name, seconds)
    ours, theirs = seconds["adapter"], seconds.get("PyTorch")
    versus = (duration(theirs), f"{theirs / ours:.2f}x") if theirs else ("not run", "-")
    table.row(_SMALL.name, duration(ours), *versus)


def _race(contenders: Contenders, options: Options) -> dict[str, float]:
    if "CuPy" not in contenders:
        return race_on_device(contenders, options)
    # CuPy runs on the default stream of its current device, which is the one that we wait for.
    with _cupy().cuda.Device(options.device.index):
        return race_on_device(contenders, options)


def _shapes(case: Case, options: Options) -> list[tuple[int, ...]]:
    shapes = case.shapes(options.device.type == "cuda")
    return [tuple(min(n, _QUICK_SIZE) if options.quick else n for n in shape) for shape in shapes]


def _work(case: Case, options: Options) -> tuple[int, float]:
    """The bytes of the operands and the result, and the FLOPs."""
    shapes = _shapes(case, options)
    facts = opt_einsum.contract_path(case.equation, *shapes, shapes=True)[1]
    result = [facts.size_dict[label] for label in facts.output_subscript]
    return 4 * sum(map(math.prod, [*shapes, result])), float(facts.opt_cost)


def _contenders(case: Case, options: Options) -> Contenders:
    """Calls on the same operands, whose results have been checked."""
    on_gpu, place = options.device.type == "cuda", peer_device(options.device)
    shapes = _shapes(case, options)
    torch.manual_seed(0)
    inputs = [torch.randn(shape, device=place or "cpu") for shape in shapes]
    operands = [ad.from_dlpack(x).to(options.device) for x in inputs]
    path = opt_einsum.contract_path(case.equation, *shapes, shapes=True)[0]
    contenders: Contenders = {
        "adapter": functools.partial(ops.einsum, case.equation, *operands),
        "PyTorch": functools.partial(torch.einsum, case.equation, *inputs),
    }
    if not on_gpu:
        contenders["NumPy"] = _with_path(np, case.equation, inputs, path)
    elif place and (cupy := _cupy()):
        contenders["CuPy"] = _with_path(cupy, case.equation, inputs, path)
    _require_agreement(case.name, contenders)
    if place is None:
        del contenders["PyTorch"]
    return contenders


def _with_path(library: Any, equation: str, inputs: Sequence[Any], path: Any) -> Callable[[], Any]:
    """NumPy's own search finds orders that run for minutes."""
    arrays = [library.from_dlpack(x) for x in inputs]
    return functools.partial(library.einsum, equation, *arrays, optimize=["einsum_path", *path])


def _cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError:
        return None


def _require_agreement(case: str, contenders: Contenders) -> None:
    expected = contenders["PyTorch"]()
    for name, call in contenders.items():
        result = call()
        if isinstance(result, np.generic):
            result = np.array(result)
        elif isinstance(result, ad.Tensor):
            result = result.to(str(expected.device))
        actual = torch.from_dlpack(result)
        # Loose enough for a peer that adds millions of terms one by one.
        error = float((actual - expected).norm() / expected.norm())
        if actual.shape != expected.shape or not error <= 1e-3:
            raise BenchError(
                f"{case}: {name} differs from PyTorch by {error:.1e}, so none is timed"
            )
