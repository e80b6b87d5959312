"""Results as text, for the terminal and for the cells of the report."""

from __future__ import annotations

import math
import shutil
import sys
from collections.abc import Callable, Sequence

from . import noise
from .model import Results, Row, Standing, standings

_BAR_WIDTH = 24


def printable(text: str) -> str:
    """A label can steer no terminal and break no XML."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def figure(value: float) -> str:
    """Three significant digits, and no exponent."""
    places = 2 - math.floor(math.log10(value)) if value > 0 else 0
    return f"{value:,.{min(max(places, 0), 4)}f}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}x" if 0.1 <= ratio < 10 else f"{figure(ratio)}x"


def brief(seconds: float) -> str:
    unit, scale = ("s", 1.0) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{figure(seconds * scale)} {unit}"


def _billions(rate: float) -> str:
    return figure(rate / 1e9)


_COLUMNS: dict[str, tuple[Callable[[Row], float | None], Callable[[float], str]]] = {
    "time": (lambda row: row.seconds if row.is_timed else None, brief),
    "spread": (lambda row: noise.spread(row.samples), "{:.1%}".format),
    "host": (lambda row: row.host_seconds, brief),
    "GB/s": (lambda row: row.per_second(row.bytes), _billions),
    "GFLOP/s": (lambda row: row.per_second(row.flops), _billions),
    "of limit": (lambda row: row.share_of_limit, "{:.0%}".format),
    "error": (lambda row: row.error, "{:.0e}".format),
    "plan": (lambda row: row.plan_seconds, brief),
    "warm-up": (lambda row: row.warmup_seconds, brief),
}


def columns_for(rows: Sequence[Row]) -> list[str]:
    """Those in which some row has a figure."""
    return [name for name in _COLUMNS if any(cell(row, name) for row in rows)]


def cell(row: Row, column: str) -> str:
    read, show = _COLUMNS[column]
    value = read(row)
    return "" if value is None else show(value)


def remark(standing: Standing) -> str:
    row = standing.row
    if not row.is_timed:
        return f"{row.status.upper() if row.status == 'wrong' else row.status}: {row.note}"
    is_host_bound = (row.host_seconds or 0) >= row.seconds
    return standing.verdict + ", host-bound" * is_host_bound + ", busy machine" * row.is_disturbed


def case_table(rows: Sequence[Row]) -> str:
    columns = columns_for([row for row in rows if row.is_timed])
    lines = [["contender", *columns, ""]]
    for standing in standings(rows):
        cells = [cell(standing.row, name) for name in columns] if standing.row.is_timed else []
        lines.append([standing.row.contender, *cells, remark(standing)])
    return printable(rows[0].case) + "\n" + aligned(lines, indent="  ")


def aligned(lines: Sequence[Sequence[str]], indent: str = "") -> str:
    """The first and last cells of a line are words, and those between them are figures."""
    lines = [[printable(text) for text in line] for line in lines]
    widths = [
        max(len(line[index]) for line in lines if index < len(line) - 1)
        for index in range(len(lines[0]) - 1)
    ]
    padded = (
        [first.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), last]
        for first, *figures, last in lines
    )
    return "\n".join((indent + "  ".join(line)).rstrip() for line in padded)


def limits_of(results: Results) -> list[tuple[str, str]]:
    copy = results.bytes_per_second
    rates = results.flops_per_second.items()
    products = [(f"{name} product", f"{_billions(rate)} GFLOP/s") for name, rate in rates]
    return [("copy", f"{_billions(copy)} GB/s"), *products] if copy else products


class Progress:
    """A bar on the last line of a terminal. Anywhere else it prints nothing."""

    def __init__(self, total: int) -> None:
        self._total, self.done = total, 0

    def show(self, doing: str, part: float = 0.0) -> None:
        filled = round(_BAR_WIDTH * (self.done + part) / self._total)
        bar = f"[{'#' * filled:.<{_BAR_WIDTH}}] {self.done + 1}/{self._total} {printable(doing)}"
        self._write(bar[: shutil.get_terminal_size().columns - 1])

    def clear(self) -> None:
        self._write("")

    @staticmethod
    def _write(line: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
