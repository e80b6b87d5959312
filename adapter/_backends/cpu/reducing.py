"""Lowerings for the primitives that combine elements along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.arguments import Argument
from ..._core.reducing import ArgMax
from ..._kernels.cpu import argmax
from ..rows import Rows
from .launch import launch


def lower_argmax(work: ArgMax) -> None:
    rows = Rows([work.x, work.out])
    arguments: list[Argument] = [rows.extents, rows.width, rows(work.out), rows(work.x)]
    launch(work.out.program, argmax.argmax, arguments, items=rows.count, work=work.x.numel)


LOWERINGS: dict[type, Callable[[Any], None]] = {ArgMax: lower_argmax}
