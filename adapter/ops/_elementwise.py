"""What every pointwise op shares: PyTorch's broadcasting and promotion, and one Map for the result.

An op's formula reads its *operands*, which decide the result's dtype, and after them its
*parameters*, which do not. Numbers of either kind are arguments of the launch.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from .._core import dtype as dtypes
from .._core.dtype import DType, Kind
from .._core.errors import named_errors
from .._core.formula import ACTIVATIONS, Formula, narrowed, operands, where
from .._core.layout import Shape, memory_order
from .._core.program import Program
from .._core.value import Number, Value
from ._checks import as_activation, common_shape
from ._declare import op

A, B, C, D = operands(4)
Operand = Value | Number
Input = Value | Number | complex
Parameters = Sequence[Value | Number | float]
Kinds = Collection[Kind]

ANY: Kinds = tuple(Kind)
REAL: Kinds = (Kind.BOOL, Kind.INTEGER, Kind.FLOAT)
NOT_BOOL: Kinds = (Kind.INTEGER, Kind.FLOAT, Kind.COMPLEX)
REAL_NOT_BOOL: Kinds = (Kind.INTEGER, Kind.FLOAT)
FLOATS: Kinds = (Kind.FLOAT,)
_KIND_NAMES = ("bool", "integer", "floating", "complex")
_PART_OF = {dtypes.complex64: dtypes.float32, dtypes.complex128: dtypes.float64}

# With an in-place form, and without.
pointwise_op = op(in_place=True, in_place_safe=True)
out_of_place_op = op(in_place_safe=True)


def pointwise(
    formula: Formula, *inputs: Operand, parameters: Parameters = (), takes: Kinds = REAL
) -> Value:
    """A result of the promoted dtype, to which integer operands are converted first."""
    dtype = result_type(*inputs, takes=takes)
    if dtype._kind is Kind.INTEGER:
        formula = on_converted(formula, inputs, dtype, len(parameters))
    return apply(formula, [*inputs, *_real(parameters)], dtype)


def keeping_dtype(formula: Formula, x: Value, *parameters: Value | Number | float) -> Value:
    """A result of x's dtype, which has to be floating."""
    return pointwise(formula, x, parameters=parameters, takes=FLOATS)


def floating(
    formula: Formula, *inputs: Operand, parameters: Parameters = (), takes: Kinds = REAL
) -> Value:
    """As `pointwise`, but integers and bools give float32."""
    return apply(formula, [*inputs, *_real(parameters)], floating_type(*inputs, takes=takes))


def predicate(
    condition: Formula, *inputs: Operand, parameters: Parameters = (), takes: Kinds = ANY
) -> Value:
    """A bool result. Integers keep their values, or at least their bits, whatever they meet."""
    found = [dtype_of(x) for x in inputs]
    if all(dtype._kind <= Kind.INTEGER for dtype in found):
        widths = (dtypes.int32, dtypes.int64, dtypes.uint64)
        compute = max(map(dtypes.compute_type, found), key=widths.index)
    else:
        compute = dtypes.compute_type(real_type(result_type(*inputs, takes=takes)))
        if all(x.dtype._kind <= Kind.INTEGER for x in inputs if isinstance(x, Value)):
            compute = dtypes.float64
    return apply(where(condition, 1, 0), [*inputs, *_real(parameters)], dtypes.bool_, compute)


def apply(
    formula: Formula, inputs: Sequence[Input], dtype: DType, compute: DType | None = None
) -> Value:
    """The op's result, of `dtype`, in the caller's destination if there is one."""
    tensors = [x for x in inputs if isinstance(x, Value)]
    program, shape = tensors[0].program, common_shape(*tensors)
    compute = compute or dtypes.compute_type(real_type(dtype))
    stored = program.destination.dtype if program.destination else dtype
    order = shared_order(shape, tensors)
    out = program.result(shape, stored if stored.is_complex else dtype, order, converts=True)
    # A float32 sum may be stored as bfloat16 directly, but an int8 sum has to wrap as int8 first.
    if stored is not dtype and dtype._kind <= Kind.INTEGER and not compute.is_floating_point:
        formula = narrowed(formula, dtype)
    inputs = [_for_launch(x, compute, program) for x in inputs]
    real = [x for x in inputs if not isinstance(x, complex) and not dtype_of(x).is_complex]
    if len(real) < len(inputs) or stored.is_complex:
        from ._complex_parts import map_parts

        map_parts(out, formula, inputs, compute)
    else:
        program.map(out, formula, *real, compute=compute)
    return out


def activated(formula: Formula, activation: str | None, dtype: DType) -> Formula:
    activation = as_activation(activation)
    if activation != "identity" and not dtype.is_floating_point:
        raise TypeError(f"activation {activation!r} needs floating operands; got {dtype}")
    return ACTIVATIONS[activation](formula)


def on_converted(
    formula: Formula, inputs: Sequence[Operand], dtype: DType, parameters: int = 0
) -> Formula:
    """The formula on inputs that were converted to `dtype`, which a Python int has to fit."""
    stand_ins = list(operands(len(inputs) + parameters))
    for index, x in enumerate(inputs):
        if isinstance(x, Number) and dtype._kind is Kind.INTEGER:
            program_of(inputs).require_range(x, dtype)
        elif dtype_of(x) is not dtype:
            stand_ins[index] = narrowed(stand_ins[index], dtype)
    return formula.of(stand_ins)


def result_type(*inputs: Operand, takes: Kinds = REAL) -> DType:
    """The promoted dtype, which has to be of a kind that the op `takes`."""
    ranks = [0 if isinstance(x, Number) else 2 if x.ndim else 1 for x in inputs]
    found = [dtype_of(x) for x in inputs]
    dtype = dtypes.promote_ranked(zip(ranks, map(real_type, found), strict=True))
    if any(each.is_complex for each in found):
        dtype = dtypes.complex128 if dtype is dtypes.float64 else dtypes.complex64
    if dtype._kind not in takes:
        culprit = next(x for x in inputs if dtype_of(x)._kind is dtype._kind)
        got = culprit.dtype if isinstance(culprit, Value) else f"a {culprit.type.__name__}"
        *others, last = (_KIND_NAMES[kind] for kind in takes)
        wanted = f"{', '.join(others)} or {last}" if others else last
        raise TypeError(f"{culprit.name} must be {wanted}; got {got}")
    return dtype


def floating_type(*inputs: Operand, takes: Kinds = REAL) -> DType:
    if all(dtype_of(x)._kind <= Kind.INTEGER for x in inputs):
        return dtypes.float32
    return result_type(*inputs, takes=takes)


def dtype_of(x: Input) -> DType:
    if not isinstance(x, Value):
        return dtypes.OF_PYTHON_TYPE[x.type if isinstance(x, Number) else type(x)]
    if x.dtype not in dtypes.ARITHMETIC and not x.dtype.is_complex:
        raise TypeError(f"{x.name} is {x.dtype}, which is only for storage; cast it first")
    return x.dtype


def real_type(dtype: DType) -> DType:
    """The dtype of a complex dtype's parts, or else the dtype itself."""
    return _PART_OF.get(dtype, dtype)


def require(x: Value, number: Number, holds: Callable[[float], bool], wanted: str) -> None:
    """Check a real number on each call, before anything is launched."""
    result_type(number)
    op_name, name = x.program.op, number.name

    def guard(value: float) -> None:
        if not holds(value):
            with named_errors(op_name):
                raise ValueError(f"{name} must be {wanted}; got {value!r}")

    x.program.guards.append((number, guard))


def program_of(inputs: Sequence[Input]) -> Program:
    return next(x.program for x in inputs if isinstance(x, Value))


def shared_order(shape: Shape, inputs: list[Value]) -> list[int] | None:
    """Lay a result out like the first input that fills it, so that a transpose is read in order."""
    for x in inputs:
        if x.shape == shape and 0 not in x.strides:
            return None if x.is_dense else memory_order(x.strides)
    return None


def _real(parameters: Parameters) -> Parameters:
    for x in parameters:
        if isinstance(x, Value | Number):
            result_type(x)
    return parameters


def _for_launch(x: Input, compute: DType, program: Program) -> Input:
    if not isinstance(x, Number) or x.type not in (bool, int):
        return x
    if x.type is int:
        program.require_range(x, dtypes.int64)
    # Passed as a float, 2 runs the kernel that 2.5 does.
    return Number(x.name, x.argument, float) if compute.is_floating_point else x
