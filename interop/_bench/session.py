"""A run: it gathers the rows of cases and suites, shows them, and stores them as they come."""

from __future__ import annotations

import datetime
import functools
from collections.abc import Sequence
from pathlib import Path

import adapter as ad

from . import limits, machine
from .cases.case import Case
from .cases.running import Functions, Method, run_case
from .results import files, text
from .results.model import CAVEATS, Kind, Results, Row
from .timing import timer_for


class Session:
    """On leaving it, for whatever reason, the outputs hold all the rows that were finished."""

    def __init__(self, device: ad.Device, outputs: Sequence[Path], quick: bool = False) -> None:
        for path in outputs:
            files.check_writable(path)
        self.device, self.outputs = device, outputs
        kind: Kind = (
            "simulated" if machine.is_simulated(device) else "quick" if quick else "measured"
        )
        self._is_token = kind != "measured"
        self._quick = quick
        date = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        self.results = Results(kind, date, str(device), machine.hardware(device), {})

    def __enter__(self) -> Session:
        facts = ", ".join(f"{name} {fact}" for name, fact in self.results.hardware.items())
        print(f"{self.device}: {facts.removeprefix('name ')}")
        if self._is_token:
            print(CAVEATS[self.results.kind])
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        results = self.results
        results.complete, results.libraries = error is None, machine.versions()
        if error and not (results.rows or results.tables):
            return
        print()
        if found := text.limits_of(results):
            print("limits:", ", ".join(map(" ".join, found)))
        print("versions:", ", ".join(map(" ".join, results.libraries.items())))
        if results.caveat:
            print(results.caveat)
        # The data goes first, since a plot may turn out to have nothing to show.
        for path in sorted(self.outputs, key=lambda path: path.suffix.lower() == ".svg"):
            files.save(results, path)
            print(f"saved {path}" + ("" if results.complete else ", with the finished rows"))

    def add(self, rows: Sequence[Row], needs_limits: bool = True) -> None:
        for row in rows:
            if row.is_timed and needs_limits:
                self._measure_limits(row)
                self.results.set_limit(row)
        self.results.rows += rows
        self.results.libraries = machine.versions()
        for path in self.outputs:
            if path.suffix.lower() in files.DATA_SUFFIXES:
                files.save(self.results, path)

    def run_cases(
        self,
        suite: str,
        cases: Sequence[Case],
        functions: Functions | None = None,
        cache: str = "warm",
        rounds: int | None = None,
        needs_limits: bool = True,
    ) -> None:
        if self.device.type == "cpu" and not machine.keep_freed_memory():
            print("The peers' times include page faults: the C library's allocator is not glibc's")
        machine.installed("torch")  # So that it is there to be given its threads.
        timer = timer_for(self.device, cache == "cold", self._quick)
        counts = (rounds or 1, 1) if self._quick else (rounds, None)
        method, progress = Method(self.device, timer, cache, *counts), text.Progress(len(cases))
        with machine.equal_threads():
            for case in cases:
                show = functools.partial(_show, progress, case)
                try:
                    machine.release_cached_memory(self.device)
                    rows = run_case(suite, case, functions or Functions(), method, show)
                    show("limits", 1.0)
                    self.add(rows, needs_limits)
                finally:
                    progress.clear()
                progress.done += 1
                table = text.case_table(rows) if rows else f"{case.label}: no contender has this op"
                print(f"\n{table}", flush=True)

    def _measure_limits(self, row: Row) -> None:
        """Each rate of the roofline is measured when a row first needs it."""
        results, precision = self.results, row.reduced_precision or row.dtype
        if row.bytes and results.bytes_per_second is None:
            nbytes = 1 << 10 if self._is_token else 2 * machine.beyond_caches(self.device)
            results.bytes_per_second = limits.copy_bandwidth(self.device, nbytes, self._is_token)
        if row.flops and precision and precision not in results.flops_per_second:
            rate = limits.product_rate(self.device, precision, self._is_token)
            results.flops_per_second[precision] = rate


def _show(progress: text.Progress, case: Case, doing: str, part: float = 0.0) -> None:
    progress.show(f"{case.label}: {doing}", part)
