"""Reductions and scans whose running state is one number or two."""

from __future__ import annotations

import enum
from typing import NamedTuple

from .dtype import DType
from .formula import Formula
from .layout import Shape
from .value import Number, Value


class Fold(enum.IntEnum):
    """How two states become one. NaN wins every comparison. `folds.cuh` has the same list."""

    SUM = 0
    PRODUCT = 1
    MAX = 2
    MIN = 3
    TWO_SUMS = 4
    MIN_AND_MAX = 5
    COMPLEX_PRODUCT = 6
    # The state of these is an int64 position, and then the value found there.
    FIRST_MAX = 7
    FIRST_MIN = 8
    LAST_MAX = 9
    LAST_MIN = 10

    @property
    def size(self) -> int:
        """How many numbers a state has."""
        return 1 if self < Fold.TWO_SUMS else 2

    @property
    def adds(self) -> bool:
        return self in (Fold.SUM, Fold.TWO_SUMS)

    @property
    def searches(self) -> bool:
        return self >= Fold.FIRST_MAX


class Folding(NamedTuple):
    """Folds inputs of shape `out.shape + reduced`, which has at least one element, over `reduced`.

    Each element's state is `terms` of the inputs, or without terms the inputs themselves. A search
    of one input finds its positions as the dot product of an index with the strides `positions`.

    The final state goes to `out` and `second`. With `finish`, `out` instead gets that formula of
    the state's first number, the count and the second number.
    A `full_count` stands for the count.
    """

    out: Value
    second: Value | None
    fold: Fold
    inputs: tuple[Value | Number | float, ...]
    compute: DType
    terms: tuple[Formula, ...] = ()
    finish: Formula | None = None
    positions: Shape | None = None
    full_count: int = 0


class Scan(NamedTuple):
    """`out` and `second` get the fold of each row's elements so far, which are the `inputs`.

    A search of one input finds its positions by counting. Each element is read before it is
    written, so a result may be an input.
    """

    out: Value
    second: Value | None
    fold: Fold
    inputs: tuple[Value, ...]
    compute: DType
