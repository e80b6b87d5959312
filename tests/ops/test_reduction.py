import math

import pytest

import adapter as ad
from tests.support import FLOATS, LAYOUTS, assert_equal, put, randn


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
