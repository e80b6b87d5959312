"""Block-sparse tensors, against dense NumPy."""

import itertools

import numpy as np
import pytest

import adapter as ad
from adapter import cutensor
from adapter.cutensor import BlockSparseTensor
from tests.cutensor.support import assert_close, draw, get, put, run

SECTIONS = {"i": (2, 1, 3), "j": (1, 2), "k": (3, 1, 2), "b": (2, 1)}


def place(labels, block):
    edges = [np.cumsum([0, *SECTIONS[label]]) for label in labels]
    return tuple(slice(own[n], own[n + 1]) for own, n in zip(edges, block, strict=True))


def dense_of(x, labels):
    """Put together on the host, so that it takes no kernel."""
    dense = np.zeros(x.shape, complex if x.dtype.is_complex else float)
    for block, values in x.to("cpu").blocks.items():
        dense[place(labels, block)] = get(values)
    return dense


def random_tensor(rng, labels, device, dtype=ad.float32):
    sections = [SECTIONS[label] for label in labels]
    every = list(itertools.product(*[range(len(sizes)) for sizes in sections]))
    dense, blocks = np.zeros(list(map(sum, sections)), complex if dtype.is_complex else float), {}
    for number in rng.permutation(len(every))[: len(every) // 2 + 1]:
        part = dense[place(labels, every[number])]
        part[...] = draw(rng, part.shape, dtype)
        blocks[every[number]] = put(part, "cpu", dtype)
    return BlockSparseTensor(sections, blocks, device=device), dense


def check(equation, dtype, setting, device, seed=0):
    rng = np.random.default_rng(seed)
    labels = equation.replace("->", ",").split(",")
    (a, left), (b, right), (c, old) = (random_tensor(rng, own, device, dtype) for own in labels)
    alpha = 2 - 1j if dtype.is_complex else 2
    result = run(setting, cutensor.contract, equation, a, b, alpha=alpha, beta=-3, addend=c)
    expected = alpha * np.einsum(equation, left, right) - 3 * old
    assert result.dtype is dtype
    assert_close(put(dense_of(result, labels[2]), "cpu", dtype), expected, dtype, 50)
    # With `out`, only its own blocks are computed.
    kept = list(c.blocks)
    assert (
        run(setting, cutensor.contract, equation, a, b, alpha=alpha, beta=-3, addend=c, out=c) is c
    )
    assert list(c.blocks) == kept
    assert_close(put(dense_of(c, labels[2]), "cpu", dtype), expected * (old != 0), dtype, 50)


def test_a_matrix_product(setting, device):
    check("ik,kj->ij", ad.float32, setting, device)


@pytest.mark.parametrize(
    ("equation", "dtype"),
    [
        ("bik,kjb->jbi", ad.float32),
        ("i,j->ji", ad.float32),
        ("ik,k->i", ad.complex64),
        ("ik,k->i", ad.bfloat16),
    ],
)
def test_other_equations_and_dtypes(equation, dtype):
    check(equation, dtype, "cpu", "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [ad.float32, ad.float64, ad.complex64, ad.complex128])
@pytest.mark.parametrize("equation", ["bik,kjb->jbi", "i,j->ji", "ikb,bk->i", "ij,ji->ij"])
def test_the_library_takes_the_blocks_as_they_lie(equation, dtype, device):
    rng = np.random.default_rng(len(equation))
    labels = equation.replace("->", ",").split(",")
    (a, left), (b, right) = (random_tensor(rng, own, device, dtype) for own in labels[:2])
    with cutensor.preferences(reproducible=True):
        explanation = ad.explain(cutensor.contract, equation, a, b, library="cutensor")
    assert [step.library for step in explanation.steps] == ["cuTENSOR"]
    found = put(dense_of(explanation.result, labels[2]), "cpu", dtype)
    assert_close(found, np.einsum(equation, left, right), dtype, 50)


def test_scalar_results_conjugates_and_no_blocks():
    a, dense = random_tensor(np.random.default_rng(0), "i", "cpu", ad.complex64)
    norm = cutensor.contract("i,i->", a, a, conjugate=[True, False]).to_dense()
    assert_close(norm, np.vdot(dense, dense), ad.complex64)
    nothing = BlockSparseTensor([SECTIONS["i"]], {}, dtype=ad.complex64)
    product = cutensor.contract("i,j->ij", a, nothing)
    assert not product.blocks
    assert get(product.to_dense()).tolist() == [[0] * 6] * 6
    assert_close(
        cutensor.contract("i,i->i", a, nothing, beta=2, addend=a).to_dense(),
        2 * dense,
        ad.complex64,
    )


def test_from_dense_and_back(device):
    dense = np.zeros((4, 4))
    dense[0, 3], dense[3, 0] = 5, np.nan
    x = BlockSparseTensor.from_dense(put(dense, device), [[2, 2], [2, 2]])
    assert list(x.blocks) == [(0, 1), (1, 0)]
    assert repr(x) == f"BlockSparseTensor((4, 4), float32, '{device}', 2 of 4 blocks)"
    np.testing.assert_array_equal(get(x.to_dense()), dense)
    chosen = BlockSparseTensor.from_dense(put(dense, device), x.sections, [(0, 1)])
    chosen.blocks[0, 1].copy_(put(np.ones((2, 2)), device))
    assert get(chosen.to_dense()).tolist() == [[0, 0, 1, 1]] * 2 + [[0] * 4] * 2


ONES = np.ones((2, 2), np.float32)


def square(sizes=(2, 2)):
    return BlockSparseTensor.from_dense(np.eye(4, dtype=np.float32), [sizes, sizes])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: BlockSparseTensor([[2], [3]], {(0, 0): ONES}), ValueError, r"make \(2, 3\)"),
        (lambda: BlockSparseTensor([[2], [2]], {(0, 1): ONES}), IndexError, r"no block \(0, 1\)"),
        (lambda: BlockSparseTensor([[2, 0]], {}), ValueError, r"sections\[0\] must hold positive"),
        (lambda: BlockSparseTensor([2, 2], {}), TypeError, r"sections\[0\] must be a sequence"),
        (lambda: BlockSparseTensor([[2]], [ONES]), TypeError, "blocks must map"),
        (lambda: BlockSparseTensor([[1]], {(0,): np.ones(1, int)}), TypeError, "got int64"),
        (lambda: BlockSparseTensor.from_dense(ONES, [[2], [3]]), ValueError, "add up to"),
        (lambda: BlockSparseTensor.from_dense(ONES, [[2]] * 2, [(0, 0)] * 2), ValueError, "twice"),
        (lambda: cutensor.contract("ik,kj", square(), square((1, 3))), ValueError, "'k' has sect"),
        (lambda: cutensor.contract("ii,ij", square(), square()), ValueError, "label 'i' twice"),
        (lambda: cutensor.contract("ik,kj", square(), ONES), TypeError, "all block-sparse or"),
        (lambda: cutensor.contract("ik", square()), ValueError, "two block-sparse operands"),
        (
            lambda: cutensor.contract("ik,kj", square(), square(), out=square((1, 3))),
            ValueError,
            "contract: out has sections",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
