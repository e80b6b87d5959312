"""The 8-bit floats, to and from float32. `cuda/float8.cuh` is the same in C++."""

from __future__ import annotations

from typing import NamedTuple

from ..._core import dtype as dtypes
from ..._core.dtype import DType
from .language import F32, F64, I8, I32, Reg, intrinsic, select, smaller

_INFINITY, _NAN = 0x7F800000, 0x7FC00000


class _Format(NamedTuple):
    """`overflow` is the code for what is too large. Every code above it is NaN."""

    mantissa_bits: int
    bias: int
    overflow: int
    nan: int


_SIGNED_FORMATS = {
    dtypes.float8_e4m3fn: _Format(3, 7, overflow=0x7E, nan=0x7F),
    dtypes.float8_e5m2: _Format(2, 15, overflow=0x7C, nan=0x7E),
}


def decode(raw: Reg, dtype: DType) -> Reg:
    bits = raw.cast("zext", I32)
    if dtype is dtypes.float8_e8m0fnu:
        power = select(bits.equals(0), 1 << 22, bits << 23)
        return select(bits.equals(0xFF), _NAN, power).bits_as(F32)
    mantissa_bits, bias, overflow, _ = _SIGNED_FORMATS[dtype]
    code = bits & 0x7F
    normal = (code << 23 - mantissa_bits) + (127 - bias << 23)
    subnormal = (code.cast("sitofp", F32) * 2.0 ** (1 - bias - mantissa_bits)).bits_as(I32)
    magnitude = select(code < 1 << mantissa_bits, subnormal, normal)
    if dtype is dtypes.float8_e5m2:
        magnitude = select(code.equals(overflow), _INFINITY, magnitude)
    return (select(code > overflow, _NAN, magnitude) | ((bits & 0x80) << 24)).bits_as(F32)


def encode(value: Reg, dtype: DType) -> Reg:
    """The code nearest to a float32 or float64."""
    bits = _round_to_odd(value) if value.element == F64 else value.bits_as(I32)
    code = _encode_power(bits) if dtype is dtypes.float8_e8m0fnu else _encode_signed(bits, dtype)
    return code.cast("trunc", I8)


def _encode_signed(bits: Reg, dtype: DType) -> Reg:
    mantissa_bits, bias, overflow, nan = _SIGNED_FORMATS[dtype]
    dropped = 23 - mantissa_bits
    magnitude = bits & 0x7FFFFFFF
    half = ((magnitude >> dropped) & 1) + ((1 << dropped - 1) - 1)
    normal = (magnitude - (127 - bias << 23) + half) >> dropped
    # Floats from this power of two on are as far apart as the subnormals, so a sum rounds for us.
    power = 1 - bias + dropped
    subnormal = (magnitude.bits_as(F32) + 2.0**power).bits_as(I32) - (127 + power << 23)
    finite = select(magnitude < 128 - bias << 23, subnormal, smaller(normal, overflow))
    return select(magnitude > _INFINITY, nan, finite) | ((bits >> 24) & 0x80)


def _encode_power(bits: Reg) -> Reg:
    # Code 0 is 2^-127, which is subnormal in float32, and so is the midpoint above it.
    code = select(bits < 3 << 21, 0, (bits + (1 << 22)) >> 23)
    return select((bits > 0) & (bits < _INFINITY), code, 0xFF)


def _round_to_odd(value: Reg) -> Reg:
    """The bits of a float32 that rounds to any shorter format just as the float64 would."""
    nearest = value.cast("fptrunc", F32)
    exact, kept = intrinsic("fabs", value), intrinsic("fabs", nearest.cast("fpext", F64))
    bits = nearest.bits_as(I32)
    return select(kept > exact, (bits - 1) | 1, select(kept < exact, bits | 1, bits))
