import pytest
import torch

import adapter as ad
from tests.support import FLOATS, LAYOUTS, assert_equal, put, randn


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_embedding(device, dtype, layout):
    weight, ids = randn(11, 24, dtype=dtype), torch.tensor([[10, 0, 3], [3, 3, 7]])
    assert_equal(
        ad.ops.embedding(put(ids, device, layout), put(weight, device, layout)), weight[ids]
    )


@pytest.mark.parametrize("width", [0, 1, 9, 5000])
@pytest.mark.parametrize("ids", [2, [1], [], [2, 0, 1]])
def test_embedding_widens_and_takes_any_shape(device, width, ids):
    weight, ids = randn(3, width, dtype=torch.bfloat16), torch.tensor(ids, dtype=torch.int32)
    ours = ad.ops.embedding(put(ids, device), put(weight, device), dtype=ad.float32)
    assert_equal(ours, weight[ids.long()].float())


@pytest.mark.parametrize("bad", [-1, 3, 2**40])
def test_a_bad_id_raises_once_and_leaves_the_device_usable(device, bad):
    weight = ad.ones(3, 4, device=device)
    with pytest.raises(IndexError, match=f"embedding: ids holds {bad}, outside the range 0 to 2"):
        ad.ops.embedding(ad.tensor([0, bad], device=device), weight).tolist()
    assert ad.ops.embedding(ad.tensor([2], device=device), weight).tolist() == [[1.0] * 4]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("dim", "layout"), [(0, "dense"), (-1, "dense"), *((1, x) for x in LAYOUTS)]
)
def test_index_copy(device, dtype, dim, layout):
    x, indices = randn(5, 6, 8, dtype=dtype), torch.tensor([4, 0, 2])
    source = randn(*x.index_select(dim, indices).shape, dtype=dtype)
    ours = put(x, device, layout)
    assert ours.index_copy_(dim, put(indices, device, layout), put(source, device, layout)) is ours
    assert_equal(ours, x.index_copy(dim, indices, source))


@pytest.mark.parametrize("count", [0, 1, 300])
def test_index_copy_counts_negative_indices_from_the_end(device, count):
    x, source, indices = randn(300, 3), randn(count, 3, seed=1), -1 - torch.arange(count)
    ours = put(x, device).index_copy_(0, put(indices, device), put(source, device))
    assert_equal(ours, x.index_copy(0, indices + 300, source))


@pytest.mark.parametrize("count", [2, 300])
@pytest.mark.parametrize("bad", [-401, 400])
def test_one_bad_index_means_that_nothing_is_written(device, count, bad):
    x, indices = (
        ad.zeros(400, 40, device=device),
        ad.tensor([*range(count - 1), bad], device=device),
    )
    with pytest.raises(IndexError, match=f"index_copy_: indices holds {bad}"):
        x.index_copy_(0, indices, ad.ones(count, 40, device=device))
        ad.synchronize()
    assert_equal(x, torch.zeros(400, 40))


def test_the_last_of_repeated_indices_wins_on_the_cpu():
    source = randn(5000, 64)
    ours = ad.zeros(1, 64).index_copy_(0, ad.zeros(5000, dtype=ad.int64), source)
    assert_equal(ours, source[-1:])
