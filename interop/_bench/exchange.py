"""What it costs to hand a tensor over, and whether a million hand-overs leave anything behind."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import adapter as ad

from .._convert import to_numpy, to_torch
from .harness import BenchError, Options, Table, duration
from .timing import Timing

_BASELINE = "np.from_dlpack(torch)"
_STATM = Path("/proc/self/statm")


def run(options: Options) -> None:
    rounds, calls, large = (1, 2, 1 << 10) if options.quick else (100, 200, 1 << 26)
    sizes = (32, large)
    contenders = {size: _contenders(size) for size in sizes}
    samples: dict[tuple[str, int], list[float]] = {}
    # Many short turns, so that each contender gets a quiet one.
    for _ in range(rounds):
        for size in sizes:
            for name, call in contenders[size].items():
                samples.setdefault((name, size), []).append(
                    timeit.timeit(call, number=calls) / calls
                )
    seconds = {key: min(times) for key, times in samples.items()}
    columns = [column for size in sizes for column in (f"{size:,} floats", "of baseline")]
    table = Table(f"one exchange of host memory, best of {rounds} turns", ["call", *columns])
    for name in contenders[large]:
        side = "NumPy" if name == _BASELINE else "adapter"
        table.keep(name, {side: Timing(samples[name, large])})
        pairs = [(seconds[name, size], seconds[_BASELINE, size]) for size in sizes]
        table.row(name, *[cell for t, base in pairs for cell in (duration(t), f"{t / base:.2f}x")])
    if _STATM.exists():
        _memory(1000 if options.quick else 1_000_000)


def _contenders(size: int) -> dict[str, Callable[[], Any]]:
    theirs, array, ours = torch.ones(size), np.ones(size, np.float32), ad.ones(size, device="cpu")
    at_array = array.ctypes.data
    shares: dict[str, tuple[Callable[[], Any], int]] = {
        _BASELINE: (lambda: np.from_dlpack(theirs), theirs.data_ptr()),
        "ad.from_dlpack(numpy)": (lambda: ad.from_dlpack(array), at_array),
        "ad.from_dlpack(torch)": (lambda: ad.from_dlpack(theirs), theirs.data_ptr()),
        "ad.from_dlpack(a new capsule)": (lambda: ad.from_dlpack(array.__dlpack__()), at_array),
    }
    with contextlib.suppress(ModuleNotFoundError):
        jax = importlib.import_module("jax")
        for label, dtype in (("jax", "float32"), ("jax bfloat16", "bfloat16")):
            made = jax.numpy.ones(size, dtype, device=jax.devices("cpu")[0])
            call = functools.partial(ad.from_dlpack, made)
            shares[f"ad.from_dlpack({label})"] = call, made.unsafe_buffer_pointer()
    shares |= {
        "ours.__dlpack__()": (lambda: ours.__dlpack__(max_version=(1, 0)), ours.data_ptr()),
        "np.from_dlpack(ours)": (lambda: np.from_dlpack(ours), ours.data_ptr()),
        "torch.from_dlpack(ours)": (lambda: torch.from_dlpack(ours), ours.data_ptr()),
        "to_numpy(torch), in and out": (lambda: to_numpy(theirs), theirs.data_ptr()),
        "to_torch(numpy), in and out": (lambda: to_torch(array), at_array),
    }
    for name, (share, address) in shares.items():
        if ad.from_dlpack(share()).data_ptr() != address:
            raise BenchError(f"{name} made a copy")
    return {name: share for name, (share, _) in shares.items()}


def _memory(count: int) -> None:
    loops: dict[str, Callable[[], object]] = {
        "numpy in, torch out": lambda: torch.from_dlpack(ad.from_dlpack(np.empty(64))),
        "torch in, numpy out": lambda: np.from_dlpack(ad.from_dlpack(torch.empty(64))),
        "capsule in, unused capsule out": lambda: ad.from_dlpack(
            np.empty(64).__dlpack__()
        ).__dlpack__(),
    }
    table = Table(f"resident memory over {count:,} new arrays", ["path", "growth"])
    for name, loop in loops.items():
        timeit.timeit(loop, number=count // 100)
        before = _resident_bytes()
        timeit.timeit(loop, number=count)
        table.row(name, f"{(_resident_bytes() - before) / 1024:,.0f} KiB")


def _resident_bytes() -> int:
    return int(_STATM.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
