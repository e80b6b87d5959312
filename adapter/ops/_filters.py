"""A convolution's weight, floating or quantized, a panel at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from .._core.device import CPU
from .._core.dtype import DType
from .._core.layout import Shape, round_up
from .._core.quantized import Quantized
from .._core.quantized_views import Tile, granules, narrow, tiles
from .._core.value import Value
from .._core.windows import within
from ._quantized_matmul import CPU_PANEL, GPU_PANEL
from ._quantized_parts import decoded


class Filters(NamedTuple):
    """`shape` is `[groups, results, channels, *taps]`, with three axes of taps.

    The weight is `[groups * results, channels, ...]`, or if transposed `[groups * channels,
    results, ...]`.
    """

    weight: Value | Quantized
    shape: Shape
    dtype: DType
    is_transposed: bool

    @property
    def results_at_once(self) -> int:
        """How many results' filters make a panel."""
        if isinstance(self.weight, Value):
            return self.shape[0] * self.shape[1]
        values = CPU_PANEL if self.weight.codes.program.backend.device is CPU else GPU_PANEL
        return values // max(math.prod(self.shape[2:]), 1)

    def panels(self) -> Iterator[Tile]:
        """Runs of groups and results. Only whole groups share one."""
        return tiles(self.shape[:2], (1, 1), self.results_at_once)

    def part(self, panel: Tile) -> Value:
        (group, groups), (first, count) = panel
        _, results, channels, *taps = self.shape
        if self.is_transposed:
            values = self._values([(group * channels, groups * channels), (first, count)])
            return values.reshape((groups, channels, count, *taps)).swap(1, 2)
        values = self._values([(group * results + first, groups * count)])
        return values.reshape((groups, count, channels, *taps))

    def _values(self, tile: Tile) -> Value:
        """The tile covers the weight's leading axes. Later ones may come flattened."""
        weight = self.weight
        if isinstance(weight, Value):
            return within(weight, tile)
        if weight.flattened_from and len(tile) > 1:
            taps = math.prod(self.shape[3:])
            tile = [tile[0], (tile[1][0] * taps, tile[1][1] * taps)]
        rest = []
        for axis, ((start, length), step) in enumerate(zip(tile, granules(weight), strict=False)):
            first, end = (
                start - start % step,
                min(round_up(start + length, step), weight.shape[axis]),
            )
            weight = narrow(weight, axis, first, end - first)
            rest.append((start - first, length))
        values = decoded(_in_long_rows(weight), self.dtype, "a panel")
        return within(values.reshape(weight.shape), rest)


def _in_long_rows(weight: Quantized) -> Quantized:
    """As a matrix, if each index of the first axis has one scale. Rows of a few taps are slow."""
    rows, width = weight.shape[0], math.prod(weight.shape[1:])
    factors = [x for x in (weight.scales, weight.zero_points) if x]
    varies = any(
        x.shape[axis] > 1 and x.strides[axis] for x in factors for axis in range(1, x.ndim)
    )
    codes = weight.codes.view((rows, width)) if weight.codes.numel == rows * width else None
    if len(weight.shape) < 3 or varies or not codes or codes.strides[1] != 1 or weight.width < 2:
        return weight
    scales, zero_points = (x and x.restride((rows, 1), (x.strides[0], 1)) for x in weight[3:5])
    return Quantized(weight.encoding, width, codes, scales, zero_points, width)
