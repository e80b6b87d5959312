"""What the operations on block-sparse tensors do, given each one's vector and Pattern."""

from __future__ import annotations

import functools

from .._core import terms
from .._core.blocks import BlockContract, Blocks, Pattern, fill_with_zeros, products
from .._core.dtype import DType
from .._core.layout import Shape
from .._core.terms import Term
from .._core.value import Number, Value
from ..ops._checks import check_dtype
from ..ops._equation import Label, parse
from ..ops._network import promoted
from ._dense import FLOATS, as_scale, check_holds, force, to_conjugate


def pack(blocks: tuple[Value, ...], pattern: Pattern, dtype: DType | None) -> Value:
    for x, block in zip(blocks, pattern.coordinates, strict=True):
        if x.shape != (wanted := pattern.shape_of(block)):
            raise ValueError(f"block {block} has shape {x.shape}, but its sections make {wanted}")
    values = blocks[0].program.empty((pattern.numel,), dtype or promoted(blocks), name="the blocks")
    check_dtype(values, FLOATS)
    for x, block in zip(blocks, pattern.coordinates, strict=True):
        values.program.copy(pattern.stored(values, block), x)
    return values


def cut(x: Value, pattern: Pattern) -> Value:
    check_dtype(x, FLOATS)
    values = x.program.empty((pattern.numel,), x.dtype)
    for block in pattern.coordinates:
        x.program.copy(pattern.stored(values, block), pattern.placed(x, block))
    return values


def spread(values: Value, pattern: Pattern) -> Value:
    dense = values.program.empty(pattern.shape, values.dtype)
    if pattern.numel < dense.numel:
        fill_with_zeros(dense)
    for block in pattern.coordinates:
        values.program.copy(pattern.placed(dense, block), pattern.stored(values, block))
    return dense


@functools.lru_cache(maxsize=256)
def arrange(
    equation: str, a: Pattern, b: Pattern, addend: Pattern | None, out: Pattern | None
) -> tuple[Blocks, Blocks, Blocks]:
    """The two factors and the result, which has out's blocks or else all that can be nonzero."""
    parsed = parse(equation, [a.shape, b.shape])
    sections: dict[Label, Shape] = {}
    for position, (pattern, labels) in enumerate(zip((a, b), parsed.inputs, strict=True)):
        for label, sizes in zip(labels, pattern.sections, strict=True):
            if labels.count(label) > 1:
                raise ValueError(f"block-sparse operand {position} has label {label!r} twice")
            if sections.setdefault(label, sizes) != sizes:
                raise ValueError(
                    f"label {label!r} has sections {sections[label]} in operand 0, "
                    f"but sections {sizes} in operand 1"
                )
    wanted = tuple([sections[label] for label in parsed.output])
    for name, given in (("addend", addend), ("out", out)):
        if given and given.sections != wanted:
            raise ValueError(f"{name} has sections {given.sections}, but the result has {wanted}")
    letters = {label: chr(ord("a") + index) for index, label in enumerate(sections)}
    first, second, last = (
        "".join([letters[x] for x in own]) for own in (*parsed.inputs, parsed.output)
    )
    left, right = Blocks(a, first), Blocks(b, second)
    if out is None:
        reached = {block for block, _, _ in products(left, right, last)}
        out = Pattern(wanted, tuple(sorted(reached.union(addend.coordinates if addend else ()))))
    return left, right, Blocks(out, last)


def contraction(
    operands: tuple[Value, ...],
    blocks: tuple[tuple[Pattern, str], ...],
    conjugate: object,
    alpha: Number,
    beta: Number | None,
    addend: Value | None,
    addend_pattern: Pattern | None,
    library: str | None,
    *,
    out: Value | None = None,
) -> Value:
    program = operands[0].program
    force(operands[0], library)
    left, right, last = (Blocks(*each) for each in blocks)
    dtype = promoted([*operands, addend] if addend else operands)
    result = program.result((last.pattern.numel,), dtype)
    alpha = as_scale(result, alpha)
    check_holds(dtype, [Term(result, alpha), Term(result, beta)])
    marked = to_conjugate(operands, conjugate)
    factors = [terms.conjugate(x) if x in marked else x for x in operands]
    a, b = (x if x.dtype is dtype else x.copy(dtype) for x in factors)
    added = None
    if addend and addend_pattern and beta:
        program.may_be_destination.append(addend)
        added = Term(
            _rearranged(addend, addend_pattern, last.pattern, dtype), as_scale(result, beta)
        )
    program.emit(BlockContract(result, a, b, (left, right, last), alpha, added))
    return result


def _rearranged(values: Value, own: Pattern, wanted: Pattern, dtype: DType) -> Value:
    if own == wanted:
        return values if values.dtype is dtype else values.copy(dtype)
    result = values.program.empty((wanted.numel,), dtype)
    fill_with_zeros(result)
    for block in own.coordinates:
        if block in wanted.starts:
            values.program.copy(wanted.stored(result, block), own.stored(values, block))
    return result
