"""Block-sparse contractions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ...._core.blocks import BlockContract
from ...._core.cutensor_options import CutensorOptions, options_in
from ...._core.errors import Refused
from ...._core.value import Number, Value
from ..queue import CudaQueue
from . import library
from .launching import exact_compute, kernel_name, plan_for, require_library, workspace_of
from .plans import SPARSE_CONTRACTION, Operand, Operation, Plan, Sparse

_MAX_MODES = 32


def lower_block_contract(work: BlockContract) -> None:
    out, a, b, blocks, alpha, addend = work
    require_library(out)
    if out.dtype.itemsize == 2:
        raise Refused(f"it takes no {out.dtype} blocks")
    if not all(each.pattern.coordinates for each in blocks):
        raise Refused("an operand has no blocks")
    if not all(0 < len(each.labels) <= _MAX_MODES for each in blocks):
        raise Refused(f"it takes block-sparse tensors of 1 to {_MAX_MODES} axes")
    blocks_by_operand = (*blocks, blocks[-1])
    # With its axes reversed, a row-major block has the library's own layout.
    operands = [
        Operand(
            Sparse(
                out.dtype, pattern.sections[::-1], tuple([x[::-1] for x in pattern.coordinates])
            ),
            tuple(map(ord, labels[::-1])),
        )
        for pattern, labels in blocks_by_operand
    ]
    operation = Operation(SPARSE_CONTRACTION, operands, (), exact_compute(out.dtype))
    asked = options_in(out.program.preferences.vendor)
    options = CutensorOptions(reproducible=asked.reproducible)
    scalars = [alpha, addend.scale] if addend and addend.scale else [alpha]
    plan = plan_for(out, operation, options, scalars)
    offsets = [
        [start * out.dtype.itemsize for start in pattern.starts.values()]
        for pattern, _ in blocks_by_operand
    ]
    run = functools.partial(_run, plan, offsets, len(scalars), 1.0 if addend else 0.0)
    passed: list[Value | Number] = [
        *scalars,
        a,
        b,
        addend.x if addend else out,
        out,
        *workspace_of(plan, out),
    ]
    out.program.launch(run, passed, library.NAME, kernel_name(operation, options))


def _run(
    plan: Plan,
    offsets: Sequence[Sequence[int]],
    count: int,
    beta: float,
    queue: CudaQueue,
    *passed: Any,
) -> None:
    vectors = zip(passed[count:], offsets, strict=False)
    pointers = [[address + offset for offset in own] for address, own in vectors]
    plan.run(queue, (*passed[:count], beta)[:2], [*pointers, *passed[count + len(offsets) :]])
