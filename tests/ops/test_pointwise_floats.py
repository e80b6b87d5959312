"""Every pointwise op on floats, against PyTorch in float64."""

import math
import random
import zlib

import pytest
import torch
import torch.nn.functional as F

import adapter as ad
from tests.support import LAYOUTS, RELATIVE, assert_close, assert_equal, get, put, randn

UNARY = """
    abs acos acosh asin asinh atan atanh ceil cos cosh deg2rad erf erfc erfinv exp floor frac
    isfinite isinf isnan isneginf isposinf log log10 log1p log2 logical_not logit neg rad2deg
    reciprocal round rsqrt sgn sign sin sinc sinh sqrt square tan tanh trunc
"""
BINARY = """
    add sub mul div atan2 copysign eq ne lt le gt ge floor_divide fmod remainder fmax fmin maximum
    minimum clamp_min clamp_max hypot isclose logaddexp logaddexp2 logical_and logical_or
    logical_xor pow xlogy
"""
ACTIVATIONS = """
    celu elu hardshrink hardsigmoid hardswish hardtanh leaky_relu mish relu relu6 selu sigmoid silu
    softplus softshrink softsign
"""
Y = object()  # Stands for the second tensor.


def gelu(x):
    return 0.5 * x * torch.erfc(-x / math.sqrt(2))


def gelu_tanh(x):
    return F.gelu(x, approximate="tanh")


# The op's name and arguments, and its oracle: a function of x and y.
CASES = [
    *[(name, (), lambda x, y, n=name: getattr(x, n)()) for name in UNARY.split()],
    *[(name, (Y,), lambda x, y, n=name: getattr(x, n)(y)) for name in BINARY.split()],
    *[(name, (), lambda x, y, n=name: getattr(F, n)(x)) for name in ACTIVATIONS.split()],
    ("sub", (Y, 0.5), lambda x, y: x - 0.5 * y),
    ("div", (Y, "trunc"), lambda x, y: x.div(y, rounding_mode="trunc")),
    ("div", (Y, "floor"), lambda x, y: x.div(y, rounding_mode="floor")),
    ("div", (Y, None), torch.div),
    ("mod", (Y,), torch.remainder),
    ("mod", (Y, "c"), torch.fmod),
    ("mod", (Y, "fmod"), torch.fmod),
    ("clamp", (Y, 2), lambda x, y: x.clamp(y, torch.tensor(2.0, dtype=x.dtype))),
    ("clamp", (None, Y), lambda x, y: x.clamp(max=y)),
    ("clamp", (Y,), torch.clamp),
    ("isclose", (Y, 0.5, 0.25, True), lambda x, y: x.isclose(y, 0.5, 0.25, True)),
    ("xlog1py", (Y,), torch.special.xlog1py),
    *[("logit", (eps,), lambda x, y, e=eps: x.logit(e)) for eps in (2**-20, 0.625, -1)],
    ("nan_to_num", (1, 0, -2.5), lambda x, y: x.nan_to_num(1, 0, -2.5)),
    *[("pow", (p,), lambda x, y, p=p: x.pow(p)) for p in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.25)],
    ("celu", (0.25,), lambda x, y: F.celu(x, 0.25)),
    ("elu", (2, 0.5, 4), lambda x, y: torch.ops.aten.elu(x, 2, 0.5, 4)),
    ("gelu", (), lambda x, y: gelu(x)),
    ("gelu", ("tanh",), lambda x, y: gelu_tanh(x)),
    ("fast_gelu", (), lambda x, y: gelu_tanh(x)),
    ("quick_gelu", (), lambda x, y: x * torch.sigmoid(1.702 * x)),
    ("log_sigmoid", (), lambda x, y: F.logsigmoid(x)),
    ("leaky_relu", (-3,), lambda x, y: F.leaky_relu(x, -3)),
    ("prelu", (), lambda x, y: F.leaky_relu(x, 0.25)),
    ("hardtanh", (0, 2.5), lambda x, y: F.hardtanh(x, 0, 2.5)),
    ("hardshrink", (2,), lambda x, y: F.hardshrink(x, 2)),
    ("softshrink", (2,), lambda x, y: F.softshrink(x, 2)),
    ("softplus", (0.5, 1), lambda x, y: F.softplus(x, 0.5, 1)),
    ("softplus", (-2, 500), lambda x, y: F.softplus(x, -2, 500)),
    ("threshold", (0.5, -7), lambda x, y: F.threshold(x, 0.5, -7)),
    ("snake", (), lambda x, y: x + x.sin() ** 2 / (1 + 1e-9)),
    ("softcap_logits", (30,), lambda x, y: 30 * torch.tanh(x / 30)),
    ("softcap_logits", (0,), lambda x, y: x),
]
IDS = [f"{name}{[a for a in arguments if a is not Y] or ''}" for name, arguments, _ in CASES]
# PyTorch's vector and scalar loops give these different zeros, or its formula is not ours.
ANY_ZERO = "maximum minimum fmax fmin clamp clamp_min clamp_max softshrink log_sigmoid"
# These end in a sum that may cancel, which leaves the rounding of its terms.
CANCELLING = "sub sinc logaddexp logaddexp2 snake hardswish hardsigmoid"
# Their tails magnify the rounding of an inner argument, where they are all but zero.
STEEP = "gelu fast_gelu quick_gelu"


def samples(dtype):
    """Every pair of special values, then ordinary ones of several sizes."""
    special = torch.tensor([0, 0.5, 1, 2, 2.5, 3, 6, 20.5, 89, 120, 2**-20, 2**14, math.inf])
    special = torch.cat([special, -special, torch.tensor([math.nan])]).double()
    sizes = torch.tensor([0.01, 0.3, 1, 5], dtype=torch.float64).repeat(50)
    grid = torch.cartesian_prod(special, special).T
    return [torch.cat([grid[i], randn(200, seed=i) * sizes]).to(dtype) for i in range(2)]


def check(case, device, dtype, layout="dense"):
    name, arguments, oracle = case
    x, y = samples(dtype)
    expected = oracle(x.double(), y.double())
    arguments = [put(y, device, layout) if a is Y else a for a in arguments]
    result = getattr(put(x, device, layout), name)(*arguments)
    if expected.dtype is torch.bool:
        assert_equal(result, expected)
        return x, arguments, result
    expected = torch.where(expected.to(dtype).isinf(), expected.to(dtype), expected)
    noise = torch.finfo(dtype).smallest_normal
    if name in f"{CANCELLING} {STEEP}".split():
        noise = max(noise, 1e-15 if dtype is torch.float64 else 2e-7)
    assert_close(result, expected, dtype, noise)
    if name not in ANY_ZERO.split():
        zeros = (expected == 0) & (get(result) == 0)
        assert torch.equal(get(result)[zeros].signbit(), expected[zeros].signbit())
    return x, arguments, result


@pytest.mark.parametrize("case", CASES, ids=IDS)
def test_float32_in_every_form(device, case):
    x, arguments, result = check(case, device, torch.float32)
    name, ours = case[0], put(x, device)
    out = ad.empty_like(result)
    assert getattr(ad.ops, name)(ours, *arguments, out=out) is out
    assert_equal(out, get(result))
    # Storing a bool result as floats takes another kernel, and each is slow to simulate.
    if hasattr(ours, f"{name}_") and (device == "cpu" or result.dtype is ours.dtype):
        assert getattr(ours, f"{name}_")(*arguments) is ours
        assert_equal(ours, get(result).float())


@pytest.mark.parametrize("case", CASES, ids=IDS)
def test_float64(case):
    check(case, "cpu", torch.float64)


@pytest.mark.parametrize("case", CASES[::3], ids=IDS[::3])
def test_16_bit_floats_in_any_layout(case):
    pick = random.Random(zlib.crc32(case[0].encode()))
    check(case, "cpu", pick.choice([torch.float16, torch.bfloat16]), pick.choice(LAYOUTS))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(8))
def test_other_dtypes_and_layouts_on_a_gpu(device, seed):
    pick = random.Random(seed)
    dtype = [torch.float64, torch.float16, torch.float64, torch.bfloat16][seed % 4]
    check(pick.choice(CASES), device, dtype, pick.choice(LAYOUTS))


def test_each_op_on_real_dtypes_is_one_launch():
    x, y = ad.ones(3), ad.ones(3)
    for name, arguments, _ in CASES:
        arguments = [y if a is Y else a for a in arguments]
        assert len(ad.explain(getattr(x, name), *arguments).steps) == 1, name


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_frexp(device, dtype):
    limits = torch.finfo(dtype)
    extremes = [limits.max, limits.smallest_normal, limits.smallest_normal * limits.eps * 3]
    x = torch.cat([samples(dtype)[0], torch.tensor(extremes, dtype=dtype)])
    for ours, theirs in zip(put(x, device).frexp(), x.frexp(), strict=True):
        assert_equal(ours, theirs)


@pytest.mark.parametrize("decimals", [1, 3, -1, -2])
def test_round_to_decimals(device, decimals):
    x = torch.cat([samples(torch.float32)[0], 100 * randn(99)])
    assert_equal(put(x, device).round(decimals), x.round(decimals=decimals))


def test_round_keeps_values_that_have_no_digits_there():
    x = torch.tensor([3e38, -1e30, 1.5, 2e-41])
    assert_equal(put(x, "cpu").round(20)[:3], x[:3])
    assert_equal(put(x, "cpu").round(40), torch.tensor([3e38, -1e30, 1.5, 0]))


@pytest.mark.parametrize("dtype", RELATIVE)
def test_nan_to_num_defaults_to_the_dtypes_extremes(dtype):
    x = samples(dtype)[0]
    assert_equal(put(x, "cpu").nan_to_num(), x.nan_to_num())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_number_is_rounded_to_16_bits_where_pytorch_does_so(device, dtype):
    x = torch.tensor([0.1, 0.3, 0.7, 1, 7, 2048], dtype=dtype)
    ours = put(x, device)
    for number in (0.1, 0.3, 0.7, 2049):
        assert_equal(ours == number, x == number)
        assert_equal(ours % number, x % number)
        if device == "cpu":
            assert_equal(ours <= number, x <= number)
            assert_equal(ours.hardshrink(number), F.hardshrink(x, number))
            assert_equal(ours.threshold(number, 5), F.threshold(x, number, 5))
            assert_equal(ours > ad.tensor(number), x > torch.tensor(number))


def test_equal_numbers_are_not_confused(device):
    x = put(torch.tensor([-1.0]), device)
    for zero in (0.0, -0.0, 0.0):
        assert math.copysign(1, x.threshold(0, zero).item()) == math.copysign(1, zero)
        assert math.copysign(1, x.leaky_relu(zero).item()) == -math.copysign(1, zero)


def test_a_new_number_compiles_nothing(monkeypatch):
    from adapter._backends.cpu import compiler

    def calls(value):
        x.leaky_relu(value), x.elu(value, value, value), x.clamp(value, 9), x**value, value - x
        x.isclose(value, value), x.add(x, value), x.round(int(value)), x.nan_to_num(value)

    x = ad.ones(5)
    calls(2.5)
    monkeypatch.setattr(compiler, "_load", lambda *_: pytest.fail("a kernel was compiled"))
    for value in (2, 3.0, 7.25):
        calls(value)


def test_parameters_of_shape_c_lie_on_axis_1(device):
    x, alpha, beta = randn(2, 3, 3), randn(3, seed=1), randn(3, seed=2).abs() + 1
    ours = [put(tensor, device) for tensor in (x, alpha, beta)]
    assert_equal(ours[0].prelu(ours[1]), F.prelu(x, alpha))
    assert_equal(ours[0].prelu(ours[1][:1]), F.prelu(x, alpha[:1]))
    x, alpha, beta = x.double(), alpha.double()[:, None], beta.double()[:, None]
    expected = x + (alpha * x).sin() ** 2 / (beta + 0.5)
    assert_close(ours[0].snake(ours[1], ours[2], 0.5), expected, torch.float32)
    assert_close(ours[0].snake(ours[2][:, None]), x + (beta * x).sin() ** 2 / beta, torch.float32)


def test_parameters_leave_the_dtype_alone():
    x, caps = randn(2, 3, dtype=torch.bfloat16), torch.tensor([0.5, 0, 2])
    expected = torch.where(caps == 0, x, caps * torch.tanh(x.double() / caps))
    assert_close(ad.ops.softcap_logits(x, caps), expected, torch.bfloat16)
    assert ad.ops.prelu(x[0, 0], caps[:1]).shape == ()


@pytest.mark.parametrize(
    ("name", "arguments", "gate"),
    [("reglu", (), F.relu), ("geglu", (), gelu), ("geglu", ("tanh",), gelu_tanh)],
)
def test_gated_activations(device, name, arguments, gate):
    x = 3 * randn(5, 48)
    first, second = x.chunk(2, -1)
    expected = gate(first.double()) * second.double()
    assert_close(getattr(put(x, device), name)(*arguments), expected, torch.float32)
    apart = getattr(put(first, device), name)(*arguments, up=put(second, device))
    assert_close(apart, expected, torch.float32)


@pytest.mark.parametrize("dim", [0, -1])
def test_glu(device, dim):
    x = 3 * randn(6, 48)
    assert_close(put(x, device).glu(dim), F.glu(x.double(), dim), torch.float32)


def test_where(device):
    condition, x, y = randn(4, 1) > 0, randn(4, 7), torch.full((7,), math.nan)
    ours = [put(tensor, device) for tensor in (condition, x, y)]
    assert_equal(ad.ops.where(*ours), torch.where(condition, x, y))
    assert_equal(ours[1].where(ours[0], -math.inf), x.where(condition, -math.inf))
    assert_equal(ad.ops.where(ours[0], 2**62 + 1, 0), torch.where(condition, 2**62 + 1, 0))
