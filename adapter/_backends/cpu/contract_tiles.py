"""Plans the blocks of a contraction that runs as a matrix product."""

from __future__ import annotations

import math

from ..._core import dtype as dtypes
from ..._core.arguments import Argument
from ..._core.layout import ceil_div, round_up
from ..._core.primitives import Contract
from ..._kernels.cpu import contract_tiles as kernels
from ..._kernels.cpu.contract_tiles import ROWS
from ..._kernels.cpu.modes import VECTOR_BYTES, lanes_for
from ..contractions import Modes
from .launch import launch, scratch_for, thread_count
from .matmul import block_size
from .modes import Product, extent, in_parts, ordered_by, run_length

# Half of the smallest common L2 cache.
_PACKED_BYTES = 256 << 10
_DEPTH = kernels.MAX_DEPTH
# A result with fewer elements than this gives threads too little to share, so the sum is cut up.
_FEW_RESULTS = 1 << 14
_MAX_PARTS = 64
# Blocks whose sums are added one by one.
_BLOCKS_PER_PART = 256


def _arranged(product: Product) -> Product:
    """With each group in the order that gives the longest runs where they matter most."""
    batch, left, right, summed = product.modes
    if len(summed) > 1:
        by_a, by_b = ordered_by(summed, "a"), ordered_by(summed, "b")
        wanted_by_a = by_a[-1].a == 1 and (by_b[-1].b != 1 or extent(left) >= extent(right))
        summed = by_b if by_b[-1].b == 1 and not wanted_by_a else by_a
    if len(left) > 1:
        left = ordered_by(left, "a")
    if len(right) > 1 and (right[-1].out != 1 or extent(summed) > 4 * extent(left)):
        right = ordered_by(right, "b")
    return product._replace(modes=Modes(batch, left, right, summed))


def cycles(product: Product) -> float:
    """A rough time, if the rows of a tile come from `a`."""
    product = _arranged(product)
    batch, left, right, summed = product.modes
    lanes = lanes_for(product.a.dtype)
    rows, columns = round_up(extent(left), ROWS), round_up(extent(right), 2 * lanes)
    depth = extent(summed)

    def moving(*runs: int) -> float:
        """For an element: whole runs move as vectors, and the rest one by one."""
        return 2 / lanes + min(lanes / max(runs), 1)

    writing = rows * columns * moving(run_length(right, "out"))
    packing = columns * moving(run_length(right, "b"), run_length(summed, "b"))
    packing *= ceil_div(rows, kernels.MAX_ROWS)
    if _packs_a(product):
        repeats = ceil_div(columns * _DEPTH * VECTOR_BYTES, _PACKED_BYTES * lanes)
        packing += rows * repeats * moving(run_length(left, "a"), run_length(summed, "a"))
    multiplying = rows * columns / (2 * lanes)
    return extent(batch) * (100 + writing + depth * multiplying + round_up(depth, lanes) * packing)


def _packs_a(product: Product) -> bool:
    """A tile can read its rows where they lie, unless they would crowd the cache."""
    a, summed = product.a, product.modes.summed
    if a.dtype is not dtypes.compute_type(a.dtype):
        return True
    if run_length(summed, "a") * a.dtype.itemsize >= 32:
        return False
    reach = sum([abs(mode.a) * (mode.size - 1) for mode in summed]) * a.dtype.itemsize
    return extent(summed) > 8 and reach > 16 << 10


def _fetching_panels(product: Product) -> int:
    """How many tiles of a row it takes to prefetch the next rows of `a`, if that is wise."""
    _, left, _, summed = product.modes
    if not left:
        return 0
    # Lines that are whole pages apart share a cache set, and would evict those in use.
    apart = max(abs(group[-1].a) for group in (left, summed or left)) * product.a.dtype.itemsize
    if apart % 4096 == 0:
        return 0
    return 2 if run_length(summed, "a") > 1 else 4


def lower(work: Contract, swaps: bool) -> None:
    """The rows of a tile come from `b` if `swaps`, and else from `a`."""
    out = work.out
    depth = math.prod(work.a.shape[out.ndim :])
    # Parts depend on the shape alone, and so the result does not depend on the threads.
    parts = ceil_div(depth, _BLOCKS_PER_PART * _DEPTH)
    if out.numel < _FEW_RESULTS:
        parts = max(parts, min(depth // (4 * _DEPTH), _MAX_PARTS))
    part_depth = ceil_div(depth, parts)
    with in_parts(work, ceil_div(depth, part_depth)) as product:
        _launch(_arranged(product.swapped() if swaps else product), part_depth)


def _launch(product: Product, part_depth: int) -> None:
    program, dtype = product.out.program, product.a.dtype
    sizes = batches, rows, columns, depth = [extent(group) for group in product.modes]
    lanes, parts = lanes_for(dtype), ceil_div(depth, part_depth)
    work = batches * round_up(rows, ROWS) * round_up(columns, 2 * lanes) * depth // lanes
    workers = thread_count(work)

    block_depth = ceil_div(part_depth, ceil_div(part_depth, _DEPTH))
    if block_depth < part_depth:
        block_depth = round_up(block_depth, 16)
    strip = kernels.strip_bytes(block_depth)
    widest = min(
        _PACKED_BYTES // (block_depth * VECTOR_BYTES) // 2 * 2 * lanes, kernels.MAX_COLUMNS
    )
    repeats = batches * parts
    if rows >= columns:
        block_columns = block_size(columns, widest, 2 * lanes, 1, 1)
        repeats *= ceil_div(columns, block_columns)
        block_rows = block_size(rows, kernels.MAX_ROWS, ROWS, repeats, workers)
        items = repeats * ceil_div(rows, block_rows)
    else:
        block_rows = block_size(rows, kernels.MAX_ROWS, ROWS, 1, 1)
        repeats *= ceil_div(rows, block_rows)
        block_columns = block_size(columns, widest, 2 * lanes, repeats, workers)
        items = repeats * ceil_div(columns, block_columns)
    workers = min(workers, items)

    packs_a, strips = _packs_a(product), block_columns // lanes
    a_strips = ceil_div(min(block_rows, kernels.PACKED_ROWS), kernels.rows_per_strip(dtype))
    a_place = strips * strip
    sums_place = a_place + packs_a * a_strips * strip
    end = sums_place + (block_depth < part_depth) * block_rows * strips * VECTOR_BYTES
    arguments: list[Argument] = [
        *product.rows(),
        [*sizes],
        [block_rows, block_columns, block_depth],
        [parts, part_depth, batches * rows * columns * product.out.dtype.itemsize],
        scratch_for(program, workers, end // 4),
        [strip, a_place, sums_place],
        int(packs_a),
        _fetching_panels(product),
    ]
    tables = [product.table(group) for group in product.modes]
    kernel = kernels.contract_tiles
    launch(program, kernel, arguments, items=items, work=work, max_threads=workers, tables=tables)
