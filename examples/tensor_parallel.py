"""An MLP whose hidden features are shared among processes, with one sum between them.

torchrun --standalone --nproc-per-node 2 examples/tensor_parallel.py
"""

from __future__ import annotations

import adapter as ad
from interop import distributed


def main() -> None:
    world = distributed.init()
    with ad.placement(world.device):
        ad.manual_seed(0)  # Every rank draws the same numbers, and uses its own part of them.
        x, up, down = ad.randn(4, 64), ad.randn(101, 64) / 8, ad.randn(64, 101) / 10

    hidden = world.column_parallel_linear(x, world.shard(up, 0), activation="gelu", gather=False)
    y = world.row_parallel_linear(hidden, world.shard(down, 1), residual=x)

    alone = x.linear(up, activation="gelu").linear(down, residual=x)
    error = (y - alone).abs().amax().item()
    print(f"{world} holds {hidden.shape[1]} features, and is off one process by {error:.1e}")
    world.close()


if __name__ == "__main__":
    main()
