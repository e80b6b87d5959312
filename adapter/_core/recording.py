"""What a Recorder took down, arranged to run again on other inputs."""

from __future__ import annotations

import bisect
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence

from .layout import byte_span, round_up
from .recorder import Place, Recorder, Slot
from .scopes import detours, scopes
from .script import Direction, OpenAddress, Port, Script
from .state import run_traced_readers
from .storage import Storage
from .tensor import Tensor, make_tensor

Aliasing = tuple[tuple[int, int, int], ...]


class Recording:
    """The launches for one signature. It keeps the memory of their intermediate results."""

    def __init__(
        self, recorder: Recorder, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self._backend, self._steps, self._launches = (
            recorder.backend,
            recorder.steps,
            recorder.launches,
        )
        self._outputs = [(x._layout, *recorder.place_of(x)) for x in outputs]
        # An in-place op returns the very tensor that it was given.
        stand_ins = {id(x): position for position, x in enumerate(recorder.stand_ins)}
        self._returned_inputs = [stand_ins.get(id(x)) for x in outputs]
        places = [x for _, operands in self._launches for x in operands if isinstance(x, tuple)]
        used = list(dict.fromkeys([slot for slot, _ in places]))
        self._results = list(dict.fromkeys([slot for _, slot, _ in self._outputs if slot.is_made]))
        self._inputs = {slot.input: slot for slot in used if slot.input is not None}
        self._spans = {position: _span(inputs[position]) for position in self._inputs}
        self._kept = [(slot.kept, slot.is_written) for slot in used if slot.kept is not None]
        self._kept_ranges = _Ranges(storage for storage, _ in self._kept)
        self._written_ranges = _Ranges(storage for storage, is_written in self._kept if is_written)
        self._temporaries = [slot for slot in used if slot.is_made and slot not in self._results]
        self.aliasing = self.aliasing_of(inputs)
        self._arena: Storage | None = None
        # Calls share the arena.
        self._lock = threading.Lock()

    def aliasing_of(self, inputs: Sequence[Tensor]) -> Aliasing:
        """How inputs overlap memory that changes. The launches hold for one answer only."""
        found = []
        for position, (low, end) in self._spans.items():
            address, is_written = inputs[position]._address, self._inputs[position].is_written
            ranges = self._kept_ranges if is_written else self._written_ranges
            if ranges.overlap(address + low, address + end):
                found.append((position, position, address))
            for other, (other_low, other_end) in self._spans.items() if is_written else ():
                gap = inputs[other]._address - address
                if other != position and low - other_end < gap < end - other_low:
                    found.append((position, other, gap))
        return tuple(found)

    def replay(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        used = [(inputs[i]._storage, slot.is_written) for i, slot in self._inputs.items()]
        used += self._kept
        if detours:
            for storage, is_written in used:
                if is_written:
                    run_traced_readers(storage)
            if scopes.steps is not None:
                scopes.steps += self._steps
        made: list[Storage] = []
        if self._backend is not None:
            queue = self._backend.current_queue()
            with self._lock:
                arena = self._arena or self._prepare()
                with queue.turn(), queue:
                    made = [queue.allocate(slot.nbytes) for slot in self._results]
                    if detours or queue.device.type != "cpu":
                        queue.before_write(arena, is_scratch=True)
                        for storage, is_written in used:
                            (queue.before_write if is_written else queue.before_read)(storage)
                    addresses = [inputs[position]._address for position in self._inputs]
                    queue.launch(self._run, *addresses, *[x._address for x in made])
        return self.outputs(inputs, dict(zip(self._results, made, strict=True)))

    def outputs(self, inputs: Sequence[Tensor], made: dict[Slot, Storage]) -> list[Tensor]:
        tensors = []
        for (layout, slot, offset), same in zip(self._outputs, self._returned_inputs, strict=True):
            if same is not None:
                tensors.append(inputs[same])
            elif slot.input is not None:
                base = inputs[slot.input]
                tensors.append(make_tensor(layout, base._address + offset, base._storage))
            else:
                storage = slot.kept or made[slot]
                tensors.append(make_tensor(layout, storage._address + offset, storage))
        return tensors

    def _prepare(self) -> Storage:
        backend = self._backend
        assert backend is not None
        offsets, nbytes = _pack(self._temporaries, backend.device._max_alignment)
        arena = backend.allocate(nbytes)
        aliased = {position for pair in self.aliasing for position in pair[:2]}
        ports = {}
        for position, slot in self._inputs.items():
            is_fixed = slot.is_written or position in aliased
            ports[slot] = Port(
                Direction.IN_PLACE if is_fixed else Direction.IN, *self._spans[position]
            )
        ports |= {slot: Port(Direction.OUT, 0, slot.nbytes) for slot in self._results}
        numbers = {slot: number for number, slot in enumerate(ports)}

        def resolved(operand: float | Place) -> float | OpenAddress:
            if not isinstance(operand, tuple):
                return operand
            slot, offset = operand
            if slot in numbers:
                return OpenAddress(numbers[slot], offset)
            return offset + (slot.address if slot.kept else arena._address + offsets[slot])

        launches = [(run, list(map(resolved, operands))) for run, operands in self._launches]
        self._run = backend.replayer(Script(launches, list(ports.values())))
        self._arena = arena
        return arena


def _span(x: Tensor) -> tuple[int, int]:
    return (0, 0) if 0 in x.shape else byte_span(x.shape, x.stride(), x.dtype)


def _pack(slots: Sequence[Slot], alignment: int) -> tuple[dict[Slot, int], int]:
    """An offset for each slot, reusing the bytes of those that are done with, and their total."""
    starts = [(slot.first, False, number) for number, slot in enumerate(slots)]
    ends = [(slot.last, True, number) for number, slot in enumerate(slots)]
    free: defaultdict[int, list[int]] = defaultdict(list)
    offsets: dict[Slot, int] = {}
    total = 0
    for _, is_end, number in sorted(starts + ends):
        slot = slots[number]
        size = round_up(slot.nbytes, alignment)
        if is_end:
            free[size].append(offsets[slot])
        elif free[size]:
            offsets[slot] = free[size].pop()
        else:
            offsets[slot], total = total, total + size
    return offsets, total


class _Ranges:
    """The addresses of some storages."""

    def __init__(self, storages: Iterable[Storage]) -> None:
        self._lows: list[int] = []
        self._reaches: list[int] = []
        for low, nbytes in sorted((x._address, x.nbytes) for x in storages):
            self._lows.append(low)
            self._reaches.append(max([low + nbytes, *self._reaches[-1:]]))

    def overlap(self, low: int, end: int) -> bool:
        count = bisect.bisect_left(self._lows, end)
        return count > 0 and self._reaches[count - 1] > low
