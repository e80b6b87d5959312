"""The two ways to multiply a row of x by quantized rows: in float32, or in int8.

Either way the row is first *prepared* in scratch memory, in the order in which the weights' codes
are decoded, so that the inner loop only loads and multiplies.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from .arrays import Row, Span, spans
from .byte_vectors import BYTES, signed_products, small_products
from .encodings import BYTE_LANES, IN_ORDER, STEP, WORDS, Step, shared_by_runs
from .language import (
    F32,
    I8,
    I32,
    Reg,
    Variable,
    constant,
    fma,
    larger,
    load,
    loop,
    pick,
    smaller,
    store,
)
from .maths import across_lanes
from .quantized_rows import QuantizedArray, Reach, Terms

# A step in int8 is its codes, then the scale of each word of them, then their sums.
_SCALES, _SUMS, _INT8_STEP = STEP, STEP + 4 * WORDS, STEP + 8 * WORDS
# Added to a small float, this leaves the nearest integer in its low bits.
_ROUNDER = 1.5 * 2.0**23


def prepare(target: Row, x: Row, weight: QuantizedArray, in_int8: bool) -> None:
    """`target` has room for the row in float32, up to a whole step."""
    last = (weight.width - 1) // STEP * STEP
    target.store(Span(last, STEP), constant(0, F32, STEP))
    for span in spans(0, weight.width, WORDS):
        target.store(Span(span.start, WORDS), x.load(span))
    for position in loop(0, weight.width, STEP):
        values = [target.load(Span(position + i, WORDS)) for i in range(0, STEP, WORDS)]
        if in_int8:
            _round_step(_int8_step(target, position), values, weight.format.integer_order)
        else:
            target.store(Span(position, STEP), pick(values, weight.float_order))


def _int8_step(prepared: Row, position: Reg) -> Reg:
    return prepared.pointer + position * (_INT8_STEP // STEP)


def _round_step(target: Reg, values: list[Reg], order: Sequence[int]) -> None:
    """Each half gets its own scale. With a NaN or an infinity that is NaN, and so is every sum."""
    scales, codes = [], []
    for half in (values[:4], values[4:]):
        # As integers, NaN ranks above every other magnitude.
        magnitudes = functools.reduce(larger, [abs(x).bits_as(I32) for x in half])
        largest = across_lanes(larger, magnitudes).bits_as(F32)
        scale = largest / 127.0 + largest * 0.0
        ratios = [smaller(larger(x / scale, -127.0), 127.0) for x in half]
        codes += [(ratio + _ROUNDER).bits_as(I32) for ratio in ratios]
        scales.append(scale)
    rounded = pick(codes, range(STEP)).cast("trunc", I8)
    halves = [pick([rounded], order[start : start + BYTES]) for start in (0, BYTES)]
    store(target, halves[0])
    store(target + BYTES, halves[1])
    store(target + _SCALES, shared_by_runs(scales)(tuple(order[:BYTES:4])))
    ones = constant(1, I8, BYTES)
    store(target + _SUMS, small_products([(ones, half) for half in halves]))


def float_lanes(weight: QuantizedArray) -> int:
    """Of the totals of `add_float_products`."""
    is_bytes = weight.format.order == IN_ORDER and weight.reach is not Reach.ANY
    return BYTE_LANES if is_bytes else WORDS


def _joined(terms: list[Terms], lanes: int) -> list[Terms]:
    """Neighbours as one vector, which LLVM sees was never cut. They share their scale."""
    if lanes == WORDS:
        return terms
    wide = functools.cache(lambda scale: pick([scale], [0] * lanes))
    return [
        Terms(pick([first.numbers, second.numbers], range(lanes)), wide(first.scale), None)
        for first, second in zip(terms[::2], terms[1::2], strict=True)
    ]


def add_float_products(
    totals: list[list[Variable]],
    prepared: list[Row],
    position: Reg,
    weight: QuantizedArray,
    steps: list[Step],
) -> None:
    """Add the products of steps[j] and prepared[i] to the lanes of totals[j][i]."""
    # With one row, it takes fewer instructions to scale the sums than the values.
    scales_sums = len(prepared) == 1 and not steps[0].minimum and weight.reach is not Reach.ROW
    lanes = float_lanes(weight)
    columns = [_joined(list(weight.terms(step)), lanes) for step in steps]
    partials: dict[int, Reg] = {}
    # The weight rows take turns, so that no product waits for the one before it.
    for k in range(STEP // lanes):
        lefts = [row.load(Span(position + k * lanes, lanes)) for row in prepared]
        for j, (column, own) in enumerate(zip(columns, totals, strict=True)):
            terms = column[k]
            if not scales_sums:
                values = terms.values
                for left, total in zip(lefts, own, strict=True):
                    total.value = fma(left, values, total.value)
                continue
            factors = lefts[0], terms.numbers
            partials[j] = fma(*factors, partials[j]) if j in partials else factors[0] * factors[1]
            if terms is column[-1] or terms.scale is not column[k + 1].scale:
                own[0].value = fma(partials.pop(j), terms.scale, own[0].value)


def add_int8_products(
    totals: list[list[Variable]],
    prepared: list[Row],
    position: Reg,
    weight: QuantizedArray,
    steps: list[Step],
) -> None:
    """As `add_float_products`, for numbers that are `integers`."""
    form, words = weight.format, weight.format.integer_order[:BYTES:4]
    integers, offset = form.numbers.integers, form.numbers.offset
    assert integers
    rights = [[*map(integers, form.rearranged(step.codes, form.integer_order))] for step in steps]
    for i, row in enumerate(prepared):
        left = _int8_step(row, position)
        codes = [load(left + start, I8, BYTES) for start in (0, BYTES)]
        scales, sums = load(left + _SCALES, F32, WORDS), load(left + _SUMS, I32, WORDS)
        for step, right, own in zip(steps, rights, totals, strict=True):
            assert step.scale
            pairs = list(zip(right, codes, strict=True))
            if offset is None:
                exact = signed_products(pairs, sums)
            else:
                exact = small_products(pairs) - sums * offset
            products, total = exact.cast("sitofp", F32), own[i].value
            if step.zero:
                products = fma(-step.zero(words), sums.cast("sitofp", F32), products)
            if step.minimum:
                total = fma(-step.minimum(words), sums.cast("sitofp", F32) * scales, total)
            own[i].value = fma(products, step.scale(words) * scales, total)
