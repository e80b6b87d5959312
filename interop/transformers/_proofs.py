"""Follows a module's code, and notes what it read, so that a proof can be checked on each call."""

from __future__ import annotations

import types
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.modules import module as modules

from ._swapping import has_own_forward, original_class
from ._terms import Symbol, Term, Unproven, follow, occurs, symbol, term_of

_CONSTANTS = frozenset(
    [bool, int, float, str, type(None), types.FunctionType, types.BuiltinFunctionType, partial]
)
_ABSENT = object()
Look = Callable[[Any, str], object]


def is_watched(module: Any) -> bool:
    """Whether somebody would notice if the module's work were done without calling it."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or modules._global_forward_hooks
        or modules._global_forward_pre_hooks
        or modules._global_backward_hooks
        or modules._global_backward_pre_hooks
        or ("forward" in module.__dict__ and has_own_forward(module))
    )


class Proof:
    """What `derive` makes of a stand-in for the module: a `formula`, or else a `failure`."""

    def __init__(self, module: Any, derive: Callable[[Any], Any]) -> None:
        self.formula: Any = None
        self.failure = ""
        self.calls: list[Term] = []
        self.inlined: list[tuple[str, ...]] = []
        self._facts: dict[tuple[tuple[str, ...], Look, str], object] = {}
        try:
            self.formula = follow(derive, _StandIn(module, (), self))
        except Unproven as reason:
            self.failure = str(reason)

    def holds_for(self, module: Any) -> bool:
        for (path, look, name), seen in self._facts.items():
            owner = module
            for step in path:  # The look at each child comes before those inside it.
                owner = owner._modules[step]
            if look(owner, name) != seen:
                return False
        return True

    def note(self, owner: Any, path: tuple[str, ...], look: Look, name: str) -> None:
        self._facts[path, look, name] = look(owner, name)


def _parameter(owner: Any, name: str) -> object:
    parameter = owner._parameters.get(name)
    return None if parameter is None else (type(parameter), parameter.dtype, parameter.shape)


def _child(owner: Any, name: str) -> object:
    return type(owner._modules.get(name))


def _attribute(owner: Any, name: str) -> object:
    """Of what stops a proof, only the type is kept: it may be large, or not comparable."""
    value = owner.__dict__.get(name, _ABSENT)
    if value is _ABSENT:
        return getattr(original_class(owner), name, _ABSENT)
    if type(value) is types.MethodType:
        return value.__func__
    return value if _is_constant(value) else type(value)


def _is_constant(value: object) -> bool:
    return type(value) in _CONSTANTS or (type(value) is tuple and all(map(_is_constant, value)))


def _watchers(owner: Any, name: str) -> object:
    return is_watched(owner)


class _StandIn:
    """Parameters become symbols. A child that has any is called, and one without is followed."""

    def __init__(self, module: Any, path: tuple[str, ...], proof: Proof) -> None:
        vars(self)["_StandIn__place"] = module, path, proof

    @property  # type: ignore[misc]
    def __class__(self) -> Any:  # For `super()` and `isinstance`.
        return original_class(self.__place[0])

    def __setattr__(self, name: str, value: object) -> None:
        raise Unproven(f"it sets its attribute `{name}`")

    def __getattr__(self, name: str) -> Any:
        module, path, proof = self.__place
        if name in module._modules:
            proof.note(module, path, _child, name)
            child = module._modules[name]
            return None if child is None else _StandIn(child, (*path, name), proof)
        if name in module._parameters:
            proof.note(module, path, _parameter, name)
            return _as_symbol(module._parameters[name], (*path, name))
        if isinstance(getattr(type(module), name, None), property):
            return getattr(type(module), name).__get__(self)
        proof.note(module, path, _attribute, name)
        value = getattr(module, name)
        if type(value) is types.MethodType and value.__self__ is module:
            return types.MethodType(value.__func__, self)
        if not _is_constant(value):
            raise Unproven(f"it depends on its attribute `{name}`")
        return value

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        module, path, proof = self.__place
        if path and next(module.parameters(), None) is not None:
            if len(path) > 1 or options or [type(x) for x in arguments] != [Symbol]:
                raise Unproven(f"it calls `{'.'.join(path)}` with more than one tensor")
            result = symbol("call", path[0], *arguments)
            proof.calls.append(result.term)
            return result
        proof.note(module, path, _attribute, "forward")
        if path:
            proof.note(module, path, _watchers, "")
            proof.inlined.append(path)
            if is_watched(module):
                raise Unproven(f"`{'.'.join(path)}` has hooks, which would not run")
        result = original_class(module).forward(self, *arguments, **options)
        for call in () if path else proof.calls:
            if proof.calls.count(call) > 1 or not occurs(call, term_of(result)):
                raise Unproven(f"it calls `{call.operands[0]}` more often than its result needs")
        return result


def _as_symbol(parameter: Any, path: tuple[str, ...]) -> Symbol | None:
    if parameter is None:
        return None
    if type(parameter) is not torch.nn.Parameter:
        raise Unproven(f"`{path[-1]}` is a {type(parameter).__name__}")
    return symbol("parameter", ".".join(path), tuple(parameter.shape), dtype=parameter.dtype)
