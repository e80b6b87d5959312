"""Any call, the long way: take the arrays in as Tensors, run our own op, and hand results back."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

from adapter import Tensor
from adapter._core.callers import CallerStorage
from adapter._core.device import CPU, Device
from adapter._core.errors import named_errors
from adapter._core.queue import Queue
from adapter._core.scopes import changed, detours, refuse_capture
from adapter._core.storage import Storage
from adapter.ops._exchange import as_tensor
from adapter.ops._sources import is_array

from .._frameworks import framework_of
from .._frameworks.base import Framework, Lender
from ._plans import planning_for
from ._signatures import apply, leaves, mapped, written_by

# Their results are quantized, or are the very Tensor with another shape.
_RETURN_OUR_TYPES = ("quantize", "quantize_to_scheme")
_TAKE_OUR_TYPES = ("squeeze_", "unsqueeze_")


def call(name: str, arguments: dict[str, Any]) -> Any:
    frameworks = dict.fromkeys(map(framework_of, leaves(arguments)))
    if name in _TAKE_OUR_TYPES or not any(frameworks):
        return apply(name, **arguments)
    for framework in filter(None, frameworks):
        if (result := framework.intercept(name, arguments)) is not None:
            return result
    return run(name, functools.partial(apply, name), arguments, written_by(name))


def run(
    name: str,
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    written: Collection[str] = (),
) -> Any:
    """Call a function of Tensors on the terms of the library that the first array belongs to."""
    lead = framework_of(next(filter(is_array, leaves(dict(arguments))), None))
    lender = lead if isinstance(lead, Lender) and name not in _RETURN_OUR_TYPES else None
    loan = _Loan(lead, lender)
    with named_errors(name):
        tensors = {
            each: mapped(functools.partial(loan.take, each, each in written), value)
            for each, value in arguments.items()
        }
    with loan.scope(name):
        results = function(**tensors)
        loan.finish_writes(name)
        with named_errors(name):
            return mapped(loan.give_back, results)


class _Loan:
    """The arrays of one call. Without a `lender`, it runs on our own stream and allocator."""

    def __init__(self, lead: Framework | None, lender: Lender | None) -> None:
        self._lead, self._lender = lead, lender
        self._queues: dict[Device, Queue] = {}
        # The lender's arrays by the storage that stands for each, and written ones by their Tensor.
        self._arrays: dict[Storage, Any] = {}
        self._written: dict[Tensor, tuple[Framework | None, Any]] = {}

    def take(self, name: str, is_written: bool, value: Any) -> Any:
        framework = framework_of(value)
        if framework is None:
            if is_written and isinstance(value, Tensor):
                self._written[value] = None, value
            return value
        array = framework.detach(value)
        tensor = self._in_place(framework, array)
        if tensor is None:
            tensor = as_tensor(array, name, may_copy=not is_written)
        if isinstance(framework, Lender):
            if self._lender and tensor.device not in self._queues:
                self._queues[tensor.device] = framework.current_queue(tensor.device)
            if framework is self._lender and tensor._address == framework.address(array):
                self._arrays[tensor._storage] = array
        if is_written:
            self._written[tensor] = framework, value
        return tensor

    def _in_place(self, framework: Framework, array: Any) -> Tensor | None:
        """The array with no exchange at all, where a lender's stream is in use."""
        if not (self._lender and isinstance(framework, Lender)):
            return None
        try:
            tensor = framework.borrow(array)
        except BufferError:
            return None
        # Only an import finds the work that our CPU streams still have for the memory.
        return None if tensor.device is CPU and detours else tensor

    @contextlib.contextmanager
    def scope(self, name: str) -> Any:
        if self._lender is None:
            yield
            return
        refuse_capture(name, "uses another library's memory; use adapter.ops")
        queues: dict[Device, Any] = self._queues
        capturing = [d for d, queue in queues.items() if d is not CPU and queue.is_capturing()]
        with (
            planning_for(capturing[0] if capturing else CPU),
            changed(device=CPU, queues=queues, tracing=False, caller_captures=bool(capturing)),
        ):
            yield

    def finish_writes(self, name: str) -> None:
        for tensor, (framework, array) in self._written.items():
            if not isinstance(framework, Lender):
                continue
            if framework.note_write:
                framework.note_write(array)
            if not isinstance(tensor._storage, CallerStorage):
                is_gpu = tensor.device is not CPU
                stream = framework.current_queue(tensor.device).native_handle if is_gpu else None
                tensor._lend(name, stream)

    def give_back(self, result: Any) -> Any:
        if not isinstance(result, Tensor) or (self._lead is None and result not in self._written):
            return result
        if result in self._written:
            return self._written[result][1]
        assert self._lead
        if self._lender:
            with contextlib.suppress(BufferError):
                return self._view(self._lender, result)
            with contextlib.suppress(BufferError):
                return self._view(self._lender, result.contiguous(force_copy=True))
        return self._lead.convert(result)

    def _view(self, lender: Lender, result: Tensor) -> Any:
        storage = result._storage
        array = storage.array if isinstance(storage, CallerStorage) else self._arrays.get(storage)
        if framework_of(array) is not lender:
            raise BufferError("the result is not the caller's memory")
        return lender.view(array, result._layout, result._address - lender.address(array))
