"""An adapter for each array library. None is loaded until one of its arrays arrives."""

from __future__ import annotations

import functools
import importlib
import sys

from .base import Framework

# A library's module, and the classes in it that are its arrays.
_ARRAY_CLASSES = {"numpy": "ndarray", "torch": "Tensor", "cupy": "ndarray", "jax": "Array"}
_OPTION_TYPES = frozenset([type(None), bool, int, float, str])


@functools.cache
def adapter_of(library: object, name: str) -> Framework:
    framework: Framework = importlib.import_module(f".{name}_arrays", __name__).Adapter(library)
    return framework


def framework_of(value: object) -> Framework | None:
    if type(value) in _OPTION_TYPES:
        return None
    for name, array_class in _ARRAY_CLASSES.items():
        library = sys.modules.get(name)
        # It has no such class while it is still being imported.
        if isinstance(value, getattr(library, array_class, ())):
            return adapter_of(library, name)
    return None
