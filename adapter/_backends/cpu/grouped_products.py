"""Multiplies rows that are sorted by expert, each by its own expert's weights.

Only the sort knows how many rows an expert has. So a product is up to two launches: one for the
experts with few, which runs at the speed of memory, and one in register tiles for the others.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from ..._core.arguments import Argument, Constant
from ..._core.dtype import int64
from ..._core.experts import Experts
from ..._core.formula import Formula
from ..._core.layout import ceil_div, round_up
from ..._core.quantized import Projection, Quantized
from ..._core.value import Value
from ..._kernels.cpu import matmul
from ..._kernels.cpu.entry import Kernel
from ..._kernels.cpu.experts import GROUPED
from ..._kernels.cpu.matmul import FEW_ROWS
from ..._kernels.cpu.target import TILE_ROWS, WIDE
from .launch import launch, scratch_for, thread_count
from .matmul import block_size
from .quantized import choose_method, projection_argument, takes_pairs

# Up to this many rows, it costs less to read the weights again than to pack them into panels.
_MOST_STREAMED = 3 * FEW_ROWS
_TALLEST_RUN = 312
_DOT_COLUMNS, _TILED_COLUMNS = 128, 256
# From the most columns that a kernel takes at a time, the number that shares out best.
_Cut = Callable[[int], int]


class Runs(NamedTuple):
    """The runs of the experts that have `fewest` to `most` rows, none higher than `height`."""

    table: Value
    fewest: int
    most: int
    height: int


class _Product(NamedTuple):
    kernel: Kernel
    projections: list[Argument]
    block_columns: int
    options: list[Argument]


class Groups:
    """The sort must fill the table of each of `runs` before anything is multiplied."""

    def __init__(self, work: Experts) -> None:
        self._program, self._int8_activations = work.out.program, work.int8_activations
        tokens, choices, experts = work.ids.shape[0], work.ids.numel, work.down.weight.shape[0]
        self._choices, self._busy_experts = choices, min(experts, choices)
        # Decoding to floats is too slow to repeat.
        decodes = isinstance(work.first.weight, Quantized) and not work.int8_activations
        pairs = not work.weighs_input and takes_pairs(work.first.weight, work.x)
        few = FEW_ROWS if decodes or pairs else _MOST_STREAMED
        # Repeated ids can give an expert more rows than there are tokens. It then has several runs.
        limits = [(1, choices, min(tokens, FEW_ROWS))]
        self.wants_pairs = pairs and tokens > few
        if tokens > few:
            tallest = min(round_up(tokens, TILE_ROWS), _TALLEST_RUN)
            limits = [(1, few, FEW_ROWS), (few + 1, choices, tallest)]
        self.runs: list[Runs] = []
        for fewest, most, height in limits:
            count = min(experts, choices // fewest) + (choices // height if most > height else 0)
            self.runs.append(Runs(self._program.empty((count + 1, 3), int64), fewest, most, height))

    def multiply(
        self, out: Value, a: Value, projections: list[Projection], epilogue: Formula
    ) -> None:
        weight = projections[0].weight
        _, columns, depth = weight.shape
        cost = len(projections) * columns * depth * max(self._busy_experts, self._choices // 4)
        workers = thread_count(cost)

        def block_columns(limit: int) -> int:
            return block_size(columns, limit, WIDE, self._busy_experts, workers)

        plan = (
            functools.partial(self._quantized, a) if isinstance(weight, Quantized) else self._dense
        )
        for table, _, _, height in self.runs:
            product = plan(projections, height, workers, block_columns)
            blocks = ceil_div(columns, product.block_columns)
            shares = (table.shape[0] - 1) * blocks
            arguments: list[Argument] = [table, [shares, blocks, columns, depth], out, a]
            arguments += [product.projections, Constant(epilogue), product.options]
            kernel = GROUPED[product.kernel]
            launch(self._program, kernel, arguments, items=shares, work=cost, max_threads=workers)

    def _dense(
        self, projections: list[Projection], height: int, workers: int, block_columns: _Cut
    ) -> _Product:
        weights = [weight for weight, _ in projections if isinstance(weight, Value)]
        _, down, along = weights[0].strides
        by_rows = weights[0].has_dense_rows or abs(along) <= abs(down)
        operands: list[Argument] = [
            [weight if by_rows else weight.swap(1, 2), projection.bias]
            for weight, projection in zip(weights, projections, strict=True)
        ]
        if height > FEW_ROWS:
            count = block_columns(_TILED_COLUMNS // len(weights))
            floats = height * (matmul.LEFT_STRIDE + len(weights) * count + 16)
            scratch = scratch_for(self._program, workers, floats)
            options: list[Argument] = [count, height, scratch, Constant(by_rows)]
            return _Product(matmul.matmul_blocked, operands, count, options)
        if by_rows:
            count = block_columns(_DOT_COLUMNS)
            most = 3 if height <= 3 else matmul.MOST_AT_ONCE
            rows_at_once = Constant(1 if height == 1 else most)
            return _Product(matmul.matmul_dot, operands, count, [count, rows_at_once])
        count = block_columns(matmul.MAX_COLUMNS)
        return _Product(matmul.matmul_accumulate, operands, count, [count])

    def _quantized(
        self,
        a: Value,
        projections: list[Projection],
        height: int,
        workers: int,
        block_columns: _Cut,
    ) -> _Product:
        weight = projections[0].weight
        assert isinstance(weight, Quantized)
        # Decoding is most of the work, and rows that a kernel takes at once but lacks are wasted.
        usual = min(height, self._choices // self._busy_experts + 1)
        rows = usual if height <= FEW_ROWS else height
        method = choose_method(weight, a, rows, self._int8_activations)
        count = block_columns(method.max_columns)
        scratch = scratch_for(self._program, workers, method.scratch_floats)
        options: list[Argument] = [[method.block_rows, count], scratch, *method.options]
        return _Product(method.kernel, [*map(projection_argument, projections)], count, options)
