"""The CPU's float32 polynomials against float64, over every exponent and near their hard points."""

import numpy as np
import pytest
import torch

import adapter as ad
from tests.support import run_python

# The largest error allowed, in units in the last place.
ULPS = {
    **dict.fromkeys(["exp", "log", "log10"], 1.5),
    **dict.fromkeys(["log2", "log1p", "acos", "sinh", "cosh", "erf"], 2),
    **dict.fromkeys(["sin", "cos", "tan", "asin", "atan", "tanh", "asinh", "acosh", "atanh"], 3),
    **dict.fromkeys(["sigmoid", "logit"], 3),
    "erfinv": 4,
    "erfc": 5,
}
BINARY_ULPS = {"atan2": 3, "hypot": 0.51, "pow": 1.5, "fmod": 0}


def sweep(seed):
    random = np.random.default_rng(seed)
    anything = random.integers(0, 2**32, 100_000, dtype=np.uint32).view(np.float32)
    near_one = 1 + 2 ** random.uniform(-24, 0, 10_000) * random.choice([-1, 1], 10_000)
    parts = [
        anything[~np.isnan(anything)][:99_000],
        *(random.uniform(-size, size, 30_000) for size in (1, 11, 110)),
        near_one,
        np.rint(2 ** random.uniform(0, 26, 20_000)) * np.pi / 2,
        random.integers(-9, 9, 5_000),
    ]
    return torch.from_numpy(random.permutation(np.concatenate(parts).astype(np.float32)))


def worst_error(name, *operands):
    result = getattr(ad.ops, name)(*operands).numpy()
    if name == "fmod":  # PyTorch's gives NaN where the quotient overflows.
        with np.errstate(invalid="ignore"):
            exact = np.fmod(*(x.double().numpy() for x in operands))
    else:
        exact = getattr(torch, name)(*(x.double() for x in operands)).numpy()
    with np.errstate(all="ignore"):
        nearest = exact.astype(np.float32)
        errors = np.abs(result - exact) / np.spacing(np.abs(nearest))
    agrees = (result == nearest) | (np.isnan(result) & np.isnan(nearest))
    return np.nan_to_num(errors[~agrees], nan=np.inf).max(initial=0)


@pytest.mark.parametrize("name", ULPS)
def test_functions_of_one_argument(name):
    assert worst_error(name, sweep(0)) <= ULPS[name]


@pytest.mark.parametrize("name", BINARY_ULPS)
def test_functions_of_two_arguments(name):
    assert worst_error(name, sweep(0), sweep(1)) <= BINARY_ULPS[name]


def test_exact_cases_are_exact():
    powers = np.arange(-30, 31)
    assert ad.ops.log10((10.0**powers).astype(np.float32)).tolist() == powers.tolist()
    assert ad.ops.log2((2.0**powers).astype(np.float32)).tolist() == powers.tolist()
    assert (3 ** ad.arange(15.0)).tolist() == [3**n for n in range(15)]


def test_an_element_does_not_depend_on_its_neighbours():
    x, y = sweep(0)[:5000].abs(), sweep(1)[:5000]
    y[::2] = 3
    together, alone = ad.ops.pow(x, y).numpy()[::2], ad.ops.pow(x[::2], y[::2]).numpy()
    np.testing.assert_array_equal(together, alone)


def test_float64_erfinv_up_to_the_last_number_below_one():
    steps = 2 ** torch.linspace(-53, -1, 2000, dtype=torch.float64)
    x = torch.cat([steps, 1 - steps, steps**15])
    np.testing.assert_allclose(ad.ops.erfinv(x).numpy(), x.erfinv().numpy(), rtol=2e-15)


@pytest.mark.parametrize("name", ["exp", "tanh", "elu", "log", "sin", "cos"])
def test_vectorised_float64(name):
    random = np.random.default_rng(0)
    x = np.concatenate([random.uniform(-size, size, 30_000) for size in (1e-17, 1e-6, 1, 40, 750)])
    x = np.append(x, [709.78, 709.79, -745.1, -745.2, -1418.2, -1e300, 1e300])
    near_zeros = np.rint(2 ** random.uniform(0, 26, 20_000)) * np.pi / 2
    near_zeros *= 1 + 2 ** random.uniform(-60, -10, 20_000)
    anything = random.integers(0, 2**63, 30_000).view(np.float64)
    special = [0.0, -0.0, 5e-324, 2.0**-1022, 1.0, np.inf, -np.inf, np.nan]
    x = np.concatenate([x, 1 + x[:90_000], near_zeros, anything, special])
    with np.errstate(all="ignore"):
        exact = np.where(x > 0, x, np.expm1(x)) if name == "elu" else getattr(np, name)(x)
        result = getattr(ad.ops, name)(x).numpy()
        is_near = (result == exact) | (abs(result - exact) <= 3 * np.spacing(abs(exact)))
    assert (is_near | (np.isnan(result) & np.isnan(exact))).all()
    assert (np.signbit(result) == np.signbit(exact))[exact == 0].all()


def test_without_fused_multiply_add():
    script = """
from tests.backends.test_cpu_maths import ULPS, sweep, test_vectorised_float64, worst_error
for name in ("exp", "log", "sin", "erfc"):
    assert worst_error(name, sweep(0)) <= ULPS[name], name
test_vectorised_float64("sin")
"""
    run_python("-c", script, ADAPTER_CPU="portable")
