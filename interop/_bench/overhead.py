"""What a call costs the host, and what the import costs."""

from __future__ import annotations

import functools
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

import adapter as ad
from adapter import ops

from .harness import Options, Table, duration, race
from .peer import peer_device, wait_for_both

_WIDTH = 576


def run(options: Options) -> None:
    rounds, calls = (1, 2) if options.quick else (7, 20000)
    x, y = (ad.ones(1, _WIDTH, device=options.device) for _ in range(2))
    weight = ad.ones(_WIDTH, device=options.device)
    place = peer_device(options.device) or "cpu"
    a, b = torch.ones(1, _WIDTH, device=place), torch.ones(1, _WIDTH, device=place)
    wait = functools.partial(wait_for_both, options.device)
    contenders: dict[str, Callable[[], object]] = {
        "torch.add": lambda: torch.add(a, b),
        "add": lambda: ops.add(x, y),
        "rms_norm": lambda: ops.rms_norm(x, [_WIDTH], weight, eps=1e-5),
        "softmax": lambda: ops.softmax(x),
    }
    seconds = race(contenders, wait, rounds=rounds, calls=calls)

    calls = min(calls, 50)
    memory = ad.ones(2 * _WIDTH, device=options.device)
    widths = itertools.islice(itertools.count(_WIDTH + 1), rounds * (calls + 1))
    unseen = iter([memory[:width] for width in widths])

    def add_a_new_shape() -> object:
        operand = next(unseen)
        return ops.add(operand, operand)

    seconds |= race({"add, new shape": add_a_new_shape}, wait, rounds=rounds, calls=calls)
    table = Table(f"one call on 1 x {_WIDTH} float32", ["call", "time", "of torch.add"])
    for name, each in seconds.items():
        table.keep(f"a call of {name}", {"eager" if "torch" in name else "adapter": each})
        table.row(name, duration(each), f"{each / seconds['torch.add']:.2f}x")

    # Both from bytecode, as after an install; the first round writes it.
    with tempfile.TemporaryDirectory() as folder:
        bytecode = os.environ.get("PYTHONPYCACHEPREFIX", "") if options.quick else folder
        modules, turns = ("numpy", "adapter"), range(1 if options.quick else 25)
        samples = [[_import_seconds(name, bytecode) for name in modules] for _ in turns]
    numpy, adapter = map(statistics.median, zip(*samples, strict=True))
    table = Table("import, in a new process", ["module", "time", "of numpy"])
    table.row("numpy", duration(numpy), "1.00x")
    table.row("adapter", duration(adapter), f"{adapter / numpy:.2f}x")


def _import_seconds(module: str, bytecode: str) -> float:
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    folder = Path(ad.__file__).parents[1]
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=environment))
