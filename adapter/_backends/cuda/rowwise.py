"""Lowerings for the primitives that work a row at a time."""

from __future__ import annotations

from typing import NamedTuple

from ..._core.arguments import Argument, Constant
from ..._core.dtype import compute_type, int32
from ..._core.layout import ceil_div, next_power_of_two
from ..._core.primitives import ArgMax, Gather, Map, Position, RmsNorm, Rotary, Scatter, Softmax
from ..._core.value import Value
from ..rows import Elements, Rows, distinct_indices
from .launch import PACK_BYTES, index_rule, launch, pack_length

_THREADS = 256
_ROTARY_HEADS = 4


def lower_map(work: Map) -> None:
    rows = Elements([work.out, *work.inputs])
    length = pack_length(work.out, *work.inputs)
    launch(
        work.out.program,
        "elementwise.cu",
        "map_elements",
        [
            *map(Constant, (length, work.formula, work.compute)),
            rows.extents,
            rows.width,
            rows(work.out),
            *(None if isinstance(x, Position) else rows(x) for x in work.inputs),
        ],
        blocks=_piece_blocks(rows, length),
        threads=_THREADS,
    )


def lower_gather(work: Gather) -> None:
    out, source, lookup = work
    rows = Elements([out, source], per_row=lookup.indices)
    length = pack_length(out, source)
    launch(
        out.program,
        "elementwise.cu",
        "gather",
        [
            *map(Constant, (length, compute_type(source.dtype))),
            *(rows.extents, rows.width, rows(out), rows(source), rows(lookup.indices)),
            index_rule(lookup),
        ],
        blocks=_piece_blocks(rows, length),
        threads=_THREADS,
        unaligned=[rows(lookup.indices), *_split_by(lookup.stride, rows(source))],
        checks_indices=True,
    )


def lower_scatter(work: Scatter) -> None:
    out, source, lookup = work
    program, rule = out.program, index_rule(lookup)
    distinct = distinct_indices(lookup)
    count = distinct.numel
    listed = distinct.reshape((1, count))
    verdict = None
    if count > _THREADS:
        verdict = program.empty((1,), int32)
        arguments = [verdict, listed, count, rule]
        launch(
            program, "elementwise.cu", "check_indices", arguments,
            blocks=1, threads=1024, unaligned=[listed], checks_indices=True,
        )  # fmt: skip
    rows = Elements([source, out], per_row=lookup.indices)
    length = pack_length(source)
    launch(
        program,
        "elementwise.cu",
        "scatter",
        [
            Constant(length),
            *(rows.extents, rows.width, rows(out), rows(source), rows(lookup.indices), rule),
            *(verdict, listed, count),
        ],
        blocks=_piece_blocks(rows, length),
        threads=_THREADS,
        unaligned=[listed, rows(lookup.indices), *_split_by(lookup.stride, rows(out))],
        checks_indices=True,
    )


def lower_argmax(work: ArgMax) -> None:
    rows = Rows([work.x, work.out])
    length = pack_length(work.x)
    teams = _Teams.for_rows(rows, length, is_aligned=True)
    launch(
        work.out.program,
        "argmax.cu",
        "argmax",
        [
            *map(Constant, (length, teams.size, compute_type(work.x.dtype))),
            *(rows.extents, rows.width, rows(work.out), rows(work.x)),
        ],
        blocks=teams.blocks,
        threads=teams.threads,
        unaligned=[rows(work.out)],
    )


def lower_softmax(work: Softmax) -> None:
    rows = Rows(work)
    _launch_norm("softmax", rows, [rows(work.out), rows(work.x)])


def lower_rms_norm(work: RmsNorm) -> None:
    rows = Rows([*work, *work.addends])
    optional = (work.total, work.weight, work.bias, work.post_residual)
    arguments = [work.out, *optional, work.eps, work.x, *work.addends]
    _launch_norm("rms_norm", rows, [*map(rows, arguments), Constant(work.epilogue)])


def _launch_norm(name: str, rows: Rows, arguments: list[Argument]) -> None:
    arrays = [argument for argument in arguments if isinstance(argument, Value)]
    length = pack_length(*arrays)
    teams = _Teams.for_rows(rows, length, all(map(_is_aligned, arrays)))
    overflows = teams.size * teams.chunks * length < rows.width
    constants = map(Constant, (length, teams.size, teams.chunks, overflows))
    launch(
        arrays[0].program,
        "norm.cu",
        name,
        [*constants, rows.extents, rows.width, *arguments],
        blocks=teams.blocks,
        threads=teams.threads,
    )


def lower_rotary(work: Rotary) -> None:
    indices = work.positions and work.positions.indices
    angles = list(filter(None, (work.cos, work.sin, indices)))
    # The longest axis along which the angles repeat is taken as the heads.
    outer = range(work.x.ndim - 1)
    shared = [axis for axis in outer if not any(angle.strides[axis] for angle in angles)]
    axis = max(shared, key=work.x.shape.__getitem__, default=None)

    def with_heads(operand: Value) -> Value:
        if axis is None:
            return operand.unsqueeze(-2)
        return operand.permute([*(other for other in outer if other != axis), axis, len(outer)])

    operands = [with_heads(operand) for operand in (work.out, work.x, *angles)]
    rows = Rows(operands, inner=2)
    out, x, cos, sin, *positions = map(rows, operands)
    heads, width, pairs, length = x.shape[-2], rows.width, cos.shape[-1], pack_length(x, cos)
    unaligned = [*positions, *([out, x] if pairs % length else [])]
    if work.positions:
        unaligned += _split_by(work.positions.stride, cos, sin)
    is_fast = heads > 1 and pairs % length == 0 and _is_aligned(x) and _is_aligned(out)
    at_once = _ROTARY_HEADS if is_fast else 1
    pieces = ceil_div(pairs, length) + ceil_div(width - 2 * pairs, length)
    launch(
        out.program,
        "rotary.cu",
        "rotary",
        [
            *map(Constant, (length, at_once, work.interleaved)),
            *(rows.extents, heads, width, pairs, out, x, cos, sin),
            positions[0] if positions else None,
            index_rule(work.positions),
        ],
        blocks=ceil_div(rows.count * pieces * ceil_div(heads, at_once), _THREADS),
        threads=_THREADS,
        unaligned=unaligned,
        checks_indices=bool(positions),
    )


class _Teams(NamedTuple):
    """`size` threads share a row and hold `chunks` packs of it each."""

    size: int
    chunks: int
    threads: int
    blocks: int

    @staticmethod
    def for_rows(rows: Rows, length: int, is_aligned: bool) -> _Teams:
        # Powers of two keep the kernels few, however many widths there are. Unaligned loads take a
        # register for each element, so those kernels hold less.
        packs = next_power_of_two(ceil_div(rows.width, length))
        chunks = 1 if packs <= 32 else min(packs // 32, 4 if is_aligned else 2)
        size = min(max(packs // chunks, 8), 512)
        if is_aligned and packs > size * chunks:
            chunks = 8
        threads = size if size > 32 else 128
        return _Teams(size, chunks, threads, ceil_div(rows.count * size, threads))


def _piece_blocks(rows: Rows, length: int) -> int:
    return ceil_div(rows.count * ceil_div(rows.width, length), _THREADS)


def _is_aligned(array: Value) -> bool:
    return array.has_dense_rows and array.row_alignment >= PACK_BYTES


def _split_by(stride: int, *arrays: Value) -> list[Value]:
    """The arrays whose rows lose their alignment when moved by multiples of `stride`."""
    return [array for array in arrays if stride * array.dtype.itemsize % PACK_BYTES]
