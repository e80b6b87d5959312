"""In-place forms and `out=`: overlap, and what may not be written."""

import random

import numpy as np
import pytest
import torch

import adapter as ad
from tests.support import assert_close, assert_equal, get, put, randn


@pytest.mark.parametrize("seed", range(16))
def test_overlapping_operands_act_as_if_copied_first(device, seed):
    pick, values = random.Random(seed), np.arange(120, dtype=np.float32)

    def window():
        start, step = pick.randrange(30), pick.choice([1, 1, 2])
        return slice(start, start + 40 * step, step), slice(None, None, pick.choice([1, 1, -1]))

    ours, windows = ad.tensor(values, device=device), [window(), window()]
    for x in (ours, values):
        target, source = (x[part][direction] for part, direction in windows)
        target += source
    assert ours.tolist() == values.tolist()


def test_one_buffer_imported_twice_still_counts_as_overlap():
    values = np.arange(1000, dtype=np.float32)
    ad.ops.copy_(values[1:], values[:-1])
    assert values.tolist() == [0, *range(999)]


def test_the_same_view_is_not_copied_when_that_is_safe(device):
    x = randn(3, 40)
    ours = put(x, device)
    assert ad.explain(lambda: ours.mul_(ours).softmax_()).copies == ()
    assert_close(ours, (x * x).double().softmax(-1), torch.float32)


def test_a_product_into_its_own_operand(device):
    x = randn(20, 20)
    ours = put(x, device)
    assert len(ad.explain(ad.ops.matmul, ours, ours, out=ours).copies) == 2
    assert_close(ours, x.double() @ x.double(), torch.float32, noise=1e-5)


def test_a_broadcast_row_of_the_destination(device):
    x = randn(4, 9)
    ours = put(x, device)
    assert_equal(ours.add_(ours[0]), x + x[0])


@pytest.mark.parametrize(
    "call",
    [
        lambda x, out: ad.ops.add(x, 1, out=out),
        lambda x, out: ad.ops.cast(x, x.dtype, out=out),
        lambda x, out: ad.ops.softmax(x, out=out),
        lambda x, out: ad.ops.rms_norm(x, [], out=out),
        lambda x, out: ad.ops.rotary_embedding(x, out=out),
        lambda x, out: ad.ops.linear(x, x[0, 0, :10], out=out),
        lambda x, out: ad.ops.attention(x, x, x, out=out),
        lambda x, out: ad.ops.attention(
            x[:, :, :1], x, x, out=None if out is None else out[:, :, :1]
        ),
    ],
)
def test_out_gets_the_same_values_and_nothing_around_it_changes(device, call):
    x = put(randn(1, 2, 13, 10, dtype=torch.float16), device)
    frame = ad.full((1, 2, 15, 16), 7, dtype=ad.float16, device=device)
    expected = get(frame).clone()
    result = get(call(x, None))
    expected[:, :, 1 : 1 + result.shape[2], 3:13] = result
    call(x, frame[:, :, 1:14, 3:13])
    assert_equal(frame, expected)


def test_read_only_and_self_overlapping_destinations_are_refused():
    frozen = np.zeros(3, np.float32)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="add_: x is read-only"):
        ad.from_numpy(frozen)[1:].add_(1)
    with pytest.raises(ValueError, match="softmax: out is read-only"):
        ad.ops.softmax(ad.ones(3), out=frozen)
    with pytest.raises(ValueError, match=r"fill_: x cannot be written.*strides \(0, 1\)"):
        ad.ones(3).expand(2, 3).fill_(0)
    assert not frozen.any()
