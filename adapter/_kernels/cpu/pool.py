"""The native side of a launch: the function that Python calls, and the worker threads.

A launch is cut into chunks, and threads claim them from one atomic counter. The caller claims
chunks too, so it never waits for a worker to wake. A caller that finds the pool in use runs its
launch alone.
"""

from __future__ import annotations

from typing import Any

from . import target
from .language import (
    F64,
    I1,
    I32,
    I64,
    POINTER,
    VOID,
    Operand,
    Reg,
    Variable,
    as_pointer,
    builder,
    call,
    constant,
    function,
    integer,
    leave,
    load,
    loop,
    stack_bytes,
    store,
    when,
    while_,
)

# Byte offsets in the pool's state. What different threads write is a cache line apart.
_IN_USE, _TICKETS, _FINISHED, _SLEEPERS = 0, 64, 128, 192
_HEADER, _WORDS = 72, 80
MUTEX, CONDITION, STATE_BYTES = 256, 384, 512

# A launch is these int64 fields, then the slot of each run-time operand, then the words.
HEADER = ("kernel", "pool", "items", "chunks", "threads", "is_brief", "float_mask", "word_count")
MAX_WORDS = 1024
PYTHON_SYMBOLS = (
    "PyBytes_AsString",
    "PyErr_Occurred",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyFloat_AsDouble",
    "PyLong_AsLongLong",
    "PyLong_FromLongLong",
)
# About half a millisecond: enough to outlast the Python between two ops.
_SPINS_BEFORE_SLEEP = 12800
_SPINS_BETWEEN_YIELDS = 64


def define_runtime(module: Any, name: str) -> None:
    _define_launch(module, f"{name}_launch")
    _define_worker(module, f"{name}_worker")


def _define_launch(module: Any, name: str) -> None:
    """A METH_FASTCALL function whose `self` is the launch, as bytes: a tenth of ctypes' cost."""
    with function(module, name, POINTER, POINTER, POINTER, I64) as (launch, operands, count):
        header = call("PyBytes_AsString", POINTER, launch)
        slots = header + 8 * len(HEADER)
        words = stack_bytes(8 * MAX_WORDS)
        call("memcpy", POINTER, words, slots + count * 8, _field(header, "word_count") * 8)
        for i in loop(0, count):
            operand, word = load(operands + i * 8, POINTER), words + load(slots + i * 8, I64) * 8
            is_float = ((_field(header, "float_mask") >> i) & 1) > 0
            with when(is_float):
                store(word, call("PyFloat_AsDouble", F64, operand))
            with when(~is_float):
                store(word, call("PyLong_AsLongLong", I64, operand))
        with when(~call("PyErr_Occurred", I64).equals(0)):
            leave(as_pointer(integer(0)))

        status = Variable(0)
        keeps_gil = _field(header, "is_brief") > 0
        with when(keeps_gil):
            status.value = _run(header, words, 0, _field(header, "items"), 0)
        with when(~keeps_gil):
            thread_state = call("PyEval_SaveThread", POINTER)
            status.value = _run_on_pool(header, words)
            call("PyEval_RestoreThread", VOID, thread_state)
        leave(call("PyLong_FromLongLong", POINTER, status.value))


def _run_on_pool(header: Reg, words: Reg) -> Reg:
    pool, chunks = as_pointer(_field(header, "pool")), _field(header, "chunks")
    status, shared = Variable(0), Variable(constant(0, I1))
    with when(chunks > 1):
        shared.value = _compare_and_swap(pool + _IN_USE, 0, 1)
    with when(~shared.value):
        status.value = _run(header, words, 0, _field(header, "items"), 0)
    with when(shared.value):
        store(pool + _HEADER, header)
        store(pool + _WORDS, words)
        store(pool + _FINISHED, integer(0))
        # One word holds both, so a claim cannot mix the limits of two launches.
        _atomic("xchg", pool + _TICKETS, (_field(header, "threads") << 32) | chunks)
        with when(_atomic_load(pool + _SLEEPERS) > 0):
            call("pthread_mutex_lock", I32, pool + MUTEX)
            call("pthread_cond_broadcast", I32, pool + CONDITION)
            call("pthread_mutex_unlock", I32, pool + MUTEX)
        _work(pool, integer(0))
        spins = Variable(0)
        with while_(lambda: _atomic_load(pool + _FINISHED) < chunks):
            _spin(spins)
        _atomic("xchg", pool + _IN_USE, 0)
    return status.value


def _define_worker(module: Any, name: str) -> None:
    """A pthread's start routine. Its argument points at the pool's address and its own number."""
    with function(module, name, POINTER, POINTER) as (argument,):
        pool, worker = load(argument, POINTER), load(argument + 8, I64)
        spins = Variable(0)
        with while_(lambda: constant(1, I1)):
            with when(_has_work(_atomic_load(pool + _TICKETS), worker)):
                _work(pool, worker)
                spins.value = 0
            _spin(spins)
            with when(spins.value > _SPINS_BEFORE_SLEEP):
                call("pthread_mutex_lock", I32, pool + MUTEX)
                _atomic("add", pool + _SLEEPERS, 1)
                with when(~_has_work(_atomic_load(pool + _TICKETS), worker)):
                    call("pthread_cond_wait", I32, pool + CONDITION, pool + MUTEX)
                _atomic("add", pool + _SLEEPERS, -1)
                call("pthread_mutex_unlock", I32, pool + MUTEX)
                # Woken too late for one launch, it still stays up for the next, if it is wanted.
                with when(worker < (_atomic_load(pool + _TICKETS) >> 32)):
                    spins.value = 0


def _work(pool: Reg, worker: Reg) -> None:
    tickets = Variable(_atomic_load(pool + _TICKETS))
    with while_(lambda: _has_work(tickets.value, worker)):
        with when(_compare_and_swap(pool + _TICKETS, tickets.value, tickets.value - 1)):
            # The launch cannot end while we hold one of its tickets, so these are safe to read.
            header, words = load(pool + _HEADER, POINTER), load(pool + _WORDS, POINTER)
            items, chunks = _field(header, "items"), _field(header, "chunks")
            chunk = chunks - (tickets.value & 0xFFFFFFFF)
            _run(header, words, items * chunk // chunks, items * (chunk + 1) // chunks, worker)
            _atomic("add", pool + _FINISHED, 1)
        tickets.value = _atomic_load(pool + _TICKETS)


def _has_work(tickets: Reg, worker: Reg) -> Reg:
    return ((tickets & 0xFFFFFFFF) > 0) & (worker < (tickets >> 32))


def _run(header: Reg, words: Reg, start: Operand, stop: Reg, worker: Operand) -> Reg:
    return call(_field(header, "kernel"), I64, words, integer(start), stop, integer(worker))


def _spin(spins: Variable) -> None:
    spins.value += 1
    if target.IS_X86:
        call("llvm.x86.sse2.pause", VOID)
    # On a loaded machine, the thread that we wait for may need this core.
    with when((spins.value % _SPINS_BETWEEN_YIELDS).equals(0)):
        call("sched_yield", I32)


def _field(header: Reg, name: str) -> Reg:
    return load(header + 8 * HEADER.index(name), I64)


def _atomic_load(pointer: Reg) -> Reg:
    return Reg(builder().load_atomic(pointer.ir, "seq_cst", 8, typ=I64))


def _atomic(operation: str, pointer: Reg, value: Operand) -> None:
    builder().atomic_rmw(operation, pointer.ir, integer(value).ir, "seq_cst")


def _compare_and_swap(pointer: Reg, old: Operand, new: Operand) -> Reg:
    outcome = builder().cmpxchg(pointer.ir, integer(old).ir, integer(new).ir, "seq_cst", "seq_cst")
    return Reg(builder().extract_value(outcome, 1))
