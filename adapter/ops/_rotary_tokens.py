"""The tokens of a rotary embedding: their checks, and the turn that each one gets."""

from __future__ import annotations

from .._core.dtype import MODEL_FLOATS
from .._core.rotary import Angles, Rotary, Sequences, Tables
from .._core.value import Value
from ._checks import INDEX_DTYPES, check_dtype, check_parameter_dtype, check_rank, check_same_dtype
from ._indexing import lookup_along
from ._options import Ints, as_choice, as_int, as_ints
from ._rotary_angles import Frequencies, adjusted, axis_of_each_pair, frequencies_of, magnitude_of

_IS_INTERLEAVED = {"neox": False, "half": False, "interleaved": True, "gptj": True}


class Tokens:
    """x, whose tokens lie along `axis`. The primitive gets them along axis -2."""

    def __init__(self, x: Value, axis: int, sequences: Sequences | None = None) -> None:
        self._x, self._axis, self._sequences = x, axis, sequences

    def rotate(self, mode: str | None, turn: Tables | Angles) -> Value:
        x = self._x
        mode = "neox" if mode is None else as_choice("mode", mode, _IS_INTERLEAVED)
        out = x.program.result(x.shape, x.dtype)
        target, source = out.swap(self._axis, -2), x.swap(self._axis, -2)
        pairs = (turn.cos if isinstance(turn, Tables) else turn.frequencies).shape[-1]
        x.program.emit(Rotary(target, source, pairs, _IS_INTERLEAVED[mode], turn, self._sequences))
        return out

    def turn(
        self,
        position_ids: Value | None,
        cos: Value | None,
        sin: Value | None,
        rotary_dim: int | None,
        options: Frequencies,
        factors: Value | None,
    ) -> Tables | Angles:
        x, positions = self._x, None
        if position_ids:
            check_dtype(position_ids, INDEX_DTYPES)
            positions = self._spread(position_ids.unsqueeze(-1), position_ids)
        if cos is None and sin is None:
            frequencies = frequencies_of(x.program, _pair_count(x, rotary_dim), options)
            counted = position_ids or x.shape[self._axis]
            frequencies = adjusted(frequencies, options, factors, counted, self._sequences)
            return Angles(frequencies, magnitude_of(options), positions)
        if cos is None or sin is None:
            raise ValueError(f"cos and sin come together; got only {'sin' if sin else 'cos'}")
        if positions:
            check_rank(cos, "[positions, R/2] when position_ids are given", 2)
        _check_tables(x, cos, sin, rotary_dim)
        given = [name for name, value in options._asdict().items() if value is not None]
        if given or factors:
            raise ValueError(f"cos and sin exclude {given[0] if given else 'freq_factors'}")
        if positions is None:
            return Tables(self._spread(cos, cos), self._spread(sin, sin), None)
        if sin.strides[0] != cos.strides[0]:
            cos, sin = cos.copy(), sin.copy()
        lookup, shape = lookup_along(cos, 0, positions), (*positions.shape[:-1], cos.shape[-1])
        return Tables(cos.select(0, 0).broadcast(shape), sin.select(0, 0).broadcast(shape), lookup)

    def turn_by_axes(
        self,
        position_ids: Value,
        sections: Ints,
        interleaved: bool | None,
        rotary_dim: int | None,
        options: Frequencies,
    ) -> Angles:
        program, pairs = self._x.program, _pair_count(self._x, rotary_dim)
        sections = as_ints("mrope_sections", sections)
        if min(sections, default=-1) < 0 or sum(sections) != pairs:
            raise ValueError(
                f"mrope_sections must be counts that sum to the {pairs} pairs; got {sections}"
            )
        check_dtype(position_ids, INDEX_DTYPES)
        if position_ids.shape[0] != len(sections):
            raise ValueError(
                f"position_ids has shape {position_ids.shape}, "
                f"but mrope_sections has {len(sections)} axes"
            )
        if interleaved not in (None, False, True):
            raise TypeError(f"interleaved_sections must be True or False; got {interleaved!r}")
        if options.scaling is not None:
            as_choice("scaling", options.scaling, ("none", "linear"))
        by_token = position_ids.permute([*range(1, position_ids.ndim), 0])
        return Angles(
            frequencies_of(program, pairs, options),
            1.0,
            self._spread(by_token, position_ids),
            axis_of_each_pair(program, sections, bool(interleaved)),
        )

    def _spread(self, rows: Value, given: Value) -> Value:
        """Broadcast `[S, width]` or `[B, S, width]` over x's other axes."""
        shape, batched = self._x.swap(self._axis, -2).shape, rows.ndim == 3
        if rows.shape[-2] != shape[-2] or (
            batched and (len(shape) < 3 or rows.shape[0] not in (1, shape[0]))
        ):
            raise ValueError(
                f"{given.name} has shape {given.shape}, which does not match the tokens of x, "
                f"of shape {self._x.shape}"
            )
        while batched and rows.ndim < len(shape):
            rows = rows.unsqueeze(1)
        return rows.broadcast((*shape[:-1], rows.shape[-1]))


def check_dense(x: Value) -> None:
    check_dtype(x, MODEL_FLOATS)
    if x.ndim < 2:
        raise ValueError(f"x must have shape [..., S, D]; got {x.shape}")


def check_packed(x: Value) -> None:
    check_dtype(x, MODEL_FLOATS)
    check_rank(x, "[T, heads, D]", 3)


def sequences_of(x: Value, boundaries: Value, lengths: Value | None) -> Sequences:
    check_dtype(boundaries, INDEX_DTYPES)
    if boundaries.ndim != 1 or boundaries.numel < (2 if x.shape[0] else 1):
        raise ValueError(
            f"cu_seqlens must have shape [B + 1], and rise from 0 to {x.shape[0]}; "
            f"got shape {boundaries.shape}"
        )
    sequences = Sequences(boundaries, lengths)
    if lengths:
        check_dtype(lengths, INDEX_DTYPES)
        if lengths.shape != (sequences.number,):
            raise ValueError(f"seqlens must have shape {(sequences.number,)}; got {lengths.shape}")
    return sequences


def _pair_count(x: Value, rotary_dim: int | None) -> int:
    rotated = x.shape[-1] if rotary_dim is None else as_int("rotary_dim", rotary_dim)
    if rotated % 2 or not 0 <= rotated <= x.shape[-1]:
        raise ValueError(
            f"rotary_dim must be even and at most x's last axis, {x.shape[-1]}; got {rotated}"
        )
    return rotated // 2


def _check_tables(x: Value, cos: Value, sin: Value, rotary_dim: int | None) -> None:
    check_parameter_dtype(x, cos)
    check_same_dtype(cos, sin)
    if sin.shape != cos.shape:
        raise ValueError(f"sin has shape {sin.shape}, but cos has shape {cos.shape}")
    rotated = x.shape[-1] if rotary_dim is None else 2 * _pair_count(x, rotary_dim)
    if 2 * cos.shape[-1] > rotated or (rotary_dim is not None and 2 * cos.shape[-1] < rotated):
        raise ValueError(
            f"cos has shape {cos.shape}, but holds one entry for each pair of {rotated} features"
        )
