"""Lowerings for the primitives that work a row at a time."""

from __future__ import annotations

import math
from typing import Any

from ..._core.arguments import Argument, Constant, Extents
from ..._core.layout import ceil_div
from ..._core.primitives import (
    ComplexMap,
    FusedMap,
    Map,
    Position,
)
from ..._core.value import Value
from ..._kernels.cpu import elementwise
from ..._kernels.cpu.map_tiles import SIDE, map_tiles
from ..._kernels.cpu.target import LANES, WIDE
from ..rows import Elements, Rows
from .launch import launch

# Below this, tiles would save less than their kernel takes to compile.
_TILED_ELEMENTS = 1 << 14


def lower_map(work: Map) -> None:
    rows = Elements([work.out, *work.inputs])
    is_large = work.out.numel >= _TILED_ELEMENTS and Position not in map(type, work.inputs)
    if is_large and (axes := _tile_axes(rows, work)):
        _lower_in_tiles(rows, work, axes)
        return
    inputs: list[Argument] = [None if isinstance(x, Position) else rows(x) for x in work.inputs]
    launch(
        work.out.program,
        elementwise.map_elements,
        [
            rows.extents,
            rows.width,
            rows(work.out),
            inputs,
            Constant(work.formula),
            Constant(work.compute),
        ],
        items=_pieces(rows),
        work=work.out.numel * len(inputs),
        streams=[rows(work.out)],
    )


def _tile_axes(rows: Rows, work: Map) -> tuple[int, int] | None:
    """The axes down and across the tiles, if a row at a time would be slow."""
    shape, last = rows(work.out).shape, len(rows.extents.sizes)
    if rows.width < WIDE:  # Such rows fill no vector, so vectors run along another axis.
        across = next((axis for axis in reversed(range(last)) if shape[axis] >= WIDE), None)
        return None if across is None else (last, across)
    for x in map(rows, work.inputs):
        if isinstance(x, Value) and abs(x.strides[last]) >= LANES:
            for axis in range(last):
                if x.strides[axis] == 1 and shape[axis] >= LANES:
                    return axis, last
    return None


def _lower_in_tiles(rows: Rows, work: Map, axes: tuple[int, int]) -> None:
    order = [*(axis for axis in range(rows(work.out).ndim) if axis not in axes), *axes]
    out = rows(work.out).permute(order)
    *outer, height, width = out.shape
    inputs: list[Any] = [rows(x).permute(order) if isinstance(x, Value) else x for x in work.inputs]
    turned: list[Argument] = [
        x.swap(-1, -2) if isinstance(x, Value) and _has_dense_columns(x) else None for x in inputs
    ]
    sizes: list[Argument] = [Extents(tuple(outer)), height, width]
    launch(
        out.program,
        map_tiles,
        [*sizes, out, inputs, turned, Constant(work.formula), Constant(work.compute)],
        items=math.prod(outer) * ceil_div(height, SIDE) * ceil_div(width, SIDE),
        work=2 * out.numel * len(inputs),
    )


def _has_dense_columns(x: Value) -> bool:
    return x.strides[-2] == 1 and x.shape[-2] >= LANES and abs(x.strides[-1]) > 1


def lower_complex_map(work: ComplexMap) -> None:
    real, _ = work.out.parts()
    rows = Elements([real, *work.inputs])
    out = rows(real)
    if out.strides[-1] != 2 or rows.width < LANES:
        work.lower_generically()
        return
    pairs = out.restride((*out.shape[:-1], 2 * rows.width), (*out.strides[:-1], 1))
    inputs: list[Any] = [*map(rows, work.inputs)]
    formulas: list[Argument] = [*map(Constant, work.formulas)]
    launch(
        out.program,
        elementwise.map_complex,
        [rows.extents, rows.width, pairs, inputs, formulas, Constant(work.compute)],
        items=_pieces(rows),
        work=2 * out.numel * len(inputs),
    )


def lower_fused_map(work: FusedMap) -> None:
    rows = Elements([work.out, *work.inputs])
    launch(
        work.out.program,
        elementwise.map_chain,
        [rows.extents, rows.width, rows(work.out), [*map(rows, work.inputs)], Constant(work.chain)],
        items=_pieces(rows),
        work=work.out.numel * (len(work.inputs) + len(work.chain)),
        streams=[rows(work.out)],
    )


def _pieces(rows: Rows) -> int:
    return rows.count * ceil_div(rows.width, elementwise.PIECE)
