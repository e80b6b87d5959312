"""Passes Quantized matrices to a kernel, where `weights.cuh` reads them like an Array of floats.

The kernel takes `weights_type` as a template argument, and `weights_argument` as a parameter of
that type. Its rows give packs whose length is a multiple of WEIGHT_PACK.
"""

from __future__ import annotations

from ..._core.arguments import Access, Argument, Constant
from ..._core.dtype import DType
from ..._core.layout import alignment_of, round_up
from ..._core.quantized import BLOCKS, Quantized
from ..._core.value import Value
from .launch import PACK_BYTES, access

WEIGHT_PACK = 8
_WHOLE_ROW = 1 << 62


def weights_type(*weights: Quantized) -> Constant:
    """One type that serves all of these, which have one encoding and one shape."""
    first = weights[0]
    is_regular = first.width % WEIGHT_PACK == 0 and min(map(regular_group, weights)) >= WEIGHT_PACK
    has_zero_points = any(each.zero_points for each in weights)
    facts = f"{first.codes.ndim - 1}, {block_alignment(*weights)}, {is_regular}, {has_zero_points}"
    return Constant(f"Quantized<encoding::{first.encoding.name}, {facts.lower()}>")


def weights_argument(weights: Quantized) -> Argument:
    return [
        *(weights.codes, weights.scales, weights.zero_points),
        *(weights.values_per_scale, regular_group(weights).bit_length() - 1),
        weights.rows_per_scale,
    ]


def regular_group(weights: Quantized) -> int:
    """A power of two of values that each outside scale can be taken to serve, or else 0."""
    size = weights.values_per_scale
    if weights.rows_per_scale > 1:
        return 0
    if weights.scales is None or size >= weights.width:
        return _WHOLE_ROW
    return 0 if size & (size - 1) else size


def block_alignment(*weights: Quantized) -> int:
    """16, 2 or 1. The steps between are too rare to be worth their kernels."""
    block = BLOCKS.get(weights[0].encoding)
    rows = min(each.codes.row_alignment for each in weights)
    alignment = alignment_of(block.nbytes if block else 0, rows)
    return PACK_BYTES if alignment >= PACK_BYTES else min(alignment, 2)


def padded_rows(beside: Value, rows: int, columns: int, dtype: DType) -> Value:
    """Room for rows of activations, widened to whole packs."""
    return beside.program.empty((rows, round_up(columns, WEIGHT_PACK)), dtype, name=beside.name)


def aligned_rows(x: Value) -> Value:
    """x, or else a copy, in rows that a kernel can fetch 16 bytes at a time."""
    if access(x, WEIGHT_PACK) is not Access.DENSE:
        return x
    rows, columns = x.shape
    aligned = padded_rows(x, rows, columns, x.dtype).narrow(1, 0, columns)
    x.program.copy(aligned, x)
    return aligned
