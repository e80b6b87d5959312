"""The recordings of a captured function, and the signatures by which calls find them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._core import tracing
from ._core.errors import named_errors
from ._core.recorder import Recorder, signature_of
from ._core.recording import Recording
from ._core.scopes import changed, current_preferences, detours, scopes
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


def _take_apart(value: Any, tensors: list[Tensor]) -> Any:
    """The structure of a value. Its tensors go to the list."""
    kind = type(value)
    if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make")):
        return _Branch(kind, (), tuple([_take_apart(member, tensors) for member in value]))
    if kind is dict:
        return _Branch(kind, tuple(value), _take_apart(tuple(value.values()), tensors).members)
    if kind is not Tensor and (kind is bytes or not is_array(value)):
        return _Leaf(value)
    with named_errors("capture"):
        tensors.append(as_tensor(value, f"tensor {len(tensors)}"))
    return _TENSOR


def _put_together(structure: Any, tensors: Iterator[Tensor]) -> Any:
    if structure is _TENSOR:
        return next(tensors)
    if isinstance(structure, _Leaf):
        return structure.value
    kind, keys, parts = structure
    members = [_put_together(part, tensors) for part in parts]
    if kind is dict:
        return dict(zip(keys, members, strict=True))
    return getattr(kind, "_make", kind)(members)


class Recordings:
    """A function's recordings, by signature. The one that was used longest ago goes first."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._known: dict[Hashable, list[tuple[Recording, Any]]] = {}
        self._lock = threading.Lock()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if scopes.recorder is not None:
            return self._function(*args, **kwargs)
        inputs: list[Tensor] = []
        structure = _take_apart((args, kwargs), inputs)
        if any(x._layout.fake for x in inputs):
            return self._function(*args, **kwargs)
        if detours:
            tracing.schedule(inputs)
        # The placement and the preferences change what the function launches.
        signature = (
            structure,
            scopes.device,
            current_preferences(),
            *[signature_of(x._layout) for x in inputs],
        )
        with self._lock:
            candidates = self._known[signature] = self._known.pop(signature, [])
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
            with changed(recorder=recorder, tracing=False):
                args, kwargs = _put_together(structure, iter(recorder.stand_ins))
                returned = _take_apart(self._function(*args, **kwargs), theirs)
                del args, kwargs
                tracing.schedule(theirs)
        finally:
            recorder.close()
        if recorder.saw_fake or any(x.is_fake for x in theirs):
            return None, returned, theirs  # Binding them would change what the function does.
        recording = Recording(recorder, inputs, theirs)
        made = {recorder.place_of(x)[0]: x._storage for x in theirs}
        outputs = recording.outputs(inputs, made)
        del theirs
        recorder.check_nothing_escaped()
        return recording, returned, outputs
