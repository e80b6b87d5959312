"""Each of the CPU's routes on layouts and sizes that its estimate might never choose it for."""

import math

import ml_dtypes
import numpy as np
import pytest

import adapter as ad
from adapter._backends import backend_for
from adapter._backends.cpu import compiler, contracting
from adapter._core.primitives import Contract
from adapter._core.program import Program
from adapter._core.value import Buffer, Value

ROUTES = ["tiles", "swapped tiles", "lanes"]
GROUPS = {"batch": "pq", "left": "abc", "right": "ijk", "summed": "xyz"}
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 33, 70]


def contract(route, equation, a, b, out):
    """Run one route on NumPy's memory. False if it does not offer itself for this work."""
    inputs, output = equation.split("->")
    terms = inputs.split(",")
    sizes = dict(zip(terms[0] + terms[1], a.shape + b.shape, strict=True))
    labels = output + "".join(label for label in sizes if label not in output)
    program, addresses = Program("test", backend_for(ad.Device("cpu"))), {}

    def value(x, own, axes):
        address = x.ctypes.data
        buffer = Buffer("operand", min(address & -address, 64), argument=len(addresses))
        addresses[buffer] = address
        strides = {label: step // x.itemsize for label, step in zip(own, x.strides, strict=True)}
        shape, steps = tuple(sizes[n] for n in axes), tuple(strides.get(n, 0) for n in axes)
        return Value(program, buffer, 0, getattr(ad, x.dtype.name), shape, steps)

    work = Contract(
        value(out, output, output), value(a, terms[0], labels), value(b, terms[1], labels)
    )
    lower = {each.name: each.lower for _, each in contracting.estimates(work)}.get(route)
    if lower is None:
        return False
    program.lower()
    lower(work)
    temporaries = {}
    for launch in program.launches:
        for x in launch.operands:
            if x.buffer not in addresses:
                memory = temporaries[x.buffer] = np.full(x.buffer.nbytes + 320, 0xFF, np.uint8)
                addresses[x.buffer] = -(-memory.ctypes.data // 64) * 64
        launch.run(*(addresses[x.buffer] + x.offset for x in launch.operands))
    for buffer, memory in temporaries.items():
        assert (memory[addresses[buffer] - memory.ctypes.data + buffer.nbytes :] == 0xFF).all()
    return True


def values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.2
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    imag = 1j * rng.standard_normal(shape) if dtype.kind == "c" else 0
    return np.asarray(rng.standard_normal(shape) + imag).astype(dtype)


def strided(rng, shape, dtype, may_repeat):
    """Memory, and a view of it with steps, gaps and reversals, or else a dense one."""
    is_plain = rng.random() < 0.5
    strides, reach = [0] * len(shape), 1
    for axis in rng.permutation(len(shape)):
        strides[axis] = reach if is_plain else reach * rng.choice([1, 1, 1, 2, -1])
        reach = abs(strides[axis]) * shape[axis] + (0 if is_plain else rng.choice([0, 0, 3]))
        if may_repeat and not is_plain and rng.random() < 0.15:
            strides[axis] = rng.choice([0, 1])
    spans = [step * (size - 1) for step, size in zip(strides, shape, strict=True)]
    memory = values(rng, sum(map(abs, spans)) + 33, dtype)
    first = memory[16 - sum(min(span, 0) for span in spans) :]
    steps = [step * memory.itemsize for step in strides]
    return memory, np.ndarray(shape, dtype, memory, first.ctypes.data - memory.ctypes.data, steps)


def random_equation(rng):
    while True:
        labels = {group: some[: rng.integers(len(some) + 1)] for group, some in GROUPS.items()}
        sizes = {label: int(rng.choice(SIZES)) for label in "".join(labels.values())}
        if labels["summed"] and math.prod(sizes.values()) < 300_000:
            batch, left, right, summed = labels.values()
            return f"{batch}{left}{summed},{batch}{right}{summed}->{batch}{left}{right}", sizes


def assert_right(equation, a, b, out):
    if out.dtype.kind in "biu":
        np.testing.assert_array_equal(out, np.einsum(equation, a, b))
        return
    wide = np.complex128 if out.dtype.kind == "c" else np.float64
    a, b = a.astype(wide), b.astype(wide)
    expected = np.einsum(equation, a, b, optimize=True)
    magnitude = np.einsum(equation, abs(a), abs(b), optimize=True)
    # A few roundings of the terms' magnitudes, and one of the result.
    noise = 8 * np.finfo(np.float64 if out.dtype == wide else np.float32).eps
    limits = ml_dtypes.finfo(out.dtype)
    allowed = noise * magnitude + float(limits.eps) / 2 * abs(expected)
    error = abs(out.astype(wide) - expected)
    assert (error <= allowed + float(limits.smallest_subnormal)).all(), equation


def check(rng, route, equation, sizes, dtype, result=None, is_dense=False):
    shapes = [[sizes[n] for n in term] for term in equation.replace("->", ",").split(",")]
    if is_dense:
        a, b = (values(rng, shape, dtype) for shape in shapes[:2])
        memory = out = values(rng, shapes[2], result or dtype)
    else:
        a, b = (strided(rng, shape, dtype, may_repeat=True)[1] for shape in shapes[:2])
        memory, out = strided(rng, shapes[2], result or dtype, may_repeat=False)
    before, old = memory.copy(), out.copy()
    if not contract(route, equation, a, b, out):
        return False
    assert_right(equation, a, b, out)
    out[...] = old
    assert memory.tobytes() == before.tobytes()
    return True


@pytest.mark.parametrize("route", ROUTES)
def test_random_layouts(route):
    rng = np.random.default_rng(ROUTES.index(route))
    assert sum(check(rng, route, *random_equation(rng), np.float32) for _ in range(200)) > 100


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        (np.float64, None),
        (np.float16, None),
        (ml_dtypes.bfloat16, None),
        (ml_dtypes.bfloat16, np.float32),
        (np.int8, None),
        (np.int64, None),
        (np.bool_, None),
    ],
)
def test_other_dtypes(dtype, result):
    rng = np.random.default_rng(0)
    for route in ROUTES:
        cases = [random_equation(rng) for _ in range(1 if route == "lanes" else 25)]
        cases.append(("ik,kj->ij", {"i": 7, "j": 150, "k": 3 if route == "lanes" else 600}))
        assert any([check(rng, route, *case, dtype, result) for case in cases])  # noqa: C419


@pytest.mark.parametrize("route", ["lanes", "real parts"])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_numbers(route, dtype):
    rng = np.random.default_rng(0)
    assert sum(check(rng, route, *random_equation(rng), dtype) for _ in range(8)) > 3
    sizes = {"c": 3, "d": 4, "x": 301}
    for equation in ("cx,dc->dx", "cx,cx->x", "dc,cx->dx", "c,cx->x"):
        assert check(rng, route, equation, sizes, dtype, is_dense=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize("equation", ["ik,kj->ij", "ki,jk->ij", "ik,jk->ji"])
@pytest.mark.parametrize(
    ("i", "j", "k"), [(2200, 19, 300), (101, 2100, 20), (203, 530, 515), (5, 9, 70_001)]
)
def test_many_blocks_and_parts(i, j, k, equation, dtype):
    sizes = {"i": i, "j": j, "k": k}
    assert check(np.random.default_rng(0), "tiles", equation, sizes, dtype, is_dense=True)


@pytest.mark.parametrize(
    ("equation", "sizes"),
    [
        ("ncx,dc->ndx", {"n": 2, "c": 3, "d": 5, "x": 9001}),
        ("bij,bjk->bik", {"b": 1001, "i": 3, "j": 4, "k": 5}),
        ("nc,nc->n", {"n": 40_003, "c": 2}),
    ],
)
def test_many_pieces(equation, sizes):
    assert check(np.random.default_rng(0), "lanes", equation, sizes, np.float32, is_dense=True)


@pytest.mark.parametrize(
    ("dtype", "result"),
    [(np.float32, None), (np.float16, np.float32), (np.int64, None)],
)
def test_a_batch_mode_that_is_the_fastest(dtype, result):
    rng = np.random.default_rng(0)
    for equation, sizes in [
        ("ikc,jkc->ijc", {"i": 261, "j": 101, "k": 3, "c": 17}),
        ("ikc,kjc->cji", {"i": 9, "j": 7, "k": 131, "c": 21}),
        ("xbikc,kjbxc->ibjc", {"i": 5, "j": 2, "k": 9, "c": 16, "x": 10, "b": 3}),
        ("kc,kc->c", {"k": 70, "c": 33}),
    ]:
        assert check(rng, "stacks", equation, sizes, dtype, result, is_dense=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_dot_products(dtype):
    rng = np.random.default_rng(0)
    for equation, sizes in [
        ("ij,j->i", {"i": 19, "j": 20_003}),
        ("j,bij->ib", {"b": 3, "i": 1030, "j": 35}),
        ("prqs,prqs->pq", {"p": 2, "q": 17, "r": 70, "s": 131}),
        ("ij,ji->i", {"i": 21, "j": 603}),
        ("bxij,bxji->b", {"b": 2, "x": 3, "i": 300, "j": 517}),
    ]:
        assert check(rng, "dots", equation, sizes, dtype, is_dense=True)


@pytest.mark.parametrize(("route", "cases"), [("dots", 400), ("stacks", 400), ("rows", 60)])
def test_random_layouts_that_few_cases_have(route, cases):
    rng = np.random.default_rng(1)
    assert sum(check(rng, route, *random_equation(rng), np.float32) for _ in range(cases)) > 2


@pytest.mark.parametrize("equation", ["bmk,bxnk->bmxn", "xkn,km->nxm"])
def test_few_rows(equation):
    sizes = {"b": 2, "m": 3, "x": 2, "n": 45, "k": 70}
    assert check(np.random.default_rng(0), "rows", equation, sizes, np.float16, is_dense=True)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_a_result_that_bypasses_the_cache(dtype):
    rng = np.random.default_rng(0)
    a, b = values(rng, (2, 1 << 20), dtype), values(rng, (4, 2), dtype)
    out = np.from_dlpack(ad.empty(4, 1 << 20, dtype=getattr(ad, a.dtype.name)))
    assert contract("lanes", "cx,dc->dx", a, b, out)
    assert_right("cx,dc->dx", a, b, out)


@pytest.mark.parametrize("route", ROUTES)
def test_infinity_and_nan_reach_only_their_own_results(route):
    a, b = np.ones((13, 11), np.float32), np.ones((11, 21), np.float32)
    a[12, 10], a[3, 0], b[10, 20], b[5, 2] = np.inf, np.nan, np.inf, -np.inf
    out = np.zeros((13, 21), np.float32)
    assert contract(route, "ik,kj->ij", a, b, out)
    np.testing.assert_array_equal(out, np.einsum("ik,kj->ij", a, b))


def test_an_overlapped_term_counts_once_even_if_it_is_infinite():
    a, b, out = np.ones((17, 19), np.float32), np.ones(19, np.float32), np.zeros(17, np.float32)
    a[16, 14] = np.inf
    assert contract("dots", "ij,j->i", a, b, out)
    assert out.tolist() == [19] * 16 + [np.inf]


@pytest.mark.parametrize("route", ROUTES)
def test_offsets_past_32_bits(route):
    rng = np.random.default_rng(0)
    memory = ad.empty(3, 2**30 + 64, dtype=ad.float16).numpy()
    a, b, out = memory[:, :3], memory[:, 16:56], memory[:, 64:104]
    a[...], b[...] = values(rng, a.shape, np.float16), values(rng, b.shape, np.float16)
    assert contract(route, "ik,kj->ij", a, b, out)
    assert_right("ik,kj->ij", a, b, out)


def test_a_long_sum_keeps_its_accuracy():
    a, b = np.full((3, 3_000_000), 0.1, np.float32), np.ones((2, 3_000_000), np.float32)
    out = np.zeros((3, 2), np.float32)
    assert contract("tiles", "ik,jk->ij", a, b, out)
    np.testing.assert_allclose(out, 3_000_000 * float(a[0, 0]), rtol=1e-5)


@pytest.mark.parametrize(("i", "j", "k"), [(300, 200, 700), (20, 30, 9000)])
def test_results_do_not_depend_on_the_threads(i, j, k):
    rng, before, results = np.random.default_rng(0), ad.get_num_threads(), set()
    a, b = values(rng, (i, k), np.float32), values(rng, (k, j), np.float32)
    try:
        for threads in (1, 2, 5):
            ad.set_num_threads(threads)
            out = np.zeros((i, j), np.float32)
            assert contract("tiles", "ik,kj->ij", a, b, out)
            results.add(out.tobytes())
    finally:
        ad.set_num_threads(before)
    assert len(results) == 1


def test_no_size_or_layout_compiles_another_tile_kernel():
    rng = np.random.default_rng(5)
    for _ in range(20):
        check(rng, "tiles", *random_equation(rng), np.float32)
    forms = [forms for kernel, forms in compiler._addresses if kernel.__name__ == "contract_tiles"]
    assert len(forms) == len({(out.dtype, a.dtype) for out, a, *_ in forms}) > 0


def test_the_other_vector_width():
    # Here, so that the child does not import PyTorch.
    from tests.backends.vector_widths import run_at_the_other_width

    script = """
        from tests.backends.test_cpu_contractions import check, np
        rng, sizes = np.random.default_rng(0), dict(i=107, j=53, k=270, c=19)
        for route, equation in [
            ("tiles", "ki,jk->ij"), ("tiles", "ik,kj->ji"), ("lanes", "ic,cj->ij"),
            ("stacks", "ikc,jkc->ijc"), ("dots", "ik,ki->i"),
        ]:
            assert check(rng, route, equation, sizes, np.float32, is_dense=True)
    """
    run_at_the_other_width(script)
