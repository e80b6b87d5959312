"""Which inputs each output of a resized axis reads, and how much of each. As in PyTorch."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Resizing(NamedTuple):
    """`kernel` is "nearest", "nearest-exact", "linear" or "cubic". `step` is inputs an output."""

    kernel: str
    size: int
    new_size: int
    step: float
    align_corners: bool
    antialias: bool

    def taps(self) -> tuple[Array, Array]:
        """The indices and the weights, `[taps, new_size]`. An index of -1 is no tap."""
        places = np.arange(self.new_size)
        if self.kernel.startswith("nearest"):
            # Which neighbour wins a tie depends on rounding, so this is float32 as well.
            starts = (places + 0.5 * (self.kernel != "nearest")).astype(np.float32)
            nearest = np.minimum((starts * np.float32(self.step)).astype(np.int64), self.size - 1)
            return nearest[None], np.ones((1, self.new_size))
        if self.antialias:
            return self._smoothing_taps(self.step * (places + 0.5))
        centres = self.step * places if self.align_corners else self.step * (places + 0.5) - 0.5
        if self.kernel == "linear":
            centres = np.clip(centres, 0, self.size - 1)
        indices = np.floor(centres) + np.arange(1 - self._radius, 1 + self._radius)[:, None]
        weights = self._weight(abs(indices - centres), sharpness=-0.75)
        return np.clip(indices, 0, self.size - 1).astype(np.int64), weights

    @property
    def tap_count(self) -> int:
        if self.kernel.startswith("nearest"):
            return 1
        if self.antialias:
            return min(2 * math.ceil(self._radius * max(self.step, 1)) + 1, self.size)
        return 2 * self._radius

    @property
    def _radius(self) -> int:
        return 1 if self.kernel == "linear" else 2

    def _smoothing_taps(self, centres: Array) -> tuple[Array, Array]:
        stretch = max(self.step, 1)
        reach = self._radius * stretch
        first = np.maximum((centres - reach + 0.5).astype(np.int64), 0)
        end = np.minimum((centres + reach + 0.5).astype(np.int64), self.size)
        indices = first + np.arange(self.tap_count)[:, None]
        weights = self._weight(abs(indices - centres + 0.5) / stretch, sharpness=-0.5)
        weights = np.where(indices < end, weights, 0)
        totals = weights.sum(0)
        return np.where(indices < end, indices, -1), weights / np.where(totals, totals, 1)

    def _weight(self, distance: Array, sharpness: float) -> Array:
        if self.kernel == "linear":
            return np.where(distance < 1, 1 - distance, 0)
        near, far = cubic_pieces(distance, sharpness)
        weight: Array = np.where(distance < 1, near, np.where(distance < 2, far, 0))
        return weight


def cubic_pieces(distance: Any, sharpness: float) -> tuple[Any, Any]:
    """Keys' kernel, for distances up to 1 and from 1 to 2, as arrays or as formulas."""
    near = ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1
    return near, (((distance - 5) * distance + 8) * distance - 4) * sharpness
