"""A contraction as the CPU's kernels take it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._core.dtype import compute_type
from ..._core.formula import IDENTITY
from ..._core.layout import memory_order
from ..._core.primitives import Contract
from ..._core.reducing import Combine, Reduce
from ..._core.value import Value
from ..contractions import Mode, Modes, modes_of

UNIT = Mode(1, 0, 0, 0)


class Product(NamedTuple):
    """The Values give only a place and a dtype: the modes say how to walk them."""

    out: Value
    a: Value
    b: Value
    modes: Modes

    @classmethod
    def of(cls, work: Contract) -> Product:
        return cls(work.out, work.a, work.b, modes_of(work))

    def swapped(self) -> Product:
        """The same product, with the factors exchanged."""
        batch, left, right, summed = (
            [Mode(size, out, b, a) for size, out, a, b in group] for group in self.modes
        )
        return Product(self.out, self.b, self.a, Modes(batch, right, left, summed))

    def table(self, group: Sequence[Mode]) -> list[int]:
        """The words of the kernels' `Group`."""
        result, factor = self.out.dtype.itemsize, self.a.dtype.itemsize
        words = [len(group) or 1]
        for size, out, a, b in reversed(group or [UNIT]):
            words += size, out * result, a * factor, b * factor
        return words

    def rows(self, mode: Mode = UNIT) -> list[Value]:
        """The first row of each operand, along a mode."""
        operands = self.out, self.a, self.b
        return [x.restride((mode.size,), (s,)) for x, s in zip(operands, mode[1:], strict=True)]


@contextlib.contextmanager
def in_parts(work: Contract, parts: int) -> Iterator[Product]:
    """For a kernel that writes the sum of each part `out.numel` elements after the one before."""
    out = work.out
    if parts == 1:
        yield Product.of(work)
        return
    compute = compute_type(work.a.dtype)
    sums = out.program.empty((*out.shape, parts), compute, [out.ndim, *memory_order(out.strides)])
    yield Product.of(work._replace(out=sums.select(out.ndim, 0)))
    out.program.emit(Reduce(out, Combine.SUM, IDENTITY, (sums,), compute))


def extent(group: Sequence[Mode]) -> int:
    return math.prod([mode.size for mode in group])


def run_length(group: Sequence[Mode], operand: str) -> int:
    """How many neighbouring indices of the group are neighbours in "out", "a" or "b"."""
    length = 1
    for mode in reversed(group):
        if getattr(mode, operand) != length:
            break
        length *= mode.size
    return length


def ordered_by(group: Sequence[Mode], operand: str) -> list[Mode]:
    """From slowest to fastest in that operand. The modes that it lacks come first."""
    return sorted(group, key=lambda mode: -abs(getattr(mode, operand) or math.inf))
