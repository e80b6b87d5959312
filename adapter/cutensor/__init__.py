"""The operations of cuTENSOR, on any device. Without the library, our own kernels run them.

>>> ad.cutensor.reduce("ij->j", ad.tensor([[1.0, -2.0], [3.0, 4.0]]), unary="abs").tolist()
[4.0, 6.0]
"""

from ._caches import (
    load_kernel_cache,
    load_plan_cache,
    resize_plan_cache,
    save_kernel_cache,
    save_plan_cache,
)
from ._library import is_available, preferences, set_log_level, version
from ._operations import contract, elementwise, permute, reduce
from ._plan import Plan
from ._sparse import BlockSparseTensor

__all__ = [
    "BlockSparseTensor",
    "Plan",
    "contract",
    "elementwise",
    "is_available",
    "load_kernel_cache",
    "load_plan_cache",
    "permute",
    "preferences",
    "reduce",
    "resize_plan_cache",
    "save_kernel_cache",
    "save_plan_cache",
    "set_log_level",
    "version",
]
