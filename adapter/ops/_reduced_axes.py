"""What every reduction shares: reading `dims`, the result's shape, and having no elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._core import dtype as dtypes
from .._core.complex_formula import Complex, Scalar
from .._core.dtype import DType, Kind, as_dtype
from .._core.folding import Fold, Folding
from .._core.formula import IDENTITY, Formula, operands
from .._core.layout import Shape, memory_order
from .._core.reducing import Combine, Reduce
from .._core.value import Value
from ._elementwise import dtype_of, real_type
from ._options import Ints, as_axes, dims_or_dim

# The operands of a `finish` formula.
TOTAL, COUNT, SECOND_TOTAL = operands(3)


class Reduction:
    """The axes of x that go. `x` has the kept axes first, and then the reduced ones."""

    def __init__(
        self, x: Value, dims: Ints | None = None, keepdim: bool = False, dim: Ints | None = None
    ) -> None:
        dtype_of(x)
        axes = as_axes(*dims_or_dim(dims, dim), max(x.ndim, 1))
        self.axes = sorted(axes if axes and x.shape else range(x.ndim))
        self._kept = [axis for axis in range(x.ndim) if axis not in self.axes]
        self._given_shape, self._keepdim = x.shape, keepdim
        self.program, self.x = x.program, x.permute(self._kept + self.axes)
        self.shape = self.x.shape[: len(self._kept)]
        self.count = math.prod(self.x.shape[len(self._kept) :])

    def require_values(self) -> None:
        if not self.count:
            raise ValueError(
                f"{self.x.name} has shape {self._given_shape}, so there are no values along axes "
                f"{self.axes}"
            )

    @property
    def result_shape(self) -> Shape:
        units = (1 if axis in self.axes else n for axis, n in enumerate(self._given_shape))
        return tuple(units) if self._keepdim else self.shape

    def result(self, dtype: DType) -> tuple[Value, Value]:
        """The op's result, and a view of it that has only the kept axes."""
        result = self.program.result(self.result_shape, dtype)
        if not self._keepdim:
            return result, result
        strides = tuple([result.strides[axis] for axis in self._kept])
        return result, result.restride(self.shape, strides)

    def temporary(self, dtype: DType) -> Value:
        return self.program.empty(self.shape, dtype)

    def spread(self, per_output: Value) -> Value:
        """A value with the kept axes, repeated along the reduced ones."""
        return per_output.restride(self.x.shape, per_output.strides + (0,) * len(self.axes))

    def reduce(
        self,
        out: Value,
        combine: Combine,
        formula: Formula,
        inputs: Sequence[Value],
        compute: DType,
        finish: Formula = IDENTITY,
    ) -> None:
        if self.count:
            self.program.emit(Reduce(out, combine, formula, tuple(inputs), compute, finish))
        else:
            total = int(combine in (Combine.PRODUCT, Combine.MIN))
            self.program.map(out, finish, total, 0, compute=compute)

    def sum_both(
        self,
        outs: Sequence[Value],
        terms: tuple[Formula, Formula],
        inputs: Sequence[Value],
        compute: DType,
        finish: Formula | None = None,
    ) -> None:
        """Two sums in one pass. They go to two `outs`, or through `finish` to one."""
        if self.count:
            out, second = outs[0], outs[1] if len(outs) > 1 else None
            self.program.emit(
                Folding(out, second, Fold.TWO_SUMS, tuple(inputs), compute, terms, finish)
            )
        else:
            for out in outs:
                self.program.map(out, finish or IDENTITY, 0, 0, 0, compute=compute)


def parts_of(x: Value) -> tuple[Value, ...]:
    return x.parts() if x.dtype.is_complex else (x,)


def element_of(x: Value) -> Scalar:
    """An element, in a formula whose first operands are `parts_of(x)`."""
    return Complex(*operands(2)) if x.dtype.is_complex else IDENTITY


def compute_for(dtype: DType) -> DType:
    return dtypes.compute_type(real_type(dtype))


def total_type(x: Value, dtype: DType | None) -> DType:
    """The dtype of a sum or a product: the one that was given, or int64 for integers and bools."""
    if dtype is None:
        is_whole = dtype_of(x)._kind <= Kind.INTEGER
        return dtypes.int64 if is_whole else x.dtype
    dtype = as_dtype(dtype)
    if dtype not in dtypes.ARITHMETIC and not dtype.is_complex:
        raise TypeError(f"dtype is {dtype}, which is only for storage")
    dtypes.check_convertible(dtype_of(x), dtype)
    return dtype


def readable_as(x: Value, dtype: DType) -> Value:
    """x, or a converted copy if reading x in the compute type of `dtype` would not convert it."""
    own = x.dtype
    if dtype._kind is Kind.INTEGER:
        is_alike = own._kind <= Kind.INTEGER  # Wrapping early or late gives the same bits.
    elif dtype in (dtypes.float32, dtypes.float64):
        is_alike = own._kind <= Kind.INTEGER or own.itemsize <= dtype.itemsize
    else:
        is_alike = own is dtype or (own, dtype) == (dtypes.complex64, dtypes.complex128)
    if is_alike:
        return x
    converted = x.program.empty(x.shape, dtype, memory_order(x.strides), x.name)
    x.program.copy(converted, x)
    return converted
