"""Lowerings for the primitives that combine elements along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.arguments import Argument, Constant, Extents
from ..._core.dtype import compute_type, int64
from ..._core.layout import ceil_div, round_up
from ..._core.reducing import ArgMax
from ..rows import Rows
from .launch import launch, pack_length
from .runtime import runtime_of
from .teams import teams_for

_MIN_PART_WIDTH = 16384


def lower_argmax(work: ArgMax) -> None:
    rows = Rows([work.x, work.out])
    program, x, out, sizes = work.out.program, rows(work.x), rows(work.out), rows.extents.sizes
    length, compute = pack_length(x), Constant(compute_type(x.dtype))
    # A few long rows are cut into parts, so that every multiprocessor has work.
    wanted = 4 * runtime_of(x).gpu.multiprocessors // rows.count
    parts = max(min(wanted, rows.width // _MIN_PART_WIDTH), 1)
    part_width = round_up(ceil_div(rows.width, parts), length)
    parts = ceil_div(rows.width, part_width)
    found = out if parts == 1 else program.empty((*sizes, parts), int64)
    per_part, repeated = found.unsqueeze(-1), x.unsqueeze(-2).broadcast((*sizes, parts, rows.width))
    teams = teams_for(rows.count * parts, part_width // length, max_chunks=4)
    launch(
        program,
        "argmax.cu",
        "argmax",
        [
            *(Constant(length), Constant(teams.size), compute),
            *(Extents((*sizes, parts)), rows.width, part_width, per_part, repeated),
        ],
        blocks=teams.blocks,
        threads=teams.threads,
        length=length,
        unaligned=[per_part],
    )
    if parts > 1:
        arguments: list[Argument] = [compute, rows.extents, parts, out, x, found]
        launch(program, "argmax.cu", "argmax_join", arguments, blocks=rows.count, threads=128)


LOWERINGS: dict[type, Callable[[Any], None]] = {ArgMax: lower_argmax}
