"""Lowerings for quantized weights."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

from ..._core.arguments import Argument, Constant, Extents
from ..._core.dtype import bfloat16, float32
from ..._core.formula import IDENTITY
from ..._core.layout import ceil_div, round_up
from ..._core.primitives import Matmul
from ..._core.quantized import Dequantize, Projection, Quantized, QuantizedMatmul
from ..._core.quantized_views import narrow
from ..._core.value import Value
from ..rows import Rows
from .gemm import is_addressable
from .launch import launch
from .quantized_tiles import can_tile, choose_tiling, keeps_float32
from .weights import WEIGHT_PACK, aligned_rows, padded_rows, weights_argument, weights_type

_THREADS = 256
_PACKS = 4
_FEW_ROWS, _TILED_ROWS = 16, 64
_PANEL_BYTES, _PANEL_STEP = 16 << 20, 128


def lower_dequantize(work: Dequantize) -> None:
    out, source = work
    matrices = Rows([out, source.codes, source.scales, source.zero_points], inner=2)
    source = source._replace(
        codes=matrices(source.codes),
        scales=matrices(source.scales),
        zero_points=matrices(source.zero_points),
    )
    rows, team = out.shape[-2], ceil_div(source.width, _PACKS * WEIGHT_PACK)
    launch(
        out.program,
        "dequantize.cu",
        "dequantize",
        [
            *(Constant(_PACKS), weights_type(source)),
            *(Extents((*matrices.extents.sizes, rows)), source.width, team),
            *(matrices(out), weights_argument(source)),
        ],
        blocks=ceil_div(matrices.count * rows * team, _THREADS),
        threads=_THREADS,
        length=WEIGHT_PACK,
    )


def lower_matmul(work: QuantizedMatmul) -> None:
    rows = work.x.shape[0]
    if rows <= _TILED_ROWS and _suits_tensor_cores(work):
        _lower_to_tensor_cores(work)
    elif rows <= _FEW_ROWS:
        _lower_to_dot_products(work)
    else:
        _lower_by_panels(work)


def _projections(work: QuantizedMatmul) -> list[Projection]:
    return [work.first, work.up] if work.up else [work.first]


def _weights(work: QuantizedMatmul) -> list[Quantized]:
    return [cast(Quantized, projection.weight) for projection in _projections(work)]


def _suits_tensor_cores(work: QuantizedMatmul) -> bool:
    weights = _weights(work)
    if work.x.dtype is float32 and not keeps_float32(*weights):
        return False
    return can_tile(*weights)


def _lower_to_tensor_cores(work: QuantizedMatmul) -> None:
    x = _split_floats(work.x) if work.x.dtype is float32 else aligned_rows(work.x)
    weights, (rows, columns) = _weights(work), work.out.shape
    parts = x.shape[0] // rows
    tiling = choose_tiling(x.shape[0], *weights)
    down, across = tiling.x_rows // parts, tiling.rows // len(weights)
    launch(
        x.program,
        "quantized_matmul.cu",
        "quantized_matmul",
        [*map(Constant, (*tiling[1:], parts)), *_product_arguments(work._replace(x=x))],
        blocks=ceil_div(rows, down) * ceil_div(columns, across),
        threads=tiling.threads,
        shared_bytes=tiling.shared_bytes,
        resident_blocks=tiling.resident_blocks,
    )


def _split_floats(x: Value) -> Value:
    """Each row becomes three of bfloat16, which add up to it."""
    rows, depth = x.shape
    out = padded_rows(x, 3 * rows, depth, bfloat16).narrow(1, 0, depth)
    launch(
        x.program,
        "quantized_matmul.cu",
        "split_floats",
        [rows, depth, out, x],
        blocks=ceil_div(x.numel, _THREADS),
        threads=_THREADS,
    )
    return out


def _lower_to_dot_products(work: QuantizedMatmul) -> None:
    rows, columns = work.out.shape
    at_once = 1 if rows == 1 else 4
    arguments = _product_arguments(work)
    launch(
        work.out.program,
        "quantized_dot.cu",
        "quantized_dot",
        [Constant(at_once), *arguments],
        blocks=ceil_div(32 * ceil_div(rows, at_once) * columns, _THREADS),
        threads=_THREADS,
        length=WEIGHT_PACK,
        unaligned=[each for each in arguments if isinstance(each, Value) and each is not work.x],
    )


def _product_arguments(work: QuantizedMatmul) -> list[Argument]:
    weights = _weights(work)
    return [
        *(Constant(len(weights)), Constant(work.epilogue), weights_type(*weights)),
        *work.out.shape,
        work.x.shape[1],
        *(work.out, work.x),
        [weights_argument(each) for each in weights],
        *(bias and bias.unsqueeze(0) for bias in (work.first.bias, work.up and work.up.bias)),
    ]


def _lower_by_panels(work: QuantizedMatmul) -> None:
    x, columns = work.x, work.out.shape[1]
    panels = ceil_div(columns * x.shape[1] * x.dtype.itemsize, _PANEL_BYTES)
    step = round_up(ceil_div(columns, panels), _PANEL_STEP)
    if not is_addressable(x):  # Or each product would copy it.
        work = work._replace(x=x.copy())
    x.program.take_turns(
        functools.partial(_multiply_by_panel, work, start, min(step, columns - start))
        for start in range(0, columns, step)
    )


def _multiply_by_panel(work: QuantizedMatmul, start: int, count: int) -> None:
    """Decodes `count` rows of each weight to x's dtype, and multiplies by them."""
    x, program, out = work.x, work.out.program, work.out.narrow(1, start, count)
    panel = program.empty((count, x.shape[1]), x.dtype, name="a panel")
    products = [program.empty(out.shape, float32) for _ in range(2)] if work.up else [out]
    epilogue = IDENTITY if work.up else work.epilogue
    for product, weight, (_, bias) in zip(
        products, _weights(work), _projections(work), strict=True
    ):
        program.emit(Dequantize(panel, narrow(weight, 0, start, count)))
        addend = bias and bias.narrow(0, start, count).broadcast(out.shape)
        program.emit(Matmul(product, x, panel.swap(0, 1), addend, epilogue))
    if work.up:
        program.map(out, work.epilogue, *products, compute=float32)


LOWERINGS: dict[type, Callable[[Any], None]] = {
    Dequantize: lower_dequantize,
    QuantizedMatmul: lower_matmul,
}
