"""Where the adapter meets other frameworks. None of them is imported until it is needed.

>>> array = np.zeros(2, np.float32)
>>> interop.to_torch(array).add_(1).tolist() == array.tolist() == [1, 1]
True
"""

import importlib

from . import ops
from ._convert import to_cupy, to_jax, to_numpy, to_torch

__all__ = ["ops", "to_cupy", "to_jax", "to_numpy", "to_torch"]


def __getattr__(name: str) -> object:
    if name not in ("bench", "transformers"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f".{name}", __name__)
