"""Run ops on any framework's tensors, without a copy, on CUDA and on the CPU.

>>> x = ad.from_dlpack(np.ones((2, 4), np.float32))
>>> x.softmax(-1).numpy()[0]
array([0.25, 0.25, 0.25, 0.25], dtype=float32)
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from . import ops
from ._core.device import Device
from ._core.dtype import (
    DType,
    bfloat16,
    complex64,
    complex128,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e5m2,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    int4,
    int8,
    int16,
    int32,
    int64,
    uint4,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ._core.dtype import bool_ as bool
from ._core.errors import VendorError
from ._core.explain import explain
from ._core.fake import FakeTensor
from ._core.layout import Size
from ._core.qtensor import QTensor
from ._core.scopes import strict_indexing
from ._core.storage import Storage
from ._core.tensor import Tensor
from .ops._einops import watch_for_einops as _watch_for_einops
from .ops._exchange import from_dlpack, from_numpy
from .ops._factories import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from .ops._from_values import tensor
from .ops._lazy import module_hooks as _module_hooks
from .ops._methods import attach_methods as _attach_methods
from .ops._random import manual_seed, rand, randint, randn
from .ops._transfer import allocate_storage as _allocate_storage

if _TYPE_CHECKING:
    from . import cutensor
    from ._checkpoint import load, load_state_dict, save
    from ._control import empty_cache, get_num_threads, memory_stats, set_num_threads
    from ._deferral import capture, eval, schedule, tracing
    from ._device_tensor import DeviceTensor, TensorSpec
    from ._numpy_style import einsum, tensordot, transpose
    from ._preferences import preferences, set_preferences
    from ._streams import Event, Stream, placement, synchronize

__version__ = "0.1.0"
__all__ = [
    "DType",
    "Device",
    "DeviceTensor",
    "Event",
    "FakeTensor",
    "QTensor",
    "Size",
    "Storage",
    "Stream",
    "Tensor",
    "TensorSpec",
    "VendorError",
    "arange",
    "bfloat16",
    "bool",
    "capture",
    "complex64",
    "complex128",
    "cutensor",
    "einsum",
    "empty",
    "empty_cache",
    "empty_like",
    "eval",
    "explain",
    "eye",
    "float4_e2m1fn",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e8m0fnu",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "from_numpy",
    "full",
    "full_like",
    "get_num_threads",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "linspace",
    "load",
    "load_state_dict",
    "manual_seed",
    "memory_stats",
    "ones",
    "ones_like",
    "ops",
    "placement",
    "preferences",
    "rand",
    "randint",
    "randn",
    "save",
    "schedule",
    "set_num_threads",
    "set_preferences",
    "strict_indexing",
    "synchronize",
    "tensor",
    "tensordot",
    "tracing",
    "transpose",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "zeros",
    "zeros_like",
]

# These load at their first use.
_LAZY = {
    "_checkpoint": "load load_state_dict save",
    "_control": "empty_cache get_num_threads memory_stats set_num_threads",
    "_deferral": "capture eval schedule tracing",
    "_device_tensor": "DeviceTensor TensorSpec",
    "_numpy_style": "einsum tensordot transpose",
    "_preferences": "preferences set_preferences",
    "_streams": "Event Stream placement synchronize",
    "cutensor": "cutensor",
}
if not _TYPE_CHECKING:
    __getattr__, __dir__ = _module_hooks(
        globals(), {name: module for module, names in _LAZY.items() for name in names.split()}
    )
_attach_methods()
_watch_for_einops()
Storage._allocate = _allocate_storage
