"""How things are timed and ranked. The clock is made up, so that no test depends on speed."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import adapter as ad
from interop import bench
from interop._bench import limits, threads, timing
from interop._bench.results import noise
from interop._bench.timing import Entrant, HostTimer, measure


class Clock:
    def __init__(self):
        self.now, self.calls = 0.0, []
        self._random = np.random.default_rng(0)

    def taking(self, seconds, function=lambda: None, jitter=0.0, name=None):
        def call(*operands):
            self.now += seconds * self._random.lognormal(0, jitter)
            self.calls.append(name)
            return function(*operands)

        return call


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timing, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(threads, "let_rest", lambda _: clock.calls.append("rest"))
    monkeypatch.setattr(threads, "watch_waiting", lambda: lambda: 0.0)
    return clock


@pytest.fixture(autouse=True)
def known_limits(monkeypatch):
    monkeypatch.setattr(limits, "copy_bandwidth", lambda *_: 1e6)
    monkeypatch.setattr(limits, "product_rate", lambda *_: 1e7)


def test_a_tie_double_the_work_and_a_wrong_result(clock, capsys):
    once = clock.taking(0.03, np.matmul, jitter=0.05)
    functions = {
        "first": once,
        "again": once,
        "double": lambda a, b: (once(a, b) + once(a, b)) / 2,
        "wrong": clock.taking(0.001, lambda a, b: b @ a),
    }
    found = bench.run("mm", functions, tensors="numpy", device="cpu", sizes={"mnk": 8}, only=[])
    rows = {row["contender"]: row for row in found}
    assert [rows[name]["rank"] for name in functions] == [1, 1, 3, None]
    assert rows["first"]["verdict"] == rows["again"]["verdict"] == "tie"
    assert rows["double"]["ratio"] == pytest.approx(2, rel=0.1)
    assert rows["wrong"]["status"] == "wrong" and not rows["wrong"]["samples"]
    assert rows["first"]["error"] < 1e-6 and rows["wrong"]["error"] > 0.1
    assert "WRONG: its error is" in capsys.readouterr().out


@pytest.mark.parametrize(("side", "limit"), [(8, 12 * 8**2 / 1e6), (100, 2 * 100**3 / 1e7)])
def test_planning_and_warming_are_apart_and_the_limit_is_the_roofline(clock, side, limit):
    costs = iter([5.0, 2.0])

    def function(a, b):
        return clock.taking(next(costs, 0.5), np.matmul)(a, b)

    case = {"sizes": {"mnk": side}, "only": []}
    [row] = bench.run("matmul", {"f": function}, tensors="numpy", device="cpu", **case)
    assert (row["plan_seconds"], row["warmup_seconds"], row["seconds"]) == (5, 2, 0.5)
    assert (row["bytes_per_second"], row["flops_per_second"]) == (24 * side**2, 4 * side**3)
    assert row["share_of_limit"] == pytest.approx(limit / 0.5)


def test_rounds_are_interleaved_and_threads_rest_before_each_turn(clock):
    entrants = {name: Entrant(clock.taking(0.001, name=name)) for name in "ab"}
    timings = measure(entrants, HostTimer(), rounds=3, calls=2)
    assert "".join(clock.calls).split("rest") == ["", "aaa", "bbb", "bbb", "aaa", "aaa", "bbb"]
    assert timings["a"].samples == pytest.approx([0.001] * 3)


def test_stalls_change_neither_the_length_of_a_turn_nor_its_time(clock):
    def call():
        is_stalled = len(clock.calls) % 7 == 2  # The probe is the first to stall.
        clock.taking(0.05 if is_stalled else 2**-10, name="a")()

    [taken] = measure({"a": Entrant(call)}, HostTimer(), rounds=4).values()
    assert taken.samples == pytest.approx([2**-10] * 4)
    assert list(map(len, "".join(clock.calls).split("rest"))) == [0, 2, 2, 22, 22, 22]


def test_each_cold_call_follows_an_untimed_eviction(clock):
    timer = HostTimer(evict=clock.taking(1.0, name="e"), settle=0)
    [taken] = measure({"a": Entrant(clock.taking(0.001, name="a"))}, timer, rounds=3).values()
    assert "".join(clock.calls) == "ea" * 4 and taken == pytest.approx(0.001)


def test_a_slow_contender_leaves_early_and_one_that_raises_is_dropped(clock):
    supply, failures = iter(range(9)), []
    calls = {"quick": 0.01, "slow": 0.3, "slower": 3.0}
    entrants = {name: Entrant(clock.taking(seconds)) for name, seconds in calls.items()}
    entrants["broken"] = Entrant(clock.taking(0.01, lambda: next(supply)))
    timings = measure(entrants, HostTimer(), on_failure=lambda name, _: failures.append(name))
    assert {name: len(x.samples) for name, x in timings.items()} == dict(
        zip(calls, (11, 5, 3), strict=True)
    )
    assert failures == ["broken"]


@pytest.mark.parametrize(
    ("rounds", "scatter", "seen"), [(11, 0.02, 1.1), (11, 0.1, 1.5), (5, 0.1, 2), (3, 0.05, 2)]
)
def test_chance_is_a_tie_and_a_real_difference_is_not(rounds, scatter, seen):
    pairs = np.random.default_rng(0).lognormal(0, scatter, (500, 2, rounds))
    false_alarms = np.mean([not noise.is_tie(a, b) for a, b in pairs])
    misses = np.mean([noise.is_tie(a, seen * b) for a, b in pairs])
    assert false_alarms < (0.1 if rounds == 3 else 0.03) and misses < 0.03


def test_a_turn_waits_for_a_spinning_thread():
    block, done = np.ones(1 << 18), threading.Event()
    # One NumPy call that holds no GIL and never sleeps, like a pool's spinning worker.
    rows, total = np.broadcast_to(block, (400, len(block))), np.zeros(len(block))
    worker = threading.Thread(target=lambda: (np.add.reduce(rows, out=total), done.wait()))
    worker.start()
    try:
        while total[-1] < 2:
            pass
        threads.let_rest(0)
        assert total[-1] == len(rows)
    finally:
        done.set(), worker.join()


def test_a_core_that_is_shared_is_noticed():
    allowed = os.sched_getaffinity(0)
    spin = "print(flush=True)\nwhile True: pass"
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with subprocess.Popen([sys.executable, "-Sc", spin], stdout=subprocess.PIPE) as rival:
            try:
                rival.stdout.readline()
                entrants = {"": Entrant(lambda: sum(range(1_000_000)))}
                [taken] = measure(entrants, HostTimer(), rounds=3, calls=2).values()
            finally:
                rival.kill()
    finally:
        os.sched_setaffinity(0, allowed)
    assert taken.waiting > 0.2


@pytest.mark.sim
@pytest.mark.parametrize("is_cold", [False, True])
def test_a_gpu_is_timed_by_events_and_the_host_apart(clock, monkeypatch, is_cold):
    queued = []
    monkeypatch.setattr(ad.Event, "elapsed_time", lambda start, end: 6.0)
    timer = timing.GpuTimer(ad.Device("cuda:0"), lambda: clock.calls.append("s"), is_cold)
    monkeypatch.setattr(ad.Event, "query", lambda event: not queued)
    entrants = {"a": Entrant(clock.taking(0.01, name="a"))}

    clock.calls.clear(), queued.append("sweeps")
    [taken] = measure(entrants, timer, rounds=1, calls=3).values()
    assert "".join(clock.calls) == ("sasasa" if is_cold else "saaaa")
    assert (taken, taken.host) == pytest.approx((0.006 if is_cold else 0.002, 0.01))

    # A call that waits for the GPU is not charged for the sweeps before it.
    queued.clear()
    [taken] = measure(entrants, timer, rounds=1, calls=3).values()
    assert taken.host == taken
