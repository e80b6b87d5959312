"""Gradients of the rotary embeddings. That of x is the incoming one, turned back."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ..._core.dtype import float32, float64, int64
from ..._core.formula import IDENTITY, Formula, at_least, at_most, where
from ..._core.primitives import Gather, Position
from ..._core.rotary import Angles, Rotary, Tables
from ..._core.value import Value
from .. import _rotary
from .._binning import bucketize
from .._elementwise import A, B
from .._indexing import index_select
from .._raw_views import clear
from .._scattering import scatter_add
from .call import Call, Inputs, Rule


def _rule(forward: Callable[..., Value], call: Call, x: Value, **arguments: Any) -> None:
    (incoming,) = call.incoming
    cos, sin, factors = (arguments.get(name) for name in ("cos", "sin", "freq_factors"))
    if not x.numel:
        for unused in filter(None, map(call.memory, (x, cos, sin, factors))):
            clear(unused)
        return
    # The gradient of the factors is summed from x's, which therefore stays unrounded.
    d_x = forward(incoming.copy(float32) if call.wants(factors) else incoming, **arguments)
    work = call.take_back(Rotary)
    if call.wants(x, factors):
        call.program.emit(work._replace(turn=_reversed(work.turn)))
        call.give(x, d_x)
    if not call.wants(cos, sin, factors):
        return
    is_packed = forward is _rotary.rotary_embedding_varlen
    pairs = _Pairs(work, x.swap(0, 1) if is_packed else x)
    if factors and (out := call.memory(factors)):
        pairs.differentiate_factors(out, factors)
    elif cos and sin:
        pairs.differentiate_tables(call, cos, sin, arguments["position_ids"])


def _reversed(turn: Tables | Angles) -> Tables | Angles:
    if isinstance(turn, Angles):
        return turn._replace(frequencies=_negated(turn.frequencies))
    cos, sin, lookup = turn
    if lookup:
        # The tables may be long, so only the rows in use are negated. Dead tokens name any row.
        shape = (*_distinct(lookup.indices).shape[:-1], cos.shape[-1])
        indices = _distinct(lookup.indices).broadcast(shape)
        lookup = lookup._replace(indices=indices, is_lenient=True)
        cos, sin = (cos.program.empty(shape, cos.dtype) for _ in range(2))
        for rows, table in ((cos, turn.cos), (sin, turn.sin)):
            rows.program.emit(Gather(rows, table.restride(shape, table.strides), lookup))
    return Tables(cos.broadcast(turn.cos.shape), _negated(sin).broadcast(turn.sin.shape), None)


def _distinct(x: Value) -> Value:
    """x with length 1 along the axes, other than its last, on which it repeats."""
    sizes = [size if stride else 1 for size, stride in zip(x.shape[:-1], x.strides, strict=False)]
    return x.restride((*sizes, x.shape[-1]), x.strides)


def _negated(x: Value) -> Value:
    source = _distinct(x)
    out = x.program.empty(source.shape, x.dtype)
    x.program.map(out, -A, source, compute=float64 if x.dtype is float64 else float32)
    return out.broadcast(x.shape)


class _Pairs:
    """Sums over the pairs of features that `work` has turned. x lies as `work.x` does."""

    def __init__(self, work: Rotary, x: Value) -> None:
        self._work, self._x, self._program = work, x, x.program
        self._read = read = Inputs((*x.shape[:-1], work.pairs), float64)
        tokens = self._program.empty((x.shape[-2],), int64)
        self._program.map(tokens, IDENTITY, Position(), compute=int64)
        # Each token's place in its sequence, which sequence that is, and whether the token is live.
        self._place, self._sequence = read(tokens.unsqueeze(1)), None
        self._is_live: Formula | None = None
        if work.sequences:
            boundaries, lengths = work.sequences
            inner = boundaries.narrow(0, 1, work.sequences.number - 1)
            self._sequence = bucketize(tokens, inner, right=True)
            self._place -= read(index_select(boundaries, 0, self._sequence).unsqueeze(1))
            if lengths:
                length = index_select(lengths, 0, self._sequence).unsqueeze(1)
                self._is_live = self._place < read(length)

    def differentiate_factors(self, out: Value, factors: Value) -> None:
        read, turn = self._read, self._work.turn
        assert isinstance(turn, Angles)
        (a, b), (d_a, d_b) = self._halves(self._x), self._halves(self._work.out)
        frequencies = turn.frequencies
        if self._sequence:
            frequencies = index_select(frequencies, 0, self._sequence)
        position = read(turn.positions) if turn.positions else self._place
        angle = math.tau * position * read(frequencies)
        read.sum((out, self._if_live((d_a * b - d_b * a) * angle / read(factors))))

    def differentiate_tables(
        self, call: Call, cos: Value, sin: Value, position_ids: Value | None
    ) -> None:
        (a, b), (d_a, d_b) = self._halves(self._x), self._halves(self._work.x)
        shape = (*position_ids.shape, cos.shape[-1]) if position_ids else cos.shape
        batch_apart = (*shape[:-2], *[1] * (self._x.ndim - len(shape)), *shape[-2:])
        for table, term in ((cos, d_a * a + d_b * b), (sin, d_b * a - d_a * b)):
            if call.wants(table):
                rows = self._program.empty(shape, float32)
                self._read.sum((rows.reshape(batch_apart), self._if_live(term)))
                call.give(table, _gathered_by(position_ids, rows, table) if position_ids else rows)

    def _halves(self, x: Value) -> tuple[Formula, Formula]:
        pairs = self._work.pairs
        second, step = (1, 2) if self._work.interleaved else (pairs, 1)
        a, b = (self._read(x.narrow(-1, start, pairs, step)) for start in (0, second))
        return a, b

    def _if_live(self, term: Formula) -> Formula:
        return where(self._is_live, term, 0) if self._is_live else term


def _gathered_by(position_ids: Value, rows: Value, table: Value) -> Value:
    """For each row of the table, the sum of the tokens' `rows` that were read from it."""
    program, flat = rows.program, (position_ids.numel, rows.shape[-1])
    # A dead token's position may lie outside the table. Its row is zero, so it may go anywhere.
    index = program.empty(position_ids.shape, int64)
    program.map(index, at_most(at_least(A, 0), B), position_ids, table.shape[0] - 1, compute=int64)
    index = index.reshape((flat[0], 1)).broadcast(flat)
    zeros = clear(program.empty(table.shape, float32))
    return scatter_add(zeros, 0, index, rows.reshape(flat), deterministic=True)


RULES: dict[str, Rule] = {
    forward.__name__: functools.partial(_rule, forward)
    for forward in (
        _rotary.rotary_embedding,
        _rotary.rotary_embedding_varlen,
        _rotary.mrope_rotary_embedding,
        _rotary.mrope_rotary_embedding_varlen,
    )
}
