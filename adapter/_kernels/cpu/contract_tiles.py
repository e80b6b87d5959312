"""Contractions that are bound by arithmetic, as matrix products over tables of offsets.

A block of `b` is packed into *strips*, each `[depth, lanes]` and dense, which stay in the L2 cache.
A register tile is ROWS rows of `a` by two strips. Nothing is padded with zeros, which would turn
an infinity into NaN: a partial tile repeats some rows or columns, and stores them twice.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..._core.dtype import DType, compute_type
from .arrays import Array, Task
from .conversion import decode, memory_type
from .language import (
    I64,
    Operand,
    Reg,
    Variable,
    as_pointer,
    either,
    gather_lanes,
    integer,
    lane_numbers,
    larger,
    load,
    loop,
    prefetch,
    select,
    smaller,
    stack_bytes,
    store,
    subroutine,
    when,
)
from .maths import transpose
from .modes import (
    OUT,
    VECTOR_BYTES,
    A,
    B,
    Group,
    Numbers,
    Offsets,
    block_count,
    lanes_for,
    overlap_last_vector,
)
from .target import LANES, TILE_ROWS

# Each row takes an address register.
ROWS = min(TILE_ROWS, 8)
MAX_ROWS, MAX_COLUMNS, MAX_DEPTH = 1056, 1024, 256
# Rows of `a` are packed this many at a time.
PACKED_ROWS = 96
_UNROLL = 4
_SCATTERED = -1 << 63


def strip_bytes(depth: int) -> int:
    """An odd number of cache lines, so that strips fall into different cache sets."""
    return (-(-max(depth, LANES) * VECTOR_BYTES // 64) | 1) * 64


def rows_per_strip(dtype: DType) -> int:
    return min(lanes_for(dtype), ROWS)


def contract_tiles(
    task: Task,
    out: Array,
    a: Array,
    b: Array,
    sizes: list[Reg],
    blocks: list[Reg],
    parts: list[Reg],
    scratch: Array,
    places: list[Reg],
    packs_a: Reg,
    fetching_panels: Reg,
    tables: list[Reg],
) -> None:
    """An item is a block of the result, for one batch index and one part of the sum."""
    batch, left, right, summed = map(Group.at_word, tables)
    batches, rows, columns, depth = sizes
    block_rows, block_columns, block_depth = blocks
    part_count, part_depth, part_bytes = parts
    strip, a_place, sums_place = places
    factors, wide, lanes = Numbers(a.dtype), Numbers(compute_type(a.dtype)), lanes_for(a.dtype)
    strips_of_b = scratch.row(task.worker).pointer
    strips_of_a, sums = strips_of_b + a_place, strips_of_b + sums_place
    a_rows, out_rows = (Offsets.on_stack(MAX_ROWS) for _ in range(2))
    b_columns, out_columns = (Offsets.on_stack(MAX_COLUMNS) for _ in range(2))
    out_runs = Offsets.on_stack(MAX_COLUMNS // lanes)
    a_terms, b_terms, strip_terms = (Offsets.on_stack(MAX_DEPTH) for _ in range(3))
    for k in loop(0, block_depth, 4):
        strip_terms.set(k, (lane_numbers(4, I64) + k) * VECTOR_BYTES)
    terms = Offsets(select(packs_a > 0, strip_terms.pointer, a_terms.pointer))
    pack = functools.partial(subroutine, "pack", functools.partial(_pack, factors))
    per_strip = rows_per_strip(a.dtype)

    # A batch of small products builds its tables once.
    known_top, known_first, known_start = Variable(-1), Variable(-1), Variable(-1)
    counts = block_count(columns, block_columns), block_count(rows, block_rows)
    for index, part, column_block, row_block in task.indices(batches, part_count, *counts):
        out_offset, a_offset, b_offset = batch.locate(index)
        target = out.first.pointer + (out_offset + part * part_bytes)
        a_base, b_base = a.first.pointer + a_offset, b.first.pointer + b_offset
        top, first = row_block * block_rows, column_block * block_columns
        height, width = smaller(block_rows, rows - top), smaller(block_columns, columns - first)
        panels = block_count(width, 2 * lanes)
        with when(~known_top.value.equals(top)):
            known_top.value = top
            left.tabulate(a_rows, A, top, height)
            left.tabulate(out_rows, OUT, top, height)
        with when(~known_first.value.equals(first)):
            known_first.value = first
            for table, operand in ((b_columns, B), (out_columns, OUT)):
                right.tabulate(table, operand, first, width)
                overlap_last_vector(table, width, lanes)
            for run in loop(0, panels * 2):
                is_run = out_columns.is_run(run * lanes, lanes, out.dtype.itemsize)
                out_runs.set(run, select(is_run, out_columns.get(run * lanes), _SCATTERED))

        low = part * part_depth
        high = smaller(low + part_depth, depth)
        for start in loop(low, high, block_depth):
            deep = smaller(block_depth, high - start)
            with when(~known_start.value.equals(start)):
                known_start.value = start
                summed.tabulate(a_terms, A, start, deep)
                summed.tabulate(b_terms, B, start, deep)
            b_tables = b_columns.pointer, b_terms.pointer
            pack(strips_of_b, strip, b_base, *b_tables, panels * 2, lanes, deep)
            stage = integer(0) + select(start > low, 1, 0) + select(start + deep < high, 2, 0)
            for row in loop(0, height, ROWS):
                within = row % PACKED_ROWS
                with when((packs_a > 0) & within.equals(0)):
                    tiles = block_count(smaller(height - row, PACKED_ROWS), ROWS)
                    a_tables = a_rows.skip(row).pointer, a_terms.pointer
                    count = block_count(tiles * ROWS, per_strip)
                    pack(strips_of_a, strip, a_base, *a_tables, count, per_strip, deep)
                starts = Offsets.on_stack(ROWS)
                for is_packed in either(packs_a > 0):
                    if is_packed:
                        numbers = lane_numbers(ROWS, I64) + within
                        along = numbers % per_strip * wide.dtype.itemsize
                        starts.set(0, numbers // per_strip * strip + along)
                    else:
                        starts.set(0, a_rows.get(row, ROWS))
                upcoming = Offsets.on_stack(8)
                later = smaller(row + select(packs_a > 0, PACKED_ROWS, ROWS), height)
                upcoming.set(0, a_rows.get(later, 8) + a_base.cast("ptrtoint", I64))
                subroutine(
                    "multiply_rows",
                    functools.partial(_multiply_rows, factors, Numbers(out.dtype)),
                    select(packs_a > 0, strips_of_a, a_base),
                    starts.pointer,
                    terms.pointer,
                    deep,
                    strips_of_b,
                    strip,
                    panels,
                    stage,
                    sums + row * panels * (2 * VECTOR_BYTES),
                    target,
                    out_rows.skip(row).pointer,
                    out_columns.pointer,
                    out_runs.pointer,
                    upcoming.pointer,
                    a_terms.skip(row // ROWS % _UNROLL).pointer,
                    fetching_panels,
                )


def _multiply_rows(
    factors: Numbers,
    result: Numbers,
    a: Reg,
    row_table: Reg,
    term_table: Reg,
    depth: Reg,
    strips: Reg,
    strip: Reg,
    panels: Reg,
    stage: Reg,
    sums: Reg,
    out: Reg,
    out_row_table: Reg,
    out_column_table: Reg,
    out_run_table: Reg,
    upcoming_rows: Reg,
    upcoming_terms: Reg,
    fetching_panels: Reg,
) -> None:
    """One row of tiles. Bit 0 of `stage` says that `sums` holds earlier terms, and bit 1 that more
    will follow. The last `fetching_panels` tiles prefetch the upcoming rows of `a`."""
    wide, lanes = Numbers(factors.compute), lanes_for(factors.dtype)
    terms, out_rows, out_runs = Offsets(term_table), Offsets(out_row_table), Offsets(out_run_table)
    rows = [a + Offsets(row_table).get(i) for i in range(ROWS)]
    for panel in loop(0, panels):
        halves = [strips + (panel * 2 + half) * strip for half in range(2)]
        tile = [Variable(wide.zeros(lanes)) for _ in range(2 * ROWS)]
        kept = sums + panel * (len(tile) * VECTOR_BYTES)
        with when(stage < 2):
            column = Offsets(out_column_table).get(panel * (2 * lanes) + lanes)
            for i in range(ROWS):
                prefetch(out + out_rows.get(ROWS + i) + column)
        whole = depth - depth % _UNROLL
        for fetches in either(panel >= panels - fetching_panels):
            for first in loop(0, whole, _UNROLL):
                if fetches:
                    # Rows and terms take turns, so every line comes up whichever way `a` lies.
                    term = Offsets(upcoming_terms).get(first + panel % _UNROLL)
                    for i in (0, 4):
                        row = Offsets(upcoming_rows).get(first // _UNROLL % 4 + i)
                        prefetch(as_pointer(row + term))
                for step in range(_UNROLL):
                    _add_term(factors, tile, rows, terms, halves, first + step)
        for k in loop(whole, depth):
            _add_term(factors, tile, rows, terms, halves, k)
        with when((stage & 1) > 0):
            for i, total in enumerate(tile):
                total.value = factors.add(total.value, wide.read(kept + i * VECTOR_BYTES, lanes))
        for continues in either((stage & 2) > 0):
            values = [total.value for total in tile]
            if continues:
                _store_vectors(kept, values)
            else:
                columns = Offsets(out_column_table).skip(panel * (2 * lanes))
                _write_tile(result, wide, values, out, out_rows, columns, out_runs.skip(panel * 2))


def _add_term(
    factors: Numbers,
    tile: Sequence[Variable],
    rows: Sequence[Reg],
    terms: Offsets,
    strips: Sequence[Reg],
    k: Reg,
) -> None:
    wide = Numbers(factors.compute)
    rights = [wide.read(strip + k * VECTOR_BYTES, lanes_for(wide.dtype)) for strip in strips]
    for i, row in enumerate(rows):
        factor = wide.read(row + terms.get(k))
        for right, total in zip(rights, tile[2 * i :], strict=False):
            total.value = factors.multiply_add(factor, right, total.value)


def _write_tile(
    result: Numbers,
    wide: Numbers,
    tile: Sequence[Reg],
    out: Reg,
    rows: Offsets,
    columns: Offsets,
    runs: Offsets,
) -> None:
    lanes = tile[0].lanes
    starts = [runs.get(half) for half in range(2)]
    for is_scattered in either(starts[0].equals(_SCATTERED) | starts[1].equals(_SCATTERED)):
        if not is_scattered:
            for i, values in enumerate(tile):
                result.write(out + rows.get(i // 2) + starts[i % 2], values)
            continue
        staged, encoded = (stack_bytes(len(tile) * VECTOR_BYTES) for _ in range(2))
        _store_vectors(staged, tile)
        size = result.dtype.itemsize
        for n in loop(0, len(tile)):
            result.write(encoded + n * (lanes * size), wide.read(staged + n * VECTOR_BYTES, lanes))
        targets = [out + rows.get(i) for i in range(ROWS)]
        for column in loop(0, 2 * lanes):
            offset = columns.get(column)
            for i, target in enumerate(targets):
                source = encoded + (column + i * 2 * lanes) * size
                store(target + offset, load(source, memory_type(result.dtype)))


def _pack(
    factors: Numbers,
    strips: Reg,
    strip: Reg,
    source: Reg,
    across_table: Reg,
    term_table: Reg,
    count: Reg,
    step: Reg,
    depth: Reg,
) -> None:
    """strips[s, k, j] = source[across[s * step + j] + terms[k]], a square at a time."""
    across, terms = Offsets(across_table), Offsets(term_table)
    lanes, size = lanes_for(factors.dtype), factors.dtype.itemsize
    squares, last = block_count(depth, lanes), larger(depth - lanes, 0)
    # The inner loop follows the source's memory, and fetches for the next turn of the outer one.
    sideways = abs(across.get(1) - across.get(0)) < abs(terms.get(1) - terms.get(0))
    for outer in loop(0, select(sideways, squares, count)):
        for inner in loop(0, select(sideways, count, squares)):
            number = select(sideways, inner, outer)
            k = smaller(select(sideways, outer, inner) * lanes, last)
            here, down = across.skip(number * step), terms.skip(k)
            target = strips + (number * strip + k * VECTOR_BYTES)
            for is_copy in either(here.is_run(0, lanes, size)):
                if is_copy:
                    _store_vectors(target, _read_square(factors, source + here.get(0), down, lanes))
                    continue
                for is_transpose in either(down.is_run(0, lanes, size)):
                    if is_transpose:
                        square = _read_square(factors, source + down.get(0), here, step)
                        _store_vectors(target, transpose(square))
                        continue
                    starts = [source + here.get(j) for j in range(lanes)]
                    element = memory_type(factors.dtype)
                    for i in loop(0, smaller(depth, lanes)):
                        raw = gather_lanes([load(start + down.get(i), element) for start in starts])
                        store(target + i * VECTOR_BYTES, decode(raw, factors.dtype))


def _read_square(factors: Numbers, first: Reg, offsets: Offsets, ahead: Operand) -> list[Reg]:
    lanes = lanes_for(factors.dtype)
    for i in range(lanes):
        prefetch(first + offsets.skip(ahead).get(i))
    return [factors.read(first + offsets.get(i), lanes) for i in range(lanes)]


def _store_vectors(pointer: Reg, vectors: Sequence[Reg]) -> None:
    for i, values in enumerate(vectors):
        store(pointer + i * VECTOR_BYTES, values)
