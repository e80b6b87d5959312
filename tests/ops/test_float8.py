"""The 8-bit floats against ml_dtypes, and against PyTorch where e4m3fn overflows."""

import ml_dtypes
import numpy as np
import pytest
import torch

import adapter as ad

NAMES = ["float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_code(name):
    return np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, name))


def boundaries(name, wide):
    """Each value, each tie between two, the floats next to those, and the ends of the range."""
    values = every_code(name).astype(np.float64)
    values = np.unique(np.abs(values[np.isfinite(values)]))
    beyond = values[-1] * np.array([1 + 1 / 28, 1 + 1 / 14, 1.5, 2, 100])
    limits = np.finfo(wide)
    extremes = [0, values[0] / 2, limits.smallest_subnormal, limits.max, np.inf, np.nan]
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, beyond, extremes]).astype(wide)
    near = np.concatenate(
        [points, np.nextafter(points, wide(0)), np.nextafter(points, wide("inf"))]
    )
    return np.concatenate([near, -near])


def expected_codes(x, name):
    codes = x.astype(getattr(ml_dtypes, name)).view(np.uint8)
    if name == "float8_e4m3fn":
        saturated = torch.from_numpy(x).to(torch.float8_e4m3fn).view(torch.uint8).numpy()
        codes = np.where(np.abs(x) > 448, saturated, codes)
    return codes


def codes_of(tensor):
    return np.frombuffer(tensor.bytes(), np.uint8)


@pytest.mark.parametrize("name", NAMES)
def test_every_code_widens_exactly(device, name):
    codes = every_code(name)
    ours = ad.from_numpy(codes).to(device).cast(ad.float32).to("cpu").numpy()
    expected = codes.astype(np.float32)
    is_nan = np.isnan(expected)
    assert np.array_equal(np.isnan(ours), is_nan)
    assert np.array_equal(ours[~is_nan].view(np.uint32), expected[~is_nan].view(np.uint32))


@pytest.mark.parametrize("wide", [np.float32, np.float64])
@pytest.mark.parametrize("name", NAMES)
def test_narrowing_rounds_once_to_the_nearest(device, name, wide):
    bits = np.random.default_rng(0).integers(2**32, size=3000, dtype=np.uint32)
    x = np.concatenate([boundaries(name, wide), bits.view(np.float32).astype(wide)])
    ours = ad.from_numpy(x).to(device).cast(name)
    np.testing.assert_array_equal(codes_of(ours), expected_codes(x, name))


@pytest.mark.parametrize(
    ("source", "target"),
    [("float8_e5m2", "float8_e4m3fn"), ("float8_e4m3fn", "bfloat16"), ("float8_e5m2", "bool")],
)
def test_strided_conversions_are_pytorchs(device, source, target):
    x = torch.arange(256, dtype=torch.uint8).view(getattr(torch, source))
    ours = ad.from_dlpack(x).to(device)[1::3].cast(target).tolist()
    np.testing.assert_array_equal(ours, x[1::3].float().to(getattr(torch, target)).tolist())


def test_integers_both_ways(device):
    x = ad.tensor([-1000, -19, 0, 17, 300], ad.int32, device).cast(ad.float8_e4m3fn)
    assert x.tolist() == [-448, -20, 0, 16, 288]
    assert x.cast(ad.int8).tolist() == [-128, -20, 0, 16, 127]


def test_factories(device):
    assert ad.full(2, 0.3, dtype=ad.float8_e5m2, device=device).tolist() == [0.3125] * 2
    assert ad.tensor([0.7, 100], ad.float8_e8m0fnu, device).tolist() == [0.5, 128]
    assert ad.arange(15, 19, dtype=ad.float8_e4m3fn, device=device).tolist() == [15, 16, 16, 18]
