"""A kernel of your own, CuPy's maths and our ops on one stream. It needs a GPU and CuPy.

Nothing is copied and the host never waits, so all three can be captured in one graph.
"""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from interop import ops

ROWS, WIDTH = 8, 256
RAMP = cupy.RawKernel(
    """
    extern "C" __global__ void ramp(float* x, const float* slope) {
      x[blockIdx.x * blockDim.x + threadIdx.x] = *slope * threadIdx.x + blockIdx.x;
    }
    """,
    "ramp",
)


def step(slope: Any) -> Any:
    x = cupy.empty((ROWS, WIDTH), cupy.float32)
    RAMP((ROWS,), (WIDTH,), (x, slope))
    return cupy.sqrt(ops.softmax(ops.rms_norm(cupy.sin(x), WIDTH, eps=1e-6)))


def main() -> None:
    with cupy.cuda.Stream(non_blocking=True) as stream:
        slope = cupy.zeros(1, cupy.float32)
        step(slope)  # The first call compiles.
        stream.begin_capture()
        result = step(slope)
        graph = stream.end_capture()

        slope.fill(0.25)
        graph.launch()
        actual = result.get()

    x = np.sin(0.25 * np.arange(WIDTH) + np.arange(ROWS)[:, None])
    weights = np.exp(x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6))
    print(f"off by {abs(actual - np.sqrt(weights / weights.sum(-1, keepdims=True))).max():.0e}")


if __name__ == "__main__":
    main()
