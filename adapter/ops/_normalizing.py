"""Runs a norm as one kernel over rows where it can, and otherwise as reductions and a map.

The second way reads x more than once, but takes float64, and any axes with any strides.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from .._core import formula as f
from .._core.dtype import MODEL_FLOATS, compute_type, float64
from .._core.formula import IDENTITY, Formula, operands
from .._core.layout import Shape
from .._core.norms import COUNT, EPS, SQUARES, Norm
from .._core.reducing import Combine
from .._core.value import Value
from ._checks import check_parameter_dtype, check_same_dtype
from ._elementwise import A, B, D
from ._options import as_float, as_positive
from ._reduced_axes import Reduction

FLOATS = (*MODEL_FLOATS, float64)
DEFAULT_EPS = 1e-5
OVER_ROOT_MEAN = 1 / f.sqrt(SQUARES / COUNT + EPS)
# From this many elements on, reading x thrice in order beats reading it once across its strides.
_MANY = 1 << 16


class Settings(NamedTuple):
    """A `Norm` without its shape. The tensors broadcast to x."""

    eps: float
    centered: bool = False
    weight: Value | None = None
    bias: Value | None = None
    epilogue: Formula = IDENTITY
    other: Value | None = None
    scale: Formula = OVER_ROOT_MEAN


def as_eps(x: Value, eps: float | None, default: float) -> float:
    if eps is None:
        return default
    if x.dtype is not float64:
        return as_positive("eps", eps, or_zero=True)
    if as_float("eps", eps, wide=True) < 0:
        raise ValueError(f"eps must be zero or positive; got {eps!r}")
    return float(eps)


def check_parameter(x: Value, parameter: Value, shape: Shape | None = None) -> None:
    (check_same_dtype if x.dtype is float64 else check_parameter_dtype)(x, parameter)
    if shape is not None and parameter.shape != shape:
        raise ValueError(f"{parameter.name} must have shape {shape}; got {parameter.shape}")


def suits_a_kernel(rows: Value) -> bool:
    """Whether one kernel can take these rows, and is the quicker way."""
    lies_across = abs(rows.strides[-1]) > 1 and any(
        size > 1 and abs(stride) == 1 for size, stride in zip(rows.shape, rows.strides, strict=True)
    )
    return rows.dtype in MODEL_FLOATS and not (lies_across and rows.numel >= _MANY)


def normalize_trailing(
    out: Value,
    x: Value,
    axes: int,
    settings: Settings,
    *,
    addends: Sequence[Value] = (),
    total: Value | None = None,
    run_axes: int = 0,
) -> None:
    """Normalise x + addends over its last `axes`. Weight and bias are constant along the last
    `run_axes` of those."""
    program, split = x.program, x.ndim - axes
    if not x.numel:
        return
    shape, run = (*x.shape[:split], math.prod(x.shape[split:])), math.prod(x.shape[::-1][:run_axes])
    rows, target = x.view(shape), out.view(shape)
    if rows is None and x.numel < _MANY:
        rows = x.reshape(shape)
    if not (rows and target and suits_a_kernel(rows) and (run == 1 or shape[-1] < 2**32)):
        if total:
            first, *others = operands(1 + len(addends))
            program.map(total, sum(others, first), x, *addends, compute=compute_type(x.dtype))
        # With channels last, a group's few are too short a row, so each channel is summed alone.
        later = range(split, x.ndim - run_axes) if run > 1 and x.strides[split] == 1 else ()
        normalize_by_reductions(out, total or x, range(split, x.ndim), settings, later)
        return

    def as_rows(value: Value) -> Value:
        return value.broadcast(x.shape).reshape(shape)

    def as_entries(parameter: Value) -> Value:
        full, kept = parameter.broadcast(x.shape), x.ndim - run_axes
        entries = full.restride(x.shape[:kept], full.strides[:kept])
        return entries.reshape((*shape[:-1], shape[-1] // run))

    eps, centered, weight, bias, epilogue, other, scale = settings
    program.emit(
        Norm(
            *(target, rows, scale, eps, centered),
            weight=weight and as_entries(weight),
            bias=bias and as_entries(bias),
            epilogue=epilogue,
            other=other and as_rows(other),
            addends=tuple(map(as_rows, addends)),
            total=total and as_rows(total),
            run=run if weight or bias else 1,
        )
    )


def normalize_by_reductions(
    out: Value, x: Value, axes: Sequence[int], settings: Settings, later: Sequence[int] = ()
) -> None:
    if x.numel:
        centers, scale = measure(x, axes, settings, later)
        apply_statistics(out, x, centers, A, [scale], settings)


def measure(
    x: Value, axes: Sequence[int], settings: Settings, later: Sequence[int] = ()
) -> tuple[list[Value], Value]:
    """What to subtract from x, and the scale of the rest, in shapes that broadcast to x.

    The passes over x keep the `later` ones of its `axes`, which are summed after them.
    """
    program, compute = x.program, compute_type(x.dtype)
    reduction = Reduction(x, tuple([axis for axis in axes if axis not in later]))
    count = math.prod(x.shape[axis] for axis in axes)
    mean, rest, scale = (reduction.temporary(compute) for _ in range(3))

    def shaped(statistic: Value) -> Value:
        return beside(x, reduction.axes, statistic)

    def complete(statistic: Value) -> Value:
        if not later:
            return shaped(statistic)
        remaining = Reduction(shaped(statistic), tuple(later))
        total = remaining.temporary(compute)
        remaining.reduce(total, Combine.SUM, A, [remaining.x], compute)
        return beside(shaped(statistic), later, total)

    if settings.centered:
        reduction.reduce(mean, Combine.SUM, A, [reduction.x], compute)
        program.map(shaped(mean), A / B, complete(mean), count, compute=compute)
        # The first sum is what rounding kept out of the mean.
        inputs, deviation = [reduction.x, reduction.spread(mean)], A - B
        reduction.sum_both([rest, scale], (deviation, deviation * deviation), inputs, compute)
        program.map(shaped(rest), A / B, complete(rest), count, compute=compute)
        centers, squares = [shaped(mean), shaped(rest)], f.at_least(SQUARES - D * D * COUNT, 0)
    else:
        reduction.reduce(scale, Combine.SUM, A * A, [reduction.x], compute)
        centers, squares = [], SQUARES
    measures: list[Value | float] = [complete(scale), count, settings.eps, *centers[1:]]
    program.map(shaped(scale), settings.scale.of([squares, COUNT, EPS]), *measures, compute=compute)
    return centers, shaped(scale)


def apply_statistics(
    out: Value,
    x: Value,
    centers: Sequence[Value],
    scale: Formula,
    scale_operands: Sequence[Value | float],
    settings: Settings,
) -> None:
    """One map: out = epilogue((x - centers) * scale(its operands) * weight + bias, other)."""
    inputs: list[Value | float] = []

    def read(operand: Value | float) -> Formula:
        inputs.append(operand)
        return operands(len(inputs))[-1]

    value = read(x)
    for center in centers:
        value -= read(center)
    value *= scale.of([*map(read, scale_operands)])
    if settings.weight:
        value *= read(settings.weight)
    if settings.bias:
        value += read(settings.bias)
    formula = settings.epilogue.of([value, read(settings.other)] if settings.other else [value])
    x.program.map(out, formula, *inputs, compute=compute_type(x.dtype))


def beside(x: Value, axes: Sequence[int], statistic: Value) -> Value:
    """A statistic over `axes`, in a shape that broadcasts to x."""
    return statistic.reshape(tuple([1 if i in axes else n for i, n in enumerate(x.shape)]))
