"""What the operations on dense tensors do. `out` only declares the parameter."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._core import dtype as dtypes
from .._core import terms
from .._core.dtype import DType
from .._core.formula import IDENTITY
from .._core.primitives import Contract
from .._core.terms import ConjugatedContract, Elementwise, ScaledReduce, Term
from .._core.value import Number, Value
from ..ops import _einsum, _network
from ..ops._checks import broadcast_to, check_dtype
from ..ops._equation import Equation, Labels, parse
from ..ops._options import as_choice

FLOATS = (*dtypes.MODEL_FLOATS, dtypes.float64, dtypes.complex64, dtypes.complex128)
_OF_NOTHING = {"add": 0.0, "mul": 1.0}


def contraction(
    equation: str,
    operands: tuple[Value, ...],
    conjugate: object,
    alpha: Number | None,
    beta: Number | None,
    addend: Value | None,
    library: str | None,
    *,
    out: Value | None = None,
) -> Value:
    program = operands[0].program
    marked = [x.buffer for x in to_conjugate(operands, conjugate)]
    result = _einsum.contract(equation, operands, alpha, beta, addend, library)
    if not marked or not program.primitives:
        return result
    # A factor that only the last step reads can be conjugated on the way. Others take a copy.
    last, _ = program.primitives[-1]
    if isinstance(last, Contract) and {*marked} <= {last.a.buffer, last.b.buffer}:
        del program.primitives[-1]
        flags = (last.a.buffer in marked, last.b.buffer in marked)
        program.emit(ConjugatedContract(last.out, last, flags))
        return result
    program.primitives.clear()
    copies = tuple([terms.conjugate(x) if x.buffer in marked else x for x in operands])
    return _einsum.contract(equation, copies, alpha, beta, addend, library)


def elementwise(
    equation: str,
    operands: tuple[Value, ...],
    operators: object,
    unary: object,
    alpha: Number,
    beta: Number | None,
    gamma: Number | None,
    dtype: object,
    library: str | None,
    *,
    out: Value | None = None,
) -> Value:
    program, count = operands[0].program, len(operands)
    force(operands[0], library)
    parsed = parse(equation, [x.shape for x in operands])
    for label in parsed.sizes:
        if label not in parsed.output:
            name = label if isinstance(label, str) else "..."
            raise ValueError(f"the output of {equation!r} lacks {name!r}, and nothing is summed")
    scales = [alpha, beta, gamma][:count]
    views = [
        _along(x, own, parsed.output, parsed)
        for x, own in zip(operands, parsed.inputs, strict=True)
    ]
    parts = tuple(map(_term, views, scales, _one_each("unary", unary, count)))
    joins = tuple([_operator(name, parts) for name in _one_each("op", operators, count - 1)])
    result = _result(parsed, parts, dtype)
    if count > 1 and parsed.inputs[-1] == parsed.output:
        program.may_be_destination.append(operands[-1])
    program.emit(Elementwise(result, parts, joins))
    return result


def permutation(
    equation: str,
    x: Value,
    unary: object,
    alpha: Number,
    dtype: object,
    library: str | None,
    *,
    out: Value | None = None,
) -> Value:
    return elementwise(equation, (x,), (), (unary,), alpha, None, None, dtype, library)


def reduction(
    equation: str,
    x: Value,
    operator: object,
    unary: object,
    alpha: Number,
    beta: Number | None,
    addend: Value | None,
    library: str | None,
    *,
    out: Value | None = None,
) -> Value:
    program = x.program
    force(x, library)
    parsed = parse(equation, [x.shape])
    reduced = [label for label in parsed.sizes if label not in parsed.output]
    term = _term(_along(x, parsed.inputs[0], (*parsed.output, *reduced), parsed), alpha, unary)
    name = _operator(operator, [Term(x)])
    added = _term(broadcast_to(addend, parsed.shape), beta, "identity") if addend else None
    result = _result(parsed, [term, added] if added else [term], None)
    program.may_be_destination += [addend] if addend else []
    if not reduced:
        program.emit(terms.scaled_sum(result, term, added))
    elif math.prod([parsed.sizes[label] for label in reduced]):
        program.emit(ScaledReduce(result, term, name, added))
    elif name in _OF_NOTHING:
        total = program.empty((), terms.precision_of(result))
        program.map(total, IDENTITY, _OF_NOTHING[name], compute=total.dtype)
        program.emit(
            terms.scaled_sum(result, Term(total.broadcast(parsed.shape), term.scale), added)
        )
    else:
        raise ValueError(f"x has shape {x.shape}, and there is no {name} of no elements")
    return result


def force(x: Value, library: str | None) -> None:
    _einsum.force_library(x.program, library)


def to_conjugate(operands: Sequence[Value], conjugate: object) -> list[Value]:
    flags = (False,) * len(operands) if conjugate is None else conjugate
    if not isinstance(flags, tuple) or not all(flag in (False, True) for flag in flags):
        raise TypeError(f"conjugate must hold True or False for each operand; got {conjugate!r}")
    if len(flags) != len(operands):
        raise ValueError(f"conjugate has {len(flags)} entries, for {len(operands)} operands")
    return [x for x, flag in zip(operands, flags, strict=True) if flag and x.dtype.is_complex]


def as_scale(x: Value, number: Number) -> Number:
    """Passed as a float, 2 runs the kernel that 2.5 does."""
    if number.type is int:
        x.program.require_range(number, dtypes.int64)
    return Number(number.name, number.argument, complex if number.type is complex else float)


def check_holds(dtype: DType, parts: Sequence[Term]) -> None:
    for x, scale, _ in parts if not dtype.is_complex else ():
        if x.dtype.is_complex:
            raise TypeError(f"{x.name} is {x.dtype}, but the result is {dtype}")
        if scale and scale.type is complex:
            raise TypeError(f"{scale.name} is a complex, but the result is {dtype}")


def _along(x: Value, own: Labels, labels: Labels, equation: Equation) -> Value:
    return _network.Term.of(x, own).view(labels, equation.sizes)


def _term(x: Value, scale: Number | None, unary: object) -> Term:
    check_dtype(x, FLOATS)
    name = as_choice("unary", unary, terms.UNARY)
    if x.dtype.is_complex and name not in terms.COMPLEX_UNARY:
        raise TypeError(f"unary is {name!r}, which needs real numbers, but {x.name} is {x.dtype}")
    is_idle = name == "conj" and not x.dtype.is_complex
    return Term(x, scale and as_scale(x, scale), "identity" if is_idle else name)


def _operator(operator: object, parts: Sequence[Term]) -> str:
    name = as_choice("op", operator, terms.BINARY)
    for x, scale, _ in parts if name in ("max", "min") else ():
        if x.dtype.is_complex or (scale and scale.type is complex):
            raise TypeError(f"op is {name!r}, but the term of {x.name} is complex and has no order")
    return name


def _one_each(name: str, value: object, count: int) -> tuple[object, ...]:
    values = value if isinstance(value, tuple) else (value,) * count
    if len(values) != count:
        raise ValueError(f"{name} must be one name or a sequence of {count}; got {value!r}")
    return values


def _result(equation: Equation, parts: Sequence[Term], dtype: object) -> Value:
    """Its dtype is the one asked for, or else the destination's, or else the promoted one."""
    program = parts[0].x.program
    if dtype is not None:
        chosen = dtypes.as_dtype(dtype)
    elif program.destination:
        chosen = program.destination.dtype
    else:
        chosen = _network.promoted([term.x for term in parts])
    if chosen not in FLOATS:
        raise TypeError(f"the result must be floating or complex, of 16 bits or more; got {chosen}")
    check_holds(chosen, parts)
    return program.result(equation.shape, chosen)
