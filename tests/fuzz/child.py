"""Runs a fuzzer's cases in child processes, so that a crash or a hang is one more finding.

    python -m tests.fuzz.child calls cpu 0 100 ops.attention ops.sort

runs cases 0 to 99 of those two, and prints each fault. A case depends only on its name and number.
"""

import collections
import importlib
import json
import math
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

from tests.fuzz.verdicts import Fault, prepare_caps, time_cap

ROOT = Path(__file__).parents[2]
_WORK = "from tests.fuzz.child import work; work()"


def work():
    """Before each case, a line says what it is. Another follows with its outcome."""
    fuzzer, device, cases = json.load(sys.stdin)
    if device != "cpu":
        from tests import simulator

        simulator.install()
    module = importlib.import_module(f"tests.fuzz.{fuzzer}")
    module.prepare(device)
    prepare_caps()
    warnings.simplefilter("error")
    for name, number in cases:
        case = module.draw_case(name, number)
        print(json.dumps([f"{name} {number}: {case!r:.700}"]), flush=True)
        try:
            with time_cap(device):
                outcome = [module.check(name, case, device, number), None]
        except Fault as fault:
            outcome = [fault.kind, fault.detail]
        print(json.dumps(outcome), flush=True)


def outcomes(fuzzer, device, cases):
    """For each case its description, the kind of its outcome, and the detail if that is a fault."""
    cases = collections.deque(cases)
    while cases:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        with subprocess.Popen(
            [sys.executable, "-c", _WORK], cwd=ROOT, env=environment, **pipes
        ) as child:
            json.dump([fuzzer, device, list(cases)], child.stdin)
            child.stdin.close()
            running = None
            for line in map(json.loads, child.stdout):
                if running is None:
                    (running,) = line
                    cases.popleft()
                else:
                    yield running, *line
                    running = None
        if running is not None and child.returncode < 0:
            is_slow = child.returncode == -signal.SIGPROF
            yield (
                running,
                "too slow" if is_slow else "crash",
                signal.Signals(-child.returncode).name,
            )
        elif running is not None:
            yield running, "the fuzzer failed", "see its traceback"
        else:
            assert child.returncode == 0, "the fuzzer failed between cases"


def cases_of(fuzzer, names, numbers):
    """A fuzzer with a `count` has only so many for each name."""
    count = getattr(importlib.import_module(f"tests.fuzz.{fuzzer}"), "count", lambda name: math.inf)
    return [(name, number) for name in names for number in numbers if number < count(name)]


def fuzz(fuzzer, device, names, numbers):
    """How many cases had each outcome. Any fault fails the test."""
    found = list(outcomes(fuzzer, device, cases_of(fuzzer, names, numbers)))
    faults = [f"{kind}: {detail}\n    {case}" for case, kind, detail in found if detail is not None]
    assert not faults, f"{len(faults)} faults, such as\n" + "\n".join(faults[:20])
    return collections.Counter(kind for _, kind, _ in found)


if __name__ == "__main__":
    fuzzer, device, start, stop, *names = sys.argv[1:]
    names = names or importlib.import_module(f"tests.fuzz.{fuzzer}").NAMES
    counts = collections.Counter()
    cases = cases_of(fuzzer, names, range(int(start), int(stop)))
    for case, kind, detail in outcomes(fuzzer, device, cases):
        counts[kind] += 1
        if detail is not None:
            print(f"{kind}: {detail}\n    {case}", flush=True)
    print(dict(counts))
