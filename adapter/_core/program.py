"""The launches that one call of an op comes down to, collected while the op is planned."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from .backend import Target
from .copying import emit_copy
from .dtype import ARITHMETIC, DType, integer_range
from .errors import Refused, named_errors
from .formula import Formula
from .layout import Layout, Shape, byte_count, check_shape, dense_strides, may_overlap_itself
from .primitives import Map, MapInput, Primitive
from .scopes import current_preferences
from .tensor import Tensor
from .value import Buffer, Number, Value


class Launch(NamedTuple):
    """`run` is called with the address of each Value and the value of each Number.

    On a GPU, the queue comes before those.
    """

    run: Callable[..., object]
    operands: Sequence[Value | Number]
    library: str
    kernel: str
    copied: Value | None


class Program:
    """Ops ask it for memory and emit primitives; the backend turns those into launches."""

    def __init__(self, op: str, backend: Target) -> None:
        self.op = op
        self.backend = backend
        # Each with the value that it merely copies, if any.
        self.primitives: list[tuple[Primitive, Value | None]] = []
        self.launches: list[Launch] = []
        self._is_lowering = False
        # Each is called with a Number's value before anything is launched, and may raise.
        self.guards: list[tuple[Number, Callable[[float], None]]] = []
        self.ranged: set[Number] = set()
        # What the caller passed as `out=`, or the tensor that an in-place op changes.
        self.destination: Value | None = None
        # Arguments that may be the very same view as the destination.
        self.may_be_destination: list[Value] = []
        # Arguments that the op changes besides the destination.
        self.updated: list[Value] = []
        self.constant_bytes = 0
        self.preferences = current_preferences()
        self._copying: Value | None = None
        # In `take_turns`, by name: the buffers that earlier turns are done with, and this one's.
        self._spare: dict[str, list[Buffer]] = {}
        self._taken: dict[str, list[Buffer]] | None = None

    def argument(self, name: str, position: int, layout: Layout) -> Value:
        buffer = Buffer(name, layout.alignment, writable=layout.writable, argument=position)
        return Value(self, buffer, 0, layout.dtype, layout.shape, layout.strides)

    def constant(self, tensor: Tensor) -> Value:
        layout = tensor._layout
        self.constant_bytes += tensor.nbytes
        buffer = Buffer("constant", layout.alignment, writable=False, constant=tensor)
        return Value(self, buffer, 0, layout.dtype, layout.shape, layout.strides)

    def empty(
        self,
        shape: Shape,
        dtype: DType,
        order: Sequence[int] | None = None,
        name: str = "temporary",
    ) -> Value:
        """Memory for one call. It outlives the call only if the op returns it."""
        check_shape(shape, dtype)
        nbytes = byte_count(math.prod(shape), dtype)
        buffer = Buffer(name, self.backend.device._max_alignment, nbytes=nbytes)
        if self._taken is not None:
            if spare := self._spare.get(name):
                buffer = spare.pop(0)
                buffer.nbytes, buffer.is_blank = max(buffer.nbytes, nbytes), True
            self._taken[name].append(buffer)
        return Value(self, buffer, 0, dtype, shape, dense_strides(shape, order))

    def take_turns(self, turns: Iterable[Callable[[], None]]) -> None:
        """In a lowering, call each. It reuses the memory that earlier turns have asked for."""
        outer = self._spare, self._taken
        self._spare = {}
        try:
            for turn in turns:
                self._taken = defaultdict(list)
                turn()
                for name, buffers in self._taken.items():
                    self._spare[name] = buffers + self._spare.get(name, [])
        finally:
            self._spare, self._taken = outer

    def result(
        self,
        shape: Shape,
        dtype: DType,
        order: Sequence[int] | None = None,
        *,
        converts: bool = False,
    ) -> Value:
        """Where the op's result goes: the caller's destination, or else new memory.

        With `converts`, the destination may have another dtype unless its kind is lower.
        """
        out = self.destination
        if out is None:
            return self.empty(shape, dtype, order, "result")
        if out.shape != shape:
            raise ValueError(f"{out.name} has shape {out.shape}, but the result has shape {shape}")
        fits = converts and out.dtype in ARITHMETIC and out.dtype._kind >= dtype._kind
        if out.dtype is not dtype and not fits:
            raise TypeError(f"{out.name} is {out.dtype}, but the result is {dtype}")
        _check_writable(out)
        return out

    def update(self, state: Value) -> None:
        """Note that the op reads and writes an argument that it does not return."""
        _check_writable(state)
        if state.buffer.argument is not None:
            self.updated.append(state)

    def require_range(self, number: Number, holder: DType) -> None:
        op, (low, high) = self.op, integer_range(holder)

        def guard(value: float) -> None:
            if not low <= value <= high:
                with named_errors(op):
                    raise ValueError(f"{number.name} is {value}, which does not fit {holder}")

        self.guards.append((number, guard))
        self.ranged.add(number)

    def emit(self, primitive: Primitive) -> None:
        if 0 in primitive.out.shape:
            return
        if not self._is_lowering:
            self.primitives.append((primitive, self._copying))
        elif lowering := self.backend.lowerings.get(type(primitive)):
            lowering(primitive)
        else:
            primitive.lower_generically()  # type: ignore[attr-defined]

    def lower(self) -> None:
        """Turn the primitives into launches, once. This compiles, so a traced op puts it off."""
        if self._is_lowering or self.backend.is_fake:
            return
        self._is_lowering = True
        try:
            for primitive, copied in self.primitives:
                self._copying = copied
                self.emit(primitive)
        except BaseException as error:
            self._is_lowering, self.launches = False, []
            if isinstance(error, Refused):
                raise ValueError(str(error)) from None
            raise

    def launch(
        self,
        run: Callable[..., object],
        operands: Sequence[Value | Number],
        library: str,
        kernel: str,
    ) -> None:
        self.launches.append(Launch(run, operands, library, kernel, self._copying))

    def map(self, out: Value, formula: Formula, *inputs: MapInput, compute: DType) -> None:
        """Emit a Map, broadcasting its inputs to `out`."""
        shaped = (x.broadcast(out.shape) if isinstance(x, Value) else x for x in inputs)
        self.emit(Map(out, formula, tuple(shaped), compute))

    def copy(self, out: Value, source: Value) -> None:
        """Broadcast `source` into `out`, converting its dtype. Equal dtypes keep their bits."""
        outer, self._copying = self._copying, self._copying or source
        emit_copy(out, source.broadcast(out.shape))
        self._copying = outer


def _check_writable(out: Value) -> None:
    if not out.buffer.writable:
        raise ValueError(f"{out.name} is read-only")
    if may_overlap_itself(out.shape, out.strides):
        raise ValueError(
            f"{out.name} cannot be written, since its elements may share memory: "
            f"shape {out.shape}, strides {out.strides}"
        )


def read_number(number: Number, arguments: Sequence[Any]) -> Any:
    """Its value in one call."""
    value = arguments[number.argument]
    return getattr(value, number.part) if number.part else value
