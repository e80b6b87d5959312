"""The slow path of a call: take in foreign tensors, check and plan, and keep the plan."""

from __future__ import annotations

import enum
import functools
import inspect
import os
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends import backend_for
from .._core.device import Device
from .._core.errors import named_errors
from .._core.layout import Layout, dense_strides, intern_layout
from .._core.plan import Plan, build_plan
from .._core.program import Program
from .._core.tensor import Tensor
from .._core.value import Number, Value
from ._declare import Declaration
from ._exchange import as_tensor
from ._transfer import transfer

# Per op. A full table starts afresh: plans in use come back at the cost of one miss each.
PLAN_LIMIT = 1024
_PLAIN_OPTIONS = frozenset([type(None), bool, int, float, str])
_NUMBER_TYPES = (bool, int, float)


class Role(enum.Enum):
    TENSOR = "Value"
    OPTIONAL_TENSOR = "Value | None"
    OPERAND = "Value | Number"
    NUMBER = "Number"
    OPTION = ""


class Parameter(NamedTuple):
    name: str
    role: Role
    declared: inspect.Parameter


class Op:
    """One callable form of a declaration.

    The generated wrapper looks up `plans` itself, under the key that `call` builds: an entry for
    each parameter, which is a tensor's layout, a number's type or an option's value.
    """

    def __init__(self, name: str, declaration: Declaration) -> None:
        self.name = name
        self.declaration = declaration
        self.in_place = name.endswith("_")
        self.takes_out = declaration.out and not self.in_place
        self.plans: dict[Hashable, Plan] = {}
        _OPS.append(self)

    @functools.cached_property
    def parameters(self) -> list[Parameter]:
        roles = {role.value: role for role in Role}
        declared = list(inspect.signature(self.declaration.function).parameters.values())
        if self.takes_out:
            kind = inspect.Parameter.KEYWORD_ONLY
            declared.append(inspect.Parameter("out", kind, default=None, annotation="Value | None"))
        return [Parameter(p.name, roles.get(p.annotation, Role.OPTION), p) for p in declared]

    def call(self, *values: Any) -> Any:
        """Run the op on a value for each parameter."""
        key: list[Any] = []
        arguments: list[Any] = []
        with named_errors(self.name):
            for (name, role, _), value in zip(self.parameters, values, strict=True):
                if role is Role.OPTION:
                    key.append(value if type(value) in _PLAIN_OPTIONS else as_option(name, value))
                    continue
                if type(value) is not Tensor:
                    value = _as_argument(name, role, value)
                arguments.append(value)
                key.append(_key_of(value))
            if self.declaration.moves:
                self._bring_over(key, arguments)
            plan = self._plan_for(tuple(key))
        return plan(*arguments)

    def _plan_for(self, key: tuple[Any, ...]) -> Plan:
        plan = self.plans.get(key)
        if plan is None:
            plan = self._make_plan(key)
            if len(self.plans) >= PLAN_LIMIT:
                self.plans.clear()
            self.plans[key] = plan
        return plan

    def _make_plan(self, key: Sequence[Any]) -> Plan:
        program = Program(self.name, backend_for(self._device(key)))
        arguments: list[Value | Number | None] = []
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for (name, role, declared), entry in zip(self.parameters, key, strict=True):
            if role is not Role.OPTION:
                if isinstance(entry, Layout):
                    entry = program.argument(name, len(arguments), entry)
                elif entry is not None:
                    entry = Number(name, len(arguments), entry)
                arguments.append(entry)
            if declared.kind is declared.KEYWORD_ONLY:
                keywords[name] = entry
            else:
                positional += entry if declared.kind is declared.VAR_POSITIONAL else [entry]
        destination = positional[0] if self.in_place else keywords.pop("out", None)
        program.destination = destination

        results = self.declaration.function(*positional, **keywords)
        if destination is not None and results is not destination:
            program.copy(program.result(results.shape, results.dtype), results)
            results = destination

        def retry_with_copy(position: int, *passed: Any) -> Any:
            copy = _OVERLAP_COPY.call(passed[position])
            remaining = iter([*passed[:position], copy, *passed[position + 1 :]])
            pairs = zip(self.parameters, key, strict=True)
            return self.call(*[v if p.role is Role.OPTION else next(remaining) for p, v in pairs])

        safe = self.declaration.in_place_safe
        return build_plan(program, arguments, results, safe, retry_with_copy)

    def _device(self, key: Sequence[Any]) -> Device:
        pairs = zip(self.parameters, key, strict=True)
        (first, device), *others = [(p.name, v.device) for p, v in pairs if isinstance(v, Layout)]
        for name, other in others:
            if other is not device:
                raise ValueError(
                    f"{first} is on {device}, but {name} is on {other}; move one with to()"
                )
        return device

    def _bring_over(self, key: list[Any], arguments: list[Any]) -> None:
        slot = [parameter.name for parameter in self.parameters].index(self.declaration.moves or "")
        device, layout = key[0].device, key[slot]
        if layout.device is device:
            return
        strides = dense_strides(layout.shape)
        alignment = device._max_alignment
        key[slot] = intern_layout(layout.dtype, layout.shape, strides, alignment, device, True)
        self._plan_for(tuple(key))  # Bad arguments raise here, before anything has moved.
        position = sum(p.role is not Role.OPTION for p in self.parameters[:slot])
        arguments[position] = transfer(row_major(arguments[position]), device, self.name)


def _key_of(argument: object) -> object:
    if isinstance(argument, Tensor):
        return argument._layout
    return None if argument is None else type(argument)


def _as_argument(name: str, role: Role, value: object) -> object:
    if value is None and role is Role.OPTIONAL_TENSOR:
        return None
    if role in (Role.OPERAND, Role.NUMBER):
        if isinstance(value, np.generic):
            value = value.item()
        for number_type in _NUMBER_TYPES:
            if isinstance(value, number_type):
                return number_type(value)  # type: ignore[call-overload]
        if role is Role.NUMBER or not hasattr(value, "__dlpack__"):
            wanted = "a real number" if role is Role.NUMBER else "a tensor or a real number"
            raise TypeError(f"{name} must be {wanted}; got {value!r:.80}")
    return as_tensor(value, name)


def as_option(name: str, value: Any) -> Hashable:
    """A value that is safe in a key: nothing in it can change later."""
    if isinstance(value, tuple | list):
        return tuple([v if type(v) in _PLAIN_OPTIONS else as_option(name, v) for v in value])
    if hasattr(value, "tolist") and not isinstance(value, type):
        return as_option(name, value.tolist())
    if not isinstance(value, Hashable):
        raise TypeError(f"{name} cannot be {value!r:.80}")
    return value


def forget_plans() -> None:
    for op in _OPS:
        op.plans.clear()


def _copy(x: Value) -> Value:
    return x.copy()


def row_major(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_contiguous() else _TRANSFER_COPY.call(tensor)  # type: ignore[no-any-return]


_OPS: list[Op] = []
_OVERLAP_COPY = Op("overlapping input", Declaration(_copy))
_TRANSFER_COPY = Op("to", Declaration(_copy))
# A child has none of the worker threads that its parent's plans count on.
os.register_at_fork(after_in_child=forget_plans)
