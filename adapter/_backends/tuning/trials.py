"""Times the routes of a primitive, on scratch memory that is laid out like its operands."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..._core import disk_cache
from ..._core.backend import Backend
from ..._core.cutensor_options import options_in, require_plannable
from ..._core.dtype import int64, uint8
from ..._core.formula import IDENTITY
from ..._core.layout import alignment_of, byte_span, intern_layout
from ..._core.locks import SETUP_LOCK
from ..._core.primitives import Primitive
from ..._core.program import Program
from ..._core.recipe import Recipe
from ..._core.scopes import changed, suspended
from ..._core.tensor import Tensor, make_tensor
from ..._core.value import Buffer, Number, Value
from ..routing import Refused, Route, attempt
from .table import Table

_ROUNDS = 5
# A turn is long enough for the timer, and a route that is far behind gets no more turns.
_TURN_MILLISECONDS, _MAX_CALLS, _HOPELESS = 1.0, 16, 3.0
# A later route must be this much faster, so that noise does not pick it.
_MARGIN = 0.97


def fastest(work: Primitive, routes: Sequence[Route]) -> list[Route]:
    """The winner, or nothing if no route takes the work or there is no memory for a trial."""
    program = work.out.program
    backend = program.backend
    assert isinstance(backend, Backend)
    library, allow_tf32, _, vendor, _ = program.preferences
    problem = f"{_describe(work)} library={library} tf32={allow_tf32} vendor={vendor}"
    require_plannable(program.op, options_in(vendor))  # The trials below do not see a capture.
    with SETUP_LOCK, suspended(), changed(steps=None):
        table = table_for(backend)
        name = table.get(problem)
        if all(route.name != name for route in routes):
            try:
                name = _race(work, routes, backend)
            except MemoryError:
                return []
            if name is not None:
                table.put(problem, name)
    return [route for route in routes if route.name == name]


def table_for(backend: Backend) -> Table:
    return _table(disk_cache.cache_root(), tuple(backend.describe().items()))


@functools.cache
def _table(root: Path, machine: tuple[tuple[str, str], ...]) -> Table:
    return Table(dict(machine))


def _describe(part: object) -> str:
    if isinstance(part, Value):
        return f"{part.dtype}{list(part.shape)}:{list(part.strides)}@{part.alignment}"
    if isinstance(part, Number):
        return part.type.__name__
    if isinstance(part, tuple):
        return f"{type(part).__name__.removeprefix('tuple')}({', '.join(map(_describe, part))})"
    return str(part)


def _race(work: Primitive, routes: Sequence[Route], backend: Backend) -> str | None:
    scratch, queue = _Scratch(work, backend), backend.default_queue
    calls = {}
    for route in routes:
        program = Program(work.out.program.op, backend)
        program.preferences = work.out.program.preferences
        program.lower()
        copy, arguments = scratch.copy_for(program)
        try:
            attempt(route, copy)
        except Refused:
            continue
        recipe = Recipe(program, arguments, copy.out)
        calls[route.name] = functools.partial(recipe.run, queue, scratch.arguments)

    def milliseconds(call: Callable[[], object], repeats: int) -> float:
        start = queue.mark(timed=True)
        for _ in range(repeats):
            call()
        end = queue.mark(timed=True)
        end.wait()
        return start.milliseconds_to(end) / repeats

    if len(calls) < 2:
        return next(iter(calls), None)
    for call in calls.values():
        call()
    best = {name: milliseconds(call, 1) for name, call in calls.items()}
    repeats = min(math.ceil(_TURN_MILLISECONDS / max(min(best.values()), 1e-6)), _MAX_CALLS)
    for turn in range(_ROUNDS):
        for name, call in calls.items():
            if turn == 0 or best[name] < _HOPELESS * min(best.values()):
                best[name] = min(best[name], milliseconds(call, repeats))
    return next(name for name, taken in best.items() if taken * _MARGIN <= min(best.values()))


class _Scratch:
    """Zeros in place of each buffer of a primitive, and 1 in place of each number."""

    def __init__(self, work: Primitive, backend: Backend) -> None:
        self._work = work
        self._spans: dict[Buffer, tuple[int, int]] = {}
        self._numbers: dict[int, type] = {}
        _rebuilt(work, self._note)
        self.arguments: list[Any] = [_zeros(backend, *item) for item in self._spans.items()]
        self.arguments += [kind(1) for kind in self._numbers.values()]

    def _note(self, operand: Value | Number) -> Value | Number:
        if isinstance(operand, Number):
            self._numbers[operand.argument] = complex if operand.part else operand.type
        else:
            low, end = byte_span(operand.shape, operand.strides, operand.dtype)
            old_low, old_end = self._spans.get(operand.buffer, (0, 0))
            span = min(operand.offset + low, old_low), max(operand.offset + end, old_end)
            self._spans[operand.buffer] = span
        return operand

    def copy_for(self, program: Program) -> tuple[Any, list[Value | Number]]:
        """The primitive on this memory, and the program's arguments."""
        arrays = {
            buffer: program.argument(buffer.name, position, self.arguments[position]._layout)
            for position, buffer in enumerate(self._spans)
        }
        numbers = {
            old: Number("number", position, kind)
            for position, (old, kind) in enumerate(self._numbers.items(), len(arrays))
        }

        def moved(x: Value | Number) -> Value | Number:
            if isinstance(x, Number):
                return Number(x.name, numbers[x.argument].argument, x.type, x.part)
            return Value(program, arrays[x.buffer].buffer, x.offset, x.dtype, x.shape, x.strides)

        return _rebuilt(self._work, moved), [*arrays.values(), *numbers.values()]


def _rebuilt(part: Any, change: Callable[[Value | Number], Value | Number]) -> Any:
    # An operand that stands in two places must stay one object, as lowerings compare them.
    changed_once = functools.cache(change)

    def visit(part: Any) -> Any:
        if isinstance(part, Value | Number):
            return changed_once(part)
        if isinstance(part, tuple):
            return getattr(part, "_make", type(part))(map(visit, part))
        return part

    return visit(part)


def _zeros(backend: Backend, buffer: Buffer, span: tuple[int, int]) -> Tensor:
    """A tensor with zeros over the span around it, and exactly the buffer's alignment."""
    low, end = span
    device, most = backend.device, backend.device._max_alignment
    start = -(low // most) * most + buffer.alignment % most
    program = Program("autotuning", backend)
    zeros = program.empty((start + end,), uint8)
    program.map(zeros, IDENTITY, 0, compute=int64)
    storage = Recipe(program, [], zeros).run(backend.default_queue, [])._storage
    layout = intern_layout(uint8, (1,), (1,), alignment_of(start, most), device, True)
    return make_tensor(layout, storage._address + start, storage)
