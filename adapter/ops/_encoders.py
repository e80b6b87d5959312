"""Encoding by the named schemes. docs/quantization.md has the layouts.

Codes are computed and packed in one step, so the only temporaries are a few numbers for each block.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from .._core import formula as f
from .._core.dtype import DType, float8_e8m0fnu, float16, float32, int8, int32, uint8
from .._core.formula import Formula, operands, where
from .._core.layout import Shape
from .._core.primitives import Position
from .._core.quantized import BLOCKS, NF4_VALUES, Encoding
from .._core.reducing import Combine, Reduce
from .._core.requiring import FLOAT32_MAX
from .._core.schemes import CODE_DTYPES, NAMED_SCHEMES, Format, named_format
from .._core.value import Number, Value
from ._affine import (
    FLOAT8_MAX,
    affine_codes,
    reach,
    require_magnitudes,
    require_scales,
    write_unless,
)
from ._checks import check_dtype
from ._options import as_choice
from ._qtensors import shape_of
from ._quantized_parts import FLOATS, as_factors, new_codes

X, SCALE, OFFSET = A, B, C = operands(3)
_FLOAT16_MAX = 65504.0
# What a block's largest magnitude becomes, for the schemes whose scales lie beside the codes.
_LARGEST_CODES = {
    Encoding.INT8: 127.0,
    Encoding.OFFSET_INT4: 7.0,
    Encoding.NF4: 1.0,
    Encoding.FP8_E4M3: FLOAT8_MAX[CODE_DTYPES[Encoding.FP8_E4M3]],
    Encoding.FP8_E5M2: FLOAT8_MAX[CODE_DTYPES[Encoding.FP8_E5M2]],
}
# Beyond these, a block's own scale or its decoded values would overflow.
_LARGEST_VALUES = {
    Encoding.MXFP4: 3e38,
    Encoding.Q4_0: 8 * _FLOAT16_MAX,
    Encoding.Q8_0: 127 * _FLOAT16_MAX,
    Encoding.Q4_K: 63 * _FLOAT16_MAX,
    Encoding.Q5_K: 63 * _FLOAT16_MAX,
    Encoding.Q6_K: 31 * 127 * _FLOAT16_MAX,
}


def quantize_to_scheme(
    x: Value, scheme: str, scale: Value | Number | None, axis: int | None
) -> tuple[Value, ...]:
    """The parts of a QTensor."""
    check_dtype(x, FLOATS)
    format = named_format(as_choice("scheme", scheme, NAMED_SCHEMES), x.shape, axis)
    x, format = _in_rows(x, format)
    if scale is not None and format.encoding in (*BLOCKS, Encoding.NF4):
        raise ValueError(f"scheme {scheme!r} computes its own scales, so scale must be None")
    peaks, _ = _peaks(x, format)
    if format.encoding in BLOCKS:
        return (_block_codes(x, format, peaks),)
    scales = x.program.empty(peaks.shape, float32, name="result")
    if scale is None:
        largest = _LARGEST_CODES[format.encoding]
        x.program.map(scales, where(f.equal(A / B, 0), 1, A / B), peaks, largest, compute=float32)
    else:
        is_shared = math.prod(shape_of(scale)) == 1
        given = as_factors(x.program, scale, format._replace(axis=None) if is_shared else format)
        require_scales(given)
        x.program.copy(scales, given)
    return _scaled_codes(x, format, [scales]), scales


def encode_into(
    out: Value,
    x: Value,
    scales: Value | None,
    zero_points: Value | None,
    scheme: str,
    shape: Shape,
    axis: int | None,
    block_size: int,
) -> Value:
    """Overwrite the codes of a QTensor."""
    check_dtype(x, FLOATS)
    if x.shape != shape:
        raise ValueError(f"out has shape {shape}, but x has shape {x.shape}")
    program, (x, format) = x.program, _in_rows(x, Format(scheme, shape, axis, block_size))
    out = program.result(out.shape, out.dtype)
    if scales is None:
        peaks, verdict = _peaks(x, format)
        codes = _block_codes(x, format, peaks)
    else:
        verdict = require_scales(scales, "out.scales")
        if not format.is_affine:
            program.map(verdict, A | B, verdict, _peaks(x, format)[1], compute=int32)
        codes = _scaled_codes(x, format, [scales, zero_points] if zero_points else [scales])
    write_unless(verdict, out, codes)
    return out


def _in_rows(x: Value, format: Format) -> tuple[Value, Format]:
    if not format.is_flattened:
        return x, format
    return x.reshape(format.rows_shape), format._replace(shape=format.rows_shape)


def _peaks(x: Value, format: Format) -> tuple[Value, Value]:
    """Each block's largest magnitude, and the verdict on those."""
    peaks = _reaches(_split(x, format.block_size), 1, -1)
    limit = _LARGEST_VALUES.get(format.encoding, FLOAT32_MAX)
    complaint = f", but scheme {format.scheme!r} holds only finite values up to {limit:.4g}"
    return peaks, require_magnitudes(peaks, limit, complaint)


def _scaled_codes(x: Value, format: Format, factors: Sequence[Value]) -> Value:
    if format.encoding in CODE_DTYPES:
        return affine_codes(x, format, factors)
    codes, size = new_codes(x, format), format.block_size
    pairs = _split(_split(x, size), 2).swap(-1, -2)
    if format.encoding is Encoding.NF4:
        midpoints = [(low + high) / 2 for low, high in itertools.pairwise(NF4_VALUES)]
        code, pairs = _count_below(X / SCALE, midpoints), pairs.narrow(pairs.ndim - 2, 1, 2, -1)
    else:
        code = _clamped(f.rint(X / SCALE), -8, 7) + 8
    _pack(_split(codes, size // 2), code, pairs, _per_block(factors[0]))
    return codes


def _block_codes(x: Value, format: Format, peaks: Value) -> Value:
    codes, block = new_codes(x, format), BLOCKS[format.encoding]
    encode = _BLOCK_ENCODERS[format.encoding]
    encode(_split(codes, block.nbytes), _split(x, block.values), peaks)
    return codes


def _encode_q8_0(out: Value, x: Value, peaks: Value) -> None:
    program = x.program
    scaled = f.absolute(X * _reciprocal(SCALE / 127))
    # Half away from zero. Adding a half first would also round what is just below it.
    whole = f.floor(scaled)
    code = f.copysign(f.at_most(whole + f.floor(2 * (scaled - whole)), 127), X)
    program.map(_field(out, 2, 32, int8), code, x, peaks.unsqueeze(-1), compute=float32)
    program.map(_field(out, 0, 1, float16), A / B, peaks.unsqueeze(-1), 127.0, compute=float32)


def _encode_q4_0(out: Value, x: Value, peaks: Value) -> None:
    program = x.program
    # The sign of the first value of the largest magnitude, which has the largest such key.
    ranks, signs = program.empty((32,), float32), program.empty(peaks.shape, float32)
    program.map(ranks, 32 - A, Position(), compute=float32)
    key = where(f.equal(f.absolute(A), B), C + where(f.copysign(1, A) < 0, 0.5, 0), 0)
    inputs = (x, peaks.unsqueeze(-1).broadcast(x.shape), ranks.broadcast(x.shape))
    sign = where(f.equal(f.floor(A), A), 1, -1)
    program.emit(Reduce(signs, Combine.MAX, key, inputs, float32, sign))
    steps = program.empty(peaks.shape, float32)
    program.map(steps, A * B / -8, signs, peaks, compute=float32)
    program.copy(_field(out, 0, 1, float16), steps.unsqueeze(-1))
    code = _clamped(f.floor(X * _reciprocal(SCALE) + 8.5), 0, 15)
    _pack(_field(out, 2, 16), code, _split(x, 16), _per_block(steps))


def _encode_mxfp4(out: Value, x: Value, peaks: Value) -> None:
    # As GGUF's encoder does, take the floor of a logarithm that has been rounded to float32.
    power = f.floor(f.exponent(A) + (f.mantissa(A) - 1) * math.log2(math.e))
    biased = where(A > 0, f.at_least(power + 125, 0), 0)
    x.program.map(_field(out, 0, 1), biased, peaks.unsqueeze(-1), compute=float32)
    size = _count_below(f.absolute(X / SCALE), (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5))
    code = where((X < 0) & (size > 0), size + 8, size)
    _pack(_field(out, 1, 16), code, _split(x, 16), _field(out, 0, 1, float8_e8m0fnu).unsqueeze(-1))


def _encode_k_with_minima(out: Value, x: Value, top: int) -> list[Value]:
    """Write all of a q4_k or q5_k block that precedes the codes. Returns the inputs of those."""
    program, groups = x.program, _split(x, 32)
    mins, offsets = _fit(_reaches(groups, -1, 0), _field(out, 2, 1, float16), 63)
    spans = _reaches(groups, 1, 0)
    program.map(spans, (A + B) / C, spans, offsets, float(top), compute=float32)
    scales, steps = _fit(spans, _field(out, 0, 1, float16), 63)
    (first_scales, last_scales), (first_mins, last_mins) = map(_halves, (scales, mins))
    topped = A | f.shift_left(f.shift_right(B, 4), 6)
    program.map(_field(out, 4, 4), topped, first_scales, last_scales, compute=int32)
    program.map(_field(out, 8, 4), topped, first_mins, last_mins, compute=int32)
    joined = (A & 15) | f.shift_left(B & 15, 4)
    program.map(_field(out, 12, 4), joined, last_scales, last_mins, compute=int32)
    return [groups, steps.unsqueeze(-1), offsets.unsqueeze(-1)]


def _k_code(offset: Formula | float, low: int, high: int) -> Formula:
    return _clamped(f.rint(where(SCALE > 0, (X + offset) / SCALE, 0)), low, high)


def _encode_q4_k(out: Value, x: Value, peaks: Value) -> None:
    inputs = [_split(value, 2, -2) for value in _encode_k_with_minima(out, x, 15)]
    _pack(_split(_field(out, 16, 128), 32), _k_code(OFFSET, 0, 15), *inputs)


def _encode_q5_k(out: Value, x: Value, peaks: Value) -> None:
    inputs = _encode_k_with_minima(out, x, 31)
    high, low = _high_and_low(_k_code(OFFSET, 0, 31))
    _pack(_field(out, 16, 32), high, *inputs)
    _pack(_split(_field(out, 48, 128), 32), low, *(_split(value, 2, -2) for value in inputs))


def _encode_q6_k(out: Value, x: Value, peaks: Value) -> None:
    groups = _split(x, 16)
    scales, steps = _fit(_reaches(groups, 1 / 31, -1 / 32), _field(out, 208, 1, float16), 127)
    x.program.copy(_field(out, 192, 16), scales)
    high, low = _high_and_low(_k_code(0, -32, 31) + 32)
    for start, code, count in ((0, low, 4), (128, high, 2)):
        # Each half of the block has `count` groups' worth of bytes.
        target = _split(_split(_field(out, start, 32 * count), 16), count, -2)
        inputs = (_split(_split(v, 8, -2), count, -2) for v in (groups, steps.unsqueeze(-1)))
        _pack(target, code, *(value.swap(-2, -3) for value in inputs))


_BLOCK_ENCODERS: dict[Encoding, Callable[[Value, Value, Value], None]] = {
    Encoding.Q8_0: _encode_q8_0,
    Encoding.Q4_0: _encode_q4_0,
    Encoding.MXFP4: _encode_mxfp4,
    Encoding.Q4_K: _encode_q4_k,
    Encoding.Q5_K: _encode_q5_k,
    Encoding.Q6_K: _encode_q6_k,
}


def _fit(wanted: Value, unit: Value, top: int) -> tuple[Value, Value]:
    """Write a float16 `unit`, and round each row of `wanted` up to at most `top` times that.

    Returns the multiples, and the products that a decoder forms of them.
    """
    program, largest = wanted.program, _reaches(wanted, 1, 0).unsqueeze(-1)
    # Rounded to the nearest subnormal, a unit could be far too small.
    program.map(unit, f.ceil(A / B * 2.0**24) * 2.0**-24, largest, float(top), compute=float32)
    multiples, products = (program.empty(wanted.shape, dtype) for dtype in (uint8, float32))
    multiple = where(B > 0, f.at_most(f.ceil(A / B), C), 0)
    program.map(multiples, multiple, wanted, unit, float(top), compute=float32)
    program.map(products, A * B, multiples, unit, compute=float32)
    return multiples, products


def _pack(out: Value, code: Formula, *inputs: Value) -> None:
    """Each byte gets the codes along the inputs' second last axis, the first in its low bits."""
    count, axis = inputs[0].shape[-2], out.ndim - 1
    shape = (*out.shape[:-1], count, out.shape[-1])
    fields = [x.broadcast(shape).select(axis, index) for index in range(count) for x in inputs]
    stand_ins = operands(len(fields))
    first, *others = [
        code.of(stand_ins[index * len(inputs) :]) * 2 ** (index * 8 // count)
        for index in range(count)
    ]
    out.program.map(out, sum(others, first), *fields, compute=float32)


def _reaches(x: Value, first: float, second: float) -> Value:
    out = x.program.empty(x.shape[:-1], float32)
    reach(out, x, first, second)
    return out


def _split(x: Value, size: int, axis: int = -1) -> Value:
    """A view in which one axis has become runs of `size`."""
    axis %= x.ndim
    shape = (*x.shape[:axis], x.shape[axis] // size, size, *x.shape[axis + 1 :])
    return x.restride(shape, (*x.strides[:axis], x.strides[axis] * size, *x.strides[axis:]))


def _field(blocks: Value, start: int, count: int, dtype: DType = uint8) -> Value:
    """`count` numbers that lie `start` bytes into each block."""
    strides = (*(stride // dtype.itemsize for stride in blocks.strides[:-1]), 1)
    shape = (*blocks.shape[:-1], count)
    return Value(blocks.program, blocks.buffer, blocks.offset + start, dtype, shape, strides)


def _halves(x: Value) -> tuple[Value, Value]:
    return x.narrow(x.ndim - 1, 0, 4), x.narrow(x.ndim - 1, 4, 4)


def _per_block(x: Value) -> Value:
    return x.unsqueeze(-1).unsqueeze(-1)


def _reciprocal(x: Formula) -> Formula:
    return where(f.equal(x, 0), 0, 1 / x)


def _clamped(x: Formula, low: int, high: int) -> Formula:
    """NaN becomes `low`."""
    return f.at_most(where(x > low, x, low), high)


def _count_below(x: Formula, thresholds: Sequence[float]) -> Formula:
    count = f.as_formula(0)
    for index, threshold in enumerate(thresholds, 1):
        count = where(x > threshold, index, count)
    return count


def _high_and_low(code: Formula) -> tuple[Formula, Formula]:
    """What lies above the low four bits, and those."""
    high = f.floor(code * 0.0625)
    return high, code - 16 * high
