"""Norms over trailing axes. They compute in float32 (or float64), round once and keep x's dtype."""

from __future__ import annotations

from .._core.dtype import float64
from .._core.formula import ACTIVATIONS, EPILOGUES
from .._core.norms import NORMED, OTHER
from .._core.value import Value
from ._checks import as_activation, broadcast_to, check_dtype, check_same_dtype
from ._declare import op
from ._normalizing import (
    DEFAULT_EPS,
    FLOATS,
    Settings,
    as_eps,
    check_parameter,
    normalize_trailing,
)
from ._options import Ints, as_ints


@op(in_place_safe=True)
def rms_norm(
    x: Value,
    normalized_shape: Ints,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float | None = None,
    *,
    activation: str | None = None,
) -> Value:
    """activation(x / sqrt(mean(x * x) + eps) * weight + bias), over x's trailing axes.

    `normalized_shape` is the shape of those axes, and of weight and bias; `[]` means the last
    axis. `eps` defaults to float32's machine epsilon, or float64's for float64. Weight and bias
    have x's dtype, or one side is float32 and the other a 16-bit float.

    >>> ad.tensor([3.0, -3.0]).rms_norm(2, eps=0).tolist()
    [1.0, -1.0]
    """
    return _normalize(x, *read_settings(x, False, normalized_shape, weight, bias, eps, activation))


@op(in_place_safe=True)
def layer_norm(
    x: Value,
    normalized_shape: Ints,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float | None = None,
    *,
    activation: str | None = None,
) -> Value:
    """activation((x - mean) / sqrt(variance + eps) * weight + bias), over x's trailing axes.

    The variance is the biased one, and `eps` defaults to 1e-5. The rest is as in `rms_norm`.

    >>> ad.tensor([1e7 + 1, 1e7 + 2]).layer_norm(2, eps=0).tolist()
    [-1.0, 1.0]
    """
    return _normalize(x, *read_settings(x, True, normalized_shape, weight, bias, eps, activation))


@op(in_place_safe=True)
def gated_rms_norm(
    x: Value,
    gate: Value,
    normalized_shape: Ints,
    weight: Value | None = None,
    eps: float | None = None,
) -> Value:
    """rms_norm(x, normalized_shape, weight, eps=eps) * silu(gate), for a gate shaped like x.

    The gate comes after the norm, as in Qwen3-Next. Mamba2's comes before it, which is
    `rms_norm(x * silu(gate))` and gives other numbers.

    >>> ad.tensor([3.0, -3.0]).gated_rms_norm(ad.tensor([0.0, 20.0]), 2, eps=0).tolist()
    [0.0, -20.0]
    """
    axes, settings = read_settings(x, False, normalized_shape, weight, None, eps, None)
    check_same_dtype(x, gate)
    if gate.shape != x.shape:
        raise ValueError(f"gate has shape {gate.shape}, but x has shape {x.shape}")
    epilogue = NORMED * ACTIVATIONS["silu"](OTHER)
    return _normalize(x, axes, settings._replace(epilogue=epilogue, other=gate))


@op(out=False)
def add_rms_norm(
    x: Value,
    residual: Value | None = None,
    residual2: Value | None = None,
    post_residual: Value | None = None,
    normalized_shape: Ints = (),
    skip_bias: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float | None = None,
    *,
    activation: str | None = None,
) -> tuple[Value, Value]:
    """Return (y, s), where s = x + residual + residual2 + skip_bias, always a new tensor, and
    y = rms_norm(s, ...) + post_residual.

    `post_residual` is added after the activation and is no part of s. It is s as rounded to x's
    dtype that is normalised, so the result agrees with the unfused ops.

    >>> y, s = ad.tensor([1.0, -1.0]).add_rms_norm(ad.tensor([2.0, -2.0]), eps=0)
    >>> y.tolist(), s.tolist()
    ([1.0, -1.0], [3.0, -3.0])
    """
    axes, settings = read_settings(x, False, normalized_shape, weight, bias, eps, activation)
    return _add_and_normalize(x, [residual, residual2], skip_bias, post_residual, axes, settings)


@op(out=False)
def add_layer_norm(
    x: Value,
    residual: Value | None = None,
    post_residual: Value | None = None,
    normalized_shape: Ints = (),
    skip_bias: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float | None = None,
    *,
    activation: str | None = None,
) -> tuple[Value, Value]:
    """Return (y, s), where s = x + residual + skip_bias, always a new tensor, and
    y = layer_norm(s, ...) + post_residual.

    `post_residual` is added after the activation and is no part of s. It is s as rounded to x's
    dtype that is normalised, so the result agrees with the unfused ops.

    >>> y, s = ad.tensor([1.0, 2.0]).add_layer_norm(ad.tensor([2.0, 5.0]), eps=0)
    >>> y.tolist(), s.tolist()
    ([-1.0, 1.0], [3.0, 7.0])
    """
    axes, settings = read_settings(x, True, normalized_shape, weight, bias, eps, activation)
    return _add_and_normalize(x, [residual], skip_bias, post_residual, axes, settings)


def read_settings(
    x: Value,
    centered: bool,
    normalized_shape: Ints,
    weight: Value | None,
    bias: Value | None,
    eps: float | None,
    activation: str | None,
) -> tuple[int, Settings]:
    """How many axes are normalised, and how."""
    check_dtype(x, FLOATS)
    trailing = as_ints("normalized_shape", normalized_shape) or x.shape[-1:]
    if not trailing or x.shape[-len(trailing) :] != trailing:
        raise ValueError(f"normalized_shape {trailing} is not how x's shape {x.shape} ends")
    for parameter in filter(None, (weight, bias)):
        check_parameter(x, parameter, trailing)
    machine_epsilon = 2.0**-52 if x.dtype is float64 else 2.0**-23
    epsilon = as_eps(x, eps, DEFAULT_EPS if centered else machine_epsilon)
    epilogue = EPILOGUES[as_activation(activation)]
    return len(trailing), Settings(epsilon, centered, weight, bias, epilogue)


def _normalize(x: Value, axes: int, settings: Settings) -> Value:
    out = x.program.result(x.shape, x.dtype)
    normalize_trailing(out, x, axes, settings)
    return out


def _add_and_normalize(
    x: Value,
    residuals: list[Value | None],
    skip_bias: Value | None,
    post_residual: Value | None,
    axes: int,
    settings: Settings,
) -> tuple[Value, Value]:
    for stream in filter(None, (*residuals, post_residual)):
        check_same_dtype(x, stream)
    if skip_bias is not None:
        check_parameter(x, skip_bias)
    addends = [broadcast_to(term, x.shape) for term in (*residuals, skip_bias) if term]
    if post_residual is not None:
        other = broadcast_to(post_residual, x.shape)
        settings = settings._replace(epilogue=settings.epilogue + OTHER, other=other)
    out, total = (x.program.empty(x.shape, x.dtype, name="result") for _ in range(2))
    normalize_trailing(out, x, axes, settings, addends=addends, total=total)
    return out, total
