"""One op on several libraries' arrays. The result has the type of the first."""

from __future__ import annotations

import numpy as np
import torch

from interop import ops


def main() -> None:
    x, weight = np.array([[3, 4]], np.float32), torch.tensor([1.0, 10.0])
    print(repr(ops.rms_norm(x, 2, weight)))
    print(repr(ops.mul(weight, x)))

    ops.softmax(x, out=x)  # It is written where it lies.
    print(repr(x))


if __name__ == "__main__":
    main()
