"""What `einsum` and `contract` do, once their arguments are sorted out."""

from __future__ import annotations

from collections.abc import Sequence

from .._core import dtype as dtypes
from .._core.device import CPU
from .._core.dtype import DType, Kind
from .._core.preferences import LIBRARIES
from .._core.primitives import Scaling
from .._core.program import Program
from .._core.value import Number, Value
from ._checks import broadcast_to
from ._equation import Equation, parse
from ._network import Term, multiply_out, promoted
from ._options import as_choice


def einsum(
    equation: str, operands: tuple[Value, ...], library: str | None, *, out: Value | None = None
) -> Value:
    """`out` only declares the parameter: `program.result` supplies it."""
    force_library(operands[0].program, library)
    return evaluate(parse(equation, [x.shape for x in operands]), operands)


def evaluate(equation: Equation, operands: Sequence[Value]) -> Value:
    program, terms = operands[0].program, _terms(equation, operands)
    if len(terms) == 1 and set(equation.inputs[0]) == set(equation.output):
        return terms[0].view(equation.output, equation.sizes)
    result = _result(program, equation, promoted(operands))
    multiply_out(Term.of(result, equation.output), terms, equation.sizes)
    return result


def contract(
    equation: str,
    operands: tuple[Value, ...],
    alpha: Number | None,
    beta: Number | None,
    addend: Value | None,
    library: str | None,
    *,
    out: Value | None = None,
) -> Value:
    """Without `alpha`, nothing is scaled."""
    program = operands[0].program
    force_library(program, library)
    parsed = parse(equation, [x.shape for x in operands])
    dtype = promoted([*operands, *([addend] if addend else [])])
    for number in filter(None, (alpha, beta)):
        if dtypes.OF_PYTHON_TYPE[number.type]._kind > max(dtype._kind, Kind.INTEGER):
            raise TypeError(f"{number.name} is a {number.type.__name__}, but the result is {dtype}")
        if number.type is int:
            program.require_range(number, dtypes.int64)
    if dtype is dtypes.bool_ and alpha:
        raise TypeError("a result of dtype bool takes no alpha and no addend")
    result = _result(program, parsed, dtype)
    target = Term.of(result, parsed.output)
    if addend:
        broadcast_to(addend, parsed.shape)
        program.may_be_destination.append(addend)
        addend = (addend if addend.dtype is dtype else addend.copy(dtype)).broadcast(parsed.shape)
        addend = Term.of(addend, parsed.output).view(target.strides, parsed.sizes)
    scaling = Scaling(alpha, beta, addend) if alpha else None
    multiply_out(target, _terms(parsed, operands), parsed.sizes, scaling)
    return result


def _terms(equation: Equation, operands: Sequence[Value]) -> list[Term]:
    return [Term.of(x, labels) for x, labels in zip(operands, equation.inputs, strict=True)]


def _result(program: Program, equation: Equation, dtype: DType) -> Value:
    return program.result(equation.shape, dtype)


def force_library(program: Program, library: str | None) -> None:
    if library is None:
        return
    if as_choice("library", library, LIBRARIES) != "adapter" and program.backend.device is CPU:
        raise ValueError(f"library is {library!r}, which needs a GPU, but the operands are on cpu")
    program.preferences = program.preferences._replace(library=library)
