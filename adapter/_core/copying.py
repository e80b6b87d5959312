"""Copies within one device, with any change of dtype."""

from __future__ import annotations

from .dtype import compute_type
from .formula import IDENTITY
from .value import Value


def emit_copy(out: Value, source: Value) -> None:
    """Convert `source` into `out`, which has its shape. Equal dtypes keep their bits."""
    out, source = as_bits_if_alike(out, source)
    out.program.map(out, IDENTITY, source, compute=compute_type(source.dtype))


def as_bits_if_alike(out: Value, source: Value) -> tuple[Value, Value]:
    """Views that one integer kernel can copy, if no conversion is needed."""
    return (out.as_bits(), source.as_bits()) if out.dtype is source.dtype else (out, source)
