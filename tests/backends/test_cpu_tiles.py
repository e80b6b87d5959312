"""The edges of register tiles, which take bfloat16 in pairs on some processors."""

import math
import random

import pytest
import torch
import torch.nn.functional as F

import adapter as ad
from adapter._kernels.cpu.target import MULTIPLIES_PAIRS
from tests.ops.encoded import multiply, random_weight
from tests.support import FLOAT32_NOISE, assert_close, assert_equal, get, put, randn, sweep

BF16, FULL = torch.bfloat16, pytest.mark.full


def whole(*shape, dtype=BF16, seed=0):
    """Small whole numbers, whose sums of products are exact in float32."""
    return (randn(*shape, seed=seed) * 2).round().to(dtype)


def exact_product(a, b):
    return (a.double() @ b.double()).to(a.dtype)


@pytest.mark.parametrize(
    ("dtype", "left", "right"),
    sweep(
        [(BF16, "dense", "transposed"), (BF16, "transposed", "offset")],
        [BF16, torch.float32],
        ["dense", "transposed", "stepped"],
        ["offset", "transposed", "stepped"],
    ),
)
def test_any_height_width_and_depth(dtype, left, right):
    draw = random.Random(0)
    for rows in range(13, 38):
        columns, depth = draw.randrange(13, 100), draw.choice([2, 3, 31, 33, 64, 511, 513, 1026])
        a, b = whole(rows, depth, dtype=dtype), whole(depth, columns, dtype=dtype)
        # A term that padding repeats or multiplies by zero would turn these into NaN.
        a[-1, -1], b[-1, 0] = math.inf, math.inf
        assert_equal(put(a, "cpu", left) @ put(b, "cpu", right), exact_product(a, b))


@pytest.mark.parametrize(("first", "second"), [(-133, 100), (100, -133), (-64, -65), (-56, -56)])
def test_subnormal_factors_and_products_count(first, second):
    a, b = whole(29, 35) * 2.0**first, whole(35, 40) * 2.0**second
    expected = exact_product(a, b)
    assert expected.count_nonzero() > expected.numel() // 2
    assert_equal(put(a, "cpu") @ put(b, "cpu", "transposed"), expected)


def test_a_tiny_number_does_not_change_how_its_neighbours_round():
    """Else results would depend on the blocks, and so on the number of threads."""
    a, b = randn(1, 30, 600, dtype=BF16), randn(1, 600, 40, dtype=BF16)
    a *= 2.0 ** whole(1, 30, 600)
    # Every term comes again with the other sign, so a result is nothing but its rounding errors.
    a, b = torch.cat([a, -a], 2), torch.cat([b, b], 1)
    before = get(put(a, "cpu") @ put(b, "cpu", "offset"))
    assert before.count_nonzero() > before.numel() // 2
    a[0, 0] = 1e-30
    assert_equal((put(a, "cpu") @ put(b, "cpu", "offset"))[:, 1:], before[:, 1:])


@pytest.mark.parametrize("equation", ["bik,bjk->bij", "bjk,bik->bij"])
def test_a_contraction_that_is_a_batch_of_matrix_products(equation):
    a, b = whole(2, 70, 131), whole(2, 90, 131)
    expected = torch.einsum(equation, a.double(), b.double()).to(BF16)
    assert_equal(ad.ops.einsum(equation, a, b), expected)
    if MULTIPLIES_PAIRS:
        assert "matmul_blocked" in str(ad.explain(ad.ops.einsum, equation, a, b))


@pytest.mark.parametrize("channels", [3, 59])
def test_a_convolution_with_an_odd_number_of_terms(channels):
    x, weight = whole(2, channels, 9, 11), whole(17, channels, 3, 3)
    expected = F.conv2d(x.double(), weight.double(), padding=1).to(BF16)
    assert_equal(ad.ops.conv2d(x, weight, padding=1), expected)


@pytest.mark.parametrize("run", [128, *(pytest.param(n, marks=FULL) for n in (32, 1024, None))])
def test_scales_meet_the_sums_of_their_own_codes(run):
    for width, size in [(65, 1), (513, 1), (1101, 1), (1101, 2.0**-70)]:
        weight = random_weight("int4", (37, width), run)
        x = randn(17, width, dtype=BF16) * size
        expected = x.double() @ weight.values().double().T
        actual = multiply(x, weight, "cpu", layout="offset")
        assert_close(actual, expected, BF16, FLOAT32_NOISE * expected.abs().max().item())
