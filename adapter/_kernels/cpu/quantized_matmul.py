"""Products with quantized weights `[N, K]`, which are decoded in registers or small panels.

Both kernels take one projection, or the two of a gate, each as a weight and a bias. An item is a
block of the result.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._core.dtype import bfloat16, float32
from ..._core.formula import Formula
from ..._core.quantized import Encoding
from .arrays import Array, Row, Task, float_matrix, stack_matrix
from .encodings import STEP, WORDS
from .language import (
    F32,
    I16,
    I32,
    Operand,
    Reg,
    Variable,
    constant,
    integer,
    loop,
    pick,
    select_fields,
    smaller,
    store,
    when,
)
from .maths import lane_sum
from .matmul import (
    DEPTH_BLOCK,
    LEFT_STRIDE,
    MAX_COLUMNS,
    Half,
    Packing,
    count_blocks,
    finish_block,
    matmul_blocked,
)
from .quantized_factors import add_float_products, add_int8_products, float_lanes, prepare
from .quantized_rows import QuantizedArray, Reach, steps
from .target import WIDE
from .tile import SCALE_STEP, Scales, Upcoming, pack_transposed

DOT_ROWS = 16
# A cache line, so that the rows of a matrix fall into different cache sets.
PADDING = 16
_SUMS_STRIDE = MAX_COLUMNS + PADDING
_NOT_IN_PAIRS = (Encoding.NF4, Encoding.Q4_K, Encoding.Q5_K, Encoding.Q6_K)


class Linear(NamedTuple):
    weight: QuantizedArray
    bias: Array | None

    @staticmethod
    def of(argument: Any) -> Linear:
        """Of the words of `projection_argument`, or of a Linear."""
        return Linear(QuantizedArray(*argument[0]), argument[1])

    def at(self, index: Reg) -> Linear:
        return Linear(self.weight.at(index), self.bias and self.bias.at(index))

    def for_all_rows(self) -> Linear:
        """With the bias as a matrix."""
        return Linear(self.weight, self.bias and Array(self.bias.first, [0]))


def quantized_dots(
    task: Task,
    sizes: list[Reg],
    out: Array,
    x: Array,
    projections: list[Any],
    epilogue: Formula,
    block_sizes: list[Reg],
    scratch: Array,
    rows_at_once: int,
    in_int8: bool,
) -> None:
    """Few rows at the speed of memory. `scratch` holds a block's prepared rows."""
    (rows, columns), (block_rows, block_columns) = sizes, block_sizes
    linears = [Linear.of(projection) for projection in projections]
    halves = [
        Half(weight.codes, [addend] if addend else [], stack_matrix(DOT_ROWS, _SUMS_STRIDE))
        for weight, addend in map(Linear.for_all_rows, linears)
    ]
    like = linears[0].weight
    padded = count_blocks(like.width, STEP) * STEP + PADDING
    left, left_top = float_matrix(scratch.row(task.worker).pointer, padded), Variable(-1)
    for row_block, column_block in task.indices(*map(count_blocks, sizes, block_sizes)):
        top, first = row_block * block_rows, column_block * block_columns
        height, count = smaller(block_rows, rows - top), smaller(block_columns, columns - first)
        with when(~left_top.value.equals(top)):
            for row in loop(0, height):
                prepare(left.row(row), x.row(top + row), like, in_int8)
            left_top.value = top
        for half in loop(0, len(halves)):
            weight = select_fields(half.equals(0), linears[0].weight, linears[-1].weight)
            sums = select_fields(half.equals(0), halves[0].sums, halves[-1].sums)
            _multiply_block(sums, left, height, weight, first, count, rows_at_once, in_int8)
        finish_block(halves, out, [], epilogue, top, height, first, count)


def _multiply_block(
    sums: Array,
    left: Array,
    height: Reg,
    weight: QuantizedArray,
    first: Reg,
    count: Reg,
    rows_at_once: int,
    in_int8: bool,
) -> None:
    """Several far-apart weight rows are read at once, as in `matmul_dot`, if registers allow."""
    streams = 4 if rows_at_once == 1 else 1 if in_int8 and rows_at_once > 2 else 2
    # An odd distance keeps the streams out of each other's cache sets and memory banks.
    apart = count_blocks(count, streams) | 1
    for step in loop(0, apart):
        chosen = [smaller(step + i * apart, count - 1) for i in range(streams)]
        rights = [weight.at(first + column) for column in chosen]
        for top in loop(0, height, rows_at_once):
            taken = [smaller(top + i, height - 1) for i in range(rows_at_once)]
            dots = _dots([left.row(row) for row in taken], rights, in_int8)
            for column, totals in zip(chosen, dots, strict=True):
                for row, total in zip(taken, totals, strict=True):
                    sums.row(row).set(column, lane_sum(total))


def _dots(lefts: list[Row], rights: list[QuantizedArray], in_int8: bool) -> list[list[Reg]]:
    """For each right row and each left one, a vector whose lanes add up to their product."""
    add_products = add_int8_products if in_int8 else add_float_products
    lanes = WORDS if in_int8 else float_lanes(rights[0])
    dots = [[Variable(constant(0, F32, lanes)) for _ in lefts] for _ in rights]
    scales: list[Operand] = [1.0] * len(rights)
    if rights[0].reach is Reach.ROW:  # Then the scale is applied once, at the end.
        scales = [right.scales.first.get(0) for right in rights if right.scales]
        rights = [right._replace(scales=None) for right in rights]
    for position, decoded in steps(rights, 0, rights[0].width):
        add_products(dots, lefts, position, rights[0], decoded)
    return [[dot.value * scale for dot in own] for own, scale in zip(dots, scales, strict=True)]


def quantized_tiles(
    task: Task,
    sizes: list[Reg],
    out: Array,
    x: Array,
    projections: list[Any],
    epilogue: Formula,
    block_sizes: list[Reg],
    scratch: Array,
) -> None:
    """Many rows: `matmul_blocked`, with panels that are decoded."""
    halves: list[Any] = [Linear.of(projection).for_all_rows() for projection in projections]
    (weight, bias), up = halves[0], halves[1] if halves[1:] else None
    (rows, columns), (height, count) = sizes, block_sizes
    extents, row_blocks = [rows, columns, weight.width], count_blocks(rows, height)
    holds = bfloat16 if all(_can_pair(half.weight) for half in halves) else float32
    packing = Packing(_decode_panel, _locate_codes, holds)
    for row_block, column_block in task.indices(row_blocks, count_blocks(columns, count)):
        item = column_block * row_blocks + row_block
        own = Task(item, item + 1, task.worker)
        operands = out, x, weight, bias, epilogue, count, height, scratch
        matmul_blocked(own, [], extents, *operands, True, up=up, packing=packing)


def _decode_panel(
    panel: Array,
    weight: QuantizedArray,
    first_row: Reg,
    row_count: Reg,
    start: Reg,
    depth: Reg,
    paired: bool,
) -> Scales | None:
    """As `pack_transposed`."""
    count = smaller(WIDE, row_count - first_row)
    decoded = stack_matrix(WIDE, LEFT_STRIDE)
    if paired:
        scales = _decode_pairs(decoded, weight, first_row, count, start, depth)
        pack_transposed(panel, decoded, integer(0), count, 0, count_blocks(depth, 2))
        return scales
    for i in loop(0, count):
        weight.at(first_row + i).decode(decoded.row(i), start, depth)
    pack_transposed(panel, decoded, integer(0), count, 0, depth)
    return None


def _locate_codes(weight: QuantizedArray, first_row: Reg, start: Reg, depth: int) -> Upcoming:
    values, nbytes = weight.format.block
    first = weight.codes.row(first_row).pointer + start // values * nbytes
    return Upcoming(first, weight.codes.strides[0], depth // values * nbytes)


def _can_pair(weight: QuantizedArray) -> bool:
    return pairs_with_bfloat16(weight.encoding, weight.reach, bool(weight.zero_points))


def pairs_with_bfloat16(encoding: Encoding, reach: Reach, has_zero_points: bool) -> bool:
    """Whether each value is a bfloat16 number times a scale that half a step shares."""
    return encoding not in _NOT_IN_PAIRS and reach is not Reach.ANY and not has_zero_points


def _decode_pairs(
    target: Array, weight: QuantizedArray, first_row: Reg, count: Reg, start: Reg, depth: Reg
) -> Scales:
    """The numbers of these rows, whose scales are left for the sums of products."""
    scales = stack_matrix(DEPTH_BLOCK // SCALE_STEP, WIDE)
    for i in loop(0, count):
        row = weight.at(first_row + i)
        for position, (step,) in steps([row], start, start + depth):
            terms = list(row.terms(step, in_order=True))
            for half, own in enumerate((terms[:4], terms[4:])):
                k = (position - start) // 2 + half * SCALE_STEP
                halves = [each.numbers.bits_as(I32).regrouped(I16) for each in own]
                store(target.row(i).address(k), pick(halves, range(1, STEP, 2)))
                scales.row(k // SCALE_STEP).set(i, own[0].scale.lane(0))
        with when(depth % 2 > 0):  # The last pair's other code belongs to no value.
            store(target.row(i).pointer + depth * 2, constant(0, I16))
    if weight.reach is Reach.ROW:
        return Scales(scales, DEPTH_BLOCK)
    has_long_runs = weight.scales and weight.reach is Reach.STEPS
    return Scales(scales, weight.values_per_scale // 2 if has_long_runs else SCALE_STEP)
