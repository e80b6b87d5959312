"""Permutations, elementwise operations and reductions."""

from __future__ import annotations

from collections.abc import Sequence

from ...._core.dtype import complex64, complex128, float16, float32, float64
from ...._core.errors import Refused
from ...._core.terms import Elementwise, ScaledReduce, Term, scaled_sum
from ...._core.value import Value
from .launching import (
    Destination,
    exact_compute,
    general_options,
    launch_dense,
    readable,
    require_library,
)
from .modes import axes_of, copied, extended, forwards, lie_alike
from .plans import BINARY, PERMUTATION, REDUCTION, TRINARY

_SPELLINGS = {
    "reciprocal": "RCP",
    "silu": "SWISH",
    "softplus": "SOFT_PLUS",
    "softsign": "SOFT_SIGN",
}
# From an input's dtype to the result's. A permutation also goes the other way.
_NARROWINGS = {(float32, float16), (float64, float32), (complex128, complex64)}
# Ours let a NaN through, and the header does not say what the library's do. It gives softplus as
# log(exp(x) + 1), which is infinite from 89 on.
_DOUBTS = dict.fromkeys(["max", "min", "relu"], "may hide a NaN") | {"softplus": "may overflow"}


def lower_elementwise(work: Elementwise) -> None:
    out, *arrays = peers = forwards([work.out, *[term.x for term in work.terms]])
    terms = [term._replace(x=x) for term, x in zip(work.terms, arrays, strict=True)]
    _check(out, terms, work.operators)
    # Every binary operator commutes, and the last term goes as it lies only if it lies like `out`.
    if len(terms) == 2 and lie_alike(arrays[0], out) and not lie_alike(arrays[1], out):
        terms.reverse()
    addend = terms[-1].x if len(terms) > 1 else None
    inputs = [term.x for term in terms[: -1 if addend else None]]
    change = (inputs[0].dtype, out.dtype)
    converts = change in _NARROWINGS or (not addend and change[::-1] in _NARROWINGS)
    fits = inputs[-1].dtype is inputs[0].dtype and (not addend or addend.dtype is out.dtype)
    if not fits or not (converts or change[0] is change[1]):
        raise Refused(f"it does not make {out.dtype} of {[x.dtype for x in arrays]}")
    destination = Destination(out, addend)
    views = [readable(x, peers) for x in inputs] + [destination.addend] * bool(addend)
    launch_dense(
        (PERMUTATION, BINARY, TRINARY)[len(terms) - 1],
        [*views, destination.result],
        [term.scale or 1.0 for term in terms],
        exact_compute(*change),
        general_options(out),
        [_spelled(term.unary) for term in terms],
        [_spelled(name) for name in work.operators],
    )
    destination.finish()


def lower_reduce(work: ScaledReduce) -> None:
    out, term, operator, addend = work
    if term.x.numel == out.numel:  # The library may refuse a reduction with nothing to reduce.
        x = term.x.restride(out.shape, term.x.strides[: out.ndim])
        lower_elementwise(scaled_sum(out, term._replace(x=x), addend))
        return
    terms = [term, addend] if addend else [term]
    _check(out, terms, [operator])
    if any(each.x.dtype is not out.dtype for each in terms):
        raise Refused(f"it does not reduce {[each.x.dtype for each in terms]} to {out.dtype}")
    views = [extended(x, term.x.shape) for x in (out, *[each.x for each in terms])]
    out, x, *addends = peers = forwards(views)
    # A mode that is left out would be counted once, or would be the result's alone.
    every_axis = {axis for axis, size in enumerate(x.shape) if size > 1}
    x = readable(x, peers) if axes_of(x) == every_axis else copied(x, x.dtype, every_axis, peers)
    destination = Destination(out, addends[0] if addends else None)
    launch_dense(
        REDUCTION,
        [x, destination.addend, destination.result],
        [term.scale or 1.0, (addend.scale or 1.0) if addend else 0.0],
        exact_compute(out.dtype),
        general_options(out),
        [_spelled(each.unary) for each in terms],
        [_spelled(operator)],
    )
    destination.finish()


def _check(out: Value, terms: Sequence[Term], operators: Sequence[str]) -> None:
    require_library(out, *[term.x for term in terms])
    for x, _, unary in terms:
        if x.dtype.is_complex and unary not in ("identity", "conj"):
            raise Refused(f"it has no complex {unary}")
    doubtful = _DOUBTS.keys() & {*operators, *[term.unary for term in terms]}
    if doubtful and out.program.preferences.library != "cutensor":
        raise Refused(f"its {min(doubtful)} {_DOUBTS[min(doubtful)]}")


def _spelled(operator: str) -> str:
    return _SPELLINGS.get(operator, operator.upper())
