"""Matrix products with a quantized weight, which is never decoded as a whole."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from .._core.device import CPU
from .._core.dtype import MODEL_FLOATS, compute_type
from .._core.formula import EPILOGUES, IDENTITY, Formula
from .._core.layout import broadcast_shapes
from .._core.products import finish_product
from .._core.quantized import Projection, Quantized, QuantizedMatmul
from .._core.quantized_views import Tile, as_matrices, granules, narrow, tiles
from .._core.value import Value
from ._checks import (
    as_activation,
    broadcast_to,
    check_dtype,
    check_parameter_dtype,
    check_same_dtype,
)
from ._declare import op
from ._gated import GATES, halves
from ._linalg import _multiply
from ._options import as_choice
from ._quantized_parts import FLOATS, check_unflattened, decoded

COMPUTE_MODES = ("exact_fp", "int8")
# The values decoded at a time. A GPU needs more of them to be worth a launch.
CPU_PANEL, GPU_PANEL = 1 << 20, 1 << 23


@op()
def qlinear_woq(
    x: Value,
    weight: Quantized,
    bias: Value | None = None,
    *,
    activation: str | None = None,
    compute_mode: str = "exact_fp",
) -> Value:
    """`linear` with a quantized weight `[out, in]`. Sums are float32; the result has x's dtype.

    `compute_mode="int8"` lets the kernel round x to int8 in blocks, which is faster and lossy.

    >>> ad.ones(2).qlinear_woq(ad.tensor([[127.0, -3.0]]).quantize_to_scheme("int8")).tolist()
    [124.0]
    """
    return _linear(x, weight, bias, activation, compute_mode)


@op(writes="out")
def qlinear_woq_(
    x: Value,
    weight: Quantized,
    out: Value,
    bias: Value | None = None,
    *,
    activation: str | None = None,
    compute_mode: str = "exact_fp",
) -> Value:
    """`qlinear_woq` into `out`, which is returned."""
    return _linear(x, weight, bias, activation, compute_mode)


@op()
def qmatmul_woq(
    x: Value,
    other: Quantized,
    bias: Value | None = None,
    *,
    activation: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    compute_mode: str = "exact_fp",
) -> Value:
    """`matmul` with a quantized `other`, which is `[..., k, n]`, or `[..., n, k]` if transposed.

    One `[n, k]` matrix takes the kernels of `qlinear_woq`. Any other is decoded panel by panel.

    >>> ad.ones(2).qmatmul_woq(ad.tensor([[1.0], [2.5]]).quantize(0.5)).tolist()
    [3.5]
    """
    return _product(x, other, bias, activation, compute_mode, transpose_a, transpose_b)


@op(writes="out")
def qmatmul_woq_(
    x: Value,
    other: Quantized,
    out: Value,
    bias: Value | None = None,
    *,
    activation: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    compute_mode: str = "exact_fp",
) -> Value:
    """`qmatmul_woq` into `out`, which is returned."""
    return _product(x, other, bias, activation, compute_mode, transpose_a, transpose_b)


def _linear(
    x: Value, weight: Quantized, bias: Value | None, activation: str | None, compute_mode: str
) -> Value:
    if len(weight.shape) > 2:
        raise ValueError(f"weight must have shape [out, in]; got {weight.shape}")
    return _product(x, weight, bias, activation, compute_mode, False, True)


def _product(
    x: Value,
    weight: Quantized,
    bias: Value | None,
    activation: str | None,
    compute_mode: str,
    transpose_a: bool,
    transpose_b: bool,
) -> Value:
    check_dtype(x, FLOATS)
    check_unflattened(weight)
    activation = as_activation(activation, also=GATES)
    int8_activations = as_choice("compute_mode", compute_mode, COMPUTE_MODES) == "int8"
    x = x.swap(-1, -2) if transpose_a and x.ndim > 1 else x
    is_vector = len(weight.shape) == 1
    depth_is_last = transpose_b or is_vector
    batch = broadcast_shapes(x.shape[:-2], weight.shape[:-2])
    if x.shape[-1:] != (weight.shape[-1 if depth_is_last else -2],) or batch is None:
        raise ValueError(
            f"cannot multiply x of shape {x.shape} by {'the transpose of ' * transpose_b}"
            f"{weight.codes.name} of shape {weight.shape}"
        )
    shape = batch + x.shape[-2:-1] + (() if is_vector else (weight.shape[-1 - depth_is_last],))
    if bias is not None:
        (check_parameter_dtype if x.dtype in MODEL_FLOATS else check_same_dtype)(x, bias)
        bias = broadcast_to(bias, shape)
    program, is_gated = x.program, activation in GATES
    epilogue = GATES[activation] if is_gated else EPILOGUES[activation]
    product = program.empty(shape, compute_type(x.dtype), name="the product")
    out = program.result(halves(product)[0].shape if is_gated else shape, x.dtype)
    if not out.numel:
        return out
    if depth_is_last and _suits_the_kernels(x, weight, bias):
        _emit_fused(out, x, weight, bias, epilogue, is_gated, int8_activations)
    elif is_gated:
        program.emit(_ByPanels(product, x, weight, bias, IDENTITY, depth_is_last))
        finish_product(out, epilogue, [product])
    else:
        program.emit(_ByPanels(out, x, weight, bias, epilogue, depth_is_last))
    return out


def _suits_the_kernels(x: Value, weight: Quantized, bias: Value | None) -> bool:
    leading = zip(bias.shape[:-1], bias.strides, strict=False) if bias else ()
    return (
        x.dtype in MODEL_FLOATS
        and len(weight.shape) == 2
        and weight.width > 0
        and weight.rows_per_scale == 1
        and all(size == 1 or not stride for size, stride in leading)
    )


def _emit_fused(
    out: Value,
    x: Value,
    weight: Quantized,
    bias: Value | None,
    epilogue: Formula,
    is_gated: bool,
    int8_activations: bool,
) -> None:
    program, rows, width = out.program, math.prod(out.shape[:-1]), out.shape[-1]

    def projection(start: int) -> Projection:
        vector = bias and bias.restride(bias.shape[-1:], bias.strides[-1:]).narrow(0, start, width)
        return Projection(narrow(weight, 0, start, width), vector)

    target = out.view((rows, width)) or program.empty((rows, width), out.dtype)
    flat, up = x.reshape((rows, weight.width)), projection(width) if is_gated else None
    program.emit(QuantizedMatmul(target, flat, projection(0), up, epilogue, int8_activations))
    if target.buffer is not out.buffer:
        program.copy(out, target.reshape(out.shape))


class _ByPanels(NamedTuple):
    """Decodes some matrices or some of one's output features, multiplies by them, and goes on."""

    out: Value
    x: Value
    weight: Quantized
    bias: Value | None
    epilogue: Formula
    depth_is_last: bool

    def lower_generically(self) -> None:
        out, x, weight, bias = self[:4]
        for axis, rank in ((-1, len(weight.shape)), (-2, x.ndim)):
            if rank == 1:
                out, bias = out.unsqueeze(axis), bias and bias.unsqueeze(axis)
        weight, features = as_matrices(weight, out.ndim), -1 - self.depth_is_last
        sizes, steps = ((*axes[:-2], axes[features]) for axes in (weight.shape, granules(weight)))
        values = CPU_PANEL if out.program.backend.device is CPU else GPU_PANEL
        panels = list(tiles(sizes, steps, values // max(x.shape[-1], 1)))
        if len(panels) > 1 and not x.is_dense:  # Or each product might copy it.
            x = x.copy()
        x = x.broadcast((*out.shape[:-1], x.shape[-1]))
        whole = self._replace(out=out, x=x, weight=weight, bias=bias)
        out.program.take_turns(functools.partial(whole._multiply_by, panel) for panel in panels)

    def _multiply_by(self, tile: Tile) -> None:
        out, x, weight, bias, epilogue, depth_is_last = self
        last, (*matrices, span) = out.ndim - 1, tile
        weight = narrow(weight, last - depth_is_last, *span)
        out, bias = out.narrow(last, *span), bias and bias.narrow(last, *span)
        for axis, run in enumerate(matrices):
            if weight.shape[axis] > 1:
                weight, x = narrow(weight, axis, *run), x.narrow(axis, *run)
                out, bias = out.narrow(axis, *run), bias and bias.narrow(axis, *run)
        panel = decoded(weight, x.dtype, "a panel")
        right = panel.swap(-1, -2) if depth_is_last else panel
        _multiply(out, x, right, bias, None, epilogue, out.shape[:-2])
