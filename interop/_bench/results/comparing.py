"""`adapter bench compare`: which rows have become slower, or wrong."""

from __future__ import annotations

import collections
from pathlib import Path
from typing import NamedTuple

from . import files, noise
from .model import CAVEATS, Results, Row
from .text import aligned, brief, printable

DEFAULT_THRESHOLD = 0.05
_REGRESSIONS = ("SLOWER", "BROKEN")
Key = tuple[str, str, str]


class Change(NamedTuple):
    verdict: str
    figures: tuple[str, str, str, str] = ("", "", "", "")
    reason: str = ""


def compare(old_path: Path, new_path: Path, threshold: float, relative_to: str | None) -> bool:
    """Print the changes, and return whether there is no regression."""
    old, new = _measured(old_path), _measured(new_path)
    before, after = _by_key(old), _by_key(new)
    if relative_to is not None and not any(key[2] == relative_to for key in before.keys() & after):
        raise ValueError(f"--relative-to: the files share no contender {relative_to!r}")
    changes = {}
    for key in [key for key in before if before[key].is_timed and key[2] != relative_to]:
        keys = [key] if relative_to is None else [key, (*key[:2], relative_to)]
        changes[key] = _change([(before.get(k), after.get(k)) for k in keys], threshold)
    counts = collections.Counter(change.verdict for change in changes.values())
    if not counts.keys() - {"not compared"}:
        raise ValueError(f"{old_path} and {new_path} have no timed row in common")

    for name in ("hardware", "libraries"):
        first, second = getattr(old, name), getattr(new, name)
        for fact in (fact for fact in first if second.get(fact, first[fact]) != first[fact]):
            print(printable(f"{fact} differs: {first[fact]}, then {second[fact]}"))
    lines = [["case and contender", "before", "after", "change", "noise", ""]]
    for (_, case, contender), (verdict, figures, reason) in changes.items():
        lines.append([f"{case}  {contender}", *figures, f"{verdict}: {reason}".rstrip(": ")])
    print(aligned(lines))
    print(", ".join(f"{count} {verdict.lower()}" for verdict, count in counts.items()))
    return not any(counts[verdict] for verdict in _REGRESSIONS)


def _measured(path: Path) -> Results:
    results = files.load(path)
    if results.kind in CAVEATS:
        raise ValueError(f"{path} cannot be compared. {CAVEATS[results.kind]}")
    return results


def _by_key(results: Results) -> dict[Key, Row]:
    return {(row.suite, row.case, row.contender): row for row in results.rows}


def _change(pairs: list[tuple[Row | None, Row | None]], threshold: float) -> Change:
    """The first pair is the row, then and now. A second is the yardstick."""
    now = pairs[0][1]
    if now is None:
        return Change("not compared", reason="it is missing now")
    if not now.is_timed:
        # A library that has gone is no regression, but a case that we now refuse is.
        is_broken = now.status != "not run" or now.role == "adapter"
        return Change("BROKEN" if is_broken else "not compared", reason=f"{now.status}, {now.note}")
    timed = [(a, b) for a, b in pairs if a and b and a.is_timed and b.is_timed]
    if len(timed) < len(pairs):
        return Change("not compared", reason="the case lacks the yardstick")
    (then, now), *yardstick = timed
    if (then.bytes, then.flops, then.cache) != (now.bytes, now.flops, now.cache):
        return Change("not compared", reason="the work or the cache differs")
    ratio = now.seconds / then.seconds
    for first, second in yardstick:
        ratio /= second.seconds / first.seconds
    allowed = max(noise.between_runs(*[row.samples for pair in timed for row in pair]), threshold)
    verdict = "SLOWER" if ratio > 1 + allowed else "faster" if 1 / ratio > 1 + allowed else "same"
    times = brief(then.seconds), brief(now.seconds)
    doubt = "the machine was busy" * any(row.is_disturbed for pair in timed for row in pair)
    return Change(verdict, (*times, f"{ratio - 1:+.1%}", f"{allowed:.1%}"), doubt)
