import numpy as np
import pytest
import torch

import adapter as ad
from tests.support import assert_close, assert_equal


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("zeros", (2, 3)),
        ("ones", ([5],)),
        ("ones", ((),)),
        ("full", ((2, 2), 7)),
        ("full", ((3,), True)),
        ("full", ((0, 3), 1.5)),
        ("arange", (40,)),
        ("arange", (0,)),
        ("arange", (2**60, 2**60 - 9, -4)),
        ("arange", (0.5, 3, 0.25)),
        ("linspace", (3, 9, 1)),
        ("linspace", (3, 9, 0)),
        ("linspace", (-1, 1, 9)),
        ("eye", (3,)),
        ("eye", (2, 5)),
        ("eye", (5, 2)),
        ("eye", (0,)),
        ("tensor", ([[1, 2], [3, 4]],)),
        ("tensor", ([1, 2.5],)),
        ("tensor", ([True],)),
        ("tensor", ([1j],)),
        ("tensor", ([],)),
        ("tensor", ([np.float64(0.1)],)),
        ("tensor", (np.arange(3.0),)),
    ],
)
def test_values_and_default_dtypes_are_pytorchs(device, name, arguments):
    ours = getattr(ad, name)(*arguments, device=device)
    assert ours.device is ad.Device(device)
    assert_equal(ours, getattr(torch, name)(*arguments))


def test_linspace_ends_exactly(device):
    ours = ad.linspace(0.1, 0.7, 23, dtype=ad.float64, device=device)
    assert_close(ours, torch.from_numpy(np.linspace(0.1, 0.7, 23)), torch.float64, noise=0)
    assert (ours[0].item(), ours[-1].item()) == (0.1, 0.7)


def test_like_forms(device):
    x = ad.empty(2, 3, dtype=ad.bfloat16, device=device)
    assert_equal(ad.zeros_like(x), torch.zeros(2, 3, dtype=torch.bfloat16))
    assert_equal(ad.ones_like(x, dtype=ad.int8), torch.ones(2, 3, dtype=torch.int8))
    assert_equal(ad.full_like(x, 0.1), torch.full((2, 3), 0.1, dtype=torch.bfloat16))
    assert ad.empty_like(x).device is x.device


def test_huge_ints_stay_exact():
    assert ad.tensor([2**64 - 1, 1], ad.uint64).tolist() == [2**64 - 1, 1]


def test_tensor_copies():
    source = np.ones(3, np.float32)
    made = [ad.tensor(source), ad.Tensor(source), ad.tensor(ad.from_numpy(source))]
    source[:] = 0
    assert [x.tolist() for x in made] == [[1, 1, 1]] * 3


def test_the_factories_on_the_class():
    assert ad.Tensor([1, 2]).tolist() == ad.Tensor.arange(1, 3).tolist() == [1, 2]
    assert ad.Tensor.zeros(1).item() == 0 and ad.Tensor.ones(1).item() == 1
    assert ad.tensor([0.1], ad.bfloat16).item() == torch.tensor(0.1).bfloat16().item()


@pytest.mark.parametrize("make", [ad.empty_like, ad.zeros_like, lambda x: ad.full_like(x, 2)])
def test_the_like_of_a_fake_tensor_is_fake(make):
    made = make(ad.Tensor.fake(ad.FakeTensor((2**30, 2**20), ad.int4, "cuda:5")))
    assert (made.is_fake, made.nbytes, made.device) == (True, 2**49, ad.Device("cuda:5"))
