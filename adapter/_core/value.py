"""What an op sees in place of its arguments while it is planned: layouts without data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .dtype import BITS_OF_SIZE, DType, complex64, float32, float64, uint8
from .layout import Shape, alignment_of, is_dense, reshaped_strides

if TYPE_CHECKING:
    from .program import Program
    from .tensor import Tensor


class Buffer:
    """Memory whose address is known only when the plan runs.

    It is the op's argument number `argument`, or a `constant` that the plan holds, or else
    `nbytes` allocated for each call.
    """

    __slots__ = ("alignment", "argument", "constant", "is_blank", "name", "nbytes", "writable")

    def __init__(
        self,
        name: str,
        alignment: int,
        *,
        writable: bool = True,
        argument: int | None = None,
        constant: Tensor | None = None,
        nbytes: int = 0,
    ) -> None:
        self.name = name
        self.alignment = alignment
        self.writable = writable
        self.argument = argument
        self.constant = constant
        self.nbytes = nbytes
        # For packed values only: it is new memory, none of whose bytes has been reached yet.
        self.is_blank = argument is None and constant is None


class Number:
    """A Python number among the operands. Plans know its type; its value comes with each call."""

    __slots__ = ("argument", "name", "part", "type")

    def __init__(self, name: str, argument: int, python_type: type, part: str = "") -> None:
        self.name = name
        self.argument = argument
        self.type = python_type
        self.part = part

    def parts(self) -> tuple[Number, Number]:
        """The real and the imaginary part. Kernels take a complex number only in this form."""
        real, imag = (Number(self.name, self.argument, float, part) for part in ("real", "imag"))
        return real, imag


class Varying(int):
    """A size or a stride that each call passes as `number`, so that one plan serves them all.

    Planning sees a typical value. Arithmetic gives a plain int, which is good only for choices
    that would be right for any value, so few primitives can take one: so far, attention's keys.
    """

    number: Number

    def __new__(cls, typical: int, number: Number) -> Varying:
        varying = super().__new__(cls, typical)
        varying.number = number
        return varying


class Value:
    """A strided view, `offset` bytes into a buffer. Making views of it costs nothing per call.

    A packed view that `starts_mid_byte` can be read and written by `Program.copy`, but no Tensor
    can stand for it.
    """

    __slots__ = ("buffer", "dtype", "offset", "program", "shape", "starts_mid_byte", "strides")

    def __init__(
        self,
        program: Program,
        buffer: Buffer,
        offset: int,
        dtype: DType,
        shape: Shape,
        strides: Shape,
    ) -> None:
        self.program = program
        self.buffer = buffer
        self.offset = offset
        self.dtype = dtype
        self.shape = shape
        self.strides = strides
        self.starts_mid_byte = False

    @property
    def name(self) -> str:
        return self.buffer.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def alignment(self) -> int:
        if self.starts_mid_byte:
            raise ValueError(f"this view of {self.name} would start in the middle of a byte")
        return alignment_of(self.offset, self.buffer.alignment)

    @property
    def row_alignment(self) -> int:
        """The alignment, in bytes, that the start of every row has."""
        starts = self.offset
        for size, stride in zip(self.shape[:-1], self.strides, strict=False):
            if size > 1:
                starts |= stride * self.dtype.itemsize
        return alignment_of(starts, self.buffer.alignment)

    @property
    def is_dense(self) -> bool:
        return is_dense(self.shape, self.strides)

    @property
    def has_dense_rows(self) -> bool:
        return self.strides[-1] == 1 or self.shape[-1] == 1

    def restride(self, shape: Shape, strides: Shape, skip: int = 0) -> Value:
        """Another view of the same buffer, starting `skip` elements on."""
        further, bits = divmod((skip + self.starts_mid_byte) * self.dtype._bits, 8)
        view = Value(self.program, self.buffer, self.offset + further, self.dtype, shape, strides)
        view.starts_mid_byte = bits > 0 and 0 not in shape
        return view

    def as_bits(self) -> Value:
        """The same memory as unsigned integers. The parts of complex numbers get a last axis."""
        if self.dtype._bits < 8:
            raise TypeError(f"{self.name} is {self.dtype}, which is packed; cast it first")
        shape, strides, size = self.shape, self.strides, self.dtype.itemsize
        if self.dtype.is_complex:
            shape, strides, size = (*shape, 2), (*(2 * stride for stride in strides), 1), size // 2
        return Value(self.program, self.buffer, self.offset, BITS_OF_SIZE[size], shape, strides)

    def holding_bytes(self) -> Value:
        """The byte that holds each value of a packed view whose strides are even."""
        self.buffer.is_blank = False
        strides = tuple([stride // 2 for stride in self.strides])
        return Value(self.program, self.buffer, self.offset, uint8, self.shape, strides)

    def row_bytes(self) -> Value | None:
        """A packed view as uint8 rows of half the length, or None unless they are whole bytes."""
        if not self.shape or self.shape[-1] % 2 or self.starts_mid_byte:
            return None
        outer = zip(self.shape[:-1], self.strides, strict=False)
        if self.numel and (self.strides[-1] != 1 or any(n > 1 and step % 2 for n, step in outer)):
            return None
        return self.narrow(self.ndim - 1, 0, self.shape[-1] // 2, 2).holding_bytes()

    def parts(self) -> tuple[Value, Value]:
        """Views of a complex value's real and imaginary parts."""
        dtype = float32 if self.dtype is complex64 else float64
        strides = tuple([2 * stride for stride in self.strides])
        real = Value(self.program, self.buffer, self.offset, dtype, self.shape, strides)
        return real, real.restride(self.shape, strides, 1)

    def permute(self, order: Sequence[int]) -> Value:
        return self.restride(
            tuple([self.shape[axis] for axis in order]),
            tuple([self.strides[axis] for axis in order]),
        )

    def swap(self, first: int, second: int) -> Value:
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def broadcast(self, shape: Shape) -> Value:
        if shape == self.shape:
            return self
        kept = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self.restride(shape, (0,) * (len(shape) - self.ndim) + tuple(kept))

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> Value:
        shape, strides = list(self.shape), list(self.strides)
        skip = start * strides[axis] if length else 0
        shape[axis] = length
        if length > 1:
            strides[axis] *= step
        return self.restride(tuple(shape), tuple(strides), skip)

    def select(self, axis: int, index: int) -> Value:
        shape, strides = list(self.shape), list(self.strides)
        del shape[axis]
        skip = index * strides.pop(axis)
        return self.restride(tuple(shape), tuple(strides), skip)

    def unsqueeze(self, axis: int) -> Value:
        axis %= self.ndim + 1
        stride = self.shape[axis] * self.strides[axis] if axis < self.ndim else 1
        return self.restride(
            (*self.shape[:axis], 1, *self.shape[axis:]),
            (*self.strides[:axis], stride, *self.strides[axis:]),
        )

    def view(self, shape: Shape) -> Value | None:
        """The same elements in another shape, or None if that takes a copy."""
        if shape == self.shape:
            return self
        strides = reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else self.restride(shape, strides)

    def reshape(self, shape: Shape) -> Value:
        return self.view(shape) or self.copy().reshape(shape)

    def copy(self, dtype: DType | None = None) -> Value:
        """A row-major copy, which `explain` reports."""
        duplicate = self.program.empty(self.shape, dtype or self.dtype, name=self.name)
        self.program.copy(duplicate, self)
        return duplicate
