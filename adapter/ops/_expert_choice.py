"""Checks the routing options of a mixture of experts, and chooses each token's experts."""

from __future__ import annotations

import math
from typing import TypeVar

from .._core.dtype import MODEL_FLOATS, float32, int32
from .._core.experts import ChooseExperts, Scoring
from .._core.value import Value
from ._checks import check_dtype
from ._options import as_choice, as_float, as_int, as_positive

Option = TypeVar("Option")
_SPARSE_MIXER_EPS = 0.01


def choose_experts(
    x: Value,
    experts: int,
    router_logits: Value,
    top_k: int,
    e_score_correction_bias: Value | None,
    router_weights: Value | None,
    routing_mode: str | None,
    renormalize: bool | None,
    n_group: int | None,
    topk_group: int | None,
    routed_scaling_factor: float | None,
    sparse_mixer_eps: float | None,
) -> tuple[Value, Value]:
    """The ids and the weights, both `[T, top_k]`."""
    modes = [scoring.value for scoring in Scoring]
    scoring = Scoring(as_choice("routing_mode", given_or(routing_mode, "softmax"), modes))
    for scores in filter(None, (router_logits, router_weights, e_score_correction_bias)):
        check_dtype(scores, MODEL_FLOATS)
    logits = per_token(x, router_logits, experts)
    given_weights = router_weights and per_token(x, router_weights, experts)
    bias = e_score_correction_bias
    if bias is not None and bias.shape != (experts,):
        raise ValueError(f"{bias.name} must have shape {(experts,)}; got {bias.shape}")
    groups, kept = _groups(experts, scoring, n_group, topk_group)
    eligible = experts // groups * kept
    if not 1 <= as_int("top_k", top_k) <= eligible:
        raise ValueError(f"top_k must be from 1 to {eligible}, the eligible experts; got {top_k}")
    eps = given_or(sparse_mixer_eps, _SPARSE_MIXER_EPS)
    eps = as_positive("sparse_mixer_eps", eps, or_zero=True)
    if scoring is Scoring.SPARSE_MIXER:
        if top_k != 2:
            raise ValueError(f"routing_mode='sparse_mixer' needs top_k=2; got {top_k}")
        for unused in filter(None, (bias, router_weights)):
            raise ValueError(f"routing_mode='sparse_mixer' takes no {unused.name}")
    elif eps != _SPARSE_MIXER_EPS:
        raise ValueError(
            f"sparse_mixer_eps={eps} needs routing_mode='sparse_mixer'; got {scoring.value!r}"
        )
    renormalize = given_or(renormalize, scoring is not Scoring.SPARSE_MIXER)
    scale = as_float("routed_scaling_factor", given_or(routed_scaling_factor, 1.0))

    shape = (logits.shape[0], int(top_k))
    ids, weights = x.program.empty(shape, int32), x.program.empty(shape, float32)
    x.program.emit(
        ChooseExperts(
            ids,
            weights,
            logits,
            scoring,
            bias,
            given_weights,
            groups,
            kept,
            renormalize,
            scale,
            eps,
        )
    )
    return ids, weights


def _groups(
    experts: int, scoring: Scoring, n_group: int | None, topk_group: int | None
) -> tuple[int, int]:
    """How many groups there are, and how many are kept. To keep them all is to have only one."""
    groups = as_int("n_group", given_or(n_group, 1))
    if groups < 1 or experts % groups:
        raise ValueError(f"n_group must divide the {experts} experts evenly; got {n_group}")
    kept = as_int("topk_group", given_or(topk_group, groups))
    if not 1 <= kept <= groups:
        raise ValueError(f"topk_group must be from 1 to n_group, which is {groups}; got {kept}")
    if groups > 1 and scoring is Scoring.SPARSE_MIXER:
        raise ValueError(f"routing_mode='sparse_mixer' takes no groups; got n_group={groups}")
    if kept == groups:
        return 1, 1
    if scoring is Scoring.SIGMOID and groups == experts:
        raise ValueError(
            f"routing_mode='sigmoid' scores a group by its two best experts, but n_group={groups} "
            "leaves each group only one"
        )
    return groups, kept


def per_token(x: Value, value: Value, width: int) -> Value:
    """`value` as `[T, width]`. It has that shape, or x's leading axes in place of T."""
    flat = (math.prod(x.shape[:-1]), width)
    shapes = dict.fromkeys([(*x.shape[:-1], width), flat])
    if value.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ValueError(f"{value.name} must have shape {wanted}; got {value.shape}")
    return value.reshape(flat)


def given_or(value: Option | None, default: Option) -> Option:
    return default if value is None else value
