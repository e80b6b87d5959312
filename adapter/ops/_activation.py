"""Pointwise activations. Those that `activation=` can name are a table in `_core/formula.py`."""
# The default of a Number is written as the Python number that callers see.
# mypy: disable-error-code="assignment"

from __future__ import annotations

from .._core import formula as f
from .._core.dtype import Kind
from .._core.formula import ACTIVATIONS, Formula
from .._core.value import Number, Value
from ._checks import broadcast_to
from ._elementwise import (
    ANY,
    FLOATS,
    REAL_NOT_BOOL,
    A,
    B,
    C,
    D,
    Operand,
    floating,
    keeping_dtype,
    out_of_place_op,
    pointwise,
    pointwise_op,
    require,
    result_type,
)
from ._options import as_choice


@pointwise_op
def relu(x: Value) -> Value:
    """max(x, 0).

    >>> ad.tensor([-1, 2]).relu().tolist()
    [0, 2]
    """
    return pointwise(ACTIVATIONS["relu"](A), x, takes=REAL_NOT_BOOL)


@pointwise_op
def relu6(x: Value) -> Value:
    """x clamped to [0, 6].

    >>> ad.tensor([-1, 2, 7]).relu6().tolist()
    [0, 2, 6]
    """
    return pointwise(ACTIVATIONS["relu6"](A), x, takes=REAL_NOT_BOOL)


@pointwise_op
def leaky_relu(x: Value, negative_slope: Number = 0.01) -> Value:
    """x where it is positive, and negative_slope * x elsewhere.

    >>> ad.tensor([-2.0, 2.0]).leaky_relu(0.5).tolist()
    [-1.0, 2.0]
    """
    return keeping_dtype(f.where(A > 0, A, B * A), x, negative_slope)


@pointwise_op
def prelu(x: Value, weight: Value | Number | None = None) -> Value:
    """`leaky_relu` with the slope `weight`, by default 0.25. A weight of shape [C] lies on axis 1.

    >>> ad.tensor([[-4.0, -4.0]]).prelu(ad.tensor([0.5, 0.25])).tolist()
    [[-2.0, -1.0]]
    """
    slope = _per_channel(x, weight, 0.25)
    if isinstance(slope, Value):
        broadcast_to(slope, x.shape)
    return keeping_dtype(f.where(A > 0, A, B * A), x, slope)


@pointwise_op
def elu(x: Value, alpha: Number = 1.0, scale: Number = 1.0, input_scale: Number = 1.0) -> Value:
    """scale * x where x is positive, and scale * alpha * expm1(input_scale * x) elsewhere.

    >>> round(ad.tensor(-1.0).elu().item(), 4)
    -0.6321
    """
    formula = f.where(A > 0, A * C, f.expm1(A * D) * (B * C))
    return keeping_dtype(formula, x, alpha, scale, input_scale)


@pointwise_op
def celu(x: Value, alpha: Number = 1.0) -> Value:
    """x where it is positive, and alpha * expm1(x / alpha) elsewhere.

    >>> round(ad.tensor(-2.0).celu(2).item(), 4)
    -1.2642
    """
    require(x, alpha, lambda value: value != 0, "other than 0")
    return keeping_dtype(f.where(A > 0, A, B * f.expm1(A / B)), x, alpha)


@pointwise_op
def selu(x: Value) -> Value:
    """`elu` with alpha 1.6733 and scale 1.0507, which keep a unit variance.

    >>> round(ad.tensor(1.0).selu().item(), 4)
    1.0507
    """
    return keeping_dtype(ACTIVATIONS["selu"](A), x)


@pointwise_op
def gelu(x: Value, approximate: str = "none") -> Value:
    """x times the normal distribution function at x. With `approximate='tanh'`, `fast_gelu`.

    >>> round(ad.tensor(1.0).gelu().item(), 4)
    0.8413
    """
    return keeping_dtype(gelu_formula(approximate), x)


@out_of_place_op
def fast_gelu(x: Value) -> Value:
    """x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))).

    >>> round(ad.tensor(1.0).fast_gelu().item(), 4)
    0.8412
    """
    return keeping_dtype(ACTIVATIONS["fast_gelu"](A), x)


@out_of_place_op
def quick_gelu(x: Value) -> Value:
    """x * sigmoid(1.702 x).

    >>> round(ad.tensor(1.0).quick_gelu().item(), 4)
    0.8458
    """
    return keeping_dtype(ACTIVATIONS["quick_gelu"](A), x)


@pointwise_op
def sigmoid(x: Value) -> Value:
    """1 / (1 + e^-x). Integers and bools give float32.

    >>> ad.tensor([0, 100]).sigmoid().tolist()
    [0.5, 1.0]
    """
    if not x.dtype.is_complex:
        return floating(ACTIVATIONS["sigmoid"](A), x)
    is_left = f.real(A) < 0
    small = f.exp(f.where(is_left, A, -A))
    return floating(f.where(is_left, small, 1) / (1 + small), x, takes=ANY)


@pointwise_op
def log_sigmoid(x: Value) -> Value:
    """log(sigmoid(x)), without overflow.

    >>> round(ad.tensor(-200.0).log_sigmoid().item(), 4)
    -200.0
    """
    return keeping_dtype(f.at_most(A, 0) - f.log1p(f.exp(-f.absolute(A))), x)


@pointwise_op
def silu(x: Value) -> Value:
    """x * sigmoid(x).

    >>> round(ad.tensor(1.0).silu().item(), 4)
    0.7311
    """
    return keeping_dtype(ACTIVATIONS["silu"](A), x)


@pointwise_op
def mish(x: Value) -> Value:
    """x * tanh(softplus(x)).

    >>> round(ad.tensor(1.0).mish().item(), 4)
    0.8651
    """
    return keeping_dtype(ACTIVATIONS["mish"](A), x)


@pointwise_op
def softplus(x: Value, beta: Number = 1.0, threshold: Number = 20.0) -> Value:
    """log(1 + e^(beta x)) / beta, or x itself where beta x is above `threshold`.

    >>> round(ad.tensor(0.0).softplus().item(), 4)
    0.6931
    """
    return keeping_dtype(f.where(A * B > C, A, f.log1p_exp(A * B) / B), x, beta, threshold)


@pointwise_op
def softsign(x: Value) -> Value:
    """x / (1 + |x|). Integers and bools give float32.

    >>> ad.tensor([-1.0, 3.0]).softsign().tolist()
    [-0.5, 0.75]
    """
    return floating(ACTIVATIONS["softsign"](A), x)


@pointwise_op
def hardsigmoid(x: Value) -> Value:
    """relu6(x + 3) / 6.

    >>> ad.tensor([-4.0, 0.0, 4.0]).hardsigmoid().tolist()
    [0.0, 0.5, 1.0]
    """
    return keeping_dtype(ACTIVATIONS["hardsigmoid"](A), x)


@pointwise_op
def hardswish(x: Value) -> Value:
    """x * hardsigmoid(x).

    >>> ad.tensor([1.5, 4.0]).hardswish().tolist()
    [1.125, 4.0]
    """
    return keeping_dtype(ACTIVATIONS["hardswish"](A), x)


@pointwise_op
def hardtanh(x: Value, min_val: Number = -1.0, max_val: Number = 1.0) -> Value:
    """x clamped to [min_val, max_val], in its own dtype. If they cross, max_val wins.

    >>> ad.tensor([-3.0, 0.5, 3.0]).hardtanh().tolist()
    [-1.0, 0.5, 1.0]
    """
    return _on_own_values(f.at_most(f.at_least(A, B), C), x, min_val, max_val)


@pointwise_op
def threshold(x: Value, threshold: Number, value: Number) -> Value:
    """`value` where x is at most `threshold`, and x elsewhere.

    >>> ad.tensor([1.0, 3.0]).threshold(2, -1).tolist()
    [-1.0, 3.0]
    """
    return _on_own_values(f.where(A <= B, C, A), x, threshold, value)


@pointwise_op
def hardshrink(x: Value, lambd: Number = 0.5) -> Value:
    """0 where |x| is at most `lambd`, and x elsewhere.

    >>> ad.tensor([-2.0, 0.5]).hardshrink().tolist()
    [-2.0, 0.0]
    """
    limit = f.narrowed(B, result_type(x, takes=FLOATS))
    return keeping_dtype(f.where(f.absolute(A) <= limit, 0, A), x, lambd)


@pointwise_op
def softshrink(x: Value, lambd: Number = 0.5) -> Value:
    """x moved towards 0 by `lambd`, but not past it.

    >>> ad.tensor([-2.0, 0.25]).softshrink().tolist()
    [-1.5, 0.0]
    """
    require(x, lambd, lambda value: value >= 0, "at least 0")
    return keeping_dtype(f.where(f.absolute(A) <= B, 0, A - f.copysign(B, A)), x, lambd)


@pointwise_op
def snake(
    x: Value,
    alpha: Value | Number | None = None,
    beta: Value | Number | None = None,
    eps: Number = 1e-9,
) -> Value:
    """x + sin(alpha * x)^2 / (beta + eps). By default alpha is 1 and beta is alpha.

    A parameter of shape [C] lies on axis 1, and others broadcast. They are not logarithms.

    >>> round(ad.tensor(1.0).snake().item(), 4)
    1.7081
    """
    frequency, sine = _per_channel(x, alpha, 1.0), f.sin(B * A)
    divisor = frequency if beta is None else _per_channel(x, beta, 1.0)
    return keeping_dtype(A + sine * sine / (C + D), x, frequency, divisor, eps)


@pointwise_op
def softcap_logits(x: Value, cap: Value | Number) -> Value:
    """cap * tanh(x / cap). A cap of 0 or infinity leaves x as it is.

    >>> ad.tensor([0.0, 1000.0]).softcap_logits(30).tolist()
    [0.0, 30.0]
    """
    formula = f.where(f.equal(B, 0) | f.is_infinite(B), A, B * f.tanh(A / B))
    return keeping_dtype(formula, x, cap)


def gelu_formula(approximate: str) -> Formula:
    is_exact = as_choice("approximate", approximate, ("none", "tanh")) == "none"
    return ACTIVATIONS["gelu" if is_exact else "gelu_tanh"](A)


def _per_channel(x: Value, parameter: Operand | None, default: float) -> Operand | float:
    if not isinstance(parameter, Value):
        return parameter or default
    if parameter.shape == (1,):
        return parameter.select(0, 0)
    if parameter.ndim != 1 or x.ndim < 2:
        return parameter
    if parameter.shape[0] != x.shape[1]:
        raise ValueError(
            f"{parameter.name} has shape {parameter.shape}, but x of shape {x.shape} has "
            f"{x.shape[1]} channels"
        )
    trailing = x.ndim - 2
    return parameter.restride(
        parameter.shape + (1,) * trailing, parameter.strides + (0,) * trailing
    )


def _on_own_values(formula: Formula, x: Value, *numbers: Number) -> Value:
    """For ops that keep an integer x's dtype, which then has to hold their numbers."""
    if result_type(x, takes=REAL_NOT_BOOL)._kind is Kind.INTEGER:
        for number in numbers:
            require(x, number, lambda value: value % 1 == 0, f"whole, since x is {x.dtype}")
            x.program.require_range(number, x.dtype)
    return pointwise(formula, x, parameters=numbers)
