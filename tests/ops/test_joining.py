import random

import numpy as np
import pytest
import torch

import adapter as ad
from adapter import ops
from tests.support import LAYOUTS, assert_equal, put, randn


def test_cat_agrees_with_pytorch(device):
    pick = random.Random(0)
    for seed in range(30 if device == "cpu" else 4):
        shape = [pick.randint(1, 4) for _ in range(pick.randint(1, 3))]
        dim, parts = pick.randrange(-len(shape), len(shape)), []
        for _ in range(pick.randint(1, 4)):
            shape[dim] = pick.randint(0, 5)
            dtype = pick.choice([torch.float32, torch.bfloat16, torch.int32, torch.bool])
            parts.append((randn(*shape, seed=seed) * 9).to(dtype))
        joined = ops.cat([put(x, device, pick.choice(LAYOUTS)) for x in parts], dim)
        assert_equal(joined, torch.cat(parts, dim))


def test_the_ways_to_call_cat():
    a, b, expected = ad.ones(1, 2), np.zeros((1, 1), np.float32), [[1, 1, 0]]
    for joined in (a.cat(b, dim=1), ops.cat(a, b, dim=-1), ops.cat((a, torch.empty(0), b), dim=1)):
        assert joined.tolist() == expected
    assert ops.cat([a]).data_ptr() != a.data_ptr()


def test_cat_into_its_own_inputs(device):
    x = ad.arange(6, device=device)
    assert ops.cat([x[4:], x[:4]], out=x) is x
    assert x.tolist() == [4, 5, 0, 1, 2, 3]


@pytest.mark.parametrize("dtype", [ad.int4, ad.float8_e5m2, ad.complex64])
def test_cat_of_dtypes_that_are_only_stored(dtype):
    parts = [ad.tensor(values).cast(dtype) for values in ([1, 2, 3], [-4], [5, 6, 7])]
    assert ops.cat(parts).tolist() == [1, 2, 3, -4, 5, 6, 7]


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ([[]], ValueError, "cat: tensors must not be empty"),
        ([[ad.ones(2, 2), ad.ones(2, 3)]], ValueError, r"cat: tensors\[1\] has shape \(2, 3\)"),
        ([[ad.ones(2, 2), ad.ones(2)], 1], ValueError, r"cat: tensors\[1\] has shape \(2,\)"),
        ([[ad.tensor(1)]], ValueError, r"cat: tensors\[0\] has no axes"),
        ([[ad.ones(2)], 1], IndexError, "cat: dim is 1"),
        ([ad.ones(2), 0], TypeError, r"cat: tensors\[1\] must be a tensor"),
        ([[ad.ones(2)], 0, 0], TypeError, "cat: only dim may follow"),
    ],
)
def test_bad_input(arguments, kind, message):
    with pytest.raises(kind, match=message):
        ops.cat(*arguments)
