"""`explain`: what a call runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .scopes import changed, scopes


class Step(NamedTuple):
    """One launch. `copy` describes the data that it copies, and is None if it computes."""

    op: str
    device: str
    library: str
    kernel: str
    copy: str | None = None

    def __str__(self) -> str:
        line = f"{self.op} on {self.device}: {self.library} {self.kernel}"
        return f"{line}, copying {self.copy}" if self.copy else line


class Explanation:
    """The `steps` of a call, in order, and its `result`. Printing it gives a line for each step."""

    def __init__(self, steps: Iterable[Step], result: Any) -> None:
        self.steps = tuple(steps)
        self.result = result

    @property
    def copies(self) -> tuple[Step, ...]:
        return tuple(step for step in self.steps if step.copy)

    def __repr__(self) -> str:
        return "\n".join(map(str, self.steps)) or "nothing is launched"


def report(steps: Iterable[Step]) -> None:
    if scopes.steps is not None:
        scopes.steps += steps


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Call `function` and return which library and kernel ran each step, and every copy made.

    The function may be one op or any code that calls ops, and it really runs.

    >>> x = ad.ones(2, 3)
    >>> ad.explain(x.T.reshape, 6)
    reshape on cpu: adapter map_elements, copying x float32[3, 2]
    """
    steps: list[Step] = []
    try:
        with changed(steps=steps):
            result = function(*args, **kwargs)
    finally:
        report(steps)
    return Explanation(steps, result)
