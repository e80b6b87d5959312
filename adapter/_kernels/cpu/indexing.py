"""Reading and writing through indices. A bad index gives zero, or is skipped.

With `by_rows`, a row has one index and moves in vectors. Otherwise each element has its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..._core.dtype import compute_type
from ..._core.folding import Fold
from .arrays import Array, Index, Row, Task, spans
from .conversion import convert
from .elementwise import pieces
from .faults import index_at
from .language import (
    I1,
    I64,
    Reg,
    Variable,
    call,
    constant,
    either,
    loop,
    select,
    smaller,
    when,
    while_,
)

_MASK_LANES = 64


def gather(
    task: Task,
    rows: list[Reg],
    width: Reg,
    out: Array,
    source: Array,
    lookup: list[Any],
    by_rows: bool,
) -> None:
    for index, start, stop in pieces(task, rows, width):
        target, origin = out.row(*index), source.row(*index)
        if by_rows:
            is_good, offset = _entry(lookup, index, start)
            for span in spans(start, stop):
                target.store(span, select(is_good, origin.moved(offset).load(span), 0))
        else:
            for i in loop(start, stop):
                for is_good, offset in _entry_by_branch(lookup, index, i):
                    target.set(i, select(is_good, origin.moved(offset).get(i), 0))


def scatter(
    task: Task,
    outer: list[Reg],
    colliding: list[Reg],
    width: Reg,
    piece: Reg,
    out: Array,
    source: Array,
    lookup: list[Any],
    by_rows: bool,
    fold: Fold | None,
) -> None:
    """One thread does, in order, all the writes that may meet."""
    for *leading, part in task.indices(*outer, (width + piece - 1) // piece):
        start, stop = part * piece, smaller((part + 1) * piece, width)
        for index in _extended(tuple(leading), colliding):
            target, origin = out.row(*index), source.row(*index)
            if by_rows and fold is not Fold.COMPLEX_PRODUCT:
                is_good, offset = _entry(lookup, index, start)
                with when(is_good):
                    _write_row(target.moved(offset), origin, start, stop, fold)
            else:
                for i in loop(start, stop):
                    for is_good, offset in _entry_by_branch(lookup, index, i):
                        with when(is_good):
                            _write_element(target.moved(offset), origin, i, fold)


def list_true(task: Task, rows: list[Reg], width: Reg, out: Array, count: Reg, mask: Array) -> None:
    """The first of `rows` is an axis of length 1 that has no coordinate."""
    found, bits = Variable(0), Variable(0)
    for index in task.indices(*rows):
        for span in spans(0, width, _MASK_LANES):
            bits.value = (~mask.row(*index).load(span).equals(0)).regrouped(I64).lane(0)
            with while_(lambda: ~bits.value.equals(0) & (found.value < count)):
                column = call("llvm.cttz.i64", I64, bits.value, constant(1, I1)) + span.start
                for axis, coordinate in enumerate([*index[1:], column]):
                    out.row(found.value).set(axis, coordinate)
                bits.value &= bits.value - 1
                found.value += 1


def _entry(lookup: list[Any], index: Index, position: Reg) -> tuple[Reg, Reg]:
    """Whether an index is in range, and how many elements away its entry lies, or else 0."""
    indices, size, stride, low = lookup
    value = index_at(indices.row(*index), position)
    is_good = Reg((value - low).ir, unsigned=True) < size - low
    return is_good, select(is_good, select(value < 0, value + size, value) * stride, 0)


def _entry_by_branch(lookup: list[Any], index: Index, position: Reg) -> Iterator[tuple[Reg, Reg]]:
    """As `_entry`, with a short path for an index that is in range and not negative."""
    indices, size, stride, _ = lookup
    value = index_at(indices.row(*index), position)
    for is_plain in either(Reg(value.ir, unsigned=True) < size):
        yield (constant(1, I1), value * stride) if is_plain else _entry(lookup, index, position)


def _extended(index: Index, extents: Sequence[Reg]) -> Iterator[Index]:
    if not extents:
        yield index
        return
    for position in loop(0, extents[0]):
        yield from _extended((*index, position), extents[1:])


def _write_row(target: Row, origin: Row, start: Reg, stop: Reg, fold: Fold | None) -> None:
    for span in spans(start, stop):
        new = origin.load(span)
        target.store(span, new if fold is None else _folded(fold, target, target.load(span), new))


def _write_element(target: Row, origin: Row, i: Reg, fold: Fold | None) -> None:
    new = origin.get(i)
    if fold is Fold.COMPLEX_PRODUCT:
        beside = target.moved(constant(1, I64))
        real, imag, new_imag = target.get(i), beside.get(i), origin.moved(constant(1, I64)).get(i)
        target.set(i, real * new - imag * new_imag)
        beside.set(i, real * new_imag + imag * new)
    else:
        target.set(i, new if fold is None else _folded(fold, target, target.get(i), new))


def _folded(fold: Fold, target: Row, old: Reg, new: Reg) -> Reg:
    new = convert(new, compute_type(target.dtype))
    if fold in (Fold.SUM, Fold.PRODUCT):
        return old + new if fold is Fold.SUM else old * new
    wins = new > old if fold is Fold.MAX else new < old
    return select(wins | new.is_nan(), new, old)
