"""The pool's native threads. They start when a plan first needs them, and again after a fork."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable

from ..._core.dlpack.structs import keep_forever
from ..._core.layout import round_up
from ..._kernels.cpu import pool
from .compiler import runtime_addresses

_METH_FASTCALL = 0x80
_libc = ctypes.CDLL(None)
_launch_address, _worker_address = runtime_addresses()


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_launch_method = _MethodDefinition(b"launch", _launch_address, _METH_FASTCALL, None)
keep_forever(_launch_method)
_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def launcher(launch: bytes) -> Callable[..., int]:
    """A built-in function that takes the launch's operands, runs it and returns its status."""
    function: Callable[..., int] = _new_function(ctypes.addressof(_launch_method), launch, None)
    return function


class _Pool:
    def __init__(self) -> None:
        state = ctypes.create_string_buffer(pool.STATE_BYTES + 64)
        keep_forever(state)
        self.address = round_up(ctypes.addressof(state), 64)
        self.reset()

    def reset(self) -> None:
        """Start with no workers. After a fork, the old state may show locks that nobody holds."""
        self._lock = threading.Lock()
        self._threads = 1
        ctypes.memset(self.address, 0, pool.STATE_BYTES)
        _libc.pthread_mutex_init(ctypes.c_void_p(self.address + pool.MUTEX), None)
        _libc.pthread_cond_init(ctypes.c_void_p(self.address + pool.CONDITION), None)

    def grow(self, threads: int) -> None:
        """Start workers until there are `threads` with the caller, or the system refuses."""
        with self._lock:
            while self._threads < threads:
                argument = (ctypes.c_int64 * 2)(self.address, self._threads)
                handle, start = ctypes.c_void_p(), ctypes.c_void_p(_worker_address)
                if _libc.pthread_create(ctypes.byref(handle), None, start, argument):
                    return
                keep_forever(argument)
                self._threads += 1


POOL = _Pool()
os.register_at_fork(after_in_child=POOL.reset)
