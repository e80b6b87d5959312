"""A cuTENSOR operation, planned once for fixed layouts. It frees what it holds in the library."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...._core.cutensor_options import ALGORITHMS, WORKSPACES, CutensorOptions
from ...._core.dtype import DType, bfloat16, complex64, complex128, float16, float32, float64
from ...._core.errors import VendorError
from ...._core.layout import Shape
from ...._core.locks import SETUP_LOCK
from ..memory import Memory
from ..queue import CudaQueue
from . import library, log

# cudaDataType_t
DATA_TYPES = {float32: 0, float64: 1, float16: 2, complex64: 4, complex128: 5, bfloat16: 14}
_SCALAR_TYPES = {DATA_TYPES[dtype]: dtype for dtype in (float32, float64, complex64, complex128)}


class Dense(NamedTuple):
    """A tensor descriptor. Strides count elements, and `alignment` is the first one's."""

    dtype: DType
    extents: Shape
    strides: Shape
    alignment: int

    def create(self, ct: Any, handle: int, owned: contextlib.ExitStack) -> int:
        descriptor: int = ct.create_tensor_descriptor(
            handle, len(self.extents), self.extents, self.strides,
            DATA_TYPES[self.dtype], self.alignment,
        )  # fmt: skip
        owned.callback(ct.destroy_tensor_descriptor, descriptor)
        return descriptor


class Sparse(NamedTuple):
    """A block-sparse descriptor, each of whose blocks is dense and column-major."""

    dtype: DType
    sections: tuple[Shape, ...]
    coordinates: tuple[Shape, ...]

    def create(self, ct: Any, handle: int, owned: contextlib.ExitStack) -> int:
        descriptor: int = ct.create_block_sparse_tensor_descriptor(
            handle, len(self.sections), len(self.coordinates),
            [len(sizes) for sizes in self.sections],
            [size for sizes in self.sections for size in sizes],
            [index for block in self.coordinates for index in block],
            0, DATA_TYPES[self.dtype],
        )  # fmt: skip
        owned.callback(ct.destroy_block_sparse_tensor_descriptor, descriptor)
        return descriptor


class Operand(NamedTuple):
    descriptor: Dense | Sparse
    modes: Shape
    operator: str = "IDENTITY"


class Kind(NamedTuple):
    """The names of an operation's two functions, and the order of the second one's arguments.

    In `arguments`, `s` is a scalar, `t` a tensor and `w` the workspace with its size.
    """

    name: str
    create: str
    execute: str
    arguments: str


CONTRACTION = Kind("contraction", "create_contraction", "contract", "sttsttw")
TRINARY_CONTRACTION = Kind(
    "trinary contraction", "create_contraction_trinary", "contract_trinary", "stttsttw"
)
SPARSE_CONTRACTION = Kind(
    "block-sparse contraction",
    "create_block_sparse_contraction",
    "block_sparse_contract",
    "sttsttw",
)
REDUCTION = Kind("reduction", "create_reduction", "reduce", "ststtw")
PERMUTATION = Kind("permutation", "create_permutation", "permute", "stt")
BINARY = Kind(
    "elementwise binary", "create_elementwise_binary", "elementwise_binary_execute", "ststt"
)
TRINARY = Kind(
    "elementwise trinary", "create_elementwise_trinary", "elementwise_trinary_execute", "stststt"
)


class Operation(NamedTuple):
    """`operands` end with the result. `operators` are binary, and `compute` is as in 32F."""

    kind: Kind
    operands: Sequence[Operand]
    operators: Sequence[str]
    compute: str


class Plan:
    """Whatever launches it keeps it alive, and so does the work that is queued."""

    def __init__(
        self, op: str, memory: Memory, operation: Operation, options: CutensorOptions
    ) -> None:
        self._op, self._gpu, self._ct = op, memory.gpu, library.binding()
        self._handle = library.handle(self._gpu)
        doing = f"planning its {operation.kind.name}"
        # The lock keeps the plan cache from being resized meanwhile.
        with SETUP_LOCK, library.reported(doing), self._gpu.current():
            with contextlib.ExitStack() as owned:
                descriptor = self._describe(operation, options, owned)
                self.scalar_type = self._scalar_type(descriptor)
                self._plan = self._create(descriptor, options, owned)
                self.workspace_bytes = self._required_workspace()
                kept = owned.pop_all()
            weakref.finalize(self, _retire, memory, kept).atexit = False
        self._execute = getattr(self._ct, operation.kind.execute)
        self._arrange(operation.kind.arguments)

    def _describe(
        self, operation: Operation, options: CutensorOptions, owned: contextlib.ExitStack
    ) -> int:
        ct, handle = self._ct, self._handle
        # Equal ones are one object, as the addend's and the result's have to be.
        distinct = dict.fromkeys([x.descriptor for x in operation.operands])
        created = {each: each.create(ct, handle, owned) for each in distinct}
        arguments: list[object] = []
        for x in operation.operands:
            arguments += [created[x.descriptor], x.modes, ct.Operator[f"OP_{x.operator}"]]
        arguments[-1:] = [ct.Operator[f"OP_{name}"] for name in operation.operators]
        compute = getattr(ct.ComputeDesc, f"COMPUTE_{operation.compute}")()
        descriptor: int = getattr(ct, operation.kind.create)(handle, *arguments, compute)
        owned.callback(ct.destroy_operation_descriptor, descriptor)
        if options.reproducible and operation.kind is SPARSE_CONTRACTION:
            attribute = ct.OperationDescriptorAttribute.BLOCKSPARSE_REPRODUCIBLE
            self._exchange(ct.operation_descriptor_set_attribute, descriptor, attribute, 1)
        return descriptor

    def _scalar_type(self, descriptor: int) -> DType:
        attribute = self._ct.OperationDescriptorAttribute.SCALAR_TYPE
        code = self._exchange(self._ct.operation_descriptor_get_attribute, descriptor, attribute)
        if code not in _SCALAR_TYPES:
            message = f"{library.NAME} wants scalars of CUDA data type {code}"
            raise VendorError(message, library.NAME, library.NOT_SUPPORTED)
        return _SCALAR_TYPES[code]

    def _create(
        self, descriptor: int, options: CutensorOptions, owned: contextlib.ExitStack
    ) -> int:
        ct, handle = self._ct, self._handle
        jit = ct.JitMode.DEFAULT if options.jit else ct.JitMode.NONE
        preference = ct.create_plan_preference(handle, ct.Algo[ALGORITHMS[options.algorithm]], jit)
        owned.callback(ct.destroy_plan_preference, preference)
        names, prefer = ct.PlanPreferenceAttribute, ct.plan_preference_set_attribute
        if options.kernel_rank:
            self._exchange(prefer, preference, names.KERNEL_RANK, options.kernel_rank)
        if options.kernel_rank or options.algorithm not in ("default", "patient"):
            # The cache could answer with another kernel, or give this one to a later plan.
            self._exchange(prefer, preference, names.CACHE_MODE, ct.CacheMode.NONE)
        limit = options.workspace
        if isinstance(limit, str):
            wanted = ct.WorksizePreference[WORKSPACES[limit]]
            limit = ct.estimate_workspace_size(handle, descriptor, preference, wanted)
        plan: int = ct.create_plan(handle, descriptor, preference, limit)
        owned.callback(ct.destroy_plan, plan)
        return plan

    def _required_workspace(self) -> int:
        ct, size = self._ct, ctypes.c_uint64()
        attribute = ct.PlanAttribute.REQUIRED_WORKSPACE
        ct.plan_get_attribute(self._handle, self._plan, attribute, ctypes.addressof(size), 8)
        return size.value

    def _exchange(
        self, function: Callable[..., None], target: int, attribute: int, value: int = 0
    ) -> int:
        """Get or set a 32-bit attribute."""
        word = ctypes.c_int32(value)
        function(self._handle, target, attribute, ctypes.addressof(word), 4)
        return word.value

    def _arrange(self, kinds: str) -> None:
        """Lay out the arguments of a call, so that `run` has only the addresses to fill in."""
        part = ctypes.c_double if self.scalar_type in (float64, complex128) else ctypes.c_float
        # Two parts each, of which a real scalar uses the first. The library reads them at once.
        self._scalars = (part * 8)()
        first, step = ctypes.addressof(self._scalars), 2 * ctypes.sizeof(part)
        self._arguments: list[object] = [self._handle, self._plan]
        self._slots = [2 + index for index, kind in enumerate(kinds) if kind != "s"]
        for index, kind in enumerate(kinds):
            self._arguments.append(first + step * kinds.count("s", 0, index) if kind == "s" else 0)
        self._arguments += [self.workspace_bytes] * ("w" in kinds)

    def run(
        self, queue: CudaQueue, scalars: Sequence[complex], addresses: Sequence[object]
    ) -> None:
        """`addresses` are the operands', then any workspace's. It needs the queue's lock."""
        parts, arguments = self._scalars, self._arguments
        for index, scalar in enumerate(scalars):
            parts[2 * index], parts[2 * index + 1] = scalar.real, scalar.imag
        for slot, address in zip(self._slots, addresses, strict=False):
            arguments[slot] = address
        try:
            self._execute(*arguments, int(queue.handle))
        except self._ct.cuTENSORError:
            with library.reported(self._op):
                raise
        if log.is_on:  # Handlers are the user's code, which must not run inside a stream capture.
            self._gpu.chores.append(log.drain)


class _Held:
    """Destroys a plan once it is dropped itself."""

    def __init__(self, memory: Memory, owned: contextlib.ExitStack) -> None:
        weakref.finalize(self, memory.gpu.chores.append, lambda: _destroy(owned)).atexit = False


def _retire(memory: Memory, owned: contextlib.ExitStack) -> None:
    """A finalizer, so it calls neither the library nor the driver."""
    memory.gpu.chores.append(lambda: _hold_behind_queued_work(memory, owned))


def _hold_behind_queued_work(memory: Memory, owned: contextlib.ExitStack) -> None:
    # A graph may have run the plan on any of our streams.
    marks = [queue.mark() for queue in list(memory.queues) if not queue.is_known_idle()]
    if marks:
        memory.hold(marks, _Held(memory, owned), 0)
    else:
        _destroy(owned)


def _destroy(owned: contextlib.ExitStack) -> None:
    with library.reported("destroying a plan"):
        owned.close()
