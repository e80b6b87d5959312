"""A module is patched by giving it a subclass of its class, with the same name and a new `forward`.

Nothing that it shares with another model changes. Unlike a `forward` bound to the instance, a class
makes no reference cycle, and serves the module's copies and replicas with their own weights.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

STATE = "_adapter_state"
_ORIGINAL = "_adapter_original"
# From the original class to the new `forward`.
MakeForward = Callable[[Any], Callable[..., Any]]


class State:
    """What a patched module holds. All but the scheme is derived from the module when needed."""

    def __init__(self, scheme: str | None = None) -> None:
        self.scheme = scheme
        self.proofs: dict[Any, Any] = {}
        self.copies: dict[str, Any] = {}

    def __deepcopy__(self, memo: object) -> State:
        return State(self.scheme)


class Setting(NamedTuple):
    """All that patching changes in a module."""

    kind: type
    state: State | None = None
    own_forward: Any = None

    @classmethod
    def of(cls, module: Any) -> Setting:
        return cls(type(module), vars(module).get(STATE), vars(module).get("forward"))

    def apply(self, module: Any) -> None:
        module.__class__ = self.kind
        for name, value in ((STATE, self.state), ("forward", self.own_forward)):
            if value is None:
                vars(module).pop(name, None)
            else:
                vars(module)[name] = value


def patched(module: Any, make_forward: MakeForward, state: State) -> Setting:
    return Setting(_subclass(original_class(module), make_forward), state)


def unpatched(module: Any) -> Setting:
    """Whoever has since wrapped our `forward` keeps it, but without a state it is the original."""
    setting = Setting.of(module)
    if setting.state is None and original_class(module) is setting.kind:
        return setting
    own_forward = setting.own_forward if has_own_forward(module) else None
    return Setting(original_class(module), None, own_forward)


def original_class(module: Any) -> Any:
    kind = type(module)
    return kind.__dict__.get(_ORIGINAL, kind)


def has_own_forward(module: Any) -> bool:
    """`kernelize` binds the class's own `forward` to each module for which it has no kernel."""
    forward = vars(module).get("forward")
    is_bound = getattr(forward, "__self__", None) is module
    return forward is not None and not (is_bound and forward.__func__ is type(module).forward)


@functools.cache
def _subclass(original: Any, make_forward: MakeForward) -> type:
    def pickle_unpatched(self: Any, protocol: int) -> Any:
        attributes = original.__getstate__(self)
        kept = {name: value for name, value in attributes.items() if name != STATE}
        return object.__new__, (original,), kept

    def copy_patched(self: Any, memo: dict[int, Any]) -> Any:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(original.__getstate__(self), memo))
        return twin

    def dropping_copies(name: str) -> Callable[..., Any]:
        def method(self: Any, *arguments: Any, **options: Any) -> Any:
            vars(self).get(STATE, State()).copies.clear()
            return getattr(original, name)(self, *arguments, **options)

        return method

    members = {
        _ORIGINAL: original,
        "__module__": original.__module__,
        "__qualname__": original.__qualname__,
        "__doc__": original.__doc__,
        "__reduce_ex__": pickle_unpatched,
        "__deepcopy__": getattr(original, "__deepcopy__", copy_patched),
        "forward": functools.wraps(original.forward)(make_forward(original)),
        **{name: dropping_copies(name) for name in ("_apply", "_load_from_state_dict")},
    }
    return type(original.__name__, (original,), members)
