"""Runs a declaration on the layouts in a key, and makes plans of the outcome."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._backends import backend_for
from .._core.detour import detour
from .._core.device import Device
from .._core.dtype import int64
from .._core.fake import FakeTarget
from .._core.layout import Layout
from .._core.plan import Plan, write_plan
from .._core.primitives import Map
from .._core.program import Program
from .._core.qtensor import PART_NAMES, QuantizedLayout, make_qtensor
from .._core.quantized import Quantized
from .._core.quantized_views import as_quantized
from .._core.recipe import Recipe
from .._core.scopes import detours, suspended
from .._core.value import Number, Value
from ._dispatch import Op, Role, forget_plans
from ._options import any_of

# All ops' tables start afresh once this much has been planned, since there are hundreds of them.
PLANNED_BYTES_LIMIT = 256 << 20
# Measured, roughly: a plan with one argument, one launch and one result takes 7 KB.
_BYTES_PER_PLAN, _BYTES_PER_PART = 4096, 1024
_planned_bytes = 0
_FLAGS = {"bool": (True, False), "bool | None": (True, False, None)}


def make_recipe(op: Op, key: Sequence[Any]) -> Recipe:
    # A declaration may make tables of its own.
    with suspended() if detours else contextlib.nullcontext():
        recipe = _follow_declaration(op, key)
    # Maps have one route, so no preference changes them.
    if any(type(primitive) is not Map for primitive, _ in recipe.program.primitives):
        recipe.replan = functools.partial(make_recipe, op, key)
    _count(recipe)
    return recipe


def _count(recipe: Recipe) -> None:
    global _planned_bytes
    program = recipe.program
    parts = len(recipe.arguments) + len(program.primitives) + len(recipe.results)
    _planned_bytes += _BYTES_PER_PLAN + _BYTES_PER_PART * parts + program.constant_bytes
    if _planned_bytes > PLANNED_BYTES_LIMIT:
        _planned_bytes = 0
        forget_plans()


def plan_of(recipe: Recipe) -> Plan:
    return write_plan(recipe, detour)


def scoped_plan_of(recipe: Recipe) -> Plan:
    """It compiles nothing yet, since the op may be dropped, fused or planned in another way."""
    return functools.partial(detour, recipe)


def _follow_declaration(op: Op, key: Sequence[Any]) -> Recipe:
    layouts = _layouts(op, key)
    device = _shared_device(layouts)
    fake = next((name for name, layout in layouts.items() if layout.fake), None)
    program = Program(op.name, FakeTarget(device) if fake else backend_for(device))
    arguments: list[Value | Number | None] = []
    positional: list[Any] = []
    keywords: dict[str, Any] = {}
    for (name, role, declared), entry in zip(op.parameters, key, strict=True):
        if role is Role.TENSORS:
            first = len(arguments)
            entry = tuple(
                program.argument(f"{name}[{i}]", first + i, x) for i, x in enumerate(entry)
            )
            arguments += entry
        elif isinstance(entry, QuantizedLayout):
            entry = _quantized_argument(program, name, role, entry, arguments)
        elif role is not Role.OPTION:
            if isinstance(entry, Layout):
                entry = program.argument(name, len(arguments), entry)
            elif entry is not None:
                entry = Number(name, len(arguments), entry)
            arguments.append(entry)
        elif declared.annotation in _FLAGS:
            entry = _as_flag(name, entry, _FLAGS[declared.annotation])
        if declared.kind is declared.KEYWORD_ONLY:
            keywords[name] = entry
        else:
            positional += entry if declared.kind is declared.VAR_POSITIONAL else [entry]
    if op.in_place:
        names = [parameter.name for parameter in op.parameters]
        destination = positional[names.index(op.declaration.writes or names[0])]
    else:
        destination = keywords.pop("out", None)
    program.destination = destination

    results = op.declaration.function(*positional, **keywords)
    _require_words(program, arguments)
    for written in (destination, *program.updated) if fake else ():
        if written and not layouts[written.name].fake:
            raise ValueError(f"{fake} is fake, so {written.name} cannot be given values from it")
    if destination is not None and results is not destination:
        program.copy(program.result(results.shape, results.dtype), results)
        results = destination
    results = tuple(results) if isinstance(results, list) else results
    return Recipe(program, arguments, results, op.declaration.in_place_safe, _retry(op, key))


def _as_flag(name: str, value: Any, choices: tuple[bool | None, ...]) -> bool | None:
    """1 and 1.0 share the plan of True, so they must act as it does."""
    if value not in choices:
        raise TypeError(f"{name} must be {any_of(choices)}; got {value!r}")
    return choices[choices.index(value)]


def _require_words(program: Program, arguments: Sequence[Value | Number | None]) -> None:
    """A kernel takes an int as one word, whether or not the op has asked for a range."""
    for number in arguments:
        if isinstance(number, Number) and number.type is int and number not in program.ranged:
            program.require_range(number, int64)


def _quantized_argument(
    program: Program,
    name: str,
    role: Role,
    entry: QuantizedLayout,
    arguments: list[Value | Number | None],
) -> Quantized | None:
    """Appends its parts to the arguments."""
    layouts = _part_layouts(name, role, entry).items()
    parts = [program.argument(part, len(arguments) + i, x) for i, (part, x) in enumerate(layouts)]
    arguments += parts or [None] * len(entry.parts)
    return as_quantized(entry.format, *parts) if parts else None


def _part_layouts(name: str, role: Role, entry: QuantizedLayout) -> dict[str, Layout]:
    if role is Role.OPTIONAL_QUANTIZED and 0 in entry.format.shape:
        return {}
    names = [name, *(f"{name}.{part}" for part in PART_NAMES[1:])]
    return dict(zip(names, entry.parts, strict=False))


def _layouts(op: Op, key: Sequence[Any]) -> dict[str, Layout]:
    layouts: dict[str, Layout] = {}
    for (name, role, _), entry in zip(op.parameters, key, strict=True):
        if role is Role.TENSORS:
            layouts |= {f"{name}[{index}]": layout for index, layout in enumerate(entry)}
        elif isinstance(entry, QuantizedLayout):
            layouts |= _part_layouts(name, role, entry)
        elif isinstance(entry, Layout):
            layouts[name] = entry
    return layouts


def _shared_device(layouts: dict[str, Layout]) -> Device:
    if not layouts:
        raise TypeError("at least one operand must be a tensor")
    (first, device), *others = [(name, layout.device) for name, layout in layouts.items()]
    for name, other in others:
        if other is not device:
            raise ValueError(f"{first} is on {device}, but {name} is on {other}; use to()")
    return device


def _retry(op: Op, key: Sequence[Any]) -> Callable[..., Any]:
    def with_a_copy(position: int, *passed: Any) -> Any:
        copy = _OVERLAP_COPY.call(passed[position])
        remaining = iter([*passed[:position], copy, *passed[position + 1 :]])
        values: list[Any] = []
        for (_, role, _), entry in zip(op.parameters, key, strict=True):
            if role is Role.TENSORS:
                values.append([next(remaining) for _ in entry])
            elif isinstance(entry, QuantizedLayout):
                values.append(make_qtensor(entry.format, [next(remaining) for _ in entry.parts]))
            else:
                values.append(entry if role is Role.OPTION else next(remaining))
        return op.call(*values)

    return with_a_copy


def _copy(x: Value) -> Value:
    return x.copy()


_OVERLAP_COPY = Op("overlapping input", "_planning._copy")
