"""A NumPy scalar serves wherever a Python number does."""

import contextlib
import random

import numpy as np
import pytest

import adapter as ad
from adapter.ops._dispatch import forget_plans
from tests.fuzz import calls, seeds
from tests.fuzz.operands import Built, found_in, mapped, values_of


class Exporting(np.int64):
    """As the scalars of newer NumPy releases."""

    def __dlpack__(self, **options):
        raise AssertionError("a scalar is a number")


SCALARS = {int: Exporting, float: np.float64, bool: np.bool_}
# As in PyTorch, `tensor` takes its dtype from NumPy's scalars.
NAMES = [name for name in seeds.NAMES if name not in (*calls.UNSET, "tensor")]
QUICK = ["getitem", "setitem", "ops.histogram", "ops.index", "Storage", "BlockSparseTensor"]


def results_of(name, arguments):
    forget_plans()  # A scalar would find the plan of an equal number.
    ad.manual_seed(0)
    given = mapped(Built("cpu", calls.GUARDS), arguments)
    return [values_of(x) for x in found_in([calls.invoke(name, given), given], calls.TENSORS)]


def valid_calls(name, count):
    """Not every draw of sizes and dtypes suits the function."""
    found = []
    for number in range(500):
        arguments = seeds.seed(name, random.Random(number), seeds.SIZES[:10])
        with contextlib.suppress(TypeError, ValueError):
            found.append((arguments, results_of(name, arguments)))
        if len(found) == count:
            return found
    raise AssertionError(f"only {len(found)} valid calls were drawn")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * (name not in QUICK)) for name in NAMES]
)
def test_in_every_function(name):
    for arguments, expected in valid_calls(name, 3):
        scalars = mapped(lambda n: SCALARS[type(n)](n), arguments, int | float)
        np.testing.assert_equal(results_of(name, scalars), expected)


def test_in_counts():
    a, b = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
    assert ad.tensordot(a, b, np.uint8(1)).tolist() == (a @ b).tolist()
    with ad.cutensor.preferences(workspace=np.int64(1 << 20), kernel_rank=np.int32(0)):
        assert ad.cutensor.contract("ij,jk->ik", a, b).tolist() == (a @ b).tolist()
    assert type(ad.Storage(np.int64(8), "cpu").nbytes) is int
