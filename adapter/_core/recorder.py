"""Takes down the launches of a captured function's first call, while they really run."""

from __future__ import annotations

import functools
import gc
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .backend import Backend
from .device import CPU
from .explain import Step
from .layout import Layout, intern_layout
from .program import read_number
from .scopes import open_recorders
from .state import TensorState
from .storage import Storage
from .tensor import Tensor, make_tensor
from .value import Buffer, Number

if TYPE_CHECKING:
    from .recipe import Recipe

_VECTOR_BYTES = 16


class Slot:
    """Memory that launches use, and the first and last of them that do.

    It is an `input` of the function, or `kept` from outside it, or else made anew by each call.
    """

    def __init__(
        self, address: int, nbytes: int, *, input: int | None = None, kept: Storage | None = None
    ) -> None:
        self.address = address
        self.nbytes = nbytes
        self.input = input
        self.kept = kept
        self.is_written = False
        self.first = self.last = -1

    @property
    def is_made(self) -> bool:
        return self.input is None and self.kept is None


Place = tuple[Slot, int]


class Recorder:
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self.backend: Backend | None = None
        self.launches: list[tuple[Callable[..., object], list[float | Place]]] = []
        self.steps: list[Step] = []
        self.saw_fake = False
        self._slots: weakref.WeakKeyDictionary[Storage, Slot] = weakref.WeakKeyDictionary()
        self._tensors: list[tuple[weakref.ref[TensorState], str]] = []
        # Storages of their own tell an argument from the same tensor reached another way.
        self.stand_ins = [self._stand_in(x, position) for position, x in enumerate(inputs)]

    def _stand_in(self, tensor: Tensor, position: int) -> Tensor:
        storage = object.__new__(Storage)
        storage._stand_for(tensor._storage)
        self._slots[storage] = Slot(tensor._address, 0, input=position)
        stand_in = make_tensor(signature_of(tensor._layout), tensor._address, storage)
        self.watch(stand_in, "capture")
        return stand_in

    def if_open(self) -> Recorder | None:
        return self if self in open_recorders else None

    def refuse_outsider(self, op: str, tensors: Sequence[Tensor]) -> None:
        """Another thread's op goes unrecorded, so it must not use what differs in each call."""
        slots = [self._slots.get(x._storage) for x in tensors]
        if any(slot and slot.kept is None for slot in slots):
            raise RuntimeError(
                f"{op}: cannot be captured, since it runs in another thread than the function"
            )

    def watch(self, tensor: TensorState, op: str) -> None:
        """Note a tensor that must not outlive the call, if its memory differs in each call."""
        self._tensors.append((weakref.ref(tensor), op))

    def add_new(self, tensor: Tensor, op: str, backend: Backend) -> Slot:
        """Note a tensor on memory that has just been allocated."""
        self._use(backend, op)
        self.watch(tensor, op)
        storage = tensor._storage
        return self._slots.setdefault(storage, Slot(storage._address, storage.nbytes))

    def place_of(self, tensor: Tensor) -> Place:
        storage = tensor._storage
        if storage not in self._slots:
            self._slots[storage] = Slot(storage._address, storage.nbytes, kept=storage)
        slot = self._slots[storage]
        return slot, tensor._address - slot.address

    def add(self, recipe: Recipe, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
        program, backend = recipe.program, recipe.program.backend
        if not isinstance(backend, Backend):
            self.saw_fake = True
            return
        made: dict[Buffer, Slot] = {}
        for value, result in zip(recipe.results, results, strict=True):
            if value.buffer.argument is None and value.buffer.constant is None:
                made[value.buffer] = self.add_new(result, program.op, backend)
            else:
                self.watch(result, program.op)
        for launch in program.launches:
            self._use(backend, program.op)
            operands: list[float | Place] = []
            for operand in launch.operands:
                if isinstance(operand, Number):
                    operands.append(read_number(operand, arguments))
                    continue
                buffer = operand.buffer
                base = buffer.constant if buffer.argument is None else arguments[buffer.argument]
                if base is None:
                    slot, offset = made.setdefault(buffer, Slot(0, buffer.nbytes)), 0
                else:
                    slot, offset = self.place_of(base)
                slot.is_written |= buffer.argument in recipe.written
                slot.last = len(self.launches)
                slot.first = slot.last if slot.first < 0 else slot.first
                operands.append((slot, offset + operand.offset))
            self.launches.append((launch.run, operands))
        self.steps += recipe.steps()

    def _use(self, backend: Backend, op: str) -> None:
        if self.backend not in (None, backend):
            raise RuntimeError(
                f"{op}: cannot be captured, since it runs on {backend.device} and the "
                f"function's earlier work on {self.backend.device}"
            )
        self.backend = backend

    def check_nothing_escaped(self) -> None:
        """A replay runs no Python, so it would leave a tensor that the function stored stale."""
        self.stand_ins = []
        if self._find_escaped():
            gc.collect()
            if escaped := self._find_escaped():
                op, what = escaped
                raise RuntimeError(
                    f"{op}: cannot be captured, since the function keeps {what}, which a "
                    "replay would not update. Return it, in a tuple, list or dict if need be, or "
                    "copy_ it into a tensor that exists already"
                )

    def _find_escaped(self) -> tuple[str, str] | None:
        """The op that made a tensor which is still alive, and what that tensor is."""
        for reference, op in self._tensors:
            if (tensor := reference()) is not None:
                slot = self._slots.get(tensor._storage)
                if slot.is_made if slot else tensor._storage._is_pending:
                    return op, "its result"
                if slot and slot.input is not None:
                    return op, "one of its arguments"
        return None


@functools.lru_cache(maxsize=4096)
def signature_of(layout: Layout) -> Layout:
    """The layout, with no more of its alignment than the kernels gain from."""
    alignment = 1
    if layout.device is not CPU:
        is_aligned = layout.alignment >= _VECTOR_BYTES
        alignment = _VECTOR_BYTES if is_aligned else min(layout.alignment, layout.dtype.itemsize)
    shape, writable = tuple(layout.shape), layout.writable
    return intern_layout(layout.dtype, shape, layout.strides, alignment, layout.device, writable)
