"""A file in memory, copy-on-write.

It calls libc, since before Python 3.13 each `mmap.mmap` keeps a file descriptor open.
"""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import warnings
from typing import BinaryIO

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_FAILED = ctypes.c_void_p(-1).value
# Without it Linux counts every page as if it were written, and refuses a file larger than memory.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x40 if "ppc" in os.uname().machine else 0x4000)


class MappedFile:
    """The first `size` bytes of a file, at `address` for as long as this object lives."""

    # The module's names may be gone when the last tensor dies at exit.
    _unmap = _libc.munmap

    _size = 0

    def __init__(self, file: BinaryIO, size: int) -> None:
        self.writable = self._map(file, size, mmap.PROT_READ | mmap.PROT_WRITE)
        if self.writable:
            return
        # Strict overcommit and `ulimit -d` count writable pages whatever the flags say.
        if not self._map(file, size, mmap.PROT_READ):
            raise MemoryError(f"load: {file.name}: cannot map {size:,} bytes")
        warnings.warn(
            f"load: {file.name}: its tensors are read-only, since the system would not promise "
            f"{size:,} bytes for writing to them",
            RuntimeWarning,
            stacklevel=1,
        )

    def _map(self, file: BinaryIO, size: int, protection: int) -> bool:
        flags = mmap.MAP_PRIVATE | _NO_RESERVE
        address: int = _libc.mmap(None, size, protection, flags, file.fileno(), 0)
        if address != _FAILED:
            self.address, self._size = address, size
            return True
        code = ctypes.get_errno()
        if code != errno.ENOMEM:
            raise OSError(code, f"cannot map the file ({os.strerror(code)})", file.name)
        return False

    def __del__(self) -> None:
        if self._size:
            self._unmap(self.address, self._size)
