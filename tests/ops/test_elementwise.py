import itertools
import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import adapter as ad
from tests.support import FLOATS, LAYOUTS, assert_close, assert_equal, get, put, randn

ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": F.relu,
    "relu2": lambda x: F.relu(x) ** 2,
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "elu": F.elu,
    "celu": F.celu,
    "selu": F.selu,
    "gelu": lambda x: x * torch.special.ndtr(x),
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "fast_gelu": lambda x: F.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "silu": F.silu,
    "swish": F.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "mish": F.mish,
    "softplus": F.softplus,
    "softsign": F.softsign,
    "hardsigmoid": F.hardsigmoid,
    "hardswish": F.hardswish,
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_add_and_mul_in_any_layout(device, dtype, layout):
    x, y = randn(3, 5, 43, dtype=dtype), randn(5, 43, dtype=dtype)
    ours, other = put(x, device, layout), put(y, device, layout)
    assert_equal(ours + other, x + y)
    assert_equal(ours * other, x * y)


@pytest.mark.parametrize("size", [0, 1, 7, 8, 9, 31, 4097, 70001])
def test_every_length(device, size):
    x, y = randn(size, dtype=torch.bfloat16), randn(size, dtype=torch.bfloat16, seed=1)
    assert_equal(put(x, device) + put(y, device), x + y)


@pytest.mark.parametrize("seed", range(12))
def test_random_broadcasts(device, seed):
    pick = random.Random(seed)
    full = [pick.choice([1, 2, 3, 5, 17]) for _ in range(pick.randint(0, 4))]
    shapes = [[pick.choice([1, n, n]) for n in full[pick.randint(0, 1) :]] for _ in range(2)]
    x, y = (randn(*shape, seed=i) for i, shape in enumerate(shapes))
    ours = ad.ops.add(
        put(x, device, pick.choice(LAYOUTS)), put(y, device, pick.choice(LAYOUTS)), -3
    )
    assert_close(ours, x.double() - 3 * y.double(), torch.float32)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_over_their_whole_range(device, name):
    extremes = torch.tensor([0.0, 1e-20, 1e-4, 19.9, 20.1, 87.2, 88.9, 200.0, 1e18, math.nan])
    x = torch.cat([torch.linspace(-12, 12, 2001), extremes, -extremes])
    expected = ACTIVATIONS[name](x.double())
    assert_close(put(x, device).mul(1, activation=name), expected, torch.float32, noise=1e-7)


@pytest.mark.parametrize("name", ["relu", "sigmoid", "tanh", "elu", "softplus", "hardsigmoid"])
def test_activations_at_infinity(device, name):
    x = torch.tensor([math.inf, -math.inf])
    assert_equal(put(x, device).mul(1, activation=name), ACTIVATIONS[name](x))


def test_float64_keeps_its_precision(device):
    x = randn(50, dtype=torch.float64)
    ours = put(x, device).add(1e-9, activation="gelu")
    assert_close(ours, F.gelu(x + 1e-9), torch.float64, noise=1e-15)


def test_result_dtypes_are_pytorchs():
    names = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
    operands = [torch.ones(shape, dtype=getattr(torch, n)) for n in names for shape in [(0,), ()]]
    for x, y in itertools.product(operands[::2], [*operands, True, 2, 2.5]):
        assert f"torch.{ad.ops.mul(x, y).dtype}" == str((x * y).dtype), (x, y)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64])
def test_integers_wrap_as_in_pytorch(device, dtype):
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randint(-(2**62), 2**62, (2, 37), generator=generator)
    x, y = ((x > 0, y > 0) if dtype is torch.bool else (x.to(dtype), y.to(dtype)))  # fmt: skip
    assert_equal(put(x, device) + put(y, device), x + y)
    assert_equal(put(x, device) * put(y, device), x * y)


@pytest.mark.parametrize("alpha", [-1, 0, 2])
def test_alpha_on_booleans(device, alpha):
    x, y = torch.tensor([[True, True, False, False], [True, False, True, False]])
    assert_equal(put(x, device).add(put(y, device), alpha), x | (y & bool(alpha)))


def test_numbers_are_read_on_each_call_and_keyed_by_type(device):
    x = torch.tensor([1, 2, 2**60])
    ours = put(x, device)
    for number in [1, 1.0, True, 5, -2.5, np.float32(0.5), np.int64(3)]:
        assert_equal(ours + number, x + (number.item() if hasattr(number, "item") else number))
    assert_equal(3 * ours, 3 * x)
    assert_equal(ours.add(ours, alpha=2.0), 3 * x)


def test_a_transposed_input_gives_a_transposed_result(device):
    x = put(randn(4, 6), device).T
    assert (x + x).stride() == (1, 6)


def test_a_wider_destination_gets_the_wrapped_sum(device):
    x = torch.tensor([100, -100], dtype=torch.int8)
    out = ad.zeros(2, dtype=ad.int32, device=device)
    assert_equal(ad.ops.add(put(x, device), put(x, device), out=out), (x + x).int())


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("width", "layout"), [(64, "dense"), (37, "dense"), (16, "stepped")])
def test_swiglu(device, dtype, width, layout):
    x = 3 * randn(5, 2 * width, dtype=dtype)
    gate, up = x.chunk(2, -1)
    expected = F.silu(gate.double()) * up.double()
    assert_close(put(x, device, layout).swiglu(), expected, dtype)
    assert_close(put(gate, device).swiglu(up=put(up, device, layout)), expected, dtype)


def test_swiglu_with_gpt_oss_options(device):
    x = 6 * randn(9, 40)
    gate, up = x.double().chunk(2, -1)
    gate = gate.clamp(max=7)
    expected = gate * torch.sigmoid(1.702 * gate) * (up.clamp(-7, 7) + 1)
    assert_close(put(x, device).swiglu(1.702, 1, 7), expected, torch.float32)
    assert_equal(put(x, device).swiglu(limit=math.inf), get(put(x, device).swiglu()))
