"""Which route a product takes on a GPU, and that each gives float64 NumPy's values."""

import contextlib
import gc
import math
import random
import types

import numpy as np
import pytest
import torch

import adapter as ad
from adapter import ops
from adapter._backends.tuning import trials
from adapter._backends.tuning.table import Table
from adapter.ops._dispatch import forget_plans
from tests import simulator
from tests.support import assert_close, get, put, randn, run_python

pytestmark = pytest.mark.gpu
GEMM = "cuBLASLt matmul, epilogue DEFAULT"
WITH_ADDEND = GEMM + ", with addend"
SIZES = {"i": 19, "j": 21, "k": 18, "c": 5, "n": 131}
SIZES |= dict.fromkeys("bwxyz", 2) | dict.fromkeys("deh", 3)
GENERAL = "ikc,jkc->ijc"


def exact(shape, dtype=torch.float32, seed=0):
    """Small integers, whose sums of products are exact in any order."""
    values = (randn(*shape, seed=seed) * 1.5).round()
    if dtype.is_complex:
        values = torch.complex(values, (randn(*shape, seed=seed + 100) * 1.5).round())
    return values > 1 if dtype is torch.bool else values.to(dtype)


def factors(equation, dtype=torch.float32, sizes=SIZES):
    terms = equation.partition("->")[0].split(",")
    return [exact([sizes[label] for label in term], dtype, seed) for seed, term in enumerate(terms)]


def wide(x):
    return x.to(torch.complex128 if x.is_complex() else torch.float64).numpy()


def assert_is(result, expected, dtype):
    """`expected` is exact, and the result is that rounded once."""
    torch.testing.assert_close(get(result), torch.tensor(expected).to(dtype), rtol=0, atol=0)


def names(explanation):
    return [
        f"copy {step.copy.split()[0]}" if step.copy else f"{step.library} {step.kernel}"
        for step in explanation.steps
    ]


def checked_steps(equation, dtype=torch.float32, sizes=SIZES, **options):
    arrays = factors(equation, dtype, sizes)
    done = ad.explain(ops.einsum, equation, *(put(x, "cuda") for x in arrays), **options)
    assert_is(done.result, np.einsum(equation, *map(wide, arrays)), dtype)
    return names(done)


def scattered(values, pick):
    """A copy whose axes lie in a random order, some with gaps, which hold NaN."""
    order = pick.sample(range(values.ndim), values.ndim)
    moved = values.permute(order)
    parts = tuple(slice(pick.random() < 0.25, None) for _ in order)
    shape = [size + part.start for size, part in zip(moved.shape, parts, strict=True)]
    padded = torch.full(shape, math.nan, dtype=values.dtype)
    padded[parts] = moved
    return put(padded, "cuda")[parts].permute(np.argsort(order).tolist())


@contextlib.contextmanager
def replanned(scope):
    forget_plans()
    with scope:
        yield
    forget_plans()


@pytest.mark.parametrize(
    ("equation", "launches"),
    [
        *(
            (f"{a},{b}->{out}", 1)
            for a in ("ik", "ki")
            for b in ("kj", "jk")
            for out in ("ij", "ji")
        ),
        ("bik,bkj->bij", 1),
        ("ibk,kbj->jbi", 1),
        ("ik,bkj->bij", 1),
        ("bikc,kcj->bij", 1),
        ("bhkj,ki->bhij", 1),
        ("bihk,bjhk->bhij", 2),
        ("bik,hkj->bhij", 2),
    ],
)
def test_matrix_products_go_to_cublaslt_as_they_lie(equation, launches):
    assert checked_steps(equation) == [GEMM] * launches


@pytest.mark.parametrize(
    "dtype",
    [
        torch.float16,
        torch.bfloat16,
        torch.float32,
        torch.float64,
        torch.complex64,
        torch.complex128,
    ],
)
def test_alpha_beta_and_the_addend_are_fused_and_read_at_each_call(dtype):
    a, b = factors("bik,bjk", dtype)
    product, unit = np.einsum("bik,bjk->bij", wide(a), wide(b)), 1j if dtype.is_complex else 1
    a, b = put(a, "cuda"), put(b, "cuda")
    for addend in (exact(product.shape, dtype), exact(product.shape[-1:], dtype)):
        for alpha, beta in [(2.0 + unit, -0.5 * unit), (-1.0 * unit, 3.0 + unit)]:
            options = {"alpha": alpha, "beta": beta, "addend": put(addend, "cuda")}
            done = ad.explain(ops.contract, "bik,bjk->bij", a, b, **options)
            assert names(done) == [WITH_ADDEND]
            assert_is(done.result, alpha * product + beta * wide(addend), dtype)
    assert_is(ops.contract("bik,bjk->bij", a, b, alpha=-2), -2 * product, dtype)


def test_an_addend_may_be_the_result_lie_across_it_or_count_for_nothing():
    a, b, addend = factors("ik,kj,ij")
    product, a, b = wide(a) @ wide(b), put(a, "cuda"), put(b, "cuda")
    total = put(addend, "cuda")
    done = ad.explain(ops.contract, "ik,kj->ij", a, b, addend=total, out=total)
    assert names(done) == [WITH_ADDEND]
    assert_is(total, product + wide(addend), torch.float32)
    across = put(addend, "cuda", "transposed")
    done = ad.explain(ops.contract, "ik,kj->ij", a, b, beta=2, addend=across)
    assert names(done) == ["copy addend", WITH_ADDEND]
    assert_is(done.result, product + 2 * wide(addend), torch.float32)
    unknown = put(addend * math.nan, "cuda")
    assert_is(ops.contract("ik,kj->ij", a, b, beta=0, addend=unknown), product, torch.float32)


@pytest.mark.parametrize(
    ("equation", "expected"),
    [
        ("ick,kcj->ij", ["copy operands[0]", GEMM]),
        ("jck,kci->ij", ["copy operands[1]", GEMM]),
        ("cik,ckj->ijc", [GEMM, "copy result"]),
        (GENERAL, ["copy operands[0]", "copy operands[1]", GEMM, "copy result"]),
    ],
)
def test_cublaslt_copies_only_what_it_must_and_the_smaller_of_two(equation, expected):
    assert checked_steps(equation, library="cublaslt") == expected


@pytest.mark.parametrize("seed", range(4))
def test_random_layouts_through_cublaslt(seed):
    pick = random.Random(seed)
    for _ in range(6):
        sizes = {label: pick.choice([1, 2, 3, 4]) for label in "bijklm"}
        a, b, out = ("".join(pick.sample(term, 4)) for term in ("bijk", "bklm", "bijl"))
        equation = f"{a.replace('j', 'm')},{b}->{out.replace('j', '')}"
        if pick.random() < 0.5:
            equation = f"{a},{b.replace('m', '')}->{out}"
        *arrays, addend = factors(equation.replace("->", ","), sizes=sizes)
        result = scattered(addend * math.nan, pick)
        operands = [scattered(x, pick) for x in arrays]
        options = {"alpha": 2.0, "beta": -1.0, "addend": scattered(addend, pick), "out": result}
        ops.contract(equation, *operands, **options, library="cublaslt")
        expected = 2 * np.einsum(equation, *map(wide, arrays)) - wide(addend)
        assert_is(result, expected, torch.float32)


def test_flipped_and_repeated_factors_are_copied_for_cublaslt():
    a, b = factors("ik,j")
    flipped, repeated = put(a, "cuda", "flipped"), put(b, "cuda").expand(SIZES["k"], -1)
    result = ops.einsum("ik,kj->ij", flipped, repeated, library="cublaslt")
    assert_is(result, np.einsum("ik,j->ij", wide(a), wide(b)), torch.float32)


@pytest.mark.parametrize(
    ("equation", "dtype"),
    [
        ("bdn,ed->ben", torch.bfloat16),
        ("hxcyn,zwxy->hzcwn", torch.complex64),
        ("ndc,nce->nde", torch.float32),
        ("nxyz,wbxyz->nwb", torch.complex64),
        ("ncxy,nzwxy->nczw", torch.float32),
        ("ed,nd->ne", torch.int8),
    ],
)
def test_a_small_factor_takes_one_pass_of_our_own(equation, dtype):
    assert checked_steps(equation, dtype) == ["adapter contract_small"]


@pytest.mark.parametrize("equation", ["ik,k->i", "dn,en->de"])
def test_other_skinny_work_is_a_reduction(equation):
    steps = checked_steps(equation)
    assert steps and all(step.startswith("adapter reduc") for step in steps)


@pytest.mark.parametrize(
    ("equation", "dtype"),
    [("nk,kj->jn", torch.int8), ("bick,kcbj->ibj", torch.int64), ("ik,kj->ij", torch.bool)],
)
def test_integer_products_are_tiled_and_wrap(equation, dtype):
    arrays = factors(equation, dtype)
    if dtype is not torch.bool:
        arrays = [x * (torch.iinfo(dtype).max // 7) for x in arrays]
    done = ad.explain(ops.einsum, equation, *(put(x, "cuda") for x in arrays))
    assert names(done) == ["adapter contract_tiled"]
    assert_is(done.result, np.einsum(equation, *(x.numpy() for x in arrays)), dtype)
    with pytest.raises(ValueError, match="cuBLASLt cannot run it: it does not multiply"):
        ops.einsum(equation, *(put(x, "cuda") for x in arrays), library="cublaslt")


def test_our_tiles_sum_floats_in_blocks():
    a, b = torch.full((8, 2048), 2.0**-25), torch.ones(2048, 9)
    a[:, 0] = 1
    result = ops.einsum("ik,kj->ij", put(a, "cuda"), put(b, "cuda"), library="adapter")
    # A running sum would stay at 1. Only the first block's small terms are lost.
    assert_close(result, a.double() @ b.double(), torch.float32, noise=256 * 2.0**-25)


@pytest.mark.sim
def test_work_that_no_library_takes_still_runs():
    with replanned(simulator.no_cublas_algorithms()), replanned(simulator.cutensor_refuses()):
        assert checked_steps("ik,kj->ij") == ["adapter contract_tiled"]
        with pytest.raises(ValueError, match=r"library is 'cublaslt', but .* no algorithm"):
            checked_steps("ik,kj->ij", library="cublaslt")


@pytest.mark.sim
def test_general_contractions_go_to_cutensor_or_else_through_copies():
    assert [step.split()[0] for step in checked_steps(GENERAL)] == ["cuTENSOR"]
    with replanned(simulator.cutensor_refuses()):
        assert checked_steps(GENERAL) == checked_steps(GENERAL, library="cublaslt")


@pytest.mark.sim
def test_a_machine_without_cutensor_runs_general_contractions_and_pairs():
    script = """
import adapter as ad, numpy as np
x = np.arange(20 * 20 * 5, dtype="f4").reshape(20, 20, 5) % 7
on_gpu = ad.from_numpy(x).to("cuda")
done = ad.explain(ad.ops.einsum, "ikc,jkc,jlc->ilc", on_gpu, on_gpu, on_gpu)
print(done.result.tolist() == np.einsum("ikc,jkc,jlc->ilc", x, x, x).tolist())
print([step.library for step in done.steps if not step.copy])
"""
    done = run_python("-c", script, **simulator.environment(cutensor=False))
    assert done.stdout == "True\n['cuBLASLt', 'cuBLASLt']\n"


@pytest.mark.sim
def test_a_pair_is_fused_only_where_both_steps_are_general():
    def libraries(equation, **options):
        sizes = SIZES | {"l": 40, "m": 17}
        return [step.split()[0] for step in checked_steps(equation, sizes=sizes, **options)]

    chain, general = "ik,kj,jl->il", "ikc,jkc,jlc->ilc"
    assert libraries(chain) == ["cuBLASLt"] * 2
    assert libraries(chain, library="cutensor") == libraries(general) == ["cuTENSOR"]
    assert "cuTENSOR" not in libraries(general, library="cublaslt")


@pytest.mark.parametrize("call", [ops.matmul, lambda a, b: ops.einsum("ik,kj->ij", a, b)])
def test_tf32_is_used_only_when_allowed(call):
    a, b = torch.full((32, 64), 1 + 2.0**-12), torch.ones(64, 32)
    on_gpu = put(a, "cuda"), put(b, "cuda")
    with ad.preferences(allow_tf32=True):
        assert names(ad.explain(call, *on_gpu)) == [GEMM + ", TF32"]
        assert_close(call(*on_gpu), a.double() @ b.double(), torch.float32, noise=64 * 2.0**-11)
        assert names(ad.explain(call, *(put(x.double().half(), "cuda") for x in (a, b)))) == [GEMM]
    assert_is(call(*on_gpu), wide(a) @ wide(b), torch.float32)


@pytest.mark.parametrize(
    ("library", "shown", "rows"),
    [
        ("cublaslt", "cuBLASLt", 3),
        pytest.param("cutensor", "cuTENSOR", 3, marks=pytest.mark.sim),
        ("adapter", "adapter matmul_thin", 3),
        ("adapter", "adapter contract_tiled", 65),
    ],
)
def test_linear_runs_on_the_library_that_is_forced(library, shown, rows):
    sizes = {"i": rows, "j": 64, "k": 16}
    x, weight, bias, residual = arrays = factors("ik,jk,j,ij", torch.bfloat16, sizes)
    *given, last = (put(array, "cuda") for array in arrays)
    with ad.preferences(library=library):
        done = ad.explain(ops.linear, *given, residual=last)
    steps = [step for step in names(done) if not step.startswith(("copy", "adapter map"))]
    assert len(steps) == 1 and steps[0].startswith(shown)
    assert_is(done.result, wide(x) @ wide(weight).T + wide(bias) + wide(residual), torch.bfloat16)


@pytest.mark.parametrize(("rows", "columns", "depth"), [(1, 3, 8), (8, 27, 1064), (13, 17, 136)])
def test_few_rows_on_tensor_cores_stop_at_every_edge(rows, columns, depth):
    x, weight = factors("ik,jk", torch.bfloat16, {"i": rows, "j": columns, "k": depth})
    with ad.preferences(library="adapter"):
        done = ad.explain(ops.linear, put(x, "cuda"), put(weight, "cuda"))
    assert names(done) == ["adapter matmul_thin"]
    assert_is(done.result, wide(x) @ wide(weight).T, torch.bfloat16)


@pytest.mark.parametrize(
    ("bias", "residual", "activation", "expected"),
    [
        ("j", "bij", "gelu_tanh", ["cuBLASLt matmul, epilogue GELU_BIAS, with addend"]),
        (None, "ij", None, [WITH_ADDEND]),
        ("ij", None, None, [WITH_ADDEND]),
        ("bej", None, None, [WITH_ADDEND]),
        ("e", None, None, ["copy bias", "cuBLASLt matmul, epilogue BIAS"]),
        ("bie", None, None, ["copy bias", WITH_ADDEND]),
        (
            "ij",
            "j",
            "relu",
            ["cuBLASLt matmul, epilogue BIAS, with addend", "adapter map_elements"],
        ),
        ("ij", "bij", None, [GEMM, "adapter map_elements"]),
    ],
)
def test_residuals_and_matrix_biases_are_fused(bias, residual, activation, expected):
    sizes = SIZES | {"e": 1}
    a, b, *terms = factors(f"bik,bkj,{bias or ''},{residual or ''}", torch.float16, sizes)
    bias, residual = (x if x.ndim else None for x in terms)
    given = [put(x, "cuda") for x in (a, b, bias, residual)]
    done = ad.explain(ops.matmul, *given[:3], residual=given[3], activation=activation)
    assert names(done) == expected
    total = sum((x.double() for x in terms if x.ndim), a.double() @ b.double())
    if activation == "gelu_tanh":
        total = torch.nn.functional.gelu(total, approximate="tanh")
    assert_close(done.result, total.relu() if activation == "relu" else total, torch.float16)


@pytest.mark.sim
@pytest.mark.parametrize("call", [ops.matmul, lambda a, b: ops.einsum("ik,kj->ij", a, b)])
def test_autotuning_keeps_the_fastest_algorithm_by_name(call, tmp_path, monkeypatch):
    table = Table({})
    monkeypatch.setattr(table, "path", tmp_path / "tuning.json")
    monkeypatch.setattr(table, "put", table._choices.__setitem__)
    monkeypatch.setattr(trials, "table_for", lambda backend: table)
    a, b = factors("ik,kj")
    on_gpu = put(a, "cuda"), put(b, "cuda")
    with ad.preferences(library="cublaslt", autotune=True):
        with replanned(simulator.fastest("cublaslt", rank=1)):
            assert_is(call(*on_gpu), wide(a) @ wide(b), torch.float32)
        assert list(table._choices.values()) == ["cublaslt, algorithm 1"]
        before = simulator.matmuls()
        assert_is(call(*on_gpu), wide(a) @ wide(b), torch.float32)
        assert simulator.matmuls() == before + 1
    forget_plans()


@pytest.mark.sim
def test_products_replay_in_a_graph_and_leak_nothing():
    def step(a, b, addend):
        return ops.contract("bihk,bjhk->bhij", a, b, alpha=2.0, beta=-1.0, addend=addend)

    def live_after_use():
        captured = ad.capture(step)
        graphs = simulator.graph_launches()
        for factor in (1, 2, 3):
            a, b, addend = (x * factor for x in factors("bihk,bjhk,bhij"))
            expected = 2 * np.einsum("bihk,bjhk->bhij", wide(a), wide(b)) - wide(addend)
            assert_is(captured(*(put(x, "cuda") for x in (a, b, addend))), expected, torch.float32)
        assert simulator.graph_launches() > graphs
        with simulator.no_cublas_algorithms(), pytest.raises(ValueError, match="no algorithm"):
            checked_steps("ki,kj->ij", library="cublaslt")
        del captured
        forget_plans()
        gc.collect()
        ad.synchronize()
        return simulator.live_allocations(), simulator.live_handles()

    forget_plans()
    assert live_after_use() == live_after_use()


@pytest.mark.parametrize("spaced", ["a", "b", "out"])
def test_a_batch_whose_matrices_are_less_aligned_than_its_first(spaced):
    given = {name: exact((3, 32, 32), seed=seed) for seed, name in enumerate(["a", "b", "out"])}
    x = {name: put(values, "cuda") for name, values in given.items()}
    with_gaps = ad.zeros(3, 32 * 32 + 1, device="cuda")[:, :-1].unflatten(1, (32, 32))
    x[spaced] = with_gaps.copy_(x[spaced])
    with ad.preferences(library="cublaslt"):
        explanation = ad.explain(ops.matmul, x["a"], x["b"], out=x["out"])
    assert [step.library for step in explanation.steps] == ["cuBLASLt"]
    assert_is(x["out"], wide(given["a"]) @ wide(given["b"]), torch.float32)


def between_elements(values):
    """A complex tensor as another library may hand it over: aligned only to its parts."""
    parts = torch.view_as_real(values).flatten()
    owner = put(torch.cat([parts[:1], parts]), "cuda")
    interface = owner[1:].__cuda_array_interface__
    interface |= {"shape": values.shape, "strides": None, "typestr": values.numpy().dtype.str}
    x = ad.from_dlpack(types.SimpleNamespace(__cuda_array_interface__=interface, owner=owner))
    assert x.data_ptr() % values.itemsize
    return x


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
@pytest.mark.parametrize("shifted", ["a", "b", "addend", "out"])
def test_complex_numbers_aligned_only_to_their_parts(dtype, shifted):
    a, b = factors("ik,kj->ij", dtype)
    addend = exact((len(a), b.shape[1]), dtype, seed=2)
    given = {"a": a, "b": b, "addend": addend, "out": torch.zeros_like(addend)}
    x = {n: between_elements(v) if n == shifted else put(v, "cuda") for n, v in given.items()}
    for library in (None, "cublaslt", "cutensor"):
        x["out"].copy_(x["addend"])
        with ad.preferences(library=library):
            ops.contract("ik,kj->ij", x["a"], x["b"], beta=2, addend=x["addend"], out=x["out"])
        assert_is(x["out"], wide(a) @ wide(b) + 2 * wide(addend), dtype)
