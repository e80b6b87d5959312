"""Rotary position embeddings."""

from __future__ import annotations

from .._core.value import Value
from ._checks import check_rank
from ._declare import op
from ._options import Ints
from ._rotary_angles import Frequencies
from ._rotary_tokens import Tokens, check_dense, check_packed, sequences_of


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
    check_dense(x)
    if position_ids:
        check_rank(position_ids, "[S] or [B, S]", 1, 2)
    if cos and not position_ids:
        check_rank(cos, "[S, R/2] or [B, S, R/2]", 2, 3)
    options = Frequencies(
        theta,
        scaling,
        scale,
        low_freq_factor,
        high_freq_factor,
        original_max_pos,
        beta_fast,
        beta_slow,
    )
    tokens = Tokens(x, -2)
    return tokens.rotate(
        mode, tokens.turn(position_ids, cos, sin, rotary_dim, options, freq_factors)
    )


@op(in_place_safe=True)
def rotary_embedding_varlen(
    x: Value,
    cu_seqlens: Value,
    seqlens: Value | None = None,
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
    """`rotary_embedding` of each of the sequences that are packed in x, which is `[T, heads, D]`.

    Malformed `cu_seqlens` or `seqlens` are an IndexError. A GPU raises it at the next read.

    Args:
        cu_seqlens: `[B + 1]`, rising from 0 to T: where each sequence starts, and the last ends.
        seqlens: `[B]`, how many tokens of each sequence are live. The rest are copied.
        position_ids: `[T]`. By default each sequence counts from 0.
        cos, sin: tables `[positions, R/2]` with `position_ids`, and `[T, R/2]` without.
        scaling: under `"dynamic"`, each sequence's own largest position sets its theta.

    >>> x = ad.tensor([[[1.0, 0.0]]] * 3)
    >>> x.rotary_embedding_varlen(ad.tensor([0, 2, 3])).eq(x).all([1, 2]).tolist()
    [True, False, True]
    """
    check_packed(x)
    if position_ids:
        check_rank(position_ids, "[T]", 1)
    if cos and not position_ids:
        check_rank(cos, "[T, R/2]", 2)
    options = Frequencies(
        theta,
        scaling,
        scale,
        low_freq_factor,
        high_freq_factor,
        original_max_pos,
        beta_fast,
        beta_slow,
    )
    tokens = Tokens(x, 0, sequences_of(x, cu_seqlens, seqlens))
    return tokens.rotate(
        mode, tokens.turn(position_ids, cos, sin, rotary_dim, options, freq_factors)
    )


@op(in_place_safe=True)
def mrope_rotary_embedding(
    x: Value,
    position_ids: Value,
    mrope_sections: Ints,
    interleaved_sections: bool | None = None,
    theta: float | None = None,
    scaling: str | None = None,
    mode: str | None = None,
    rotary_dim: int | None = None,
    scale: float | None = None,
) -> Value:
    """`rotary_embedding` for tokens that have a position on each of A axes, such as image patches.

    x is `[B, heads, S, D]`, and each pair turns by the position on the axis that owns it.

    Args:
        position_ids: `[A, B, S]`, or `[A, S]`.
        mrope_sections: how many pairs each axis owns; they sum to R/2. The axes own consecutive
            runs of pairs, as in Qwen2-VL.
        interleaved_sections: axis a = i mod A owns pair i if i < A * sections[a], and axis 0 owns
            the rest, as in Qwen3-VL.
        scaling: `"none"` or `"linear"`.

    >>> x, positions = ad.ones(1, 1, 1, 4), ad.tensor([[[5]], [[0]]])
    >>> x.mrope_rotary_embedding(positions, [1, 1]).eq(1).flatten().tolist()
    [False, True, False, True]
    """
    check_dense(x)
    check_rank(position_ids, "[A, B, S] or [A, S]", 2, 3)
    tokens, options = Tokens(x, -2), Frequencies(theta, scaling, scale)
    turn = tokens.turn_by_axes(
        position_ids, mrope_sections, interleaved_sections, rotary_dim, options
    )
    return tokens.rotate(mode, turn)


@op(in_place_safe=True)
def mrope_rotary_embedding_varlen(
    x: Value,
    position_ids: Value,
    mrope_sections: Ints,
    interleaved_sections: bool | None = None,
    theta: float | None = None,
    scaling: str | None = None,
    mode: str | None = None,
    rotary_dim: int | None = None,
    scale: float | None = None,
) -> Value:
    """`mrope_rotary_embedding` of packed tokens: x is `[T, heads, D]`, `position_ids` `[A, T]`.

    >>> x, positions = ad.ones(1, 1, 4), ad.tensor([[0], [5]])
    >>> x.mrope_rotary_embedding_varlen(positions, [1, 1]).eq(1).flatten().tolist()
    [True, False, True, False]
    """
    check_packed(x)
    check_rank(position_ids, "[A, T]", 2)
    tokens, options = Tokens(x, 0), Frequencies(theta, scaling, scale)
    turn = tokens.turn_by_axes(
        position_ids, mrope_sections, interleaved_sections, rotary_dim, options
    )
    return tokens.rotate(mode, turn)
