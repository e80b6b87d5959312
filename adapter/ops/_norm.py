"""Norms and softmax. They compute in float32, round once and return x's dtype."""

from __future__ import annotations

from .._core.dtype import MODEL_FLOATS, DType, as_dtype, check_convertible, float32
from .._core.formula import EPILOGUES
from .._core.primitives import RmsNorm, Softmax
from .._core.value import Value
from ._checks import (
    as_activation,
    broadcast_to,
    check_dtype,
    check_parameter_dtype,
    check_same_dtype,
    merge_last_axes,
)
from ._declare import op
from ._options import Ints, as_axis, as_ints, as_positive

FLOAT32_EPSILON = 2.0**-23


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
    axis. `eps` defaults to float32's machine epsilon. Weight and bias have x's dtype, unless they
    or x are float32.

    >>> ad.tensor([3.0, -3.0]).rms_norm(2, eps=0).tolist()
    [1.0, -1.0]
    """
    check_dtype(x, MODEL_FLOATS)
    out = x.program.result(x.shape, x.dtype)
    return _normalize(out, None, x, [], None, normalized_shape, weight, bias, eps, activation)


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
    check_dtype(x, MODEL_FLOATS)
    for stream in filter(None, (residual, residual2, post_residual)):
        check_same_dtype(x, stream)
    if skip_bias is not None:
        check_parameter_dtype(x, skip_bias)
    addends = list(filter(None, (residual, residual2, skip_bias)))
    out, total = (x.program.empty(x.shape, x.dtype, name="result") for _ in range(2))
    _normalize(
        out, total, x, addends, post_residual, normalized_shape, weight, bias, eps, activation
    )
    return out, total


@op(in_place=True, in_place_safe=True)
def softmax(x: Value, dim: int = -1, *, dtype: DType | None = None) -> Value:
    """exp(x) / sum(exp(x)) along `dim`. A `dtype` converts x first.

    As in PyTorch, a slice that holds NaN or +inf, or only -inf, gives NaN.

    >>> ad.tensor([7.0, 7.0, float("-inf")]).softmax().tolist()
    [0.5, 0.5, 0.0]
    """
    axis = as_axis("dim", dim, max(x.ndim, 1))
    if dtype is None:
        check_dtype(x, MODEL_FLOATS)
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    if dtype not in MODEL_FLOATS:
        raise TypeError(f"dtype must be float32, float16 or bfloat16; got {dtype}")
    check_convertible(x.dtype, dtype)
    out = x.program.result(x.shape, dtype)
    # The kernels widen 16-bit floats as they read; any other conversion may round.
    if x.dtype is not dtype and not (dtype is float32 and x.dtype in MODEL_FLOATS):
        x = x.copy(dtype)
    shape = x.shape or (1,)
    x.program.emit(Softmax(out.reshape(shape).swap(axis, -1), x.reshape(shape).swap(axis, -1)))
    return out


def _normalize(
    out: Value,
    total: Value | None,
    x: Value,
    addends: list[Value],
    post_residual: Value | None,
    normalized_shape: Ints,
    weight: Value | None,
    bias: Value | None,
    eps: float | None,
    activation: str | None,
) -> Value:
    trailing = as_ints("normalized_shape", normalized_shape) or x.shape[-1:]
    if not trailing or x.shape[-len(trailing) :] != trailing:
        raise ValueError(f"normalized_shape {trailing} is not how x's shape {x.shape} ends")
    for parameter in filter(None, (weight, bias)):
        check_parameter_dtype(x, parameter)
        if parameter.shape != trailing:
            raise ValueError(f"{parameter.name} must have shape {trailing}; got {parameter.shape}")
    epsilon = FLOAT32_EPSILON if eps is None else as_positive("eps", eps, or_zero=True)
    epilogue = EPILOGUES[as_activation(activation)]
    shape = merge_last_axes(x, len(trailing))

    def as_rows(value: Value) -> Value:
        return broadcast_to(value, x.shape).reshape(shape)

    if out.view(shape) is None:
        out = x.program.empty(x.shape, x.dtype, name="result")
    x.program.emit(
        RmsNorm(
            as_rows(out),
            total and as_rows(total),
            as_rows(x),
            tuple(map(as_rows, addends)),
            weight and as_rows(weight),
            bias and as_rows(bias),
            post_residual and as_rows(post_residual),
            epsilon,
            epilogue,
        )
    )
    return out
