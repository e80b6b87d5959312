"""Python's operators on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.tensor import Tensor, TensorLike
from ._generated import add, add_, matmul, mul, mul_


def _reflected_add(x: Tensor, other: TensorLike | float) -> Tensor:
    return add(x, _left_operand("add", other))


def _reflected_mul(x: Tensor, other: TensorLike | float) -> Tensor:
    return mul(x, _left_operand("mul", other))


def _left_operand(op: str, other: TensorLike | float) -> TensorLike | float:
    # Python also comes here for `theirs += ours`, which would then quietly write nothing.
    # NumPy refuses that by itself.
    if hasattr(other, "__dlpack__") and not isinstance(other, np.ndarray):
        raise TypeError(
            f"{op}: a {type(other).__module__}.{type(other).__name__} cannot be the left operand "
            f"of an operator on a Tensor; use ops.{op} or ops.{op}_"
        )
    return other


def _reflected_matmul(x: Tensor, other: TensorLike) -> Tensor:
    return matmul(other, x)


OPERATORS: dict[str, Callable[..., Any]] = {
    "__add__": add,
    "__radd__": _reflected_add,
    "__iadd__": add_,
    "__mul__": mul,
    "__rmul__": _reflected_mul,
    "__imul__": mul_,
    "__matmul__": matmul,
    "__rmatmul__": _reflected_matmul,
}
