"""Arithmetic, element by element, with PyTorch's broadcasting and type promotion."""

from __future__ import annotations

from .._core import dtype as dtypes
from .._core.dtype import DType
from .._core.formula import ACTIVATIONS, Formula, operands
from .._core.layout import Shape, memory_order
from .._core.value import Number, Value
from ._checks import as_activation, check_dtype, common_shape
from ._declare import op
from ._options import as_float

A, B, C = operands(3)


@op(in_place=True, in_place_safe=True)
def add(
    x: Value, other: Value | Number, alpha: float = 1.0, *, activation: str | None = "identity"
) -> Value:
    """activation(x + alpha * other).

    With integer operands, `alpha` must be a whole number.

    >>> ad.tensor([1.0, -5.0]).add(1, alpha=2, activation="relu").tolist()
    [3.0, 0.0]
    """
    dtype = result_type(x, other)
    if as_float("alpha", alpha, wide=dtype is dtypes.float64) == 1:
        return pointwise(A + B, x, other, activation=activation)
    if dtype.is_floating_point:
        return pointwise(A + C * B, x, other, float(alpha), activation=activation)
    if alpha != int(alpha) or not -(1 << 63) <= alpha < 1 << 63:
        raise ValueError(f"alpha must be a whole int64 for integer operands; got {alpha}")
    factor = int(alpha != 0 if dtype is dtypes.bool_ else alpha)
    return pointwise(A + C * B, x, other, factor, activation=activation)


@op(in_place=True, in_place_safe=True)
def mul(x: Value, other: Value | Number, *, activation: str | None = "identity") -> Value:
    """activation(x * other).

    >>> ad.tensor([[1], [2]]).mul(ad.tensor([10, 20])).tolist()
    [[10, 20], [20, 40]]
    """
    return pointwise(A * B, x, other, activation=activation)


def pointwise(
    formula: Formula, *inputs: Value | Number | float, activation: str | None = None
) -> Value:
    """The op's result: activation(formula(inputs)). Plain numbers take no part in promotion."""
    tensors = [x for x in inputs if isinstance(x, Value)]
    program = tensors[0].program
    dtype = result_type(*inputs)
    activation = as_activation(activation)
    if activation != "identity" and not dtype.is_floating_point:
        raise TypeError(f"activation {activation!r} needs floating operands; got {dtype}")
    for x in inputs:
        if isinstance(x, Number) and x.type is int:
            program.require_range(x, dtypes.int64)
    shape = common_shape(*tensors)
    # A float32 sum may be stored as bfloat16 directly, but an int8 sum has to wrap as int8 first.
    out = program.result(shape, dtype, shared_order(shape, tensors), converts=True)
    direct = out.dtype is dtype or dtype.is_floating_point
    target = out if direct else program.empty(shape, dtype)
    formula = ACTIVATIONS[activation](formula)
    program.map(target, formula, *inputs, compute=dtypes.compute_type(dtype))
    if not direct:
        program.copy(out, target)
    return out


def result_type(*inputs: Value | Number | float) -> DType:
    ranked = []
    for x in inputs:
        if isinstance(x, Value):
            check_dtype(x, dtypes.ARITHMETIC)
            ranked.append((2 if x.ndim else 1, x.dtype))
        elif isinstance(x, Number):
            ranked.append((0, dtypes.OF_PYTHON_TYPE[x.type]))
    return dtypes.promote_ranked(ranked)


def shared_order(shape: Shape, inputs: list[Value]) -> list[int] | None:
    """Lay a result out like the first input that fills it, so that a transpose is read in order."""
    for x in inputs:
        if x.shape == shape and 0 not in x.strides:
            return None if x.is_dense else memory_order(x.strides)
    return None
