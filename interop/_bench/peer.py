"""PyTorch as the peer of a suite."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

import adapter as ad

from . import limits, machine
from .harness import Options, race
from .timing import Entrant, measure, timer_for

_ROUNDS = 7


def peer_device(device: ad.Device) -> str | None:
    """Where PyTorch can run beside us, if anywhere."""
    return str(device) if machine.torch_on(device) else None


def wait_for_both(device: ad.Device) -> None:
    ad.synchronize()
    if device.type == "cuda" and (torch := machine.torch_on(device)):
        torch.cuda.synchronize(str(device))


def race_on_device(
    contenders: Mapping[str, Callable[[], object]], options: Options
) -> dict[str, float]:
    """What a call costs in a loop, by the wall clock."""
    wait = functools.partial(wait_for_both, options.device)
    if options.quick:
        return race(contenders, wait, rounds=1, calls=1)
    return race(contenders, wait, rounds=_ROUNDS, calls=None)


def device_seconds(call: Callable[[], object], calls: int, options: Options) -> float:
    """The time of a call on a GPU, without the host's part."""
    timer = timer_for(options.device, quick=options.quick)
    return measure({"": Entrant(call)}, timer, *((1, 1) if options.quick else (_ROUNDS, calls)))[""]


def copy_bandwidth(nbytes: int, options: Options) -> float:
    return limits.copy_bandwidth(options.device, nbytes, options.quick)
