"""A module is replaced for what its code computes, whatever its name or its looks."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from transformers.activations import ACT2FN
from transformers.models.llama import modeling_llama

from interop.transformers import patch
from tests.interop.patch.models import assert_same, generated_logits, logits, random_model
from tests.support import randn


def layer(code, **members):
    """A module that looks like Llama's norm, but runs `code`."""
    module = type("LlamaRMSNorm", (nn.Module,), {"forward": code})()
    module.weight, module.variance_epsilon = nn.Parameter(randn(64)), 1e-3
    for name, member in members.items():
        setattr(module, name, member)
    return module.eval()


def rms(x, eps=1e-3, dim=-1):
    return x * torch.rsqrt(x.pow(2).mean(dim, keepdim=True) + eps)


def remembering(self, x):
    self.seen = x
    return rms(x)


def in_place(self, x):
    x *= 2
    return rms(x)


def mlp(code, activation="silu", inner=96):
    linears = {"a": nn.Linear(64, 96), "b": nn.Linear(64, inner), "c": nn.Linear(96, 64)}
    return layer(code, act=ACT2FN[activation], drop=nn.Dropout(0.5), **linears)


def gated(self, x):
    return self.c(self.act(self.a(x)) * self.b(x))


def plain(self, x):
    return self.drop(self.c(self.act(self.a(x))))


def check(module, x=None):
    """The report of patching a module, whose result must stay the same."""
    x = randn(2, 12, 64) if x is None else x
    with torch.no_grad():
        expected = copy.deepcopy(module)(x.clone())
        report = patch(module)
        assert_same(module(x.clone()), expected)
    return report


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("rms_norm", lambda self, x: rms(x, 0.5) * self.weight),
        ("rms_norm", lambda self, x: (self.weight + 2) * rms(x, self.variance_epsilon)),
        ("rms_norm", lambda self, x: x * (0.1 + x.square().mean(dim=-1, keepdim=True)) ** -0.5),
        ("rms_norm", lambda self, x: functional.rms_norm(x, (64,), self.weight, 0.3)),
        ("rms_norm", lambda self, x: rms(x) if isinstance(x, torch.Tensor) else rms(x, 9)),
        ("layer_norm", lambda self, x: self.weight * rms(x - x.mean(-1, keepdim=True))),
        ("layer_norm", lambda self, x: functional.layer_norm(x, [64], eps=0.2) * self.weight),
    ],
)
def test_a_norm_is_known_by_its_formula(kind, code, ran):
    assert check(layer(code)).replaced == {"": kind}
    assert ran == {kind: 1}


@pytest.mark.parametrize(
    ("reason", "code"),
    [
        ("formula", lambda self, x: rms(x).clamp(max=1e9) * self.weight),
        ("formula", lambda self, x: rms(x, dim=1)),
        ("formula", lambda self, x: rms(x + 1)),
        ("formula", lambda self, x: rms(x) * self.weight * self.weight),
        ("formula", lambda self, x: rms(x) * (1 + x)),
        ("formula", lambda self, x: rms(x, self.weight * self.weight)),
        ("`sum`", lambda self, x: x * torch.rsqrt(x.pow(2).sum(-1, keepdim=True) + 1)),
        ("`max`", lambda self, x: rms(x) if x.max() < 1e9 else x),
        ("`gt`", lambda self, x: x if x.shape[1] > 4096 else rms(x)),
        ("converts to torch.bfloat16", lambda self, x: rms(x).to(torch.bfloat16).float()),
        ("into torch.float64", lambda self, x: rms(x.to(torch.float64))),
        ("neither an input nor a parameter", lambda self, x: rms(x) * torch.full([64], 2.0)),
        ("sets its attribute `seen`", remembering),
        ("`mul_`", in_place),
    ],
)
def test_a_lookalike_is_left_alone(reason, code, ran):
    module = layer(code)
    kind, report = type(module), check(module)
    assert reason in report.left[""]
    assert not report.replaced and not ran and type(module) is kind


@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_new", "gelu_pytorch_tanh", "relu"])
def test_a_gated_mlp_is_known_by_its_formula(activation, ran):
    assert check(mlp(gated, activation)).replaced[""] == "mlp"
    assert ran == {"linear": 3, "gate": 1}


@pytest.mark.parametrize("activation", ["gelu_new", "quick_gelu", "relu2"])
def test_a_plain_mlp_fuses_its_activation_except_with_dropout(activation, ran):
    module = mlp(plain, activation)
    assert check(module).replaced[""] == "mlp"
    assert ran == {"linear": 2}
    with torch.no_grad():
        assert (module.train()(randn(2, 12, 64)) == 0).float().mean() > 0.3


@pytest.mark.parametrize(
    "module",
    [
        lambda: mlp(gated, "gelu_10"),
        lambda: mlp(gated, "mish"),
        lambda: mlp(lambda self, x: gated(self, x) + x),
        lambda: mlp(lambda self, x: self.c(self.act(self.a(x)) * self.b(x * 2))),
        lambda: mlp(lambda self, x: self.c(self.act(self.a(x)).clamp(max=1e4) * self.b(x))),
        lambda: mlp(lambda self, x: (self.b(x), plain(self, x))[1]),
    ],
)
def test_another_mlp_keeps_its_code_and_has_its_linear_layers_replaced(module, ran):
    report = check(module())
    assert "" in report.left and report.replaced == dict.fromkeys("abc", "linear")
    assert ran == {"linear": 3}


def test_operands_that_pytorch_broadcasts_still_work():
    check(mlp(gated, inner=1))
    check(layer(lambda self, x: rms(x) * self.weight), randn(12, 1))


def test_a_proof_is_made_again_when_what_it_read_changes(ran):
    models = random_model(), random_model()
    patch(models[0])
    logits(models[0])
    for model in models:
        model.model.norm.variance_epsilon = 5.0
        model.model.layers[0].mlp.act_fn = ACT2FN["relu"]
        model.model.layers[1].mlp.act_fn = ACT2FN["mish"]
    ran.clear()
    assert_same(*map(logits, models))
    assert (ran["rms_norm"], ran["gate"]) == (5, 1)


def test_later_changes_to_transformers_itself_are_followed(monkeypatch):
    models = random_model(), random_model()
    patch(models[0])
    logits(models[0])
    monkeypatch.setattr(modeling_llama.LlamaRMSNorm, "forward", lambda self, x: x.tanh())
    monkeypatch.setattr(modeling_llama, "apply_rotary_pos_emb", lambda q, k, cos, sin: (q, -k))
    assert_same(*map(logits, models))


def test_a_rotation_the_other_way_is_left_alone(ran):
    model = random_model("nanochat")
    expected = generated_logits(model)
    assert patch(model).left["model.layers.0.self_attn"].startswith("rotary: its formula")
    assert_same(generated_logits(model), expected)
    assert ran["attention"] and not ran["rotary"]


def test_both_halves_of_the_tables_count(ran):
    model = random_model()
    ramp = torch.linspace(0.5, 1, 16)
    model.model.rotary_emb.register_forward_hook(lambda _, x, tables: (tables[0], tables[1] * ramp))
    expected = logits(model)
    patch(model)
    assert_same(logits(model), expected)
    assert ran["rotary"] == 4


def test_experts_with_another_gate_are_left_alone(ran):
    model = random_model("mixtral")
    model.model.layers[0].mlp.experts.act_fn = ACT2FN["gelu_10"]
    expected = logits(model)
    assert "formula" in patch(model).left["model.layers.0.mlp.experts"]
    assert_same(logits(model), expected)
    assert ran["experts"] == 1
