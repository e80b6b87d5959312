"""Lowerings for sorts and searches. NumPy's sort orders words that hold a key and a position."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._core.arguments import Argument
from ..._core.dtype import SIGNED, compute_type, int32, int64
from ..._core.layout import round_up
from ..._core.sorting import Search, Sort
from ..._core.value import Value
from ..._kernels.cpu import sorting
from ..rows import Elements, Rows
from .launch import launch, thread_count
from .python_threads import sharing_rows
from .rowwise import _pieces

# A heap serves where a row is this many times as long as what is kept of it.
_HEAP_RATIO = 64
# Below this width a whole sort is as quick as a partition.
_SHORTEST_PARTITIONED = 256


def lower_sort(work: Sort) -> None:
    rule: list[Argument] = [*work.key_rule()]
    work = work._replace(x=_as_signed(work.x), values=work.values and _as_signed(work.values))
    if work.end * _HEAP_RATIO <= work.x.shape[-1]:
        _select_first(work, rule)
        return
    # A key that does not fit beside a position is sorted in digits, the lowest first.
    x, labels = work.x, None
    room = 64 - _position_bits(x)
    for skipped in reversed(range(room, x.dtype._bits, room)):
        order, values = (x.program.empty(x.shape, dtype) for dtype in (int64, x.dtype))
        _sort_by_digit(Sort(order, values, x), rule, min(skipped, x.dtype._bits - room), labels)
        x, labels = values, order
    _sort_by_digit(work._replace(x=x), rule, 0, labels)


def _select_first(work: Sort, rule: list[Argument]) -> None:
    out, values, x = work[:3]
    program, rows = x.program, Rows([x, out, values])
    workers = min(thread_count(x.numel), rows.count)
    shape = (workers, round_up(work.end, 16))
    heap = [program.empty(shape, dtype) for dtype in (compute_type(x.dtype), int64)]
    operands = [rows(out), rows(values), rows(x)]
    launch(
        program,
        sorting.select_first,
        [rows.extents, rows.width, *operands, rule, work.first, work.end, *heap],
        items=rows.count,
        work=x.numel,
        max_threads=workers,
    )


def _sort_by_digit(work: Sort, rule: list[Argument], skipped: int, labels: Value | None) -> None:
    out, values, x = work[:3]
    program, mask = x.program, 2 ** _position_bits(x) - 1
    packed = program.empty(x.shape, int32 if x.dtype._bits + _position_bits(x) <= 32 else int64)
    rows = Rows([packed, x])
    arguments: list[Argument] = [
        rows.extents,
        rows.width,
        rows(packed),
        rows(x),
        rule,
        skipped,
        mask,
    ]
    launch(program, sorting.pack_keys, arguments, items=_pieces(rows), work=2 * x.numel)
    _order_words(packed, work.first, work.end)
    operands = [out, values, packed.narrow(-1, work.first, out.shape[-1]), x, labels]
    rows = Rows(operands)
    arguments = [rows.extents, rows.width, *map(rows, operands), mask]
    launch(program, sorting.unpack_order, arguments, items=_pieces(rows), work=8 * out.numel)


def _order_words(packed: Value, first: int, end: int) -> None:
    """Put the unsigned words that rank from `first` to `end` in their places in each row."""
    width, word = packed.shape[-1], np.dtype(f"u{packed.dtype.itemsize}")
    memory = ctypes.c_uint8 * (packed.numel * word.itemsize)
    partitions = width >= _SHORTEST_PARTITIONED and 2 * (end - first) <= width

    def order(words: NDArray[Any]) -> None:
        # Small integers are in order once their low digit is. A look at a few words comes first.
        if all((part[:, 1:] > part[:, :-1]).all() for part in (words[:1, :64], words)):
            return
        if partitions:
            words.partition(end - 1)
            words = words[:, : end - 1]
        if not partitions or first < end - 1:
            words.sort()

    shared = sharing_rows(order, packed.numel // width, packed.numel)

    def run(address: int) -> None:
        shared(np.frombuffer(memoryview(memory.from_address(address)), word).reshape(-1, width))

    packed.program.launch(run, [packed], "NumPy", "partition" if partitions else "sort")


def lower_search(work: Search) -> None:
    out, x, boundaries, right = work
    rows, count = Elements([out, x]), boundaries.numel
    launch(
        out.program,
        sorting.search,
        [rows.extents, rows.width, rows(out), rows(x), boundaries, count, int(right)],
        items=_pieces(rows),
        work=4 * out.numel * count.bit_length(),
    )


def _position_bits(x: Value) -> int:
    return (x.shape[-1] - 1).bit_length()


def _as_signed(x: Value) -> Value:
    dtype = next(dtype for dtype in SIGNED if dtype.itemsize == x.dtype.itemsize)
    return Value(x.program, x.buffer, x.offset, dtype, x.shape, x.strides)


LOWERINGS: dict[type, Callable[[Any], None]] = {Sort: lower_sort, Search: lower_search}
