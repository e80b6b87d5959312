"""Gradients of the norms. The statistics are measured again, as the forward pass keeps none."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._core import formula as f
from ..._core.derivative import derivative
from ..._core.dtype import compute_type
from ..._core.formula import ACTIVATIONS, EPILOGUES, operands
from ..._core.norms import NORMED, OTHER
from ..._core.value import Value
from .._checks import as_activation
from .._elementwise import A, B
from .._norm import read_settings
from .._normalizing import DEFAULT_EPS, Settings, as_eps, measure
from .._options import Ints
from .._raw_views import clear
from .call import Call, Inputs, Rule


class _Outs(NamedTuple):
    """Where the wanted gradients go. Each is shaped as its operand is in the norm."""

    x: Value | None
    weight: Value | None
    bias: Value | None
    other: Value | None = None
    mean: Value | None = None
    variance: Value | None = None


def _differentiate(
    outs: _Outs,
    incoming: Value,
    x: Value,
    axes: Sequence[int],
    settings: Settings,
    running: tuple[Value, Value] | None = None,
    bypass: Value | None = None,
) -> None:
    """`bypass` is a further gradient of x, which has not come through the norm."""
    if not x.numel:
        for out in filter(None, outs):
            clear(out)
        return
    program, compute = x.program, compute_type(x.dtype)
    if running:
        centers, scale = [running[0]], program.empty(running[1].shape, compute)
        program.map(scale, 1 / f.sqrt(A + B), running[1], settings.eps, compute=compute)
    else:
        centers, scale = measure(x, axes, settings)

    read = Inputs(x.shape, compute)
    normed = functools.reduce(lambda rest, center: rest - read(center), centers, read(x))
    normed *= read(scale)
    affine = normed * read(settings.weight) if settings.weight else normed
    affine = affine + read(settings.bias) if settings.bias else affine
    seen = [affine, read(settings.other or incoming), read(incoming)]
    d_affine, d_other = (derivative(settings.epilogue, i, operands(3)[2]).of(seen) for i in (0, 1))
    d_normed = d_affine * read(settings.weight) if settings.weight else d_affine

    read.sum((outs.other, d_other))
    read.sum((outs.weight, d_affine * normed), (outs.bias, d_affine))
    read.sum(
        (outs.mean, -d_normed * read(scale)),
        (outs.variance, -0.5 * d_normed * normed * read(scale) * read(scale)),
    )
    if not outs.x:
        return
    if not running:
        # x's own statistics cancel whatever merely stretches or shifts it.
        stretch = program.empty(scale.shape, compute)
        shift = program.empty(scale.shape, compute) if centers else None
        read.sum((stretch, d_normed * normed), (shift, d_normed))
        cancelled = normed * read(stretch) + read(shift) if shift else normed * read(stretch)
        d_normed -= cancelled * read(1 / math.prod(x.shape[axis] for axis in axes))
    d_x = d_normed * read(scale)
    read.map(outs.x, d_x + read(bypass) if bypass else d_x)


def _trailing(
    call: Call,
    x: Value,
    normalized_shape: Ints,
    weight: Value | None,
    eps: float | None,
    bias: Value | None = None,
    activation: str | None = None,
    gate: Value | None = None,
    skip_bias: Value | None = None,
    post_residual: Value | None = None,
    *,
    centered: bool,
    **residuals: Value | None,
) -> None:
    program, (incoming, *of_total) = call.program, call.incoming
    count, settings = read_settings(x, centered, normalized_shape, weight, bias, eps, activation)
    if gate:
        settings = settings._replace(epilogue=NORMED * ACTIVATIONS["silu"](OTHER), other=gate)
    terms, total = [*filter(None, (x, *residuals.values(), skip_bias))], x
    if len(terms) > 1:
        total, (first, *others) = program.empty(x.shape, x.dtype), operands(len(terms))
        program.map(total, sum(others, first), *terms, compute=compute_type(x.dtype))
    d_total = program.empty(x.shape, x.dtype, name="result") if call.wants(*terms) else None
    outs = _Outs(d_total, *map(call.memory, (weight, bias, gate)))
    axes = range(x.ndim - count, x.ndim)
    _differentiate(outs, incoming, total, axes, settings, bypass=next(iter(of_total), None))
    if d_total:
        for term in terms:
            call.give(term, d_total)
    call.give(post_residual, incoming)


def _by_channels(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    eps: float | None,
    activation: str | None,
    num_groups: int | None = None,
    over_batch: bool = False,
) -> None:
    batch, channels, *spatial = x.shape
    groups, size = (num_groups, channels // num_groups) if num_groups else (channels, 1)
    shape, units = (batch, groups, size, *spatial), (1,) * len(spatial)
    shapes = [shape, *[(groups, size, *units)] * 2, shape, *[(groups, 1, *units)] * 2]

    def grouped(values: Sequence[Value | None]) -> list[Any]:
        return [value and value.reshape(to) for value, to in zip(values, shapes, strict=True)]

    given = (x, weight, bias, None, running_mean, running_var)
    outs = _Outs(*grouped([call.memory(operand) for operand in given]))
    x, weight, bias, _, mean, variance = grouped(given)
    epilogue = EPILOGUES[as_activation(activation)]
    settings = Settings(as_eps(x, eps, DEFAULT_EPS), True, weight, bias, epilogue)
    axes = [*([0] if over_batch else []), *range(2, x.ndim)]
    incoming = call.incoming[0].reshape(shape)
    _differentiate(outs, incoming, x, axes, settings, mean and (mean, variance))


RULES: dict[str, Rule] = {
    "rms_norm": functools.partial(_trailing, centered=False),
    "gated_rms_norm": functools.partial(_trailing, centered=False),
    "add_rms_norm": functools.partial(_trailing, centered=False),
    "layer_norm": functools.partial(_trailing, centered=True),
    "add_layer_norm": functools.partial(_trailing, centered=True),
    "batch_norm": functools.partial(_by_channels, over_batch=True),
    "instance_norm": _by_channels,
    "group_norm": _by_channels,
}
