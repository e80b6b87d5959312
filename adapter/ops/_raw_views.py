"""The private views through which tensors are cleared, serialised and printed."""

from __future__ import annotations

from .._core.dtype import DType, int64, uint8
from .._core.formula import IDENTITY
from .._core.layout import Shape, byte_count, dense_strides
from .._core.value import Value


def as_bytes(x: Value) -> Value:
    """The bytes of x in row-major order."""
    dense = x if x.is_dense else x.copy()
    count = byte_count(x.numel, x.dtype)
    return Value(x.program, dense.buffer, dense.offset, uint8, (count,), (1,))


def clear(x: Value) -> Value:
    """Zero every byte of a new tensor."""
    x.program.map(as_bytes(x), IDENTITY, 0, compute=int64)
    return x


def as_values(x: Value, shape: Shape, dtype: DType) -> Value:
    """The inverse of `as_bytes`, for dense bytes that start an allocation."""
    return Value(x.program, x.buffer, x.offset, dtype, shape, dense_strides(shape))


def edges(x: Value, count: int) -> Value:
    """A flat copy of the elements that are among the first or last `count` along every axis."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(x.shape, x.strides, strict=True):
        if size > 2 * count:
            axes += [(2, (size - count) * stride), (count, stride)]
        elif size > 1:
            axes.append((size, stride))
    shape, strides = zip(*axes, strict=True)
    chosen = x.restride(shape, strides).copy()
    return chosen.reshape((chosen.numel,))
