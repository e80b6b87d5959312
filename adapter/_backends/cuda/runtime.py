"""What lowerings use of one GPU: its stream, its loaded kernels and its record of bad indices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.backend import GpuBackend
from ..._core.device import CPU, Device
from ..._core.storage import MemoryKind, QueuedStorage, Storage
from ..._core.tensor import Tensor
from ..._core.value import Value
from .compiler import cubin_for
from .driver import check, cuda
from .faults import Faults
from .gpu import Gpu
from .memory import Memory
from .source import Kernel, entry_name
from .stream import CudaStream, new_event

_SHARED_BYTES_WITHOUT_ASKING = 48 << 10


class CudaRuntime(GpuBackend):
    stream: CudaStream

    def __init__(self, device: Device) -> None:
        self.device = device
        self.gpu = Gpu(device)
        self.stream = CudaStream(self.gpu)
        with self.stream:
            self.memory = Memory(self.stream)
            self.faults = Faults(self.memory)
        self.stream.before_work = self.memory.collect
        self.stream.after_wait = self._after_wait
        self._functions: dict[Kernel, Any] = {}

    def _after_wait(self) -> None:
        self.memory.collect()
        self.faults.raise_any()

    def allocator(self, nbytes: int) -> Callable[[], Storage]:
        allocate = self.memory.allocate
        return lambda: allocate(nbytes)

    def allocate(self, nbytes: int) -> Storage:
        with self.stream:
            return self.memory.allocate(nbytes)

    def adopt(
        self, low: int, nbytes: int, owner: object, kind: MemoryKind = MemoryKind.ORDINARY
    ) -> Storage:
        storage = self.memory.adopt(low, nbytes, owner)
        storage._kind = kind
        return storage

    def import_stream(self) -> int:
        return int(self.stream.handle)

    def follow(self, handle: int) -> None:
        with self.stream:
            event = new_event()
            try:
                check(cuda.cuEventRecord(event, cuda.CUstream(handle)), "recording an event")
                check(cuda.cuStreamWaitEvent(self.stream.handle, event, 0), "ordering two streams")
            finally:
                cuda.cuEventDestroy(event)

    def transfer(self, target: Tensor, source: Tensor) -> None:
        stream, nbytes = self.stream, target.nbytes
        doing = f"copying from {source.device} to {target.device}"
        if target.device is CPU:
            source.synchronize()  # The copy would block anyway, but with the lock held.
        with stream:
            if isinstance(source._storage, QueuedStorage):
                stream.before_read(source._storage)
            if source.device is CPU:
                copy = cuda.cuMemcpyHtoDAsync(
                    target._address, source._address, nbytes, stream.handle
                )
            elif target.device is CPU:
                copy = cuda.cuMemcpyDtoHAsync(
                    target._address, source._address, nbytes, stream.handle
                )
            else:
                peer: Any = source._storage.writer  # type: ignore[attr-defined]
                ends = (target._address, self.gpu.context, source._address, peer.gpu.context)
                copy = cuda.cuMemcpyPeerAsync(*ends, nbytes, stream.handle)
            check(copy, doing)
        if CPU in (source.device, target.device):
            # The host's side may be pinned, and then the copy has not touched it yet.
            stream.wait()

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
                if shared_bytes > _SHARED_BYTES_WITHOUT_ASKING:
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
