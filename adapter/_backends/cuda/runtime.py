"""One GPU as the rest of the runtime sees it: its queues, its memory and its loaded kernels."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ..._core.backend import GpuBackend
from ..._core.callers import Allocator
from ..._core.device import Device
from ..._core.dlpack.structs import LEGACY_DEFAULT_STREAM
from ..._core.locks import QUEUE_LOCK
from ..._core.queue import Queue
from ..._core.script import Script
from ..._core.storage import MemoryKind, Storage
from ..._core.tensor import Tensor
from ..._core.value import Value
from . import pinned
from .callers import CallerFaults, CallerQueues
from .compiler import cubin_for
from .driver import check, cuda
from .events import CudaEvent
from .gpu import Gpu
from .graph import GraphReplayer
from .memory import CudaStorage, Memory
from .queue import CudaQueue
from .source import Kernel, entry_name
from .transfer import transfer


class CudaRuntime(GpuBackend):
    def __init__(self, device: Device) -> None:
        self.gpu = Gpu(device)
        with self._entered():
            self.memory = Memory(self.gpu)
        super().__init__(self.memory.default_queue)
        self.queues, self.reserve = self.memory.queues, self.memory.reserve
        self._functions: dict[Kernel, Any] = {}
        self._caller_faults: CallerFaults | None = None

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        with QUEUE_LOCK, self.gpu.current():
            yield

    def current_queue(self) -> CudaQueue:
        queue = super().current_queue()
        assert isinstance(queue, CudaQueue)
        return queue

    def new_queue(self) -> Queue:
        with self._entered():
            return self._add(CudaQueue(self.memory, self.gpu.new_stream()))

    def wrap_stream(self, handle: int, owner: object) -> Queue:
        with self._entered():
            known = self.memory.queue_of(handle or LEGACY_DEFAULT_STREAM)
            return known or self._add(CudaQueue(self.memory, cuda.CUstream(handle), owner))

    def caller_queues(self, allocator: Allocator) -> CallerQueues:
        with QUEUE_LOCK:
            self._caller_faults = self._caller_faults or CallerFaults(self.memory)
        return CallerQueues(self.memory, self._caller_faults, allocator)

    def finish_callers(self) -> None:
        if self._caller_faults:
            self._caller_faults.wait_and_raise()

    def _add(self, queue: Queue) -> Queue:
        self.queues.add(queue)
        return queue

    def adopt(
        self, low: int, nbytes: int, owner: object, kind: MemoryKind = MemoryKind.ORDINARY
    ) -> Storage:
        storage = CudaStorage(self.memory, low, nbytes, self.current_queue(), owner)
        storage._kind, storage._shared = kind, True
        return storage

    def import_stream(self) -> int:
        queue = self.current_queue()
        with queue.turn(), queue:  # It raises if the stream has been released.
            return queue.native_handle

    def release_imports(self) -> None:
        # The second round is for memory that only the owners in the first one had kept alive.
        for _ in range(2):
            with self._entered():
                self.memory.collect()
                marks = self.memory.awaited_marks()
            for mark in marks:
                mark.wait()
            with self._entered():
                self.memory.collect()

    def follow(self, handle: int) -> None:
        queue = self.current_queue()
        with queue.turn(), queue:
            queue.follow(CudaEvent(self.gpu).record(cuda.CUstream(handle)))

    def allocate_pinned(self, nbytes: int) -> Storage:
        with self._entered():
            self.memory.collect()
            return pinned.allocate(nbytes)

    def transfer(self, target: Tensor, source: Tensor, waits: bool) -> None:
        transfer(self.memory, self.current_queue(), target, source, waits)

    def replayer(self, script: Script) -> Callable[..., object]:
        return GraphReplayer(script)

    def cached_bytes(self) -> int:
        with self._entered():
            self.memory.collect()
            return self.memory.cache.cached_bytes

    def empty_cache(self) -> None:
        with self._entered():
            self.memory.empty_cache()
            pinned.empty_cache()

    def function(self, kernel: Kernel, shared_bytes: int) -> Any:
        """The loaded kernel. Each kernel always asks for the same dynamic shared memory."""
        function = self._functions.get(kernel)
        if function is None:
            cubin = cubin_for(kernel, self.gpu.capability)
            loading = f"loading the kernel {kernel.name}"
            with self.gpu.current():
                module = check(cuda.cuModuleLoadData(cubin), loading)
                function = check(
                    cuda.cuModuleGetFunction(module, entry_name(kernel).encode()), loading
                )
                if shared_bytes:  # The default limit is 48 KiB less the kernel's static arrays.
                    limit = (
                        cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                    )
                    check(cuda.cuFuncSetAttribute(function, limit, shared_bytes), loading)
            self._functions[kernel] = function
        return function


def runtime_of(value: Value) -> CudaRuntime:
    backend = value.program.backend
    assert isinstance(backend, CudaRuntime)
    return backend
