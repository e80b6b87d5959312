"""Resizing, shuffling and sampling against PyTorch."""

import random

import pytest
import torch
import torch.nn.functional as F

import adapter as ad
from tests.support import LAYOUTS, assert_close, assert_equal, put, randn

IMAGE = randn(2, 3, 7, 19)


def check_resize(device, x, layout="dense", **options):
    theirs = {
        {"sizes": "size", "scale_factors": "scale_factor"}.get(k, k): v for k, v in options.items()
    }
    found = put(x, device, layout).interpolate(**options)
    if options["mode"].startswith("nearest"):
        assert_equal(found, F.interpolate(x.float(), **theirs).to(x.dtype))
    else:
        assert_close(found, F.interpolate(x.double(), **theirs), x.dtype)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "nearest", "sizes": (3, 41)},
        {"mode": "nearest-exact", "scale_factors": (1.7, 0.6)},
        {"mode": "bilinear", "scale_factors": 1.7},
        {"mode": "bilinear", "scale_factors": 1.7, "recompute_scale_factor": True},
        {"mode": "bilinear", "sizes": (1, 40), "align_corners": True},
        {"mode": "bilinear", "sizes": (3, 30), "antialias": True},
        {"mode": "bicubic", "sizes": (12, 5)},
        {"mode": "bicubic", "sizes": (12, 5), "antialias": True},
        {"mode": "area", "sizes": (3, 5)},
    ],
)
def test_interpolate(device, options):
    check_resize(device, IMAGE, **options)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.full) for n in range(4, 150))]
)
def test_random_resizes(seed):
    pick = random.Random(seed)
    rank = pick.randint(1, 3)
    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
    options = {"mode": pick.choice(["nearest", "nearest-exact", *smooth * 2])}
    if options["mode"] in smooth:
        options |= {"align_corners": pick.random() < 0.5, "antialias": rank == 2 and seed % 2 == 0}
    if pick.random() < 0.5:
        options["sizes"] = [pick.randint(1, 25) for _ in range(rank)]
    else:
        options["scale_factors"] = [pick.uniform(0.5, 3) for _ in range(rank)]
    x = randn(2, 3, *(pick.randint(2, 20) for _ in range(rank)))
    dtype = pick.choice([torch.float32, torch.float64, torch.bfloat16])
    check_resize("cpu", x.to(dtype), pick.choice(LAYOUTS), **options)


@pytest.mark.parametrize("mode", ["nearest", "linear", "bilinear", "trilinear", "bicubic"])
def test_the_upsample_forms(mode):
    for rank in {"nearest": [1, 2, 3], "linear": [1], "trilinear": [3]}.get(mode, [2]):
        x = randn(1, 2, *[3] * rank)
        found = getattr(put(x, "cpu"), f"upsample_{mode}{rank}d")(scale_factors=[2.0])
        assert_close(found, F.interpolate(x.double(), scale_factor=2, mode=mode), torch.float32)


def test_an_infinity_reaches_only_its_neighbours():
    x = torch.zeros(1, 1, 9, 9)
    x[0, 0, 0, 0] = torch.inf
    found = put(x, "cpu").interpolate(4, mode="bilinear", antialias=True).isfinite()
    assert_equal(found, F.interpolate(x, 4, mode="bilinear", antialias=True).isfinite())


def test_pixel_shuffles(device):
    x = randn(2, 12, 3, 5)
    by_depth = x.reshape(2, 4, 3, 3, 5).transpose(1, 2).reshape(x.shape)
    for mode, expected in [("crd", F.pixel_shuffle(x, 2)), ("dcr", F.pixel_shuffle(by_depth, 2))]:
        found = put(x, device).pixel_shuffle(2, mode)
        assert_equal(found, expected), assert_equal(found.pixel_unshuffle(2, mode), x)


QUICK = [
    (2, "bilinear", "zeros", False),
    (2, "bicubic", "reflection", True),
    (3, "nearest", "border", False),
]
EVERY = [
    pytest.param(rank, mode, padding, aligned, marks=pytest.mark.full)
    for rank, mode in [(2, "bicubic"), *((n, m) for n in (2, 3) for m in ("bilinear", "nearest"))]
    for padding in ("zeros", "border", "reflection")
    for aligned in (False, True)
]


@pytest.mark.parametrize(("rank", "mode", "padding", "aligned"), QUICK + EVERY)
def test_grid_sample(device, rank, mode, padding, aligned):
    x, grid = randn(2, 3, *(1, 4, 6)[-rank:]), randn(2, *(2, 3, 21)[-rank:], rank) * 1.5
    expected = F.grid_sample(x.double(), grid.double(), mode, padding, aligned)
    found = put(x, device).grid_sample(put(grid, device), mode, padding, aligned)
    # A coordinate is rounded to float32, which moves it by up to 2e-6 of a pixel.
    assert_close(found, expected, torch.float32, noise=1e-5)


@pytest.mark.parametrize(("channels", "places", "layout"), [(1, 1, "dense"), (3, 2, "transposed")])
def test_each_image_is_sampled_when_the_batch_is_innermost(device, channels, places, layout):
    x, grid = randn(37, channels, 3, 4), randn(37, 1, places, 2)
    expected = F.grid_sample(x.double(), grid.double(), align_corners=False)
    out = put(expected.float() * 0, device, layout)
    ad.ops.grid_sample(put(x, device, layout), put(grid, device), out=out)
    assert_close(out, expected, torch.float32, noise=1e-5)


def test_coordinates_that_are_not_finite(device):
    grid = torch.tensor([[[[torch.nan, 0], [torch.inf, 0], [0, -1e30]]]])
    found = ad.ones(1, 1, 2, 2, device=device).grid_sample(put(grid, device))
    assert_equal(found, torch.tensor([[[[torch.nan, 0, 0]]]]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.interpolate(), ValueError, "interpolate: give one of sizes and scale_factors"),
        (lambda x: x.interpolate([1, 2, 3]), ValueError, "x has 2 spatial axes"),
        (lambda x: x.interpolate([], 0.01), ValueError, r"gives the sizes \(0, 0\)"),
        (lambda x: x.interpolate(2, align_corners=False), ValueError, "neither align_corners"),
        (lambda x: x.upsample_linear1d(2), ValueError, r"upsample_linear1d: .* \(2, 3, 7, 19\)"),
        (lambda x: (x > 0).interpolate(2, mode="linear"), TypeError, "x must be floating"),
        (lambda x: x.pixel_shuffle(2), ValueError, "x has 3 channels"),
        (lambda x: x.pixel_unshuffle(2), ValueError, "x is 7 by 19"),
        (lambda x: x.grid_sample(x), ValueError, "grid_sample: grid has shape"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(put(IMAGE, "cpu"))
