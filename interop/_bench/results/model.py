"""Rows of results, and how they stand against each other."""

from __future__ import annotations

import collections
import dataclasses
import statistics
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from . import noise

# The adapter as it chooses, one of its routes by force, another library, or the caller's function.
Role = Literal["adapter", "route", "peer", "user"]
Status = Literal["ok", "wrong", "failed", "not run"]
Kind = Literal["measured", "quick", "simulated"]

# No stored figure is larger, so that arithmetic on them cannot overflow.
LARGEST = 1e20
# On an idle machine, waking threads wait for about a hundredth of a turn.
_MOST_WAITING = 0.1
CAVEATS = {
    "quick": "A quick run: it shows that everything runs, and nothing about speed",
    "simulated": "SIMULATED: nothing ran on a GPU, and these times mean nothing",
}


@dataclasses.dataclass
class Row:
    """One contender on one case. docs/benchmarking.md defines the fields."""

    suite: str
    case: str
    contender: str
    library: str
    role: Role
    status: Status = "ok"
    note: str = ""
    dtype: str = ""
    reduced_precision: str = ""
    cache: str = "warm"
    sweep: str = ""
    size_name: str = ""
    size: int | None = None
    bytes: float | None = None
    flops: float | None = None
    error: float | None = None
    plan_seconds: float | None = None
    warmup_seconds: float | None = None
    host_seconds: float | None = None
    limit_seconds: float | None = None
    waiting: float | None = None
    samples: list[float] = dataclasses.field(default_factory=list)

    @property
    def is_timed(self) -> bool:
        return self.status == "ok" and bool(self.samples)

    @property
    def is_ranked(self) -> bool:
        has_spread = noise.spread(self.samples) is not None
        return self.is_timed and has_spread and not self.reduced_precision

    @property
    def is_disturbed(self) -> bool:
        return (self.waiting or 0) > _MOST_WAITING

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)

    def per_second(self, amount: float | None) -> float | None:
        return amount / self.seconds if amount and self.is_timed else None

    @property
    def share_of_limit(self) -> float | None:
        return self.per_second(self.limit_seconds)


@dataclasses.dataclass
class PrintedTable:
    """A suite's table as it was printed, with the figures that are no times."""

    suite: str
    title: str
    columns: list[str]
    rows: list[list[str]]


@dataclasses.dataclass
class Results:
    kind: Kind
    date: str
    device: str
    hardware: dict[str, str]
    libraries: dict[str, str]
    complete: bool = False
    bytes_per_second: float | None = None
    flops_per_second: dict[str, float] = dataclasses.field(default_factory=dict)
    rows: list[Row] = dataclasses.field(default_factory=list)
    tables: list[PrintedTable] = dataclasses.field(default_factory=list)

    def least_seconds(self, row: Row) -> tuple[float, float]:
        """What the roofline allows for its bytes, and for its FLOPs. 0 where either is unknown."""
        rates = self.bytes_per_second, self.flops_per_second.get(row.reduced_precision or row.dtype)
        moving, computing = (
            amount / rate if amount and rate else 0.0
            for amount, rate in zip((row.bytes, row.flops), rates, strict=True)
        )
        return moving, computing

    def set_limit(self, row: Row) -> None:
        row.limit_seconds = (row.is_timed and max(self.least_seconds(row))) or None

    @property
    def caveat(self) -> str | None:
        """Why its times should not be quoted."""
        if self.kind in CAVEATS or not (count := sum(row.is_disturbed for row in self.rows)):
            return CAVEATS.get(self.kind)
        return (
            f"A busy machine: in {count} of {len(self.rows)} rows, threads had to wait for a core"
        )

    @property
    def machine(self) -> str:
        name, threads = self.hardware.get("name", self.device), self.hardware.get("threads")
        return f"{name}, {threads} thread{'s' * (threads != '1')}" if threads else name


class Standing(NamedTuple):
    """`ratio` is the row's time over the best ranked one. Rows that tie share a rank."""

    row: Row
    rank: int | None
    ratio: float | None
    verdict: str


class SpeedUp(NamedTuple):
    row: Row
    peer: Row
    factor: float
    is_tie: bool


def by_case(rows: Iterable[Row]) -> dict[tuple[str, str], list[Row]]:
    cases = collections.defaultdict(list)
    for row in rows:
        cases[row.suite, row.case].append(row)
    return dict(cases)


def standings(rows: Sequence[Row]) -> list[Standing]:
    """The rows of one case: the ranked ones from the fastest on, and then the others."""
    timed = sorted((row for row in rows if row.is_timed), key=lambda row: row.seconds)
    ranked = [row for row in timed if row.is_ranked]
    ranks: list[int] = []
    for position, row in enumerate(ranked, 1):
        # Against the first of a group, since a chain of small steps is not a tie.
        is_tie = ranks and noise.is_tie(ranked[ranks[-1] - 1].samples, row.samples)
        ranks.append(ranks[-1] if is_tie else position)
    table = []
    for row, rank in zip(ranked, ranks, strict=True):
        ratio = row.seconds / ranked[0].seconds
        verdict = f"{ratio:.2f}x slower" if rank > 1 else "tie" if ranks.count(1) > 1 else "fastest"
        table.append(Standing(row, rank, ratio, verdict))
    for row in timed:
        if not row.is_ranked:
            against = row.seconds / ranked[0].seconds if ranked else None
            coarse = row.reduced_precision
            why = f"rounds to {coarse}" if coarse else "too few rounds to rank"
            table.append(Standing(row, None, against, why))
    return table + [Standing(row, None, None, row.status) for row in rows if not row.is_timed]


def speed_ups(rows: Sequence[Row]) -> list[SpeedUp]:
    """In one case: the caller's functions, or else the adapter, against the best of the rest."""
    ranked = [row for row in rows if row.is_ranked]
    has_user = any(row.role == "user" for row in rows)
    subjects = [row for row in ranked if row.role == ("user" if has_user else "adapter")]
    others = [row for row in ranked if (row.role != "user" if has_user else row.role == "peer")]
    if not others:
        return []
    best = min(others, key=lambda row: row.seconds)
    return [
        SpeedUp(row, best, best.seconds / row.seconds, noise.is_tie(row.samples, best.samples))
        for row in subjects
    ]
