"""How contraction kernels find elements: by byte offsets, worked out from groups of modes.

A group of any rank is walked as one index, so a kernel is compiled for no rank and no layout.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._core.dtype import DType, bool_, compute_type
from .conversion import decode, encode, memory_type
from .language import (
    I64,
    Operand,
    Reg,
    Variable,
    any_lane,
    builder,
    constant,
    fma,
    lane_numbers,
    load,
    loop,
    select,
    smaller,
    stack_bytes,
    store,
    subroutine,
    when,
    while_,
)
from .target import LANES

OUT, A, B = range(3)
VECTOR_BYTES = 4 * LANES
_MAX_RANK = 64
_MODE_BYTES = 32
# Entries past the end of a table that padding and prefetching may reach.
_SLACK = 4 * LANES + 16


def lanes_for(dtype: DType) -> int:
    """How many elements of `dtype` a register holds, once they are widened for arithmetic."""
    return VECTOR_BYTES // (dtype if dtype.is_complex else compute_type(dtype)).itemsize


def block_count(count: Reg, size: Operand) -> Reg:
    return (count + size - 1) // size


class Numbers(NamedTuple):
    """Loads, stores and arithmetic for factors of one dtype."""

    dtype: DType

    @property
    def compute(self) -> DType:
        return compute_type(self.dtype)

    def zeros(self, lanes: int) -> Reg:
        return constant(0, memory_type(self.compute), lanes)

    def read(self, pointer: Reg, lanes: int = 0) -> Reg:
        return decode(load(pointer, memory_type(self.dtype), lanes), self.dtype)

    def write(self, pointer: Reg, value: Reg) -> None:
        store(pointer, encode(value, self.dtype))

    def add(self, first: Reg, second: Reg) -> Reg:
        # A count of true products could wrap to zero.
        return first | second if self.dtype is bool_ else first + second

    def multiply_add(self, a: Reg, b: Reg, total: Reg) -> Reg:
        if total.is_float:
            return fma(a, b, total)
        return self.add(total, a & b if self.dtype is bool_ else a * b)


class Offsets(NamedTuple):
    """A table of byte offsets."""

    pointer: Reg

    @classmethod
    def on_stack(cls, capacity: int) -> Offsets:
        return cls(stack_bytes(8 * (capacity + _SLACK)))

    def get(self, index: Operand, lanes: int = 0) -> Reg:
        return load(self.pointer + index * 8, I64, lanes)

    def set(self, index: Operand, offsets: Reg) -> None:
        store(self.pointer + index * 8, offsets)

    def skip(self, count: Operand) -> Offsets:
        return Offsets(self.pointer + count * 8)

    def is_run(self, index: Operand, lanes: int, itemsize: int) -> Reg:
        """Whether these entries are of neighbours in memory."""
        neighbours = lane_numbers(lanes, I64) * itemsize + self.get(index)
        return ~any_lane(~self.get(index, lanes).equals(neighbours))


class Group(NamedTuple):
    """Its words are the rank, which is at least 1, and then for each mode, the fastest first,
    the size and the strides in bytes of OUT, A and B."""

    words: Reg

    @classmethod
    def at_word(cls, position: Reg) -> Group:
        """One of the launch's tables."""
        return cls(Reg(builder().function.args[0]) + position * 8)

    @property
    def rank(self) -> Reg:
        return load(self.words, I64)

    def size(self, mode: Operand) -> Reg:
        return load(self.words + (mode * _MODE_BYTES + 8), I64)

    def stride(self, mode: Operand, operand: Operand) -> Reg:
        return load(self.words + (mode * _MODE_BYTES + 16) + operand * 8, I64)

    def locate(self, index: Reg) -> list[Reg]:
        """The offsets of one index in OUT, A and B."""
        rest, offsets = Variable(index), [Variable(0) for _ in (OUT, A, B)]

        def move(mode: Reg, steps: Reg) -> None:
            for operand, offset in enumerate(offsets):
                offset.value += steps * self.stride(mode, operand)

        for mode in loop(0, self.rank - 1):
            move(mode, rest.value % self.size(mode))
            rest.value //= self.size(mode)
        move(self.rank - 1, rest.value)
        return [offset.value for offset in offsets]

    def tabulate(self, table: Offsets, operand: int, start: Operand, count: Operand) -> None:
        """The offsets of `count` indices from `start`. The last one fills the table's slack."""
        subroutine("tabulate", _tabulate, self.words, table.pointer, operand, start, count)


def _tabulate(words: Reg, pointer: Reg, operand: Reg, start: Reg, count: Reg) -> None:
    group, table, digits = Group(words), Offsets(pointer), Offsets.on_stack(_MAX_RANK)
    size, stride = group.size(0), group.stride(0, operand)
    rest, base = Variable(start // size), Variable(0)
    for mode in loop(1, group.rank):
        digits.set(mode, rest.value % group.size(mode))
        base.value += digits.get(mode) * group.stride(mode, operand)
        rest.value //= group.size(mode)

    done, first = Variable(0), Variable(start % size)
    with while_(lambda: done.value < count):
        run = smaller(size - first.value, count - done.value)
        offsets = Variable(lane_numbers(4, I64) * stride + (base.value + first.value * stride))
        for index in loop(done.value, done.value + run, 4):
            table.set(index, offsets.value)
            offsets.value += stride * 4
        done.value += run
        first.value = 0
        carry = Variable(1)
        with while_(lambda: carry.value < group.rank):
            mode = carry.value
            digit = digits.get(mode) + 1
            wraps = digit.equals(group.size(mode))
            digits.set(mode, select(wraps, 0, digit))
            base.value += select(wraps, 1 - digit, 1) * group.stride(mode, operand)
            carry.value = select(wraps, mode + 1, group.rank)
    table.set(count, table.get(count - 1).splat(_SLACK))


def overlap_last_vector(table: Offsets, count: Reg, lanes: int) -> None:
    """Make the last two vectors of entries end at the last index, so a partial one is a run too.

    Some elements are then computed twice, to the same value.
    """
    with when(count >= lanes):
        last, position = table.get(count - lanes, lanes), (count - 1) // lanes * lanes
        table.set(position, last)
        table.set(position + lanes, last)
