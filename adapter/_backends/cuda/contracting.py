"""Chooses how a contraction runs. docs/contractions/matmul.md states the rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.dtype import Kind
from ..._core.primitives import Contract, ContractPair
from ..._core.scaled_matmul import ScaledMatmul
from ..contractions import Modes, lower_as_reduction, modes_of
from ..routing import Refused, Route, route
from .arranging import arrange, lower_arranged
from .contraction_kernels import count, has_small_factor, lower_small, lower_tiled, tile_count
from .cutensor.routes import contraction_routes, pair_routes
from .gemm import cublaslt_routes
from .scaled import lower_scaled_matmul

# Up to this many results for each batch entry, the work is a few long dot products.
_FEW_RESULTS = 16
# Below this side a tile is mostly empty. A few tiles over a long sum leave most of the GPU idle.
_MIN_TILED_SIDE, _FEW_TILES, _LONG_SUM = 8, 16, 1 << 14

_SMALL = Route("small factor", "adapter", lower_small)
_TILED = Route("tiled", "adapter", lower_tiled)
_REDUCTION = Route("reduction", "adapter", lower_as_reduction)


def lower_contract(work: Contract) -> None:
    preferences, modes = work.out.program.preferences, modes_of(work)
    own = _own_routes(modes)
    is_own = _is_integral(work) or _is_skinny(modes)
    if is_own and not preferences.autotune and preferences.library in (None, "adapter"):
        route(work, own)  # These never refuse, so no library need be loaded.
        return
    lying = cublaslt_routes("cublaslt", _lower_as_it_lies, preferences.autotune)
    copying = cublaslt_routes("cublaslt after copies", _lower_after_copies, preferences.autotune)
    vendors = [*lying, *contraction_routes(work), *copying]
    route(work, own + vendors if is_own else vendors + own)


def _own_routes(modes: Modes) -> list[Route]:
    side = min(count(modes.left), count(modes.right))
    if has_small_factor(modes):
        return [_SMALL, _REDUCTION] if side > 1 else [_REDUCTION, _SMALL]
    if side < _MIN_TILED_SIDE:
        return [_REDUCTION]
    if tile_count(modes) < _FEW_TILES and count(modes.summed) > _LONG_SUM:
        return [_REDUCTION, _TILED]
    return [_TILED]


def lower_pair(work: ContractPair) -> None:
    library, _, autotune, *_ = work.out.program.preferences
    apart = Route("two contractions", "adapter", ContractPair.lower_generically)
    if library == "cutensor":
        route(work, [*pair_routes(work), apart._replace(library=library)])
    elif library is None and _is_general(work.first) and _is_general(work.second):
        route(work, [*pair_routes(work), apart])
    elif library is None and autotune:
        route(work, [apart, *pair_routes(work)])
    else:
        work.lower_generically()


def _is_integral(work: Contract) -> bool:
    return work.a.dtype._kind < Kind.FLOAT


def _is_skinny(modes: Modes) -> bool:
    """Whether so little is used twice that memory, and not arithmetic, sets the speed."""
    left, right = count(modes.left), count(modes.right)
    return min(left, right) == 1 or left * right <= _FEW_RESULTS or has_small_factor(modes)


def _is_general(work: Contract) -> bool:
    return not (_is_integral(work) or _is_skinny(modes_of(work)) or arrange(work, may_copy=False))


def _lower_as_it_lies(work: Contract, rank: int) -> None:
    _check_dtype(work)
    arrangement = arrange(work, may_copy=False)
    if arrangement is None:
        raise Refused("it is no batch of matrix products as it lies")
    lower_arranged(work, arrangement, rank)


def _lower_after_copies(work: Contract, rank: int) -> None:
    _check_dtype(work)
    arrangement = arrange(work, may_copy=True)
    if arrangement is None:
        raise Refused("a side of its matrices is too long")
    if not arrangement.copied:
        raise Refused("it has no algorithm for these shapes, dtypes and alignments")
    lower_arranged(work, arrangement, rank)


def _check_dtype(work: Contract) -> None:
    if _is_integral(work):
        raise Refused(f"it does not multiply {work.a.dtype}")


LOWERINGS: dict[type, Callable[[Any], None]] = {
    Contract: lower_contract,
    ContractPair: lower_pair,
    ScaledMatmul: lower_scaled_matmul,
}
