"""Making a QTensor of existing codes and scales."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from .._core.dtype import DType, as_dtype, float32, int8, int16, uint16
from .._core.layout import Shape, check_shape
from .._core.schemes import AFFINE_ENCODINGS, NAMED_SCHEMES, SCHEMES, Format, named_format
from .._core.tensor import Tensor
from ._dispatch import Op
from ._exchange import as_tensor
from ._factories import empty
from ._options import any_of, as_axis, as_choice, as_int, as_ints, as_option
from ._sources import is_array

# What bare codes may be. A QTensor has no scheme for those of 16 bits.
BARE_CODES = (*AFFINE_ENCODINGS, int16, uint16)
DEQUANTIZE = Op("dequantize", "_quantized_parts.dequantize")
_PARTS = Op("QTensor", "_quantized_parts.parts")


def assemble(
    codes: Any, scheme: Any, shape: Any, scales: Any, zero_points: Any, axis: Any, block_size: Any
) -> tuple[Format, Sequence[Tensor]]:
    """Check the arguments of `QTensor`, and view the tensors among them as its parts."""
    scheme = as_choice("scheme", scheme, SCHEMES)
    sizes = as_ints("shape", as_option("shape", shape))
    check_shape(sizes, float32)
    if codes is None:
        if math.prod(sizes) or scales is not None:
            raise TypeError(f"codes must be a tensor unless the QTensor is empty; shape is {sizes}")
        codes, scales = _empty_parts(scheme, sizes, as_row_axis(axis))
    codes = as_tensor(codes, "codes")
    scales, zero_points = as_factor("scales", scales), as_factor("zero_points", zero_points)
    if scheme in NAMED_SCHEMES:
        format = named_format(scheme, sizes, as_row_axis(axis))
        _check_fixed(format, zero_points, block_size)
    elif scales is None:
        raise ValueError(f"scheme {scheme!r} needs scales")
    else:
        options = (-1 if axis is None else axis, 0 if block_size is None else block_size)
        format = affine_format(scheme, sizes, shape_of(scales), "axis", *options)
    if (scales is None) != (format.scales_shape is None):
        problem = "needs scales" if scales is None else "keeps its scales among the codes"
        raise ValueError(f"scheme {scheme!r} {problem}")
    return format, _PARTS.call(codes, scales, zero_points, *format)


def as_factor(name: str, value: Any) -> Any:
    """A scale or a zero point as a Tensor, unless it is a number or None."""
    return as_tensor(value, name) if is_array(value) and not np.isscalar(value) else value


def as_row_axis(axis: Any) -> int | None:
    return None if axis is None else as_int("axis", as_option("axis", axis))


def shape_of(factor: object) -> Shape:
    return tuple(getattr(factor, "shape", ()))


def code_type(
    given: DType | None,
    zero_point: object,
    name: str,
    allowed: Collection[DType] = AFFINE_ENCODINGS,
) -> DType:
    """The dtype that was given as `name`, or else the zero point's, or else int8."""
    if given is None:
        given, name = getattr(zero_point, "dtype", int8), f"without {name}, zero_point"
    dtype = as_dtype(given, name)
    if dtype not in allowed:
        raise TypeError(f"{name} must be {any_of(allowed)}; got {dtype}")
    return dtype


def affine_format(
    scheme: str, shape: Shape, scale_shape: Shape, axis_name: str, axis: Any, block_size: Any
) -> Format:
    block_size = as_int("block_size", as_option("block_size", block_size))
    axis = as_int(axis_name, as_option(axis_name, axis))
    if block_size < 0:
        raise ValueError(f"block_size must be zero or positive; got {block_size}")
    if math.prod(scale_shape) == 1:
        return Format(scheme, shape, None, 0)
    return Format(scheme, shape, as_axis(axis_name, axis, len(shape)), block_size)


def _check_fixed(format: Format, zero_points: Tensor | None, block_size: Any) -> None:
    if zero_points is not None:
        raise ValueError(f"scheme {format.scheme!r} has no zero points; the affine_* schemes have")
    if block_size not in (None, format.block_size):
        raise ValueError(
            f"scheme {format.scheme!r} has blocks of {format.block_size}; "
            f"got block_size={block_size!r}"
        )


def _empty_parts(scheme: str, shape: Shape, axis: int | None) -> tuple[Tensor, Tensor | None]:
    format = named_format(as_choice("scheme", scheme, NAMED_SCHEMES), shape, axis)
    codes, scales_shape = empty(format.codes_shape, dtype=format.codes_dtype), format.scales_shape
    return codes, None if scales_shape is None else empty(scales_shape, dtype=float32)
