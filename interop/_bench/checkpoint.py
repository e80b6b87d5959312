"""What loading a checkpoint costs in time and in private memory, each loader in a new process."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import adapter as ad

from .harness import BenchError, Options, Table, duration

_LOADERS = {
    "adapter": "from adapter import empty, load; empty(1)",
    "safetensors.torch": "from safetensors.torch import load_file as load",
    "safetensors.numpy": "from safetensors.numpy import load_file as load",
}
# Private memory is what the system cannot drop and read again: anonymous and copied pages.
_CHILD = """
import json, re, sys, time
import numpy as np
{imports}

def private_bytes():
    with open("/proc/self/status") as status:
        return 1024 * int(re.search(r"RssAnon:\\s*(\\d+)", status.read())[1])

base, start = private_bytes(), time.perf_counter()
tensors = load(sys.argv[1])
load_seconds, loaded = time.perf_counter() - start, private_bytes() - base
start = time.perf_counter()
total = sum(int(np.from_dlpack(x).view(np.uint64).sum()) for x in tensors.values())
read_seconds, read = time.perf_counter() - start, private_bytes() - base
print(json.dumps([load_seconds, loaded, read_seconds, read, total]))
"""


def run(options: Options) -> None:
    count, width = (2, 64) if options.quick else (256, 2048)
    bits = np.random.default_rng(0).integers(0, 0x3C00, (width + count, width), np.uint16)
    # Windows on one array: every tensor differs, and the checkpoint is never in memory.
    windows = [bits[layer : layer + width] for layer in range(count)]
    tensors = {
        f"layers.{i}.weight": ad.from_numpy(x.view(np.float16)) for i, x in enumerate(windows)
    }
    expected = sum(int(window.view(np.uint64).sum()) for window in windows)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        start = time.perf_counter()
        ad.save(tensors, path)
        saving = duration(time.perf_counter() - start)
        table = Table(
            f"{path.stat().st_size / 1e9:.2f} GB in {count} tensors, saved in {saving}, "
            "loaded on the CPU from the page cache",
            ["loader", "load", "private memory", "then read all", "private memory"],
        )
        for name, imports in _LOADERS.items():
            load_seconds, loaded, read_seconds, read, total = _measure(name, imports, path)
            if total != expected:
                raise BenchError(f"{name} read other values than were saved")
            table.keep("load", {name: load_seconds})
            table.row(name, duration(load_seconds), _mb(loaded), duration(read_seconds), _mb(read))


def _measure(name: str, imports: str, path: Path) -> list[float]:
    command = [sys.executable, "-c", _CHILD.format(imports=imports), str(path)]
    done = subprocess.run(command, cwd=Path(ad.__file__).parents[1], capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise BenchError(f"{name} failed: {reason}")
    figures: list[float] = json.loads(done.stdout)
    return figures


def _mb(nbytes: float) -> str:
    return f"{nbytes / 1e6:.1f} MB"
