"""The ops of `adapter.ops`, on the caller's own arrays, stream and allocator.

Each takes PyTorch, CuPy, NumPy or JAX arrays or Tensors, and returns the type of the first.

>>> interop.ops.softmax(np.zeros(2, np.float32))
array([0.5, 0.5], dtype=float32)
"""

import adapter.ops as _ops

__all__ = list(_ops.__all__)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._wrappers import wrapper_of

    return globals().setdefault(name, wrapper_of(name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
