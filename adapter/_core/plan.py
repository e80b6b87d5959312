"""Turns a Program into the function that a repeat call runs.

That function is straight-line Python: allocate, launch, wrap. Its text depends only on the
program's structure, so it is compiled once and a new shape merely binds other values to it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .explain import Step, listeners, report
from .layout import byte_span, intern_layout
from .program import Program
from .tensor import Tensor
from .value import Buffer, Number, Value

Plan = Callable[..., Any]


def build_plan(
    program: Program,
    arguments: Sequence[Value | Number | None],
    results: Value | tuple[Value, ...],
    in_place_safe: bool,
    retry_with_copy: Callable[..., Any],
) -> Plan:
    """A function of the op's tensors and numbers, in the order of `arguments`.

    If argument i shares memory with the destination, it returns `retry_with_copy(i, *arguments)`.
    `in_place_safe` exempts an argument that is the very same view as the destination.
    """
    writer = _PlanWriter(program, len(arguments))
    writer.guard_numbers()
    if program.launches:
        for argument in arguments:
            if isinstance(argument, Value):
                writer.guard_overlap(argument, in_place_safe, retry_with_copy)
        writer.announce()
    writer.launch_all(results if isinstance(results, tuple) else (results,))
    return writer.finish(results)


class _PlanWriter:
    def __init__(self, program: Program, argument_count: int) -> None:
        self._program = program
        self._parameters = ", ".join([f"arg{index}" for index in range(argument_count)])
        self._lines: list[str] = []
        self._bound: list[object] = []
        self._storages: dict[Buffer, str] = {}

    def _bind(self, value: object) -> str:
        self._bound.append(value)
        return f"bound{len(self._bound) - 1}"

    def guard_numbers(self) -> None:
        for number, guard in self._program.guards:
            self._lines.append(f"{self._bind(guard)}(arg{number.argument})")

    def guard_overlap(self, source: Value, in_place_safe: bool, retry: Callable[..., Any]) -> None:
        out = self._program.destination
        if out is None or source is out or 0 in source.shape or 0 in out.shape:
            return
        # Addresses decide, not storages: one buffer may have been imported twice.
        source_low, source_end = byte_span(source.shape, source.strides, source.dtype)
        out_low, out_end = byte_span(out.shape, out.strides, out.dtype)
        position = source.buffer.argument
        gap = f"arg{position}._address - arg{out.buffer.argument}._address"
        test = f"{self._bind(out_low - source_end)} < {gap} < {self._bind(out_end - source_low)}"
        alike = (source.dtype, source.shape, source.strides) == (out.dtype, out.shape, out.strides)
        if in_place_safe and alike:
            test += f" and {gap}"
        self._lines.append(f"if {test}: return {self._bind(retry)}({position}, {self._parameters})")

    def announce(self) -> None:
        program = self._program
        steps = [
            Step(program.op, str(program.backend.device), library, kernel, _describe(copied))
            for _, _, library, kernel, copied in program.launches
        ]
        self._lines.append(f"if listeners: report({self._bind(steps)})")

    def launch_all(self, results: tuple[Value, ...]) -> None:
        program = self._program
        operands = [operand for launch in program.launches for operand in launch.operands]
        used = [operand.buffer for operand in operands if isinstance(operand, Value)]
        body = []
        for buffer in dict.fromkeys([*used, *[result.buffer for result in results]]):
            if buffer.argument is not None:
                self._storages[buffer] = f"arg{buffer.argument}._storage"
            elif buffer.constant is not None:
                self._storages[buffer] = self._bind(buffer.constant._storage)
            else:
                name = self._storages[buffer] = f"storage{len(self._storages)}"
                body.append(f"{name} = {self._bind(program.backend.allocator(buffer.nbytes))}()")
        on_stream = program.backend.stream is not None and (body or used)
        stream = self._bind(program.backend.stream) if on_stream else None
        if stream:
            written = program.destination and program.destination.buffer
            for buffer in dict.fromkeys(used):
                if buffer.argument is not None or buffer.constant is not None:
                    use = "write" if buffer is written else "read"
                    body.append(f"{stream}.before_{use}({self._storages[buffer]})")
        for launch in program.launches:
            passed = ", ".join([self._operand(operand) for operand in launch.operands])
            body.append(f"{self._bind(launch.run)}({passed})")
        self._lines += [f"with {stream}:", *[f"    {line}" for line in body]] if stream else body

    def _operand(self, operand: Value | Number) -> str:
        if isinstance(operand, Number):
            return f"arg{operand.argument}.{operand.part}".rstrip(".")
        buffer = operand.buffer
        if buffer.constant is not None:
            return self._bind(buffer.constant._address + operand.offset)
        if buffer.argument is None:
            base = f"{self._storages[buffer]}._address"
        else:
            base = f"arg{buffer.argument}._address"
        return f"{base} + {self._bind(operand.offset)}" if operand.offset else base

    def _wrap(self, result: Value, name: str) -> str:
        if result is self._program.destination:
            return f"arg{result.buffer.argument}"
        layout = intern_layout(
            result.dtype,
            result.shape,
            result.strides,
            result.alignment,
            self._program.backend.device,
            result.buffer.writable,
            *([True] if self._program.backend.is_fake else []),
        )
        self._lines += [
            f"{name} = new(Tensor)",
            f"{name}._layout = {self._bind(layout)}",
            f"{name}._address = {self._operand(result)}",
            f"{name}._storage = {self._storages[result.buffer]}",
        ]
        return name

    def finish(self, results: Value | tuple[Value, ...]) -> Plan:
        if isinstance(results, tuple):
            names = [self._wrap(result, f"result{i}") for i, result in enumerate(results)]
            returned = f"({', '.join(names)},)"
        else:
            returned = self._wrap(results, "result")
        bind = _compile(len(self._bound), self._parameters, (*self._lines, f"return {returned}"))
        return bind(*self._bound)


def _describe(value: Value | None) -> str | None:
    return f"{value.name} {value.dtype}{list(value.shape)}" if value else None


@functools.lru_cache(maxsize=1024)
def _compile(bound_count: int, parameters: str, lines: tuple[str, ...]) -> Callable[..., Plan]:
    source = "\n".join(
        [
            f"def bind({', '.join(f'bound{index}' for index in range(bound_count))}):",
            f"    def plan({parameters}):",
            *(f"        {line}" for line in lines),
            "    return plan",
        ]
    )
    scope: dict[str, Any] = {
        "new": object.__new__,
        "Tensor": Tensor,
        "listeners": listeners,
        "report": report,
    }
    exec(compile(source, "<adapter plan>", "exec"), scope)
    bind: Callable[..., Plan] = scope["bind"]
    return bind
