"""Chooses how a contraction runs: by the route whose estimate, in cycles, is the lowest."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..._core.primitives import Contract
from ..._kernels.cpu.modes import lanes_for
from ..contractions import lower_as_reduction, lower_by_parts, lower_without_scaling
from ..routing import Route, route
from . import contract_lanes, contract_stacks, contract_tiles
from .modes import Product, extent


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
    options.sort(key=lambda option: option[0])
    return [Route(name, "adapter", lower) for _, name, lower in options]


def _reduction_cycles(product: Product) -> float:
    results, depth = product.out.numel, extent(product.modes.summed)
    lanes = lanes_for(product.a.dtype)
    modes = [mode for group in product.modes for mode in group]
    run = max([mode.size for mode in modes if {mode.a, mode.b} <= {0, 1}], default=1)
    return results * (4 + depth * 1.5 / min(run, lanes))


LOWERINGS: dict[type, Callable[[Any], None]] = {Contract: lower_contract}
