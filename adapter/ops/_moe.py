"""Mixtures of experts."""

from __future__ import annotations

from .._core.dtype import MODEL_FLOATS, float32
from .._core.quantized import Projection, Quantized
from .._core.value import Value
from ._checks import INDEX_DTYPES, check_dtype, check_same_dtype
from ._declare import op
from ._expert_choice import choose_experts, per_token
from ._expert_layer import Activation, expert_layer
from ._options import as_choice
from ._quantized_matmul import COMPUTE_MODES
from ._quantized_parts import check_unflattened


@op()
def moe(
    x: Value,
    router_logits: Value,
    fc1_experts: Value,
    fc2_experts: Value,
    top_k: int,
    fc1_bias: Value | None = None,
    fc2_bias: Value | None = None,
    fc3_experts: Value | None = None,
    fc3_bias: Value | None = None,
    e_score_correction_bias: Value | None = None,
    router_weights: Value | None = None,
    routing_mode: str | None = None,
    renormalize: bool | None = None,
    n_group: int | None = None,
    topk_group: int | None = None,
    routed_scaling_factor: float | None = None,
    sparse_mixer_eps: float | None = None,
    apply_router_weight_on_input: bool | None = None,
    *,
    activation: str | None = None,
    swiglu_fusion: str | int | None = None,
    swiglu_alpha: float | None = None,
    swiglu_beta: float | None = None,
    swiglu_limit: float | None = None,
    gelu_mode: str | None = None,
    shared_output: Value | None = None,
) -> Value:
    """Each token of x `[..., H]` goes through its `top_k` best experts, whose results are mixed.

    The experts and their options are those of `routed_experts`. Of equal scores, the expert with
    the lower index wins.

    Args:
        router_logits: `[..., E]`, or `[T, E]` for the T tokens.
        e_score_correction_bias: `[E]`, added to the scores for the choice, but not to the weights.
        router_weights: shaped like the logits. The weights are taken from it, not from the scores.
        routing_mode: the scores are the logits' `"softmax"` (the default) or `"sigmoid"`.
            `"sparse_mixer"` twice takes the best logit left, M, and weighs it by its softmax share
            among the logits l left with (M - l) / max(|l|, M) <= 2 * `sparse_mixer_eps` (0.01).
        renormalize: a token's weights sum to 1. True by default, except for `"sparse_mixer"`.
        n_group: the experts form this many consecutive groups, and only the best `topk_group` are
            eligible. A group counts its best softmax score, or its two best sigmoid scores.
        routed_scaling_factor: multiplies the weights last.

    >>> fc1, fc2 = ad.ones(2, 1, 1), ad.tensor([[[10.0]], [[20.0]]])
    >>> ad.tensor([[3.0]]).moe(ad.tensor([[0.0, 1.0]]), fc1, fc2, top_k=1).tolist()
    [[60.0]]
    """
    _check_weight_dtypes(x, fc1_experts, fc2_experts, fc3_experts)
    layer = expert_layer(
        x,
        Projection(fc1_experts, fc1_bias),
        Projection(fc2_experts, fc2_bias),
        fc3_experts,
        fc3_bias,
        apply_router_weight_on_input,
        Activation(activation, swiglu_fusion, swiglu_alpha, swiglu_beta, swiglu_limit, gelu_mode),
    )
    ids, weights = choose_experts(
        x,
        layer.experts,
        router_logits,
        top_k,
        e_score_correction_bias,
        router_weights,
        routing_mode,
        renormalize,
        n_group,
        topk_group,
        routed_scaling_factor,
        sparse_mixer_eps,
    )
    return layer.apply(x, ids, weights, shared_output, ids_are_valid=True)


@op()
def qmoe_woq(
    x: Value,
    router_logits: Value,
    fc1_experts: Quantized,
    fc2_experts: Quantized,
    top_k: int,
    fc1_bias: Value | None = None,
    fc2_bias: Value | None = None,
    fc3_experts: Quantized | None = None,
    fc3_bias: Value | None = None,
    e_score_correction_bias: Value | None = None,
    router_weights: Value | None = None,
    routing_mode: str | None = None,
    renormalize: bool | None = None,
    n_group: int | None = None,
    topk_group: int | None = None,
    routed_scaling_factor: float | None = None,
    sparse_mixer_eps: float | None = None,
    apply_router_weight_on_input: bool | None = None,
    *,
    activation: str | None = None,
    swiglu_fusion: str | int | None = None,
    swiglu_alpha: float | None = None,
    swiglu_beta: float | None = None,
    swiglu_limit: float | None = None,
    gelu_mode: str | None = None,
    shared_output: Value | None = None,
    compute_mode: str = "exact_fp",
) -> Value:
    """`moe` with quantized experts, whose blocks run along their last axis.

    fc3 is quantized as fc1 is, or is an empty QTensor for none. fc2 may have another scheme.
    `compute_mode` is that of `qlinear_woq`.

    >>> fc1, fc2 = ad.ones(2, 1, 1), ad.tensor([[[127.0]], [[254.0]]])
    >>> fc1, fc2 = fc1.quantize_to_scheme("int8"), fc2.quantize_to_scheme("int8")
    >>> ad.tensor([[1.0]]).qmoe_woq(ad.tensor([[0.0, 1.0]]), fc1, fc2, top_k=1).tolist()
    [[254.0]]
    """
    _check_schemes(fc1_experts, fc2_experts, fc3_experts)
    in_int8 = as_choice("compute_mode", compute_mode, COMPUTE_MODES) == "int8"
    layer = expert_layer(
        x,
        Projection(fc1_experts, fc1_bias),
        Projection(fc2_experts, fc2_bias),
        fc3_experts,
        fc3_bias,
        apply_router_weight_on_input,
        Activation(activation, swiglu_fusion, swiglu_alpha, swiglu_beta, swiglu_limit, gelu_mode),
    )._replace(int8_activations=in_int8)
    ids, weights = choose_experts(
        x,
        layer.experts,
        router_logits,
        top_k,
        e_score_correction_bias,
        router_weights,
        routing_mode,
        renormalize,
        n_group,
        topk_group,
        routed_scaling_factor,
        sparse_mixer_eps,
    )
    return layer.apply(x, ids, weights, shared_output, ids_are_valid=True)


@op()
def routed_experts(
    x: Value,
    expert_ids: Value,
    expert_weights: Value,
    fc1_experts: Value,
    fc2_experts: Value,
    fc1_bias: Value | None = None,
    fc2_bias: Value | None = None,
    fc3_experts: Value | None = None,
    fc3_bias: Value | None = None,
    *,
    apply_router_weight_on_input: bool | None = None,
    activation: str | None = None,
    swiglu_fusion: str | int | None = None,
    swiglu_alpha: float | None = None,
    swiglu_beta: float | None = None,
    swiglu_limit: float | None = None,
    gelu_mode: str | None = None,
    shared_output: Value | None = None,
) -> Value:
    """For each token of x `[..., H]`, the weighted sum of the experts that `expert_ids` names.

    An expert is fc2 @ h + fc2_bias. Ungated, h is activation(fc1 @ x + fc1_bias). Gated, it is
    activation(g) * u, for two such projections g and u. With float32 x, the weights may be float16
    or bfloat16.

    Args:
        expert_ids: `[..., k]` or `[T, k]`, int32 or int64. An id of -1 is skipped whatever its
            weight, and any other outside the experts is an IndexError.
        expert_weights: shaped like the ids.
        fc1_experts: `[E, I, H]`, or `[E, 2 * I, H]` if it gives both g and u. Biases are
            `[E, rows]`.
        fc2_experts: `[E, H, I]`.
        fc3_experts: `[E, I, H]`, which gives u.
        apply_router_weight_on_input: the weight multiplies the expert's input, not its result.
        activation: any that `linear` takes. By default `"swiglu"` if gated, and else `"relu"`.
        swiglu_fusion: fc1 holds the rows of g and then those of u (`"concat"` or 2, the default
            for 2 * I rows), holds them in turns (`"interleaved"` or 1), or not both (`"none"`, 0).
        swiglu_alpha, swiglu_beta, swiglu_limit: the options of `swiglu`.
        gelu_mode: `"none"`, or `"tanh"` for that approximation.
        shared_output: shaped like x, and added to the result as it is.

    >>> fc1, fc2 = ad.ones(2, 1, 1), ad.tensor([[[10.0]], [[20.0]]])
    >>> ids, weights = ad.tensor([[1, -1]]), ad.tensor([[0.5, 0.5]])
    >>> ad.tensor([[3.0]]).routed_experts(ids, weights, fc1, fc2).tolist()
    [[30.0]]
    """
    _check_weight_dtypes(x, fc1_experts, fc2_experts, fc3_experts)
    layer = expert_layer(
        x,
        Projection(fc1_experts, fc1_bias),
        Projection(fc2_experts, fc2_bias),
        fc3_experts,
        fc3_bias,
        apply_router_weight_on_input,
        Activation(activation, swiglu_fusion, swiglu_alpha, swiglu_beta, swiglu_limit, gelu_mode),
    )
    check_dtype(expert_ids, INDEX_DTYPES)
    check_dtype(expert_weights, MODEL_FLOATS)
    if not expert_ids.shape:
        raise ValueError("expert_ids must have shape [..., k]; got ()")
    ids, weights = (per_token(x, v, expert_ids.shape[-1]) for v in (expert_ids, expert_weights))
    return layer.apply(x, ids, weights, shared_output, ids_are_valid=False)


def _check_weight_dtypes(x: Value, fc1: Value, fc2: Value, fc3: Value | None) -> None:
    check_dtype(x, MODEL_FLOATS)
    check_dtype(fc1, MODEL_FLOATS if x.dtype is float32 else [x.dtype])
    for other in filter(None, (fc2, fc3)):
        check_same_dtype(fc1, other)


def _check_schemes(fc1: Quantized, fc2: Quantized, fc3: Quantized | None) -> None:
    for name, weight in (("fc1_experts", fc1), ("fc2_experts", fc2), ("fc3_experts", fc3)):
        if weight is None:
            continue
        check_unflattened(weight)
        if weight.rows_per_scale > 1:
            raise ValueError(
                f"{name} has blocks of {weight.rows_per_scale} rows, but its blocks must run along "
                "the last axis"
            )
    if fc3 and _storage(fc3) != _storage(fc1):
        raise ValueError(f"fc3_experts is {_storage(fc3)}, but fc1_experts is {_storage(fc1)}")


def _storage(weight: Quantized) -> str:
    blocks = f" in blocks of {weight.values_per_scale}" if weight.scales else ""
    return f"{weight.encoding}{blocks}{' with zero points' if weight.zero_points else ''}"
