"""The routes by which primitives go to cuTENSOR. The library loads only when one is tried."""

from __future__ import annotations

import functools

from ...._core.cutensor_options import options_in
from ...._core.dtype import compute_type
from ...._core.formula import IDENTITY, absolute
from ...._core.primitives import Contract, ContractPair
from ...._core.reducing import Combine, Reduce
from ...._core.terms import ScaledReduce, Term
from ...._core.value import Value
from ...routing import Route
from .contraction import lower_contract, lower_pair
from .terms import lower_reduce

_VARIANTS = [("default", 1), ("default", 2), ("default", 3)]
_VARIANTS += [("patient", 0), ("gett", 0), ("tgett", 0), ("ttgt", 0)]
# The library's maximum and minimum may hide a NaN.
_OPERATORS = {Combine.SUM: "add", Combine.PRODUCT: "mul"}
_UNARY = {IDENTITY: "identity", absolute(IDENTITY): "abs"}


def contraction_routes(work: Contract) -> list[Route]:
    routes = [Route("cutensor", "cutensor", lower_contract)]
    asked = options_in(work.out.program.preferences.vendor)
    if asked.algorithm == "default" and not asked.kernel_rank:
        for algorithm, rank in _VARIANTS:
            lower = functools.partial(lower_contract, algorithm=algorithm, kernel_rank=rank)
            routes.append(Route(f"cutensor {algorithm} {rank}", "cutensor", lower, True))
    return routes


def pair_routes(work: ContractPair) -> list[Route]:
    return [Route("cutensor trinary", "cutensor", lower_pair)]


def reduction_routes(work: Reduce) -> list[Route]:
    """None unless it is a kind of reduction that the library has, in the precision asked for."""
    x = work.inputs[0]
    if len(work.inputs) > 1 or not isinstance(x, Value) or not x.dtype.is_floating_point:
        return []
    is_known = work.combine in _OPERATORS and work.formula in _UNARY
    is_plain = work.finish == IDENTITY and work.out.dtype is x.dtype
    if is_known and work.compute is compute_type(x.dtype) and (is_plain or x.dtype is work.compute):
        return [Route("cutensor", "cutensor", _lower_reduction)]
    return []


def _lower_reduction(work: Reduce) -> None:
    out, (x,), program = work.out, work.inputs, work.out.program
    assert isinstance(x, Value)
    is_plain = work.finish == IDENTITY and out.dtype is x.dtype
    total = out if is_plain else program.empty(out.shape, x.dtype)
    lower_reduce(ScaledReduce(total, Term(x, None, _UNARY[work.formula]), _OPERATORS[work.combine]))
    if not is_plain:
        program.map(out, work.finish, total, float(x.numel // out.numel), compute=work.compute)
