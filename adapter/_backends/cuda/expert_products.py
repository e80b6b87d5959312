"""Picks and launches the kernel for an expert's products. A pair is a token with one choice."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from ..._core.arguments import Argument, Constant
from ..._core.dtype import DType, float32, int32
from ..._core.experts import Experts
from ..._core.formula import Formula
from ..._core.layout import ceil_div, round_up
from ..._core.quantized import Projection, Quantized
from ..._core.value import Value
from .launch import access, launch
from .quantized_tiles import can_tile, choose_tiling
from .runtime import runtime_of
from .weights import WEIGHT_PACK, aligned_rows, padded_rows, weights_argument, weights_type

PACK = WEIGHT_PACK
_MAX_PAIRS = 2**31 - 1
# The kernels have the same two numbers.
_ROW_BYTES, _TILES_TOGETHER = 128, 8
_DOT_THREADS, _DOT_SPAN = 128, 2
# Up to so many pairs for each expert, a sort saves less than it costs.
_UNSORTED_PAIRS = 0.5
# Nor does it pay for a handful of pairs whose experts are small.
_HANDFUL, _SMALL_MATRIX = 32, 1 << 16
# Beyond so many for each expert, it pays to decode weights into tiles and to keep 16-bit results.
_FEW_PAIRS = 32
# Experts are shallow, so a block's warps share out rows and not the depth.
_CODE_ROWS, _CODE_SHARED_BYTES = 64, 54 << 10


class Tiling(NamedTuple):
    """A block multiplies `pairs` by twice `span` weight rows. Hopper's has no `warps_down`."""

    pairs: int
    span: int
    threads: int
    stages: int
    resident_blocks: int
    warps_down: int = 0


_SHORT = Tiling(32, 32, 128, stages=6, resident_blocks=3, warps_down=1)
_TALL = Tiling(128, 64, 128, stages=3, resident_blocks=2, warps_down=2)
_TALL_FLOAT = Tiling(64, 32, 128, stages=3, resident_blocks=2, warps_down=2)
_HOPPER = Tiling(128, 128, 256, stages=4, resident_blocks=1)


class Product(NamedTuple):
    """Row p of its result comes from row p // `pairs_per_row` of x, times `scales[0, p]`."""

    x: Value
    pairs_per_row: int
    first: Projection
    up: Projection | None
    activation: Formula
    scales: Value | None
    dtype: DType


class Shares(NamedTuple):
    """How blocks find their pairs: `number` shares of up to `size`, by `find_share(*arguments)`."""

    size: int
    number: int
    arguments: list[int | Value]


class Multiplier(NamedTuple):
    """`run` writes no row whose id is no expert's. The dtypes suit its two results."""

    run: Callable[[Product], Value]
    hidden: DType
    results: DType


def multiplier_for(work: Experts, ids: Value) -> Multiplier:
    """For `ids` of shape `[1, pairs]`, which it sorts if need be."""
    dtype, pairs, experts = work.x.dtype, ids.numel, work.down.weight.shape[0]
    if pairs > _MAX_PAIRS:
        raise ValueError(f"a GPU takes at most {_MAX_PAIRS} tokens times choices; got {pairs}")
    matrices = _matrices(work.first, work.up, work.down)
    are_few = pairs <= _FEW_PAIRS * experts
    unsorted = None if _pays_to_sort(work) else Shares(1, pairs, [pairs, experts, ids])
    has_codes = all(isinstance(each, Quantized) and can_tile(each) for each in matrices)
    if are_few and has_codes and dtype is not float32:
        shares = unsorted or _sort(ids, experts, 8 if pairs <= 4 * experts else 16)
        return Multiplier(functools.partial(_by_codes, shares), dtype, float32)
    if unsorted and all(isinstance(each, Quantized) or each.has_dense_rows for each in matrices):
        return Multiplier(functools.partial(_by_dots, unsorted), float32, float32)
    tiling = _tiling_for(work.x, pairs / experts)
    run = functools.partial(_by_tiles, tiling, _sort(ids, experts, tiling.pairs))
    return Multiplier(run, dtype, float32 if are_few else dtype)


def _matrices(*projections: Projection | None) -> list[Value | Quantized]:
    return [each.weight for each in projections if each]


def _pays_to_sort(work: Experts) -> bool:
    pairs, (experts, rows, depth) = work.ids.numel, work.down.weight.shape
    return pairs > max(_UNSORTED_PAIRS * experts, _HANDFUL if rows * depth <= _SMALL_MATRIX else 0)


def _tiling_for(x: Value, pairs_of_an_expert: float) -> Tiling:
    if pairs_of_an_expert <= 0.75 * _SHORT.pairs:
        return _SHORT
    if x.dtype is float32:
        return _TALL_FLOAT
    return _HOPPER if runtime_of(x).gpu.capability == (9, 0) else _TALL


def _sort(ids: Value, experts: int, size: int) -> Shares:
    program, pairs = ids.program, ids.numel
    tile_count = pairs // size + experts
    order, tiles = program.empty((1, pairs), int32), program.empty((tile_count, 3), int32)
    launch(
        program,
        "expert_pairs.cu",
        "sort_pairs",
        [pairs, experts, size, tile_count, order, tiles, ids],
        blocks=experts,
        threads=128 if pairs <= 2048 else 1024,
    )
    return Shares(size, round_up(tile_count, _TILES_TOGETHER), [tile_count, order, tiles])


def _by_dots(shares: Shares, product: Product) -> Value:
    rows = 2 * _DOT_SPAN * _DOT_THREADS // 32
    block = _Block("expert_dots", [_DOT_SPAN], _DOT_THREADS, rows, 0, 2)
    return _multiply(block, shares, product)


def _by_tiles(tiling: Tiling, shares: Shares, product: Product) -> Value:
    pairs, span, threads, stages, resident_blocks, warps_down = tiling
    name = "expert_tiles" if warps_down else "expert_tiles_hopper"
    shape = [pairs, span, warps_down] if warps_down else []
    shared_bytes = stages * (pairs + 2 * span) * _ROW_BYTES
    constants: list[int | DType] = [*shape, stages, product.x.dtype]
    block = _Block(name, constants, threads, 2 * span, shared_bytes, resident_blocks)
    return _multiply(block, shares, product._replace(x=aligned_rows(product.x)))


def _by_codes(shares: Shares, product: Product) -> Value:
    weights = cast(list[Quantized], _matrices(product.first, product.up))
    tiling = choose_tiling(shares.size, *weights)
    tiling = tiling._replace(rows=_CODE_ROWS, shared_bytes=_CODE_SHARED_BYTES)
    sizes = tiling.threads, tiling.rows, tiling.shared_bytes, tiling.resident_blocks
    block = _Block("expert_codes", tiling[1:], *sizes)
    return _multiply(block, shares, product._replace(x=aligned_rows(product.x)))


class _Block(NamedTuple):
    """A kernel, whose blocks take so many weight `rows` each."""

    name: str
    constants: Sequence[int | DType]
    threads: int
    rows: int
    shared_bytes: int
    resident_blocks: int


def _multiply(block: _Block, shares: Shares, product: Product) -> Value:
    x, pairs_per_row, first, up, activation, scales, dtype = product
    matrices, (_, columns, depth) = _matrices(first, up), first.weight.shape
    out = padded_rows(x, x.shape[0] * pairs_per_row, columns, dtype)
    # These are read an element at a time. Their alignment would only multiply the kernels.
    singles = [first.bias, up and up.bias, scales, *shares.arguments]
    launch(
        x.program,
        f"{block.name}.cu",
        block.name,
        [
            *map(Constant, (*block.constants, activation)),
            *(*_weights(matrices), pairs_per_row, columns, depth, out, x, *singles),
        ],
        blocks=shares.number * ceil_div(columns * len(matrices), block.rows),
        threads=block.threads,
        length=PACK,
        shared_bytes=block.shared_bytes,
        resident_blocks=block.resident_blocks,
        unaligned=[each for each in singles if isinstance(each, Value)],
    )
    return out.narrow(1, 0, columns)


def _weights(matrices: list[Value | Quantized]) -> list[Argument]:
    """One type for all of them, their number, and themselves."""
    count = Constant(len(matrices))
    if quantized := [each for each in matrices if isinstance(each, Quantized)]:
        return [weights_type(*quantized), count, [weights_argument(each) for each in quantized]]
    dense = cast(list[Value], matrices)
    kind, *others = {access(each, PACK) if each.has_dense_rows else None for each in dense}
    element = dense[0].dtype.name
    if others or not kind:
        return [Constant(f"AnyArray<{element}, 2>"), count, [*dense]]
    return [Constant(f"Array<{element}, 2, Access::{kind}>"), count, [*dense]]
