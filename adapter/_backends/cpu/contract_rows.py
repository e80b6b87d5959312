"""Hands a contraction to the kernels that `linear` has for a few rows by a large matrix."""

from __future__ import annotations

from ..._core.dtype import MODEL_FLOATS
from ..._core.formula import IDENTITY
from ..._core.layout import ceil_div
from ..._core.primitives import Contract, Matmul
from ..._core.value import Value
from ..._kernels.cpu.matmul import FEW_ROWS
from ..._kernels.cpu.target import LANES, WIDE
from ..contractions import Mode
from .matmul import lower_matmul
from .modes import UNIT, Product, extent, ordered_by

# Each lane of those kernels adds its terms one by one.
_MAX_STEPS = 4096


def best_choice(product: Product) -> tuple[float, bool] | None:
    """A rough number of cycles, and whether the rows come from `b`."""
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
