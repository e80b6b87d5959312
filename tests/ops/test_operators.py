import operator

import numpy as np
import pytest
import torch

import adapter as ad
from tests.support import assert_equal, put

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
BITS = ["and", "or", "xor", "lshift", "rshift"]
X, Y = torch.tensor([1, 2, 4, 8]), torch.tensor([3, 2, 1, 5])


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITS, "lt", "le", "gt", "ge", "eq", "ne"])
def test_binary_operators_from_either_side(name):
    combine, x = getattr(operator, f"__{name}__"), put(X, "cpu")
    for _ in range(2):  # The second time, the plans are found.
        assert_equal(combine(x, put(Y, "cpu")), combine(X, Y))
        assert_equal(combine(x, Y), combine(X, Y))
        assert_equal(combine(Y.numpy(), x), combine(Y, X))
        for number in (3, np.int64(3)):
            assert_equal(combine(x, number), combine(X, 3))
            assert_equal(combine(number, x), combine(3, X))


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITS])
def test_augmented_assignment_writes_in_place(name):
    update = getattr(operator, f"__i{name}__")
    expected = X.double() if name == "truediv" else X.clone()
    x = put(expected, "cpu")
    assert update(x, 3) is x
    assert_equal(x, update(expected, 3))


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITS])
def test_an_update_of_a_foreign_tensor_is_refused_rather_than_lost(name):
    theirs = X.clone()
    with pytest.raises(TypeError):
        getattr(operator, f"__i{name}__")(theirs, put(Y, "cpu"))
    assert torch.equal(theirs, X)


def test_unary_operators_and_divmod():
    x = ad.tensor([7, -7])
    assert [y.tolist() for y in (-x, +x, abs(x), ~x)] == [[-7, 7], [7, -7], [7, 7], [-8, 6]]
    assert [y.tolist() for y in divmod(x, 2)] == [[3, -4], [1, 1]]
    assert [y.tolist() for y in divmod(10, x)] == [[1, -2], [3, -4]]


def test_numbers_on_the_left_of_floats(device):
    x = torch.tensor([0.5, -2.0, 4.0])
    assert_equal(1 - put(x, device), 1 - x)
    assert_equal(16 ** put(x, device), torch.tensor([4, 1 / 256, 65536]))


def test_a_reflected_operator_called_by_name_takes_a_tensor():
    x, y = torch.tensor([1.0, 2.0]), torch.tensor([8.0, 3.0])
    for name in ("__rsub__", "__rtruediv__", "__rpow__", "__rmatmul__"):
        assert_equal(getattr(put(x, "cpu"), name)(put(y, "cpu")), getattr(x, name)(y))


def test_tensors_are_unequal_to_other_things_and_hash_by_identity():
    x, y = ad.ones(2), ad.ones(2)
    for other in (None, "x", ..., object):
        assert (x == other) is False and (x != other) is True
    assert x in [None, x]
    assert len({x, y, x}) == 2 and {x: 1, y: 2}[y] == 2


@pytest.mark.parametrize("name", ["sub", "div", "floor_divide", "remainder", "pow", "bitwise_xor"])
def test_the_ops_behind_operators_take_a_number_first(name):
    x = torch.tensor([1, 2, 4], dtype=torch.int16)
    assert_equal(getattr(ad.ops, name)(7, x), getattr(torch, name)(7, x))
