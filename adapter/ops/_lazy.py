"""Names that load at their first use, so that the number of ops does not slow `import adapter`."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def module_hooks(
    namespace: dict[str, Any], homes: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. `homes` gives the submodule for each name."""
    package = namespace["__name__"]

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = importlib.import_module(f".{homes[name]}", package)
        namespace[name] = home if homes[name] == name else getattr(home, name)
        return namespace[name]

    return load, lambda: sorted({*namespace, *homes})


class PendingMethod:
    """Stands in a class under `name`, until it is looked up and puts the function there."""

    __slots__ = ("_function", "_module", "_name", "_owner")

    def __init__(self, owner: type, name: str, module: object, function: str) -> None:
        self._owner, self._name, self._module, self._function = owner, name, module, function

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        function = getattr(self._module, self._function)
        setattr(self._owner, self._name, function)
        return function.__get__(instance, owner)
