"""Contractions of two and three dense operands."""

from __future__ import annotations

from collections.abc import Sequence

from ...._core.cutensor_options import COMPUTE_TYPES, CutensorOptions, options_in
from ...._core.dtype import complex64, float32
from ...._core.errors import Refused
from ...._core.primitives import Contract, ContractPair, Scaling
from ...._core.terms import ConjugatedContract
from ...._core.value import Value
from .launching import (
    Destination,
    exact_compute,
    general_options,
    launch_dense,
    readable,
    require_library,
)
from .modes import axes_of, copied, element_count, extended, forwards
from .plans import CONTRACTION, TRINARY_CONTRACTION


def lower_contract(work: Contract, algorithm: str = "", kernel_rank: int = 0) -> None:
    options = options_in(work.out.program.preferences.vendor)
    if algorithm:
        options = options._replace(algorithm=algorithm, kernel_rank=kernel_rank)
    _contract(work.out, [work.a, work.b], work.scaling, options)


def lower_conjugated(work: ConjugatedContract) -> None:
    out, a, b, scaling = work.work
    unary = ["CONJ" if is_marked else "IDENTITY" for is_marked in work.conjugated]
    _contract(out, [a, b], scaling, options_in(out.program.preferences.vendor), unary)


def lower_pair(work: ContractPair) -> None:
    out, first, second = work
    if first.scaling or len({out.dtype, first.out.dtype, first.a.dtype, second.b.dtype}) > 1:
        raise Refused("the product of the first two operands would change its scale or dtype")
    # The index space is the second step's, and then the axes that the first one sums.
    middle, seen = first.out, second.a
    unmatched = {(middle.shape[axis], middle.strides[axis]): axis for axis in axes_of(middle)}
    origins = {x: unmatched.pop((seen.shape[x], seen.strides[x]), -1) for x in axes_of(seen)}
    if unmatched or -1 in origins.values() or seen.offset != middle.offset:
        raise Refused("the product of the first two operands is read in another shape")
    shape = seen.shape + first.a.shape[middle.ndim :]

    def in_whole_space(x: Value) -> Value:
        outer = [x.strides[origins[axis]] if axis in origins else 0 for axis in range(seen.ndim)]
        return x.restride(shape, (*outer, *x.strides[middle.ndim :]))

    factors = [in_whole_space(first.a), in_whole_space(first.b), extended(second.b, shape)]
    _contract(out, factors, second.scaling, general_options(out))


def _contract(
    out: Value,
    factors: list[Value],
    scaling: Scaling | None,
    options: CutensorOptions,
    unary: Sequence[str] = (),
) -> None:
    require_library(out, *factors)
    alpha, beta, addend = scaling or (None, None, None)
    results = [extended(x, factors[0].shape) for x in (out, addend if beta else None) if x]
    peers = forwards([*factors, *results])
    factors, (out, *addends) = peers[: len(factors)], peers[len(factors) :]
    factors = [
        x if x.dtype is out.dtype else copied(x, out.dtype, axes_of(x), peers) for x in factors
    ]
    factors = [readable(x, peers) for x in factors]
    every_axis = {axis for axis, size in enumerate(out.shape) if size > 1}
    factors = _spread(factors, every_axis, 1, peers)
    destination = Destination(out, addends[0] if addends else None)

    def launch(factors: Sequence[Value]) -> None:
        launch_dense(
            CONTRACTION if len(factors) == 2 else TRINARY_CONTRACTION,
            [*factors, destination.addend, destination.result],
            [alpha or 1.0, beta if beta and addends else 0.0],
            _compute(out, options),
            options,
            unary,
        )

    try:
        launch(factors)
    except Refused:
        # The header allows a summed mode in one factor alone, but a kernel may not.
        paired = _spread(factors, every_axis - axes_of(out), 2, peers)
        if paired == factors:
            raise
        launch(paired)
    destination.finish()


def _spread(factors: list[Value], axes: set[int], holders: int, peers: list[Value]) -> list[Value]:
    """Write the smallest factors out along the axes that too few of them have."""
    wanted = [(x, axes_of(x)) for x in factors]
    smallest_first = sorted(wanted, key=lambda entry: element_count(entry[0]))
    for axis in axes:
        lacking = [own for _, own in smallest_first if axis not in own]
        for own in lacking[: max(holders - len(factors) + len(lacking), 0)]:
            own.add(axis)
    return [x if own == axes_of(x) else copied(x, x.dtype, own, peers) for x, own in wanted]


def _compute(out: Value, options: CutensorOptions) -> str:
    name, dtypes = COMPUTE_TYPES.get(options.compute, ("", ()))
    if out.dtype in dtypes:
        return name
    if out.program.preferences.allow_tf32 and out.dtype in (float32, complex64):
        return "TF32"
    return exact_compute(out.dtype)
