import math

import pytest
import torch
import torch.nn.functional as F

import adapter as ad
from tests.support import FLOATS, LAYOUTS, assert_close, assert_equal, put, randn

# One for each way in which a GPU shares a row out, and those that broke other libraries.
WIDTHS = [1, 8, 111, 576, 3584, 8200, 32768, 70000]


def rms(x, weight=1, eps=1e-6):
    x = x.double()
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_rms_norm_in_any_layout(device, dtype, layout):
    x, weight = randn(2, 3, 40, dtype=dtype), randn(40, dtype=dtype)
    ours = put(x, device, layout).rms_norm(40, put(weight, device, layout), eps=1e-6)
    assert_close(ours, rms(x, weight.double()), dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", WIDTHS)
def test_add_rms_norm_at_any_width(device, dtype, width):
    x, residual = randn(2, 3, width, dtype=dtype)
    weight = randn(width, dtype=torch.bfloat16)
    y, s = put(x, device).add_rms_norm(put(residual, device), weight=put(weight, device), eps=1e-6)
    assert_equal(s, x + residual)
    assert_close(y, rms(x + residual, weight.double()), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_add_rms_norm_with_every_option(device, dtype):
    x, first, second, post = randn(4, 5, 3, 8, dtype=dtype)
    skip, weight, bias = randn(3, 3, 8)
    on = [put(t, device) for t in (x, first, second, post, skip, weight, bias)]
    y, s = ad.ops.add_rms_norm(*on[:4], [3, 8], *on[4:], 0.1, activation="silu")
    total = (x.float() + first + second + skip).to(dtype)
    assert_equal(s, total)
    normed = F.rms_norm(total.double(), [3, 8], weight.double(), 0.1) + bias
    assert_close(y, F.silu(normed) + post, dtype)


def test_the_sum_is_a_new_tensor_even_without_a_residual(device):
    x = randn(2, 16)
    ours = put(x, device)
    y, s = ours.add_rms_norm()
    assert s.data_ptr() != ours.data_ptr()
    assert_equal(s, x)
    assert_close(y, rms(x, eps=torch.finfo(torch.float32).eps), torch.float32)


def test_default_eps_is_pytorchs(device):
    x = 1e-4 * randn(3, 16)
    assert_close(put(x, device).rms_norm([]), F.rms_norm(x, [16]), torch.float32)


def test_float16_squares_do_not_overflow(device):
    x = torch.full((1, 8), 300, dtype=torch.float16)
    assert_equal(put(x, device).rms_norm(8), torch.ones_like(x))


def test_several_axes_into_a_destination_that_cannot_merge_them(device):
    x = randn(2, 3, 4)
    out = put(torch.zeros_like(x), device, "transposed")
    assert ad.ops.rms_norm(put(x, device, "offset"), (3, 4), eps=0.5, out=out) is out
    assert_close(out, F.rms_norm(x.double(), [3, 4], eps=0.5), torch.float32)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("dim", "layout"), [(0, "dense"), (1, "offset"), *((-1, x) for x in LAYOUTS)]
)
def test_softmax_in_any_layout(device, dtype, dim, layout):
    x = 4 * randn(3, 21, 24, dtype=dtype)
    assert_close(put(x, device, layout).softmax(dim), x.double().softmax(dim), dtype, noise=3e-8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [*WIDTHS, 20001])
def test_softmax_at_any_width(device, dtype, width):
    x = randn(3, width, dtype=dtype) + torch.tensor([[-500], [0], [500]], dtype=dtype)
    assert_close(put(x, device).softmax(), x.double().softmax(-1), dtype, noise=0)


@pytest.mark.parametrize("width", [5, 70000])
def test_softmax_of_non_finite_rows_is_pytorchs(device, width):
    x = randn(6, width)
    x[0], x[1, -1], x[2, -1], x[3, 1:], x[4, :-1] = (
        -math.inf,
        math.inf,
        math.nan,
        -math.inf,
        -math.inf,
    )
    assert_close(put(x, device).softmax(), x.double().softmax(-1), torch.float32, noise=0)


def test_softmax_converts_first(device):
    x = 5 * randn(2, 30)
    narrowed, widened = put(x, device).softmax(dtype=ad.bfloat16), put(x.half(), device)
    assert_close(narrowed, x.bfloat16().double().softmax(-1), torch.bfloat16, noise=0)
    assert_close(widened.softmax(dtype=ad.float32), x.half().double().softmax(-1), torch.float32)
    assert ad.tensor(3.0, device=device).softmax().item() == 1


@pytest.mark.parametrize("shape", [(0, 4), (3, 0)])
def test_empty(device, shape):
    x = ad.empty(shape, device=device)
    assert x.softmax().shape == x.rms_norm([]).shape == x.add_rms_norm(x)[1].shape == shape
