"""Hands a contraction to the kernels of `linear`: for a few rows, or for pairs of bfloat16."""

from __future__ import annotations

from ..._core.dtype import MODEL_FLOATS, bfloat16
from ..._core.formula import IDENTITY
from ..._core.layout import ceil_div, round_up
from ..._core.primitives import Contract, Matmul
from ..._core.value import Value
from ..._kernels.cpu.matmul import FEW_ROWS
from ..._kernels.cpu.target import LANES, MULTIPLIES_PAIRS, WIDE
from ..contractions import Mode
from .matmul import lower_matmul
from .modes import UNIT, Product, extent, ordered_by

# Each lane of those kernels adds its terms one by one.
_MAX_STEPS = 4096
_MANY_RESULTS = 1 << 14


def best_choice(product: Product) -> tuple[float, bool] | None:
    """A rough number of cycles, and whether the rows come from `b`."""
    for swaps in (False, True):
        if cycles := _paired_cycles(product.swapped() if swaps else product):
            return cycles, swaps
    swaps = extent(product.modes.left) > extent(product.modes.right)
    _, left, right, summed = (product.swapped() if swaps else product).modes
    if product.a.dtype not in MODEL_FLOATS or len(left) > 1 or not right or len(summed) != 1:
        return None
    rows, columns, terms = extent(left), ordered_by(right, "b")[-1], summed[0]
    if rows > FEW_ROWS or columns.size <= FEW_ROWS:
        return None
    if columns.b == 1 and terms.size <= _MAX_STEPS:
        vectors = ceil_div(columns.size, WIDE) + columns.size % WIDE
        column = terms.size * (rows + 0.5) * (vectors * 1.5 + 3) / columns.size + rows
    elif terms.a == terms.b == 1 and columns.b != 1 and terms.size <= _MAX_STEPS * LANES:
        column = rows * 12 + (rows + 0.5) * (terms.size / 1.5 / LANES + terms.size % WIDE)
    else:
        return None
    return product.out.numel / rows * column, swaps


def _paired_cycles(product: Product) -> float | None:
    """For a batch of matrix products whose operands all move in vectors."""
    _, left, right, summed = product.modes
    if not (MULTIPLIES_PAIRS and product.a.dtype is bfloat16):
        return None
    if not len(left) == len(right) == len(summed) == 1:
        return None
    (rows,), (columns,), (terms,) = left, right, summed
    is_dense = columns.out == 1 and 1 in (rows.a, terms.a) and 1 in (columns.b, terms.b)
    # Its threads cannot share a sum.
    is_shared = terms.size <= _MAX_STEPS or product.out.numel >= _MANY_RESULTS
    fills_tiles = min(rows.size, columns.size) > FEW_ROWS
    if not (is_dense and is_shared and fills_tiles and terms.size <= _MAX_STEPS * LANES):
        return None
    height, width = round_up(rows.size, 4), round_up(columns.size, WIDE)
    depth = round_up(terms.size, WIDE)
    moved = (height + width) * depth + height * width
    return extent(product.modes.batch) * (100 + (height * width * depth / 4 + 3 * moved) / LANES)


def lower(work: Contract, choice: bool) -> None:
    product = Product.of(work)
    out, a, b, (batch, left, right, (terms,)) = product.swapped() if choice else product
    rows, (*others, columns) = left[0] if left else UNIT, ordered_by(right, "b")

    def matrices(x: Value, operand: str, *last: Mode) -> Value:
        modes = [*batch, *others, *last]
        strides = [getattr(mode, operand) for mode in modes]
        return x.restride(tuple([mode.size for mode in modes]), tuple(strides))

    factors = matrices(a, "a", rows, terms), matrices(b, "b", terms, columns)
    lower_matmul(Matmul(matrices(out, "out", rows, columns), *factors, None, IDENTITY))
