"""Element types and PyTorch's rules for promoting them."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np


class Kind(enum.IntEnum):
    """Families of dtypes, in the order in which they promote."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


class DType:
    """An element type, such as `adapter.float32`. There is one object for each."""

    __slots__ = ("_bits", "_dlpack_code", "_kind", "itemsize", "name")

    def __init__(self, name: str, kind: Kind, bits: int, dlpack_code: int) -> None:
        self.name = name
        self.itemsize = max(bits // 8, 1)
        self._bits = bits
        self._kind = kind
        self._dlpack_code = dlpack_code

    @property
    def is_floating_point(self) -> bool:
        return self._kind is Kind.FLOAT

    @property
    def is_complex(self) -> bool:
        return self._kind is Kind.COMPLEX

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


BY_NAME: dict[str, DType] = {}


def _define(name: str, kind: Kind, bits: int, dlpack_code: int) -> DType:
    BY_NAME[name] = DType(name, kind, bits, dlpack_code)
    return BY_NAME[name]


bool_ = _define("bool", Kind.BOOL, 8, 6)
int8 = _define("int8", Kind.INTEGER, 8, 0)
int16 = _define("int16", Kind.INTEGER, 16, 0)
int32 = _define("int32", Kind.INTEGER, 32, 0)
int64 = _define("int64", Kind.INTEGER, 64, 0)
uint8 = _define("uint8", Kind.INTEGER, 8, 1)
uint16 = _define("uint16", Kind.INTEGER, 16, 1)
uint32 = _define("uint32", Kind.INTEGER, 32, 1)
uint64 = _define("uint64", Kind.INTEGER, 64, 1)
float16 = _define("float16", Kind.FLOAT, 16, 2)
bfloat16 = _define("bfloat16", Kind.FLOAT, 16, 4)
float32 = _define("float32", Kind.FLOAT, 32, 2)
float64 = _define("float64", Kind.FLOAT, 64, 2)
complex64 = _define("complex64", Kind.COMPLEX, 64, 5)
complex128 = _define("complex128", Kind.COMPLEX, 128, 5)
float8_e4m3fn = _define("float8_e4m3fn", Kind.FLOAT, 8, 10)
float8_e5m2 = _define("float8_e5m2", Kind.FLOAT, 8, 12)
float8_e8m0fnu = _define("float8_e8m0fnu", Kind.FLOAT, 8, 14)
float4_e2m1fn = _define("float4_e2m1fn", Kind.FLOAT, 4, 17)
int4 = _define("int4", Kind.INTEGER, 4, 0)
uint4 = _define("uint4", Kind.INTEGER, 4, 1)

SIGNED = (int8, int16, int32, int64)
UNSIGNED = (uint8, uint16, uint32, uint64)
FLOAT8 = (float8_e4m3fn, float8_e5m2, float8_e8m0fnu)
# Two values to a byte, the first in the low bits. Shapes and strides count values.
PACKED = (float4_e2m1fn, int4, uint4)
# What the fused kernels and matrix products take.
MODEL_FLOATS = (float32, float16, bfloat16)
# What elementwise kernels compute on. Float8 and packed dtypes must be cast first.
ARITHMETIC = (*MODEL_FLOATS, float64, *SIGNED, *UNSIGNED, bool_)
NOT_IN_NUMPY = (bfloat16, *FLOAT8, *PACKED)
BITS_OF_SIZE = {dtype.itemsize: dtype for dtype in UNSIGNED}
OF_PYTHON_TYPE: dict[type, DType] = {bool: bool_, int: int64, float: float32, complex: complex64}


def as_dtype(value: object, argument: str = "dtype") -> DType:
    """Read a DType, its name, or the NumPy or PyTorch dtype of that name."""
    if isinstance(value, DType) and BY_NAME.get(value.name) is value:  # Not one that a caller made.
        return value
    if isinstance(value, type) and issubclass(value, np.generic):
        value = np.dtype(value)
    found = BY_NAME.get(str(value).removeprefix("torch."))
    if found is None:
        raise TypeError(f"{argument} must be one of {', '.join(BY_NAME)}; got {value!r}")
    return found


def check_convertible(source: DType, target: DType) -> None:
    if source.is_complex and not (target.is_complex or target is bool_):
        raise TypeError(
            f"cannot convert {source} to {target}, which would drop the imaginary part; "
            "take .real first"
        )


class FloatFormat(NamedTuple):
    digits: int
    highest_exponent: int

    @property
    def largest(self) -> float:
        return (2 - 2.0 ** (1 - self.digits)) * 2.0**self.highest_exponent


FLOAT_FORMATS = {
    bfloat16: FloatFormat(8, 127),
    float16: FloatFormat(11, 15),
    float32: FloatFormat(24, 127),
    float64: FloatFormat(53, 1023),
}


def compute_type(dtype: DType) -> DType:
    """The register type in which kernels hold values of `dtype`."""
    if dtype._bits < 8:
        raise TypeError(f"{dtype} is packed, and must be cast before this op")
    if dtype.is_floating_point:
        return float64 if dtype is float64 else float32
    if dtype in (int64, uint64):
        return dtype
    return int64 if dtype is uint32 else int32


def exact_holder(dtype: DType) -> DType:
    """A dtype of NumPy's that holds every value of `dtype`: itself, if NumPy has it."""
    if dtype not in NOT_IN_NUMPY:
        return dtype
    return float32 if dtype.is_floating_point else int8


def integer_range(dtype: DType) -> tuple[int, int]:
    """The smallest and the largest value of an integer dtype."""
    count = 1 << dtype._bits
    return (-count // 2, count // 2 - 1) if dtype in (*SIGNED, int4) else (0, count - 1)


def promote(first: DType, second: DType) -> DType:
    """The dtype that holds values of both."""
    if first is second:
        return first
    if {first, second} & {*FLOAT8, *PACKED}:
        raise TypeError(f"{first} and {second} are not promoted; cast one of them first")
    if {first, second} == {complex64, float64}:
        return complex128
    if first._kind is not second._kind:
        return first if first._kind > second._kind else second
    if first.is_floating_point and first.itemsize == second.itemsize:
        return float32
    if (first in UNSIGNED) == (second in UNSIGNED):
        return first if first.itemsize > second.itemsize else second
    unsigned, signed = (first, second) if first in UNSIGNED else (second, first)
    for candidate in SIGNED:
        if candidate.itemsize > unsigned.itemsize and candidate.itemsize >= signed.itemsize:
            return candidate
    raise TypeError(f"no dtype holds both {first} and {second}; cast one of them first")


def promote_ranked(operands: Iterable[tuple[int, DType]]) -> DType:
    """Promote (rank, dtype) pairs. A lower rank counts only if it is of a higher kind.

    Tensors with axes outrank 0-d tensors, which outrank Python numbers.
    """
    (rank, result), *others = sorted(operands, key=lambda operand: -operand[0])
    for other_rank, other in others:
        if other_rank == rank or other._kind > result._kind:
            rank, result = other_rank, promote(result, other)
    return result
