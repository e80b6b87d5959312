"""What the threads of this process are doing, as far as Linux tells."""

from __future__ import annotations

import contextlib
import threading
import time
import warnings
from collections.abc import Callable
from pathlib import Path

_TASKS = Path("/proc/self/task")
_LONGEST_SPIN = 2.0
_never_resting: set[str] = set()


def let_rest(usual_seconds: float) -> None:
    """Wait until no other thread runs. A pool spins for up to 0.1 s after its last task."""
    if not _TASKS.is_dir():
        time.sleep(usual_seconds)
        return
    deadline = time.monotonic() + _LONGEST_SPIN
    while True:
        _never_resting.intersection_update(running := _running_threads())
        if running <= _never_resting:
            return
        if time.monotonic() > deadline:
            _never_resting.update(running)
            message = f"{len(running)} threads of this process never rest, and disturb the timings"
            warnings.warn(f"{message}; is OMP_WAIT_POLICY active?", RuntimeWarning, stacklevel=1)
        time.sleep(0.002)


def _running_threads() -> set[str]:
    others = {task.name for task in _TASKS.iterdir()} - {str(threading.get_native_id())}
    return set(filter(_is_running, others))


def _is_running(thread: str) -> bool:
    try:
        return (_TASKS / thread / "stat").read_bytes().rpartition(b")")[2].split()[:1] == [b"R"]
    except OSError:  # It has ended.
        return False


def watch_waiting() -> Callable[[], float | None]:
    """Its result tells for what share of their time since then the threads lacked a core."""
    before = _scheduled_nanoseconds()

    def share() -> float | None:
        running = waiting = 0
        for thread, (ran, waited) in _scheduled_nanoseconds().items():
            ran_before, waited_before = before.get(thread, (0, 0))
            running, waiting = running + ran - ran_before, waiting + waited - waited_before
        return waiting / (running + waiting) if running else None

    return share


def _scheduled_nanoseconds() -> dict[str, tuple[int, int]]:
    times = {}
    for task in _TASKS.iterdir() if _TASKS.is_dir() else ():
        with contextlib.suppress(OSError):
            running, waiting, _ = (task / "schedstat").read_bytes().split()
            times[task.name] = int(running), int(waiting)
    return times
