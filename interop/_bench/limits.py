"""The roofline: what this machine's memory and arithmetic allow, by the best library at each."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import adapter as ad

from .._convert import to_numpy, to_torch
from . import machine
from .cases.operands import random_tensor
from .cases.peers import torch_tf32
from .timing import Entrant, measure, timer_for

# Which product's rate bounds work in a reduced precision.
_MEASURED_AS = {"tf32": "float32"}


def copy_bandwidth(device: ad.Device, nbytes: int, quick: bool) -> float:
    """Bytes read and written a second."""
    source, target = (ad.ones(nbytes // 4, device=device) for _ in range(2))
    entrants = {"adapter": Entrant(functools.partial(target.copy_, source))}
    if machine.torch_on(device):
        entrants["PyTorch"] = Entrant(functools.partial(to_torch(target).copy_, to_torch(source)))
    return 2 * source.nbytes / _best_seconds(entrants, device, quick)


def product_rate(device: ad.Device, precision: str, quick: bool) -> float:
    """Floating-point operations a second. `precision` is a dtype's name, or "tf32"."""
    dtype, is_tf32 = getattr(ad, _MEASURED_AS.get(precision, precision)), precision == "tf32"
    side = 8 if quick else 1024 if device.type == "cpu" else 4096
    x, weight = (random_tensor((side, side), dtype, "row", device, seed) for seed in range(2))
    scope = functools.partial(ad.preferences, allow_tf32=is_tf32)
    entrants = {"adapter": Entrant(functools.partial(ad.ops.matmul, x, weight.T), scope)}
    if torch := machine.torch_on(device):
        call = functools.partial(torch.matmul, to_torch(x), to_torch(weight).T)
        entrants["PyTorch"] = Entrant(call, functools.partial(torch_tf32, is_tf32))
    if device.type == "cpu" and dtype.itemsize > 2:  # NumPy's BLAS has no 16-bit products.
        entrants["NumPy"] = Entrant(functools.partial(to_numpy(x).__matmul__, to_numpy(weight).T))
    return (8 if dtype.is_complex else 2) * side**3 / _best_seconds(entrants, device, quick)


def _best_seconds(entrants: Mapping[str, Entrant], device: ad.Device, quick: bool) -> float:
    """A limit is what the machine can do, so the best turn counts."""
    rounds, calls = (1, 1) if quick else (None, None)

    def pass_over(name: str, error: Exception) -> None:
        if name == "adapter":
            raise error

    timings = measure(entrants, timer_for(device, quick=quick), rounds, calls, pass_over)
    return max(min(min(timing.samples) for timing in timings.values()), 1e-9)
