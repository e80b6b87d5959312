"""Elementwise formulas, and the table of activations. Both backends generate code from them."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from . import dtype as dtypes
from .dtype import DType

Code = TypeVar("Code")
_LONGEST_TEXT = 400


class Formula:
    """A function applied to other formulas, a constant, or a kernel's operand.

    Each backend implements the functions under the names used here. All values have the kernel's
    compute type, except *conditions*: the results of comparisons, which `&`, `|`, `^` and `~`
    combine and only `where` consumes.
    """

    __slots__ = ("arguments", "function", "literal", "text")

    def __init__(self, function: str, *arguments: Formula | float, literal: float = 0) -> None:
        self.function = function
        self.literal = literal
        self.arguments = tuple([as_formula(argument) for argument in arguments])
        inner = ", ".join([argument.text for argument in self.arguments]) or str(literal)
        if len(inner) > _LONGEST_TEXT:  # Or each reuse of a part would double the text.
            inner = hashlib.blake2b(inner.encode(), digest_size=20).hexdigest()
        self.text: str = f"{function}({inner})"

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

    def of(self, replacements: Sequence[Formula]) -> Formula:
        """This formula with operand i replaced by `replacements[i]`."""
        return self.evaluate(replacements.__getitem__, as_formula, Formula)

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

    def __le__(self, other: Formula | float) -> Formula:
        return Formula("less_equal", self, other)

    def __ge__(self, other: Formula | float) -> Formula:
        return Formula("less_equal", other, self)

    def __rsub__(self, other: float) -> Formula:
        return Formula("subtract", other, self)

    def __rtruediv__(self, other: float) -> Formula:
        return Formula("divide", other, self)

    def __and__(self, other: Formula | int) -> Formula:
        return Formula("bits_and", self, other)

    def __or__(self, other: Formula | int) -> Formula:
        return Formula("bits_or", self, other)

    def __xor__(self, other: Formula | int) -> Formula:
        return Formula("bits_xor", self, other)

    def __invert__(self) -> Formula:
        return Formula("bits_not", self)

    __radd__ = __add__
    __rmul__ = __mul__


def as_formula(value: Formula | float) -> Formula:
    if isinstance(value, Formula):
        return value
    if math.isfinite(value):
        return Formula("constant", literal=value)
    # C++ has no literal for these.
    return Formula("divide", 0 if math.isnan(value) else math.copysign(1, value), 0)


def operands(count: int) -> tuple[Formula, ...]:
    """Stand-ins for a kernel's first `count` inputs."""
    return tuple(Formula("operand", literal=index) for index in range(count))


(IDENTITY,) = operands(1)


def _functions(names: str) -> list[Callable[..., Formula]]:
    return [functools.partial(Formula, name) for name in names.split()]


# On floats, as in C.
sqrt, hypot, copysign = _functions("sqrt hypot copysign")
floor, ceil, trunc, rint = _functions("floor ceil trunc rint")
exp, exp2, expm1 = _functions("exp exp2 expm1")
log, log2, log10, log1p = _functions("log log2 log10 log1p")
sin, cos, tan, asin, acos, atan, atan2 = _functions("sin cos tan asin acos atan atan2")
sinh, cosh, tanh, asinh, acosh, atanh = _functions("sinh cosh tanh asinh acosh atanh")
erf, erfc, erfinv = _functions("erf erfc erfinv")
# The two results of frexp. The exponent of an infinity or NaN is 0.
mantissa, exponent = _functions("mantissa exponent")
# On floats and integers. For integers, `fmod` by 0 is 0 and a negative power is truncated.
absolute, equal, fmod, power = _functions("absolute equal fmod power")
# On integers. `quotient` truncates, and by 0 is 0. A negative or large shift moves all bits out.
quotient, shift_left, shift_right = _functions("quotient shift_left shift_right")
# For complex operands only. `complex_formula.py` rewrites these, and no backend sees them.
real, imag, from_parts = _functions("real imag complex")


def where(condition: Formula, if_true: Formula | float, if_false: Formula | float) -> Formula:
    return Formula("where", condition, if_true, if_false)


def is_nan(x: Formula) -> Formula:
    return ~equal(x, x)


def is_infinite(x: Formula) -> Formula:
    return equal(absolute(x), math.inf)


def is_finite(x: Formula) -> Formula:
    return absolute(x) < math.inf


def narrowed(x: Formula, dtype: DType) -> Formula:
    """x, which has the compute type of `dtype`, as it would be after a trip through `dtype`."""
    if dtype is dtypes.compute_type(dtype):
        return x
    if dtype.is_floating_point:
        return Formula(f"round_to_{dtype}", x)
    if dtype is dtypes.bool_:
        return where(equal(x, 0), 0, 1)
    low, high = dtypes.integer_range(dtype)
    return ((x - low) & (high - low)) + low if low else x & high


# A comparison with NaN is false, so these two let NaN through.
def at_least(x: Formula, low: Formula | float) -> Formula:
    return where(x < low, low, x)


def at_most(x: Formula, high: Formula | float) -> Formula:
    return where(x > high, high, x)


def over_sigmoid_denominator(value: Formula | float, x: Formula) -> Formula:
    """value * sigmoid(x). The exponential is at most 1, so a tiny result is not lost."""
    small = exp(-absolute(x))
    return where(x < 0, small * value, value) / (1 + small)


def log1p_exp(x: Formula) -> Formula:
    """log(1 + e^x), which does not overflow."""
    return at_least(x, 0) + log1p(exp(-absolute(x)))


def _relu6(x: Formula) -> Formula:
    return at_most(at_least(x, 0), 6)


def _elu(x: Formula, alpha: float = 1) -> Formula:
    return where(x > 0, x, alpha * expm1(x))


def _softplus(x: Formula) -> Formula:
    return where(x > 20, x, log1p(exp(x)))


def _mish(x: Formula) -> Formula:
    # With n = (1 + e^x)^2 - 1, tanh(log(1 + e^x)) is n / (n + 2).
    grown = exp(at_most(x, 20))
    n = grown * (grown + 2)
    return x * (n / (n + 2))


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
    "mish": _mish,
    "softplus": _softplus,
    "softsign": lambda x: x / (1 + absolute(x)),
    "hardsigmoid": lambda x: _relu6(x + 3) / 6,
    "hardswish": lambda x: x * _relu6(x + 3) / 6,
}
# The same, applied to operand 0: the form in which a fused kernel takes its epilogue.
EPILOGUES = {name: activation(IDENTITY) for name, activation in ACTIVATIONS.items()}
