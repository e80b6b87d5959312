"""The recordings of a captured function, and the signatures by which calls find them."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._backends import threads
from ._core import tracing
from ._core.errors import named_errors
from ._core.qtensor import QTensor, make_qtensor
from ._core.recorder import Recorder, signature_of
from ._core.recording import Recording
from ._core.scopes import changed, current_preferences, detours, open_recorders, scopes
from ._core.tensor import Tensor
from .ops._exchange import as_tensor
from .ops._sources import is_array

_MAX_RECORDINGS = 32
_TENSOR = object()


class _Branch(NamedTuple):
    kind: type
    keys: tuple[Hashable, ...]
    members: tuple[Any, ...]


class _Leaf:
    """A value that is not a tensor. It tells 1 from 1.0 and True, and 0.0 from -0.0."""

    __slots__ = ("_key", "value")

    def __init__(self, value: object) -> None:
        self.value = value
        is_inexact = isinstance(value, float | complex | np.inexact)
        self._key = (type(value), repr(value) if is_inexact else value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Leaf) and self._key == other._key

    def __hash__(self) -> int:
        try:
            return hash(self._key)
        except TypeError:
            raise TypeError(
                "capture: an argument must be a tensor, hashable, or a tuple, list or dict of "
                f"those; got {self.value!r:.80}"
            ) from None


def _take_apart(value: Any, tensors: list[Tensor], objects: list[object] | None = None) -> Any:
    """The structure of a value. Its tensors go to the list.

    Given `objects`, what equals only itself goes there, and the structure does not keep it alive.
    """
    kind = type(value)
    if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make")):
        return _Branch(kind, (), tuple([_take_apart(x, tensors, objects) for x in value]))
    if kind is dict:
        members = _take_apart(tuple(value.values()), tensors, objects).members
        return _Branch(kind, tuple(value), members)
    if kind is QTensor:
        return _Branch(kind, (value._format,), _take_apart(value._parts, tensors).members)
    if kind is not Tensor and (kind is bytes or not is_array(value)):
        if objects is None or not _is_known_by_identity(kind):
            return _Leaf(value)
        objects.append(value)
        return weakref.ref(value)
    with named_errors("capture"):
        tensors.append(as_tensor(value, f"tensor {len(tensors)}"))
    return _TENSOR


def _is_known_by_identity(kind: Any) -> bool:
    is_plain = kind.__eq__ is object.__eq__ and kind.__hash__ is object.__hash__
    return is_plain and bool(kind.__weakrefoffset__)


def _put_together(structure: Any, tensors: Iterator[Tensor]) -> Any:
    if structure is _TENSOR:
        return next(tensors)
    if isinstance(structure, _Leaf):
        return structure.value
    if isinstance(structure, weakref.ref):
        return structure()
    kind, keys, parts = structure
    members = [_put_together(part, tensors) for part in parts]
    if kind is dict:
        return dict(zip(keys, members, strict=True))
    if kind is QTensor:
        return make_qtensor(keys[0], members)
    return getattr(kind, "_make", kind)(members)


class _Candidates(list[tuple[Recording, Any]]):
    """A signature's recordings. They go with any object in it, such as a method's `self`."""

    def __init__(self, objects: Sequence[object]) -> None:
        forget = functools.partial(_forget, weakref.ref(self))
        self._watchers = [weakref.ref(value, forget) for value in objects]


def _forget(reference: weakref.ref[_Candidates], _: object) -> None:
    if candidates := reference():
        candidates.clear()


class Recordings:
    """A function's recordings, by signature. The one that was used longest ago goes first."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.start_afresh()
        _all_recordings.add(self)

    def start_afresh(self) -> None:
        self._known: dict[Hashable, _Candidates] = {}
        self._lock = threading.Lock()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if scopes.recorder is not None:
            return self._function(*args, **kwargs)
        inputs: list[Tensor] = []
        objects: list[object] = []
        structure = _take_apart((args, kwargs), inputs, objects)
        if any(x._layout.fake for x in inputs):
            return self._function(*args, **kwargs)
        if detours:
            tracing.schedule(inputs)
        # The placement and the settings change what the function launches.
        signature = (
            structure,
            scopes.device,
            scopes.strict_indexing,
            current_preferences(),
            threads.count,
            *[signature_of(x._layout) for x in inputs],
        )
        with self._lock:
            candidates = self._known.pop(signature, None) or _Candidates(objects)
            self._known[signature] = candidates
            if len(self._known) > _MAX_RECORDINGS:
                del self._known[next(iter(self._known))]
        for recording, returned in candidates:
            if recording.aliasing_of(inputs) == recording.aliasing:
                return _put_together(returned, iter(recording.replay(inputs)))
        new, returned, outputs = self._record(structure, inputs)
        if new is not None:
            candidates[:] = [*candidates[1 - _MAX_RECORDINGS :], (new, returned)]
        return _put_together(returned, iter(outputs))

    def _record(
        self, structure: Any, inputs: Sequence[Tensor]
    ) -> tuple[Recording | None, Any, list[Tensor]]:
        recorder = Recorder(inputs)
        theirs: list[Tensor] = []
        try:
            open_recorders.add(recorder)
            with changed(recorder=recorder, tracing=False):
                args, kwargs = _put_together(structure, iter(recorder.stand_ins))
                returned = _take_apart(self._function(*args, **kwargs), theirs)
                del args, kwargs
                tracing.schedule(theirs)
        finally:
            open_recorders.discard(recorder)
        if recorder.saw_fake or any(x.is_fake for x in theirs):
            return None, returned, theirs  # Binding them would change what the function does.
        recording = Recording(recorder, inputs, theirs)
        made = {recorder.place_of(x)[0]: x._storage for x in theirs}
        outputs = recording.outputs(inputs, made)
        del theirs
        recorder.check_nothing_escaped()
        return recording, returned, outputs


def _in_child() -> None:
    """A child has neither the workers that launches count on, nor the threads that hold locks."""
    for recordings in _all_recordings:
        recordings.start_afresh()


_all_recordings: weakref.WeakSet[Recordings] = weakref.WeakSet()
os.register_at_fork(after_in_child=_in_child)
