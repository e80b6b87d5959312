"""Python's operators on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.tensor import Tensor, TensorLike
from . import _generated
from ._dispatch import Op
from ._sources import is_array

_BINARY = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
_DATA = (Tensor, int, float, complex, np.generic, list, tuple)


def _reflected(name: str) -> Callable[..., Tensor]:
    op = Op(name, "_reflected.reflected")

    def method(x: Tensor, other: TensorLike | complex) -> Tensor:
        plan = op.plans.get((x._layout, type(other), name))
        result: Tensor = plan(x, other) if plan else op.call(x, _left_operand(name, other), name)
        return result

    return method


def _left_operand(op: str, other: TensorLike | complex) -> TensorLike | complex:
    # Python also comes here for `theirs += ours`, which would then quietly write nothing.
    # NumPy refuses that by itself.
    if hasattr(other, "__dlpack__") and not isinstance(other, Tensor | np.ndarray | np.generic):
        raise TypeError(
            f"{op}: a {type(other).__module__}.{type(other).__name__} cannot be the left operand "
            f"of an operator on a Tensor; use ops.{op} or ops.{op}_"
        )
    return other


def _equality(name: str) -> Callable[..., Tensor]:
    def method(x: Tensor, other: Any) -> Tensor:
        # Python then finds that None, a string and the like are unequal. A list is refused, since
        # whoever compares with one expects its elements to count.
        if isinstance(other, bytes) or not (isinstance(other, _DATA) or is_array(other)):
            return NotImplemented  # type: ignore[no-any-return]
        result: Tensor = getattr(_generated, name)(x, other)
        return result

    return method


def _positive(x: Tensor) -> Tensor:
    return x


def _reflected_matmul(x: Tensor, other: TensorLike) -> Tensor:
    return _generated.matmul(other, x)


def _divmod(x: Tensor, other: TensorLike | float) -> tuple[Tensor, Tensor]:
    return x // other, x % other


def _reflected_divmod(x: Tensor, other: TensorLike | float) -> tuple[Tensor, Tensor]:
    return x.__rfloordiv__(other), x.__rmod__(other)


# The operators that are just another name for an op.
OPERATOR_OPS = {
    **{f"__{symbol}__": name for symbol, name in _BINARY.items()},
    **{f"__i{symbol}__": f"{name}_" for symbol, name in _BINARY.items()},
    **{f"__{name}__": name for name in ("lt", "le", "gt", "ge", "neg", "abs", "matmul")},
    "__invert__": "bitwise_not",
}
OPERATORS: dict[str, Callable[..., Any]] = {
    **{f"__r{symbol}__": _reflected(name) for symbol, name in _BINARY.items()},
    "__eq__": _equality("eq"),
    "__ne__": _equality("ne"),
    "__pos__": _positive,
    "__rmatmul__": _reflected_matmul,
    "__divmod__": _divmod,
    "__rdivmod__": _reflected_divmod,
}
