"""Derivatives of formulas, so that an activation needs no second definition for its gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from . import formula as f
from .formula import Formula, as_formula, where

_ZERO = as_formula(0)
# For a function of one argument: its derivative times `change`, given its argument and its result.
_RULES: dict[str, Callable[[Formula, Formula, Formula], Formula]] = {
    "negate": lambda change, x, y: -change,
    "absolute": lambda change, x, y: where(x <= 0, -change, change),
    "exp": lambda change, x, y: change * y,
    "expm1": lambda change, x, y: change * f.exp(x),
    "log1p": lambda change, x, y: change / (1 + x),
    "tanh": lambda change, x, y: change * (1 - y * y),
    "erfc": lambda change, x, y: change * (-2 / math.sqrt(math.pi) * f.exp(-(x * x))),
}


class _Dual(NamedTuple):
    """A value, and how it changes. None is no change at all, which even NaN cannot scale."""

    value: Formula
    change: Formula | None = None


def derivative(formula: Formula, operand: int, factor: Formula) -> Formula:
    """`factor` times the derivative of `formula` by its operand number `operand`."""
    change = formula.evaluate(
        lambda index: _Dual(f.operands(index + 1)[-1], factor if index == operand else None),
        lambda number: _Dual(as_formula(number)),
        _apply,
    ).change
    return change or _ZERO


def _apply(function: str, *arguments: _Dual) -> _Dual:
    result = Formula(function, *(argument.value for argument in arguments))
    if function == "less" or not any(argument.change for argument in arguments):
        return _Dual(result)
    if function == "where":
        condition, chosen, other = arguments
        taken = _with_ties(condition.value, chosen.value)
        return _Dual(result, where(taken, chosen.change or _ZERO, other.change or _ZERO))
    if function in _RULES:
        ((x, change),) = arguments
        return _Dual(result, change and _RULES[function](change, x, result))
    if function not in ("add", "subtract", "multiply", "divide"):
        raise NotImplementedError(f"{function} has no derivative")
    (a, da), (b, db) = arguments
    if function == "multiply":
        return _Dual(result, _sum(da and da * b, db and a * db))
    if function == "divide":
        return _Dual(result, _sum(da, db and -(result * db)) / b)
    return _Dual(result, _sum(da, db and (db if function == "add" else -db)))


def _sum(a: Formula | None, b: Formula | None) -> Formula:
    return a + b if a and b else a or b or _ZERO


def _with_ties(condition: Formula, chosen: Formula) -> Formula:
    """As in PyTorch, a kink at a constant, such as relu's, has the slope of the side cut off."""
    if condition.function == "less":
        low, high = condition.arguments
        if "constant" in (high.function, chosen.function):
            return low <= high
    return condition
