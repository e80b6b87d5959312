"""What each thread's `with` scopes have changed about how its ops run."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from . import preferences
from .device import CPU, Device
from .preferences import Preferences

if TYPE_CHECKING:
    from .explain import Step
    from .queue import Queue
    from .recorder import Recorder

# Whatever, in any thread, keeps an op from simply running on the default stream: a scope, a traced
# tensor, or queued work on host memory. A plan tests only whether this is empty.
detours: set[object] = set()
# The captures that are being recorded, in any thread.
open_recorders: set[Recorder] = set()


class _Scopes(threading.local):
    device: Device = CPU
    queues: Mapping[Device, Queue] = MappingProxyType({})
    tracing = False
    strict_indexing = False
    preferences: Preferences | None = None
    recorder: Recorder | None = None
    steps: list[Step] | None = None
    # Whether another library is recording the stream that it has lent us.
    caller_captures = False


scopes = _Scopes()
_USUAL: tuple[object, ...] = (None, False, {})
# These are read before a plan is chosen, so plans need no detour for them.
_OUTSIDE_PLANS = ("device", "strict_indexing")


def current_device() -> Device:
    """Where this thread makes a tensor when no device is named."""
    return scopes.device


def current_preferences() -> Preferences:
    return scopes.preferences or preferences.process_wide


@contextlib.contextmanager
def changed(**settings: Any) -> Iterator[None]:
    """A scope in which this thread has other settings."""
    before = {name: getattr(scopes, name) for name in settings}
    # A generator that is suspended in the scope may be finalized by another thread.
    state, token = vars(scopes), object()
    undone_later = state.setdefault("_undone_later", {})
    try:
        undone_later[token] = before
        for name, value in settings.items():
            if name not in _OUTSIDE_PLANS and value not in _USUAL:
                detours.add(token)
        state.update(settings)
        yield
    finally:
        try:
            _undo(state, token)
        except KeyboardInterrupt:
            _undo(state, token)
            raise


def _undo(state: dict[str, Any], token: object) -> None:
    """It may be stopped anywhere and begun again."""
    undone_later = state["_undone_later"]
    if (before := undone_later.get(token)) is not None:
        # Generators and coroutines may leave a scope while later ones are open. Their settings
        # stand, and they take over what to restore.
        tokens = list(undone_later)
        for later in tokens[tokens.index(token) + 1 :]:
            theirs = undone_later.get(later, {})
            for name in before.keys() & theirs.keys():
                theirs[name] = before[name]
                del before[name]
        state.update(before)
        del undone_later[token]
    detours.discard(token)


def suspended() -> contextlib.AbstractContextManager[None]:
    """A scope for the runtime's own work, which is no part of what the user traces or captures."""
    return changed(device=CPU, queues={}, tracing=False, recorder=None, caller_captures=False)


def strict_indexing() -> contextlib.AbstractContextManager[None]:
    """A scope in which this thread's `x[indices]` raises IndexError where it would read a 0.

    >>> x = ad.tensor([1, 2, 3])
    >>> x[[4, 2]].tolist()
    [0, 3]
    >>> with ad.strict_indexing():
    ...     x[[4, 2]]
    Traceback (most recent call last):
    IndexError: index: indices[0] holds 4, outside the range -3 to 2
    """
    return changed(strict_indexing=True)


def refuse_capture(op: str, reason: str) -> None:
    if scopes.recorder is not None or scopes.caller_captures:
        raise RuntimeError(f"{op}: cannot be captured, since it {reason}")
