"""Dense contractions, and the rewrites by which any layout reaches cuTENSOR."""

import numpy as np
import pytest

import adapter as ad
from adapter import cutensor
from tests.cutensor.support import NUMPY, assert_close, draw, get, put, run, scattered


def kernels(function, *arguments, **options):
    return [step.kernel for step in ad.explain(function, *arguments, **options).steps]


def random_equation(rng, count):
    """Each label is in two tensors or more, so that cuTENSOR alone does the work."""
    terms = [[] for _ in range(count + 1)]
    for label in "abcde"[: rng.integers(1, 6)]:
        for holder in rng.choice(count + 1, rng.integers(2, count + 2), replace=False):
            terms[holder] += label * (2 if holder < count and rng.random() < 0.1 else 1)
    *inputs, output = ("".join(rng.permutation(term)) for term in terms)
    return inputs, output


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", NUMPY)
def test_any_forward_strides_go_as_they_lie(dtype, device):
    rng = np.random.default_rng(dtype.itemsize)
    for _ in range(40):
        inputs, output = random_equation(rng, 2)
        sizes = dict(zip("abcde", rng.integers(1, 5, 5).tolist(), strict=True))
        values = [draw(rng, [sizes[label] for label in term], dtype) for term in inputs]
        equation, alpha = f"{','.join(inputs)}->{output}", 0.5 - 2j if dtype.is_complex else -1.5
        old = draw(rng, [sizes[label] for label in output], dtype)
        operands, out = [scattered(rng, x, device, dtype) for x in values], put(old, device, dtype)
        options = {"alpha": alpha, "beta": 2, "addend": out, "out": out, "library": "cutensor"}
        assert len(kernels(cutensor.contract, equation, *operands, **options)) == 1
        size = 3 * np.einsum(equation, *map(abs, values)) + 2 * abs(old)
        assert_close(out, alpha * np.einsum(equation, *values) + 2 * old, dtype, size)


@pytest.mark.gpu
def test_three_operands_take_one_launch(device):
    rng, launched = np.random.default_rng(0), set()
    for equation in [
        "ij,jk,kl->li",
        "bij,bjk,bk->ib",
        "ia,jb,abc->icj",
        "ij,jk,ki->",
        "ii,ij,jk->k",
    ]:
        inputs = equation.partition("->")[0].split(",")
        values = [draw(rng, [ord(label) % 3 + 2 for label in term]) for term in inputs]
        operands = [scattered(rng, x, device) for x in values]
        explanation = ad.explain(
            cutensor.contract, equation, *operands, alpha=2, library="cutensor"
        )
        launched |= {step.kernel for step in explanation.steps}
        size = 2 * np.einsum(equation, *map(abs, values))
        assert_close(explanation.result, 2 * np.einsum(equation, *values), size=size)
    assert launched == {"trinary contraction, compute 32F"}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("change", "copied"),
    [
        (lambda a, b, c, d: (a[::-1], b, c, d), ["operands[0]"]),
        (lambda a, b, c, d: (a[:, ::-1], b[::-1], c, d), []),
        (lambda a, b, c, d: (a, b, c.T, d), ["addend"]),
        (lambda a, b, c, d: (a, b, c[0], d), ["addend"]),
        (lambda a, b, c, d: (a, b, c, d[::-1]), ["out"]),
        (lambda a, b, c, d: (a, b[:, :1], c[:, :1], d[:, :1]), []),
    ],
)
def test_only_what_the_library_cannot_address_is_copied(change, copied, device):
    values = [draw(np.random.default_rng(seed), (4, 4)) for seed in range(4)]
    a, b, c, d = change(*[put(x, device) for x in values])
    options = {"addend": c, "out": d, "library": "cutensor"}
    explanation = ad.explain(cutensor.contract, "ik,kj->ij", a, b, **options)
    assert [step.copy.split()[0] for step in explanation.copies] == copied
    a, b, c, _ = change(*values)
    assert_close(d, a @ b + c, size=10)


@pytest.mark.gpu
def test_axes_that_no_factor_has_are_written_out(device):
    values = draw(np.random.default_rng(0), (2, 3))
    x = put(values, device)
    a, b = x[0].expand(5, 3), x[1]
    assert_close(
        cutensor.contract("ik,k->i", a, b, library="cutensor"), [values.prod(0).sum()] * 5, size=5
    )
    a, b = x[0, :, None].expand(3, 5), x[1, :1].expand(5)
    assert_close(
        cutensor.contract("ik,k->i", a, b, library="cutensor"), 5 * values[0] * values[1, 0]
    )
    huge = x[0, 0].expand(1 << 30)
    with pytest.raises(ValueError, match="written out as 1,073,741,824 elements"):
        cutensor.contract("k,k->", huge, huge, library="cutensor")


@pytest.mark.gpu
def test_overlapping_windows_are_copied(device):
    values = draw(np.random.default_rng(0), (8,))
    x = put(values, device)

    class Windows:
        __cuda_array_interface__ = x.__cuda_array_interface__ | {"shape": (5, 4), "strides": (4, 4)}

    explanation = ad.explain(cutensor.contract, "ik,k->i", Windows(), x[:4], library="cutensor")
    assert len(explanation.copies) == 1
    assert_close(explanation.result, np.correlate(values, values[:4]), size=10)


@pytest.mark.parametrize("conjugate", [(True, False), (False, True), (True, True)])
def test_conjugated_operands(conjugate, setting, device):
    rng = np.random.default_rng(1)
    values = [draw(rng, shape, ad.complex64) for shape in [(3, 4), (4, 2)]]
    a, b = (put(x, device, ad.complex64) for x in values)
    result = run(setting, cutensor.contract, "ik,kj->ij", a, b, conjugate=conjugate)
    wanted = [x.conj() if flag else x for x, flag in zip(values, conjugate, strict=True)]
    assert_close(result, wanted[0] @ wanted[1], ad.complex64, 10)
    if setting == "cuTENSOR":
        assert len(kernels(cutensor.contract, "ik,kj->ij", a, b, conjugate=conjugate)) == 1


@pytest.mark.cpu
@pytest.mark.parametrize("equation", ["ij,jk,kl->il", "ij,jk,kl->", "ij,ij,ij->ij"])
def test_conjugation_among_three_operands(equation):
    rng = np.random.default_rng(2)
    a, b, c = (draw(rng, (3, 3), ad.complex64) for _ in range(3))
    operands = [x.astype(np.complex64) for x in (a, b, c)]
    result = cutensor.contract(equation, *operands, conjugate=[True, False, True])
    assert_close(result, np.einsum(equation, a.conj(), b, c.conj()), ad.complex64, 100)


def test_a_zero_beta_hides_the_addend(setting, device):
    x, addend = put(np.ones((4, 4)), device), put(np.full((4, 4), np.nan), device)
    for options in ({"addend": addend}, {"addend": addend.T}, {"addend": addend, "out": addend}):
        options["library"] = "cutensor" if setting == "cuTENSOR" else None
        assert (
            get(cutensor.contract("ik,kj->ij", x, x, beta=0, **options)).tolist() == [[4] * 4] * 4
        )


@pytest.mark.gpu
def test_precision_is_lowered_only_on_request(device):
    def kernel(dtype):
        x = put(np.full((2, 2), 1 + 2.0**-12), device, dtype)
        explanation = ad.explain(cutensor.contract, "ik,kj->ij", x, x, library="cutensor")
        return explanation.steps[0].kernel.removeprefix("contraction, compute ")

    dtypes = [ad.float32, ad.complex64, ad.float64, ad.bfloat16]
    assert list(map(kernel, dtypes)) == ["32F", "32F", "64F", "32F"]
    with ad.preferences(allow_tf32=True):
        assert list(map(kernel, dtypes)) == ["TF32", "TF32", "64F", "32F"]
        with cutensor.preferences(compute="float32"):
            assert list(map(kernel, dtypes)) == ["32F"] * 4
    with cutensor.preferences(compute="bfloat16"):
        assert list(map(kernel, dtypes)) == ["16BF", "32F", "64F", "32F"]
    with cutensor.preferences(algorithm="gett"), cutensor.preferences(kernel_rank=1, jit=True):
        assert kernel(ad.float32) == "32F, algorithm gett, kernel rank 1, JIT"


@pytest.mark.gpu
def test_every_tuning_variant_is_right_or_refused(device):
    from adapter._backends import backend_for
    from adapter._backends.cuda.cutensor.routes import contraction_routes
    from adapter._backends.routing import Refused
    from adapter._core.primitives import Contract
    from adapter._core.program import Program
    from adapter._core.recipe import Recipe

    values = draw(np.random.default_rng(0), (4, 4))
    x, backend, ran = put(values, device), backend_for(ad.Device(device)), set()
    for number in range(8):
        program = Program("test", backend)
        program.lower()
        a = program.argument("x", 0, x._layout)
        work = Contract(program.empty((4,), ad.float32), a, a.swap(0, 1))
        route = contraction_routes(work)[number]
        assert route.tuning_only == (number > 0)
        try:
            route.lower(work)
        except Refused:
            continue
        ran.add(program.launches[0].kernel)
        result = Recipe(program, [a], work.out).run(backend.default_queue, [x])
        assert_close(result, (values * values.T).sum(1), size=10)
    assert len(ran) > 3


@pytest.mark.gpu
def test_a_forced_library_says_why_it_refuses(device, request):
    whole, x = ad.tensor(np.ones((2, 2), np.int32)).to(device), put(np.ones((2, 2)), device)
    with pytest.raises(ValueError, match=r"contract: library is 'cutensor'.*takes no int32"):
        cutensor.contract("ik,kj->ij", whole, whole, library="cutensor")
    request.getfixturevalue("no_cutensor")
    assert not cutensor.is_available(device)
    with pytest.raises(ValueError, match="cuTENSOR is not available"):
        cutensor.contract("ik,kj->ij", x, x, library="cutensor")
