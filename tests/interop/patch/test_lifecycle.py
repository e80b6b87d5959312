"""What stays as it was when a model is patched, copied, changed, saved and unpatched."""

import copy
import gc
import inspect
import pickle
import weakref

import pytest
import torch
import transformers
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import adapter as ad
from interop.transformers import patch, unpatch
from tests.interop.patch.models import LLAMA, assert_same, logits, prompts, random_model
from tests.support import randn


def make_up(model):
    return [(name, type(module), sorted(vars(module))) for name, module in model.named_modules()]


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_the_weights_and_the_saved_files_are_the_same(quantize, tmp_path):
    def described(folder):
        model.save_pretrained(tmp_path / folder)
        files = {path.name: path.read_bytes() for path in (tmp_path / folder).iterdir()}
        weights = [(name, x.data_ptr()) for name, x in model.state_dict().items()]
        signatures = [inspect.signature(module.forward) for module in model.modules()]
        return files, weights, signatures, repr(model), dict(vars(model.config))

    model = random_model("mixtral", tie_word_embeddings=True)
    before = described("before")
    patch(model, quantize=quantize)
    logits(model)
    assert described("after") == before


def test_unpatch_restores_even_after_patching_twice(ran):
    model = random_model("qwen2_moe")
    expected, before = logits(model), make_up(model)
    unpatch(model)
    first = patch(model)
    patch(model, quantize="int8")
    assert patch(model) == first
    assert_same(logits(model), expected)
    assert ran["attention"] == 2 and not ran["quantized linear"]
    unpatch(model)
    ran.clear()
    assert make_up(model) == before
    assert torch.equal(logits(model), expected) and not ran


def test_another_model_with_the_same_config_is_untouched(ran):
    model = random_model("mixtral")
    other = type(model)(model.config).eval()
    expected = logits(other, (0, 4))
    patch(model, quantize="int8")
    assert other.config is model.config
    assert torch.equal(logits(other, (0, 4)), expected) and not ran
    patch(other)
    unpatch(model)
    assert_same(logits(other, (0, 4)), expected)
    assert ran["attention"] == ran["experts"] == 2


def double_in_place(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.mul_(1.25)


def load_others(model, **options):
    model.load_state_dict({name: x * 1.25 for name, x in model.state_dict().items()}, **options)


def swap_data(model):
    for parameter in model.parameters():
        parameter.data = parameter.data * 1.25


def step_through_data(model):
    model(**prompts()).logits.sum().backward()
    for parameter in model.parameters():
        parameter.data.mul_(1.25)


def step_after_a_look(model):
    model(**prompts()).logits.sum().backward()
    logits(model)
    torch.optim.AdamW(model.parameters(), 0.01, fused=True).step()


CHANGES = {
    "in place": double_in_place,
    "load": load_others,
    "assign": lambda model: load_others(model, assign=True),
    "data": swap_data,
    "to": lambda model: model.to(torch.bfloat16).to(torch.float32),
    "step through data": step_through_data,
    "fused step": step_after_a_look,
}


@pytest.mark.parametrize("quantize", [None, "int8"])
@pytest.mark.parametrize("change", CHANGES)
def test_changed_weights_are_seen(change, quantize):
    model = random_model("mixtral", num_hidden_layers=1)
    patch(model, quantize=quantize)
    before = logits(model)
    CHANGES[change](model)
    after = logits(model)
    assert not torch.equal(after, before)
    patch(model, quantize=quantize)
    assert torch.equal(after, logits(model))


def test_the_vocabulary_may_grow_afterwards():
    models = random_model(), random_model()
    patch(models[0])
    logits(models[0])
    for model in models:
        torch.manual_seed(1)
        model.resize_token_embeddings(128, mean_resizing=False)
    assert_same(*map(logits, models))


def test_a_model_made_under_inference_mode_sees_loaded_weights():
    with torch.inference_mode():
        model = random_model()
        patch(model, quantize="int8")
        load_others(model)
        loaded = logits(model)
        patch(model, quantize="int8")
        assert torch.equal(loaded, logits(model))


def test_a_model_may_be_patched_before_it_has_weights(ran):
    loaded = random_model()
    with torch.device("meta"):
        model = type(loaded)(loaded.config).eval()
    patch(model, quantize="int8")
    model.load_state_dict(loaded.state_dict(), assign=True)
    model.model.rotary_emb = loaded.model.rotary_emb
    patch(loaded, quantize="int8")
    assert torch.equal(logits(model), logits(loaded)) and ran["quantized linear"] == 30


def test_float64_goes_to_the_original(ran):
    model, plain = random_model(), random_model().double()
    patch(model)
    assert torch.equal(logits(model.double()), logits(plain)) and not ran
    assert not patch(plain).replaced


@pytest.mark.parametrize("is_early", [True, False])
@pytest.mark.parametrize("part", ["mlp.act_fn", "mlp.gate_proj", "self_attn.q_proj", "mlp"])
def test_hooks_run_and_take_effect(part, is_early):
    models = random_model(), random_model()
    if not is_early:
        patch(models[0])
        logits(models[0])
    for model in models:
        module = model.get_submodule(f"model.layers.0.{part}")
        module.register_forward_pre_hook(lambda module, inputs: (inputs[0] + 0.1,))
        module.register_forward_hook(lambda module, inputs, output: output * 0.5)
    if is_early:
        patch(models[0])
    assert_same(*map(logits, models))


def test_a_global_hook_sees_every_module():
    model, seen = random_model(), []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        logits(model)
    expected = seen[:]
    patch(model)
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        logits(model)
    assert seen == expected * 2


def test_a_forward_of_the_users_is_kept_before_and_after():
    def halve(module):
        inner = module.forward
        module.forward = lambda x: inner(x) * 0.5

    models = random_model(), random_model()
    for model in models:
        halve(model.lm_head)
    assert "replaced its forward" in patch(models[0], quantize="int8").left["lm_head"]
    for model in models:
        halve(model.model.layers[0].mlp.up_proj)
    torch.testing.assert_close(*map(logits, models), rtol=0, atol=0.1)
    unpatch(models[0])
    assert torch.equal(*map(logits, models))


def test_a_layer_may_be_wrapped_or_parametrized_afterwards():
    models = random_model(), random_model()
    patch(models[0])
    for model in models:
        mlp = model.model.layers[0].mlp
        mlp.up_proj = nn.Sequential(mlp.up_proj, nn.Tanh())
        nn.utils.parametrize.register_parametrization(mlp.down_proj, "weight", nn.Tanh())
    assert_same(*map(logits, models))
    unpatch(models[0])
    assert torch.equal(*map(logits, models))


def test_the_attention_may_be_changed_afterwards(ran):
    model = random_model()
    expected = logits(model, (0, 4))
    patch(model)
    model.set_attn_implementation("eager")
    with torch.no_grad():
        assert model(**prompts(), output_attentions=True).attentions[1].shape == (2, 4, 12, 12)
    assert_same(logits(model, (0, 4)), expected)
    assert not ran["attention"]
    assert "eager" in patch(model).left["model.layers.0.self_attn"]


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_a_deep_copy_is_patched_and_independent(quantize, ran):
    model = random_model()
    patch(model, quantize=quantize)
    expected, twin = logits(model), copy.deepcopy(model)
    double_in_place(model)
    unpatch(model)
    ran.clear()
    assert torch.equal(logits(twin), expected) and ran["attention"] == 2


def test_a_pickle_holds_the_unpatched_model():
    model = random_model()
    expected, before = logits(model), make_up(model)
    patch(model, quantize="int8")
    stored = pickle.dumps(model)
    assert b"adapter" not in stored and b"interop" not in stored
    assert make_up(pickle.loads(stored)) == before
    assert torch.equal(logits(pickle.loads(stored)), expected)


def test_the_weights_go_with_the_model_without_a_collection():
    model = random_model()
    patch(model, quantize="int8")
    logits(model)
    weight = weakref.ref(model.model.layers[0].mlp.up_proj.weight)
    gc.collect()
    gc.disable()
    try:
        del model
        assert weight() is None
    finally:
        gc.enable()


def test_what_watches_pytorchs_ops_sees_the_original(ran):
    def observed():
        with FlopCounterMode(display=False) as counter:
            mlp(x)
        return counter.get_total_flops(), torch.vmap(mlp)(x), torch.func.jvp(mlp, (x,), (x,))

    mlp, x = random_model().model.layers[0].mlp, randn(3, 64)
    expected = observed()
    patch(mlp)
    torch.testing.assert_close(observed(), expected, rtol=0, atol=0)
    assert not ran


@pytest.mark.parametrize("was_patched", [False, True])
def test_a_failure_while_quantizing_changes_nothing(was_patched, monkeypatch):
    def run_out_of_memory(weight, scheme):
        if weight.shape == (64, 96):
            raise MemoryError
        return quantize(weight, scheme)

    model, quantize = random_model(), ad.ops.quantize_to_scheme
    if was_patched:
        patch(model)
    expected, before = logits(model), make_up(model)
    monkeypatch.setattr(ad.ops, "quantize_to_scheme", run_out_of_memory)
    with pytest.raises(MemoryError):
        patch(model, quantize="int8")
    assert make_up(model) == before and torch.equal(logits(model), expected)


def test_an_interruption_halfway_changes_nothing():
    class Stubborn(nn.Linear):
        def __setattr__(self, name, value):
            if name == "__class__":
                raise KeyboardInterrupt
            super().__setattr__(name, value)

    model = random_model()
    model.lm_head = Stubborn(64, 96)
    before = make_up(model)
    with pytest.raises(KeyboardInterrupt):
        patch(model)
    assert make_up(model) == before


def test_a_loaded_model_is_patched_like_a_new_one(tmp_path, ran):
    random_model().save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    expected = logits(model)
    assert patch(model) == patch(random_model())
    assert_same(logits(model), expected)
    assert set(ran) == LLAMA


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"patch: model must be a torch.nn.Module; got str"):
        patch("gpt2")
    with pytest.raises(TypeError, match="unpatch: model must be"):
        unpatch(None)
    with pytest.raises(TypeError, match=r"patch: quantize must be .*; got True"):
        patch(nn.Linear(2, 2), quantize=True)
    with pytest.raises(ValueError, match=r"patch: quantize='int7'.*int8"):
        patch(nn.Linear(2, 2), quantize="int7")
