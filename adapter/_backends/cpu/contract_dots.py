"""Plans contractions in which each result is a dot product of its own, along a dense mode."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..._core.arguments import Argument
from ..._core.dtype import compute_type
from ..._core.formula import IDENTITY
from ..._core.layout import ceil_div, round_up
from ..._core.primitives import Contract
from ..._core.reducing import Combine, Reduce
from ..._kernels.cpu import contract_dots as kernels
from ..._kernels.cpu.modes import lanes_for
from ..contractions import Mode
from .launch import launch
from .modes import Product, extent, ordered_by

# Sums of more vectors than this are cut into parts, for accuracy.
_MAX_STEPS = 2048
# The cache lines of a factor that lies across the sum must last until the next results use them.
_CROSSED_LENGTH = 256
_ITEM_PRODUCTS = 1 << 15
# The hardware fetches ahead in runs that are longer than this.
_LONG_BYTES = 2048


class Choice(NamedTuple):
    """Dot products run `along` one mode, for neighbours in `row`. Both are as after the swap."""

    swaps: bool
    along: Mode
    row: Mode


def best_choice(product: Product) -> tuple[float, Choice] | None:
    """A rough number of cycles, and the modes for the vectors, if there are any."""
    options = [option for swaps in (False, True) for option in _choices(product, swaps)]
    return min(options, key=lambda option: (option[0], abs(option[1].row.a)), default=None)


def _choices(product: Product, swaps: bool) -> Iterator[tuple[float, Choice]]:
    batch, left, _, summed = (product.swapped() if swaps else product).modes
    lanes = lanes_for(product.a.dtype)
    along = next((mode for mode in summed if mode.a == 1 and mode.size >= lanes), None)
    if along is None:
        return
    # If `b` is dense along another summed mode, that one is kept at first, and summed afterwards.
    is_crossed = along.b != 1
    for row in (*batch, *left, *summed * is_crossed):
        rows = 1 if row.out else row.size
        runs = extent(summed) // (along.size * rows)
        if row.size < lanes or row.a == 1 or is_crossed != (row.b == 1) or runs > kernels.MAX_RUNS:
            continue
        step = 3 if is_crossed else 1.5 if row.b else 1
        result = 3 + runs * (1 + ceil_div(along.size, lanes) * step)
        padding = round_up(row.size, lanes) / row.size
        yield product.out.numel * rows * padding * result, Choice(swaps, along, row)


def lower(work: Contract, choice: Choice) -> None:
    swaps, along, row = choice
    product = Product.of(work).swapped() if swaps else Product.of(work)
    (batch, left, right, summed), out = product.modes, work.out
    others, runs = ordered_by([*batch, *left, *right], "a"), [*summed]
    runs.remove(along)
    (others if row.out else runs).remove(row)
    lanes = lanes_for(work.a.dtype)
    longest = _MAX_STEPS // extent(runs) * lanes
    longest = longest if along.b == 1 else min(longest, _CROSSED_LENGTH)
    part_length = round_up(ceil_div(along.size, ceil_div(along.size, longest)), lanes)
    parts = ceil_div(along.size, part_length)
    if parts == 1 and row.out:
        _launch(product, others, row, runs, along, part_length)
        return

    kept, compute = [*others, row], compute_type(work.a.dtype)
    sums = out.program.empty((parts, *(mode.size for mode in kept)), compute)
    *others, own_row = (m._replace(out=s) for m, s in zip(kept, sums.strides[1:], strict=True))
    _launch(product._replace(out=sums), others, own_row, runs, along, part_length)
    final = [mode for mode in kept if mode.out]
    target = out.restride(tuple([m.size for m in final]), tuple([m.out for m in final]))
    terms = sums.permute([*range(1, sums.ndim), 0])
    out.program.emit(Reduce(target, Combine.SUM, IDENTITY, (terms,), compute))


def _launch(
    product: Product, others: list[Mode], row: Mode, runs: list[Mode], along: Mode, length: int
) -> None:
    lanes, size = lanes_for(product.a.dtype), product.a.dtype.itemsize
    parts, count = ceil_div(along.size, length), extent(others)
    block = round_up(ceil_div(_ITEM_PRODUCTS, length * extent(runs)), lanes)

    def bytes_ahead(operand: str) -> int:
        """Short runs fetch the next run, or else for later results."""
        stride: int = getattr(row, operand)
        if length * size > _LONG_BYTES:
            return 0
        if stride == 1:
            return 128
        if runs:
            return int(getattr(runs[-1], operand)) * size
        return stride and stride * size * lanes * ceil_div(_LONG_BYTES, abs(stride) * size * lanes)

    arguments: list[Argument] = [
        *product.rows(row),
        [count, row.size, extent(runs), along.size],
        [parts, length, count * row.size * product.out.dtype.itemsize],
        block,
        along.b * size,
        [bytes_ahead("a"), bytes_ahead("b")],
    ]
    launch(
        product.out.program,
        kernels.contract_dots,
        arguments,
        items=count * parts * ceil_div(row.size, block),
        work=count * row.size * extent(runs) * along.size,
        tables=[product.table(others), product.table(runs)],
    )
