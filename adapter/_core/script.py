"""A captured function's launches, as a backend is given them to replay."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Direction(enum.Enum):
    IN = enum.auto()  # only read, and no launch changes it, so a copy would do
    OUT = enum.auto()  # new memory, so it may be filled from a copy
    IN_PLACE = enum.auto()


class Port(NamedTuple):
    """Memory whose address comes with each call. It spans `low` to `end` bytes from there."""

    direction: Direction
    low: int
    end: int


class OpenAddress(NamedTuple):
    port: int
    offset: int


class Script(NamedTuple):
    launches: Sequence[tuple[Callable[..., object], Sequence[float | OpenAddress]]]
    ports: Sequence[Port]


def filled(operands: Sequence[float | OpenAddress], addresses: Sequence[int]) -> list[float]:
    return [addresses[x.port] + x.offset if isinstance(x, OpenAddress) else x for x in operands]
