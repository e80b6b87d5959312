"""How kernels walk tensors: a row at a time, in vectors, with a partial one at the end.

Strides, dtypes and row lengths are dealt with here, so a kernel is written once for all of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._core.arguments import Access
from ..._core.dtype import DType, float32
from . import language
from .conversion import decode, encode, memory_type
from .language import (
    I32,
    Operand,
    Reg,
    Variable,
    constant,
    either,
    gather_lanes,
    integer,
    lane_numbers,
    loop,
    select,
    shuffle,
    stack_bytes,
    when,
)
from .target import HAS_AVX512, WIDE

Index = tuple[Operand, ...]


class Span(NamedTuple):
    """`lanes` elements from `start`, of which only the first `live` exist, if that is given."""

    start: Operand
    lanes: int = WIDE
    live: Reg | None = None

    def or_else(self, values: Reg, filler: Operand) -> Reg:
        """`values`, with `filler` in the lanes that do not exist."""
        return values if self.live is None else select(self.mask, values, filler)

    @property
    def mask(self) -> Reg:
        assert self.live is not None
        return lane_numbers(self.lanes) < self.live.cast("trunc", I32)


def spans(start: Operand, stop: Operand, lanes: int = WIDE) -> Iterator[Span]:
    """Cover a range. The body is emitted twice: in a loop over whole vectors, and for the rest."""
    rest = (integer(stop) - start) % lanes
    whole_end = integer(stop) - rest
    for first in loop(start, whole_end, lanes):
        yield Span(first, lanes)
    with when(rest > 0):
        yield Span(whole_end, lanes, rest)


class Row(NamedTuple):
    """Elements that lie `stride` apart. Loads give the compute type, and stores take any."""

    pointer: Reg
    dtype: DType = float32
    access: Access = Access.DENSE
    stride: Operand = 1

    def address(self, index: Operand) -> Reg:
        if self.access in (Access.STRIDED, Access.BROADCAST):
            index = index * self.stride
        return self.pointer + index * self.dtype.itemsize

    def skip(self, count: Operand) -> Row:
        return self._replace(pointer=self.address(count))

    def moved(self, elements: Reg) -> Row:
        """The row that lies that many elements further on in memory."""
        return self._replace(pointer=self.pointer + elements * self.dtype.itemsize)

    def get(self, index: Operand) -> Reg:
        return decode(self._raw(index), self.dtype)

    def set(self, index: Operand, value: Reg) -> None:
        language.store(self.address(index), encode(value, self.dtype))

    def load(self, span: Span) -> Reg:
        """Lanes that do not exist are not read, and are zero."""
        if self.access is Access.BROADCAST:
            return span.or_else(self.get(0).splat(span.lanes), 0)
        return decode(self.load_raw(span), self.dtype)

    def load_raw(self, span: Span) -> Reg:
        """As `load`, but the elements as they lie in memory."""
        element = memory_type(self.dtype)
        if self.access is Access.BROADCAST:
            return span.or_else(self._raw(0).splat(span.lanes), 0)
        if span.live is not None and self._takes_masks:
            return language.load_where(span.mask, self.address(span.start), element)
        if span.live is not None:
            staged = self._staging(span, constant(0, element, span.lanes))
            for lane in loop(0, span.live):
                language.store(staged.address(lane), self._raw(span.start + lane))
            return language.load(staged.pointer, element, span.lanes)
        if self.access is Access.STRIDED:
            return gather_lanes([self._raw(span.start + lane) for lane in range(span.lanes)])
        return language.load(self.address(span.start), element, span.lanes)

    def load_near(self, span: Span) -> Reg:
        """As `load`, with more code, by which strides of -1 and 2 are read in vectors."""
        if span.live is not None or self.access is not Access.STRIDED:
            return self.load(span)
        element, lanes, stride = memory_type(self.dtype), span.lanes, integer(self.stride)
        first, last = self.address(span.start), self.address(span.start + (lanes - 1))
        found = Variable(decode(constant(0, element, lanes), self.dtype))
        for is_reversed in either(stride.equals(-1)):
            if is_reversed:
                raw = language.load(last, element, lanes)
                found.value = decode(shuffle(raw, raw, range(lanes)[::-1]), self.dtype)
                continue
            for skips_one in either(stride.equals(2)):
                if skips_one:
                    found.value = decode(every_other(first, self.dtype, lanes), self.dtype)
                else:
                    found.value = self.load(span)
        return found.value

    def store(self, span: Span, values: Reg) -> None:
        raw = encode(values, self.dtype)
        if span.live is None and self.access in (Access.DENSE, Access.ALIGNED):
            bypass_cache = self.access is Access.ALIGNED
            language.store(self.address(span.start), raw, bypass_cache=bypass_cache)
            return
        if span.live is None:
            for known in range(span.lanes):
                language.store(self.address(span.start + known), raw.lane(known))
            return
        if self._takes_masks:
            language.store_where(span.mask, self.address(span.start), raw)
            return
        staged = self._staging(span, raw)
        for lane in loop(0, span.live):
            language.store(self.address(span.start + lane), staged._raw(lane))

    def prefetch(self, span: Span, bytes_ahead: Operand) -> None:
        if span.live is None and self.access is Access.DENSE:
            for line in range(0, span.lanes * self.dtype.itemsize, 64):
                language.prefetch(self.address(span.start) + (bytes_ahead + line))

    @property
    def _takes_masks(self) -> bool:
        is_dense = self.access in (Access.DENSE, Access.ALIGNED)
        return HAS_AVX512 and is_dense and self.dtype.itemsize <= 8

    def _raw(self, index: Operand) -> Reg:
        return language.load(self.address(index), memory_type(self.dtype))

    def _staging(self, span: Span, raw: Reg) -> Row:
        staged = Row(stack_bytes(span.lanes * self.dtype.itemsize), self.dtype)
        language.store(staged.pointer, raw)
        return staged


def every_other(pointer: Reg, dtype: DType, lanes: int) -> Reg:
    """Elements 0, 2, 4, ... as they lie in memory. Nothing past the last of them is read."""
    low, high = (
        language.load(pointer + start * dtype.itemsize, memory_type(dtype), lanes)
        for start in (0, lanes - 1)
    )
    return shuffle(low, high, [*range(0, lanes, 2), *range(lanes + 1, 2 * lanes, 2)])


class Array(NamedTuple):
    """A tensor: its first row, and the strides of the axes before the row."""

    first: Row
    strides: Sequence[Operand]

    @property
    def dtype(self) -> DType:
        return self.first.dtype

    def at(self, *index: Operand) -> Array:
        """The part at these leading indices."""
        offset = sum(
            (i * stride for i, stride in zip(index, self.strides, strict=False)), integer(0)
        )
        return Array(self.first.moved(integer(offset)), self.strides[len(index) :])

    def row(self, *index: Operand) -> Row:
        return self.at(*index).first


def float_matrix(pointer: Reg, row_length: Operand) -> Array:
    """Scratch memory as a row-major float32 matrix."""
    return Array(Row(pointer), [row_length])


def stack_matrix(rows: int, row_length: int) -> Array:
    return float_matrix(stack_bytes(4 * rows * row_length), row_length)


class Task(NamedTuple):
    """A thread's share of a launch: the items from `start` to `stop`. `worker` names the thread."""

    start: Reg
    stop: Reg
    worker: Reg

    def indices(self, *extents: Reg) -> Iterator[tuple[Reg, ...]]:
        """Loop over the items, each as a row-major index into `extents`."""
        counters: list[Variable] = []
        rest = self.start
        for extent in reversed(extents[1:]):
            counters.insert(0, Variable(rest % extent))
            rest = rest // extent
        counters.insert(0, Variable(rest))
        for _ in loop(self.start, self.stop):
            yield tuple(counter.value for counter in counters)
            carry = integer(1)
            for counter, extent in reversed(list(zip(counters, extents, strict=True))):
                wraps = (counter.value + carry).equals(extent)
                counter.value = select(wraps, 0, counter.value + carry)
                carry = select(wraps, 1, 0)
