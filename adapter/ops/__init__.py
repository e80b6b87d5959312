"""The ops. Each takes any DLPack tensor wherever it takes a Tensor, and returns Tensors."""

from ._generated import *  # noqa: F403
from ._generated import __all__ as __all__
