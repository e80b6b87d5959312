"""Chooses how a contraction runs: by the route whose estimate, in cycles, is the lowest."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..._core.primitives import Contract
from ..._kernels.cpu.modes import lanes_for
from ..contractions import lower_as_reduction, lower_without_scaling
from ..routing import Route, route
from . import (
    contract_complex,
    contract_dots,
    contract_lanes,
    contract_rows,
    contract_stacks,
    contract_tiles,
)
from .modes import Product, extent

# Each has `best_choice(product)`, which gives its cycles and a choice or else None, and `lower`.
_PLANNERS = {
    "lanes": contract_lanes,
    "dots": contract_dots,
    "rows": contract_rows,
    "stacks": contract_stacks,
}
# Autotuning spends no time on a route that is expected to be this many times slower than another.
_HOPELESS = 8


def lower_contract(work: Contract) -> None:
    if work.scaling:
        lower_without_scaling(work)
        return
    options = estimates(work)
    route(work, [each for cycles, each in options if cycles <= _HOPELESS * options[0][0]])


def estimates(work: Contract) -> list[tuple[float, Route]]:
    """The routes that can take unscaled work, the best first."""
    product = Product.of(work)
    options = [(_reduction_cycles(product), Route("reduction", "adapter", lower_as_reduction))]
    for name, planner in _PLANNERS.items():
        if best := planner.best_choice(product):
            lower = functools.partial(planner.lower, choice=best[1])
            options.append((best[0], Route(name, "adapter", lower)))
    for swaps, name in ((False, "tiles"), (True, "swapped tiles")):
        cycles = contract_tiles.cycles(product.swapped() if swaps else product)
        lower = functools.partial(contract_tiles.lower, swaps=swaps)
        options.append((cycles, Route(name, "adapter", lower)))
    options.sort(key=lambda option: option[0])
    if not work.a.dtype.is_complex:
        return options
    # Only the kernel for short sums knows complex numbers.
    as_real = (2 * options[0][0], Route("real parts", "adapter", contract_complex.lower))
    options = [as_real, *(option for option in options if option[1].name == "lanes")]
    return sorted(options, key=lambda option: option[0])


def _reduction_cycles(product: Product) -> float:
    batch, left, right, summed = product.modes
    results, depth, lanes = product.out.numel, extent(summed), lanes_for(product.a.dtype)
    dense = [m for m in (*batch, *left, *right, *summed) if m.a in (0, 1) and m.b in (0, 1)]
    run = max([mode.size for mode in dense], default=1)
    if dense == summed and any(mode.a == mode.b == depth <= 4 for mode in batch):
        return results * depth * 4 / lanes  # Short rows that lie end to end are read as one.
    return results * (4 + depth * 2 / min(run, lanes))


LOWERINGS: dict[type, Callable[[Any], None]] = {Contract: lower_contract}
