"""Bad indices that kernels have met, raised when the host next waits. See `lookup.cuh`."""

from __future__ import annotations

import ctypes
from typing import Any

from ..._core.errors import OUT_OF_RANGE, MakeError, index_error
from ..._core.locks import QUEUE_LOCK
from ..._core.storage import Storage
from .driver import check, cuda

Record = ctypes.c_int64 * 4
_sites: list[tuple[str, str, str, MakeError]] = []


def site_number(
    op: str, argument: str, complaint: str = OUT_OF_RANGE, error: MakeError = index_error
) -> int:
    site = (op, argument, complaint, error)
    with QUEUE_LOCK:
        if site not in _sites:
            _sites.append(site)
        return _sites.index(site) + 1


def error_of(site: int, value: int, low: int, end: int) -> Exception:
    op, argument, complaint, error = _sites[site - 1]
    return error(op, argument, value, low, end, complaint)


class FaultRecord:
    """Each stream has its own, so that one thread never takes another's error."""

    BYTES = ctypes.sizeof(Record)

    def __init__(self, storage: Storage, stream: Any) -> None:
        # The copy outlives a read that is stopped half way.
        self._storage, self._copy = storage, Record()
        self.address = storage._address
        self._clear(stream)

    def raise_any(self, stream: Any) -> None:
        record = self._copy
        copy = cuda.cuMemcpyDtoHAsync(ctypes.addressof(record), self.address, self.BYTES, stream)
        check(copy, "reading the index check")
        check(cuda.cuStreamSynchronize(stream), "earlier work on the GPU")
        if record[0]:
            self._clear(stream)
            raise error_of(*record)

    def _clear(self, stream: Any) -> None:
        check(
            cuda.cuMemsetD8Async(self.address, 0, self.BYTES, stream), "resetting the index check"
        )
