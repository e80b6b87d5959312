"""Lowerings for mixtures of experts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.arguments import Argument, Constant
from ..._core.dtype import DType, bfloat16, float32, int64
from ..._core.experts import ChooseExperts, Experts, Scoring
from ..._core.formula import IDENTITY
from ..._core.layout import round_up
from ..._core.primitives import Lookup
from ..._core.program import Program
from ..._core.quantized import Projection
from ..._core.value import Value
from ..._kernels.cpu import choose_experts as choosing
from ..._kernels.cpu import experts as kernels
from ..._kernels.cpu.target import WIDE
from .grouped_products import Groups
from .launch import check_indices, launch, scratch_for, thread_count


def lower_choose_experts(work: ChooseExperts) -> None:
    program, (tokens, experts), top_k = work.out.program, work.logits.shape, work.out.shape[1]
    cost = 4 * tokens * experts * (top_k + 4)
    workers = min(thread_count(cost), tokens)
    scratch = scratch_for(program, workers, choosing.SCRATCH_FLOATS * experts + WIDE)
    tensors: list[Argument] = [work.out, work.weights, work.logits]
    common: list[Argument] = [scratch, work.renormalize, work.scale]
    kernel: Callable[..., None] = choosing.choose_by_sparse_mixer
    arguments: list[Argument] = [[experts, top_k], *tensors, *common, work.sparse_mixer_eps]
    if work.scoring is not Scoring.SPARSE_MIXER:
        kernel = choosing.choose_experts
        arguments = [[experts, top_k, work.groups, work.kept_groups], *tensors, work.choice_bias]
        arguments += [work.given_weights, *common, Constant(work.scoring is Scoring.SOFTMAX)]
    launch(program, kernel, arguments, items=tokens, work=cost, max_threads=workers)


def lower_experts(work: Experts) -> None:
    program, (tokens, top_k) = work.out.program, work.ids.shape
    experts, hidden, width = work.down.weight.shape
    choices = tokens * top_k
    if not work.ids_are_valid:
        check_indices(Lookup(work.ids, experts, 0, low=-1))

    groups = Groups(work)
    places, counters = program.empty((tokens, top_k), int64), program.empty((experts,), int64)
    arguments: list[Argument] = [[tokens, top_k, experts], places, work.ids, counters]
    arguments += [[runs.table for runs in groups.runs], [[*runs[1:]] for runs in groups.runs]]
    launch(program, kernels.sort_choices, arguments, items=1, work=8 * (choices + experts))

    # One matrix holds the experts' inputs and then their results, unless tiles can pair the inputs.
    inputs = rows = _matrix(program, choices, hidden)
    if groups.wants_pairs:
        inputs = _matrix(program, choices, hidden, bfloat16)
    before, after = (work.weights, None) if work.weighs_input else (None, work.weights)
    arguments = [[top_k, hidden], inputs, work.x, places, before]
    launch(program, kernels.spread_tokens, arguments, items=tokens, work=rows.numel)

    inner = _matrix(program, choices, width)
    if joined := work.up and _joined_columns(work.first, work.up):
        both = _matrix(program, choices, 2 * width)
        groups.multiply(both, inputs, [joined], IDENTITY)
        halves = (both.narrow(1, start, width, 2) for start in (0, 1))
        program.map(inner, work.activation, *halves, compute=float32)
    else:
        groups.multiply(inner, inputs, [*filter(None, (work.first, work.up))], work.activation)
    groups.multiply(rows, inner, [work.down], IDENTITY)

    arguments = [[top_k, hidden], work.out, rows, places, after, work.shared]
    launch(program, kernels.combine_experts, arguments, items=tokens, work=rows.numel)


def _matrix(program: Program, rows: int, width: int, dtype: DType = float32) -> Value:
    """Rows are a cache line longer than they need be, so that they fall into different sets."""
    line = 64 // dtype.itemsize
    return program.empty((rows, round_up(width, line) + line), dtype).narrow(1, 0, width)


def _joined_columns(gate: Projection, up: Projection) -> Projection | None:
    """The two as one, if their elements alternate in memory: neither alone loads as vectors."""
    even, odd = gate.weight, up.weight
    if not (isinstance(even, Value) and isinstance(odd, Value)) or even.buffer is not odd.buffer:
        return None
    if even.strides[1] != 2 or odd.offset - even.offset != even.dtype.itemsize:
        return None

    def whole(half: Value) -> Value:
        (experts, rows, *rest), strides = half.shape, list(half.strides)
        strides[1] //= 2
        return half.restride((experts, 2 * rows, *rest), tuple(strides))

    return Projection(whole(even), gate.bias and whole(gate.bias))


LOWERINGS: dict[type, Callable[[Any], None]] = {
    ChooseExperts: lower_choose_experts,
    Experts: lower_experts,
}
