"""The process-wide locks. A thread that needs several takes them in the order given here.

Each is taken by a `with` statement of its own. Ctrl-C can stop an `__enter__` or `__exit__` that is
written in Python, so one that took the lock could leave it held.
"""

from __future__ import annotations

import os
import threading

# Held to draw random numbers, so that no two threads get the same.
DRAW_LOCK = threading.RLock()
# Guards traced work that has not run yet.
TRACE_LOCK = threading.RLock()
# Held to open a backend and to compile for the CPU.
SETUP_LOCK = threading.RLock()
# Held while an op is put on a queue. It guards storages' usage, GPU kernels' argument buffers and
# cuBLASLt's descriptors. Long waits happen outside it, unless memory is short.
QUEUE_LOCK = threading.RLock()

# A fork waits for them, so that no child inherits work half done. Hooks run last to first.
for _lock in (QUEUE_LOCK, SETUP_LOCK, TRACE_LOCK, DRAW_LOCK):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
