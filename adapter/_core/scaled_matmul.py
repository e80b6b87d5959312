"""The primitive for products of 8-bit matrices."""

from __future__ import annotations

from typing import NamedTuple

from .dtype import DType, bfloat16, float32, int8, int32, int64
from .formula import IDENTITY, Formula, operands
from .layout import memory_order
from .primitives import Contract, Matmul
from .value import Number, Value

# The longest sum of products of int8 values that cannot overflow int32.
MAX_INT32_DEPTH = 2**17 - 1


class ScaledMatmul(NamedTuple):
    """out[..., M, N] = epilogue(a[..., M, K] @ b[..., K, N] * scale_a * scale_b + bias); K > 0.

    The factors are both int8 or both float8. Arrays of scales and the bias have the shape of `out`;
    `scale_a` does not vary along N, nor `scale_b` along M. An int32 `out` has none of them.
    """

    out: Value
    a: Value
    b: Value
    scale_a: Value | Number | None
    scale_b: Value | Number | None
    bias: Value | None
    epilogue: Formula
    fast_accumulation: bool

    def lower_generically(self) -> None:
        out, program, depth = self.out, self.out.program, self.a.shape[-1]
        if self.a.dtype is int8:
            dtype = int32 if out.dtype is int32 or depth <= MAX_INT32_DEPTH else int64
        else:
            dtype = float32
        product = out if out.dtype is dtype else program.empty(out.shape, dtype)
        if dtype is float32:
            # bfloat16 holds every float8 value, and float32 every product of two.
            a, b = _widened(self.a, bfloat16), _widened(self.b, bfloat16)
            program.emit(Matmul(product, a, b, None, IDENTITY))
        else:
            a, b = _widened(self.a, dtype), _widened(self.b, dtype).swap(-1, -2)
            shape = (*out.shape, depth)
            a, b = a.unsqueeze(-2).broadcast(shape), b.unsqueeze(-3).broadcast(shape)
            program.emit(Contract(product, a, b))
        self.finish(product)

    def finish(self, product: Value) -> None:
        """Scale the bare product, which may lie in `out` itself, and apply the rest."""
        scales = [scale for scale in (self.scale_a, self.scale_b) if scale]
        inputs = [product, *scales, *([self.bias] if self.bias else [])]
        formula, *others = operands(len(inputs))
        for scale in others[: len(scales)]:
            formula = formula * scale
        formula = self.epilogue.of([sum(others[len(scales) :], formula)])
        if product is not self.out or formula != IDENTITY:
            self.out.program.map(self.out, formula, *inputs, compute=float32)


def _widened(x: Value, dtype: DType) -> Value:
    """A copy in x's own order, that stays broadcast along the batch axes."""
    batch = [n if stride else 1 for n, stride in zip(x.shape[:-2], x.strides, strict=False)]
    source = x.restride((*batch, *x.shape[-2:]), x.strides)
    rows, columns = (x.ndim - 2 + axis for axis in memory_order(x.strides[-2:]))
    wide = x.program.empty(source.shape, dtype, [*range(x.ndim - 2), rows, columns], x.name)
    x.program.copy(wide, source)
    return wide.broadcast(x.shape)
