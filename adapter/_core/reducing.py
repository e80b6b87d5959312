"""Primitives that combine the elements along some axes."""

from __future__ import annotations

import enum
from typing import NamedTuple

from .dtype import DType
from .formula import IDENTITY, Formula
from .value import Number, Value


class Combine(enum.StrEnum):
    SUM = "sum"
    PRODUCT = "product"
    MAX = "max"
    MIN = "min"


class Reduce(NamedTuple):
    """out = finish(total, count), where total combines formula(inputs) over the reduced axes.

    Each array input has the shape of `out` followed by those axes, which are not empty. All are
    real, and are converted to `compute`. A NaN wins in MAX and MIN.
    """

    out: Value
    combine: Combine
    formula: Formula
    inputs: tuple[Value | Number | float, ...]
    compute: DType
    finish: Formula = IDENTITY
