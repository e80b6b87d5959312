"""Bad indices that kernels have met, raised when the host next waits. See `lookup.cuh`."""

from __future__ import annotations

import ctypes

from ..._core.errors import index_error
from .driver import check, cuda
from .memory import Memory

_Record = ctypes.c_int64 * 4


class Faults:
    def __init__(self, memory: Memory) -> None:
        self._stream = memory.stream
        self._storage = memory.allocate(ctypes.sizeof(_Record))
        self.address = self._storage._address
        # Set by each launch that checks indices, so that other waits skip the copy.
        self.may_exist = False
        self._sites: list[tuple[str, str]] = []
        self._clear()

    def site(self, op: str, argument: str) -> int:
        if (op, argument) not in self._sites:
            self._sites.append((op, argument))
        return self._sites.index((op, argument)) + 1

    def raise_any(self) -> None:
        if not self.may_exist:
            return
        self.may_exist = False
        record = _Record()
        copy = (ctypes.addressof(record), self.address, ctypes.sizeof(record), self._stream.handle)
        check(cuda.cuMemcpyDtoHAsync(*copy), "reading the index check")
        self._stream.wait()
        site, value, low, end = record
        if site:
            self._clear()
            raise index_error(*self._sites[site - 1], value, low, end)

    def _clear(self) -> None:
        clear = (self.address, 0, ctypes.sizeof(_Record), self._stream.handle)
        check(cuda.cuMemsetD8Async(*clear), "resetting the index check")
