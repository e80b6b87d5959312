"""Every reduction and scan on random shapes, axes, strides and dtypes, against float64 PyTorch."""

import math
import os
import random

import pytest
import torch

from tests.support import RELATIVE, assert_equal, get, put

FLOATS = [torch.float32, torch.float32, torch.bfloat16, torch.float16, torch.float64]
INEXACT = [*FLOATS, torch.complex64, torch.complex128]
WHOLE = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
REAL, ANY = FLOATS + WHOLE, INEXACT + WHOLE
EXTENTS = [1, 1, 2, 3, 4, 5, 8, 16, 17, 33, 64, 70, 300, 1100, 5000]
# Nearly every case compiles a kernel, which is slow in the simulator.
CASES = {"cpu": 4, "cuda:0": 1}
ROUNDS = int(os.environ.get("ADAPTER_TEST_ROUNDS", 1))


def draws(name, device):
    return [random.Random(f"{name} {n}") for n in range(CASES[device] * ROUNDS)]


def draw_tensor(pick, dtypes, device, *, may_be_empty=True, ties=False, nans=False, near_one=False):
    """Equal values for us and for PyTorch. Ours are permuted, stepped, flipped and repeated."""
    dtype, shape = pick.choice(dtypes), [math.inf]
    while math.prod(shape) > 30000:
        shape = [pick.choice(EXTENTS) for _ in range(pick.choice([0, 1, 2, 2, 2, 3, 3, 3, 4, 5]))]
    if shape and may_be_empty and pick.random() < 0.1:
        shape[pick.randrange(len(shape))] = 0
    steps = [pick.choice([1] * 12 + [2, -1, 0, -3]) for _ in shape]
    starts = [pick.choice([0] * 5 + [1]) for _ in shape]
    stored = [start + max(n * abs(s), 1) for start, n, s in zip(starts, shape, steps, strict=True)]
    generator = torch.Generator().manual_seed(pick.getrandbits(32))
    values = torch.randn(
        stored, generator=generator, dtype=wide(dtype) if dtype in INEXACT else None
    )
    if dtype in WHOLE:
        values = (values * pick.choice([0.4, 30])).long()
    elif near_one:
        values = 1 + values / 100
    elif ties and not dtype.is_complex:
        values = values.round()
    if nans and dtype in INEXACT:
        values[torch.rand(stored, generator=generator) < pick.choice([0, 0.002, 0.3])] = math.nan
    theirs = values.to(dtype)
    ours = put(theirs, device)
    for axis, (start, n, step) in enumerate(zip(starts, shape, steps, strict=True)):
        cut = slice(start, start + (n * abs(step) if step else 1), abs(step) or 1)
        ours, theirs = (x[(slice(None),) * axis + (cut,)] for x in (ours, theirs))
        if step < 0:
            ours, theirs = ours[(slice(None),) * axis + (slice(None, None, -1),)], theirs.flip(axis)
    order = pick.sample(range(len(shape)), len(shape))
    return ours.expand(shape).permute(order), theirs.expand(shape).permute(order)


def draw_axes(pick, x):
    return pick.sample(range(x.ndim), pick.randint(min(x.ndim, 1), x.ndim))


def wide(dtype):
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype in FLOATS else dtype


def assert_near(actual, expected, dtype, scale):
    """The error allowed is one rounding, and that of float32 arithmetic on numbers of `scale`."""
    actual = get(actual)
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    if dtype not in INEXACT:
        assert torch.equal(actual, expected)
        return
    part, actual = dtype.to_real(), actual.to(expected.dtype)
    allowed = RELATIVE[part] * expected.abs() + (1e-14 if part is torch.float64 else 1e-6) * scale
    allowed += torch.finfo(part).tiny
    is_same = (actual == expected.to(dtype)) | (actual.isnan() & expected.isnan())
    assert (is_same | ((actual - expected).abs() <= allowed)).all(), (actual, expected)


def over(function):
    return lambda x, axes, keepdim: function(x, axes or None, keepdim=keepdim)


def flattened(function):
    """For those of PyTorch's that take only one axis."""

    def reference(x, axes, keepdim):
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        count = math.prod(x.shape[axis] for axis in axes)
        rows = x.permute(kept + sorted(axes)).reshape(*(x.shape[axis] for axis in kept), count)
        result = function(rows, -1)
        units = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
        return result.reshape(units) if keepdim else result

    return reference


def zero_for_nan(x):
    return torch.where(x.isnan(), 0, x) if x.dtype in INEXACT else x


def nanmean(x, axis):
    return zero_for_nan(x).sum(axis) / (~x.isnan()).sum(axis)


def bools_as_bytes(function):
    return flattened(lambda x, axis: function(x.byte() if x.dtype is torch.bool else x, axis))


REDUCTIONS = {
    "sum": (ANY, {}, over(torch.sum)),
    "mean": (INEXACT, {}, over(torch.mean)),
    "nansum": (ANY, {"nans": True}, flattened(lambda x, axis: zero_for_nan(x).sum(axis))),
    "nanmean": (INEXACT, {"nans": True}, flattened(nanmean)),
    "prod": (ANY, {"near_one": True}, flattened(torch.prod)),
    "all": (ANY, {"ties": True}, flattened(torch.all)),
    "any": (ANY, {"ties": True}, flattened(torch.any)),
    "amax": (REAL, {"nans": True, "may_be_empty": False}, flattened(torch.amax)),
    "amin": (REAL, {"nans": True, "may_be_empty": False}, flattened(torch.amin)),
    "argmax": (
        REAL,
        {"ties": True, "nans": True, "may_be_empty": False},
        bools_as_bytes(torch.argmax),
    ),
    "argmin": (
        REAL,
        {"ties": True, "nans": True, "may_be_empty": False},
        bools_as_bytes(torch.argmin),
    ),
    "var": (INEXACT, {}, flattened(torch.var)),
    "std": (INEXACT, {}, flattened(torch.std)),
    "logsumexp": (FLOATS + WHOLE[1:], {}, flattened(lambda x, axis: x.double().logsumexp(axis))),
}


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions(device, name):
    dtypes, options, reference = REDUCTIONS[name]
    for pick in draws(name, device):
        ours, x = draw_tensor(pick, dtypes, device, **options)
        axes, keepdim = draw_axes(pick, x), pick.random() < 0.5
        expected = reference(x.to(wide(x.dtype)), axes, keepdim)
        dtype = expected.dtype
        if dtype in INEXACT:
            dtype = x.dtype if x.dtype in INEXACT else torch.float32
            dtype = dtype if expected.is_complex() else dtype.to_real()
        count = max(math.prod(x.shape[axis] for axis in axes), 1)
        scale = {
            "sum": count**0.5,
            "nansum": count**0.5,
            "prod": count**0.5 * expected.ne(0) * expected,
        }
        actual = getattr(ours, name)(axes, keepdim=keepdim)
        assert_near(actual, expected, dtype, abs(scale.get(name, 1)))


def test_count_nonzero(device):
    for pick in draws("count", device):
        ours, x = draw_tensor(pick, ANY, device, ties=True, nans=True)
        axes = draw_axes(pick, x)
        assert_equal(ours.count_nonzero(axes), x.count_nonzero(axes or None))


def test_norms(device):
    for pick in draws("norm", device) + draws("another norm", device):
        p = pick.choice([2, 2, 1, 0, 3, 0.5, -1, -2.5, math.inf, -math.inf])
        ours, x = draw_tensor(pick, INEXACT, device, may_be_empty=0 <= p < math.inf)
        axes = draw_axes(pick, x)
        expected = torch.linalg.vector_norm(x.to(wide(x.dtype)), p, axes or None)
        assert_near(ours.norm(p, axes), expected, x.dtype.to_real(), expected)


@pytest.mark.parametrize("name", ["max", "min", "aminmax", "cummax", "cummin"])
def test_pairs(device, name):
    for pick in draws(name, device):
        is_scan = name.startswith("cum")
        ours, x = draw_tensor(pick, REAL, device, may_be_empty=is_scan, ties=True, nans=True)
        options = {"dim": pick.randrange(-x.ndim, x.ndim) if x.ndim else 0}
        options |= {} if is_scan else {"keepdim": pick.random() < 0.5}
        pairs = zip(getattr(ours, name)(**options), getattr(x, name)(**options), strict=True)
        for actual, expected in pairs:
            assert_equal(actual, expected)


@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
def test_scans(device, name):
    for pick in draws(name, device) + draws(f"another {name}", device):
        ours, x = draw_tensor(pick, ANY, device, near_one=name == "cumprod")
        axis = pick.randrange(x.ndim or 1)
        expected = getattr(x.to(wide(x.dtype)), name)(axis)
        dtype = x.dtype if x.dtype in INEXACT else torch.int64
        assert_near(getattr(ours, name)(axis), expected, dtype, 100 * (x.dtype == wide(x.dtype)))


def test_differences(device):
    for pick in draws("diff", device):
        ours, x = draw_tensor(pick, ANY, device)
        if x.ndim:
            n, axis = pick.randrange(4), pick.randrange(x.ndim)
            ends = pick.sample(["prepend", "append"], pick.randrange(3))
            expected = x.diff(n, axis, **dict.fromkeys(ends, x))
            assert_equal(ours.diff(n, axis, **dict.fromkeys(ends, ours)), expected)
