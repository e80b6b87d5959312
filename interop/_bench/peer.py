"""PyTorch as the peer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

import torch

import adapter as ad

from .harness import Options, race


def peer_device(device: ad.Device) -> str | None:
    """Where PyTorch can run beside us, if anywhere."""
    return str(device) if device.type == "cpu" or torch.cuda.is_available() else None


def wait_for_both(device: ad.Device) -> None:
    ad.synchronize()
    if device.type == "cuda" and torch.cuda.is_available():
        torch.cuda.synchronize(str(device))


def race_on_device(
    contenders: Mapping[str, Callable[[], object]], options: Options
) -> dict[str, float]:
    rounds, calls = (1, 1) if options.quick else (7, 50 if options.device.type == "cuda" else 5)
    return race(contenders, lambda: wait_for_both(options.device), rounds=rounds, calls=calls)


def copy_bandwidth(nbytes: int, options: Options) -> float:
    """Bytes read and written a second, by the faster of our copy and PyTorch's."""
    source, target = (ad.ones(nbytes // 4, device=options.device) for _ in range(2))
    contenders = {"adapter": functools.partial(target.copy_, source)}
    if peer_device(options.device):
        contenders["eager"] = functools.partial(
            torch.from_dlpack(target).copy_, torch.from_dlpack(source)
        )
    return 2 * source.nbytes / min(race_on_device(contenders, options).values())
