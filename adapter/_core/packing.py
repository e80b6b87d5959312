"""Reading and writing 4-bit values, by Maps over the bytes that hold them.

No kernel knows a packed dtype. Values pass through *codes*: uint8 with the value in the low four
bits. The high four are zero after `unpack`, and may hold anything before `pack`.
"""

from __future__ import annotations

from collections.abc import Iterator

from . import dtype as dtypes
from .dtype import DType
from .formula import (
    IDENTITY,
    Formula,
    absolute,
    at_least,
    at_most,
    operands,
    shift_left,
    shift_right,
    where,
)
from .layout import collapse, memory_order
from .value import Value

A, B = operands(2)


def _join(low: Formula, high: Formula) -> Formula:
    return (low & 15) | shift_left(high & 15, 4)


def _float4_value(code: Formula) -> Formula:
    size = where(code > 7, code - 8, code)
    magnitude = where(size < 5, 0.5 * size, where(size < 7, size - 2, 6))
    return where(code > 7, -magnitude, magnitude)


def _float4_code(x: Formula) -> Formula:
    # The values are 0, 0.5, 1, 1.5, 2, 3, 4 and 6. A tie goes to the even code, and NaN to 0.
    size = absolute(x)
    from_two = where(size > 2.5, where(size < 3.5, 5, where(size > 5, 7, 6)), 4)
    from_one = where(size > 1.25, where(size < 1.75, 3, from_two), 2)
    code = where(size > 0.25, where(size < 0.75, 1, from_one), 0)
    # The reciprocal shows the sign of a zero.
    return where(x + 1 / x < 0, code + 8, code)


def clear_if_blank(packed: Value) -> None:
    """Zero new memory before its first write: to write half of a byte is to read the other."""
    if packed.buffer.is_blank:
        count = packed.buffer.nbytes
        whole = Value(packed.program, packed.buffer, 0, packed.dtype, (count,), (2,))
        packed.program.map(whole.holding_bytes(), IDENTITY, 0, compute=dtypes.int64)


def decode(out: Value, source: Value) -> None:
    """Convert a packed `source` into a real `out` of the same shape."""
    program, codes = out.program, unpack(source)
    if source.dtype.is_floating_point:
        program.map(out, _float4_value(A), codes, compute=dtypes.float32)
    else:
        value = where(A > 7, A - 16, A) if source.dtype is dtypes.int4 else IDENTITY
        program.map(out, value, codes, compute=dtypes.int32)


def encode(out: Value, source: Value) -> None:
    """Convert a real `source` into a packed `out` of the same shape."""
    source = _without_repeats(source)
    codes = _codes_for(out, source)
    formula, compute = _encoder(source.dtype, out.dtype)
    # Signed, or a negative float would saturate at 0.
    signed = Value(out.program, codes.buffer, 0, dtypes.int8, codes.shape, codes.strides)
    out.program.map(signed, formula, source, compute=compute)
    pack(out, codes.broadcast(out.shape))


def _encoder(source: DType, target: DType) -> tuple[Formula, DType]:
    compute = dtypes.compute_type(source)
    if target.is_floating_point:
        return _float4_code(A), compute if compute.is_floating_point else dtypes.float32
    if source.is_floating_point:
        low, high = dtypes.integer_range(target)
        return at_most(at_least(A, low), high), compute
    return IDENTITY, compute


def copy_packed(out: Value, source: Value) -> None:
    """Copy between views of one packed dtype and one shape."""
    out, source = _merged(out, source)
    paired = out.shape[-1] // 2 * 2
    target, origin = (x.narrow(x.ndim - 1, 0, paired).row_bytes() for x in (out, source))
    if target and origin:
        out.program.map(target, IDENTITY, origin, compute=dtypes.int32)
        out, source = (x.narrow(x.ndim - 1, paired, x.shape[-1] % 2) for x in (out, source))
    if out.numel:
        pack(out, unpack(source))


def unpack(packed: Value) -> Value:
    """The codes of a packed view, in new memory."""
    program, distinct = packed.program, _without_repeats(packed)
    codes = _codes_for(distinct, distinct)
    for holder, low, high in _by_byte(distinct, codes):
        if pairs := _as_pairs(low, high):
            program.map(pairs, (A & 15) | shift_left(A & 0xF0, 4), holder, compute=dtypes.int32)
            continue
        if low:
            program.map(low, A & 15, holder, compute=dtypes.int32)
        if high:
            program.map(high, shift_right(A, 4), holder, compute=dtypes.int32)
    return codes.broadcast(packed.shape)


def pack(packed: Value, codes: Value) -> None:
    """Write codes into a packed view. The other half of a byte that it shares is kept."""
    program = packed.program
    for holder, low, high in _by_byte(packed, codes):
        if pairs := _as_pairs(low, high):
            program.map(holder, _join(A, shift_right(A, 8)), pairs, compute=dtypes.int32)
        else:
            formula = _join(A, B if high else shift_right(B, 4))
            program.map(holder, formula, low or holder, high or holder, compute=dtypes.int32)


def _by_byte(packed: Value, codes: Value) -> Iterator[tuple[Value, Value | None, Value | None]]:
    """Cover a packed view with views of bytes, each with the codes of its low and high halves."""
    for part, its_codes in _evenly_strided(*_merged(packed, codes)):
        row, width = part.ndim - 1, part.shape[-1]
        if part.strides[-1] == 1:
            first, pairs = int(part.starts_mid_byte), (width - part.starts_mid_byte) // 2
            if pairs:
                low, high = (its_codes.narrow(row, first + half, pairs, 2) for half in (0, 1))
                yield part.narrow(row, first, pairs, 2).holding_bytes(), low, high
            singles = [(0, first, 1), (first + 2 * pairs, (width - first) % 2, 1)]
        elif part.strides[-1] % 2:
            singles = [(0, (width + 1) // 2, 2), (1, width // 2, 2)]
        else:
            singles = [(0, width, 1)]
        for start, count, step in singles:
            if count:
                values, half = (x.narrow(row, start, count, step) for x in (part, its_codes))
                holder = values.holding_bytes()
                yield (holder, None, half) if values.starts_mid_byte else (holder, half, None)


def _evenly_strided(packed: Value, codes: Value) -> Iterator[tuple[Value, Value]]:
    """Parts whose rows all start in the same half of a byte."""
    for axis, size in enumerate(packed.shape[:-1]):
        if size > 1 and packed.strides[axis] % 2:
            for start in (0, 1):
                every_other = (axis, start, (size + 1 - start) // 2, 2)
                yield from _evenly_strided(packed.narrow(*every_other), codes.narrow(*every_other))
            return
    yield packed, codes


def _as_pairs(low: Value | None, high: Value | None) -> Value | None:
    """Neighbouring codes as one uint16, which lets a kernel move whole vectors."""
    if low is None or high is None or high.offset != low.offset + 1 or low.row_alignment < 2:
        return None
    strides = (*(stride // 2 for stride in low.strides[:-1]), 1)
    return Value(low.program, low.buffer, low.offset, dtypes.uint16, low.shape, strides)


def _merged(first: Value, second: Value) -> tuple[Value, Value]:
    """Both with as few axes as possible, in the order of the first one's memory."""
    order = memory_order(first.strides)
    first, second = first.permute(order), second.permute(order)
    shape, strides = collapse(first.shape, [first.strides, second.strides])
    return first.restride(shape, strides[0]), second.restride(shape, strides[1])


def _without_repeats(x: Value) -> Value:
    shape = tuple(size if stride else 1 for size, stride in zip(x.shape, x.strides, strict=True))
    return x.restride(shape, x.strides)


def _codes_for(packed: Value, like: Value) -> Value:
    return packed.program.empty(like.shape, dtypes.uint8, memory_order(packed.strides))
