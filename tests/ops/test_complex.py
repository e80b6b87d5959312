"""Pointwise ops on complex tensors, against PyTorch in complex128."""

import cmath
import math
import operator

import numpy as np
import pytest
import torch

import adapter as ad
from tests.support import assert_equal, get, put, randn

UNARY = """
    neg abs sgn reciprocal square sqrt rsqrt exp log log2 log10 log1p sin cos tan asin acos atan
    sinh cosh tanh asinh acosh atanh sinc sigmoid
"""
BINARY = "add sub mul div pow logaddexp"
TOLERANCE = {torch.complex64: 4e-6, torch.complex128: 1e-13}


def values(*shape, dtype=torch.complex64, seed=0):
    return torch.complex(randn(*shape, seed=seed), randn(*shape, seed=seed + 9)).to(dtype)


def assert_near(result, expected, dtype):
    """The error is relative to the modulus, since one part may cancel."""
    result = get(result)
    assert result.dtype == (dtype if expected.is_complex() else dtype.to_real())
    torch.testing.assert_close(result.to(expected.dtype), expected, rtol=TOLERANCE[dtype], atol=0)


def check(name, device, dtype):
    sizes = torch.tensor([1e-4, 0.1, 1, 2]).repeat(25)
    operands = [
        values(100, dtype=dtype, seed=i) * sizes for i in range(1 + (name in BINARY.split()))
    ]
    expected = getattr(torch, name)(*(x.to(torch.complex128) for x in operands))
    x, *others = (put(operand, device) for operand in operands)
    result = getattr(x, name)(*others)
    assert_near(result, expected, dtype)
    if hasattr(x, f"{name}_") and device == "cpu" and name in f"{BINARY} exp sqrt abs".split():
        assert_equal(getattr(x, f"{name}_")(*others), get(result).to(dtype))


@pytest.mark.parametrize("name", f"{UNARY} {BINARY}".split())
def test_complex64(name):
    check(name, "cpu", torch.complex64)


@pytest.mark.parametrize("name", ["div", "sqrt", "log", "tanh"])
def test_complex128(device, name):
    check(name, device, torch.complex128)


@pytest.mark.parametrize("name", ["sqrt", "log", "asin", "acos", "atan", "asinh", "acosh", "atanh"])
def test_both_sides_of_each_cut_and_extreme_sizes(name):
    parts = [sign * size for size in (0.0, 1e-30, 0.5, 1, 2, 1e30) for sign in (1, -1)]
    points = [complex(a, b) for a in parts for b in parts]
    poles = {"log": [0], "atan": [1j, -1j], "atanh": [1, -1]}.get(name, [])
    x = torch.tensor([z for z in points if z not in poles], dtype=torch.complex64)
    expected = torch.tensor([getattr(cmath, name)(z) for z in x.tolist()], dtype=torch.complex128)
    result = get(getattr(put(x, "cpu"), name)()).to(torch.complex128)
    torch.testing.assert_close(result, expected, rtol=4e-6, atol=1e-38)


def test_nothing_overflows_on_the_way():
    x = torch.tensor([3e37 + 4e37j, 3e-37 - 4e-37j, 3e38 + 3e38j, 1e-42j])
    wide, ours = x.to(torch.complex128), put(x, "cpu")
    assert_near(ours.sqrt(), wide.sqrt(), torch.complex64)
    assert_near(ours.log(), wide.log(), torch.complex64)
    assert_near(ours[:2].abs(), wide[:2].abs(), torch.complex64)
    assert_near(ours[:2] / ours[:2].conj(), wide[:2] / wide[:2].conj(), torch.complex64)
    steep = torch.tensor([200 + 1j, -200 - 1j])
    assert put(steep, "cpu").tanh().tolist() == [1, -1]
    assert put(steep, "cpu").sigmoid().tolist() == [1, 0]


def test_zeros_and_infinities():
    x = put(torch.tensor([0j, complex(math.inf, 0), complex(-math.inf, 0)]), "cpu")
    assert x.exp().tolist() == [1, math.inf, 0]
    assert x.sqrt().tolist() == [0, math.inf, complex(0, math.inf)]
    assert x.log().tolist() == [-math.inf, math.inf, complex(math.inf, np.float32(math.pi))]
    assert [(x[:1] ** w).item() for w in (0, 2.5, 1 + 1j)] == [1, 0, 0]
    assert x[:1].sgn().item() == 0
    assert ((1 - 1j) / -x[:1]).item() == complex(math.inf, -math.inf)


@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite", "logical_not", "nan_to_num"])
def test_special_values_in_either_part(name):
    parts = torch.tensor([0, 3e38, math.inf, -math.inf, math.nan])
    x = torch.view_as_complex(torch.cartesian_prod(parts, parts))
    assert_equal(getattr(ad.ops, name)(x), getattr(torch, name)(x))


@pytest.mark.parametrize("name", ["eq", "ne", "isclose", "logical_and", "logical_xor"])
def test_comparisons(name):
    x = torch.tensor([0, 1, 1j, 1 + 1j, 1 + 1.000001j, complex(1, math.nan)])
    assert_equal(getattr(ad.ops, name)(x[:, None], x), getattr(torch, name)(x[:, None], x))


@pytest.mark.parametrize("combine", [operator.sub, operator.mul, operator.truediv])
def test_with_numbers_and_real_tensors(combine):
    z, x = values(9), randn(9)
    wide = z.to(torch.complex128)
    assert_near(combine(2 - 1j, put(z, "cpu")), combine(2 - 1j, wide), z.dtype)
    assert_near(combine(put(z, "cpu"), 2.5), combine(wide, 2.5), z.dtype)
    assert_near(combine(put(z, "cpu"), put(z[:1] + 1, "cpu")), combine(wide, z[:1] + 1), z.dtype)
    assert_near(combine(put(z, "cpu"), put(x, "cpu")), combine(wide, x), z.dtype)
    assert_near(combine(put(x, "cpu"), 0.5j), combine(x.double(), 0.5j), z.dtype)


def test_alpha_and_where():
    z, w = values(9), values(9, seed=1)
    assert_near(ad.ops.add(z, w, 2j), z.to(torch.complex128) + 2j * w, z.dtype)
    assert_equal(ad.ops.where(z.real > 0, z, 1.5), torch.where(z.real > 0, z, 1.5))


def test_destinations_that_are_inputs(device):
    z, w = values(40), values(40, seed=1)
    ours, other = put(z, device), put(w, device)
    product = get(ours * other)
    assert_near(ad.ops.mul(ours, other, out=other), z.to(torch.complex128) * w, z.dtype)
    assert_equal(other, product)
    assert ad.explain(ours.add_, ours).copies == ()
    assert_equal(ours.mul_(ours.real), 4 * z * z.real)


def test_a_real_result_in_a_complex_destination():
    z = put(torch.tensor([1 + 1j, 2]), "cpu")
    assert z.eq_(2).tolist() == [0, 1]
    assert ad.ops.add(ad.tensor([1, 2]), 1, out=z).tolist() == [2, 3]


def test_real_and_imag_are_views(device):
    z = values(3, 5)
    ours = put(z, device)
    assert_equal(ours.T.real, z.T.real)
    assert_equal(ad.ops.imag(ours[1:, ::2]), z[1:, ::2].imag)
    assert_equal(ours.conj(), z.conj().resolve_conj())
    ours.real += 1
    ours.imag = 2
    assert_equal(ours, torch.complex(z.real + 1, torch.tensor(2.0)))
    part = ours.real
    assert part.real.data_ptr() == part.conj().data_ptr() == ours.data_ptr()
