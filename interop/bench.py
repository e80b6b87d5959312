"""Time your own functions beside the adapter and other libraries. See docs/benchmarking.md."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import adapter as ad
from adapter._core.errors import named_errors

from ._bench.cases.case import CaseError, blaming, expand
from ._bench.cases.checking import require_memory
from ._bench.cases.fields import choice
from ._bench.cases.peers import SHARERS
from ._bench.cases.running import Functions
from ._bench.results.files import records
from ._bench.session import Session
from ._info import best_device

__all__ = ["run"]


def run(
    op: str | Callable[..., Any],
    functions: Mapping[str, Callable[..., Any]] | None = None,
    *,
    tensors: str = "adapter",
    device: ad.Device | str | None = None,
    cache: str = "warm",
    rounds: int | None = None,
    output: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    **case: Any,
) -> list[dict[str, Any]]:
    """Run one case or sweep, print its tables, and return the rows as the JSON file has them.

    Args:
        op: an op's name, an einsum equation, or a formula over float64 NumPy arrays.
        functions: your contenders by name. Each takes the operands, leaves them as they are, and
            returns any library's tensor. On a GPU it must work on the default stream.
        tensors: what they take: `"adapter"`, `"torch"`, `"numpy"` or `"cupy"`.
        device: the default is the GPU, if there is one.
        cache: `"warm"` or `"cold"`.
        rounds: the turns that each contender gets, at least 3.
        output: files to write, ending in `.json`, `.csv`, `.html` or `.svg`.
        case: the other keys of a case in a cases file, such as `sizes`, `shapes` and `dtype`.
    """
    with named_errors("bench.run"):
        functions = {} if functions is None else functions
        if not isinstance(functions, Mapping) or not all(
            isinstance(name, str) and callable(function) for name, function in functions.items()
        ):
            raise TypeError(f"functions must map names to functions; got {functions!r:.80}")
        if rounds is not None and (type(rounds) is not int or rounds < 3):
            raise ValueError(f"rounds must be an int, at least 3; got {rounds!r:.80}")
        try:
            with blaming("tensors"):
                own = Functions(functions, choice(tensors, SHARERS, "library"))
            with blaming("cache"):
                cache = choice(cache, ("warm", "cold"), "state")
            cases = expand({"op": op, **case})
        except CaseError as error:
            raise ValueError(str(error)) from None
        place = best_device() if device is None else ad.Device(device)
        require_memory(cases, place)
        paths = [output] if isinstance(output, str | os.PathLike) else output
        session = Session(place, [Path(path) for path in paths])
    with session:
        session.run_cases("cases", cases, own, cache, rounds)
    return records(session.results.rows)
