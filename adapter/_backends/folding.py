"""What both backends' reductions and scans share: ordering the axes, and working in parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._core.arguments import Argument, Extents
from .._core.dtype import DType, int64
from .._core.folding import Fold, Folding, Scan
from .._core.formula import IDENTITY, Formula
from .._core.layout import Shape, ceil_div, collapse
from .._core.reducing import Reduce
from .._core.value import Value

# Reduced rows this short have kernels of their own, which read several rows as one.
_GROUPS = (2, 3, 4)
# Many kept rows that are narrower than this are read this many at a time, as one wide row.
_BUNDLE = 32


def as_folding(work: Reduce) -> Folding:
    finish = None if work.finish == IDENTITY else work.finish
    fold = Fold[work.combine.name]
    return Folding(work.out, None, fold, work.inputs, work.compute, (work.formula,), finish)


class Axis(NamedTuple):
    """`strides` are those of the array inputs, then of the results, then of the positions."""

    size: int
    strides: Shape
    is_reduced: bool


class Axes:
    """A Folding's axes, merged, in the order in which its largest input lies in memory."""

    def __init__(self, work: Folding) -> None:
        self.work = work
        self.arrays = [x for x in work.inputs if isinstance(x, Value)]
        self.outs = [out for out in (work.out, work.second) if out is not None]
        self.footprints = [_footprint(x) for x in self.arrays]
        self.largest = self.footprints.index(max(self.footprints))
        shape, rank = self.arrays[0].shape, work.out.ndim
        for axis in range(rank, len(shape)):
            if self.arrays[self.largest].strides[axis] < 0 and work.positions is None:
                self.arrays = [
                    x.narrow(axis, shape[axis] - 1, shape[axis], -1) for x in self.arrays
                ]
        strides = [x.strides for x in self.arrays]
        strides += [out.strides + (0,) * (len(shape) - rank) for out in self.outs]
        strides += [] if work.positions is None else [work.positions]
        self._unit = (0,) * len(strides)
        self.kept = self._merged(shape, strides, range(rank), is_reduced=False)
        self.reduced = self._merged(shape, strides, range(rank, len(shape)), is_reduced=True)
        self.outputs, self.count = work.out.numel, math.prod(shape[rank:])

    def _merged(
        self, shape: Shape, strides: list[Shape], axes: range, is_reduced: bool
    ) -> list[Axis]:
        order = sorted(axes, key=lambda axis: -abs(strides[self.largest][axis]))
        sizes, merged = collapse(_pick(shape, order), [_pick(own, order) for own in strides])
        columns = zip(sizes, zip(*merged, strict=True), strict=True)
        return [Axis(size, column, is_reduced) for size, column in columns if size > 1]

    def input_strides(self, axis: Axis) -> Shape:
        return axis.strides[: len(self.arrays)]

    def walk(self, cost: Callable[[Axes, Axis], float]) -> Walk:
        """The walk whose row is the axis that costs least."""
        if group := self._grouped_row():
            return Walk(self, *group)
        candidates = [*reversed(self.reduced), *reversed(self.kept)]
        only = Axis(1, self._unit, is_reduced=True)
        return Walk(self, min(candidates, key=lambda axis: cost(self, axis), default=only))

    def _grouped_row(self) -> tuple[Axis, Axis] | None:
        if self.kept and self.reduced and self.work.positions is None:
            row, group = self.kept[-1], self.reduced[-1]
            strides = {*zip(self.input_strides(row), self.input_strides(group), strict=True)}
            if group.size in _GROUPS and strides == {(group.size, 1)} and row.size >= 64:
                return row, group
        return None

    def emit_bundled(self) -> bool:
        """Rewrite a fold down many narrow rows that lie end to end. False if it is not one."""
        if not (self.kept and self.reduced) or self.work.positions is not None:
            return False
        *kept, row = self.kept
        *reduced, rows = self.reduced
        end_to_end = tuple([stride * row.size for stride in self.input_strides(row)])
        is_long = rows.size >= 4 * _BUNDLE and self.count >= 256 * _BUNDLE
        if row.size >= _BUNDLE or not is_long or self.input_strides(rows) != end_to_end:
            return False
        work, program = self.work, self.work.out.program
        bundles, rest = divmod(rows.size, _BUNDLE)
        shape = (*(axis.size for axis in kept), _BUNDLE + (rest > 0), row.size)
        partial = [program.empty(shape, dtype) for dtype in _state_types(work)]

        def emit(slot: int, skipped: int, side_by_side: int, along: Axis) -> None:
            axes = [*kept, rows._replace(size=side_by_side), row, *reduced, along]
            views = (
                _view(x, axes, i, skipped * rows.strides[i]) for i, x in enumerate(self.arrays)
            )
            inputs = tuple([next(views) if isinstance(x, Value) else x for x in work.inputs])
            outs = [state.narrow(len(kept), slot, side_by_side) for state in partial]
            program.emit(Folding(*padded(outs), work.fold, inputs, work.compute, work.terms))

        emit(0, 0, _BUNDLE, Axis(bundles, tuple([s * _BUNDLE for s in rows.strides]), True))
        if rest:
            emit(_BUNDLE, bundles * _BUNDLE, 1, rows._replace(size=rest))
        self.emit_join(self.kept, [state.swap(-1, -2) for state in partial])
        return True

    def results(self, axes: Sequence[Axis]) -> list[Value]:
        return [_view(out, axes, len(self.arrays) + i) for i, out in enumerate(self.outs)]

    def emit_join(self, kept: Sequence[Axis], states: Sequence[Value]) -> None:
        """Finish the work from states that have the `kept` axes and one more."""
        work, (out, second) = self.work, padded(self.results(kept))
        join = Folding(out, second, work.fold, tuple(states), work.compute)
        out.program.emit(
            join._replace(finish=work.finish, full_count=work.full_count or self.count)
        )

    def or_unit(self, axes: list[Axis]) -> list[Axis]:
        return axes or [Axis(1, self._unit, is_reduced=False)]


class Walk:
    """Views for a kernel that moves along `row`, which may be a kept axis or a reduced one.

    Inputs have the axes (kept, reduced, row). With a `group`, each output's neighbouring elements
    along that axis are part of the inputs' row.
    """

    def __init__(self, axes: Axes, row: Axis, group: Axis | None = None) -> None:
        self.axes, self.work, self.row = axes, axes.work, row
        self.width, self.group = row.size, group.size if group else 1
        self._kept = axes.or_unit([axis for axis in axes.kept if axis is not row])
        self._reduced = axes.or_unit([a for a in axes.reduced if a is not row and a is not group])
        self.kept = Extents(tuple([axis.size for axis in self._kept]))
        self.reduced = Extents(tuple([axis.size for axis in self._reduced]))
        self.kept_rows, self.reduced_rows = map(math.prod, (self.kept.sizes, self.reduced.sizes))
        read = group._replace(size=row.size * group.size) if group else row
        every = [*self._kept, *self._reduced, read]
        self.arrays = [_view(x, every, i) for i, x in enumerate(axes.arrays)]
        views = iter(self.arrays)
        self.inputs: list[Argument] = [
            next(views) if isinstance(x, Value) else x for x in self.work.inputs
        ]
        strides = Extents(tuple([axis.strides[-1] for axis in every]))
        self.positions = None if self.work.positions is None else strides

    @property
    def has_crossed_input(self) -> bool:
        """Whether an input lies across the row, and along another reduced axis."""
        return any(abs(x.strides[-1]) > abs(x.strides[-2]) > 0 for x in self.arrays)

    def run(self, parts: int, launch: Callable[[Results], None]) -> None:
        """Launch a kernel that folds each of `parts` on its own, and then join those."""
        work, row = self.work, self.row._replace(size=1) if self.row.is_reduced else self.row
        outs = self.axes.results([*self._kept, row])
        if parts == 1:
            whole = [out.restride((1, *out.shape), (0, *out.strides)) for out in outs]
            launch(Results(whole, work.finish, work.full_count or self.axes.count))
            return
        shape = (parts, *outs[0].shape)
        parts_last = (*range(1, len(shape)), 0)
        order = parts_last if self.row.is_reduced else None
        partial = [work.out.program.empty(shape, dtype, order) for dtype in _state_types(work)]
        launch(Results(partial, None, 0))
        self.axes.emit_join([*self._kept, row], [state.permute(parts_last) for state in partial])


class Results(NamedTuple):
    """Where a kernel writes: arrays with the axes (part, kept, row)."""

    outs: list[Value]
    finish: Formula | None
    full_count: int


class ScanWalk:
    """Views with the axes (kept, scanned), or if it goes `across` rows, (kept, scanned, row)."""

    def __init__(self, work: Scan, narrowest: int) -> None:
        """Rows that are narrower than `narrowest` elements are not worth going across."""
        self.work = work
        values = [*work.inputs, *(out for out in (work.out, work.second) if out is not None)]
        x, self.length = values[0], work.out.shape[-1]
        order = sorted(range(x.ndim - 1), key=lambda axis: -abs(x.strides[axis]) or -math.inf)
        sizes, strides = collapse(_pick(x.shape, order), [_pick(v.strides, order) for v in values])
        self.across = sizes[-1] >= narrowest and 0 < abs(strides[0][-1]) < abs(x.strides[-1])
        self.width = sizes[-1] if self.across else 1
        if self.across and len(sizes) == 1:
            sizes, strides = (1, *sizes), [(0, *own) for own in strides]
        rank = len(sizes) - self.across
        self.kept, self.kept_rows = Extents(sizes[:rank]), math.prod(sizes[:rank])
        shape = (*sizes[:rank], self.length, *sizes[rank:])
        views = [
            value.restride(shape, (*own[:rank], value.strides[-1], *own[rank:]))
            for value, own in zip(values, strides, strict=True)
        ]
        self.inputs, self.outs = views[: len(work.inputs)], views[len(work.inputs) :]

    def carries(self, part_length: int) -> list[Value]:
        """Emit the work that finds the state at the end of each part but the last."""
        work, axis = self.work, len(self.kept.sizes)
        program, ends = work.out.program, ceil_div(self.length, part_length) - 1
        if not ends:
            return []
        shape = (*self.kept.sizes, ends, *self.inputs[0].shape[axis + 1 :])
        parts = tuple(
            x.restride(
                (*shape, part_length),
                (
                    *(s * part_length if i == axis else s for i, s in enumerate(x.strides)),
                    x.strides[axis],
                ),
            )
            for x in self.inputs
        )
        counted = (*(part_length * (i == axis) for i in range(len(shape))), 1)
        positions = counted if len(parts) < work.fold.size else None
        totals = [program.empty(shape, dtype) for dtype in _state_types(work)]
        program.emit(Folding(*padded(totals), work.fold, parts, work.compute, positions=positions))
        if ends > 1:
            rows = [total.swap(axis, -1) for total in totals]
            program.emit(Scan(*padded(rows), work.fold, tuple(rows), work.compute))
        return totals


def padded(state: Sequence[Value]) -> tuple[Value, Value | None]:
    """The arrays of a state's two numbers, with None if it has only one."""
    return state[0], state[1] if len(state) > 1 else None


def _state_types(work: Folding | Scan) -> list[DType]:
    return [int64, work.compute] if work.fold.searches else [work.compute] * work.fold.size


def _footprint(x: Value) -> int:
    distinct = (size for size, stride in zip(x.shape, x.strides, strict=True) if stride)
    return math.prod(distinct) * x.dtype.itemsize


def _pick(values: Shape, order: Sequence[int]) -> Shape:
    return tuple([values[axis] for axis in order])


def _view(x: Value, axes: Sequence[Axis], operand: int, skip: int = 0) -> Value:
    shape = tuple([axis.size for axis in axes])
    return x.restride(shape, tuple([axis.strides[operand] for axis in axes]), skip)
