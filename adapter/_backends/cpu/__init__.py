"""The CPU backend. Its default stream finishes each op before returning."""

from __future__ import annotations

from collections.abc import Callable

import llvmlite

from ..._core import primitives
from ..._core.backend import Backend
from ..._core.device import CPU
from ..._core.storage import MemoryKind, Storage
from ..._kernels.cpu import target
from .. import threads
from . import attention, matmul, memory, rowwise


class CpuBackend(Backend):
    def __init__(self) -> None:
        self.device = CPU
        self.stream = None
        self.lowerings = {
            primitives.Map: rowwise.lower_map,
            primitives.Gather: rowwise.lower_gather,
            primitives.Scatter: rowwise.lower_scatter,
            primitives.ArgMax: rowwise.lower_argmax,
            primitives.Softmax: rowwise.lower_softmax,
            primitives.RmsNorm: rowwise.lower_rms_norm,
            primitives.Rotary: rowwise.lower_rotary,
            primitives.Matmul: matmul.lower_matmul,
            primitives.Attention: attention.lower_attention,
        }

    def allocator(self, nbytes: int) -> Callable[[], Storage]:
        return memory.allocator(nbytes)

    def adopt(
        self, low: int, nbytes: int, owner: object, kind: MemoryKind = MemoryKind.ORDINARY
    ) -> Storage:
        return memory.ImportedStorage(low, nbytes, owner, kind)

    def describe(self) -> dict[str, str]:
        return {
            "processor": f"{target.CPU_NAME} ({target.TRIPLE})",
            "vectors": f"{32 * target.LANES} bits",
            "threads": str(threads.count),
            "llvmlite": llvmlite.__version__,
        }
