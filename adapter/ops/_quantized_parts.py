"""The private ops that view tensors as the parts of a QTensor, and that decode one."""

from __future__ import annotations

import math

from .._core import dtype as dtypes
from .._core.dtype import MODEL_FLOATS, PACKED, DType, as_dtype, float32, float64, uint8
from .._core.formula import IDENTITY
from .._core.layout import Shape
from .._core.program import Program
from .._core.quantized import Dequantize, Quantized
from .._core.quantized_views import as_matrices
from .._core.schemes import CODE_DTYPES, Format
from .._core.value import Number, Value
from ._checks import check_dtype
from ._options import any_of

FLOATS = (*MODEL_FLOATS, float64)


def dequantize(source: Quantized, shape: Shape, dtype: DType) -> Value:
    dtype = as_dtype(dtype)
    if dtype not in FLOATS:
        raise TypeError(f"dtype must be {any_of(FLOATS)}; got {dtype}")
    return decoded(as_matrices(source), dtype, "result").reshape(shape)


def decoded(source: Quantized, dtype: DType, name: str) -> Value:
    program = source.codes.program
    out = program.empty(source.shape, float32 if dtype is float64 else dtype, name=name)
    program.emit(Dequantize(out, source))
    return out if out.dtype is dtype else out.copy(dtype)


def check_unflattened(weight: Quantized) -> None:
    if weight.flattened_from:
        raise ValueError(
            f"{weight.codes.name} of shape {weight.flattened_from} has blocks that run over all "
            "axes after the first, which only convolutions take; quantize it with axis=-1"
        )


def parts(
    codes: Value,
    scales: Value | Number | None,
    zero_points: Value | Number | None,
    scheme: str,
    shape: Shape,
    axis: int | None,
    block_size: int,
) -> tuple[Value, ...]:
    format = Format(scheme, shape, axis, block_size)
    factors = [as_factors(codes.program, x, format) for x in (scales, zero_points) if x]
    return _as_codes(codes, format), *factors


def new_codes(x: Value, format: Format) -> Value:
    return x.program.empty(format.codes_shape, format.codes_dtype, name="result")


def _as_codes(codes: Value, format: Format) -> Value:
    check_dtype(codes, dict.fromkeys([uint8, CODE_DTYPES.get(format.encoding, uint8)]))
    rows = codes.row_bytes() if codes.dtype in PACKED else codes
    if rows is None:
        raise ValueError(
            f"the rows of codes, which is {codes.dtype}{list(codes.shape)}, are not whole bytes"
        )
    _check_shape("codes", rows, format.codes_shape, format)
    view = rows.view(format.codes_shape)
    if view is None or (view.ndim and view.numel and not view.has_dense_rows):
        raise ValueError(
            f"codes has strides {codes.strides}, but needs dense rows; use contiguous()"
        )
    return retyped(view, format.codes_dtype)


def as_factors(program: Program, x: Value | Number, format: Format) -> Value:
    """Scales or zero points as float32, in the shape that the format has for them."""
    shape = format.scales_shape or ()
    dtype = x.dtype if isinstance(x, Value) else dtypes.OF_PYTHON_TYPE[x.type]
    if dtype.is_complex or dtype is dtypes.bool_:
        raise TypeError(f"{x.name} must hold real numbers; got {dtype}")
    if isinstance(x, Number):
        filled = program.empty(shape, float32, name=x.name)
        program.map(filled, IDENTITY, x, compute=float32)
        return filled
    _check_shape(x.name, x, shape, format)
    return (x if x.dtype is float32 else x.copy(float32)).reshape(shape)


def retyped(x: Value, dtype: DType) -> Value:
    """The same memory, as another dtype of the same size."""
    return Value(x.program, x.buffer, x.offset, dtype, x.shape, x.strides)


def _check_shape(name: str, x: Value, shape: Shape, format: Format) -> None:
    """The shape may be flattened, or have its last axis split."""
    rows = shape[:-1]
    if x.numel != math.prod(shape) or (x.ndim != 1 and x.shape[: len(rows)] != rows):
        along = "" if format.axis is None else f" along axis {format.axis}"
        blocks = f" in blocks of {format.block_size}" if along and format.block_size else ""
        raise ValueError(
            f"{name} has shape {x.shape}, but values of shape "
            f"{format.shape}{blocks}{along} need {shape}"
        )
