"""Lowerings in which a team of threads shares a row. See `team.cuh`."""

from __future__ import annotations

from typing import NamedTuple

from ..._core.arguments import Access, Argument, Constant, Extents
from ..._core.dtype import compute_type, int64
from ..._core.layout import ceil_div, next_power_of_two, round_up
from ..._core.primitives import ArgMax, RmsNorm, Softmax
from ..._core.value import Value
from ..rows import Rows
from .launch import access, launch, pack_length
from .runtime import runtime_of

_MAX_TEAM = 512
# Half of the registers that a thread of the largest team may use.
_HELD_BYTES = 256
_MIN_PART_WIDTH = 16384


class _Teams(NamedTuple):
    """`size` threads share a row and hold `chunks` packs of it each."""

    size: int
    chunks: int
    threads: int
    blocks: int


def _teams(rows: int, packs: int, max_chunks: int) -> _Teams:
    packs = next_power_of_two(packs)  # Keeps the kernels few, however many widths there are.
    chunks = min(max(packs // 32, 1), 4, max_chunks)
    size = min(max(packs // chunks, 8), _MAX_TEAM)
    chunks = min(max(packs // size, 1), max_chunks)
    threads = size if size > 32 else 128
    return _Teams(size, chunks, threads, ceil_div(rows * size, threads))


def lower_softmax(work: Softmax) -> None:
    rows = Rows(work)
    _launch_norm("softmax", rows, [rows(work.out), rows(work.x)], held_per_element=4)


def lower_rms_norm(work: RmsNorm) -> None:
    rows = Rows([*work, *work.addends])
    optional, terms = (
        (work.total, work.weight, work.bias, work.post_residual),
        (work.x, *work.addends),
    )
    arguments: list[Argument] = [rows(x) for x in (work.out, *optional)]
    arguments += [work.eps, *map(rows, terms), Constant(work.epilogue)]
    _launch_norm("rms_norm", rows, arguments, max(sum(x.dtype.itemsize for x in terms), 4))


def _launch_norm(name: str, rows: Rows, arguments: list[Argument], held_per_element: int) -> None:
    arrays = [argument for argument in arguments if isinstance(argument, Value)]
    length = pack_length(*arrays)
    # Loading element by element takes many more registers.
    is_whole = all(access(array, length) is Access.WHOLE for array in arrays)
    fitting = _HELD_BYTES // (length * next_power_of_two(held_per_element))
    teams = _teams(rows.count, ceil_div(rows.width, length), min(fitting, 8 if is_whole else 2))
    overflows = teams.size * teams.chunks * length < rows.width
    constants = map(Constant, (length, teams.size, teams.chunks, overflows))
    launch(
        arrays[0].program,
        "norm.cu",
        name,
        [*constants, rows.extents, rows.width, *arguments],
        blocks=teams.blocks,
        threads=teams.threads,
        length=length,
    )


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
    teams = _teams(rows.count * parts, part_width // length, max_chunks=4)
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
