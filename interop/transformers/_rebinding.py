"""Private copies of a function, in which some of the objects that it names are others."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

from ._calls import is_eager
from ._swapping import STATE

# What stands in for each object, by that object's id. A stand-in keeps its object alive.
Swaps = dict[int, Any]


def _layers_of(function: Any) -> Iterator[types.FunctionType]:
    """The function, and those that it decorates and holds."""
    while inspect.isfunction(function):
        yield function
        inner = getattr(function, "__wrapped__", None)
        function = inner if any(value is inner for value in _closure_of(function)) else None


def _closure_of(function: types.FunctionType) -> list[Any]:
    return [_contents(cell) for cell in function.__closure__ or ()]


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def named_by(function: Any) -> list[Any]:
    """The globals and the enclosed variables that the function's code mentions."""
    found = []
    for layer in _layers_of(function):
        scope = layer.__globals__
        found += [scope[name] for name in layer.__code__.co_names if name in scope]
        found += _closure_of(layer)
    return found


class _Scope(dict[str, Any]):
    """Globals that follow the real ones, so that later changes to those are seen."""

    def __init__(self, real: dict[str, Any], swaps: Swaps) -> None:
        super().__init__(
            {name: real[name] for name in ("__name__", "__builtins__") if name in real}
        )
        self._real, self._swaps = real, swaps

    def __missing__(self, name: str) -> Any:
        value = self._real[name]
        return self._swaps.get(id(value), value)


def _rebound(function: Any, swaps: Swaps) -> Any:
    swaps = dict(swaps)
    for layer in reversed(list(_layers_of(function))):
        scope, code = layer.__globals__, layer.__code__
        if any(name in scope and id(scope[name]) in swaps for name in code.co_names):
            scope = _Scope(scope, swaps)
        cells = tuple(
            types.CellType(swaps[key]) if (key := id(_contents(cell))) in swaps else cell
            for cell in layer.__closure__ or ()
        )
        function = types.FunctionType(code, scope, layer.__name__, layer.__defaults__, cells)
        function.__kwdefaults__ = layer.__kwdefaults__
        swaps[id(layer)] = function
    return function


def with_swaps(swaps_for: Callable[[Any], Swaps]) -> Callable[[Any], Callable[..., Any]]:
    """For a layer that keeps its own code, and has some of what that calls replaced."""

    def make_forward(original: Any) -> Callable[..., Any]:
        rebound = functools.lru_cache(1)(lambda function: _rebound(function, swaps_for(function)))

        def forward(self: Any, /, *arguments: Any, **options: Any) -> Any:
            if is_eager() and STATE in self.__dict__:
                return rebound(original.forward)(self, *arguments, **options)
            return original.forward(self, *arguments, **options)

        return forward

    return make_forward
