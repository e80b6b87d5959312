"""Turns a Recipe into the function that a repeat call runs.

That function is straight-line Python: allocate, launch, wrap. Its text depends only on the
program's structure, so it is compiled once and a new shape merely binds other values to it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import host_memory
from .fake import NO_MEMORY
from .layout import Layout
from .queue import HOST
from .scopes import detours
from .storage import Storage
from .tensor import Tensor, make_tensor
from .value import Buffer, Number, Value

if TYPE_CHECKING:
    from .recipe import Recipe

Plan = Callable[..., Any]
# Python compiles a closure in quadratic time, so a plan with more values has them as globals.
_MOST_CLOSED_OVER = 1024
# Compiling the lines that wrap a result takes thirty times as long as running them.
MOST_RESULTS_IN_LINE = 1024


def write_plan(recipe: Recipe, detour: Callable[..., Any] | None = None) -> Plan:
    """A function of a queue and of arguments that have been checked.

    With a `detour`, it takes only the arguments, checks them, and uses the default queue.
    """
    recipe.program.lower()
    writer = PlanWriter(recipe)
    if detour is None:
        writer.launch_all("queue")
        return writer.finish("queue, ")
    writer.guard(detour)
    queue = recipe.program.backend.default_queue
    writer.launch_all(None if queue is HOST else writer.bind(queue))
    return writer.finish("")


class PlanWriter:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._program = recipe.program
        self._parameters = ", ".join([f"arg{index}" for index in range(len(recipe.arguments))])
        self._lines: list[str] = []
        self._bound: list[object] = []
        self._storages: dict[Buffer, str] = {}

    def bind(self, value: object) -> str:
        self._bound.append(value)
        return f"bound{len(self._bound) - 1}"

    def guard(self, detour: Callable[..., Any]) -> None:
        recipe, parameters = self._recipe, self._parameters
        self._lines.append(
            f"if detours: return {self.bind(detour)}({self.bind(recipe)}, {parameters})"
        )
        for number, guard in self._program.guards:
            self._lines.append(f"{self.bind(guard)}({self._operand(number)})")
        for position, written, above, below, spares_same_view in recipe.overlaps:
            gap = f"arg{position}._address - arg{written}._address"
            test = f"{self.bind(above)} < {gap} < {self.bind(below)}"
            test += f" and {gap}" * spares_same_view
            self._lines.append(
                f"if {test}: return {self.bind(recipe.retry)}({position}, {parameters})"
            )

    def launch_all(self, queue: str | None) -> None:
        """Without a queue, the calling thread does the work and nothing needs ordering."""
        program = self._program
        operands = [operand for launch in program.launches for operand in launch.operands]
        used = dict.fromkeys([x.buffer for x in operands if isinstance(x, Value)])
        body = []
        for buffer in used | dict.fromkeys([result.buffer for result in self._recipe.results]):
            if program.backend.is_fake:
                self._storages[buffer] = self.bind(NO_MEMORY)
            elif buffer.argument is not None:
                self._storages[buffer] = f"arg{buffer.argument}._storage"
            elif buffer.constant is not None:
                self._storages[buffer] = self.bind(buffer.constant._storage)
            else:
                name = self._storages[buffer] = f"storage{len(self._storages)}"
                if queue:
                    body.append(f"{name} = {queue}.allocate({self.bind(buffer.nbytes)})")
                else:
                    body.append(f"{name} = {self.bind(host_memory.allocator(buffer.nbytes))}()")
        for buffer in used if queue else ():
            if buffer.argument is not None or buffer.constant is not None:
                use = "write" if buffer.argument in self._recipe.written else "read"
                body.append(f"{queue}.before_{use}({self._storages[buffer]})")
        for launch in program.launches:
            run, passed = self.bind(launch.run), ", ".join(map(self._operand, launch.operands))
            body.append(f"{queue}.launch({run}, {passed})" if queue else f"{run}({passed})")
        if queue and body:
            body = [f"with {queue}.turn(), {queue}:", *[f"    {line}" for line in body]]
        self._lines += body

    def _operand(self, operand: Value | Number) -> str:
        if isinstance(operand, Number):
            return f"arg{operand.argument}.{operand.part}".rstrip(".")
        buffer = operand.buffer
        if buffer.constant is not None:
            return self.bind(buffer.constant._address + operand.offset)
        if buffer.argument is None:
            base = f"{self._storages[buffer]}._address"
        else:
            base = f"arg{buffer.argument}._address"
        return f"{base} + {self.bind(operand.offset)}" if operand.offset else base

    def _wrap(self, result: Value, layout: Layout, name: str) -> str:
        if result is self._program.destination:
            return f"arg{result.buffer.argument}"
        self._lines += [
            f"{name} = new(Tensor)",
            f"{name}._layout = {self.bind(layout)}",
            f"{name}._address = {self._operand(result)}",
            f"{name}._storage = {self._storages[result.buffer]}",
        ]
        return name

    def _wrap_all(self) -> str:
        results = list(zip(self._recipe.results, self._recipe.layouts, strict=True))
        if len(results) > MOST_RESULTS_IN_LINE and len({x.buffer for x, _ in results}) == 1:
            first = results[0][0]
            pieces = self.bind([(layout, x.offset - first.offset) for x, layout in results])
            storage = self._storages[first.buffer]
            return f"{self.bind(_views)}({storage}, {self._operand(first)}, {pieces})"
        names = [self._wrap(x, layout, f"result{i}") for i, (x, layout) in enumerate(results)]
        return f"({' '.join(f'{n},' for n in names)})" if self._recipe.returns_tuple else names[0]

    def finish(self, first_parameter: str) -> Plan:
        returned = self._wrap_all()
        lines = (*self._lines, f"return {returned}")
        parameters = first_parameter + self._parameters
        if len(self._bound) <= _MOST_CLOSED_OVER:
            return _compile(len(self._bound), parameters, lines)(*self._bound)
        bound = {f"bound{index}": value for index, value in enumerate(self._bound)}
        return _compile.__wrapped__(0, parameters, lines, **bound)()


def _views(storage: Storage, address: int, pieces: list[tuple[Layout, int]]) -> tuple[Tensor, ...]:
    return tuple([make_tensor(layout, address + offset, storage) for layout, offset in pieces])


@functools.lru_cache(maxsize=1024)
def _compile(
    bound_count: int, parameters: str, lines: tuple[str, ...], **names: object
) -> Callable[..., Plan]:
    source = "\n".join(
        [
            f"def bind({', '.join(f'bound{index}' for index in range(bound_count))}):",
            f"    def plan({parameters}):",
            *(f"        {line}" for line in lines),
            "    return plan",
        ]
    )
    scope: dict[str, Any] = {"new": object.__new__, "Tensor": Tensor, "detours": detours}
    scope |= names
    exec(compile(source, "<adapter plan>", "exec"), scope)
    bind: Callable[..., Plan] = scope["bind"]
    return bind
