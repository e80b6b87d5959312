"""`tensor` takes tensors inside its sequences."""

import numpy as np
import pytest
import torch

import adapter as ad
from tests.support import assert_equal, put


@pytest.mark.parametrize(
    "nest",
    [
        lambda take: [take(torch.tensor(1))],
        lambda take: [2, take(torch.tensor(2**62 + 1))],
        lambda take: [take(torch.tensor(1, dtype=torch.int8)), 2.5],
        lambda take: [[take(torch.tensor(True))], [False]],
        lambda take: (take(torch.tensor(0.1, dtype=torch.float64)), np.float32(2), 1j),
        lambda take: [take(torch.tensor(0.3, dtype=torch.bfloat16)), torch.tensor(True)],
    ],
)
def test_numbers_in_tensors_count_as_in_pytorch(device, nest):
    assert_equal(ad.tensor(nest(lambda x: put(x, device))), torch.tensor(nest(lambda x: x)))


def test_tensors_with_axes_are_stacked():
    rows = torch.arange(6, dtype=torch.float16).reshape(2, 3)
    assert_equal(ad.tensor([put(row, "cpu") for row in rows]), rows)
    with pytest.raises(ValueError, match="tensor: data holds 300, which does not fit int8"):
        ad.tensor([ad.tensor(300)], ad.int8)
    with pytest.raises(RuntimeError, match="tensor: the tensor is fake"):
        ad.tensor([ad.Tensor.fake(ad.FakeTensor(()))])
