"""Contract a CuPy array with a PyTorch tensor. Neither is copied or transposed."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

import adapter as ad


def array_library() -> tuple[Any, str]:
    if not torch.cuda.is_available():
        print("PyTorch sees no GPU, so NumPy stands in for CuPy and all runs on the CPU.")
        return np, "cpu"
    import cupy

    return cupy, "cuda"


def main() -> None:
    arrays, device = array_library()
    state = arrays.linspace(-1, 1, 8 * 16 * 32, dtype=arrays.float32).reshape(8, 16, 32)
    gate = torch.randn(32, 4, 16, device=device, generator=torch.Generator(device).manual_seed(0))

    explanation = ad.explain(ad.ops.contract, "aij,jbi->ba", state, gate, alpha=0.5)
    print(explanation)

    result = torch.from_dlpack(explanation.result)
    expected = 0.5 * torch.einsum("aij,jbi->ba", torch.from_dlpack(state).double(), gate.double())
    print(f"largest difference from float64 PyTorch: {(result - expected).abs().max():.1e}")


if __name__ == "__main__":
    main()
