"""Calls whose shapes never repeat, by each way into the library.

    python -m tests.fuzz.churn cpu 100000

prints how the process grows.
"""

import gc
import importlib
import mmap
import sys
from pathlib import Path

import numpy as np

import adapter as ad
import interop.ops

_SIDE = 48


def _shape(number):
    return tuple(2 + number // _SIDE**power % _SIDE for power in (2, 1, 0))


def _steps(ops, x, number):
    """One op in turn, so that each call is a miss."""
    if number % 4 == 0:
        return ops.add(x, x)
    if number % 4 == 1:
        return ops.rms_norm(x, x.shape[-1], eps=1e-6 * (1 + number))
    if number % 4 == 2:
        return ops.rotary_embedding(x, rotary_dim=2, theta=1e4 + number)
    return ops.softmax(x, -1)


def ways(device, to_cupy=None):
    captured = ad.capture(lambda x: (x + 1).softmax(-1))

    def new(number):
        return ad.empty(_shape(number), device=device).zero_()

    def foreign(number):
        x = np.zeros(_shape(number), np.float32)
        return _steps(interop.ops, x if device == "cpu" else to_cupy(x), number)

    def traced(number):
        x = new(number)
        with ad.tracing():
            y = (x * float(number) + x).relu()
        ad.eval(y)

    def einsum(number):
        x, label = new(number), chr(0x4E00 + number % 20_000)
        return ad.ops.einsum(f"a{label}c,c,{label}->a", x, x[0, 0], x[0, :, 0])

    return {
        "ops": lambda number: _steps(ad.ops, new(number), number),
        "interop": foreign,
        "tracing": traced,
        "capture": lambda number: captured(new(number)),
        "einsum": einsum,
    }


def footprint():
    """The resident bytes, and the blocks that Python has allocated."""
    ad.synchronize(), gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * mmap.PAGESIZE, sys.getallocatedblocks()


def growth(way, calls, readings=5):
    """The footprint after each equal share of the calls."""
    for number in range(calls):
        way(number)
        if number % 100 == 99:
            ad.synchronize()
        if (number + 1) % (calls // readings) == 0:
            yield footprint()


if __name__ == "__main__":
    device, calls, *names = sys.argv[1:]
    if device != "cpu":
        sys.modules["cupy"] = importlib.import_module("tests.simulator.cupy")
    for name in names or ways(device):
        with ad.placement(device):
            readings = list(
                growth(ways(device, lambda x: sys.modules["cupy"].asarray(x))[name], int(calls))
            )
        print(
            name, *[f"{size >> 20} MiB/{blocks // 1000}k" for size, blocks in readings], flush=True
        )
