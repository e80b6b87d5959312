"""Patched models against the same models in transformers alone."""

import copy
import runpy

import pytest
import torch
import transformers

import adapter as ad
from adapter._core.program import Program
from interop.transformers import patch, unpatch
from tests.interop.patch.models import (
    ARCHITECTURES,
    LLAMA,
    assert_same,
    generated_logits,
    logits,
    on_torch_devices,
    prompts,
    random_model,
)
from tests.support import ROOT


@on_torch_devices
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_logits_are_the_same_with_padding_windows_and_a_cache(name, device, ran):
    model = random_model(name, device)

    def outcomes():
        return [run(model, pad) for run in (logits, generated_logits) for pad in ((0, 0), (0, 4))]

    expected = outcomes()
    report = patch(model)
    for actual, wanted in zip(outcomes(), expected, strict=True):
        assert_same(actual, wanted)
    assert set(ran) == ARCHITECTURES[name][1], report
    assert not [
        each for each in report.left if "norm" in each or each.endswith(("proj", "experts"))
    ]


@on_torch_devices
def test_every_layer_of_a_llama_runs_on_the_adapter(device, ran):
    model = random_model(device=device)
    report = patch(model)
    logits(model)
    assert ran == {"linear": 15, "rms_norm": 5, "rotary": 4, "attention": 2, "gate": 2}
    assert report.replaced["model.layers.1.self_attn"] == "attention, rotary"
    assert list(report.left) == ["model.embed_tokens", "model.rotary_emb"]
    assert "    2 model.layers.*.mlp: mlp\n" in str(report)


@on_torch_devices
@pytest.mark.parametrize(("name", "padding"), [("llama", (0,)), ("mistral", (0, 4))])
def test_a_longer_cache_makes_no_new_plan(name, padding, device, monkeypatch):
    model = random_model(name, device, sliding_window=14)
    expected = generated_logits(model, padding, max_new_tokens=12)
    patch(model)
    generated_logits(model, padding, max_new_tokens=5)
    monkeypatch.delattr(Program, "lower")
    assert_same(generated_logits(model, padding, max_new_tokens=12), expected)


@pytest.mark.cuda
@pytest.mark.parametrize("quantize", [None, "int8"])
def test_a_layer_never_waits_for_the_gpu(quantize):
    model = random_model(device="cuda").bfloat16().model
    patch(model, quantize=quantize)
    x = model.embed_tokens.weight[None, :1].detach()
    with torch.no_grad():
        tables = [model.rotary_emb(x, torch.tensor([[i]], device="cuda")) for i in range(2)]
        model.layers[0](x, position_embeddings=tables[0])
        torch.cuda.synchronize()
        torch.cuda._sleep(500_000_000)
        model.layers[0](x, position_embeddings=tables[1])
    assert not torch.cuda.current_stream().query()


@on_torch_devices
@pytest.mark.parametrize("options", [{"cache_implementation": "static"}, {"num_beams": 2}], ids=str)
def test_other_ways_to_generate(options, device, ran):
    model = random_model(device=device)
    expected = generated_logits(model, **options)
    patch(model)
    assert_same(generated_logits(model, **options), expected)
    assert ran["attention"] == 8


def test_an_encoder_attends_both_ways_and_a_position_bias_is_kept(ran):
    shape = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 1, "vocab_size": 96}
    torch.manual_seed(0)
    bert = transformers.BertModel(transformers.BertConfig(**shape, intermediate_size=96))
    t5 = transformers.T5EncoderModel(transformers.T5Config(**shape, d_kv=16, d_ff=96))
    for model in (bert.eval(), t5.eval()):
        with torch.no_grad():
            expected = model(**prompts()).last_hidden_state
            patch(model)
            assert_same(model(**prompts()).last_hidden_state, expected)
    assert (ran["attention"], ran["layer_norm"], ran["rms_norm"]) == (1, 3, 3)


@on_torch_devices
@pytest.mark.parametrize(
    "name", ["llama", *[pytest.param(x, marks=pytest.mark.full) for x in ("olmo2", "gemma3_text")]]
)
def test_bfloat16_is_as_accurate_as_in_transformers(name, device, ran):
    model = random_model(name, device).bfloat16()
    exact, theirs = logits(copy.deepcopy(model).double()), logits(model)
    patch(model)
    ours = logits(model)
    assert ours.dtype is torch.bfloat16 and set(ran) == LLAMA
    assert (ours - exact).norm() < 1.2 * (theirs - exact).norm()


def fine_tune(model):
    optimizer, losses = torch.optim.AdamW(model.train().parameters(), 2e-3), []
    batch = prompts(model.device)
    for _ in range(20):
        loss = model(**batch, labels=batch["input_ids"]).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return torch.tensor(losses)


@on_torch_devices
@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("llama", LLAMA - {"attention"}),
        ("mixtral", LLAMA - {"attention", "gate"}),
        pytest.param("gemma3_text", LLAMA - {"attention"}, marks=pytest.mark.full),
        pytest.param("gpt_neox", {"linear", "layer_norm", "rotary"}, marks=pytest.mark.full),
    ],
)
def test_twenty_steps_of_fine_tuning_follow_the_unpatched_loss(name, kinds, device, ran):
    model, plain = random_model(name, device), random_model(name, device)
    patch(model)
    losses, expected = fine_tune(model), fine_tune(plain)
    assert set(ran) == kinds
    assert expected[-1] < expected[0] / 4
    torch.testing.assert_close(losses, expected, rtol=1e-3, atol=0)
    assert_same(logits(model.eval()), logits(unpatched_copy(model)))


def unpatched_copy(model):
    twin = copy.deepcopy(model)
    unpatch(twin)
    return twin


@on_torch_devices
@pytest.mark.parametrize("quantize", [None, "int8"])
def test_gradients_reach_the_inputs_of_a_frozen_model_through_checkpoints(quantize, device):
    def gradient(model):
        model.requires_grad_(False).train().gradient_checkpointing_enable()
        x = model.model.embed_tokens.weight[None, :12].clone().requires_grad_()
        model(inputs_embeds=x, use_cache=False).logits.square().sum().backward()
        return x.grad

    model = random_model("qwen2_moe", device)
    patch(model, quantize=quantize)
    assert_same(gradient(model), gradient(random_model("qwen2_moe", device)))


@on_torch_devices
def test_autocast_keeps_its_dtypes(device):
    model = random_model(device=device)
    with torch.autocast(torch.device(device).type, torch.bfloat16):
        expected = logits(model)
        patch(model)
        torch.testing.assert_close(logits(model), expected, rtol=0, atol=0.1)


def test_a_patched_model_compiles_to_one_graph():
    model = random_model(num_hidden_layers=1)
    ids = prompts()["input_ids"]
    with torch.no_grad():
        expected = model(ids).logits
        patch(model)
        assert_same(torch.compile(model, fullgraph=True, backend="eager")(ids).logits, expected)


def rounded(model, report):
    """An unpatched copy, with the values that the quantized weights stand for."""
    twin = unpatched_copy(model)
    for name, words in report.replaced.items():
        module, scheme = twin.get_submodule(name), words.partition(" in ")[2]
        is_transposed = getattr(module, "is_transposed", type(module).__name__ == "Conv1D")
        for key, weight in list(module.named_parameters()) if scheme else ():
            if not key.endswith("bias"):
                rows = weight.detach().mT if is_transposed else weight.detach()
                rows = torch.from_dlpack(ad.ops.quantize_to_scheme(rows, scheme).dequantize())
                setattr(module, key, torch.nn.Parameter(rows.mT if is_transposed else rows))
    return twin


@on_torch_devices
@pytest.mark.parametrize(
    ("name", "scheme"),
    [
        ("llama", "int8"),
        ("mixtral", "int8"),
        *[pytest.param(x, "int8", marks=pytest.mark.full) for x in ("gpt2", "gpt_oss")],
        pytest.param("qwen2_moe", "int4_g32", marks=pytest.mark.full),
    ],
)
def test_a_quantized_model_computes_with_the_rounded_weights(name, scheme, device, ran):
    model = random_model(name, device)
    exact = logits(model)
    report = patch(model, quantize=scheme)
    actual = logits(model)
    assert report.replaced["lm_head"] == "linear in int8"
    assert ran["quantized linear"] and not ran["linear"] and not ran["experts"]
    assert ran["quantized experts"] == 2 * ("experts" in ARCHITECTURES[name][1])
    assert_same(actual, logits(rounded(model, report)))
    assert (actual - exact).abs().max() > 1e-3
    unpatch(model)
    assert torch.equal(logits(model), exact)


def test_routers_and_widths_that_do_not_fit_are_not_quantized():
    model = random_model("qwen2_moe")
    model.model.layers[0].mlp.gate = torch.nn.Linear(64, 4)  # As in some other architectures.
    report, block = patch(model, quantize="int4_g64"), "model.layers.0.mlp"
    assert report.replaced[f"{block}.shared_expert.up_proj"] == "linear in int4_g64"
    for name, reason in [("shared_expert.down_proj", "96"), ("gate", "router")]:
        assert report.replaced[f"{block}.{name}"] == "linear"
        assert reason in report.left[f"{block}.{name}"]


@pytest.mark.cuda
def test_a_patched_model_runs_on_a_side_stream_and_in_a_cuda_graph(ran):
    model, ids = random_model(device="cuda"), prompts("cuda")["input_ids"]
    mask = torch.ones(2, 1, 12, 12, dtype=torch.bool, device="cuda").tril()
    plain, graph, side = copy.deepcopy(model), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    patch(model)
    side.wait_stream(torch.cuda.current_stream())
    with torch.no_grad():
        with torch.cuda.stream(side):
            assert_same(model(ids, mask).logits, plain(ids, mask).logits)
        with torch.cuda.graph(graph):
            replayed = model(ids, mask).logits
        ids.copy_(ids.flip(1))
        graph.replay()
        assert_same(replayed, plain(ids, mask).logits)
    assert (ran["attention"], ran["rotary"]) == (4, 8)


def test_the_example(capsys):
    runpy.run_path(str(ROOT / "examples/patch_transformers.py"))["main"](["random"])
    assert "the same tokens: True" in capsys.readouterr().out
