"""Copies within one device, with any change of dtype."""

from __future__ import annotations

from . import dtype as dtypes
from . import packing
from .dtype import PACKED, check_convertible, compute_type
from .formula import IDENTITY, absolute, operands
from .value import Value

REAL, IMAG = operands(2)


def emit_copy(out: Value, source: Value) -> None:
    """Convert `source` into `out`, which has its shape. Equal dtypes keep their bits."""
    check_convertible(source.dtype, out.dtype)
    if 0 in out.shape:
        return
    if out.dtype is not source.dtype and (out.dtype.is_complex or source.dtype.is_complex):
        _copy_complex(out, source)
    elif out.dtype in PACKED or source.dtype in PACKED:
        _copy_packed(out, source)
    else:
        out, source = as_bits_if_alike(out, source)
        out.program.map(out, IDENTITY, source, compute=compute_type(source.dtype))


def _copy_complex(out: Value, source: Value) -> None:
    if out.dtype is dtypes.bool_:
        real, imag = source.parts()
        out.program.map(out, absolute(REAL) + absolute(IMAG), real, imag, compute=real.dtype)
    elif source.dtype.is_complex:
        emit_copy(_interleaved_parts(out), _interleaved_parts(source))
    else:
        real, imag = out.parts()
        emit_copy(real, source)
        out.program.map(imag.as_bits(), IDENTITY, 0, compute=dtypes.int64)


def _interleaved_parts(x: Value) -> Value:
    real, _ = x.parts()
    return real.restride((*real.shape, 2), (*real.strides, 1))


def _copy_packed(out: Value, source: Value) -> None:
    if out.dtype in PACKED:
        packing.clear_if_blank(out)
    if out.dtype is source.dtype:
        packing.copy_packed(out, source)
    elif out.dtype not in PACKED:
        packing.decode(out, source)
    elif source.dtype not in PACKED:
        packing.encode(out, source)
    else:
        packing.encode(out, source.copy(dtypes.exact_holder(source.dtype)))


def as_bits_if_alike(out: Value, source: Value) -> tuple[Value, Value]:
    """Views that one integer kernel can copy, if no conversion is needed."""
    return (out.as_bits(), source.as_bits()) if out.dtype is source.dtype else (out, source)
