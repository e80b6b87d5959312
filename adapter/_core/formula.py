"""Elementwise formulas, and the table of activations. Both backends generate code from them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

Code = TypeVar("Code")


class Formula:
    """A function applied to other formulas, a constant, or a kernel's operand.

    Each backend implements the functions under the names used here.
    """

    __slots__ = ("arguments", "function", "literal", "text")

    def __init__(self, function: str, *arguments: Formula | float, literal: float = 0) -> None:
        self.function = function
        self.literal = literal
        self.arguments = tuple(
            a if isinstance(a, Formula) else Formula("constant", literal=a) for a in arguments
        )
        self.text: str = f"{function}({', '.join(a.text for a in self.arguments) or literal})"

    def evaluate(
        self,
        operand: Callable[[int], Code],
        constant: Callable[[float], Code],
        apply: Callable[..., Code],
    ) -> Code:
        """Generate code bottom-up, once for each distinct part."""
        done: dict[str, Code] = {}

        def visit(node: Formula) -> Code:
            if node.function == "operand":
                return operand(int(node.literal))
            if node.function == "constant":
                return constant(node.literal)
            if node.text not in done:
                done[node.text] = apply(node.function, *map(visit, node.arguments))
            return done[node.text]

        return visit(self)

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.text == other.text

    def __add__(self, other: Formula | float) -> Formula:
        return Formula("add", self, other)

    def __sub__(self, other: Formula | float) -> Formula:
        return Formula("subtract", self, other)

    def __mul__(self, other: Formula | float) -> Formula:
        return Formula("multiply", self, other)

    def __truediv__(self, other: Formula | float) -> Formula:
        return Formula("divide", self, other)

    def __neg__(self) -> Formula:
        return Formula("negate", self)

    def __lt__(self, other: Formula | float) -> Formula:
        return Formula("less", self, other)

    def __gt__(self, other: Formula | float) -> Formula:
        return Formula("less", other, self)

    __radd__ = __add__
    __rmul__ = __mul__


def operands(count: int) -> tuple[Formula, ...]:
    """Stand-ins for a kernel's first `count` inputs."""
    return tuple(Formula("operand", literal=index) for index in range(count))


def _function(name: str) -> Callable[[Formula], Formula]:
    return lambda x: Formula(name, x)


exp, expm1, log, log1p, tanh, erfc, sin, cos = map(
    _function, ["exp", "expm1", "log", "log1p", "tanh", "erfc", "sin", "cos"]
)
(IDENTITY,) = operands(1)


def where(condition: Formula, if_true: Formula | float, if_false: Formula | float) -> Formula:
    return Formula("where", condition, if_true, if_false)


# A comparison with NaN is false, so these two let NaN through.
def at_least(x: Formula, low: Formula | float) -> Formula:
    return where(x < low, low, x)


def at_most(x: Formula, high: Formula | float) -> Formula:
    return where(x > high, high, x)


def over_sigmoid_denominator(value: Formula | float, x: Formula) -> Formula:
    """value * sigmoid(x), with one rounding fewer."""
    return Formula("divide", value, 1 + exp(-x))


def _relu6(x: Formula) -> Formula:
    return at_most(at_least(x, 0), 6)


def _elu(x: Formula, alpha: float = 1) -> Formula:
    return where(x > 0, x, alpha * expm1(x))


def _softplus(x: Formula) -> Formula:
    return where(x > 20, x, log1p(exp(x)))


def _gelu_tanh(x: Formula) -> Formula:
    # (1 + tanh u) / 2 is sigmoid(2u), which does not cancel for negative u.
    return over_sigmoid_denominator(x, 2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


ACTIVATIONS: dict[str, Callable[[Formula], Formula]] = {
    "identity": lambda x: x,
    "relu": lambda x: at_least(x, 0),
    "relu2": lambda x: at_least(x, 0) * at_least(x, 0),
    "relu6": _relu6,
    "leaky_relu": lambda x: where(x < 0, 0.01 * x, x),
    "elu": _elu,
    "celu": _elu,
    "selu": lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    "gelu": lambda x: 0.5 * x * erfc(-math.sqrt(0.5) * x),
    "gelu_tanh": _gelu_tanh,
    "fast_gelu": _gelu_tanh,
    "quick_gelu": lambda x: over_sigmoid_denominator(x, 1.702 * x),
    "silu": lambda x: over_sigmoid_denominator(x, x),
    "swish": lambda x: over_sigmoid_denominator(x, x),
    "sigmoid": lambda x: over_sigmoid_denominator(1, x),
    "tanh": tanh,
    "mish": lambda x: x * tanh(_softplus(x)),
    "softplus": _softplus,
    "softsign": lambda x: x / (1 + where(x < 0, -x, x)),
    "hardsigmoid": lambda x: _relu6(x + 3) / 6,
    "hardswish": lambda x: x * _relu6(x + 3) / 6,
}
# The same, applied to operand 0: the form in which a fused kernel takes its epilogue.
EPILOGUES = {name: activation(IDENTITY) for name, activation in ACTIVATIONS.items()}
