"""Chooses how a contraction runs: by the route whose estimate, in cycles, is the lowest."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..._core.dtype import MODEL_FLOATS
from ..._core.formula import IDENTITY
from ..._core.primitives import Contract, Matmul
from ..._core.value import Value
from ..._kernels.cpu.matmul import FEW_ROWS
from ..._kernels.cpu.modes import lanes_for
from ..._kernels.cpu.target import LANES, WIDE
from ..contractions import Mode, lower_as_reduction, lower_by_parts, lower_without_scaling
from ..routing import Route, route
from . import contract_lanes, contract_stacks, contract_tiles
from .matmul import lower_matmul
from .modes import UNIT, Product, extent

# Each lane of that kernel adds its terms one by one.
_MAX_DOT = 1 << 14


def lower_contract(work: Contract) -> None:
    if work.scaling:
        lower_without_scaling(work)
    elif work.a.dtype.is_complex:
        lower_by_parts(work)
    else:
        route(work, routes_for(work))


def routes_for(work: Contract) -> list[Route]:
    """The best comes first."""
    product = Product.of(work)
    options: list[tuple[float, str, Callable[[Contract], None]]] = [
        (_reduction_cycles(product), "reduction", lower_as_reduction)
    ]
    for planner, name in ((contract_lanes, "lanes"), (contract_stacks, "stacks")):
        if best := planner.best_mode(product):
            options.append((best[0], name, functools.partial(planner.lower, mode=best[1])))
    for swaps, name in ((False, "tiles"), (True, "swapped tiles")):
        cycles = contract_tiles.cycles(product.swapped() if swaps else product)
        options.append((cycles, name, functools.partial(contract_tiles.lower, swaps=swaps)))
    for swaps, name in ((False, "few rows"), (True, "few columns")):
        if dots := _few_rows_cycles(product.swapped() if swaps else product):
            options.append((dots, name, functools.partial(_lower_few_rows, swaps=swaps)))
    options.sort(key=lambda option: option[0])
    return [Route(name, "adapter", lower) for _, name, lower in options]


def _reduction_cycles(product: Product) -> float:
    results, depth = product.out.numel, extent(product.modes.summed)
    lanes = lanes_for(product.a.dtype)
    modes = [mode for group in product.modes for mode in group]
    run = max([mode.size for mode in modes if {mode.a, mode.b} <= {0, 1}], default=1)
    return results * (4 + depth * 1.5 / min(run, lanes))


def _few_rows_cycles(product: Product) -> float | None:
    """If it is what `linear` has a kernel for: a few rows, and a dense sum in both factors."""
    batch, left, right, summed = product.modes
    rows, columns, depth = extent(left), extent(right), extent(summed)
    if (
        product.a.dtype not in MODEL_FLOATS
        or (len(left) > 1 or len(right) != 1 or len(summed) != 1)
        or (summed[0].a, summed[0].b) != (1, 1)
        or (rows > FEW_ROWS or columns <= FEW_ROWS or depth > _MAX_DOT)
    ):
        return None
    return (
        extent(batch) * columns * (rows * 12 + (rows + 0.5) * (depth / 1.5 / LANES + depth % WIDE))
    )


def _lower_few_rows(work: Contract, swaps: bool) -> None:
    product = Product.of(work)
    out, a, b, (batch, left, right, summed) = product.swapped() if swaps else product
    rows, columns, terms = (group[0] if group else UNIT for group in (left, right, summed))

    def matrices(x: Value, operand: str, *last: Mode) -> Value:
        modes = [*batch, *last]
        return x.restride(
            tuple([m.size for m in modes]), tuple([getattr(m, operand) for m in modes])
        )

    factors = matrices(a, "a", rows, terms), matrices(b, "b", terms, columns)
    lower_matmul(Matmul(matrices(out, "out", rows, columns), *factors, None, IDENTITY))


LOWERINGS: dict[type, Callable[[Any], None]] = {Contract: lower_contract}
