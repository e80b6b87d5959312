"""Out-of-place ops that have been recorded, and run when something needs their results.

A tensor keeps its node alive and a node its arguments, so work that nobody can see goes away.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from . import fusion
from .locks import QUEUE_LOCK, TRACE_LOCK
from .queue import Queue
from .recipe import Recipe
from .scopes import changed, detours, scopes
from .state import TensorState
from .storage import Storage
from .tensor import make_tensor
from .usage import usage_of
from .value import Buffer

_serials = itertools.count()


class PendingStorage(Storage):
    """Stands for a result of `node`, and knows its tensors in order to hand them the real one."""

    _is_pending = True
    _address = 0
    _token: object = None
    _detours = detours

    def __init__(self, node: Node, nbytes: int) -> None:
        self.node: Node | None = node
        self.nbytes = nbytes
        self._tensors: list[weakref.ref[TensorState]] = []
        self._token = object()
        detours.add(self._token)

    def __del__(self) -> None:
        self._detours.discard(self._token)

    def add(self, tensor: TensorState) -> None:
        self._tensors.append(weakref.ref(tensor))

    def become(self, real: Storage) -> None:
        if self._usage is not None and self._usage.traced:
            with QUEUE_LOCK:
                usage_of(real).traced = self._usage.traced
        for reference in self._tensors:
            tensor = reference()
            if tensor is not None and tensor._storage is self:
                tensor._address += real._address
                tensor._storage = real
        self.node = None

    def _schedule(self) -> None:
        with TRACE_LOCK:
            Node.run_all([self.node] if self.node else [])

    def _share(self, view: TensorState, source: TensorState) -> None:
        with TRACE_LOCK:
            Storage._share(source._storage, view, source)
            if source._storage is self:
                self.add(view)


class Node:
    """One call. It runs on the stream, and within the capture, that were current when recorded."""

    def __init__(self, recipe: Recipe, queue: Queue, arguments: Sequence[Any]) -> None:
        self.recipe = recipe
        self.queue = queue
        self.recorder = scopes.recorder
        self.serial = next(_serials)
        self.arguments = list(arguments)
        self.results: dict[Buffer, weakref.ref[PendingStorage]] = {}
        for position in recipe.tensors:
            self.arguments[position] = tensor = arguments[position]._alias()
            with QUEUE_LOCK:
                usage = usage_of(tensor._storage)
                if usage.traced is None:
                    usage.traced = weakref.WeakSet()
                usage.traced.add(self)

    def producer(self, position: int) -> Node | None:
        """The node that has yet to compute an argument."""
        storage = self.arguments[position]._storage
        return storage.node if isinstance(storage, PendingStorage) else None

    def producers(self) -> list[Node]:
        return list(filter(None, map(self.producer, self.recipe.tensors)))

    @staticmethod
    def run_all(wanted: Iterable[Node]) -> None:
        with TRACE_LOCK:
            groups = fusion.group({node for node in wanted if node.results})
            while groups:  # Each is let go as soon as it has run, and its arguments with it.
                _run(groups.pop())


def _run(group: fusion.Group) -> None:
    node = group.root
    recipe, arguments = group.call()
    with changed(recorder=node.recorder and node.recorder.if_open()):
        returned = _run_on(node.queue, recipe, arguments)
    results = returned if recipe.returns_tuple else (returned,)
    for value, tensor in zip(node.recipe.results, results, strict=True):
        reference = node.results.get(value.buffer)
        if pending := reference and reference():
            pending.become(tensor._storage)
    # Only now, so that an interrupted node runs again.
    node.results, node.arguments = {}, []


def _run_on(queue: Queue, recipe: Recipe, arguments: Sequence[Any]) -> Any:
    """Work whose stream has gone runs on the default one. Another thread may close it just now."""
    if not queue.is_closed:
        try:
            return recipe.run(queue, arguments)
        except RuntimeError:
            if not queue.is_closed:
                raise
    return recipe.run(recipe.program.backend.default_queue, arguments)


def defer(recipe: Recipe, queue: Queue, arguments: Sequence[Any]) -> Any:
    """Record a call, and return tensors that stand for its results."""
    with TRACE_LOCK:
        node = Node(recipe, queue, arguments)
        made: dict[Buffer, PendingStorage] = {}
        results = []
        for value, layout in zip(recipe.results, recipe.layouts, strict=True):
            buffer = value.buffer
            base = buffer.constant if buffer.argument is None else arguments[buffer.argument]
            if base is not None:
                results.append(make_tensor(layout, base._address + value.offset, base._storage))
                continue
            if buffer not in made:
                made[buffer] = PendingStorage(node, buffer.nbytes)
                node.results[buffer] = weakref.ref(made[buffer])
            results.append(make_tensor(layout, value.offset, made[buffer]))
        if node.recorder:
            for result in results:
                node.recorder.watch(result, recipe.program.op)
        return adopt_views(recipe, tuple(results) if recipe.returns_tuple else results[0])


def adopt_views(recipe: Recipe, returned: Any) -> Any:
    """Tell pending storages of their new tensors, which were made under TRACE_LOCK."""
    for value, tensor in zip(
        recipe.results, returned if recipe.returns_tuple else (returned,), strict=True
    ):
        if tensor._storage._is_pending and value is not recipe.program.destination:
            tensor._storage.add(tensor)
    return returned


def schedule(tensors: Iterable[TensorState]) -> None:
    """Launch, together, the work that these tensors wait for."""
    with TRACE_LOCK:
        storages = [tensor._storage for tensor in tensors]
        Node.run_all([x.node for x in storages if isinstance(x, PendingStorage) and x.node])
