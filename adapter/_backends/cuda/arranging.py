"""Sees a contraction as a batch of matrix products, after copying as little as it must."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._core.layout import Shape
from ..._core.primitives import Contract
from ..._core.value import Value
from ..contractions import without_repeats
from .gemm import MAX_SIZE, Gemm, are_few, is_aligned, launch_gemm, leading_of

OUT, A, B = range(3)
_FEW_LAUNCHES = 8
# Matrices with sides this long use the library's tiles well.
_LONG_SIDE = 32
# Up to this many multiply-adds, launches take longer than any way of tiling them.
_LITTLE_WORK = 1 << 22

# Axes, from slowest to fastest, that every operand which is not copied walks as one.
Run = tuple[int, ...]


class Arrangement(NamedTuple):
    """Which axes are the batch, and which make the sides of the matrices."""

    copied: tuple[int, ...]
    batch: list[Run]
    rows: Run
    columns: Run
    depth: Run


class _Axes:
    """The operands, all with the same axes: those of the contraction that are longer than 1."""

    def __init__(self, work: Contract) -> None:
        self._kept = [axis for axis, size in enumerate(work.a.shape) if size > 1]
        self.shape = tuple([work.a.shape[axis] for axis in self._kept])
        self.operands = [self.spread(x) for x in (work.out, work.a, work.b)]
        self.summed = [i for i, axis in enumerate(self._kept) if axis >= work.out.ndim]
        _, a, b = self.operands
        # By whether a and b have them.
        self.free: dict[tuple[bool, bool], list[int]] = {}
        for axis in range(len(self.shape) - len(self.summed)):
            self.free.setdefault((bool(a.strides[axis]), bool(b.strides[axis])), []).append(axis)

    def spread(self, x: Value) -> Value:
        strides = [x.strides[axis] if axis < x.ndim else 0 for axis in self._kept]
        return x.restride(self.shape, tuple(strides))

    def size(self, run: Sequence[int]) -> int:
        return math.prod([self.shape[axis] for axis in run])

    def runs(self, axes: list[int], copied: tuple[int, ...]) -> list[Run]:
        fixed = [x.strides for i, x in enumerate(self.operands) if i not in copied]
        # Where the order is free, following a large source makes its copy fast.
        sources = sorted(
            (self.operands[i] for i in copied), key=lambda x: -without_repeats(x).numel
        )
        ranked = fixed + [x.strides for x in sources]
        runs: list[Run] = []
        for axis in sorted(axes, key=lambda axis: [-abs(strides[axis]) for strides in ranked]):
            if runs and all(s[runs[-1][-1]] == s[axis] * self.shape[axis] for s in fixed):
                runs[-1] += (axis,)
            else:
                runs.append((axis,))
        return runs

    def view(self, x: Value, runs: Sequence[Run]) -> Value:
        strides = [x.strides[run[-1]] if run else 0 for run in runs]
        return x.restride(tuple(map(self.size, runs)), tuple(strides))

    def is_addressable(self, operand: int, rows: Run, columns: Run) -> bool:
        matrix = self.view(self.operands[operand], [rows, columns])
        shape, strides = matrix.shape, matrix.strides
        return bool(leading_of(*shape, *strides) or leading_of(*shape[::-1], *strides[::-1]))


def arrange(work: Contract, may_copy: bool) -> Arrangement | None:
    """The arrangement that copies the fewest bytes, among those that cuBLASLt runs well."""
    axes = _Axes(work)
    choices: list[tuple[int, ...]] = [()]
    if may_copy:
        sizes = [without_repeats(x).numel * x.dtype.itemsize for x in axes.operands]
        choices += [chosen for n in (1, 2, 3) for chosen in itertools.combinations(range(3), n)]
        choices.sort(key=lambda chosen: sum([sizes[operand] for operand in chosen]))
    for copied in choices:
        best = min(_arrangements(axes, copied), key=lambda found: found[0], default=None)
        if best:
            return best[1]
    return None


def _arrangements(axes: _Axes, copied: tuple[int, ...]) -> Iterator[tuple[Shape, Arrangement]]:
    """Each with a cost by which to compare them."""
    depth, *more = axes.runs(axes.summed, copied) or [()]
    lying = [operand for operand in (OUT, A, B) if operand not in copied]
    in_place = [axes.operands[operand] for operand in lying]
    if more or any(min(x.strides, default=0) < 0 or not is_aligned(x) for x in in_place):
        return
    runs = {kind: axes.runs(group, copied) for kind, group in axes.free.items()}
    left, right = runs.get((True, False), []), runs.get((False, True), [])
    total = math.prod(axes.shape)
    for rows, columns in itertools.product(left or [()], right or [()]):
        sides = {OUT: (rows, columns), A: (rows, depth), B: (depth, columns)}
        if not all(axes.is_addressable(operand, *sides[operand]) for operand in lying):
            continue
        batch = [run for group in runs.values() for run in group if run not in (rows, columns)]
        counts = [1, *map(axes.size, batch)]
        launches, m, n = math.prod(counts) // max(counts), axes.size(rows), axes.size(columns)
        are_long = all(
            side >= min(math.prod(map(axes.size, group)), _LONG_SIDE)
            for side, group in ((m, left), (n, right))
        )
        is_good = are_few(launches, total, _FEW_LAUNCHES) and (are_long or total <= _LITTLE_WORK)
        if (is_good or not lying) and max(m, n, axes.size(depth)) <= MAX_SIZE:
            yield (launches, -m * n), Arrangement(copied, batch, rows, columns, depth)


def lower_arranged(work: Contract, arrangement: Arrangement, rank: int) -> None:
    copied, batch, rows, columns, depth = arrangement
    axes, program = _Axes(work), work.out.program
    sides = {OUT: (rows, columns), A: (rows, depth), B: (depth, columns)}
    operands = list(axes.operands)
    staged = {}
    for operand in copied:
        staged[operand] = _room_for(operands[operand], batch, *sides[operand])
        operands[operand] = staged[operand][0].broadcast(axes.shape)
        if operand != OUT:
            program.copy(*staged[operand])
    out, a, b = [axes.view(x, [*batch, *sides[i]]) for i, x in enumerate(operands)]
    gemm = Gemm(out, a, b)
    if work.scaling:
        alpha, beta, addend = work.scaling
        gemm = gemm._replace(factors=(alpha,))
        if beta and addend:
            order = [axis for run in (*batch, rows, columns) for axis in run]
            addend = axes.spread(addend).permute(order)
            matrices = addend.view(out.shape)
            if matrices is None:
                program.copy(operands[OUT].permute(order), addend)
            gemm = gemm._replace(addend=matrices or out, beta=beta)
    launch_gemm(gemm, rank)
    if OUT in copied:
        program.copy(*reversed(staged[OUT]))


def _room_for(x: Value, batch: list[Run], rows: Run, columns: Run) -> tuple[Value, Value]:
    """A temporary that holds x as matrices, and x in its shape. Batch axes stay broadcast."""
    inner = rows + columns
    shape = tuple([n if x.strides[axis] or axis in inner else 1 for axis, n in enumerate(x.shape)])
    # A copy is fastest when the fastest axis stays so.
    if rows and columns and abs(x.strides[rows[-1]]) < abs(x.strides[columns[-1]]):
        inner = columns + rows
    order = [axis for run in batch for axis in run] + list(inner)
    order = [axis for axis in range(x.ndim) if axis not in order] + order
    return x.program.empty(shape, x.dtype, order, x.name), x.restride(shape, x.strides)
