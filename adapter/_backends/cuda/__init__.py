"""The CUDA backend: cuBLASLt, cuTENSOR, and kernels of our own through NVRTC."""

from __future__ import annotations

from ..._core import primitives
from ..._core.device import Device
from . import attention, contracting, cublaslt, cutensor, matmul, norms, pieces, reducing
from .compiler import nvrtc_version
from .cutensor import library
from .driver import driver_version
from .runtime import CudaRuntime


class CudaBackend(CudaRuntime):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.memory_bytes = self.gpu.memory_bytes
        self.lowerings = {
            primitives.Map: pieces.lower_map,
            primitives.FusedMap: pieces.lower_fused_map,
            primitives.Gather: pieces.lower_gather,
            primitives.Scatter: pieces.lower_scatter,
            primitives.Softmax: norms.lower_softmax,
            primitives.RmsNorm: norms.lower_rms_norm,
            primitives.Rotary: pieces.lower_rotary,
            primitives.Matmul: matmul.lower_matmul,
            primitives.Attention: attention.lower_attention,
            **contracting.LOWERINGS,
            **cutensor.LOWERINGS,
            **reducing.LOWERINGS,
        }

    def describe(self) -> dict[str, str]:
        gpu = self.gpu
        return {
            "name": gpu.name,
            "capability": ".".join(map(str, gpu.capability)),
            "memory": f"{gpu.memory_bytes / 2**30:.1f} GiB",
            "multiprocessors": str(gpu.multiprocessors),
            "driver": "CUDA " + ".".join(map(str, driver_version())),
            "NVRTC": nvrtc_version(),
            "cuBLASLt": cublaslt.version(),
            "cuTENSOR": library.describe(gpu),
        }
