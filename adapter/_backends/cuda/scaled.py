"""Sends products of 8-bit matrices to cuBLASLt's float8 and int8 kernels."""

from __future__ import annotations

import functools

from ..._core.dtype import float8_e5m2, float32, int8, int32, int64
from ..._core.formula import IDENTITY
from ..._core.layout import round_up
from ..._core.scaled_matmul import MAX_INT32_DEPTH, ScaledMatmul
from ..._core.value import Number, Value
from ..contractions import without_repeats
from ..routing import Refused, Route, route
from .cublaslt import version_number
from .gemm import (
    MAX_SIZE,
    Gemm,
    are_few,
    cublaslt_routes,
    launch_count,
    launch_gemm,
    leading,
    succeeds,
)
from .matmul import FUSED, as_bias, may_follow_in_place, repeats_a_row
from .runtime import runtime_of

# The float8 kernels need rows of whole 16-byte units. The int8 ones need 4, and are faster with 16.
_UNIT, _INT8_UNIT = 16, 4
_FLOAT8_CAPABILITY = (8, 9)
_VECTOR_SCALES_CAPABILITY, _VECTOR_SCALES_VERSION = (9, 0), 120900
_FEW_LAUNCHES = 8


def lower_scaled_matmul(work: ScaledMatmul) -> None:
    preferences = work.out.program.preferences
    # The product of the widened factors is routed in turn, so this serves any library.
    widened = Route("widened", preferences.library or "adapter", ScaledMatmul.lower_generically)
    route(work, [*cublaslt_routes("cublaslt", _lower_to_cublaslt, preferences.autotune), widened])


def _lower_to_cublaslt(work: ScaledMatmul, rank: int) -> None:
    out, program, is_integer = work.out, work.out.program, work.a.dtype is int8
    _check_operands(work)
    unit = _INT8_UNIT if is_integer else _UNIT
    # Both factors need the summed axis dense. A copy of bytes is cheaper than widening them.
    (rows, depth), columns = work.a.shape[-2:], out.shape[-1]
    depth = round_up(depth, _UNIT) if depth % unit else depth
    padded = round_up(columns, _INT8_UNIT if is_integer else _UNIT // out.dtype.itemsize)
    a = _in_whole_units(work.a, rows, depth, unit)
    b = _in_whole_units(work.b.swap(-1, -2), padded, depth, unit).swap(-1, -2)

    is_writable = padded == columns and _has_whole_rows(out, _UNIT) and _are_few(out, a, b)
    fuse = functools.partial(_lower_fused, work._replace(a=a, b=b), rank)
    if is_writable and not is_integer and succeeds(out, fuse):
        return
    dtype = int32 if is_integer else float32
    in_place = is_writable and out.dtype is dtype
    product = out if in_place else program.empty((*out.shape[:-1], padded), dtype)
    if not _are_few(product, a, b):
        a, b = a.copy(), b.swap(-1, -2).copy().swap(-1, -2)
    fast = work.fast_accumulation and not is_integer
    launch_gemm(Gemm(product, a, b, fast_accumulation=fast), rank)
    result = out if in_place else product.narrow(out.ndim - 1, 0, columns)
    if out.dtype is not int32:
        work.finish(result)
    elif not in_place:
        program.copy(out, result)


def _check_operands(work: ScaledMatmul) -> None:
    a, b = work.a, work.b
    if max(*work.out.shape[-2:], a.shape[-1]) > MAX_SIZE - _UNIT:
        raise Refused("a side of the matrices is too long")
    if a.dtype is int8:
        if a.shape[-1] > MAX_INT32_DEPTH:
            raise Refused("the sums could overflow int32")
    elif runtime_of(a).gpu.capability < _FLOAT8_CAPABILITY:
        raise Refused("float8 takes compute capability 8.9")
    elif a.dtype is b.dtype is float8_e5m2:
        raise Refused("it does not multiply float8_e5m2 by itself")


def _lower_fused(work: ScaledMatmul, rank: int) -> None:
    """A float8 product with its scales, its bias and perhaps its activation."""
    out, bias, activation = work.out, work.bias, FUSED.get(work.epilogue)
    if activation is None and not may_follow_in_place(work.epilogue, out):
        raise Refused("it lacks the activation")
    # Beside a float32 result, its bias would have to be bfloat16.
    if bias and (out.dtype is float32 or bias.dtype is not out.dtype or not repeats_a_row(bias)):
        raise Refused("it does not take the bias")
    bias = bias and as_bias(bias, out.dtype)
    scales = work.scale_a, work.scale_b
    arrays = [scale if isinstance(scale, Value) else None for scale in scales]
    if all(x is None or without_repeats(x).numel == 1 for x in arrays):
        scale_a, scale_b = (x and _as_pointer(x.restride((), ())) for x in arrays)
    elif out.ndim == 2 and _has_vector_scales(out):
        scale_a, scale_b = (_as_vector(x, out, axis) for axis, x in enumerate(arrays))
    else:
        raise Refused("it does not take the scales")
    factors = tuple([scale for scale in scales if isinstance(scale, Number)])
    gemm = Gemm(
        out, work.a, work.b, bias=bias, activation=activation or "", factors=factors,
        scale_a=scale_a, scale_b=scale_b, fast_accumulation=work.fast_accumulation,
    )  # fmt: skip
    launch_gemm(gemm, rank)
    if activation is None:
        out.program.map(out, work.epilogue, out, compute=float32)


def _has_vector_scales(out: Value) -> bool:
    is_capable = runtime_of(out).gpu.capability == _VECTOR_SCALES_CAPABILITY
    return is_capable and version_number() >= _VECTOR_SCALES_VERSION


def _as_pointer(scale: Value) -> Value:
    fits = scale.dtype is float32 and scale.is_dense and scale.alignment >= _UNIT
    return scale if fits else scale.copy(float32)


def _as_vector(scale: Value | None, out: Value, axis: int) -> Value:
    """If one scale is a vector, the other must be too."""
    if scale is not None:
        return _as_pointer(scale.select(1 - axis, 0))
    ones = out.program.empty((out.shape[axis],), float32)
    out.program.map(ones, IDENTITY, 1.0, compute=float32)
    return ones


def _are_few(out: Value, a: Value, b: Value) -> bool:
    return are_few(launch_count(out, a, b), out.numel * a.shape[-1], _FEW_LAUNCHES)


def _has_whole_rows(x: Value, unit: int) -> bool:
    return bool(leading(x)) and x.row_alignment >= unit


def _in_whole_units(x: Value, rows: int, depth: int, unit: int) -> Value:
    """x as `[..., rows, depth]` with aligned dense rows, padded with zeros if it is smaller."""
    if x.shape[-2:] == (rows, depth) and _has_whole_rows(x, unit):
        return x
    program, batch = x.program, without_repeats(x).shape[:-2]
    padded = program.empty((*batch, rows, depth), x.dtype, name=x.name)
    if x.shape[-2:] != (rows, depth):
        program.map(padded.as_bits(), IDENTITY, 0, compute=int64)
    source = x.restride((*batch, *x.shape[-2:]), x.strides)
    program.copy(padded.restride(source.shape, padded.strides), source)
    return padded.broadcast((*x.shape[:-2], rows, depth))
