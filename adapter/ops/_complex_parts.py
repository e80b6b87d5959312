"""A formula over complex inputs, as Maps over their real and imaginary parts."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.complex_formula import Complex, as_complex, on_parts
from .._core.dtype import DType
from .._core.formula import Formula, operands
from .._core.primitives import ComplexMap, MapInput
from .._core.value import Number, Value


def map_parts(
    out: Value, formula: Formula, inputs: Sequence[Value | Number | complex], compute: DType
) -> None:
    program = out.program
    split = [_parts(x) for x in inputs]
    flat = [part for parts in split for part in parts]
    names = iter(operands(len(flat)))
    stand_ins = [Complex(next(names), next(names)) if len(p) > 1 else next(names) for p in split]
    result = on_parts(formula, stand_ins)
    if not out.dtype.is_complex:
        assert isinstance(result, Formula)
        program.map(out, result, *flat, compute=compute)
        return

    result = as_complex(result)
    if result == _on_each_part(formula, stand_ins) and _can_interleave(out, inputs):
        # As for a sum. One Map then serves both parts, and moves whole vectors.
        both = [_interleaved(x) if isinstance(x, Value) else _parts(x)[0] for x in inputs]
        program.map(_interleaved(out), formula, *both, compute=compute)
        return
    # A destination may be one of the inputs, whose real part the second Map may still need.
    at_risk = {x.real for x in stand_ins if isinstance(x, Complex)}
    waits = program.destination is not None and not at_risk.isdisjoint(_reads(result.imag))
    shaped = tuple([x.broadcast(out.shape) if isinstance(x, Value) else x for x in flat])
    program.emit(ComplexMap(out, (result.real, result.imag), shaped, compute, waits))


def _parts(x: Value | Number | complex) -> Sequence[MapInput]:
    if isinstance(x, Value):
        return x.parts() if x.dtype.is_complex else (x,)
    if isinstance(x, Number):
        return x.parts() if x.type is complex else (x,)
    return (x.real, x.imag) if isinstance(x, complex) else (x,)


def _on_each_part(formula: Formula, stand_ins: Sequence[Complex | Formula]) -> Complex:
    reals = [x.real if isinstance(x, Complex) else x for x in stand_ins]
    imags = [x.imag if isinstance(x, Complex) else x for x in stand_ins]
    return Complex(formula.of(reals), formula.of(imags))


def _can_interleave(out: Value, inputs: Sequence[Value | Number | complex]) -> bool:
    """Whether the inputs are all real numbers, or dense complex tensors of the result's shape."""
    return all(
        x.dtype.is_complex and x.shape == out.shape and x.is_dense
        if isinstance(x, Value)
        else len(_parts(x)) == 1
        for x in (out, *inputs)
    )


def _interleaved(x: Value) -> Value:
    return x.parts()[0].restride((2 * x.numel,), (1,))


def _reads(formula: Formula) -> set[Formula]:
    return formula.evaluate(
        lambda index: {operands(index + 1)[index]},
        lambda constant: set(),
        lambda function, *reads: set().union(*reads),
    )
