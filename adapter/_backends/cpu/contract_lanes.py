"""Plans a short sum whose vectors lie along one mode of the result."""

from __future__ import annotations

from ..._core.arguments import Argument, Constant
from ..._core.layout import ceil_div, round_up
from ..._core.primitives import Contract
from ..._kernels.cpu import contract_lanes as kernels
from ..._kernels.cpu.modes import lanes_for
from ..contractions import Mode
from .launch import STREAMED_BYTES, launch
from .modes import Product, extent

# An item has about this many products, so what its rows share stays in the L1 or L2 cache.
_ITEM_PRODUCTS = 1 << 15
_MIN_PIECE = 256
_PREFETCH_BYTES = 512
# With more streams than this, prefetching was slower than leaving it to the hardware.
_FEW_STREAMS = 4


def best_choice(product: Product) -> tuple[float, Mode] | None:
    """A rough number of cycles, and the mode for the vectors, if there is any."""
    batch, left, right, summed = product.modes
    depth, sharing = extent(summed), min(extent(left), extent(right))
    if depth > kernels.MAX_DEPTH:
        return None
    costs = []
    for mode in (*batch, *left, *right):
        lanes = _lanes(product, mode)
        registers = ceil_div(lanes, lanes_for(product.a.dtype))
        loads = sum([_moving(stride, lanes, registers) for stride in (mode.a, mode.b)])
        # Far-apart streams, and two factors that are both read again, come from slower caches.
        if (depth > 16 and mode.size > 64) or (mode.a and mode.b and sharing > 3):
            loads *= 3
        vector = 2 + depth * max(1 + loads, 2) + 2 * _moving(mode.out, lanes, registers)
        row = 4 + ceil_div(mode.size, lanes) * vector
        costs.append((product.out.numel / mode.size * row, mode))
    return min(costs, default=None)


def _moving(stride: int, lanes: int, registers: int) -> float:
    if stride in (0, 1):
        return registers / 2 if stride else 0.5
    # Elements that are far apart take a cache line each.
    return lanes * (0.75 if abs(stride) <= 16 else 2)


def _lanes(product: Product, mode: Mode) -> int:
    register = lanes_for(product.a.dtype)
    # A complex sum takes two registers.
    widest = register * (2 if product.a.dtype.is_complex else 4)
    is_dense = mode.out == 1 and mode.a in (0, 1) and mode.b in (0, 1)
    if is_dense and (mode.size >= 4 * widest or mode.size % widest == 0):
        return widest
    return next(lanes for lanes in (register, 4, 2) if lanes <= mode.size)


def lower(work: Contract, choice: Mode) -> None:
    product, mode = Product.of(work), choice
    if mode.a == 0 or mode.b == 1:  # Halves the number of kernels.
        product, mode = product.swapped(), Mode(mode.size, mode.out, mode.b, mode.a)
    out, (batch, left, right, summed) = product.out, product.modes
    others = [*batch, *left, *right]
    others.remove(mode)
    # Rows that read the same part of the larger factor follow one another.
    larger = "a" if extent(left) >= extent(right) else "b"
    others.sort(key=lambda other: (-abs(getattr(other, larger)), -abs(other.out)))
    depth, lanes = extent(summed), _lanes(product, mode)
    sharing = min(extent(left), extent(right))
    piece = round_up(max(_ITEM_PRODUCTS // (depth * sharing), _MIN_PIECE), 64)
    limit = max(_ITEM_PRODUCTS // (depth * min(piece, mode.size)), sharing)
    far, near, block_rows = _blocks(others, min(limit, kernels.MAX_ROWS))

    size = out.dtype.itemsize
    steps = [lanes, mode.size, *(other.out for other in others)]
    is_aligned = out.alignment >= 64 and all(step * size % 64 == 0 for step in steps)
    bypasses_cache = out.numel * size >= STREAMED_BYTES and mode.out == 1 and is_aligned
    arguments: list[Argument] = [
        *product.rows(mode),
        [extent(far), extent(near), mode.size, depth],
        [block_rows, piece],
        _PREFETCH_BYTES if depth <= _FEW_STREAMS else 0,
        Constant(lanes),
        Constant(bypasses_cache),
    ]
    launch(
        out.program,
        kernels.contract_lanes,
        arguments,
        items=extent(far) * ceil_div(extent(near), block_rows) * ceil_div(mode.size, piece),
        work=out.numel * (depth + 1),
        tables=[product.table(group) for group in (far, near, summed)],
    )


def _blocks(modes: list[Mode], limit: int) -> tuple[list[Mode], list[Mode], int]:
    """Slow modes, fast modes, and a block of those: all but the slowest whole, and some of that."""
    rows = 1
    for position in reversed(range(len(modes))):
        size = modes[position].size
        if rows * size > limit:
            return modes[:position], modes[position:], rows * (limit // rows)
        rows *= size
    return [], modes, rows
