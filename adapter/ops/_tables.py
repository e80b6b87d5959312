"""Small tables that a plan works out on the host, once, and keeps on its device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

from numpy.typing import NDArray

from .._core.device import CPU, Device
from .._core.program import Program
from .._core.tensor import Tensor
from .._core.value import Value
from ._exchange import as_tensor
from ._transfer import transfer


def table_of(program: Program, make: Callable[..., NDArray[Any]], *arguments: Hashable) -> Value:
    """The dense array `make(*arguments)`, which recent plans share."""
    device = CPU if program.backend.is_fake else program.backend.device
    return program.constant(_table(device, make, *arguments))


@functools.lru_cache(maxsize=64)
def _table(device: Device, make: Callable[..., NDArray[Any]], *arguments: Hashable) -> Tensor:
    table = as_tensor(make(*arguments), "table")
    if table.device is not device:
        table = transfer(table, device, "table")
    table._storage._is_table = True
    return table
