"""What a suite has to time its contenders, to print the outcome and to store it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import adapter as ad

from .machine import keep_freed_memory
from .results.model import PrintedTable, Row
from .timing import SETTLE_SECONDS, Entrant, HostTimer, Timing, measure

if TYPE_CHECKING:
    from .session import Session

__all__ = [
    "SETTLE_SECONDS",
    "BenchError",
    "Options",
    "Table",
    "duration",
    "keep_freed_memory",
    "race",
]
_PEERS = {"eager": "PyTorch", "compiled": "torch.compile"}
# The suite that is running and its session. There is none when a test calls a suite itself.
_storing: list[tuple[str, Session]] = []


class BenchError(Exception):
    """A benchmark cannot run, or its contenders disagree."""


class Options(NamedTuple):
    device: ad.Device
    model: str
    quick: bool


def race(
    contenders: Mapping[str, Callable[[], object]],
    wait: Callable[[], object],
    *,
    rounds: int,
    calls: int | None,
    settle: float = SETTLE_SECONDS,
) -> dict[str, float]:
    """Median seconds a call, by the wall clock. Each turn starts with at most one untimed call.

    If `calls` is None, a turn has as many as fill it.
    """
    entrants = {name: Entrant(call) for name, call in contenders.items()}
    return dict(
        measure(entrants, HostTimer(wait, settle=settle if rounds > 1 else 0), rounds, calls)
    )


@contextlib.contextmanager
def storing(suite: str, session: Session) -> Iterator[None]:
    _storing.append((suite, session))
    try:
        yield
    finally:
        _storing.clear()


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} us"


class Table:
    """Prints each row as it comes, so an interrupted run keeps what it has measured."""

    def __init__(self, title: str, columns: Sequence[str]) -> None:
        self._widths = [34, *(max(len(column), 10) for column in columns[1:])]
        print(f"\n{title}")
        self._print(*columns)
        self._rows: list[list[str]] = []
        for suite, session in _storing:
            session.results.tables.append(PrintedTable(suite, title, list(columns), self._rows))

    def row(self, first: str, *cells: str) -> None:
        self._print(first, *cells)
        self._rows.append([first, *cells])

    def keep(
        self,
        case: str,
        seconds: Mapping[str, float],
        nbytes: float | None = None,
        flops: float | None = None,
        dtype: object = "",
    ) -> None:
        """Store a race for the output files. Our contenders' names start with "adapter".

        `case` must be unique in its suite, and the same in every run.
        """
        for suite, session in _storing:
            work = {"dtype": str(dtype).removeprefix("torch."), "bytes": nbytes, "flops": flops}
            rows = [_row(suite, case, name, seconds[name], work) for name in seconds]
            session.add(rows, needs_limits=bool(session.outputs))

    def _print(self, first: str, *cells: str) -> None:
        padded = (cell.rjust(width) for cell, width in zip(cells, self._widths[1:], strict=True))
        print(first.ljust(self._widths[0]), *padded, sep="  ", flush=True)


def _row(suite: str, case: str, name: str, seconds: float, work: Mapping[str, Any]) -> Row:
    name, timing = (
        _PEERS.get(name, name),
        seconds if isinstance(seconds, Timing) else Timing([seconds]),
    )
    return Row(
        *(suite, case, name),
        library=name.split()[0].rstrip(":"),
        role="adapter" if name.startswith("adapter") else "peer",
        host_seconds=timing.host,
        waiting=timing.waiting,
        samples=timing.samples,
        **work,
    )
