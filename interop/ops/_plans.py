"""The repeat call: a lookup, the caller's allocation and the launches, with no Tensor made."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adapter import QTensor, Tensor
from adapter._core import host_memory
from adapter._core.device import CPU, Device
from adapter._core.dtype import DType
from adapter._core.layout import Layout, byte_span, round_up
from adapter._core.plan import MOST_RESULTS_IN_LINE, Plan, PlanWriter
from adapter._core.qtensor import QuantizedLayout
from adapter._core.recipe import Recipe
from adapter._core.scopes import detours
from adapter._core.value import Buffer, Number, Value
from adapter.ops._dispatch import PLAN_LIMIT, QUANTIZED_ROLES, Op, Role
from adapter.ops._options import PLAIN_OPTIONS
from adapter.ops._planning import make_recipe, plan_of

from .._frameworks import framework_of
from .._frameworks.base import Form, Lender
from ._signatures import AUTOCAST


class _Describers(dict[type, Callable[[Any], object]]):
    """By an argument's type: what gives its entry in a plan's key, or raises BufferError."""

    def __missing__(self, kind: type) -> Callable[[Any], object]:
        return self._learn

    def _learn(self, value: object) -> object:
        framework = framework_of(value)
        describe = framework.describe if isinstance(framework, Lender) else _has_no_plan
        self[type(value)] = describe
        return describe(value)


def _has_no_plan(value: object) -> object:
    raise BufferError


DESCRIBERS = _Describers(
    {
        Tensor: operator.attrgetter("_layout"),
        QTensor: operator.attrgetter("_quantized_layout"),
        **dict.fromkeys((bool, int, float, complex), type),
    }
)


def _decline(*arguments: object) -> None:
    """The plan of a call that must go the long way, where any error is raised too."""


class Plans(dict[tuple[Any, ...], Plan]):
    def __init__(self, op: Op) -> None:
        self._op, op.plans = op, self  # So that they are forgotten with all the others.

    def __missing__(self, key: tuple[Any, ...]) -> Plan:
        entries = list(zip(self._op.parameters, key, strict=True))
        if detours or not all(_is_constant(x) for p, x in entries if p.role is Role.OPTION):
            return _decline
        plan: Plan = _decline
        if all(_fits(parameter.role, entry) for parameter, entry in entries):
            with contextlib.suppress(ValueError, TypeError, IndexError, BufferError):
                plan = _plan(self._op, key)
        if len(self) >= PLAN_LIMIT:
            self.clear()
        self[key] = plan
        return plan


def _is_constant(option: object) -> bool:
    if isinstance(option, tuple):
        return all(type(each) in PLAIN_OPTIONS or _is_constant(each) for each in option)
    is_dtype = isinstance(option, DType | np.dtype | type) or type(option).__name__ == "dtype"
    return type(option) in PLAIN_OPTIONS or is_dtype or isinstance(option, Device)


def _fits(role: Role, entry: Any) -> bool:
    if role is Role.TENSORS:
        return bool(entry) and all(_fits(Role.TENSOR, each) for each in entry)
    if role is Role.OPTION or entry is None:
        return role is Role.OPTION or role.value.endswith("None")
    if isinstance(entry, QuantizedLayout):
        return role in QUANTIZED_ROLES
    return ("Value" if isinstance(entry, Form | Layout) else "Number") in role.value


def _plan(op: Op, key: tuple[Any, ...]) -> Plan:
    given = list(_arguments(op, key))
    arrays = [x for x in given if isinstance(x, Form | Layout)]
    if not arrays:
        return _decline
    layouts = tuple([_without_forms(entry) for entry in key])
    lead = arrays[0]
    if isinstance(lead, Layout):
        is_all_ours = all(isinstance(x, Layout) for x in arrays)
        return plan_of(make_recipe(op, layouts)) if is_all_ours else _decline
    with planning_for(lead.layout.device):
        recipe = make_recipe(op, layouts)
        recipe.program.lower()
        return _CallerPlanWriter(recipe, lead.framework, given).write()


def planning_for(device: Device) -> contextlib.AbstractContextManager[None]:
    if device is CPU:
        return contextlib.nullcontext()
    from adapter._backends.cuda.callers import despite_capture

    return despite_capture()


def _arguments(op: Op, key: tuple[Any, ...]) -> Iterator[object]:
    """The key's entry for each argument that a plan takes."""
    for parameter, entry in zip(op.parameters, key, strict=True):
        if parameter.role is Role.TENSORS:
            yield from entry
        elif isinstance(entry, QuantizedLayout):
            yield from entry.parts
        elif parameter.role is not Role.OPTION:
            yield entry


def _without_forms(entry: Any) -> Any:
    if isinstance(entry, tuple):
        return tuple([_without_forms(each) for each in entry])
    return entry.layout if isinstance(entry, Form) else entry


class _CallerPlanWriter(PlanWriter):
    """It raises BufferError for a call that takes more than a plan can do."""

    def __init__(self, recipe: Recipe, lender: Lender, given: list[object]) -> None:
        super().__init__(recipe)
        self._lender, self._device = lender, recipe.program.backend.device
        self._frameworks = {i: x.framework for i, x in enumerate(given) if isinstance(x, Form)}
        # The names of the addresses that have been read, and of the arrays that hold results.
        self._addresses: dict[Buffer, str] = {}
        self._arrays: dict[Buffer, str] = {}

    def write(self) -> Plan:
        recipe, is_gpu = self._recipe, self._device is not CPU
        if self._program.backend.is_fake:
            raise BufferError("an argument is fake")
        if len(recipe.results) > MOST_RESULTS_IN_LINE:
            raise BufferError("it has too many results")
        if is_gpu and {*map(self._frameworks.get, recipe.written), *self._frameworks.values()} != {
            self._lender
        }:
            raise BufferError("two streams have to be ordered")
        self._decline_if_watched()
        for position in recipe.tensors:
            self._read_address(position)
        for number, guard in self._program.guards:
            self._lines.append(f"{self.bind(guard)}({self._operand(number)})")
        for position, written, above, below, spares_same_view in recipe.overlaps:
            gap = f"address{position} - address{written}"
            test = f"{self.bind(above)} < {gap} < {self.bind(below)}"
            self._lines.append(f"if {test}{f' and {gap}' * spares_same_view}: return None")
        for position in recipe.written:
            if position in self._frameworks and (note := self._frameworks[position].note_write):
                self._lines.append(f"{self.bind(note)}(arg{position})")
        body = [*self._allocate(), *(self._order() if is_gpu else ())]
        for launch in self._program.launches:
            operands = [*["queue"] * is_gpu, *map(self._operand, launch.operands)]
            body.append(f"{self.bind(launch.run)}({', '.join(operands)})")
        if is_gpu and body:
            queues = self.bind(self._lender.gpu_queues(self._device))
            stream = self.bind(self._lender.stream_reader(self._device))
            body = [
                f"queue = {queues}[{stream}()]",
                "with queue.turn(), queue:",
                *[f"    {x}" for x in body],
            ]
        self._lines += body
        return self.finish("")

    def _decline_if_watched(self) -> None:
        tests = ["detours"]
        for framework in dict.fromkeys(self._frameworks.values()):
            casting = framework.is_casting if self._program.op in AUTOCAST else None
            tests += [f"{self.bind(test)}()" for test in (framework.is_watching, casting) if test]
        self._lines.append(f"if {' or '.join(tests)}: return None")

    def _read_address(self, position: int) -> None:
        argument = self._recipe.arguments[position]
        assert isinstance(argument, Value)
        framework = self._frameworks.get(position)
        name = self._addresses[argument.buffer] = f"address{position}"
        if framework is None:
            self._lines.append(f"{name} = arg{position}._address")
        else:
            self._lines.append(f"{name} = {self.bind(framework.address)}(arg{position})")

    @functools.cached_property
    def _used(self) -> list[Buffer]:
        operands = [operand for launch in self._program.launches for operand in launch.operands]
        return list(dict.fromkeys([x.buffer for x in operands if isinstance(x, Value)]))

    def _allocate(self) -> Iterator[str]:
        lender, recipe = self._lender, self._recipe
        new_bytes = functools.partial(lender.allocate_bytes, self._device)
        for result, layout in zip(recipe.results, recipe.layouts, strict=True):
            buffer = result.buffer
            if buffer.argument is None and buffer not in self._arrays:
                array = self._arrays[buffer] = f"array{len(self._arrays)}"
                self._addresses[buffer] = f"{array}_address"
                if self._fills_buffer(result):
                    yield f"{array} = {self.bind(lender.allocator(layout))}()"
                else:
                    yield f"{array} = {self.bind(new_bytes)}({self.bind(buffer.nbytes)})"
                yield f"{array}_address = {self.bind(lender.address)}({array})"
        # One block holds all the temporaries.
        nbytes = 0
        for buffer in self._used:
            if buffer not in self._addresses and buffer.constant is None:
                self._addresses[buffer] = f"scratch_address + {self.bind(nbytes)}"
                nbytes += round_up(buffer.nbytes or 1, self._device._max_alignment)
        if nbytes and self._device is CPU:  # Ours is quicker, and no graph can tell.
            yield f"scratch = {self.bind(host_memory.allocator(nbytes))}()"
            yield "scratch_address = scratch._address"
        elif nbytes:
            yield f"scratch = {self.bind(new_bytes)}({self.bind(nbytes)})"
            yield f"scratch_address = {self.bind(lender.address)}(scratch)"

    def _fills_buffer(self, result: Value) -> bool:
        buffer, nbytes = result.buffer, result.numel * result.dtype.itemsize
        if [x.buffer for x in self._recipe.results].count(buffer) > 1 or nbytes != buffer.nbytes:
            return False
        span = byte_span(result.shape, result.strides, result.dtype) if nbytes else (0, 0)
        return not result.offset and span == (0, nbytes)

    def _order(self) -> Iterator[str]:
        for buffer in self._used:
            if buffer.constant is not None:
                yield f"queue.before_read({self.bind(buffer.constant._storage)})"
            elif buffer.argument is not None and buffer.argument not in self._frameworks:
                yield f"queue.before_read(arg{buffer.argument}._storage)"

    def _operand(self, operand: Value | Number) -> str:
        if isinstance(operand, Number) or operand.buffer.constant is not None:
            return super()._operand(operand)
        base = self._addresses[operand.buffer]
        return f"{base} + {self.bind(operand.offset)}" if operand.offset else base

    def _wrap(self, result: Value, layout: Layout, name: str) -> str:
        position = result.buffer.argument
        if result is self._program.destination:
            return f"arg{position}"
        if position is None and result.buffer.constant is None and self._fills_buffer(result):
            return self._arrays[result.buffer]
        is_lenders = position is None or self._frameworks.get(position) is self._lender
        if result.buffer.constant is not None or not is_lenders:
            raise BufferError("the result is not the caller's memory")
        self._lender.check_view(layout)
        base = self._arrays[result.buffer] if position is None else f"arg{position}"
        view, offset = self.bind(self._lender.view), self.bind(result.offset)
        return f"{view}({base}, {self.bind(layout)}, {offset})"
