"""QTensors of existing codes, as arguments of ops, and in the products that take panels."""

import random

import numpy as np
import pytest
import torch

import adapter as ad
from adapter.ops import _dispatch, _planning, _quantized_matmul
from adapter.ops._generated import _quantized_matmul as _generated
from tests.onnx_oracle import run_node
from tests.support import assert_close, assert_equal, get, put, randn


def whole_numbers(*shape, seed=0):
    """Their products and sums are exact."""
    return (randn(*shape, seed=seed) * 3).round().clamp(-7, 7)


def int8_weight(device, *shape):
    """A QTensor, and its values."""
    codes, scales = whole_numbers(*shape), 2 ** whole_numbers(*shape[:-1], 1, seed=1).clamp(-2, 2)
    q = ad.QTensor(put(codes.to(torch.int8), device), "int8", shape, put(scales, device))
    return q, codes * scales


def test_codes_and_scales_are_shared():
    codes, scales = np.ones((2, 70), np.uint8)[:, 3:35], np.ones((2, 2), np.float32).T
    q = ad.QTensor(codes, "int4_g32", [2, 64], scales)
    assert (q.codes.data_ptr(), q.scales.data_ptr()) == (codes.ctypes.data, scales.ctypes.data)
    assert (q.scheme, q.shape, q.axis, q.block_size) == ("int4_g32", (2, 64), 1, 32)
    assert (q.ndim, q.numel(), q.nbytes, q.zero_points) == (2, 128, 80, None)
    assert q.is_quantized and not q.codes.is_quantized and q.quantized_view() is q
    assert q.to("cpu").codes.data_ptr() == codes.ctypes.data
    assert repr(ad.QTensor()) == "QTensor('int8', shape=(0,), device='cpu')"
    nibbles = ad.tensor([[1, -2], [3, 4]], ad.int4)
    view = nibbles.quantized_view(ad.tensor([1.0, 0.5]), None, 0)
    assert view.codes.data_ptr() == nibbles.data_ptr()
    assert view.dequantize(ad.float64).tolist() == [[1, -2], [1.5, 2]]
    assert repr(view) == "QTensor('affine_int4', shape=(2, 2), axis=0, block_size=0, device='cpu')"


def test_the_weights_of_onnx_runtime_are_used_as_they_lie():
    x, scales = randn(3, 64), randn(5 * 2)
    codes = torch.randint(256, (5, 2, 16), generator=torch.Generator().manual_seed(0)).byte()
    options = {"domain": "com.microsoft", "K": 64, "N": 5, "block_size": 32}
    (expected,) = run_node("MatMulNBits", [x, codes, scales], bits=4, **options)
    for weight in (
        ad.QTensor(codes, "int4_g32", (5, 64), scales),
        ad.QTensor(codes, "affine_uint4", (5, 64), scales, 8, block_size=32),
    ):
        assert_close(ad.ops.qlinear_woq(x, weight), expected, torch.float32, 1e-4)
    inputs = [x, codes.view(-1), scales[:5]]
    (expected,) = run_node("MatMulBnb4", inputs, quant_type=1, **options | {"block_size": 64})
    weight = ad.QTensor(inputs[1], "nf4", (5, 64), inputs[2])
    assert_close(ad.ops.qlinear_woq(x, weight), expected, torch.float32, 1e-5)


BYTES, ONES = np.zeros((2, 16), np.uint8), np.ones(2, np.float32)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((BYTES, "int3", (2, 16)), {}, ValueError, "scheme must be 'int8', "),
        ((None, "int8", (2, 16)), {}, TypeError, "codes must be a tensor"),
        ((BYTES, "int8", (2, 16)), {}, ValueError, "needs scales"),
        ((BYTES, "affine_int8", (2, 16)), {}, ValueError, "needs scales"),
        ((BYTES, "q4_0", (2, 32), ONES), {}, ValueError, "keeps its scales among the codes"),
        ((BYTES, "q4_0", (2, 32)), {}, ValueError, r"codes has shape \(2, 16\), .*need \(2, 18\)"),
        ((BYTES, "q4_0", (2, 30)), {}, ValueError, "a multiple of 32"),
        ((BYTES, "int8", (16, 2), 1.0), {}, ValueError, r"codes has shape \(2, 16\)"),
        ((BYTES, "int8", (2, 16), ONES[:1]), {}, ValueError, r"scales has shape \(1,\)"),
        ((BYTES, "int8", (2, 16), ONES, 0), {}, ValueError, "has no zero points"),
        (
            (BYTES, "int8", (2, 16), ONES),
            {"axis": 0},
            ValueError,
            "cannot have axis 0",
        ),
        ((BYTES.T, "int8", (16, 2), 1.0), {}, ValueError, "needs dense rows"),
        ((ONES, "int8", (2,), 1.0), {}, TypeError, "codes must be uint8 or int8; got float32"),
        ((ad.zeros(2, 3, dtype=ad.int4), "affine_int4", (2, 3), 1), {}, ValueError, "whole bytes"),
    ],
)
def test_parts_that_do_not_fit(arguments, options, error, message):
    with pytest.raises(error, match=f"^QTensor: .*{message}"):
        ad.QTensor(*arguments, **options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, w: x.qlinear_woq(x), TypeError, "weight must be a QTensor; got Tensor"),
        (lambda x, w: x.qlinear_woq(None), TypeError, "weight must be a QTensor; got NoneType"),
        (lambda x, w: x.linear(w), TypeError, "weight must be a tensor .*QTensor"),
        (lambda x, w: x.T.qlinear_woq(w), ValueError, r"\(8, 2\) by the transpose of weight"),
        (lambda x, w: x.qmatmul_woq(w), ValueError, r"\(2, 8\) by other of shape \(3, 8\)"),
        (lambda x, w: x[0, 0].qlinear_woq(w), ValueError, r"x of shape \(\)"),
        (lambda x, w: x.qlinear_woq(int8_weight("cpu", 1, 3, 8)[0]), ValueError, r"\[out, in\]"),
        (lambda x, w: x.qlinear_woq(w, x[0]), ValueError, r"bias has shape \(8,\)"),
        (lambda x, w: x.qlinear_woq(w, activation="swiglu"), ValueError, "two equal halves"),
        (lambda x, w: x.qlinear_woq(w, compute_mode="fast"), ValueError, "'exact_fp' or 'int8'"),
        (lambda x, w: x.to(ad.int8).qlinear_woq(w), TypeError, "x must be float32"),
        (lambda x, w: x.qlinear_woq_(w, x), ValueError, r"out has shape \(2, 8\)"),
        (lambda x, w: ad.Tensor.fake(x).qlinear_woq_(w, x[:, :3]), ValueError, "x is fake"),
        (lambda x, w: w.dequantize(ad.int8), TypeError, "dtype must be float32"),
        (
            lambda x, w: ad.Tensor.fake(ad.FakeTensor(8, device="cuda:3")).qlinear_woq(w),
            ValueError,
            "x is on cuda:3, but weight is on cpu",
        ),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=f"^\\w+: .*{message}"):
        call(ad.ones(2, 8), int8_weight("cpu", 3, 8)[0])


def test_a_repeat_call_is_one_lookup(monkeypatch):
    x = whole_numbers(2, 32)
    ours, (first, _), (second, values) = put(x, "cpu"), *(int8_weight("cpu", 4, 32) for _ in "12")
    first.codes.zero_()
    ours.qlinear_woq(first)
    monkeypatch.delattr(_dispatch.Op, "call")
    assert_equal(ours.qlinear_woq(second), x @ values.T)


def test_out_may_overlap_x_or_the_scales():
    x, (weight, values) = whole_numbers(32), int8_weight("cpu", 32, 32)
    ours = put(x, "cpu")
    assert ours.qlinear_woq_(weight, ours) is ours
    assert_equal(ours, values @ x)
    out = weight.scales[::-1, 0]
    assert_equal(put(x, "cpu").qmatmul_woq_(weight, out), x @ values)


def test_streams_tracing_and_capture(device):
    x, (weight, values) = whole_numbers(2, 32), int8_weight(device, 4, 32)
    ours, stream = put(x, device), ad.Stream.create(device)
    with ad.placement(stream):
        weight.scales.mul_(2)
    with ad.tracing():
        traced = ours.qlinear_woq(weight)
    weight.scales.mul_(0.5)
    assert_equal(traced, x @ values.T * 2)
    stream.release()

    with ad.tracing():
        pending = put(values, device).quantize_to_scheme("int8", 0.25)
    ad.eval(pending)
    assert_equal(pending.codes, (values * 4).to(torch.int8))

    calls = []

    @ad.capture
    def step(x, weight):
        calls.append(weight.scheme)
        return x.qlinear_woq(weight), x.quantize_to_scheme("int8", 0.25)

    for sign in (1, -1, 1):
        signed = ad.QTensor(weight.codes, "int8", weight.shape, weight.scales * sign)
        product, quantized = step(put(x * sign, device), signed)
        assert_equal(product, x @ values.T)
        assert_equal(quantized.codes, (x * sign * 4).to(torch.int8))
    assert calls == ["int8"]
    with pytest.raises(ValueError, match="x has a magnitude of inf"):
        step(put(x.abs() + torch.inf, device), signed)[1].synchronize()


@pytest.fixture
def small_panels(monkeypatch):
    monkeypatch.setattr(_quantized_matmul, "CPU_PANEL", 130)
    monkeypatch.setattr(_quantized_matmul, "GPU_PANEL", 130)
    _dispatch.forget_plans()
    yield
    _dispatch.forget_plans()


def test_a_k_by_n_weight_is_decoded_in_panels(device, small_panels):
    x, bias, (weight, values) = whole_numbers(3, 8), whole_numbers(40), int8_weight(device, 8, 40)
    arguments = (put(x, device), weight, put(bias, device))
    assert_equal(ad.ops.qmatmul_woq(*arguments), x @ values + bias)
    assert str(ad.explain(ad.ops.qmatmul_woq, *arguments)).count("dequantize") == 3


@pytest.mark.parametrize("dtype", [ad.float32, pytest.param(ad.float64, marks=pytest.mark.full)])
def test_working_memory_does_not_grow_with_the_weight(dtype):
    def temporaries(columns):
        weight = ad.QTensor(ad.empty(1024, columns, dtype=ad.int8), "int8", (1024, columns), 1.0)
        x = ad.empty(512, 1024, 2, dtype=dtype)[..., 0]
        key = (x._layout, weight._quantized_layout, None, None, False, False, "exact_fp", None)
        recipe = _planning.make_recipe(_generated._qmatmul_woq_op, key)
        recipe.program.lower()
        used = [x for launch in recipe.program.launches for x in launch.operands]
        return sum(b.nbytes for b in {x.buffer for x in used} if b is not recipe.results[0].buffer)

    assert 4 << 20 < temporaries(2048) == temporaries(16384)


@pytest.mark.parametrize(
    "scheme", ["int4_g32", "q8_0", pytest.param("q6_k", marks=pytest.mark.full)]
)
def test_panels_start_at_whole_blocks(scheme, small_panels):
    x, weight = randn(3, 5), put(randn(5, 512), "cpu").quantize_to_scheme(scheme)
    expected = x.double() @ get(weight.dequantize()).double()
    assert_close(ad.ops.qmatmul_woq(x, weight), expected, torch.float32)


def random_product(rng, device, dtype):
    """Our call with random ranks, sharing of scales and options, and PyTorch's result."""
    m, k, n = rng.choice([0, 1, 3, 3]), rng.choice([0, 5, 9, 40]), rng.choice([2, 14, 38])
    transpose_a, transpose_b = rng.random() < 0.3, rng.random() < 0.5
    batch, weights = rng.choice([((), ()), ((2,), ()), ((), (3,)), ((2, 1), (1, 3)), ((3,), (3,))])
    x = whole_numbers(*batch, m, k) if batch or rng.random() < 0.8 else whole_numbers(k)
    shape = (*weights, *((n, k) if transpose_b else (k, n))) if rng.random() < 0.9 else (k,)
    axis, size = rng.randrange(len(shape)), rng.choice([1, 2, 3, 4])
    blocks = [-(-length // size) if at == axis else length for at, length in enumerate(shape)]
    scales = 2 ** whole_numbers(*blocks).clamp(-1, 1)
    values = whole_numbers(*shape) * scales.repeat_interleave(size, axis).narrow(
        axis, 0, shape[axis]
    )
    weight = ad.ops.quantize(values, scales, None, axis, out_dtype=ad.int4, block_size=size)
    product = x.double() @ (values.mT if transpose_b and values.ndim > 1 else values).double()
    bias = whole_numbers(*product.shape[rng.choice([-1, -2]) :]).to(dtype)
    expected, activation = (product + bias).relu(), "relu"
    if values.ndim > 1 and rng.random() < 0.3:
        gate, up = (product + bias).chunk(2, -1)
        expected, activation = gate.relu() * up, "reglu"
    x = put((x.mT if transpose_a and x.ndim > 1 else x).to(dtype), device)
    out = put(torch.ones_like(expected, dtype=dtype), device, rng.choice(["dense", "transposed"]))
    options = {"activation": activation, "transpose_a": transpose_a, "transpose_b": transpose_b}
    assert x.qmatmul_woq_(weight.to(device), out, put(bias, device), **options) is out
    assert_equal(out, expected.to(dtype))


@pytest.mark.parametrize(
    ("dtype", "count"),
    [
        pytest.param(torch.float32, 8, marks=pytest.mark.cpu),
        pytest.param(torch.float64, 2, marks=pytest.mark.cpu),
        *(pytest.param(d, 60, marks=pytest.mark.full) for d in (torch.float32, torch.float64)),
        pytest.param(torch.bfloat16, 20, marks=pytest.mark.full),
    ],
    ids=str,
)
def test_random_products_equal_pytorch(device, dtype, count, small_panels):
    for seed in range(count):
        random_product(random.Random(seed), device, dtype)
