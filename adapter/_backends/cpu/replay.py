"""A captured function on the CPU: its planned launches, one after another."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ..._core.script import OpenAddress, Script, filled


def replayer(script: Script) -> Callable[..., None]:
    steps = [
        (run, operands)
        if OpenAddress in map(type, operands)
        else (functools.partial(run, *operands), None)
        for run, operands in script.launches
    ]

    def replay(*addresses: int) -> None:
        for run, operands in steps:
            if operands is None:
                run()
            else:
                run(*filled(operands, addresses))

    return replay
