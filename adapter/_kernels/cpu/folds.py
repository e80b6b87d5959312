"""The running state of a reduction or a scan: one vector or two, and how states combine."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._core.dtype import DType, float32, float64, int64, integer_range, uint64
from ..._core.folding import Fold
from .arrays import Row, Span
from .conversion import convert, memory_type
from .language import Reg, Variable, constant, larger, select, shuffle, smaller, stack_bytes

State = tuple[Reg, ...]
_SEEKS_LEAST = (Fold.MIN, Fold.FIRST_MIN, Fold.LAST_MIN)


class Folder(NamedTuple):
    """A fold on numbers of the `compute` type."""

    fold: Fold
    compute: DType

    @property
    def types(self) -> list[DType]:
        fold = self.fold
        return [int64, self.compute] if fold.searches else [self.compute] * fold.size

    @property
    def keeps_last(self) -> bool:
        return self.fold in (Fold.LAST_MAX, Fold.LAST_MIN)

    @property
    def seeks_least(self) -> bool:
        return self.fold in _SEEKS_LEAST

    @property
    def widened(self) -> Folder:
        """For joining the sums of blocks, which then adds no rounding to speak of."""
        return Folder(self.fold, float64) if self.fold.adds and self.compute is float32 else self

    def identity(self, lanes: int) -> State:
        is_float, fold = self.compute.is_floating_point, self.fold
        low, high = (-math.inf, math.inf) if is_float else integer_range(self.compute)
        worst = high if self.seeks_least else low
        special: dict[Fold, list[float]] = {
            Fold.SUM: [0],
            Fold.TWO_SUMS: [0, 0],
            Fold.PRODUCT: [1],
            Fold.COMPLEX_PRODUCT: [1, 0],
            Fold.MIN_AND_MAX: [high, low],
        }
        numbers = special.get(fold, [worst])
        if fold.searches:
            numbers = [-1 if self.keeps_last else integer_range(int64)[1], worst]
        return tuple(
            Reg(constant(number, memory_type(dtype), lanes).ir, dtype is uint64)
            for number, dtype in zip(numbers, self.types, strict=True)
        )

    def converted(self, state: Sequence[Reg]) -> State:
        return tuple(convert(x, dtype) for x, dtype in zip(state, self.types, strict=True))

    def combine(self, a: State, b: State) -> State:
        fold = self.fold
        if fold.adds:
            return tuple(x + y for x, y in zip(a, b, strict=True))
        if fold is Fold.PRODUCT:
            return (a[0] * b[0],)
        if fold is Fold.COMPLEX_PRODUCT:
            return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]
        if fold is Fold.MIN_AND_MAX:
            return _extreme(a[0], b[0], is_least=True), _extreme(a[1], b[1], is_least=False)
        if not fold.searches:
            return (_extreme(a[0], b[0], self.seeks_least),)
        wins_tie = b[0] > a[0] if self.keeps_last else b[0] < a[0]
        return choose(self.beats(b[1], a[1]) | (~self.beats(a[1], b[1]) & wins_tie), b, a)

    def follow(self, a: State, b: State) -> State:
        """`combine`, where b's position is known to be the later, and a is not the identity."""
        if not self.fold.searches:
            return self.combine(a, b)
        return choose(~self.beats(a[1], b[1]) if self.keeps_last else self.beats(b[1], a[1]), b, a)

    def beats(self, a: Reg, b: Reg) -> Reg:
        loses_or_ties = a >= b if self.seeks_least else a <= b
        return ~loses_or_ties & ~b.is_nan() if a.is_float else ~loses_or_ties

    def narrowed(self, state: State, lanes: int) -> State:
        """Combine halves until `lanes` are left."""
        while state[0].lanes > lanes:
            half = state[0].lanes // 2
            state = self.combine(picked(state, range(half)), picked(state, range(half, 2 * half)))
        return state


class Running:
    """A state that changes across a loop."""

    def __init__(self, initial: State) -> None:
        self._variables = [Variable(x) for x in initial]

    @property
    def value(self) -> State:
        return tuple(variable.value for variable in self._variables)

    @value.setter
    def value(self, state: State) -> None:
        for variable, x in zip(self._variables, state, strict=True):
            variable.value = x


class StateRow:
    """A state for each of `width` columns, on the stack."""

    def __init__(self, folder: Folder, width: int) -> None:
        self._rows = [Row(stack_bytes(width * dtype.itemsize), dtype) for dtype in folder.types]

    def load(self, span: Span) -> State:
        return tuple(row.load(span) for row in self._rows)

    def store(self, span: Span, state: State) -> None:
        store_state(self._rows, span, state)


def store_state(rows: Sequence[Row], span: Span, state: State) -> None:
    """Store as many of the state's numbers as there are rows."""
    for row, x in zip(rows, state, strict=False):
        row.store(span, x)


def choose(condition: Reg, if_true: State, if_false: State) -> State:
    return tuple(select(condition, x, y) for x, y in zip(if_true, if_false, strict=True))


def picked(state: State, lanes: Sequence[int]) -> State:
    return tuple(shuffle(x, x, lanes) for x in state)


def _extreme(a: Reg, b: Reg, is_least: bool) -> Reg:
    chosen = smaller(b, a) if is_least else larger(b, a)
    return select(b.is_nan(), b, chosen) if b.is_float else chosen
