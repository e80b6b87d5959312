import math

import numpy as np
import pytest
import torch

import adapter as ad
from adapter._backends.cpu import compiler
from tests.support import FLOATS, LAYOUTS, assert_close, assert_equal, get, put, randn

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [1, 13, 300, 49152])
def test_the_first_of_equal_maxima_wins(device, dtype, width):
    x = (randn(5, width).round().clamp(max=2) - 9).to(dtype)
    assert_equal(put(x, device).argmax(-1), x.argmax(-1))


@pytest.mark.parametrize("width", [7, 5000, 50001])
def test_nan_wins_and_infinities_compare(device, width):
    x = randn(4, width)
    x[0], x[1, 2], x[1, -2:], x[2, -1], x[3] = -math.inf, math.inf, math.nan, math.inf, math.nan
    assert_equal(put(x, device).argmax(1), x.argmax(1))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_axes_in_any_layout(device, layout):
    x = randn(3, 4, 5)
    ours = put(x, device, layout)
    assert_equal(ours.argmax(), x.argmax())
    assert_equal(ours.argmax(dim=1, keepdim=True), x.argmax(1, keepdim=True))
    assert_equal(
        ours.argmax([2, 0], index_dtype=ad.int32), x.transpose(0, 1).flatten(1).argmax(1).int()
    )


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("int64", [2**60, 2**60 + 1, -5]),
        ("uint64", [1, 2**63 + 1, 2**63]),
        ("int8", [-3, -2, -128]),
        ("bool", [False, True, True]),
        ("float64", [1, 1 + 1e-12, 1]),
    ],
)
def test_other_dtypes_compare_exactly(device, name, values):
    assert ad.tensor(values, name, device).argmax().item() == 1


def test_no_axes_and_no_rows(device):
    assert ad.tensor(4.0, device=device).argmax().item() == 0
    assert ad.empty(0, 3, device=device).argmax(1).shape == (0,)


def whole_numbers(*shape, seed=0):
    """Floats whose sums are exact in any order, so that one lost or repeated term shows."""
    return (4 * randn(*shape, seed=seed)).round()


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((300001,), [0]),  # One row, in parts.
        ((2051, 131), [0]),  # Columns, in parts.
        ((9, 2050), [0]),  # The last tile is narrower than a vector.
        ((1001, 2), [1]),  # Short rows, read several at a time.
        ((1001, 3), [1]),
        ((9001, 3), [0]),  # Narrow rows, bundled, with some left over.
        ((70, 5, 131, 3), [0, 2]),
        ((130, 3, 45), [0, 2]),
        ((3, 2, 9001), [0, 2]),
    ],
)
def test_every_term_counts_once_in_each_kind_of_walk(device, shape, axes):
    x = whole_numbers(*shape)
    ours = put(x, device)
    assert_equal(ours.sum(axes), x.sum(axes))
    assert not any(step.copy for step in ad.explain(ours.T.sum, [-1 - a for a in axes]).steps)


def test_finishing_counts_all_the_parts(device):
    x = whole_numbers(9001, 3)
    assert_close(put(x, device).mean(0), x.double().mean(0), torch.float32, 0)


@pytest.mark.parametrize("shape", [(600001, 1), (4100, 131)])
def test_long_scans_and_searches_carry_from_part_to_part(device, shape):
    if device != "cpu":
        shape = (shape[0] // 10, shape[1])
    x = whole_numbers(*shape) + torch.arange(shape[0])[:, None] // (shape[0] // 5)
    ours = put(x, device)
    assert_equal(ours.cumsum(0), x.cumsum(0))
    for name in ("cummax", "min"):
        for actual, expected in zip(getattr(ours, name)(0), getattr(x, name)(0), strict=True):
            assert_equal(actual, expected)
    assert ours.cumsum_(0) is ours
    assert_equal(ours, x.cumsum(0))


def test_a_tie_goes_to_the_first_index_and_not_the_first_address(device):
    x = torch.zeros(50, 40)
    x[7, 30] = x[9, 2] = 1
    assert put(x, device, "transposed").argmax().item() == 7 * 40 + 30


def test_a_product_of_crossed_operands(device):
    a, b = whole_numbers(150, 301), whole_numbers(301, 150)
    actual = ad.ops.einsum("ij,ji->", put(a, device), put(b, device), library="adapter")
    assert_equal(actual, torch.einsum("ij,ji->", a, b))


@pytest.mark.cpu
def test_float32_counts_past_its_precision():
    ones = ad.ones(2**25)
    assert ones.sum().item() == ones.cumsum(0)[-1].item() == 2**25
    assert ones[1:].count_nonzero().item() == 2**25 - 1
    assert ad.ones(1, 64).expand(2**25, 64)[:, :8].sum(0).tolist() == [2**25] * 8


def test_long_sums_are_as_accurate_as_pairwise_ones(device):
    x = np.random.default_rng(0).random(10**7 if device == "cpu" else 300_000, dtype=np.float32)
    ours, exact = ad.from_numpy(x).to(device), x.astype(np.float64)
    # NumPy's pairwise sum comes within about two units in the last place, and a plain loop 100.
    np.testing.assert_allclose(ours.sum().item(), exact.sum(), rtol=2**-22)
    columns = get(ours.reshape(-1, 100).sum(0))
    np.testing.assert_allclose(columns, exact.reshape(-1, 100).sum(0), rtol=2**-22)
    np.testing.assert_allclose(get(ours.cumsum(0)), exact.cumsum(), rtol=2**-23)


@pytest.mark.cpu
def test_the_thread_count_changes_no_bit():
    x, before, seen = put(randn(3000, 400), "cpu"), ad.get_num_threads(), set()
    try:
        for count in (1, 2, 5):
            ad.set_num_threads(count)
            results = (x.sum(), x.sum(0), x.sum(1), x.var(), x.reshape(-1).cumsum(0))
            seen.add(tuple(result.bytes() for result in results))
    finally:
        ad.set_num_threads(before)
    assert len(seen) == 1


@pytest.mark.cpu
def test_new_lengths_compile_nothing():
    def run(lengths):
        for n in lengths:
            x = ad.ones(n, n)
            x.sum(0), x.sum(1), x.argmax(0), x.cumsum(1)

    run([100])
    compiled = len(compiler._addresses)
    run(range(101, 130))
    assert len(compiler._addresses) == compiled


@pytest.mark.parametrize(("dtype", "mean"), [(torch.float32, 1e6), (torch.float64, 1e15)])
def test_a_large_mean_costs_the_variance_nothing(device, dtype, mean):
    x = (randn(3, 1000, dtype=torch.float64) + mean).to(dtype)
    x[1] = 0.1
    x[2, 0] += 1e4
    assert_close(put(x, device).var(1), (x.double() - x[:, 1:2].double()).var(1), dtype, 0)


@pytest.mark.cpu
@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("correction", [0, 2.5, 4, 7])
def test_corrections(correction):
    x = randn(4)
    expected = x.double().std(correction=correction)
    assert_close(put(x, "cpu").std([], correction), expected, torch.float32)


def test_logsumexp_with_infinities(device):
    x = torch.tensor([[-INF, -INF], [INF, 1], [INF, -INF], [NAN, INF], [-INF, 3], [1e30, 1e30]])
    assert_equal(put(x, device).logsumexp(1), x.logsumexp(1))


@pytest.mark.cpu
def test_complex_logsumexp():
    x = torch.complex(randn(5, 9) + 200, randn(5, 9, seed=1))
    expected = x.cdouble().logsumexp(1).cfloat()
    torch.testing.assert_close(get(put(x, "cpu").logsumexp(1)), expected)


@pytest.mark.cpu
@pytest.mark.parametrize("p", [2, 40, 0.1, -0.1, -3, 0, 1, INF, -INF])
def test_norms_of_extreme_values(p):
    rows = [[1e30, 2e30], [1e-30, 2e-30], [1e-20, 1e30], [0, 0], [0, 2], [INF, 2], [NAN, 0]]
    x = torch.tensor(rows)
    unit = torch.tensor([1e30, 1e-30, 1e30, 1, 1, 1, 1], dtype=torch.float64) if p else 1
    expected = torch.linalg.vector_norm((x.double().T / unit).T, p, 1) * unit
    assert_close(put(x, "cpu").norm(p, 1), expected, torch.float32, 0)


@pytest.mark.cpu
def test_a_zero_in_a_running_product_stays():
    x = torch.full((700_000,), 10.0)
    x[1] = 0
    assert_equal(put(x, "cpu").cumprod(0), x.cumprod(0))


@pytest.mark.cpu
@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize(
    "name", ["sum", "prod", "mean", "nansum", "nanmean", "all", "any", "var", "logsumexp"]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_no_values(name, dtype):
    x = torch.empty(2, 0, dtype=dtype)
    if dtype.is_complex and name.startswith("nan"):  # PyTorch has neither on the CPU.
        expected = getattr(x, name[3:])(1)
    else:
        expected = getattr(x, name)(1)
    assert_equal(getattr(put(x, "cpu"), name)(1), expected)


@pytest.mark.cpu
@pytest.mark.parametrize("name", ["sum", "prod", "cumsum"])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("float32", "int32"),
        ("float64", "bfloat16"),
        ("int64", "int8"),
        ("int32", "float64"),
        ("float32", "complex64"),
    ],
)
def test_dtype_converts_the_input_first(name, source, target):
    source, target = getattr(torch, source), getattr(torch, target)
    x = torch.tensor([257.9, -256, 3.7]).to(source)
    expected = getattr(x.to(target), name)(0, dtype=target)
    assert_equal(getattr(put(x, "cpu"), name)(0, dtype=target), expected)


def test_integers_sum_in_int64_and_wrap(device):
    assert ad.tensor([2**31 - 1] * 3, ad.int32, device).sum().item() == 3 * (2**31 - 1)
    assert ad.tensor([2**62, 2**62, 1], device=device).sum().item() == -(2**63) + 1


@pytest.mark.cpu
def test_in_place_scans_keep_the_dtype():
    x = ad.tensor([100, 100, 2], ad.int8)
    assert x.cumsum_(0).tolist() == [100, -56, -54]
    z = torch.complex(randn(40), randn(40, seed=1))
    torch.testing.assert_close(get(put(z, "cpu").cumprod_(0)), z.cdouble().cumprod(0).cfloat())


def test_a_strided_destination_that_overlaps_the_input(device):
    x = whole_numbers(6, 5)
    ours = put(x, device)
    out = ours[:, 2:3]
    assert ours.sum(1, keepdim=True, out=out) is out
    x[:, 2] = x.sum(1)
    assert_equal(ours, x)


@pytest.mark.cpu
def test_trace_and_allclose():
    x = torch.arange(12, dtype=torch.int16).reshape(3, 4)
    assert_equal(put(x, "cpu").T.trace(), x.T.trace())
    assert ad.empty(0, 3).trace().item() == 0
    a, b = torch.tensor([1, NAN, INF]), torch.tensor([1.001, NAN, INF])
    for options in ({"rtol": 0.01}, {"equal_nan": True}, {"atol": 0.01, "equal_nan": True}):
        expected = torch.tensor(a.allclose(b, **options))
        assert_equal(put(a, "cpu").allclose(put(b, "cpu"), **options), expected)


def test_offsets_past_32_bits(device):
    x = whole_numbers(3, 64).bfloat16()
    far = ad.empty(3, 2**30 + 64, dtype=ad.bfloat16, device=device)[:, :64].copy_(put(x, device))
    assert_equal(far.sum(0), x.sum(0))
    assert_equal(far.cumsum_(0), x.cumsum(0))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.sum(2), IndexError, "sum: dims is 2"),
        (lambda x: x.sum(0, dim=1), ValueError, "sum: give dims or dim"),
        (lambda x: x.sum(dtype="int4"), TypeError, "sum: dtype is int4"),
        (lambda x: x.sum(0, out=ad.empty(2)), ValueError, r"sum: out has shape \(2,\)"),
        (lambda x: x.cast("int32").mean(), TypeError, "mean: x must be floating or complex"),
        (lambda x: x.mean(dtype="int32"), TypeError, "mean: dtype must be floating"),
        (lambda x: x.cast("complex64").sum(dtype="float32"), TypeError, "sum: cannot convert"),
        (lambda x: x.cast("complex64").amax(), TypeError, "amax: x must be .*complex64"),
        (lambda x: x.cast("float8_e5m2").any(), TypeError, "any: x is float8_e5m2"),
        (lambda x: x[:0].amin(0), ValueError, r"amin: x has shape \(0, 3\)"),
        (lambda x: x[:0].norm(-1), ValueError, r"norm: x has shape \(0, 3\)"),
        (lambda x: x.norm("fro"), TypeError, "norm: p must be a number"),
        (lambda x: x.norm(NAN), ValueError, "norm: p must be finite"),
        (lambda x: x.max(None), TypeError, "max: dim must be an int"),
        (lambda x: x.cumsum_(0, dtype="float64"), TypeError, "cumsum_: x is float32"),
        (lambda x: x.cummin(-3), IndexError, "cummin: dim is -3"),
        (lambda x: x[0].trace(), ValueError, "trace: x must have shape"),
        (lambda x: x.diff(-1), ValueError, "diff: n must be at least 0"),
        (lambda x: x.diff(prepend=x[:1]), ValueError, r"diff: prepend has shape \(1, 3\)"),
        (lambda x: x.allclose(x, -1), ValueError, "allclose: rtol must be at least 0"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(ad.ones(2, 3))


@pytest.mark.sim
def test_only_a_scattered_sum_goes_to_cutensor_unasked():
    def libraries(call, expected):
        done = ad.explain(call, [0, 2])
        assert_equal(done.result, expected([0, 2]))
        return {step.library for step in done.steps}

    x = whole_numbers(30, 3, 45)
    dense, stepped = put(x, "cuda"), put(x, "cuda", "stepped")
    assert libraries(dense.sum, x.sum) == libraries(stepped.amax, x.amax) == {"adapter"}
    assert libraries(stepped.sum, x.sum) == {"cuTENSOR"}
    with ad.preferences(library="cutensor"):
        assert libraries(dense.sum, x.sum) == {"cuTENSOR"}
    with ad.preferences(library="adapter"):
        assert libraries(stepped.sum, x.sum) == {"adapter"}
