"""Small tables that a plan works out on the host, once, and keeps on its device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

from numpy.typing import NDArray

from .._core import host_memory
from .._core.device import CPU, Device
from .._core.program import Program
from .._core.tensor import Tensor
from .._core.value import Value
from ._exchange import as_tensor
from ._transfer import transfer

# Working a table out takes several temporaries of float64.
_BYTES_PER_ENTRY = 64
_MOST_ENTRIES_SHARED = 1 << 18


def table_of(
    program: Program, make: Callable[..., NDArray[Any]], *arguments: Hashable, entries: int = 0
) -> Value:
    """The dense array `make(*arguments)`, which recent plans share.

    If the caller's arguments decide its size, say about how many `entries` it has.
    """
    # NumPy would get the memory on credit, and the system would then end the process.
    if entries * _BYTES_PER_ENTRY > host_memory.physical_bytes():
        raise MemoryError(f"{program.op}: cannot allocate a table of {entries:,} entries on cpu")
    device = CPU if program.backend.is_fake else program.backend.device
    find = _table if entries <= _MOST_ENTRIES_SHARED else _table.__wrapped__
    return program.constant(find(device, make, *arguments))


@functools.lru_cache(maxsize=64)
def _table(device: Device, make: Callable[..., NDArray[Any]], *arguments: Hashable) -> Tensor:
    table = as_tensor(make(*arguments), "table")
    if table.device is not device:
        table = transfer(table, device, "table")
    table._storage._is_table = True
    return table
