"""The one way in which anything is timed. docs/benchmarking.md gives the method."""

from __future__ import annotations

import abc
import contextlib
import gc
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import adapter as ad

from . import machine, threads

ROUNDS = 11
# Long enough for the last contender's idle threads to stop spinning.
SETTLE_SECONDS = 0.15
# A slow contender leaves the race when it has had so many rounds and so many seconds.
_ENOUGH = ((5, 1.0), (3, 5.0))
# A call this long warms the caches and wakes its threads in no time to speak of.
_LONG_CALL = 0.1
# The resolution of a GPU's events.
_TICK = 5e-7
_USUAL_HOST = 5e-5

Scope = Callable[[], contextlib.AbstractContextManager[Any]]


class Timing(float):
    """The median of its samples. `host` and `waiting` are as in a Turn."""

    samples: list[float]
    host: float | None
    waiting: float | None

    def __new__(
        cls, samples: Sequence[float], host: float | None = None, waiting: float | None = None
    ) -> Timing:
        timing = super().__new__(cls, statistics.median(samples))
        timing.samples, timing.host, timing.waiting = list(samples), host, waiting
        return timing

    def __reduce__(self) -> tuple[Any, ...]:
        return Timing, (self.samples, self.host, self.waiting)


class Entrant(NamedTuple):
    """`scope` is entered for a turn, outside the time."""

    call: Callable[[], object]
    scope: Scope = contextlib.nullcontext


class Turn(NamedTuple):
    seconds: float
    # What a call costs the host, if `seconds` are a GPU's alone.
    host: float | None = None
    # The share of their time for which the threads lacked a core.
    waiting: float | None = None


class Timer(abc.ABC):
    turn_seconds: float
    most_calls: int

    @abc.abstractmethod
    def turn(self, entrant: Entrant, calls: int, last: Turn | None) -> Turn:
        """Time some calls. `last` is how the entrant's last turn went."""

    def calls_for(self, probe: Turn) -> int:
        each = max(probe.seconds, probe.host or 0, 1e-9)
        return min(math.ceil(self.turn_seconds / each), self.most_calls)


class HostTimer(Timer):
    """The wall clock, up to the return of `wait`. With `evict`, a turn is one call after it.

    A turn starts when other threads rest, or after `settle` seconds if the system does not tell.
    With a `settle` of 0 it starts at once. If there is nothing to wait for, a turn is timed in
    laps and the median lap counts, which leaves out those in which another process had the core.
    """

    turn_seconds = 0.02
    _LAPS = 21

    def __init__(
        self,
        wait: Callable[[], object] | None = None,
        evict: Callable[[], object] | None = None,
        settle: float = SETTLE_SECONDS,
    ) -> None:
        self._wait, self._evict, self._settle = wait, evict, settle
        self.most_calls = 1 if evict else 100_000

    def turn(self, entrant: Entrant, calls: int, last: Turn | None) -> Turn:
        call = entrant.call
        if self._evict:
            self._evict()
        if self._settle:
            threads.let_rest(self._settle)
        waiting = threads.watch_waiting()
        laps = 1 if self._wait else min(calls, self._LAPS)
        with entrant.scope():
            if not self._evict and (last is None or last.seconds < _LONG_CALL):
                call()
            seconds = statistics.median([self._lap(call, calls // laps) for _ in range(laps)])
        return Turn(seconds, waiting=waiting())

    def _lap(self, call: Callable[[], object], calls: int) -> float:
        if wait := self._wait:
            wait()
        start = perf_counter()
        for _ in range(calls):
            call()
        if wait:
            wait()
        return (perf_counter() - start) / calls


class GpuTimer(Timer):
    """Events on the default stream, which is kept busy until the host has queued the calls."""

    turn_seconds = 0.005
    # The driver queues about a thousand launches, and then blocks the host.
    most_calls = 32
    _MOST_SWEEPS = 200

    def __init__(self, device: ad.Device, sweep: Callable[[], object], is_cold: bool) -> None:
        """`sweep` reads more memory than the cache holds."""
        self._stream, self._sweep, self._is_cold = ad.Stream.default_stream(device), sweep, is_cold
        sweep(), sweep()
        start = self._mark()
        sweep()
        self._sweep_seconds = max(start.elapsed_time(self._mark()) / 1e3, 1e-6)

    def turn(self, entrant: Entrant, calls: int, last: Turn | None) -> Turn:
        batches = [1] * calls if self._is_cold else [calls]
        parts = [self._batch(entrant, size, last) for size in batches]
        seconds, host, _ = zip(*parts, strict=True)
        return Turn(statistics.fmean(seconds), statistics.fmean(host))

    def _batch(self, entrant: Entrant, calls: int, last: Turn | None) -> Turn:
        # Twice what the host should need, and something for the scope and the events.
        lead = 2 * (calls + 1) * (last.host if last and last.host else _USUAL_HOST) + 3e-4
        for _ in range(min(math.ceil(lead / self._sweep_seconds), self._MOST_SWEEPS)):
            self._sweep()
        call = entrant.call
        with entrant.scope():
            if not self._is_cold:
                call()
            start, began = self._mark(), perf_counter()
            for _ in range(calls):
                call()
            host, end = perf_counter() - began, self._mark()
            has_caught_up = start.query()
        seconds = max(start.elapsed_time(end) / 1e3, _TICK)
        # A call that waits for the GPU has also waited for the sweeps, which are not its cost.
        return Turn(seconds / calls, (min(host, seconds) if has_caught_up else host) / calls)

    def _mark(self) -> ad.Event:
        return self._stream.record_event(ad.Event(enable_timing=True))


def timer_for(device: ad.Device, is_cold: bool = False, quick: bool = False) -> Timer:
    if device.type == "cpu" and not is_cold:
        return HostTimer(settle=0 if quick else SETTLE_SECONDS)
    nbytes = 1 << 10 if quick or machine.is_simulated(device) else machine.beyond_caches(device)
    # Reading leaves no lines in the cache that the next call would have to write back.
    sweep = ad.ones(nbytes // 4, device=device).sum
    return HostTimer(evict=sweep) if device.type == "cpu" else GpuTimer(device, sweep, is_cold)


def measure(
    entrants: Mapping[str, Entrant],
    timer: Timer,
    rounds: int | None = None,
    calls: int | None = None,
    on_failure: Callable[[str, Exception], object] | None = None,
    on_round: Callable[[float], object] = lambda done: None,
) -> dict[str, Timing]:
    """Entrants take turns. One that raises is left out, if there is an `on_failure` to tell.

    Without `calls`, a first turn of one call finds how many fill a turn, and does not count.
    """
    turns: dict[str, list[Turn]] = {name: [] for name in entrants}
    last: dict[str, Turn] = {}
    counts, spent = dict.fromkeys(entrants, calls or 1), dict.fromkeys(entrants, 0.0)

    def take_turn(name: str, is_probe: bool = False) -> None:
        try:
            last[name] = timer.turn(entrants[name], counts[name], last.get(name))
        except Exception as error:
            if on_failure is None:
                raise
            on_failure(name, error)
            del turns[name]
            return
        if not is_probe:
            turns[name].append(last[name])
            spent[name] += counts[name] * last[name].seconds
        if calls is None:
            # By its best turn so far: after one slow probe, short turns would give it an edge.
            counts[name] = max(counts[name], timer.calls_for(last[name]))

    def has_had_enough(name: str) -> bool:
        return rounds is None and any(len(turns[name]) >= a and spent[name] > b for a, b in _ENOUGH)

    with _no_collections():
        for name in entrants if calls is None else ():
            take_turn(name, is_probe=True)
        for index in range(rounds or ROUNDS):
            # Every other round runs backwards, so that nobody always follows the same neighbour.
            for name in list(turns)[:: -1 if index % 2 else 1]:
                if not has_had_enough(name):
                    take_turn(name)
            on_round((index + 1) / (rounds or ROUNDS))
    return {name: _timing_of(taken) for name, taken in turns.items()}


def _timing_of(turns: Sequence[Turn]) -> Timing:
    def median(values: Sequence[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return statistics.median(known) if known else None

    seconds, host, waiting = zip(*turns, strict=True)
    return Timing(seconds, median(host), median(waiting))


@contextlib.contextmanager
def _no_collections() -> Iterator[None]:
    """A full collection walks every framework's objects, and would be charged to one contender."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def stopwatch(call: Callable[[], Any], wait: Callable[[], object]) -> tuple[Any, float]:
    """The result of something that happens once, and its seconds."""
    start = perf_counter()
    result = call()
    wait()
    return result, perf_counter() - start
