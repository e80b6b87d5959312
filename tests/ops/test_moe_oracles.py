"""`moe` against the layers of transformers and of ONNX Runtime, called as docs/ops/moe.md says."""

import importlib

import onnx
import onnxruntime
import pytest
import torch

import adapter as ad
from adapter import ops
from tests.ops.experts_formula import (
    EXPERTS,
    HIDDEN,
    WIDTH,
    assert_mixed,
    full,
    full_on_gpu,
    placed,
    random_biases,
    random_layer,
)
from tests.support import put, randn

TOKENS = 5


def layer_of(family, name, config_name, **settings):
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    config = getattr(module, config_name)(
        hidden_size=HIDDEN,
        intermediate_size=WIDTH,
        num_attention_heads=2,
        num_key_value_heads=2,
        num_experts_per_tok=settings.pop("top_k", 2),
        experts_implementation="eager",
        **settings,
    )
    layer = getattr(module, name)(config).eval().requires_grad_(False)
    for seed, tensor in enumerate([*layer.parameters(), *layer.buffers()]):
        tensor.copy_(randn(*tensor.shape, seed=seed) / 5)
    return layer


def check(layer, router, device, *, shared=None, transposed=False, top_k=2, **arguments):
    x = randn(1, TOKENS, HIDDEN)
    expected = layer(x)
    expected = expected[0] if isinstance(expected, tuple) else expected
    arguments |= {
        "x": x,
        "router_logits": x @ router.weight.T + arguments.pop("router_bias", 0),
        "fc1_experts": layer.experts.gate_up_proj,
        "fc2_experts": layer.experts.down_proj,
        "shared_output": shared and shared(x),
    }
    ours = placed(arguments, device)
    for name in ("fc1_experts", "fc2_experts") if transposed else ():
        ours[name] = ours[name].mT
    assert_mixed(ops.moe(**ours, top_k=top_k), expected.view(x.shape))


def test_mixtral(device):
    layer = layer_of("mixtral", "MixtralSparseMoeBlock", "MixtralConfig", num_local_experts=EXPERTS)
    check(layer, layer.gate, device)


def test_granite(device):
    layer = layer_of("granitemoe", "GraniteMoeMoE", "GraniteMoeConfig", top_k=3)
    check(layer, layer.router, device, top_k=3)


GROUPED = {"n_group": 4, "topk_group": 2, "routed_scaling_factor": 2.5, "top_k": 3}
DEEPSEEK = {"n_routed_experts": 12, "moe_intermediate_size": WIDTH, **GROUPED}


def test_deepseek_v3(device):
    layer = layer_of("deepseek_v3", "DeepseekV3MoE", "DeepseekV3Config", **DEEPSEEK)
    routing = {"routing_mode": "sigmoid", **GROUPED}
    routing["e_score_correction_bias"] = layer.gate.e_score_correction_bias
    check(layer, layer.gate, device, shared=layer.shared_experts, **routing)


def test_deepseek_v2(device):
    settings = DEEPSEEK | {"topk_method": "group_limited_greedy"}
    layer = layer_of("deepseek_v2", "DeepseekV2Moe", "DeepseekV2Config", **settings)
    check(layer, layer.gate, device, shared=layer.shared_experts, renormalize=False, **GROUPED)


def test_gpt_oss(device):
    layer = layer_of("gpt_oss", "GptOssMLP", "GptOssConfig", num_local_experts=EXPERTS)
    layer.experts.gate_up_proj *= 4  # Some values reach the limit.
    check(
        layer,
        layer.router,
        device,
        transposed=True,
        router_bias=layer.router.bias,
        fc1_bias=layer.experts.gate_up_proj_bias,
        fc2_bias=layer.experts.down_proj_bias,
        swiglu_fusion="interleaved",
        swiglu_alpha=1.702,
        swiglu_beta=1.0,
        swiglu_limit=7.0,
    )


def test_llama_4(device):
    layer = layer_of("llama4", "Llama4TextMoe", "Llama4TextConfig", num_local_experts=EXPERTS)
    routing = {"routing_mode": "sigmoid", "renormalize": False}
    routing["apply_router_weight_on_input"] = True
    check(layer, layer.router, device, shared=layer.shared_expert, transposed=True, **routing)


@pytest.mark.parametrize("eps", [0.01, 0.4])
def test_phimoe(device, eps):
    layer = layer_of("phimoe", "PhimoeSparseMoeBlock", "PhimoeConfig", router_jitter_noise=eps)
    check(layer, layer.router, device, routing_mode="sparse_mixer", sparse_mixer_eps=eps)


def onnx_runtime(kind, inputs, **attributes):
    """One of its own operators. An input of None is left out."""
    given = {f"input{i}": value.numpy() for i, value in enumerate(inputs) if value is not None}
    names = ["" if value is None else f"input{i}" for i, value in enumerate(inputs)]
    node = onnx.helper.make_node(kind, names, ["y"], domain="com.microsoft", **attributes)
    constants = list(map(onnx.numpy_helper.from_array, given.values(), given))
    result = onnx.helper.make_empty_tensor_value_info("y")
    graph = onnx.helper.make_graph([node], kind, [], [result], constants)
    sets = [onnx.helper.make_opsetid(*pair) for pair in [("", 21), ("com.microsoft", 1)]]
    model = onnx.helper.make_model(graph, opset_imports=sets, ir_version=10).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(None, {})[0])


@pytest.mark.parametrize(
    ("activation", "fusion", "renormalize"),
    [*full_on_gpu(("relu", 0, True)), ("swiglu", 1, True), ("swiglu", 1, False)],
)
def test_onnx_runtime(device, activation, fusion, renormalize):
    layer = random_layer(TOKENS, parts=1 + fusion)
    layer |= random_biases(layer) | {"router_logits": randn(TOKENS, EXPERTS)}
    order = ["x", "router_logits", "fc1_experts", "fc1_bias", "fc2_experts", "fc2_bias"]
    expected = onnx_runtime(
        "MoE",
        [layer[name] for name in order],
        k=2,
        activation_type=activation,
        swiglu_fusion=fusion,
        normalize_routing_weights=int(renormalize),
    )
    options = {"activation": activation, "swiglu_fusion": fusion, "renormalize": renormalize}
    assert_mixed(ops.moe(**placed(layer, device), top_k=2, **options), expected)


@pytest.mark.parametrize("bits", [*full_on_gpu(4), full(8)])
@pytest.mark.parametrize("has_router_weights", [False, True])
def test_onnx_runtime_quantized(device, bits, has_router_weights):
    router_weights = randn(TOKENS, EXPERTS, seed=1).abs() if has_router_weights else None
    layer = random_layer(TOKENS)
    biases, logits = random_biases(layer), randn(TOKENS, EXPERTS)
    inputs, weights = [layer["x"], logits], {}
    for name in ("fc1", "fc2"):
        *rows, width = shape = layer[f"{name}_experts"].shape
        codes = (randn(*rows, width * bits // 8) * 1e4).long().byte()
        scales = (1 + randn(*rows).abs()) / 2 ** (bits + 2)
        inputs += [codes, scales, biases[f"{name}_bias"]]
        factors = (put(x[..., None], device) for x in (scales, scales * 0 + 2 ** (bits - 1)))
        parts = put(codes, device), f"affine_uint{bits}", shape, *factors
        weights[f"{name}_experts"] = ad.QTensor(*parts, axis=2, block_size=width)
    expected = onnx_runtime(
        "QMoE",
        [*inputs, *[None] * 6, router_weights],
        k=2,
        activation_type="swiglu",
        swiglu_fusion=1,
        normalize_routing_weights=1,
        expert_weight_bits=bits,
    )
    arguments = {"x": layer["x"], "router_logits": logits, "router_weights": router_weights}
    result = ops.qmoe_woq(**placed(arguments | biases, device), **weights, top_k=2, swiglu_fusion=1)
    assert_mixed(result, expected)
