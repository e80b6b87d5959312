"""Rotary position embeddings."""

from __future__ import annotations

from .._core.dtype import MODEL_FLOATS
from .._core.primitives import Rotary
from .._core.value import Value
from ._checks import INDEX_DTYPES, check_dtype, check_parameter_dtype, check_rank, check_same_dtype
from ._declare import op
from ._indexing import lookup_along
from ._options import as_choice, as_int
from ._rotary_angles import Frequencies, cos_and_sin

_IS_INTERLEAVED = {"neox": False, "half": False, "interleaved": True, "gptj": True}


@op(in_place_safe=True)
def rotary_embedding(
    x: Value,
    position_ids: Value | None = None,
    cos: Value | None = None,
    sin: Value | None = None,
    mode: str | None = None,
    rotary_dim: int | None = None,
    theta: float | None = None,
    scaling: str | None = None,
    scale: float | None = None,
    low_freq_factor: float | None = None,
    high_freq_factor: float | None = None,
    original_max_pos: int | None = None,
    beta_fast: float | None = None,
    beta_slow: float | None = None,
    freq_factors: Value | None = None,
) -> Value:
    """Turn each pair (a, b) of x's features into (a cos - b sin, b cos + a sin).

    x is `[B, heads, S, D]`; in general S and D are its last two axes. With R = `rotary_dim`
    (D by default), pair i turns by position * theta ** (-2i / R), formed in float64, and features
    from R on are copied.

    Args:
        position_ids: `[S]` or `[B, S]`; 0 to S - 1 by default.
        cos, sin: replace all frequency arguments, and make R twice their width. With
            `position_ids` they are tables `[positions, R/2]`, and a position outside them is an
            IndexError. Without, they are `[S, R/2]` or `[B, S, R/2]`. Tables from transformers
            repeat their first half: pass only that half.
        mode: `"neox"` (the default, or `"half"`) pairs feature i with i + R/2; `"interleaved"`
            (or `"gptj"`) pairs 2i with 2i + 1.
        theta: 10000 by default.
        scaling: `"none"`, `"linear"`, `"dynamic"`, `"llama3"`, `"yarn"` or `"longrope"`, as in
            transformers. `scale` is the context-extension factor, and all but the first two need
            `original_max_pos`.
        low_freq_factor, high_freq_factor: for `"llama3"`; 1 and 4 by default.
        beta_fast, beta_slow: for `"yarn"`; 32 and 1 by default.
        freq_factors: `[R/2]`, divides the frequencies under any scaling.

    >>> ad.tensor([[1.0, 2.0]]).rotary_embedding(cos=ad.zeros(1, 1), sin=ad.ones(1, 1)).tolist()
    [[-2.0, 1.0]]
    """
    check_dtype(x, MODEL_FLOATS)
    if x.ndim < 2:
        raise ValueError(f"x must have shape [..., S, D]; got {x.shape}")
    interleaved = _IS_INTERLEAVED[
        "neox" if mode is None else as_choice("mode", mode, _IS_INTERLEAVED)
    ]
    frequencies = Frequencies(
        theta,
        scaling,
        scale,
        low_freq_factor,
        high_freq_factor,
        original_max_pos,
        beta_fast,
        beta_slow,
    )
    positions = None
    if position_ids is not None:
        check_dtype(position_ids, INDEX_DTYPES)
        check_rank(position_ids, "[S] or [B, S]", 1, 2)
        positions = _per_token(position_ids.unsqueeze(-1), x, position_ids)
    out = x.program.result(x.shape, x.dtype)

    if cos is None and sin is None:
        pairs = _pair_count(x, x.shape[-1] if rotary_dim is None else rotary_dim)
        cos, sin = cos_and_sin(x, position_ids, pairs, frequencies, freq_factors)
        positions = None
    elif cos is None or sin is None:
        raise ValueError(f"cos and sin come together; got only {'sin' if sin else 'cos'}")
    else:
        _check_tables(x, cos, sin, rotary_dim, positions is not None)
        given = [name for name, value in frequencies._asdict().items() if value is not None]
        if given or freq_factors:
            raise ValueError(f"cos and sin exclude {given[0] if given else 'freq_factors'}")

    if positions is None:
        lookup = None
        cos, sin = _per_token(cos, x, cos), _per_token(sin, x, sin)
    else:
        if sin.strides[0] != cos.strides[0]:
            cos, sin = cos.copy(), sin.copy()
        lookup = lookup_along(cos, 0, positions)
        shape = (*x.shape[:-1], cos.shape[-1])
        cos, sin = cos.select(0, 0).broadcast(shape), sin.select(0, 0).broadcast(shape)
    x.program.emit(Rotary(out, x, cos, sin, lookup, interleaved))
    return out


def _pair_count(x: Value, rotary_dim: int) -> int:
    if as_int("rotary_dim", rotary_dim) % 2 or not 0 <= rotary_dim <= x.shape[-1]:
        raise ValueError(
            f"rotary_dim must be even and at most x's last axis, {x.shape[-1]}; got {rotary_dim}"
        )
    return rotary_dim // 2


def _check_tables(x: Value, cos: Value, sin: Value, rotary_dim: int | None, indexed: bool) -> None:
    check_parameter_dtype(x, cos)
    check_same_dtype(cos, sin)
    if indexed:
        check_rank(cos, "[positions, R/2] when position_ids are given", 2)
    else:
        check_rank(cos, "[S, R/2] or [B, S, R/2]", 2, 3)
    if sin.shape != cos.shape:
        raise ValueError(f"sin has shape {sin.shape}, but cos has shape {cos.shape}")
    rotated = x.shape[-1] if rotary_dim is None else 2 * _pair_count(x, rotary_dim)
    if 2 * cos.shape[-1] > rotated or (rotary_dim is not None and 2 * cos.shape[-1] < rotated):
        raise ValueError(
            f"cos has shape {cos.shape}, but holds one entry for each pair of {rotated} features"
        )


def _per_token(rows: Value, x: Value, given: Value) -> Value:
    """Broadcast `[S, width]` or `[B, S, width]` over x's other axes."""
    batched = rows.ndim == 3
    if rows.shape[-2] != x.shape[-2] or (
        batched and (x.ndim < 3 or rows.shape[0] not in (1, x.shape[0]))
    ):
        raise ValueError(
            f"{given.name} has shape {given.shape}, which does not match the tokens of x, "
            f"of shape {x.shape}"
        )
    while batched and rows.ndim < x.ndim:
        rows = rows.unsqueeze(1)
    return rows.broadcast((*x.shape[:-1], rows.shape[-1]))
