"""Equations against NumPy in float64, and against PyTorch where only it accepts them."""

import random
import string

import numpy as np
import opt_einsum
import pytest
import torch

import adapter as ad
from adapter import ops
from adapter.ops._dispatch import forget_plans
from tests import simulator
from tests.support import LAYOUTS, get, put, randn, run_python, settled_gpu_counts

EPSILON = {
    torch.float16: 2**-11,
    torch.bfloat16: 2**-8,
    torch.float32: 2**-22,
    torch.complex64: 2**-21,
    torch.float64: 2**-50,
    torch.complex128: 2**-49,
}
DTYPES = [*EPSILON, torch.float32, torch.float32, torch.int8, torch.int64, torch.bool]


def values(shape, dtype, seed=0):
    real = randn(*shape, dtype=torch.float64, seed=seed)
    if dtype.is_complex:
        return torch.complex(real, randn(*shape, dtype=torch.float64, seed=seed + 99)).to(dtype)
    if dtype.is_floating_point:
        return real.to(dtype)
    return real > 0.5 if dtype is torch.bool else (real * 30).to(dtype)


def wide(x):
    return x.to(torch.complex128 if x.is_complex() else torch.float64).numpy()


def check(actual, equation, operands, dtype):
    """The error allowed is a rounding of the sum of the terms' sizes for each operand."""
    assert get(actual).dtype == dtype
    if dtype not in EPSILON:
        assert actual.tolist() == np.einsum(equation, *[x.numpy() for x in operands]).tolist()
        return
    expected = np.einsum(equation, *map(wide, operands), optimize=len(operands) > 2)
    scale = np.einsum(equation, *[abs(wide(x)) for x in operands], optimize=len(operands) > 2)
    floor = 2**-24 * 8 * (dtype is torch.float16)
    assert actual.shape == expected.shape
    error = abs(wide(get(actual)) - expected)
    assert (error <= (2 * len(operands) - 1) * (EPSILON[dtype] * scale + floor)).all(), equation


def random_case(pick, device, dtypes=DTYPES):
    labels = "abcdeF"[: pick.randint(2, 6)]
    sizes = {label: pick.choice([0, 1, 1, *[2, 3, 4, 5] * 4, 9, 17]) for label in labels}
    terms = [
        "".join(pick.choices(labels, k=pick.randint(0, 3)) if pick.random() < 0.2
                else pick.sample(labels, pick.randint(1, min(4, len(labels)))))
        for _ in range(pick.choice([1, 2, 2, 2, 2, 3, 3, 4]))
    ]  # fmt: skip
    used = sorted(set("".join(terms)))
    output = "".join(pick.sample(used, pick.randint(0, len(used))))
    equation = ",".join(terms) + ("->" + output) * (pick.random() < 0.85)
    dtype, theirs, ours = pick.choice(dtypes), [], []
    for seed, term in enumerate(terms):
        x = values([sizes[label] for label in term], dtype, seed)
        if x.ndim and x.numel() and pick.random() < 0.15:
            theirs.append(x[:1].expand(x.shape))
            ours.append(put(x[:1], device).expand(x.shape))
        else:
            theirs.append(x)
            ours.append(put(x, device, pick.choice(["dense", "dense", *LAYOUTS])))
    return equation, theirs, ours, dtype


def check_random_equations(device, count, **options):
    pick = random.Random(0)
    for _ in range(count):
        equation, theirs, ours, dtype = random_case(pick, device)
        check(ops.einsum(equation, *ours, **options), equation, theirs, dtype)


def test_random_equations(device):
    check_random_equations(device, 100 if device == "cpu" else 30)


@pytest.mark.sim
def test_random_equations_on_a_machine_without_cutensor():
    script = """
from tests import simulator
simulator.install()
from tests.ops.test_einsum import check_random_equations
check_random_equations("cuda", 30)
print(simulator.take_fault(), simulator.cutensor_executions())
"""
    assert run_python("-c", script, **simulator.environment(cutensor=False)).stdout == "None 0\n"


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cublaslt", "cutensor"])
def test_random_equations_with_a_library_forced(library):
    pick, libraries = random.Random(1), set()
    for _ in range(60):
        equation, theirs, ours, dtype = random_case(pick, "cuda", [torch.float32])
        explanation = ad.explain(ops.einsum, equation, *ours, library=library)
        check(explanation.result, equation, theirs, dtype)
        libraries |= {step.library.lower() for step in explanation.steps}
    assert libraries == {"adapter", library}


@pytest.mark.sim
def test_random_equations_leak_no_handles():
    def live_after_use():
        check_random_equations("cuda", 30)
        forget_plans()
        return settled_gpu_counts()

    assert live_after_use() == live_after_use()


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ij,...jk->...ik", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...j, j... -> ...i", [(2, 4, 3), (3, 1)]),
        ("...i,...i", [(2, 3), (3,)]),
        ("...i->i", [(2, 4, 3)]),
        ("i->...i", [(3,)]),
        ("bA,aB", [(2, 3), (4, 5)]),
        ("ii...->...i", [(3, 3, 2)]),
        ("iji,jj->i", [(3, 2, 3), (2, 2)]),
        ("ij,ij->i", [(2, 1), (2, 5)]),
        ("ij,jk", [(2, 1), (3, 4)]),
        (",i->i", [(), (3,)]),
        ("", [()]),
        ("ij,jk,k->i", [(2, 0), (0, 3), (3,)]),
    ],
)
def test_the_forms_of_equation(equation, shapes):
    operands = [randn(*shape, seed=n, dtype=torch.float64) for n, shape in enumerate(shapes)]
    torch.testing.assert_close(
        get(ops.einsum(equation, *operands)), torch.einsum(equation, operands)
    )


def test_the_ways_to_call_it():
    a, b = np.arange(6.0).reshape(2, 3), np.arange(3, dtype=np.int32)
    expected = (a @ b).tolist()
    assert ops.einsum(a, [0, 60], b, [60]).tolist() == expected
    assert ops.einsum(a, [..., 1], b, (1,), [...]).tolist() == expected
    assert ops.einsum("ij,j", [torch.tensor(a), b]).tolist() == expected
    assert ops.einsum("iβ,β,", a, b, 0.1).tolist() == pytest.approx([0.5, 1.4], rel=1e-15)
    assert ops.einsum(",i", 2, b).dtype is ad.int32 and ops.einsum(",i", 0.5, b).dtype is ad.float32
    out = np.zeros(2)
    ops.einsum("ij,j->i", a, b, out=out)
    assert out.tolist() == expected


def test_a_rearranged_operand_is_a_view(device):
    x = ad.arange(9, device=device).reshape(3, 3)
    ops.einsum("ii->i", x).fill_(0)
    assert ops.einsum("ij->ji", x).data_ptr() == x.data_ptr() != ops.contract("ij", x).data_ptr()
    assert x.tolist() == [[0, 1, 2], [3, 0, 5], [6, 7, 0]]


def test_the_result_may_overlap_an_operand(device):
    x = randn(6, 6)
    ours = put(x, device)
    check(ops.einsum("ik,kj->ji", ours, ours, out=ours), "ik,kj->ji", [x, x], torch.float32)


def test_an_empty_sum_is_zero_beside_a_nan(device):
    nan, empty = ad.full(2, float("nan"), device=device), ad.ones(0, device=device)
    assert ops.einsum("i,j->i", nan, empty).tolist() == [0, 0]


def test_a_long_sum_in_16_bits_accumulates_in_float32(device):
    x = ad.ones(3, 5000, dtype=ad.bfloat16, device=device)
    assert ops.einsum("ik,jk->ij", x, x)[0, 0].item() == ops.einsum("ik->i", x)[0].item() == 4992


def test_a_ring_of_a_hundred_matrices():
    matrices = [randn(3, 3, seed=n, dtype=torch.float64) for n in range(100)]
    label = opt_einsum.get_symbol
    equation = ",".join(label(n) + label((n + 1) % 100) for n in range(100))
    expected = torch.linalg.multi_dot(matrices).trace().item()
    assert ops.einsum(equation, *matrices).item() == pytest.approx(expected, rel=1e-9)


def test_the_order_is_a_cheap_one_and_intermediates_share_memory():
    square, vector = ad.ones(600, 600), ad.ones(600)
    ad.empty_cache()
    before = ad.memory_stats()["reserved_bytes"]
    assert ops.einsum("ab,bc,cd,de,e->a", *[square] * 4, vector)[0].item() == pytest.approx(
        600.0**4
    )
    assert ad.memory_stats()["reserved_bytes"] - before < square.nbytes
    # Twelve gates act on one state, one after another.
    state, gate, before = ad.ones([3] * 12), ad.ones(3, 3), ad.memory_stats()["reserved_bytes"]
    gates = [x for n in range(12) for x in (gate, [n, n + 12])]
    assert ops.einsum(state, list(range(12)), *gates).flatten()[0].item() == 3**12
    assert ad.memory_stats()["reserved_bytes"] - before < 6 * state.nbytes


def test_an_intermediate_that_cannot_fit_is_refused_before_any_work(device):
    cube = ad.ones(1, 1, 1, device=device).expand(5000, 5000, 5000)

    def attempt():
        with pytest.raises(
            MemoryError, match=r"einsum: an intermediate result with \w=5000.*bytes"
        ):
            ops.einsum("abc,ade,bdf,cef->", *[cube] * 4)

    assert ad.explain(attempt).steps == ()


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        (
            ["ij,jk", (2, 3), (4, 5)],
            ValueError,
            "'j' has size 3 in operand 0, but size 4 in operand 1",
        ),
        (["j,j,j", (1,), (2,), (3,)], ValueError, "size 2 in operand 1, but size 3 in operand 2"),
        (["ii", (2, 1)], ValueError, "label 'i' has sizes 2 and 1 in operand 0"),
        (["...,...", (2, 3), (4, 3)], ValueError, "axis -2 of '...' has size 2 in operand 0"),
        (["ij,j", (2, 3)], ValueError, "has 2 terms, for 1 operands"),
        (["ijk", (2, 3)], ValueError, r"operand 0 has shape \(2, 3\), but its term 'ijk' names 3"),
        (["i", (2, 3)], ValueError, "its term 'i' names 1 axes"),
        (["i->j", (2,)], ValueError, "label 'j', which no operand has"),
        (["i->ii", (2,)], ValueError, "label 'i' more than once"),
        (["i1", (2, 2)], ValueError, "'1' is neither a letter"),
        (["..i", (2,)], ValueError, "'.' is neither a letter"),
        (["...i...", (2,)], ValueError, "'.' is neither a letter"),
        (["i->i->i", (2,)], ValueError, "'-' is neither a letter"),
        (["i"], ValueError, "there are no operands"),
        ([3], TypeError, "equation must be a string; got 3"),
        (["i", "text"], TypeError, r"operands\[0\] must be"),
        ([(2,), [-1]], ValueError, "a label must be from 0"),
        ([(2,), 0], TypeError, "must be followed by a list of ints"),
    ],
)
def test_bad_input(arguments, kind, message):
    with pytest.raises(kind, match=f"einsum: .*{message}"):
        ops.einsum(*[ad.ones(x) if isinstance(x, tuple) else x for x in arguments])


def test_letters_beyond_the_alphabet_are_distinct():
    operands = [x for n in range(60) for x in (ad.full(2, 1.0), [n])]
    assert len(string.ascii_letters) < 60 and ops.einsum(*operands, []).item() == 2.0**60


SCALED = [("ik,kj->ji", [(9, 20), (20, 7)]), ("abc,cbd,de->ea", [(4, 3, 5), (5, 3, 6), (6, 7)]),
          ("i,j->ij", [(3,), (4,)]), ("ijk->ki", [(3, 4, 5)])]  # fmt: skip


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex128, torch.int32])
def test_contract_scales_and_adds(device, dtype):
    alpha, beta = (2 - 1j, 0.5j) if dtype.is_complex else (3, -2)
    for equation, shapes in SCALED[: 4 if device == "cpu" or dtype is torch.float32 else 1]:
        theirs = [values(shape, dtype, seed) for seed, shape in enumerate(shapes)]
        ours = [put(x, device) for x in theirs]
        product = np.einsum(equation, *map(wide, theirs))
        addend = values(product.shape, dtype, 9)
        scale = 3 * np.einsum(equation, *[abs(wide(x)) for x in theirs]) + 2 * abs(wide(addend))
        own = put(addend, device)
        for options, added in [
            ({}, 0),
            ({"beta": beta, "addend": put(addend[:1], device)}, beta * wide(addend[:1])),
            ({"beta": beta, "addend": own, "out": own}, beta * wide(addend)),
        ]:
            actual = get(ops.contract(equation, *ours, alpha=alpha, **options))
            allowed = len(shapes) * EPSILON.get(dtype, 0) * (scale + abs(added))
            assert actual.dtype == dtype
            assert (abs(wide(actual) - alpha * product - added) <= allowed).all(), options


@pytest.mark.parametrize("dtype", [ad.float32, ad.complex64])
def test_with_beta_zero_the_addends_nans_do_not_count(device, dtype):
    x = ad.ones(8, 8, dtype=dtype, device=device)
    nans = ad.full((8, 8), float("nan"), dtype=dtype, device=device)
    assert ops.contract("ik,kj->ij", x, x, beta=0.0, addend=nans)[0].tolist() == [8] * 8
    assert ops.contract("ik,kj->ij", x, x, beta=1.0, addend=nans).isnan()[0].tolist() == [True] * 8


@pytest.mark.parametrize(
    ("dtype", "options", "kind", "message"),
    [
        (ad.float32, {"beta": 2}, ValueError, "beta is 2, but there is no addend"),
        (ad.float32, {"alpha": 1j}, TypeError, "alpha is a complex, but the result is float32"),
        (ad.int32, {"alpha": 0.5}, TypeError, "alpha is a float, but the result is int32"),
        (ad.bool, {"alpha": 2}, TypeError, "bool takes no alpha"),
        (ad.float32, {"addend": ad.ones(3)}, ValueError, r"addend has shape \(3,\)"),
        (ad.float32, {"library": "blas"}, ValueError, "library must be .* got 'blas'"),
        (ad.float32, {"library": "cutensor"}, ValueError, "needs a GPU"),
        (ad.float8_e5m2, {}, TypeError, "float8_e5m2, which is only for storage"),
    ],
)
def test_bad_options(dtype, options, kind, message):
    x = ad.ones(2, 2, dtype=dtype)
    with pytest.raises(kind, match=f"contract: .*{message}"):
        ops.contract("ik,kj->ij", x, x, **options)
