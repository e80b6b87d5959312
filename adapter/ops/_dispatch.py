"""The slow path of a call: take in foreign tensors, check and plan, and keep the plan."""

from __future__ import annotations

import enum
import functools
import importlib
import inspect
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.errors import named_errors
from .._core.layout import MAX_TENSORS, dense_strides, intern_layout
from .._core.qtensor import QTensor
from .._core.scopes import scopes
from .._core.tensor import Tensor
from ._declare import DECLARATIONS, Declaration
from ._exchange import as_tensor
from ._named_streams import is_stream, running_on
from ._options import PLAIN_OPTIONS, as_option
from ._sources import is_array
from ._transfer import transfer, transfer_into

Plan = Callable[..., Any]
# Per op. A full table starts afresh: plans in use come back at the cost of one miss each.
PLAN_LIMIT = 1024
_NUMBER_TYPES: tuple[type, ...] = (bool, int, float, complex)
_TAKE_A_NUMBER_FIRST = frozenset(
    ["add", "sub", "mul", "div", "floor_divide", "remainder", "pow"]
    + [f"bitwise_{name}" for name in ("and", "or", "xor", "left_shift", "right_shift")]
)


class Role(enum.Enum):
    TENSOR = "Value"
    OPTIONAL_TENSOR = "Value | None"
    OPERAND = "Value | Number"
    OPTIONAL_OPERAND = "Value | Number | None"
    TENSORS = "tuple[Value, ...]"
    QUANTIZED = "Quantized"
    OPTIONAL_QUANTIZED = "Quantized | None"
    NUMBER = "Number"
    OPTIONAL_NUMBER = "Number | None"
    OPTION = ""


_NUMBER_ROLES = (Role.NUMBER, Role.OPTIONAL_NUMBER)
# A plan takes each part of a QTensor as an argument of its own.
QUANTIZED_ROLES = (Role.QUANTIZED, Role.OPTIONAL_QUANTIZED)


class Parameter(NamedTuple):
    name: str
    role: Role
    declared: inspect.Parameter


class Op:
    """One callable form of a declaration.

    The generated wrapper looks up `plans` itself, under the key that `call` builds: an entry for
    each parameter, which is a tensor's layout, a number's type or an option's value.
    """

    def __init__(self, name: str, declared_at: str) -> None:
        """`declared_at` is "module.function" within this package, imported at the first call."""
        self.name = name
        self.in_place = name.endswith("_")
        self._declared_at = declared_at
        self.plans: dict[tuple[Any, ...], Plan] = {}
        self.scoped_plans: dict[tuple[Any, ...], Plan] = {}
        _OPS.append(self)

    @functools.cached_property
    def declaration(self) -> Declaration:
        module, _, name = self._declared_at.partition(".")
        function = getattr(_deferred(module), name)
        # A private helper needs no decorator.
        return DECLARATIONS.get(name) or Declaration(function)

    @functools.cached_property
    def parameters(self) -> list[Parameter]:
        roles = {role.value: role for role in Role}
        declared = list(inspect.signature(self.declaration.function).parameters.values())
        if self.declaration.out and not self.in_place:
            kind = inspect.Parameter.KEYWORD_ONLY
            declared.append(inspect.Parameter("out", kind, default=None, annotation="Value | None"))
        return [Parameter(p.name, roles.get(p.annotation, Role.OPTION), p) for p in declared]

    def call(self, *values: Any) -> Any:
        """Run the op on a value for each parameter."""
        key: list[Any] = []
        arguments: list[Any] = []
        with named_errors(self.name):
            for (name, role, declared), value in zip(self.parameters, values, strict=True):
                if role is Role.OPTION:
                    if type(value) not in PLAIN_OPTIONS:
                        if "StreamLike" in declared.annotation and is_stream(value):
                            with running_on(self.name, value) as device:
                                return self.call(*[device if v is value else v for v in values])
                        value = as_option(name, value, declared.annotation in ("int", "int | None"))
                    key.append(value)
                    continue
                if role is Role.TENSORS:
                    if len(value) > MAX_TENSORS:
                        raise ValueError(
                            f"{name} has {len(value):,} tensors; the limit is {MAX_TENSORS:,}"
                        )
                    tensors = [as_tensor(x, f"{name}[{i}]") for i, x in enumerate(value)]
                    arguments += tensors
                    key.append(tuple([x._layout for x in tensors]))
                    continue
                if role in QUANTIZED_ROLES and (value is not None or role is Role.QUANTIZED):
                    if not isinstance(value, QTensor):
                        raise TypeError(f"{name} must be a QTensor; got {type(value).__name__}")
                    arguments += value._parts
                    key.append(value._quantized_layout)
                    continue
                if not key and self._may_lead_with(value):
                    role = Role.OPERAND
                if type(value) is not Tensor or role in _NUMBER_ROLES:
                    value = _as_argument(name, role, value)
                arguments.append(value)
                key.append(_key_of(value))
            if self.declaration.moves and self._bring_over(key, arguments):
                return arguments[0]
            plan = self._plan_for(tuple(key))
        return plan(*arguments)

    def _may_lead_with(self, value: object) -> bool:
        """As in PyTorch, the ops behind Python's operators take a number first."""
        return self.name in _TAKE_A_NUMBER_FIRST and isinstance(value, _NUMBER_TYPES)

    def _plan_for(self, key: tuple[Any, ...]) -> Plan:
        in_scope = scopes.tracing or scopes.preferences is not None
        plan = self.plans.get(key) or (self.scoped_plans.get(key) if in_scope else None)
        if plan is None:
            planning = _deferred("_planning")
            recipe = planning.make_recipe(self, key)
            defers = scopes.tracing and not recipe.written and recipe.program.primitives
            if defers or (scopes.preferences and recipe.replan):
                table, plan = self.scoped_plans, planning.scoped_plan_of(recipe)
            else:
                table, plan = self.plans, planning.plan_of(recipe)
            if len(table) >= PLAN_LIMIT:
                table.clear()
            table[key] = plan
        return plan

    def _bring_over(self, key: list[Any], arguments: list[Any]) -> bool:
        """Move the source to the destination's device. True if that has done the op's work."""
        slot = [parameter.name for parameter in self.parameters].index(self.declaration.moves or "")
        wanted, layout = key[0], key[slot]
        device = wanted.device
        if layout.device is device:
            return False
        facts = (layout.dtype, layout.shape, dense_strides(layout.shape), device._max_alignment)
        fake = [True] if layout.fake or wanted.fake else []
        key[slot] = intern_layout(*facts, device, True, *fake)
        self._plan_for(tuple(key))  # Bad arguments raise here, before anything has moved.
        if fake:
            return False
        position = sum(p.role is not Role.OPTION for p in self.parameters[:slot])
        source, target = row_major(arguments[position]), arguments[0]
        is_alike = (wanted.dtype, wanted.shape) == (layout.dtype, layout.shape)
        if is_alike and target.is_contiguous() and wanted.dtype._bits * target.numel() % 8 == 0:
            transfer_into(target, source, self.name)
            return True
        arguments[position] = transfer(source, device, self.name)
        return False


@functools.cache
def _deferred(module: str) -> Any:
    """Declarations and the planner load at the first call, which keeps `import adapter` quick."""
    return importlib.import_module(f".{module}", __package__)


def _key_of(argument: object) -> object:
    if isinstance(argument, Tensor):
        return argument._layout
    return None if argument is None else type(argument)


def _as_argument(name: str, role: Role, value: object) -> object:
    if value is None and role.value.endswith("None"):
        return None
    if "Number" in role.value:
        if isinstance(value, np.generic):
            value = value.item()
        elif role in _NUMBER_ROLES and getattr(value, "shape", None) == ():
            value = as_tensor(value, name).item()
        for number_type in _NUMBER_TYPES:
            if isinstance(value, number_type):
                return number_type(value)
        if role in _NUMBER_ROLES or not is_array(value):
            wanted = "a number" if role in _NUMBER_ROLES else "a tensor or a number"
            raise TypeError(f"{name} must be {wanted}; got {value!r:.80}")
    return as_tensor(value, name)


def forget_plans() -> None:
    for op in _OPS:
        op.plans.clear()
        op.scoped_plans.clear()


def row_major(tensor: Tensor) -> Tensor:
    dense: Tensor = tensor if tensor.is_contiguous() else _TRANSFER_COPY.call(tensor)
    return dense


_OPS: list[Op] = []
_TRANSFER_COPY = Op("to", "_planning._copy")
# A child has none of the worker threads that its parent's plans count on.
os.register_at_fork(after_in_child=forget_plans)
