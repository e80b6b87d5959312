"""The routes by which primitives go to cuTENSOR."""

from __future__ import annotations

from ...._core.primitives import Contract, ContractPair
from ...._core.reducing import Reduce
from ...routing import Route


def contraction_routes(work: Contract) -> list[Route]:
    return []


def pair_routes(work: ContractPair) -> list[Route]:
    return []


def reduction_routes(work: Reduce) -> list[Route]:
    return []
