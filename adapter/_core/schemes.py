"""The quantization schemes by name, and the shapes of the tensors that hold each."""

from __future__ import annotations

import math
from typing import NamedTuple

from . import dtype as dtypes
from .dtype import DType, uint8
from .layout import Shape, ceil_div
from .quantized import BLOCKS, Encoding


class Scheme(NamedTuple):
    encoding: Encoding
    # The values that share a scale along the last axis. 0 is a whole row; None, the user's choice.
    block_size: int | None


# The code types of `quantize`.
AFFINE_ENCODINGS = {
    dtypes.int8: Encoding.INT8,
    dtypes.uint8: Encoding.UINT8,
    dtypes.int4: Encoding.INT4,
    dtypes.uint4: Encoding.UINT4,
    dtypes.float8_e4m3fn: Encoding.FP8_E4M3,
    dtypes.float8_e5m2: Encoding.FP8_E5M2,
}
CODE_DTYPES = {encoding: dtype for dtype, encoding in AFFINE_ENCODINGS.items()}
# Files hold these names, so the meaning of each is fixed.
NAMED_SCHEMES = {
    "int8": Scheme(Encoding.INT8, 0),
    "int4": Scheme(Encoding.OFFSET_INT4, 128),
    **{f"int4_g{size}": Scheme(Encoding.OFFSET_INT4, size) for size in (32, 64, 128)},
    "fp8_e4m3": Scheme(Encoding.FP8_E4M3, 0),
    "fp8_e5m2": Scheme(Encoding.FP8_E5M2, 0),
    "nf4": Scheme(Encoding.NF4, 64),
    **{encoding.value: Scheme(encoding, block.values) for encoding, block in BLOCKS.items()},
}
SCHEMES = NAMED_SCHEMES | {
    f"affine_{dtype}": Scheme(encoding, None) for dtype, encoding in AFFINE_ENCODINGS.items()
}
_NIBBLES = (Encoding.INT4, Encoding.UINT4, Encoding.OFFSET_INT4, Encoding.NF4)


def row_bytes(encoding: Encoding, width: int) -> int:
    if block := BLOCKS.get(encoding):
        return width // block.values * block.nbytes
    return ceil_div(width, 2) if encoding in _NIBBLES else width


class Format(NamedTuple):
    """How a QTensor's codes and scales are read.

    Without an `axis` there is one scale. With a `block_size` of 0 there is one for each index
    along the axis, and otherwise one for each run of that many values along it.

    A named scheme's axis is the last, or else it is 1 and the format `is_flattened`: a row then
    runs over all axes but the first, as the filters of a convolution do.
    """

    scheme: str
    shape: Shape
    axis: int | None
    block_size: int

    def __str__(self) -> str:
        scheme, shape, axis, block_size = self
        text = f"{scheme!r}, shape={shape}"
        if self.is_flattened:
            return f"{text}, axis={axis}"
        has_choices = self.is_affine and axis is not None
        return f"{text}, axis={axis}, block_size={block_size}" if has_choices else text

    @property
    def encoding(self) -> Encoding:
        return SCHEMES[self.scheme].encoding

    @property
    def is_affine(self) -> bool:
        return self.scheme not in NAMED_SCHEMES

    @property
    def is_flattened(self) -> bool:
        return self.axis == 1 and len(self.shape) > 2 and not self.is_affine

    @property
    def rows_shape(self) -> Shape:
        """The shape whose last axis is an encoded row."""
        return (self.shape[0], math.prod(self.shape[1:])) if self.is_flattened else self.shape

    @property
    def width(self) -> int:
        return self.rows_shape[-1] if self.shape else 1

    @property
    def codes_dtype(self) -> DType:
        return uint8 if self.encoding in _NIBBLES else CODE_DTYPES.get(self.encoding, uint8)

    @property
    def codes_shape(self) -> Shape:
        return (*self.rows_shape[:-1], row_bytes(self.encoding, self.width)) if self.shape else ()

    @property
    def scales_shape(self) -> Shape | None:
        shape, axis = self.rows_shape, self.axis
        if self.encoding in BLOCKS:
            return None
        if axis is None:
            return ()
        if not self.block_size:
            return (shape[axis],)
        return (*shape[:axis], ceil_div(shape[axis], self.block_size), *shape[axis + 1 :])


def named_format(scheme: str, shape: Shape, axis: int | None = -1) -> Format:
    """Without an `axis`, rows are the last axis unless its length is no multiple of the blocks."""
    if not shape:
        raise ValueError(f"scheme {scheme!r} encodes rows, but the shape is ()")
    last, fixed_size = len(shape) - 1, NAMED_SCHEMES[scheme].block_size
    if axis is None:
        axis = 1 if last > 1 and shape[-1] % (fixed_size or 1) else last
    start = axis + len(shape) * (axis < 0)
    if start not in (last, min(1, last)):
        raise ValueError(
            f"scheme {scheme!r} cannot have axis {axis} for shape {shape}: its rows are the last "
            "axis, or with axis=1 all axes after the first"
        )
    width = math.prod(shape[start:])
    block_size = fixed_size or max(width, 1)
    if width % block_size:
        row = "a last axis that is" if start == last else "the axes after the first to make up"
        raise ValueError(
            f"scheme {scheme!r} needs {row} a multiple of {block_size}; got shape {shape}"
        )
    return Format(scheme, shape, start, block_size)
