"""Losses between predictions x and targets of the same kind. Each is one pass over both."""

from __future__ import annotations

from collections.abc import Sequence

from .._core import formula as f
from .._core.dtype import DType, compute_type
from .._core.formula import IDENTITY, Formula, log1p_exp, operands
from .._core.reducing import Combine, Reduce
from .._core.value import Value
from ._bounds import require_up_to
from ._checks import broadcast_to, common_shape
from ._declare import op
from ._elementwise import FLOATS, result_type
from ._options import as_choice, as_positive
from ._reduced_axes import COUNT, TOTAL

X, TARGET, THIRD, FOURTH = operands(4)
GAP = f.absolute(X - TARGET)
REDUCTIONS = ("none", "mean", "sum")


@op()
def l1_loss(x: Value, target: Value, reduction: str = "mean") -> Value:
    """|x - target|. For every loss, `reduction` is "none", "mean" or "sum".

    >>> ad.tensor([1.0, 5.0]).l1_loss(ad.tensor([2.0, 2.0])).item()
    2.0
    """
    return _loss(GAP, x, target, reduction)


@op()
def mse_loss(x: Value, target: Value, reduction: str = "mean") -> Value:
    """(x - target)².

    >>> ad.tensor([1.0, 5.0]).mse_loss(ad.tensor([2.0, 2.0]), "sum").item()
    10.0
    """
    return _loss(GAP * GAP, x, target, reduction)


@op()
def huber_loss(x: Value, target: Value, reduction: str = "mean", delta: float = 1.0) -> Value:
    """With d = |x - target|: d² / 2 below `delta`, and from there on delta * (d - delta / 2).

    >>> ad.tensor([1.0, 5.0]).huber_loss(ad.zeros(2), "none", delta=2).tolist()
    [0.5, 8.0]
    """
    formula = f.where(GAP < THIRD, 0.5 * GAP * GAP, THIRD * (GAP - 0.5 * THIRD))
    return _loss(formula, x, target, reduction, as_positive("delta", delta))


@op()
def smooth_l1_loss(x: Value, target: Value, reduction: str = "mean", beta: float = 1.0) -> Value:
    """With d = |x - target|: d² / (2 * beta) below `beta`, and from there on d - beta / 2.

    >>> ad.tensor([1.0, 5.0]).smooth_l1_loss(ad.zeros(2), "none", beta=2).tolist()
    [0.25, 4.0]
    """
    formula = f.where(GAP < THIRD, 0.5 * GAP * GAP / THIRD, GAP - 0.5 * THIRD)
    return _loss(formula, x, target, reduction, as_positive("beta", beta, or_zero=True))


@op()
def kl_div(x: Value, target: Value, reduction: str = "mean", log_target: bool = False) -> Value:
    """target * (log(target) - x), for log-probabilities x. With `log_target`, target is one too.

    "mean" divides by the number of elements, and "batchmean" by the length of x's first axis.

    >>> ad.tensor([[-2.0, -1.0]]).kl_div(ad.tensor([[1.0, 0.0]]), "batchmean").item()
    2.0
    """
    if log_target:
        formula = f.exp(TARGET) * (TARGET - X)
    else:
        formula = f.where(f.equal(TARGET, 0), 0, TARGET * f.log(TARGET)) - TARGET * X
    if as_choice("reduction", reduction, (*REDUCTIONS, "batchmean")) != "batchmean":
        return _loss(formula, x, target, reduction)
    if x.shape[:1] == (0,):  # The mean of nothing is NaN, where a sum of no quotients is 0.
        return _loss(formula, x, target, "mean")
    return _loss(formula / THIRD, x, target, "sum", float(x.shape[0]) if x.shape else 1.0)


@op()
def binary_cross_entropy(
    x: Value, target: Value, weight: Value | None = None, reduction: str = "mean"
) -> Value:
    """-weight * (target * log(x) + (1 - target) * log(1 - x)), with each log at least -100.

    x or target outside 0 to 1 is a ValueError, which a GPU raises at the next read.

    >>> ad.tensor([0.0, 1.0]).binary_cross_entropy(ad.ones(2), reduction="none").tolist()
    [100.0, 0.0]
    """
    _check_same_shape(x, target)
    for probabilities in (x, target):
        result_type(probabilities, takes=FLOATS)
        require_up_to(probabilities, 1, "which is no probability")
    of_zero, of_one = (f.at_least(log, -100) for log in (f.log1p(-X), f.log(X)))
    formula = (0 - ((1 - TARGET) * of_zero + TARGET * of_one)) * THIRD
    return _loss(formula, x, target, reduction, weight or 1.0)


@op()
def binary_cross_entropy_with_logits(
    x: Value,
    target: Value,
    weight: Value | None = None,
    reduction: str = "mean",
    pos_weight: Value | None = None,
) -> Value:
    """`binary_cross_entropy` of sigmoid(x), with no limit. `pos_weight` scales its first term.

    >>> ad.tensor([-200.0]).binary_cross_entropy_with_logits(ad.ones(1)).item()
    200.0
    """
    _check_same_shape(x, target)
    formula = ((1 - TARGET) * log1p_exp(X) + TARGET * FOURTH * log1p_exp(-X)) * THIRD
    return _loss(formula, x, target, reduction, weight or 1.0, pos_weight or 1.0)


def reduced(
    formula: Formula, inputs: Sequence[Value | float], dtype: DType, reduction: str
) -> Value:
    """The op's result, for terms that have the shape of the first input."""
    first, compute = inputs[0], compute_type(dtype)
    assert isinstance(first, Value)
    program = first.program
    if as_choice("reduction", reduction, REDUCTIONS) == "none":
        out = program.result(first.shape, dtype)
        program.map(out, formula, *inputs, compute=compute)
        return out
    out, finish = program.result((), dtype), TOTAL / COUNT if reduction == "mean" else IDENTITY
    if first.numel:
        terms = [x.broadcast(first.shape or (1,)) if isinstance(x, Value) else x for x in inputs]
        program.emit(Reduce(out, Combine.SUM, formula, tuple(terms), compute, finish))
    else:
        program.map(out, finish, 0, 0, compute=compute)
    return out


def _loss(
    formula: Formula, x: Value, target: Value, reduction: str, *parameters: Value | float
) -> Value:
    dtype, shape = result_type(x, target, takes=FLOATS), common_shape(x, target)
    inputs: list[Value | float] = []
    for each in (x, target, *parameters):
        if isinstance(each, Value):
            result_type(each)
            each = broadcast_to(each, shape)
        inputs.append(each)
    return reduced(formula, inputs, dtype, reduction)


def _check_same_shape(x: Value, target: Value) -> None:
    if target.shape != x.shape:
        raise ValueError(f"target has shape {target.shape}, but x has shape {x.shape}")
