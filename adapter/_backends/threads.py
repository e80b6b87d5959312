"""Process-wide facts about threads, which can be used without loading a backend."""

from __future__ import annotations

import contextlib
import math
import os

MAX_THREADS = 1024


def _default_count() -> int:
    with contextlib.suppress(KeyError, ValueError):
        return int(os.environ["OMP_NUM_THREADS"].split(",")[0])
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A container may see every CPU of its host and be allowed the time of a few.
    with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as limit:
        quota, period = map(int, limit.read().split())
        return min(cpus, math.ceil(quota / period))
    return cpus


count = min(max(_default_count(), 1), MAX_THREADS)
