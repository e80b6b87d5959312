"""Maps on the CPU whose operands do not lie along the result's rows."""

import numpy as np
import pytest

import adapter as ad
from adapter._backends import threads
from adapter._backends.cpu import rowwise
from adapter.ops._dispatch import forget_plans


@pytest.fixture
def tiled(monkeypatch):
    monkeypatch.setattr(rowwise, "_TILED_ELEMENTS", 1)
    forget_plans()
    yield
    forget_plans()


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(0, 100, shape).astype(dtype)


def run(function, *arrays):
    explained = ad.explain(function, *map(ad.from_numpy, arrays))
    return explained.result.numpy(), [step.kernel for step in explained.steps]


@pytest.mark.usefixtures("tiled")
@pytest.mark.parametrize(
    "dtype", [np.float16, *(pytest.param(t, marks=pytest.mark.full) for t in "?fdl")]
)
def test_transposes_with_every_kind_of_edge(dtype):
    for rows, columns in [(16, 32), (64, 64), (65, 131), (129, 70), (71, 33), (200, 191)]:
        x = numbers(2, columns, rows + 3, dtype=dtype)[..., 1:-2].transpose(0, 2, 1)
        result, kernels = run(ad.Tensor.contiguous, x)
        assert kernels == ["map_tiles"]
        np.testing.assert_array_equal(result, x)


@pytest.mark.usefixtures("tiled")
def test_a_transposed_operand_is_added_in_place_only_once():
    x, y = numbers(67, 133), numbers(133, 67).T
    expected = x + y
    assert run(ad.Tensor.add_, x, y)[1] == ["map_tiles"]
    np.testing.assert_array_equal(x, expected)


@pytest.mark.usefixtures("tiled")
@pytest.mark.parametrize("width", [2, 3, 7])
def test_rows_that_are_shorter_than_a_vector(width):
    x, y = numbers(150, width), numbers(width)
    result, kernels = run(ad.Tensor.add, x, y)
    assert kernels == ["map_tiles"]
    np.testing.assert_array_equal(result, x + y)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("step", [-1, 2, -2, 3])
def test_strided_rows(dtype, step):
    x, y = numbers(127, dtype=dtype)[::step], np.zeros(127, dtype)
    expected = y.copy()
    expected[::step] = x * x
    ad.ops.mul(x, x, out=ad.from_numpy(y[::step]))
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("width", [16, 37])
def test_both_parts_of_a_complex_product_in_one_pass(width):
    parts = numbers(4, 3, width + 1)
    z, w = (parts[i] + 1j * parts[i + 1] for i in (0, 2))
    expected = z.copy()
    expected[:, :-1] *= w[:, 1:]
    assert run(ad.Tensor.mul_, z[:, :-1], w[:, 1:])[1] == ["map_complex"]
    np.testing.assert_array_equal(z, expected)


def test_threads_share_the_rows_of_a_transform(monkeypatch):
    monkeypatch.setattr(threads, "count", 2)
    x = numbers(5, 1 << 16)
    expected = np.fft.rfft(x.astype(np.float64))
    np.testing.assert_allclose(ad.ops.rfft(x).numpy(), expected, atol=0.1, rtol=1e-6)
