"""How many threads share a row. See `team.cuh`."""

from __future__ import annotations

from typing import NamedTuple

from ..._core.layout import ceil_div, next_power_of_two

_MAX_TEAM = 512


class Teams(NamedTuple):
    """`size` threads share a row and hold `chunks` packs of it each."""

    size: int
    chunks: int
    threads: int
    blocks: int


def teams_for(rows: int, packs: int, max_chunks: int) -> Teams:
    packs = next_power_of_two(packs)  # Keeps the kernels few, however many widths there are.
    chunks = min(max(packs // 32, 1), 4, max_chunks)
    size = min(max(packs // chunks, 8), _MAX_TEAM)
    chunks = min(max(packs // size, 1), max_chunks)
    threads = size if size > 32 else 128
    return Teams(size, chunks, threads, ceil_div(rows * size, threads))
