import math
import random

import numpy as np
import pytest

import adapter as ad


def random_subscript(pick, shape):
    def entry(size):
        if size and pick.random() < 0.2:
            return pick.randrange(-size, size)
        bounds = [pick.choice([None, None, pick.randint(-size - 2, size + 2)]) for _ in range(2)]
        return slice(*bounds, pick.choice([None, None, 2, -1, -3]))

    entries = [entry(size) for size in shape]
    cut = pick.randint(0, len(entries))
    entries[cut : cut + pick.randint(0, 2)] = [...]
    entries.insert(pick.randint(0, len(entries)), None)
    return tuple(entries)


def random_factors(pick, count):
    factors = []
    while count > 1 and len(factors) < 3:
        factors.append(pick.choice([n for n in range(1, count + 1) if count % n == 0]))
        count //= factors[-1]
    return (*factors, count)


@pytest.mark.parametrize("seed", range(300))
def test_chains_of_views_agree_with_numpy(seed):
    pick = random.Random(seed)
    shape = [pick.choice([1, 2, 3, 4, 6]) for _ in range(pick.randint(1, 4))]
    theirs = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    ours = ad.from_numpy(theirs)
    for _ in range(3):
        if pick.random() < 0.6:
            subscript = random_subscript(pick, theirs.shape)
            theirs, ours = theirs[subscript], ours[subscript]
        order = pick.sample(range(theirs.ndim), theirs.ndim)
        theirs, ours = theirs.transpose(order), ours.permute(order)
        target = random_factors(pick, theirs.size)
        shared = np.shares_memory(theirs, theirs.reshape(target))
        assert np.shares_memory(ours.numpy(), ours.reshape(target).numpy()) == shared
        theirs, ours = theirs.reshape(target), ours.reshape(*target)
        assert (ours.shape, ours.tolist()) == (theirs.shape, theirs.tolist())


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: x.view(4, -1), lambda x: x.reshape(4, -1)),
        (lambda x: x.flatten(1), lambda x: x.reshape(2, 12)),
        (lambda x: x.transpose(), lambda x: x.swapaxes(0, 1)),
        (lambda x: x.T, lambda x: x.T),
        (lambda x: x.mT, lambda x: x.mT),
        (lambda x: x.squeeze(), lambda x: x.squeeze()),
        (lambda x: x.squeeze([0, 1]), lambda x: x.squeeze(1)),
        (lambda x: x.unsqueeze(-2), lambda x: np.expand_dims(x, -2)),
        (lambda x: x.expand(3, -1, 5, None, 4), lambda x: np.broadcast_to(x, (3, 2, 5, 3, 4))),
        (lambda x: x.select(2, -1), lambda x: x[:, :, -1]),
        (lambda x: x.narrow(3, -3, 2), lambda x: x[..., 1:3]),
        (lambda x: x.slice(-1, 1, 99, 2), lambda x: x[..., 1::2]),
        (lambda x: x.slice([0, 3], [1, 0], [2, -1], []), lambda x: x[1:2, ..., :-1]),
        (lambda x: x[np.int64(1), :, np.array(1) :], lambda x: x[1, :, 1:]),
    ],
)
def test_named_views(device, ours, theirs):
    values = np.arange(24, dtype=np.float32).reshape(2, 1, 3, 4)
    x = ad.tensor(values, device=device)
    explanation = ad.explain(ours, x)
    assert explanation.steps == ()
    assert explanation.result.tolist() == theirs(values).tolist()


def test_a_bound_in_a_tensor_is_read_on_each_call():
    x, bound = ad.arange(5), ad.tensor(1)
    assert x[bound:].tolist() == [1, 2, 3, 4]
    bound.fill_(3)
    assert x[bound:].tolist() == [3, 4]
