"""Chooses among the ways in which a backend can run a primitive."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .._core.errors import Refused
from .._core.preferences import LIBRARIES
from .._core.primitives import Primitive

__all__ = ["Refused", "Route", "attempt", "route"]


class Route(NamedTuple):
    """`lower` adds the launches to the program of the work that it is given, or raises Refused.

    `library` is a key of LIBRARIES. `name` is what a tuning file keeps, so it must not change.
    """

    name: str
    library: str
    lower: Callable[[Any], None]
    tuning_only: bool = False


def route(work: Primitive, routes: Iterable[Route]) -> None:
    """Lower the work by the first route that takes it, or by the fastest when autotuning."""
    program = work.out.program
    forced, candidates = program.preferences.library, list(routes)
    # A forced library has no say in kinds of work that it knows nothing of.
    if any(candidate.library == forced for candidate in candidates):
        candidates = [candidate for candidate in candidates if candidate.library == forced]
    usual = [candidate for candidate in candidates if not candidate.tuning_only]
    if program.preferences.steer:
        usual = program.preferences.steer(candidates)
    elif program.preferences.autotune and len(candidates) > 1:
        from .tuning.trials import fastest

        usual = [*fastest(work, candidates), *usual]
    reasons = {}
    for candidate in usual:
        try:
            attempt(candidate, work)
            return
        except Refused as refusal:
            reasons[candidate.library] = f"{LIBRARIES[candidate.library]} cannot run it: {refusal}"
    asked = f"library is {forced!r}, but " if forced in reasons else ""
    raise Refused(asked + "; ".join(reasons.values()))


def attempt(candidate: Route, work: Primitive) -> None:
    launches = work.out.program.launches
    before = len(launches)
    try:
        candidate.lower(work)
    except Refused:
        del launches[before:]
        raise
