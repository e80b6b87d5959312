"""Lowerings in which each thread works alone, on one piece of a row."""

from __future__ import annotations

from ..._core.arguments import Access, Constant
from ..._core.dtype import compute_type, int32
from ..._core.layout import ceil_div, round_up
from ..._core.primitives import FusedMap, Gather, Map, Position, Rotary, Scatter
from ..._core.value import Value
from ..rows import Elements, Rows, distinct_indices
from .launch import PACK_BYTES, access, index_rule, launch, pack_length

_THREADS = 256
_ROTARY_HEADS = 4
_ROTARY_RUN = 32  # Tokens; rotary.cu has the same number.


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
        length=length,
        threads=_THREADS,
    )


def lower_fused_map(work: FusedMap) -> None:
    rows = Elements([work.out, *work.inputs])
    length = pack_length(work.out, *work.inputs)
    launch(
        work.out.program,
        "elementwise.cu",
        "map_chain",
        [
            *map(Constant, (length, work.chain)),
            *(rows.extents, rows.width, rows(work.out)),
            *map(rows, work.inputs),
        ],
        blocks=_piece_blocks(rows, length),
        length=length,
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
        length=length,
        threads=_THREADS,
        unaligned=[rows(lookup.indices), *_split_by(lookup.stride, rows(source))],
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
        launch(
            program,
            "elementwise.cu",
            "check_indices",
            [verdict, listed, count, rule],
            blocks=1,
            threads=1024,
        )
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
        length=length,
        threads=_THREADS,
        unaligned=[listed, rows(lookup.indices), *_split_by(lookup.stride, rows(out))],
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
    is_whole = all(a not in unaligned and access(a, length) is Access.WHOLE for a in (x, out))
    at_once = _ROTARY_HEADS if is_whole and heads > 1 else 1
    tokens = round_up(rows.count, min(rows.count, _ROTARY_RUN))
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
        blocks=ceil_div(tokens * pieces * ceil_div(heads, at_once), _THREADS),
        length=length,
        threads=_THREADS,
        resident_blocks=2,
        unaligned=unaligned,
    )


def _piece_blocks(rows: Rows, length: int) -> int:
    return ceil_div(rows.count * ceil_div(rows.width, length), _THREADS)


def _split_by(stride: int, *arrays: Value) -> list[Value]:
    """The arrays whose rows lose their alignment when moved by multiples of `stride`."""
    return [array for array in arrays if stride * array.dtype.itemsize % PACK_BYTES]
