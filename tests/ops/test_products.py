"""The products other than `linear` and `matmul` in the model floats."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import adapter as ad
from adapter import ops
from tests.support import LAYOUTS, assert_close, get, put, randn

CASES = {
    "mm": (torch.mm, [(5, 7), (7, 3)]),
    "bmm": (torch.bmm, [(2, 5, 7), (2, 7, 3)]),
    "mv": (torch.mv, [(5, 7), (7,)]),
    "matmul": (torch.matmul, [(2, 1, 5, 7), (3, 7, 2)]),
    "linear": (F.linear, [(2, 5, 7), (3, 7)]),
    "dot": (torch.dot, [(9,), (9,)]),
    "inner": (torch.inner, [(2, 3, 4), (5, 4)]),
    "outer": (torch.outer, [(3,), (4,)]),
    "kron": (lambda a, b: torch.kron(a, b), [(2, 1, 3), (4, 2)]),
    "cross": (lambda a, b: torch.linalg.cross(a, b, dim=1), [(2, 3, 3), (1, 3, 3)]),
}


def whole(shape, dtype, seed=0):
    """Small whole numbers, whose products and sums every dtype holds exactly."""
    real = (randn(*shape, seed=seed) * 2).round().double()
    return (torch.complex(real, real.flip(-1) + 1) if dtype.is_complex else real).to(dtype)


@pytest.mark.parametrize("name", CASES)
def test_values_in_every_kind_of_dtype(device, name):
    reference, shapes = CASES[name]
    dtypes = [torch.complex64, torch.float32, torch.int64, torch.bfloat16, torch.float64]
    if device != "cpu":
        dtypes = [dtypes[list(CASES).index(name) % len(dtypes)]]
    for dtype, layout in zip(dtypes, LAYOUTS[::-1], strict=False):
        a, b = (whole(shape, dtype, seed) for seed, shape in enumerate(shapes))
        actual = getattr(put(a, device, layout), name)(put(b, device))
        exact = torch.complex128 if dtype.is_complex else torch.float64
        assert torch.equal(get(actual), reference(a.to(exact), b.to(exact)).to(dtype)), dtype


def test_narrow_integers_wrap_and_bools_are_logical(device):
    for dtype, a in [(np.int8, np.arange(-60, 60)), (np.bool_, np.arange(120) % 7 == 0)]:
        a = a.reshape(10, 12).astype(dtype)
        ours = ad.tensor(a, device=device)
        assert (ours @ ours.T).tolist() == (a @ a.T).tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("activation", [None, "gelu", "swiglu"])
def test_a_residual_joins_the_bias_before_the_activation(device, dtype, activation):
    shapes = [(2, 5, 16), (8, 16), (8,), (2, 5, 8)]
    x, weight, bias, residual = (randn(*shape, dtype=dtype) for shape in shapes)
    total = F.linear(x.double(), weight.double(), bias.double()) + residual.double()
    if activation == "swiglu":
        total = F.silu(total[..., :4]) * total[..., 4:]
    elif activation:
        total = F.gelu(total)
    ours = [put(each, device) for each in (x, weight, bias, residual)]
    actual = ops.linear(*ours[:3], residual=ours[3], activation=activation)
    assert_close(actual, total, dtype, 1e-13 if dtype is torch.float64 else 2e-5)


def test_addends_of_complex_and_empty_products():
    a, b, bias = (whole(s, torch.complex64) for s in [(3, 4), (4, 2), (2,)])
    assert torch.equal(get(ops.mm(a, b, bias)), a @ b + bias)
    assert torch.equal(get(ops.mm(a[:, :0], b[:0], bias)), bias.expand(3, 2))
    assert ops.mv(ad.ones(2, 0, dtype=ad.int8), ad.ones(0, dtype=ad.int8)).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("shapes", "dims"),
    [
        ([(2, 3, 4), (4, 5, 2)], ([0, -1], [2, 0])),
        ([(2, 3), (4,)], ([], [])),
        ([(2, 1), (3, 4)], ([1], [0])),
        ([(2, 0), (0, 4)], (1, 0)),
    ],
)
def test_tensordot(shapes, dims):
    a, b = randn(*shapes[0]), randn(*shapes[1], dtype=torch.float64)
    lists = [[each] if isinstance(each, int) else each for each in dims]
    assert_close(ops.tensordot(a, b, *dims), torch.tensordot(a.double(), b, lists), torch.float64)


def test_operands_without_axes_and_strided_destinations():
    assert ops.inner(ad.tensor(2), ad.tensor([1.5])).tolist() == [3]
    assert ops.kron(ad.tensor(2), ad.tensor(3)).item() == 6
    a, b, out = randn(2, 3), randn(4, 2), torch.zeros(6, 8).T
    ops.kron(a, b, out=out)
    assert torch.equal(out, torch.kron(a, b))


@pytest.mark.parametrize("p", [0, 1, 2, 0.5, 3, math.inf])
def test_pdist(device, p):
    for rows in [0, 1, 2, 7, 8, 301] if device == "cpu" else [7] * (p in (2, math.inf)):
        x = randn(rows, 5).round(decimals=1)
        expected = F.pdist(x.double(), p) if rows else torch.zeros(0)
        assert_close(ops.pdist(put(x, device, "stepped"), p), expected, torch.float32, 1e-5)
    assert ops.pdist(ad.ones(3, 0, device=device), p).tolist() == [0] * 3


@pytest.mark.parametrize(
    ("name", "arguments", "kind", "message"),
    [
        ("mm", [(2,), (2, 2)], ValueError, r"x must have shape \[m, k\]; got \(2,\)"),
        ("mm", [(2, 3), (2, 2)], ValueError, r"cannot multiply x of shape \(2, 3\) by other"),
        ("bmm", [(1, 2, 2), (3, 2, 2)], ValueError, "other has a batch of 3"),
        ("mv", [(2, 3), (2,)], ValueError, r"by vec of shape \(2,\)"),
        ("dot", [(1,), (3,)], ValueError, "axis 0 of x, .* does not match axis 0 of other"),
        ("outer", [(1, 1), (3,)], ValueError, r"x must have shape \[n\]"),
        ("tensordot", [(2, 2), (2,), [0, 1], [0]], ValueError, "must name equally many axes"),
        ("tensordot", [(2, 2), (2,), 2, 0], IndexError, "dims_a is 2"),
        ("cross", [(2, 2), (2, 2)], ValueError, "no axis of size 3"),
        ("cross", [(3,), (1,)], ValueError, "size 3 along axis 0"),
        ("pdist", [(2, 2), -1], ValueError, "p must not be negative; got -1"),
    ],
)
def test_bad_input(name, arguments, kind, message):
    with pytest.raises(kind, match=f"{name}: .*{message}"):
        getattr(ops, name)(*[ad.ones(x) if isinstance(x, tuple) else x for x in arguments])


def test_an_activation_needs_floats():
    x = ad.ones(2, 2, dtype=ad.int32)
    with pytest.raises(TypeError, match="mm: activation 'relu' needs floating operands; got int32"):
        x.mm(x, activation="relu")
