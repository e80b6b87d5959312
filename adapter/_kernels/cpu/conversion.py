"""Between elements as they lie in memory and the registers that compute on them."""

from __future__ import annotations

from llvmlite import ir

from ..._core import dtype as dtypes
from ..._core.dtype import DType
from . import bfloat16, float8, target
from .language import (
    F32,
    F64,
    I16,
    I32,
    Reg,
    Type,
    Variable,
    call,
    larger,
    select,
    smaller,
    type_suffix,
    vector,
    when,
)

_FLOAT_TYPES = {dtypes.float32: F32, dtypes.float64: F64}


def memory_type(dtype: DType) -> Type:
    return _FLOAT_TYPES.get(dtype) or ir.IntType(8 * dtype.itemsize)


def decode(raw: Reg, dtype: DType) -> Reg:
    """Elements of `dtype`, exactly, in its compute type."""
    if dtype is dtypes.bfloat16:
        return (raw.cast("zext", I32) << 16).bits_as(F32)
    if dtype is dtypes.float16:
        return _decode_float16(raw)
    if dtype in dtypes.FLOAT8:
        return float8.decode(raw, dtype)
    if dtype.is_floating_point:
        return raw
    if dtype is dtypes.bool_:
        raw = ~raw.equals(0)
    register = memory_type(dtypes.compute_type(dtype))
    widened = raw.cast("sext" if dtype in dtypes.SIGNED else "zext", register)
    return Reg(widened.ir, unsigned=dtype is dtypes.uint64)


def encode(value: Reg, dtype: DType) -> Reg:
    """Any register as elements of `dtype`."""
    if dtype is dtypes.bool_:
        return (~value.equals(0)).cast("zext", memory_type(dtype))
    if dtype is dtypes.bfloat16:
        return _encode_bfloat16(convert(value, dtypes.float32))
    if dtype is dtypes.float16:
        return _encode_float16(convert(value, dtypes.float32))
    if dtype in dtypes.FLOAT8:
        return float8.encode(value if value.is_float else convert(value, dtypes.float32), dtype)
    return convert(value, dtype)


def rounded(value: Reg, dtype: DType) -> Reg:
    """A float32 as it would be after a trip through `dtype`."""
    if dtype is dtypes.bfloat16:
        return (_round_to_bfloat16(value) & -0x10000).bits_as(F32)
    return decode(encode(value, dtype), dtype)


def convert(value: Reg, dtype: DType) -> Reg:
    """To float32, float64 or an integer. Floats saturate into integers, and NaN becomes 0."""
    element = memory_type(dtype)
    if dtype.is_floating_point:
        if value.is_float:
            return value.cast("fpext" if dtype is dtypes.float64 else "fptrunc", element)
        return value.cast("uitofp" if value.unsigned else "sitofp", element)
    unsigned = dtype in dtypes.UNSIGNED
    if value.is_float and dtypes.integer_range(dtype)[1] < 2**31:
        value = _saturated(value, *dtypes.integer_range(dtype))
    elif value.is_float:
        result = vector(element, value.lanes)
        name = "llvm.fptoui.sat" if unsigned else "llvm.fptosi.sat"
        value = call(f"{name}.{type_suffix(result)}.{type_suffix(value.ir.type)}", result, value)
    narrows = element.width < value.element.width
    return Reg(value.cast("trunc" if narrows else "sext", element).ir, unsigned)


def _saturated(value: Reg, lowest: int, highest: int) -> Reg:
    """As int32. On x86, LLVM's own saturating conversion takes a lane at a time."""
    floored = larger(select(value.is_nan(), 0, value), lowest)
    if highest < 2**24:
        return smaller(floored, highest).cast("fptosi", I32)
    return select(value >= 2**31, highest, floored.cast("fptosi", I32))


def _encode_bfloat16(value: Reg) -> Reg:
    def by_integers() -> Reg:
        return (_round_to_bfloat16(value) >> 16).cast("trunc", I16)

    if not bfloat16.can_narrow(value):
        return by_integers()
    narrowed, is_unusable = bfloat16.narrow(value)
    result = Variable(narrowed)
    with when(is_unusable, rarely=True):
        result.value = by_integers()
    return result.value


def _round_to_bfloat16(value: Reg) -> Reg:
    """Bits whose upper half is the nearest bfloat16, ties to even."""
    bits = value.bits_as(I32)
    return select(value.is_nan(), 0x7FC00000, bits + 0x7FFF + ((bits >> 16) & 1))


def _decode_float16(raw: Reg) -> Reg:
    if target.CONVERTS_FLOAT16:
        return raw.bits_as(ir.HalfType()).cast("fpext", F32)
    bits = raw.cast("zext", I32)
    magnitude = bits & 0x7FFF
    # Moved into a float32's fields, the value only lacks the difference of the exponent biases.
    normal = (magnitude << 13) + (112 << 23)
    normal = select(magnitude >= 0x7C00, normal | 0x7F800000, normal)
    subnormal = (magnitude.cast("sitofp", F32) * 2.0**-24).bits_as(I32)
    return (select(magnitude < 0x400, subnormal, normal) | ((bits & 0x8000) << 16)).bits_as(F32)


def _encode_float16(value: Reg) -> Reg:
    if target.CONVERTS_FLOAT16:
        return value.cast("fptrunc", ir.HalfType()).bits_as(I16)
    bits = value.bits_as(I32)
    magnitude = bits & 0x7FFFFFFF
    normal = (magnitude - (112 << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13
    # Floats from 0.5 to 1 are 2^-24 apart, as subnormal halves are, so this sum rounds for us.
    subnormal = (magnitude.bits_as(F32) + 0.5).bits_as(I32) - 0x3F000000
    finite = select(magnitude < (113 << 23), subnormal, normal)
    result = select(value.is_nan(), 0x7E00, select(magnitude >= (143 << 23), 0x7C00, finite))
    return (result | ((bits >> 16) & 0x8000)).cast("trunc", I16)
