"""Permutation, the elementwise operations and reduction, against float64 NumPy."""

import numpy as np
import pytest
import torch

import adapter as ad
from adapter import cutensor
from tests.cutensor.support import NUMPY, assert_close, draw, get, put, run, scattered

BINARY = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
TRIGONOMETRY = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
COMPLEX_UNARY = {
    "identity": np.positive,
    "neg": np.negative,
    **{name: getattr(np, name) for name in ["conj", "abs", "reciprocal", "sqrt", "exp", "log"]},
    **{name: getattr(np, name) for name in TRIGONOMETRY},
    **{f"a{name}": getattr(np, f"arc{name}") for name in TRIGONOMETRY},
}
UNARY = COMPLEX_UNARY | {
    "ceil": np.ceil,
    "floor": np.floor,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "softsign": lambda x: x / (1 + abs(x)),
}
# Where each operator costs no kernel of ours, or only a quick one.
CHEAP = pytest.mark.parametrize(
    "library",
    [pytest.param(None, marks=pytest.mark.cpu), pytest.param("cutensor", marks=pytest.mark.gpu)],
)


@CHEAP
def test_every_unary_operator(library, device):
    values = np.array([[-2.5, -0.75, -0.125], [0.25, 0.875, 3.5]])
    x = put(values, device)
    for name, function in UNARY.items():
        with np.errstate(invalid="ignore"):
            expected = -2 * function(values).T
        assert_close(cutensor.permute("ij->ji", x, alpha=-2, unary=name, library=library), expected)


@pytest.mark.parametrize("name", ["conj", "abs", "reciprocal", "sqrt"])
def test_complex_unary_operators(name):
    values = draw(np.random.default_rng(0), (5,), ad.complex64)
    result = cutensor.permute("i->i", values.astype(np.complex64), alpha=1j, unary=name)
    assert_close(result, 1j * COMPLEX_UNARY[name](values), ad.complex64)


@CHEAP
@pytest.mark.parametrize(
    ("source", "target"),
    [
        (ad.float32, ad.float16),
        (ad.float16, ad.float32),
        (ad.float32, ad.float64),
        (ad.complex128, ad.complex64),
        (ad.bfloat16, ad.bfloat16),
    ],
)
def test_permutation_converts(source, target, library, device):
    rng = np.random.default_rng(0)
    values = draw(rng, (2, 3, 4), source)
    x = scattered(rng, values, device, source)
    result = cutensor.permute("abc->cab", x, alpha=0.1, dtype=target, library=library)
    assert result.is_contiguous()
    assert_close(result, 0.1 * values.transpose(2, 0, 1), target)


def test_a_conversion_that_the_library_lacks_goes_another_way(device):
    values = draw(np.random.default_rng(0), (4,))
    explanation = ad.explain(cutensor.permute, "i->i", put(values, device), dtype=ad.bfloat16)
    assert [step.library for step in explanation.steps] == ["adapter"]
    assert_close(explanation.result, values, ad.bfloat16)


def spread(values, term, output, sizes):
    """An operand along the output's axes."""
    own = [label for label in output if label in term]
    shape = [sizes[label] if label in term else 1 for label in output]
    return np.einsum(f"{term}->{''.join(own)}", values).reshape(shape)


@pytest.mark.parametrize(
    ("dtype", "library", "count"),
    [
        pytest.param(ad.float32, None, 6, marks=pytest.mark.cpu),
        pytest.param(ad.float32, "adapter", 3, marks=pytest.mark.gpu),
        pytest.param(ad.complex128, None, 2, marks=pytest.mark.cpu),
        *[pytest.param(dtype, "cutensor", 30, marks=pytest.mark.gpu) for dtype in NUMPY],
    ],
)
def test_random_elementwise_operations(dtype, library, count, device):
    rng = np.random.default_rng(dtype.itemsize)
    names = ["conj", "identity"] if dtype.is_complex else ["abs", "neg", "identity", "floor"]
    for _ in range(count):
        sizes = dict(zip("abc", rng.choice(5, 3, p=[0.04, 0.24, 0.24, 0.24, 0.24]), strict=True))
        output = "".join(rng.permutation(list("abc")))
        inputs = [
            "".join(rng.choice(list("abc"), rng.integers(4))) for _ in range(rng.integers(1, 3))
        ]
        inputs.append(output)
        values = [draw(rng, [sizes[label] for label in term], dtype) for term in inputs]
        unary = rng.choice(names, len(inputs)).tolist()
        ops = rng.choice(list(BINARY)[: 2 if dtype.is_complex else 4], len(inputs) - 1).tolist()
        scales = rng.choice([0.5j, 2] if dtype.is_complex else [0.5, -2], len(inputs)).tolist()
        operands = [scattered(rng, x, device, dtype) for x in values]
        options = {"op": ops, "unary": unary, "scales": scales, "library": library}
        equation = f"{','.join(inputs)}->{output}"
        assert (
            cutensor.elementwise(equation, *operands, out=operands[-1], **options) is operands[-1]
        )
        terms = zip(scales, unary, values, inputs, strict=True)
        expected, *others = (k * UNARY[f](spread(x, t, output, sizes)) for k, f, x, t in terms)
        for op, term in zip(ops, others, strict=True):
            expected = BINARY[op](expected, term)
        assert_close(operands[-1], expected, dtype, 30)


def test_operands_that_lie_unlike_the_result(setting, device):
    rng = np.random.default_rng(0)
    a, b, c = draw(rng, (4, 4)), draw(rng, (4,)), draw(rng, (4, 4))
    x, y, z = (put(each, device) for each in (a, b, c))
    assert_close(
        run(setting, cutensor.elementwise, "ij,j->ij", x, y, scales=[2, 3]), 2 * a + 3 * b, size=9
    )
    result = run(setting, cutensor.elementwise, "ji,i,ji->ij", x, y, z, op=["mul", "add"])
    assert_close(result, a.T * b[:, None] + c.T, size=9)
    # The destination is read in another order than it is written.
    run(setting, cutensor.elementwise, "ij,ji->ij", x, z, out=z)
    assert_close(z, a + c.T, size=9)


def test_a_zero_scale_drops_its_term(setting, device):
    x, bad = put(np.ones((4, 4)), device), put(np.full((4, 4), np.nan), device)
    for operands, scales in [((x, bad), (2, 0)), ((bad, x), (0, 2))]:
        result = run(setting, cutensor.elementwise, "ij,ij->ij", *operands, scales=scales)
        assert get(result).tolist() == [[2] * 4] * 4
    assert get(run(setting, cutensor.reduce, "ij->i", x, beta=0, addend=bad[0])).tolist() == [4] * 4


def test_softplus_of_a_large_number_is_finite_unless_the_library_is_forced(device):
    x = np.array([-30.0, 0, 100, 1e30])
    result = run("ours", cutensor.permute, "i->i", put(x, device), unary="softplus")
    assert_close(result, np.logaddexp(x, 0))


def test_nan_wins_a_maximum_unless_the_library_is_forced(device):
    x = put([1, np.nan, 3, 2], device)
    assert np.isnan(get(run("ours", cutensor.reduce, "i->", x, op="max")))
    result = run(
        "ours", cutensor.elementwise, "i,i->i", x, put([np.nan, 0, 2, 4], device), op="min"
    )
    np.testing.assert_array_equal(get(result), [np.nan, np.nan, 2, 2])


@pytest.mark.parametrize(
    ("dtype", "library", "count"),
    [
        pytest.param(ad.float32, None, 8, marks=pytest.mark.cpu),
        pytest.param(ad.float32, "adapter", 3, marks=pytest.mark.gpu),
        pytest.param(ad.bfloat16, None, 3, marks=pytest.mark.cpu),
        pytest.param(ad.complex64, None, 4, marks=pytest.mark.cpu),
        *[pytest.param(dtype, "cutensor", 30, marks=pytest.mark.gpu) for dtype in NUMPY],
    ],
)
def test_random_reductions(dtype, library, count, device):
    rng = np.random.default_rng(dtype.itemsize)
    for turn in range(count):
        shape, kept = rng.integers(1, 4, 3).tolist(), rng.permutation(3)[: rng.integers(4)].tolist()
        op = list(BINARY)[turn % (2 if dtype.is_complex else 4)]
        unary = str(rng.choice(["identity", "conj" if dtype.is_complex else "abs"]))
        values, old = draw(rng, shape, dtype), draw(rng, [shape[axis] for axis in kept], dtype)
        equation = "abc->" + "".join("abc"[axis] for axis in kept)
        options = {"alpha": -0.5, "beta": 3, "addend": put(old, device, dtype), "library": library}
        x = scattered(rng, values, device, dtype)
        result = cutensor.reduce(equation, x, op=op, unary=unary, **options)
        rows = np.moveaxis(UNARY[unary](values), kept, range(len(kept))).reshape(*old.shape, -1)
        size = 3 * abs(old) + BINARY["mul" if op == "mul" else "add"].reduce(abs(rows), -1)
        assert_close(result, -0.5 * BINARY[op].reduce(rows, -1) + 3 * old, dtype, size)


def test_reductions_of_repeats_diagonals_and_nothing(setting, device):
    values = draw(np.random.default_rng(0), (4, 4))
    x = put(values, device)
    assert_close(run(setting, cutensor.reduce, "ij->i", x[0].expand(4, 4).T), 4 * values[0])
    assert_close(run(setting, cutensor.reduce, "ii->", x), np.trace(values), size=9)
    assert_close(cutensor.reduce("ij->i", x[:, :0], op="mul", alpha=3), [3.0] * 4)


@pytest.mark.gpu
def test_sums_of_the_other_ops_can_go_to_the_library(device):
    values = draw(np.random.default_rng(0), (4, 5))
    explanation = ad.explain(ad.ops.einsum, "ij->j", put(values, device), library="cutensor")
    assert [step.kernel for step in explanation.steps] == ["reduction, compute 32F"]
    assert_close(explanation.result, values.sum(0), size=9)


def test_tracing_capture_and_fake_tensors(device):
    values = draw(np.random.default_rng(0), (4, 4))

    def symmetric(x):
        return cutensor.elementwise("ij,ji->ij", x, x, scales=[2, 3])

    with ad.tracing():
        traced = symmetric(put(values, device))
    assert_close(traced, 2 * values + 3 * values.T, size=9)
    captured = ad.capture(symmetric)
    for scale in (1, 2, 4):
        assert_close(
            captured(put(scale * values, device)), scale * (2 * values + 3 * values.T), size=99
        )
    fake = cutensor.reduce("ij->j", ad.Tensor.fake(ad.FakeTensor((2, 5), ad.float16, "cuda:7")))
    assert (fake.is_fake, fake.shape, fake.dtype) == (True, (5,), ad.float16)


def test_any_frameworks_tensors():
    out = np.empty((2, 2), np.float32)
    cutensor.elementwise("ij,j->ij", torch.eye(2), np.float32([10, 20]), out=out)
    assert out.tolist() == [[11, 20], [10, 21]]


X, Z = np.ones((2, 3), np.float32), np.ones((2, 3), np.complex64)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cutensor.permute("ij->i", X), ValueError, "permute: the output.*lacks 'j'"),
        (lambda: cutensor.permute("ij", X, unary="gelu"), ValueError, "unary must be.*'gelu'"),
        (lambda: cutensor.permute("ij", Z, unary="relu"), TypeError, "needs real.*complex64"),
        (lambda: cutensor.permute("ij", Z, dtype=ad.float32), TypeError, "x is complex64, but"),
        (lambda: cutensor.permute("ij", X, dtype=ad.int8), TypeError, "floating.*got int8"),
        (lambda: cutensor.permute("ij", X, alpha=1j), TypeError, "alpha is a complex"),
        (lambda: cutensor.permute("ij", X, alpha=1 << 70), ValueError, "alpha is 1180"),
        (lambda: cutensor.permute("ij", X.astype(int)), TypeError, "x must be.*got int64"),
        (lambda: cutensor.permute("ij->ji", X, out=X.copy()), ValueError, "out has shape"),
        (lambda: cutensor.permute("ij", X, library="cutensor"), ValueError, "needs a GPU"),
        (lambda: cutensor.reduce("ij->", Z, op="max"), TypeError, "reduce: op is 'max'"),
        (lambda: cutensor.reduce("ij->", X[:0], op="min"), ValueError, "no min of no elements"),
        (lambda: cutensor.reduce("ij->i", X, beta=2), ValueError, "there is no addend"),
        (lambda: cutensor.reduce("ij->i", X, addend=X[0]), ValueError, "addend has shape"),
        (lambda: cutensor.elementwise("ij", X), ValueError, "two or three operands; got 1"),
        (lambda: cutensor.elementwise("ij,ji->ij", X, X), ValueError, "label 'j' has size 3"),
        (lambda: cutensor.elementwise("ij,ij->ij", X, X, scales=[1]), ValueError, "1 entries"),
        (lambda: cutensor.elementwise("ij,ij->ij", X, X, op=["add"] * 2), ValueError, "of 1;"),
        (lambda: cutensor.contract("ij,ij", Z, Z, conjugate=True), TypeError, "for each operand"),
        (lambda: cutensor.contract("ij,ij", Z, Z, conjugate=[True]), ValueError, "1 entries"),
        (lambda: cutensor.preferences(workspace=-1).__enter__(), ValueError, "from 0 to"),
        (lambda: cutensor.preferences(compute="fp8").__enter__(), ValueError, "compute must be"),
        (lambda: cutensor.preferences(jit=1).__enter__(), TypeError, "jit must be True or"),
        (lambda: cutensor.set_log_level(5), ValueError, "set_log_level: level must be"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
