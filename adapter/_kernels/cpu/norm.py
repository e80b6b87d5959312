"""RMS norm and softmax. A row comes from memory once; later passes find it in the cache."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..._core.dtype import float32
from ..._core.formula import Formula
from .arrays import Array, Row, Span, Task, spans, stack_matrix
from .conversion import convert, rounded
from .language import F32, Reg, Variable, constant, fma, intrinsic, larger, loop, smaller, when
from .maths import across_lanes, evaluate, exp, lane_sum
from .target import WIDE

# Rows up to this wide keep their first pass's results on the stack; wider ones compute them again.
KEPT_WIDTH = 8192


def rms_norm(
    task: Task,
    rows: list[Reg],
    width: Reg,
    out: Array,
    total: Array | None,
    terms: list[Array],
    weight: Array | None,
    bias: Array | None,
    post_residual: Array | None,
    eps: Reg,
    epilogue: Formula,
) -> None:
    for index in task.indices(*rows):
        sources = [term.row(*index) for term in terms]
        squares = Variable(constant(0, F32, WIDE))
        for span, partial in _summing_spans(width, squares):
            values = _sum_of(sources, span)
            if total:
                total.row(*index).store(span, values)
            partial.value = fma(values, values, partial.value)
        mean_square = lane_sum(squares.value) / convert(width, float32)
        scale = 1.0 / intrinsic("sqrt", mean_square + convert(eps, float32))

        for span in spans(0, width):
            for term, source in zip(terms, sources, strict=True):
                _prefetch_next_row(term, source, span)
            values = _sum_of(sources, span) * scale
            if weight:
                values *= weight.row(*index).load(span)
            if bias:
                values += bias.row(*index).load(span)
            values = evaluate(epilogue, [values])
            if post_residual:
                values += post_residual.row(*index).load(span)
            out.row(*index).store(span, values)


def softmax(task: Task, rows: list[Reg], width: Reg, out: Array, x: Array) -> None:
    kept, is_kept = stack_matrix(1, KEPT_WIDTH).first, width <= KEPT_WIDTH
    for index in task.indices(*rows):
        source, target = x.row(*index), out.row(*index)
        peaks = Variable(constant(-math.inf, F32, WIDE))
        for span in spans(0, width):
            peaks.value = larger(span.or_else(source.load(span), -math.inf), peaks.value)
        peak = across_lanes(larger, peaks.value)

        sums = Variable(constant(0, F32, WIDE))
        for span, partial in _summing_spans(width, sums):
            _prefetch_next_row(x, source, span)
            weights = exp(source.load(span) - peak)
            kept.store(Span(span.start & (KEPT_WIDTH - 1)), weights)  # type: ignore[operator]
            partial.value += span.or_else(weights, 0.0)
        scale = 1.0 / lane_sum(sums.value)

        with when(is_kept):
            for span in spans(0, width):
                target.store(span, kept.load(Span(span.start)) * scale)
        with when(~is_kept):
            for span in spans(0, width):
                target.store(span, exp(source.load(span) - peak) * scale)


def _summing_spans(width: Reg, total: Variable) -> Iterator[tuple[Span, Variable]]:
    """Spans, each with a partial sum to add to. Short sums keep rounding small on wide rows."""
    for block in loop(0, width, 2048):
        partial = Variable(constant(0, F32, WIDE))
        for span in spans(block, smaller(block + 2048, width)):
            yield span, partial
        total.value += partial.value


def _sum_of(sources: list[Row], span: Span) -> Reg:
    first, *others = (source.load(span) for source in sources)
    return rounded(sum(others, first), sources[0].dtype) if others else first


def _prefetch_next_row(array: Array, row: Row, span: Span) -> None:
    """Keep memory busy during a pass that would otherwise only compute."""
    row.prefetch(span, array.strides[-1] * array.dtype.itemsize)
