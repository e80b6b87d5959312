"""Lowerings for quantized weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._core.arguments import Argument, Constant
from ..._core.dtype import bfloat16
from ..._core.layout import ceil_div, round_up
from ..._core.quantized import Dequantize, Projection, Quantized, QuantizedMatmul
from ..._core.value import Value
from ..._kernels.cpu import quantized_matmul as kernels
from ..._kernels.cpu.dequantize import PIECE, dequantize
from ..._kernels.cpu.encodings import FORMATS, STEP
from ..._kernels.cpu.entry import Kernel
from ..._kernels.cpu.matmul import LEFT_STRIDE, MAX_COLUMNS
from ..._kernels.cpu.quantized_rows import Reach
from ..._kernels.cpu.target import MULTIPLIES_PAIRS, TILE_ROWS, WIDE
from ..rows import Rows
from .launch import launch, scratch_for, thread_count
from .matmul import BLOCK_COLUMNS, BLOCK_ROWS, block_size

# More rows than these are faster in tiles.
_FEW_ROWS, _MOST_SMALL_INTEGER_ROWS = 8, 96


def quantized_argument(weight: Quantized) -> Argument:
    """What a kernel makes a `QuantizedArray` of."""
    return [
        Constant(weight.encoding),
        Constant(_reach(weight)),
        weight.width,
        weight.codes.shape[-1],
        weight.values_per_scale,
        (weight.values_per_scale - 1).bit_length(),
        weight.codes,
        weight.scales and weight.scales.unsqueeze(-1),
        weight.zero_points and weight.zero_points.unsqueeze(-1),
    ]


def _reach(weight: Quantized) -> Reach:
    count = weight.values_per_scale
    if weight.scales and count >= weight.width:
        return Reach.ROW
    if not weight.scales or (count >= STEP and count.bit_count() == 1):
        return Reach.STEPS
    return Reach.HALF_STEP if count == STEP // 2 else Reach.ANY


def lower_dequantize(work: Dequantize) -> None:
    out, source = work
    parts = {name: getattr(source, name) for name in ("codes", "scales", "zero_points")}
    batch, height = Rows([out, *parts.values()], inner=2), out.shape[-2]
    matrices = source._replace(**{name: batch(part) for name, part in parts.items()})
    arguments: list[Argument] = [batch.extents, height, batch(out)]
    arguments += [quantized_argument(matrices), source.rows_per_scale]
    items = batch.count * height * ceil_div(source.width, PIECE)
    launch(out.program, dequantize, arguments, items=items, work=out.numel)


def lower_quantized_matmul(work: QuantizedMatmul) -> None:
    out, x, first, up, epilogue, int8_activations = work
    (rows, columns), weight = out.shape, first.weight
    assert isinstance(weight, Quantized)
    projections = [first] if up is None else [first, up]
    cost = len(projections) * columns * weight.width * ceil_div(rows, 4)
    workers = thread_count(cost)
    method = choose_method(weight, x, rows, int8_activations)
    row_blocks = ceil_div(rows, method.block_rows)
    block_columns = block_size(columns, method.max_columns, WIDE, row_blocks, workers)
    items = row_blocks * ceil_div(columns, block_columns)
    workers = min(workers, items)
    arguments: list[Argument] = [
        [rows, columns],
        out,
        x,
        [projection_argument(projection) for projection in projections],
        Constant(epilogue),
        [method.block_rows, block_columns],
        scratch_for(out.program, workers, method.scratch_floats),
        *method.options,
    ]
    launch(out.program, method.kernel, arguments, items=items, work=cost, max_threads=workers)


def projection_argument(projection: Projection) -> Argument:
    assert isinstance(projection.weight, Quantized)
    return [quantized_argument(projection.weight), projection.bias]


class Method(NamedTuple):
    """A product kernel, the blocks that it takes, and its last arguments."""

    kernel: Kernel
    block_rows: int
    max_columns: int
    scratch_floats: int
    options: list[Argument]


def takes_pairs(weight: Value | Quantized, x: Value) -> bool:
    """Whether tiles multiply these two terms at a time."""
    if not isinstance(weight, Quantized):
        return MULTIPLIES_PAIRS and x.dtype is weight.dtype is bfloat16
    facts = weight.encoding, _reach(weight), bool(weight.zero_points)
    return MULTIPLIES_PAIRS and x.dtype is bfloat16 and kernels.pairs_with_bfloat16(*facts)


def choose_method(weight: Quantized, x: Value, rows: int, int8_activations: bool) -> Method:
    """How to multiply that many rows. The method is right for any other number, too."""
    numbers = FORMATS[weight.encoding].numbers
    in_int8 = int8_activations and bool(numbers.integers) and _reach(weight) is not Reach.ANY
    beats_tiles = in_int8 and numbers.offset is not None and not takes_pairs(weight, x)
    if rows > (_MOST_SMALL_INTEGER_ROWS if beats_tiles else _FEW_ROWS):
        height = block_size(rows, BLOCK_ROWS, TILE_ROWS, 1, 1)
        floats = height * (LEFT_STRIDE + 2 * BLOCK_COLUMNS + kernels.PADDING)
        return Method(kernels.quantized_tiles, height, BLOCK_COLUMNS, floats, [])
    at_once = ceil_div(rows, ceil_div(rows, 4)) if rows <= _FEW_ROWS else 4
    height = block_size(rows, kernels.DOT_ROWS, at_once, 1, 1)
    floats = height * (round_up(weight.width, STEP) + kernels.PADDING)
    options: list[Argument] = [Constant(at_once), Constant(in_int8)]
    return Method(kernels.quantized_dots, height, MAX_COLUMNS, floats, options)


LOWERINGS: dict[type, Callable[[Any], None]] = {
    Dequantize: lower_dequantize,
    QuantizedMatmul: lower_quantized_matmul,
}
