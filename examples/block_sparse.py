"""Square a block-tridiagonal matrix, storing and multiplying only the blocks that are there."""

from __future__ import annotations

import numpy as np

import adapter as ad
from adapter import cutensor

SIZES = [16, 8, 24, 16, 8, 24]


def main() -> None:
    device = "cuda" if cutensor.is_available() else "cpu"
    rng = np.random.default_rng(0)
    blocks = {
        (row, column): ad.from_numpy(rng.normal(size=(height, width)))
        for row, height in enumerate(SIZES)
        for column, width in enumerate(SIZES)
        if abs(row - column) <= 1
    }
    matrix = cutensor.BlockSparseTensor([SIZES, SIZES], blocks, device=device)

    plan = cutensor.Plan(cutensor.contract, "ik,kj->ij", matrix, matrix)
    square = plan(matrix, matrix)
    print(f"{matrix}\nsquared by {plan.library} gives\n{square}")
    print(f"{plan.flops:,} operations, where a dense product takes {2 * sum(SIZES) ** 3:,}")

    dense = matrix.to_dense().to("cpu").numpy()
    error = abs(square.to_dense().to("cpu").numpy() - dense @ dense).max()
    print(f"largest difference from NumPy: {error:.1e}")


if __name__ == "__main__":
    main()
