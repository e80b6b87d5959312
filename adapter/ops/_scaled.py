"""Products of 8-bit matrices."""

from __future__ import annotations

import math

from .._core.dtype import (
    MODEL_FLOATS,
    DType,
    as_dtype,
    float8_e4m3fn,
    float8_e5m2,
    float32,
    int8,
    int32,
)
from .._core.formula import EPILOGUES, IDENTITY
from .._core.layout import Shape, broadcast_shapes
from .._core.scaled_matmul import ScaledMatmul
from .._core.value import Number, Value
from ._checks import as_activation, broadcast_to, check_dtype
from ._declare import op
from ._options import any_of

_FLOAT8 = (float8_e4m3fn, float8_e5m2)


@op()
def scaled_mm(
    x: Value,
    other: Value,
    scale_a: Value | Number | None = None,
    scale_b: Value | Number | None = None,
    bias: Value | None = None,
    *,
    out_dtype: DType | str | None = None,
    activation: str | None = None,
    use_fast_accum: bool = False,
) -> Value:
    """activation(x @ other * scale_a * scale_b + bias), for float8 or int8 matrices.

    x is `[..., M, K]` and other `[..., K, N]`; batch axes broadcast. A scale is a number or a
    tensor of one element, or else `scale_a` is `[M]` or `[..., M, 1]` and `scale_b` is `[N]` or
    `[..., 1, N]`. The bias broadcasts to the product. The activation is any that is not gated.

    The result is float32, float16 or bfloat16, as `out_dtype` or `out` says, and float32 by
    default. int8 with no scale, bias or activation gives exact int32 by default.
    `use_fast_accum` lets a GPU sum float8 products in less than float32's precision.

    >>> x = ad.tensor([[1.0, 2.0]]).cast(ad.float8_e4m3fn)
    >>> x.scaled_mm(x.T, 0.5, ad.tensor([4.0])).tolist()
    [[10.0]]
    """
    program = x.program
    check_dtype(x, [*_FLOAT8, int8])
    check_dtype(other, [int8] if x.dtype is int8 else _FLOAT8)
    batch = broadcast_shapes(x.shape[:-2], other.shape[:-2])
    if min(x.ndim, other.ndim) < 2 or x.shape[-1] != other.shape[-2] or batch is None:
        raise ValueError(
            f"cannot multiply x of shape {x.shape} by other of shape {other.shape}; "
            "they must be [..., M, K] and [..., K, N]"
        )
    shape = (*batch, x.shape[-2], other.shape[-1])
    epilogue = EPILOGUES[as_activation(activation)]
    scale_a, scale_b = _as_scale(scale_a, shape, -2), _as_scale(scale_b, shape, -1)
    if bias is not None:
        check_dtype(bias, MODEL_FLOATS)
        bias = broadcast_to(bias, shape)
    is_bare = x.dtype is int8 and not (scale_a or scale_b or bias) and epilogue == IDENTITY
    allowed = [int32] * is_bare + list(MODEL_FLOATS)
    if out_dtype is not None:
        dtype = as_dtype(out_dtype, "out_dtype")
        if dtype not in allowed:
            raise TypeError(f"out_dtype must be {any_of(allowed)}; got {dtype}")
    elif program.destination:
        check_dtype(program.destination, allowed)
        dtype = program.destination.dtype
    else:
        dtype = allowed[0]
    out = program.result(shape, dtype)
    if x.shape[-1] == 0:
        program.map(out, epilogue, bias or 0.0, compute=float32)
        return out
    a, b = x.broadcast(batch + x.shape[-2:]), other.broadcast(batch + other.shape[-2:])
    work = ScaledMatmul(out, a, b, scale_a, scale_b, bias, epilogue, use_fast_accum)
    program.emit(_with_batch_as_rows(work) or work)
    return out


def _as_scale(scale: Value | Number | None, shape: Shape, axis: int) -> Value | Number | None:
    """In the shape of the product. It may vary along `axis` of the matrices, and not the other."""
    if isinstance(scale, Number) and scale.type is complex:
        raise TypeError(f"{scale.name} must be a real number; got a complex one")
    if not isinstance(scale, Value):
        return scale
    check_dtype(scale, MODEL_FLOATS)
    if scale.numel == 1:
        return scale.restride(shape, (0,) * len(shape))
    full = (*shape[:-2], *((shape[-2], 1) if axis == -2 else (1, shape[-1])))
    shaped = scale.unsqueeze(-1) if scale.ndim == 1 and axis == -2 else scale
    if broadcast_shapes(shaped.shape, full) != full:
        each = "row of x" if axis == -2 else "column of other"
        raise ValueError(
            f"{scale.name} must have one element, or one for each {each}, "
            f"as in shape {full}; got shape {scale.shape}"
        )
    return shaped.broadcast(shape)


def _with_batch_as_rows(work: ScaledMatmul) -> ScaledMatmul | None:
    """If one matrix serves the whole batch, it can be read once."""
    out, b = work.out, work.b
    per_matrix = [b, work.scale_b] if isinstance(work.scale_b, Value) else [b]
    batch = [axis for axis in range(out.ndim - 2) if out.shape[axis] > 1]
    if not out.numel or any(x.strides[axis] for x in per_matrix for axis in batch):
        return None
    rows = math.prod(out.shape[:-1])
    flat = work._replace(b=b.restride(b.shape[-2:], b.strides[-2:]))
    for name, x in work._asdict().items():
        if isinstance(x, Value) and name != "b":
            view = x.view((rows, x.shape[-1]))
            if view is None:
                return None
            flat = flat._replace(**{name: view})  # type: ignore[arg-type]
    return flat
