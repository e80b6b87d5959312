"""One case from start to end: prepare each contender, check it, and time those that are right."""

from __future__ import annotations

import contextlib
import functools
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import adapter as ad
from adapter._core.layout import byte_span
from adapter.ops._dispatch import forget_plans

from ..._convert import to_numpy
from ..results.model import Row
from ..timing import Entrant, Timer, measure, stopwatch
from . import ours, peers
from .case import Case
from .checking import Reference, Wrong, as_tensors, parts_of
from .contender import Contender, Inapplicable, Unavailable
from .operands import random_tensor

_LONGEST_NOTE = 160
# The row names the library, so a refusal need not.
_PREAMBLE = re.compile(r"^.*cannot run it: |^\[ONNXRuntimeError] : \d+ : \w+ : | with name ''$")


class Functions(NamedTuple):
    """The caller's own contenders, and the library whose tensors they take."""

    by_name: Mapping[str, Callable[..., Any]] = {}
    tensors: str = "adapter"


class Method(NamedTuple):
    device: ad.Device
    timer: Timer
    cache: str
    rounds: int | None
    calls: int | None


def run_case(
    suite: str, case: Case, functions: Functions, method: Method, show: Callable[..., object]
) -> list[Row]:
    """`show` takes what is being done, and the share of the case that is over."""
    show("reference")
    operands = [random_tensor(*x, method.device, seed) for seed, x in enumerate(case.operands)]
    try:
        reference = Reference(case, operands)
    except (TypeError, ValueError, RuntimeError, Wrong) as error:
        if case.operation.ours is None:
            raise ValueError(f"{case.label}: the formula fails: {_reason(error)}") from error
        note = f"it has no reference: {_reason(error)}"
        return [Row(suite, case.label, "adapter", "adapter", "adapter", "failed", note)]
    new_row = _row_maker(suite, case, reference.result_count, method.cache)
    rows: dict[str, Row] = {}
    entrants: dict[str, Entrant] = {}

    def fail(name: str, error: Exception) -> None:
        rows[name].status, rows[name].note = "failed", _reason(error)

    with contextlib.ExitStack() as cleanup:
        cleanup.callback(forget_plans)  # Each forced route has left one.
        for contender in _contenders(case, operands, functions, cleanup):
            show(contender.name)
            row = rows[contender.name] = new_row(contender)
            refusals: tuple[type[Exception], ...] = (Unavailable, *contender.refusals)
            try:
                entrants[contender.name] = _qualify(contender, row, operands, reference)
            except Inapplicable:
                del rows[contender.name]
            except Wrong as wrong:
                row.status, row.note, row.error = "wrong", str(wrong), wrong.error
            except refusals as refusal:
                row.status, row.note = "not run", _first_line(_PREAMBLE.sub("", str(refusal)))
            except Exception as error:
                fail(contender.name, error)
        del reference
        with np.errstate(all="ignore"):
            on_round = functools.partial(show, "timing")
            timings = measure(entrants, method.timer, method.rounds, method.calls, fail, on_round)
    for name, timing in timings.items():
        row = rows[name]
        row.samples, row.host_seconds, row.waiting = timing.samples, timing.host, timing.waiting
    return list(rows.values())


def _row_maker(suite: str, case: Case, result_count: int, cache: str) -> Callable[[Contender], Row]:
    dtype = max((x.dtype for x in case.operands), key=lambda dtype: dtype.itemsize)
    read = sum(math.prod(x.shape) * x.dtype.itemsize for x in case.operands)
    written = sum(x.nbytes for x in case.results) or result_count * dtype.itemsize
    flops = case.operation.flops(result_count)
    flops *= 4 if dtype.is_complex and case.operation.family == "product" else 1
    return lambda contender: Row(
        suite,
        case.label,
        contender.name,
        contender.library,
        contender.role,
        dtype=dtype.name,
        reduced_precision=contender.reduced_precision,
        cache=cache,
        sweep=case.sweep.label,
        size_name=case.sweep.size_name,
        size=case.sweep.size,
        bytes=read + written,
        flops=flops,
    )


def _contenders(
    case: Case, operands: Sequence[ad.Tensor], functions: Functions, cleanup: contextlib.ExitStack
) -> Iterator[Contender]:
    shared = [peers.SHARERS[functions.tensors](x) for x in operands if functions.by_name]
    for name, function in functions.by_name.items():
        prepare = functools.partial(functools.partial, function, *shared)
        yield Contender(name, name, "user", prepare)
    for source in (ours.contenders(case, operands), peers.contenders(case, operands, cleanup)):
        for contender in source:
            is_taken = contender.name in functions.by_name
            yield contender._replace(name=contender.name + " (built in)" * is_taken)


def _qualify(
    contender: Contender, row: Row, operands: Sequence[ad.Tensor], reference: Reference
) -> Entrant:
    """Fills in the row up to the timing, or raises why there will be none."""
    is_stranger = contender.role == "user"
    with _guarding(operands if is_stranger else []), warnings.catch_warnings():
        if not is_stranger:  # PyTorch explains at length why it passes over each backend.
            warnings.simplefilter("ignore")
        with contender.scope():
            call, preparing = stopwatch(contender.prepare, ad.synchronize)
        finishing = _Finishing(call)

        def checked_call() -> tuple[float, float]:
            with contender.scope():
                result, seconds = stopwatch(finishing, ad.synchronize)
            results = as_tensors(result)
            try:
                return seconds, reference.error_of(results, contender.reduced_precision)
            finally:
                _spoil(results, operands)

        # The repeat calls, which are the ones timed, may take another path than the first.
        (first_call, first_error), (row.warmup_seconds, error) = checked_call(), checked_call()
        row.plan_seconds, row.error = preparing + first_call, max(first_error, error)
    return Entrant(finishing if finishing.is_needed else call, contender.scope)


class _Finishing:
    """JAX's arrays and our traced tensors are returned before their work is done."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call, self.is_needed = call, False

    def __call__(self) -> Any:
        result = self._call()
        for part in parts_of(result):
            is_traced = isinstance(part, ad.Tensor) and part._storage._is_pending
            if finish := part.schedule if is_traced else getattr(part, "block_until_ready", None):
                self.is_needed = True
                finish()
        return result


@contextlib.contextmanager
def _guarding(operands: Sequence[ad.Tensor]) -> Iterator[None]:
    """All contenders share the operands, so one that writes to them is out, and they are mended."""
    saved = [to_numpy(x, copy=True) for x in operands]
    try:
        yield
    finally:
        changed = [i for i, x in enumerate(operands) if not np.array_equal(to_numpy(x), saved[i])]
        for index in changed:
            operands[index].copy_(ad.from_numpy(saved[index]))
        if changed:
            raise Wrong(f"it writes to operand {changed[0]}")


def _spoil(results: Sequence[ad.Tensor], operands: Sequence[ad.Tensor]) -> None:
    """Or the next call could be given this memory, and pass without writing to it."""
    for x in results:
        is_apart = all(_are_apart(x, operand) for operand in operands)
        if x.dtype.is_floating_point and is_apart and x._layout.writable and all(x.stride()):
            x.fill_(math.nan)
    ad.synchronize()


def _are_apart(first: ad.Tensor, second: ad.Tensor) -> bool:
    (low, end), (other_low, other_end) = (
        [x.data_ptr() + offset for offset in byte_span(x.shape, x.stride(), x.dtype)]
        for x in (first, second)
    )
    return end <= other_low or other_end <= low


def _first_line(message: object) -> str:
    line = str(message).strip().partition("\n")[0]
    return line if len(line) <= _LONGEST_NOTE else line[: _LONGEST_NOTE - 3] + "..."


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {_first_line(error)}"
