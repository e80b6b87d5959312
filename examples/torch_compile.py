"""Our ops on PyTorch's own tensors: eagerly, with gradients, and under torch.compile."""

from __future__ import annotations

import sys
from typing import Any

import torch
import torch.nn.functional as F

from interop import ops


def ours(x: Any, norm: Any, weight: Any) -> Any:
    return ops.swiglu(ops.linear(ops.rms_norm(x, x.shape[-1], norm, eps=1e-6), weight))


def theirs(x: Any, norm: Any, weight: Any) -> Any:
    gate, up = F.linear(F.rms_norm(x, x.shape[-1:], norm, eps=1e-6), weight).chunk(2, -1)
    return F.silu(gate) * up


def main(backend: str = "inductor") -> None:
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        x, norm, weight = torch.randn(4, 64), torch.ones(64), torch.nn.Linear(64, 32).weight
    expected = theirs(x, norm, weight)
    (gradient,) = torch.autograd.grad(expected.sum(), weight)

    compiled = torch.compile(ours, fullgraph=True, backend=backend)
    for name, function in (("eager", ours), ("compiled", compiled)):
        y = function(x, norm, weight)
        errors = y - expected, torch.autograd.grad(y.sum(), weight)[0] - gradient
        print("{}: off by {:.0e}, its gradient by {:.0e}".format(name, *map(torch.norm, errors)))


if __name__ == "__main__":
    main(*sys.argv[1:])
