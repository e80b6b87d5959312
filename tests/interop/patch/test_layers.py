"""The plans of whole layers, against transformers' functions. They also run in the simulator."""

import importlib

import pytest
import torch
from torch.nn import functional

import adapter as ad
from interop.transformers import _fused
from interop.transformers._decoding import attend_to_cache
from interop.transformers._formulas import Norm
from interop.transformers._rotary import RotaryFunction
from tests.interop.patch.models import assert_same, on_torch_devices

# By architecture, the width of the tables for heads of 16.
ROTARIES = {"llama": 16, "olmo2": 16, "phi3": 8, "cohere": 16, "glm": 8, "gpt_oss": 8}


def randn(*shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]


def ours(x, device):
    return None if x is None else ad.from_dlpack(x).to(device)


def theirs(x):
    return torch.from_dlpack(x.to("cpu"))


def rotary_case(name):
    """No entry of the tables repeats another, so each must be read from its own place."""
    module = importlib.import_module(f"transformers.models.{name}.modeling_{name}")
    q, k, cos, sin = randn((2, 3, 4, 16), (2, 3, 2, 16), *[(2, 3, ROTARIES[name])] * 2)
    return module.apply_rotary_pos_emb, [q.transpose(1, 2), k.transpose(1, 2), cos, sin]


@pytest.mark.parametrize(
    "name", ["llama", *[pytest.param(x, marks=pytest.mark.full) for x in list(ROTARIES)[1:]]]
)
def test_rotary(name, device):
    function, operands = rotary_case(name)
    formula = RotaryFunction(function).derive(torch.float32, torch.float32)
    results = _fused.rotary(*[ours(x, device) for x in operands], formula, False)
    for actual, expected in zip(results, function(*operands), strict=True):
        assert_same(theirs(actual), expected)


@on_torch_devices
@pytest.mark.parametrize("name", ROTARIES)
def test_rotarys_first_and_second_derivatives(name, device, ran):
    def derivatives(function):
        q, k, cos, sin = (x.to(device) for x in operands)
        inputs = q.clone().requires_grad_(), k.clone().requires_grad_()
        loss = sum(x.mul_(2).pow(3).sum() for x in function(*inputs, cos, sin))
        first = torch.autograd.grad(loss, inputs, retain_graph=True)
        again = torch.autograd.grad(loss, inputs, create_graph=True)
        return *first, *torch.autograd.grad(sum(x.square().sum() for x in again), inputs)

    function, operands = rotary_case(name)
    found = derivatives(RotaryFunction(function))
    for actual, expected in zip(found, derivatives(function), strict=True):
        assert_same(actual, expected)
    assert ran["rotary"] == 6


def test_tables_that_need_a_gradient_get_it(ran):
    function, (q, k, cos, sin) = rotary_case("llama")
    RotaryFunction(function)(q, k, cos.requires_grad_(), sin)[0].sum().backward()
    assert_same(cos.grad, q.sum(1))
    assert not ran


def assert_near_in_bfloat16(actual, expected):
    assert actual.dtype is ad.bfloat16
    assert (theirs(actual).double() - expected).norm() < 6e-3 * expected.norm()


@pytest.mark.full
@pytest.mark.parametrize("tokens", [1, 20])
def test_a_norm_with_an_offset_and_rotary_with_wider_tables(tokens, device):
    x, weight = randn((1, 2, tokens, 64), (64,), dtype=torch.bfloat16)
    formula = Norm(False, 1e-3, (64,), "weight", offset=1)
    normed = _fused.norm(ours(x, device), ours(weight, device), None, formula)
    expected = functional.rms_norm(x.double(), (64,), 1 + weight.double(), 1e-3)
    assert_near_in_bfloat16(normed, expected)
    function, tables = rotary_case("olmo2")[0], randn((1, tokens, 64), (1, tokens, 64))
    formula = RotaryFunction(function).derive(torch.bfloat16, torch.float32)
    (turned,) = _fused.rotary(
        ours(x, device), None, *[ours(t, device) for t in tables], formula, False
    )
    assert_near_in_bfloat16(turned, function(x.double(), x.double(), *tables)[0])


@pytest.mark.full
@pytest.mark.parametrize("scheme", [None, "int8"])
def test_a_gated_mlp(scheme, device):
    x, *weights = randn((1, 1, 64), (96, 64), (96, 64), (64, 96), dtype=torch.bfloat16)
    layers = [(ours(weight, device), None, None) for weight in weights]
    if scheme:
        layers = [(None, ad.ops.quantize_to_scheme(layer[0], scheme), None) for layer in layers]
        weights = [theirs(layer[1].dequantize()) for layer in layers]
    actual = _fused.mlp(ours(x, device), *layers[0], *layers[1], *layers[2], "silu", True)
    x, gate, up, down = (each.double() for each in (x, *weights))
    assert_near_in_bfloat16(actual, (functional.silu(x @ gate.T) * (x @ up.T)) @ down.T)


def attended(q, k, v, mask):
    q, k, v = q.double(), k.double(), v.double()
    mixed = functional.scaled_dot_product_attention(q, k, v, mask, scale=0.2, enable_gqa=True)
    return mixed.transpose(1, 2)


def cache_case(keys, dtype=torch.float32):
    q, k, v, noise = randn((2, 4, 1, 16), (2, 2, keys, 16), (2, 2, keys, 32), (2, 1, 1, keys))
    noise[..., -1] = 1
    return q.to(dtype), k.to(dtype), v.to(dtype), noise > -0.5


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 2e-2), (torch.float32, 1e-5)])
@pytest.mark.parametrize("typical", [4, 512])
def test_one_plan_attends_to_a_cache_of_any_length(typical, dtype, tolerance, device):
    for keys in (1, 5, 131, 600):
        q, k, v, mask = cache_case(keys, dtype)
        starts = [ours(x, device)[:, :, :1] for x in (k, v)]
        numbers = keys, *k.stride()[:2], *v.stride()[:2], keys
        actual = _fused.attention_to_cache(
            ours(q, device), *starts, ours(mask, device)[..., :1], *numbers, typical, 0.2
        )
        expected = attended(q, k, v, mask)
        torch.testing.assert_close(theirs(actual).double(), expected, rtol=0, atol=tolerance)


@on_torch_devices
@pytest.mark.parametrize(
    ("is_taken", "change"),
    [
        (True, lambda k, v, mask: (k, v, mask[:1])),
        (True, lambda k, v, mask: (k, v, mask[:1].expand(2, -1, -1, -1))),
        (True, lambda k, v, mask: (k, v, mask.repeat(1, 1, 1, 2)[..., 7:])),
        (True, lambda k, v, mask: (functional.pad(k.flatten(), (1, 0))[1:].view(k.shape), v, mask)),
        (False, lambda k, v, mask: (k[:, :, 2:], v[:, :, 2:], None)),
        (False, lambda k, v, mask: (k[:1], v[:1], None)),
        (False, lambda k, v, mask: (k, v[:, :, 2:].contiguous(), None)),
        (False, lambda k, v, mask: (k[:, :, :0], v[:, :, :0], None)),
        (False, lambda k, v, mask: (k, v.double(), None)),
        (False, lambda k, v, mask: (k, v.requires_grad_(), None)),
        (False, lambda k, v, mask: (k, v, mask.expand(2, 4, 1, 7))),
        (False, lambda k, v, mask: (k, v, mask[..., :1])),
    ],
)
def test_a_cache_is_read_as_it_lies_or_not_at_all(is_taken, change, device):
    q, *cache = (x.to(device) for x in cache_case(7))
    attend_to_cache(q, *cache, 0.2)
    cache = change(*cache)
    actual = attend_to_cache(q, *cache, 0.2)
    assert (actual is not None) == is_taken
    if is_taken:
        assert_same(actual.double(), attended(q, *cache))
