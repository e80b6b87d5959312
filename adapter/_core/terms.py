"""Primitives over scaled terms, in the forms that cuTENSOR runs in one launch.

Each also has a rewrite over the other primitives, which defines its result.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from . import formula as f
from .complex_formula import Complex, Scalar, as_complex, on_parts
from .dtype import DType, complex64, complex128, float32, float64
from .formula import ACTIVATIONS, Formula, equal, is_nan, operands, where
from .primitives import Contract
from .reducing import Combine, Reduce
from .value import Number, Value

_SAME_NAME = ["sqrt", "exp", "log", "sin", "cos", "tan", "asin", "acos", "atan"]
_SAME_NAME += ["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"]
COMPLEX_UNARY: dict[str, Callable[[Formula], Formula]] = {
    "identity": lambda x: x,
    "conj": lambda x: f.from_parts(f.real(x), -f.imag(x)),
    "neg": operator.neg,
    "abs": f.absolute,
    "reciprocal": lambda x: 1 / x,
    **{name: getattr(f, name) for name in _SAME_NAME},
}
UNARY = COMPLEX_UNARY | {"ceil": f.ceil, "floor": f.floor}
UNARY |= {name: ACTIVATIONS[name] for name in ("relu", "sigmoid", "silu", "mish")}
UNARY |= {name: ACTIVATIONS[name] for name in ("softplus", "softsign")}
BINARY: dict[str, Callable[[Formula, Formula], Formula]] = {
    "add": operator.add,
    "mul": operator.mul,
    "max": lambda x, y: where((x < y) | is_nan(y), y, x),
    "min": lambda x, y: where((x > y) | is_nan(y), y, x),
}
_COMBINE = {"add": Combine.SUM, "mul": Combine.PRODUCT, "max": Combine.MAX, "min": Combine.MIN}


class Term(NamedTuple):
    """scale * unary(x), which is 0 where the scale is, whatever x holds. No scale means 1.

    The unary operator of a real x is never `conj`.
    """

    x: Value
    scale: Number | None = None
    unary: str = "identity"


class Elementwise(NamedTuple):
    """out = up to three terms of its shape, joined from the left by `operators`.

    The last term's array may be the very same view as `out`.
    """

    out: Value
    terms: tuple[Term, ...]
    operators: tuple[str, ...] = ()

    def lower_generically(self) -> None:
        inputs: list[Value | Number] = []
        formulas = []
        for x, scale, unary in self.terms:
            array, factor = operands(len(inputs) + 2)[-2:]
            term = UNARY[unary](array)
            formulas.append(where(equal(factor, 0), 0, factor * term) if scale else term)
            inputs += [x, scale] if scale else [x]
        total = formulas[0]
        for name, term in zip(self.operators, formulas[1:], strict=True):
            total = BINARY[name](total, term)

        out, program = self.out, self.out.program
        result, flat = _over_parts(total, inputs)
        compute = precision_of(out, *[term.x for term in self.terms])
        if not out.dtype.is_complex:
            assert isinstance(result, Formula)
            program.map(out, result, *flat, compute=compute)
            return
        result, (real, imag) = as_complex(result), out.parts()
        # The second map may still need the real part that the first would overwrite.
        may_be_read = out.buffer.argument is not None and len(self.terms) > 1
        first = program.empty(real.shape, real.dtype) if may_be_read else real
        program.map(first, result.real, *flat, compute=compute)
        program.map(imag, result.imag, *flat, compute=compute)
        if may_be_read:
            program.copy(real, first)


class ScaledReduce(NamedTuple):
    """out = scale * (unary(x) joined by `operator` along its last axes) + addend.

    x has the shape of `out` followed by those axes, which are not empty. The addend may be the very
    same view as `out`.
    """

    out: Value
    term: Term
    operator: str
    addend: Term | None = None

    def lower_generically(self) -> None:
        out, (x, scale, unary), program = self.out, self.term, self.out.program
        compute = precision_of(out, x)
        if not x.dtype.is_complex:
            total = program.empty(out.shape, compute)
            formula = UNARY[unary](f.IDENTITY)
            program.emit(Reduce(total, _COMBINE[self.operator], formula, (x,), compute))
        elif self.operator == "mul":
            total = _complex_product(Term(x, None, unary), out.ndim, _complex_of(compute))
        else:
            total = program.empty(out.shape, _complex_of(compute))
            result, parts = _over_parts(UNARY[unary](f.IDENTITY), [x])
            result = as_complex(result)
            for target, formula in zip(total.parts(), (result.real, result.imag), strict=True):
                program.emit(Reduce(target, Combine.SUM, formula, tuple(parts), compute))
        scaled_sum(out, Term(total, scale), self.addend).lower_generically()


class ConjugatedContract(NamedTuple):
    """A complex contraction, in which each factor that is marked counts as its conjugate."""

    out: Value
    work: Contract
    conjugated: tuple[bool, bool]

    def lower_generically(self) -> None:
        factors = zip((self.work.a, self.work.b), self.conjugated, strict=True)
        a, b = (conjugate(x) if is_marked else x for x, is_marked in factors)
        self.out.program.emit(self.work._replace(a=a, b=b))


def scaled_sum(out: Value, term: Term, addend: Term | None) -> Elementwise:
    return Elementwise(out, (term, addend), ("add",)) if addend else Elementwise(out, (term,))


def conjugate(x: Value) -> Value:
    """A conjugated copy, which stays broadcast where x is."""
    sizes = [
        size if stride else min(size, 1) for size, stride in zip(x.shape, x.strides, strict=True)
    ]
    distinct = x.restride(tuple(sizes), x.strides)
    result = x.program.empty(distinct.shape, x.dtype, name=x.name)
    x.program.emit(Elementwise(result, (Term(distinct, None, "conj"),)))
    return result.broadcast(x.shape)


def precision_of(*arrays: Value) -> DType:
    return float64 if any(x.dtype in (float64, complex128) for x in arrays) else float32


def _complex_of(real: DType) -> DType:
    return complex128 if real is float64 else complex64


def _over_parts(
    formula: Formula, inputs: Sequence[Value | Number]
) -> tuple[Scalar, list[Value | Number]]:
    """The formula over real inputs, and those inputs."""
    flat: list[Value | Number] = []
    stand_ins: list[Scalar] = []
    for x in inputs:
        is_complex = x.dtype.is_complex if isinstance(x, Value) else x.type is complex
        flat += x.parts() if is_complex else [x]
        names = operands(len(flat))
        stand_ins.append(Complex(*names[-2:]) if is_complex else names[-1])
    return on_parts(formula, stand_ins), flat


def _complex_product(term: Term, kept: int, dtype: DType) -> Value:
    """Multiplies half of the factors by the other half until one is left."""
    program, shape = term.x.program, term.x.shape[:kept]
    factors = program.empty(term.x.shape, dtype)
    Elementwise(factors, (term,)).lower_generically()
    count = math.prod(term.x.shape[kept:])
    factors = factors.reshape((*shape, count))
    while count > 1:
        half, odd = divmod(count, 2)
        fewer = program.empty((*shape, half + odd), dtype)
        pairs = (Term(factors.narrow(kept, 0, half)), Term(factors.narrow(kept, half, half)))
        Elementwise(fewer.narrow(kept, 0, half), pairs, ("mul",)).lower_generically()
        program.copy(fewer.narrow(kept, half, odd), factors.narrow(kept, 2 * half, odd))
        factors, count = fewer, half + odd
    return factors.select(kept, 0)
