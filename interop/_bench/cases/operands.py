"""Seeded operands in the layouts that a case can ask for."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import adapter as ad

from ..._convert import to_numpy

LAYOUTS = ("row", "column", "transposed", "channels_last", "strided", "unaligned")
# Values repeat with this period, which makes gigabytes in a moment. It is prime, so that no two
# rows are alike.
_PERIOD = 4_194_301


def stored_count(shape: Sequence[int], layout: str) -> int:
    return math.prod(shape) * (2 if layout == "strided" else 1) + (layout == "unaligned")


def random_tensor(
    shape: Sequence[int], dtype: ad.DType, layout: str, device: ad.Device, seed: int
) -> ad.Tensor:
    """Normal values, which no kernel of ours has had a hand in."""
    memory = ad.empty(stored_count(shape, layout), dtype=dtype, device="cpu")
    flat, generator = to_numpy(memory), np.random.default_rng(seed)
    count = min(len(flat), _PERIOD)
    values = generator.standard_normal(2 * count if dtype.is_complex else count)
    flat[:count] = values.view(np.complex128) if dtype.is_complex else values
    for start in range(count, len(flat), count):
        flat[start : start + count] = flat[: min(count, len(flat) - start)]
    return _laid_out(memory.to(device), shape, layout)


def _laid_out(memory: ad.Tensor, shape: Sequence[int], layout: str) -> ad.Tensor:
    axes = list(range(len(shape)))
    # From the axis with the largest stride to that with the smallest.
    order = {
        "column": axes[::-1],
        "transposed": axes[:-2] + axes[-2:][::-1],
        "channels_last": axes[:1] + axes[2:] + axes[1:2],
    }.get(layout, axes)
    memory = memory[::2] if layout == "strided" else memory[int(layout == "unaligned") :]
    stored = memory.view([shape[axis] for axis in order])
    return stored.permute([order.index(axis) for axis in axes])
