"""The CPU backend. Its default stream finishes each op before returning."""

from __future__ import annotations

from collections.abc import Callable

import llvmlite

from ..._core import host_memory, primitives
from ..._core.backend import Backend
from ..._core.locks import QUEUE_LOCK
from ..._core.queue import HOST, Queue
from ..._core.script import Script
from ..._core.storage import MemoryKind, Storage
from ..._kernels.cpu import target
from .. import threads
from . import (
    attention,
    contracting,
    experts,
    indexing,
    matmul,
    norms,
    quantized,
    reducing,
    replay,
    requiring,
    rotary,
    rowwise,
    signals,
    sorting,
    state_space,
    windows,
)
from .queue import WorkerQueue


class CpuBackend(Backend):
    def __init__(self) -> None:
        super().__init__(HOST)
        self.memory_bytes = host_memory.physical_bytes()
        self.reserve = host_memory.reserve
        self.lowerings = {
            primitives.Map: rowwise.lower_map,
            primitives.ComplexMap: rowwise.lower_complex_map,
            primitives.FusedMap: rowwise.lower_fused_map,
            **indexing.LOWERINGS,
            **attention.LOWERINGS,
            **experts.LOWERINGS,
            **matmul.LOWERINGS,
            **norms.LOWERINGS,
            **quantized.LOWERINGS,
            **rotary.LOWERINGS,
            **sorting.LOWERINGS,
            **state_space.LOWERINGS,
            **contracting.LOWERINGS,
            **reducing.LOWERINGS,
            **signals.LOWERINGS,
            **requiring.LOWERINGS,
            **windows.LOWERINGS,
        }

    def adopt(
        self, low: int, nbytes: int, owner: object, kind: MemoryKind = MemoryKind.ORDINARY
    ) -> Storage:
        return host_memory.ImportedStorage(low, nbytes, owner, kind)

    def new_queue(self) -> Queue:
        queue = WorkerQueue()
        with QUEUE_LOCK:
            self.queues.add(queue)
        return queue

    def replayer(self, script: Script) -> Callable[..., object]:
        return replay.replayer(script)

    def cached_bytes(self) -> int:
        return host_memory.cached_bytes()

    def empty_cache(self) -> None:
        host_memory.empty_cache()

    def describe(self) -> dict[str, str]:
        return {
            "processor": f"{target.CPU_NAME} ({target.TRIPLE})",
            "vectors": f"{32 * target.LANES} bits",
            "threads": str(threads.count),
            "llvmlite": llvmlite.__version__,
        }
