"""`scaled_mm` against float64 by the formula, and against PyTorch's own 8-bit products."""

import gc
from types import SimpleNamespace

import pytest
import torch

import adapter as ad
from adapter import ops
from adapter.ops._dispatch import forget_plans
from tests import simulator
from tests.support import assert_close, assert_equal, put, randn

E4M3, E5M2, INT8 = torch.float8_e4m3fn, torch.float8_e5m2, torch.int8
GEMM, MAP = "cuBLASLt matmul, epilogue DEFAULT", "adapter map_elements"


def narrow(*shape, dtype=E4M3, seed=0):
    """Floats are multiples of 1/2, so that even a GPU's short accumulators hold their sums."""
    values = randn(*shape, seed=seed)
    return ((values * 60).clamp(-128, 127) if dtype is INT8 else (values * 3).round() / 2).to(dtype)


def operands(device, m=5, k=32, n=16, dtypes=(E4M3, E4M3), batch=((), ())):
    """Two factors that lie as activations and weights do, and their float64 product."""
    x = narrow(*batch[0], m, k, dtype=dtypes[0])
    weight = narrow(*batch[1], n, k, dtype=dtypes[1], seed=1)
    return put(x, device), put(weight, device).mT, x.double() @ weight.double().mT


def names(explanation):
    return [
        f"copy {step.copy.split()[0]}" if step.copy else f"{step.library} {step.kernel}"
        for step in explanation.steps
    ]


def test_it_agrees_with_pytorch(device):
    x, weight = randn(16, 32).to(E4M3), randn(48, 32).to(E4M3)
    scales = torch.tensor(0.25), torch.tensor(3.0)
    expected = torch._scaled_mm(x, weight.T, *scales, out_dtype=torch.float32)
    result = ops.scaled_mm(put(x, device), put(weight, device).T, *(put(s, device) for s in scales))
    assert_close(result, expected, torch.float32, noise=1e-5)
    x, other = narrow(17, 24, dtype=INT8), narrow(24, 8, dtype=INT8)
    assert_equal(put(x, device).scaled_mm(put(other, device)), torch._int_mm(x, other))


@pytest.mark.parametrize(
    ("dtypes", "kinds", "out_dtype", "activation"),
    [
        ((E4M3, E4M3), ("one", "one", "vector"), torch.bfloat16, "gelu_tanh"),
        ((E4M3, E5M2), ("number", "number", None), torch.float32, "silu"),
        ((E5M2, E4M3), ("each", "each", "vector"), torch.float16, None),
        ((E5M2, E5M2), ("each", "number", "matrix"), torch.float32, None),
        ((E4M3, E4M3), (None, "each", None), torch.float32, None),
        ((E4M3, E4M3), ("each", "one", "matrix"), torch.bfloat16, "relu"),
        ((INT8, INT8), ("each", "each", "vector"), torch.bfloat16, None),
    ],
)
def test_scales_bias_and_activation(device, dtypes, kinds, out_dtype, activation):
    x, other, product = operands(device, dtypes=dtypes)
    given = []
    for kind, shape in zip(kinds, [(5, 1), (1, 16)], strict=False):
        each = (randn(*shape) * 4).round() / 8
        scale = {"one": torch.tensor([-0.375]), "each": each, "number": 0.75, None: None}[kind]
        product = product * (1 if scale is None else scale)
        given.append(put(scale, device) if torch.is_tensor(scale) else scale)
    bias = kinds[2] and randn(*{"vector": (16,), "matrix": (5, 16)}[kinds[2]], dtype=out_dtype)
    result = x.scaled_mm(
        other, *given, put(bias, device), out_dtype=out_dtype, activation=activation
    )
    expected = product if bias is None else product + bias
    if activation == "gelu_tanh":
        expected = torch.nn.functional.gelu(expected, approximate="tanh")
    elif activation:
        expected = getattr(torch.nn.functional, activation)(expected)
    assert_close(result, expected, out_dtype)


def test_a_vector_scales_the_rows_of_x_even_if_the_result_is_square(device):
    x, other, product = operands(device, m=16)
    scale = torch.arange(16.0)
    assert_close(x.scaled_mm(other, put(scale, device)), product * scale[:, None], torch.float32)
    assert_close(x.scaled_mm(other, None, put(scale, device)), product * scale, torch.float32)


@pytest.mark.parametrize("dtype", [E4M3, INT8])
@pytest.mark.parametrize("layout", ["dense", "offset", "transposed"])
def test_odd_sizes_and_layouts(device, dtype, layout):
    x, other = narrow(3, 21, dtype=dtype), narrow(21, 7, dtype=dtype)
    given = [put(each, device, layout) for each in (x, other)]
    result = ops.scaled_mm(given[0], given[1][::-1])
    expected = x.double() @ other.double().flip(0)
    assert_equal(result, expected.to(torch.int32 if dtype is INT8 else torch.float32))


@pytest.mark.parametrize("batch", [((3,), ()), ((3,), (3,)), ((2, 1), (3,)), ((9, 1), (10,))])
def test_batches_broadcast_and_have_their_own_scales(device, batch):
    x, other, product = operands(device, batch=batch)
    scale = (randn(*batch[0], 5, 1) * 4).round()
    assert_close(x.scaled_mm(other, 2.0), 2 * product, torch.float32)
    assert_close(x.scaled_mm(other, put(scale, device)), product * scale, torch.float32)


def test_out_sets_the_dtype_and_may_lie_anyhow(device):
    x, other, product = operands(device)
    out = put(torch.zeros(5, 16, dtype=torch.float16), device, "transposed")
    assert x.scaled_mm(other, 0.5, out=out) is out
    assert_close(out, product / 2, torch.float16)


def test_empty_sums_and_results(device):
    x, other, _ = operands(device, k=0)
    assert_equal(x.scaled_mm(other, 2.0, bias=ad.ones(16, device=device)), torch.ones(5, 16))
    x, other, _ = operands(device, m=0, dtypes=(INT8, INT8), batch=((2,), ()))
    assert_equal(x.scaled_mm(other), torch.zeros(2, 0, 16, dtype=torch.int32))


def test_a_nan_reaches_its_row(device):
    x, weight = narrow(2, 16).float(), narrow(16, 16)
    x[1, 3] = torch.nan
    result = ops.scaled_mm(put(x.to(E4M3), device), put(weight, device).T, activation="relu")
    assert_close(result, (x.double() @ weight.double().T).relu(), torch.float32)


def test_a_scaled_int8_sum_does_not_wrap(device):
    x = put(torch.full((1, 2**17), -128, dtype=INT8), device)
    assert x.scaled_mm(x.T, 2.0**-31).item() == 1


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": ad.ones(5, 32)}, TypeError, "x must be float8_e4m3fn, float8_e5m2 or int8"),
        ({"other": ad.ones(32, 16, dtype=ad.int8)}, TypeError, "other must be float8_e4m3fn or"),
        ({"other": put(narrow(31, 16), "cpu")}, ValueError, r"cannot multiply .* \(31, 16\)"),
        ({"other": put(narrow(32), "cpu")}, ValueError, "cannot multiply"),
        ({"scale_a": ad.ones(1, 16)}, ValueError, r"scale_a .* each row .* shape \(1, 16\)"),
        ({"scale_b": ad.ones(5)}, ValueError, "scale_b .* each column of other"),
        ({"scale_a": ad.ones(1, dtype=ad.int32)}, TypeError, "scale_a must be float32"),
        ({"scale_b": 1j}, TypeError, "scale_b must be a real number"),
        ({"bias": ad.ones(5)}, ValueError, "bias has shape"),
        ({"out_dtype": ad.int32}, TypeError, "out_dtype must be float32, float16 or bfloat16"),
        ({"out": ad.ones(5, 16, dtype=ad.int32)}, TypeError, "out must be float32"),
        ({"activation": "swiglu"}, ValueError, "activation must be"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    x, other, _ = operands("cpu")
    with pytest.raises(error, match=f"scaled_mm: {message}"):
        ops.scaled_mm(**{"x": x, "other": other} | change)


@pytest.mark.sim
def test_routes():
    def steps(*arguments, **options):
        return names(ad.explain(ops.scaled_mm, *arguments, **options))

    def ones(*shape, dtype=torch.float32):
        return put(torch.ones(shape, dtype=dtype), "cuda")

    x, other, _ = operands("cuda")
    bias = ones(16, dtype=torch.bfloat16)
    assert steps(x, other, ones(1), 2.0, use_fast_accum=True) == [GEMM]
    assert steps(x, other, ones(5, 1), ones(1, 16), bias, out_dtype=ad.bfloat16) == [
        "cuBLASLt matmul, epilogue BIAS"
    ]
    assert steps(x, other.contiguous()) == ["copy other", GEMM]
    x, other, _ = operands("cuda", dtypes=(INT8, INT8), batch=((2,), (2,)))
    assert steps(x, other) == [GEMM]
    assert steps(x, other, 0.5) == [GEMM, MAP]
    x, other, _ = operands("cuda", dtypes=(E5M2, E5M2))
    assert steps(x, other) == ["copy x", "copy other", GEMM]


@pytest.mark.sim
@pytest.mark.parametrize("dtype", [E4M3, INT8])
def test_products_that_cublaslt_refuses_still_run(dtype):
    x, other, product = operands("cuda", m=9, dtypes=(dtype, dtype))
    forget_plans()
    with simulator.no_cublas_algorithms():
        done = ad.explain(ops.scaled_mm, x, other, 0.5)
    forget_plans()
    assert {step.library for step in done.steps} == {"adapter"}
    assert_close(done.result, product / 2, torch.float32)


@pytest.mark.sim
@pytest.mark.parametrize(
    ("capability", "expected"),
    [((8, 0), ["copy x", "copy other", GEMM, MAP]), ((8, 9), [GEMM, MAP]), ((10, 0), [GEMM, MAP])],
)
def test_other_gpus_do_without_float8_or_vectors_of_scales(capability, expected, monkeypatch):
    runtime = SimpleNamespace(gpu=SimpleNamespace(capability=capability))
    monkeypatch.setattr("adapter._backends.cuda.scaled.runtime_of", lambda value: runtime)
    x, other, product = operands("cuda")
    scale = torch.arange(5.0)[:, None]
    forget_plans()
    done = ad.explain(x.scaled_mm, other, put(scale, "cuda"))
    forget_plans()
    assert names(done) == expected
    assert_close(done.result, product * scale, torch.float32)


@pytest.mark.sim
def test_a_graph_reads_each_calls_scales_and_nothing_leaks():
    def live_after_use():
        x, other, product = operands("cuda")
        captured = ad.capture(lambda x, scale, other=other: x.scaled_mm(other, scale, 0.5))
        for scale in (1.0, 2.0, 3.0):
            result = captured(x, put(torch.tensor([scale]), "cuda"))
            assert_close(result, product * scale / 2, torch.float32)
        del captured, result, x, other
        forget_plans()
        gc.collect()
        ad.synchronize()
        return simulator.live_allocations(), simulator.live_handles()

    assert live_after_use() == live_after_use()
