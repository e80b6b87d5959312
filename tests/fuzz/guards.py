"""Host memory between pages that cannot be touched, so that a stray access ends the process."""

import ctypes
import mmap
import weakref

import numpy as np

from adapter._core import host_memory
from adapter._core.device import CPU
from adapter._core.layout import round_up
from adapter._core.storage import MemoryKind

# Wide enough that an access some rows away still lands in it.
GUARD_BYTES = 1 << 20
MAX_BYTES = 32 << 20
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_PROT_NONE, _MAP_NORESERVE = 0, 0x4000


class Guards:
    """Blocks touch the guard at their end or the one at their start, as `at_end` says.

    The rest of their pages holds `filler`. A block that goes with that changed is `overrun`.
    """

    def __init__(self):
        self.at_end, self.filler, self.overrun = True, 0xFF, False

    def storage(self, nbytes, alignment=1):
        if nbytes > MAX_BYTES:
            raise MemoryError(f"cannot allocate {nbytes:,} bytes on cpu")
        size = round_up(nbytes, mmap.PAGESIZE)
        mapping = mmap.mmap(-1, size + 2 * GUARD_BYTES, mmap.MAP_PRIVATE, _PROT_NONE)
        pages = np.frombuffer(mapping, np.uint8).ctypes.data + GUARD_BYTES
        assert not _libc.mprotect(pages, size, mmap.PROT_READ | mmap.PROT_WRITE)
        ctypes.memset(pages, self.filler, size)
        start = size - round_up(nbytes, alignment) if self.at_end else 0
        storage = host_memory.ImportedStorage(pages + start, nbytes, mapping, MemoryKind.ORDINARY)
        storage._shared = False
        slack = [(pages, start), (pages + start + nbytes, size - start - nbytes)]
        weakref.finalize(storage, self._inspect, mapping, slack, self.filler)
        return storage

    def sparse_storage(self, nbytes):
        """Gigabytes of addresses, of which those before the first cannot be touched."""
        # An offset that has wrapped at 32 bits is negative. The cap on memory spares shared pages.
        mapping = mmap.mmap(-1, 2 * nbytes + mmap.PAGESIZE, mmap.MAP_SHARED | _MAP_NORESERVE)
        start, guard = np.frombuffer(mapping, np.uint8).ctypes.data, round_up(nbytes, mmap.PAGESIZE)
        assert not _libc.mprotect(start, guard, _PROT_NONE)
        return host_memory.ImportedStorage(start + guard, nbytes, mapping, MemoryKind.ORDINARY)

    def _inspect(self, mapping, slack, filler):
        self.overrun |= any(ctypes.string_at(at, n).count(filler) != n for at, n in slack)

    def serve_the_library(self):
        """From now on its results and scratch lie in such blocks."""
        host_memory.allocator = lambda nbytes: lambda: self.storage(nbytes, CPU._max_alignment)
