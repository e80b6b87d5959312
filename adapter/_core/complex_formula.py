"""Formulas over complex numbers, rewritten as real formulas for the two parts of the result.

Branch cuts follow C99: the sign of a zero says which side of the cut it is on.
"""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Sequence

from . import formula as f
from .formula import Formula, absolute, as_formula, copysign, equal, where


@dataclasses.dataclass(frozen=True)
class Complex:
    real: Formula
    imag: Formula

    def __add__(self, other: Scalar | float) -> Complex:
        other = as_complex(other)
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Scalar | float) -> Complex:
        other = as_complex(other)
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Scalar | float) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.real * other, self.imag * other)
        real = self.real * other.real - self.imag * other.imag
        return Complex(real, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: Scalar) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.real / other, self.imag / other)
        # Smith's method: with the larger part divided out, no square can overflow.
        is_tall = absolute(other.real) < absolute(other.imag)
        top, bottom = (_choose(is_tall, z.times_minus_i(), z) for z in (self, other))
        ratio = where(equal(bottom.imag, 0), 0, bottom.imag / bottom.real)
        scale = bottom.real + bottom.imag * ratio + 0  # As in PyTorch, -0 divides as 0 does.
        return Complex(top.real + top.imag * ratio, top.imag - top.real * ratio) / scale

    def times_i(self) -> Complex:
        return Complex(-self.imag, self.real)

    def times_minus_i(self) -> Complex:
        return Complex(self.imag, -self.real)


Scalar = Complex | Formula


def as_complex(x: Scalar | float) -> Complex:
    return x if isinstance(x, Complex) else Complex(as_formula(x), as_formula(0))


def on_parts(formula: Formula, operands: Sequence[Scalar]) -> Scalar:
    """The formula's value, where some operands are complex."""

    def apply(name: str, *arguments: Scalar) -> Scalar:
        reals = [x for x in arguments if isinstance(x, Formula)]
        if name in _ON_MIXED and (len(reals) < len(arguments) or name in _ONLY_HERE):
            return _ON_MIXED[name](*arguments)
        if len(reals) == len(arguments):
            return Formula(name, *reals)
        return _ON_COMPLEX[name](*map(as_complex, arguments))

    return formula.evaluate(operands.__getitem__, as_formula, apply)


def _choose(condition: Formula, if_true: Scalar | float, if_false: Scalar | float) -> Complex:
    first, second = as_complex(if_true), as_complex(if_false)
    return Complex(
        where(condition, first.real, second.real), where(condition, first.imag, second.imag)
    )


def _equal(z: Complex, w: Scalar | float) -> Formula:
    w = as_complex(w)
    return equal(z.real, w.real) & equal(z.imag, w.imag)


def _scaled(factor: Formula, x: Formula) -> Formula:
    """factor * x, where x may have overflowed but zero times it is still zero."""
    return where(equal(factor, 0), factor * copysign(1, x), factor * x)


def _sqrt(z: Complex) -> Complex:
    # Scaling by a power of four keeps the sum from overflowing or losing bits as a subnormal.
    is_large = (absolute(z.real) > 1) | (absolute(z.imag) > 1)
    a, b = (part * where(is_large, 0.125, 2.0**55) for part in (z.real, z.imag))
    larger = f.sqrt(absolute(a) + f.hypot(a, b)) * where(is_large, 2, 2.0**-28)
    smaller = where(equal(larger, 0), 0, absolute(z.imag) / (2 * larger))
    is_steep = f.is_infinite(z.imag)
    larger, smaller = where(is_steep, math.inf, larger), where(is_steep, math.inf, smaller)
    is_left = z.real < 0
    real, imag = where(is_left, smaller, larger), where(is_left, larger, smaller)
    return Complex(real, copysign(imag, z.imag))


def _exp(z: Complex) -> Complex:
    root = f.exp(0.5 * z.real)  # The whole may overflow where the product does not.
    real = f.cos(z.imag) * root * root
    imag = where(equal(z.imag, 0), z.imag, f.sin(z.imag) * root * root)
    return _choose(equal(root, 0), 0, Complex(real, imag))


def _log(z: Complex) -> Complex:
    a, b = absolute(z.real), absolute(z.imag)
    larger, smaller = where(a < b, b, a), where(a < b, a, b)
    ratio = where(equal(larger, smaller), 1, smaller / larger)
    is_near_one = (larger > 0.5) & (larger < 2)
    excess = where(is_near_one, (larger - 1) * (larger + 1) + smaller * smaller, ratio * ratio)
    real = f.log(where(is_near_one, 1, larger)) + 0.5 * f.log1p(excess)
    is_infinite = f.is_infinite(a) | f.is_infinite(b)
    return Complex(where(is_infinite, math.inf, real), f.atan2(z.imag, z.real))


def _log1p(z: Complex) -> Complex:
    a, b = z.real, z.imag
    plain = _log(Complex(a + 1, b))
    is_small = (absolute(a) < 0.5) & (absolute(b) < 0.5)
    return Complex(where(is_small, 0.5 * f.log1p(a * (2 + a) + b * b), plain.real), plain.imag)


def _power(z: Complex, w: Complex) -> Complex:
    general = _choose(_equal(z, 0) & (w.real > 0), 0, _exp(_log(z) * w))
    return _choose(_equal(w, 0), 1, _choose(_equal(w, 1), z, _choose(_equal(w, 2), z * z, general)))


def _sinh(z: Complex) -> Complex:
    real = where(equal(z.real, 0), z.real, f.cos(z.imag) * f.sinh(z.real))
    return Complex(real, _scaled(f.sin(z.imag), f.cosh(z.real)))


def _cosh(z: Complex) -> Complex:
    imag = where(equal(z.real, 0), z.real, _scaled(f.sin(z.imag), f.sinh(z.real)))
    return Complex(f.cos(z.imag) * f.cosh(z.real), imag)


def _tanh(z: Complex) -> Complex:
    sinh, sin, cos = f.sinh(z.real), f.sin(z.imag), f.cos(z.imag)
    scale = sinh * sinh + cos * cos
    real = where(absolute(z.real) > 20, copysign(1, z.real), sinh * f.cosh(z.real) / scale)
    return Complex(real, sin * cos / scale)


def _roots(z: Complex) -> tuple[Complex, Complex]:
    """sqrt(1 - z) and sqrt(1 + z), from which Kahan's formulas do not cancel."""
    return _sqrt(Complex(1 - z.real, -z.imag)), _sqrt(Complex(1 + z.real, z.imag))


def _asin(z: Complex) -> Complex:
    below, above = _roots(z)
    real = f.atan2(z.real, below.real * above.real - below.imag * above.imag)
    return Complex(real, f.asinh(below.real * above.imag - below.imag * above.real))


def _acos(z: Complex) -> Complex:
    below, above = _roots(z)
    return Complex(2 * f.atan2(below.real, above.real), -_asin(z).imag)


def _acosh(z: Complex) -> Complex:
    angle = _acos(z)
    return Complex(absolute(angle.imag), copysign(angle.real, z.imag))


def _atanh(z: Complex) -> Complex:
    a, b = absolute(z.real), z.imag
    distance = f.hypot(1 - a, b)
    ratio = 4 * (a / distance) / distance
    is_at_pole = distance < 1e-10  # The ratio would overflow.
    real = where(is_at_pole, 0.5 * (math.log(2) - f.log(distance)), 0.25 * f.log1p(ratio))
    real = where(f.is_infinite(distance), 0, real)
    return Complex(copysign(real, z.real), 0.5 * f.atan2(b, 0.5 * ((1 - a) * (1 + a) - b * b)))


_ONLY_HERE = ("real", "imag", "complex")
# These take real arguments as they are.
_ON_MIXED: dict[str, Callable[..., Scalar]] = {
    "real": lambda z: as_complex(z).real,
    "imag": lambda z: as_complex(z).imag,
    "complex": Complex,
    "where": _choose,
    "multiply": lambda z, w: z * w if isinstance(z, Complex) else w * z,
    "divide": lambda z, w: as_complex(z) / w,
}
_ON_COMPLEX: dict[str, Callable[..., Scalar]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "negate": operator.neg,
    "absolute": lambda z: f.hypot(z.real, z.imag),
    "equal": _equal,
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "log2": lambda z: _log(z) * math.log2(math.e),
    "log10": lambda z: _log(z) * math.log10(math.e),
    "log1p": _log1p,
    "power": _power,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: _sinh(z.times_i()).times_minus_i(),
    "cos": lambda z: _cosh(z.times_i()),
    "tan": lambda z: _tanh(z.times_i()).times_minus_i(),
    "asin": _asin,
    "acos": _acos,
    "atan": lambda z: _atanh(z.times_i()).times_minus_i(),
    "asinh": lambda z: _asin(z.times_i()).times_minus_i(),
    "acosh": _acosh,
    "atanh": _atanh,
}
