"""Where the adapter meets other frameworks. None of them is imported until it is needed.

>>> array = np.zeros(2, np.float32)
>>> interop.to_torch(array).add_(1).tolist() == array.tolist() == [1, 1]
True
"""

from . import ops
from ._convert import to_cupy, to_jax, to_numpy, to_torch

__all__ = ["ops", "to_cupy", "to_jax", "to_numpy", "to_torch"]
