"""Work is stopped at each point in turn, by Ctrl-C or a vendor's error, and then done again."""

import contextlib
import gc
import itertools
import sys
import weakref

import numpy as np
import pytest
import torch

import adapter as ad
import interop
from adapter import ops
from adapter._core import host_memory, locks
from adapter._core.scopes import open_recorders, scopes
from adapter.ops._dispatch import forget_plans
from tests import simulator

X = np.arange(-32, 32, dtype=np.float32).reshape(8, 8) % 5
LOCKS = [lock for name, lock in vars(locks).items() if name.endswith("_LOCK")]


# Each returns a function that gives a result, with what should outlive a failure, and its value.
def eager(device):
    x = ad.tensor(X, device=device)
    return lambda: (x + x).sum(0).tolist(), (X + X).sum(0)


def product(device):
    x = ad.tensor(X, device=device)
    return lambda: (x @ x).tolist(), X @ X


def contraction(device):
    x = ad.tensor(X, device=device)

    def work():
        with ad.preferences(library=None if device == "cpu" else "cutensor"):
            return ops.einsum("ij,jk->ik", x, x).tolist()

    return work, X @ X


def large_blocks(device):
    rows = host_memory.SMALL_BYTES // 16
    x = ad.tensor(X, device=device)[0, :1]
    return lambda: [(y + y)[-1].item() for y in (x.expand(rows * 5), x.expand(rows * 6))], [6, 6]


def two_streams(device):
    x, stream = ad.tensor(X, device=device), ad.Stream.create(device)

    def work():
        with ad.placement(stream):
            y = x + x
        return (y + x).tolist()

    return work, 3 * X


def traced(device):
    x = ad.tensor(X, device=device)

    def work():
        with ad.tracing():
            y = (x + x) + x
        return y.tolist()

    return work, 3 * X


def replay(device):
    x, triple = ad.tensor(X, device=device), ad.capture(lambda x: x + x + x)
    return lambda: triple(x).tolist(), 3 * X


def first_capture(device):
    x = ad.tensor(X, device=device)

    def work():
        double = ad.capture(lambda x: x + x)
        return double(double(x)).tolist()

    return work, 4 * X


def checked_indices(device):
    x, ids = ad.tensor(X, device=device), ad.tensor([7, 0], device=device)
    return lambda: ops.embedding(ids, x).tolist(), X[[7, 0]]


def bad_index(device):
    x, ids = ad.tensor(X, device=device), ad.tensor([8], device=device)

    def work():
        with contextlib.suppress(IndexError):
            return ops.embedding(ids, x).tolist()

    return work, None


def exchange(device):
    def work():
        x = ad.from_dlpack(torch.tensor(X)).to(device)
        return np.from_dlpack(ad.from_dlpack(x + x).to("cpu")).tolist()

    return work, 2 * X


def pinned(device):
    def work():
        x = ad.tensor(X).pin_memory().to(device, non_blocking=True)
        return (x + x).tolist()

    return work, 2 * X


def callers_arrays(device):
    if device == "cpu":
        x = torch.tensor(X)
        return lambda: interop.ops.add(x, x).tolist(), 2 * X
    x = ad.tensor(X, device=device)
    return lambda: interop.ops.add(x, x).tolist(), 2 * X


SCENES = [eager, product, contraction, large_blocks, two_streams, traced, replay, first_capture]
SCENES += [checked_indices, bad_index, exchange, callers_arrays]


def interrupted(work, number):
    """Where Ctrl-C stopped it, if it got that far.

    Python looks for signals on entering a function and after a built-in one has returned.
    """
    points, places = itertools.count(), []

    def look(frame, event, _):
        if event in ("call", "c_return") and next(points) >= number and not is_finalizing(frame):
            places.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            raise KeyboardInterrupt

    def watched():
        sys.setprofile(look)
        work()
        sys.setprofile(None)

    try:
        watched()
    except KeyboardInterrupt:
        return places[0]
    finally:
        sys.setprofile(None)
    return places[0] if places else None


def is_finalizing(frame):
    """Python drops what a finalizer raises. Closing a generator looks like entering it."""
    if frame.f_code.co_name == "<genexpr>":
        return True
    names, finalize = ("__del__", "remove", "_remove", "cb"), weakref.finalize.__call__.__code__
    while frame and frame.f_code.co_name not in names and frame.f_code is not finalize:
        frame = frame.f_back
    return frame is not None


def assert_as_new(work, expected, place):
    assert not any(lock._is_owned() for lock in LOCKS) and not open_recorders, place
    assert not (scopes.tracing or scopes.recorder or scopes.queues or scopes.preferences), place
    assert np.array_equal(work(), expected), place


@pytest.mark.parametrize(
    ("replans", "step"),
    [
        (True, 397),
        *(pytest.param(*case, marks=pytest.mark.full) for case in ((0, 1), (1, 13))),
        (False, 7),
    ],
)
@pytest.mark.parametrize("scene", SCENES)
def test_ctrl_c_anywhere(device, scene, replans, step):
    work, expected = scene(device)
    work(), work()
    for number in itertools.count(0, step):
        if replans:
            forget_plans()
        if not (place := interrupted(work, number)):
            break
        assert_as_new(work, expected, place)
    assert number > 0
    gc.collect(), ad.empty_cache()
    assert ad.memory_stats(device)["cached_bytes"] == 0


@pytest.mark.sim
@pytest.mark.parametrize("for_memory", [False, True])
@pytest.mark.parametrize("scene", [*SCENES, pinned])
def test_each_call_of_a_vendor_fails(device, scene, for_memory):
    work, expected = scene(device)
    work(), work()
    for number in itertools.count():
        forget_plans()
        with (
            simulator.failing_call(number, for_memory=for_memory) as refusals,
            # A library that was forced, and cannot plan, counts as a bad argument.
            contextlib.suppress(
                ad.VendorError, MemoryError, *[ValueError] * (scene is contraction)
            ),
        ):
            assert np.array_equal(work(), expected)  # It may find another way, but no wrong one.
        if not refusals:
            break
        assert_as_new(work, expected, refusals[0])
        assert simulator.take_fault() is None, refusals[0]
    assert number > 0
