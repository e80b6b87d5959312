"""Storage, statistics, the caches and pinned copies."""

import gc
import weakref

import numpy as np
import pytest

import adapter as ad
from adapter._core import host_memory
from adapter._core.scopes import detours
from tests import simulator
from tests.simulator import arrays
from tests.simulator.testing import add_one

MIB = 1 << 20


def test_a_storage_is_shared_by_views(device):
    x = ad.ones(2, 3, device=device)
    storage = x[1].storage()
    assert storage is x.storage() and isinstance(storage, ad.Storage)
    assert (storage.nbytes, storage.device, storage.data_ptr()) == (24, x.device, x.data_ptr())
    assert repr(ad.Storage(5, device)) == f"Storage(5, '{device}')"
    with pytest.raises(ValueError, match="Storage: nbytes must not be negative; got -1"):
        ad.Storage(-1)


def test_statistics_follow_use_and_the_cache_can_be_emptied(device, monkeypatch):
    if device != "cpu":
        monkeypatch.setattr(
            ad._backends.backend_for(ad.Device(device)).memory.cache, "limit", 2**24
        )
    gc.collect(), ad.empty_cache(device)
    start = ad.memory_stats(device)
    assert start["cached_bytes"] == 0

    def growth():
        stats = ad.memory_stats(device)
        return [stats[f"{kind}_bytes"] - start[f"{kind}_bytes"] for kind in ("allocated", "cached")]

    x, y = ad.empty(MIB, device=device), ad.empty(256, device=device)
    assert growth() == [4 * MIB + 1024, 0]
    del x, y
    assert growth() == [0, 4 * MIB + 1024]
    ad.empty_cache(device)
    assert growth() == [0, 0]
    assert ad.memory_stats(device)["peak_reserved_bytes"] >= start["reserved_bytes"] + 4 * MIB


def test_a_failed_host_allocation_empties_the_cache_and_tries_again(monkeypatch):
    def empty_within_a_limit(size, dtype):
        if host_memory.cached_bytes():
            raise MemoryError
        return np.zeros(size, dtype)

    ad.empty_cache()
    ad.empty(MIB), ad.empty(10)
    monkeypatch.setattr(np, "empty", empty_within_a_limit)
    assert ad.empty(3 * MIB).numel() == 3 * MIB


@pytest.mark.sim
def test_memory_that_another_stream_has_freed_is_found_before_giving_up():
    ad.empty_cache()
    stream = ad.Stream.create("cuda")
    with simulator.memory_limit(MIB):
        with ad.placement(stream):
            ad.ones(200_000)
        assert ad.ones(200_000, device="cuda")[-1].item() == 1


@pytest.mark.gpu
def test_pinned_copies_are_ordered_with_ops_on_both_sides():
    pinned = ad.arange(100.0).pin_memory()
    assert pinned.is_pinned() and pinned.pin_memory() is pinned and not ad.ones(1).is_pinned()
    with ad.placement(ad.Stream.create("cuda")):
        there = pinned.to("cuda")
    pinned.zero_()
    back = (there + 1).to("cpu", non_blocking=True)
    assert back.is_pinned() and (back * 2).tolist() == list(range(2, 202, 2))
    pinned.copy_(there)
    with ad.placement(ad.Stream.create("cpu")):
        pinned.add_(5)
    there.copy_(pinned)
    assert there.tolist() == pinned.numpy().tolist() == list(range(5, 105))
    ad.synchronize()
    assert not detours
    with pytest.raises(ValueError, match="pin_memory: the tensor is on cuda:0"):
        there.pin_memory()


@pytest.mark.sim
def test_pinned_copies_do_not_block_unless_another_library_could_interfere():
    pinned, target = ad.ones(100).pin_memory(), ad.empty(100).pin_memory()
    ad.ones(100, device="cuda") + 1
    waits = simulator.host_waits()
    target.copy_(pinned.to("cuda") + 1)
    assert simulator.host_waits() == waits
    array = pinned.numpy()
    there = pinned.to("cuda")
    array[:] = 7
    waits = simulator.host_waits()
    promised = pinned.to("cuda", non_blocking=True)
    assert simulator.host_waits() == waits
    assert [x[0].item() for x in (target, there, promised)] == [2, 1, 7]


@pytest.mark.sim
def test_pinned_memory_outlives_its_copy_and_is_given_back():
    ad.synchronize(), gc.collect(), ad.empty_cache()
    handles = simulator.live_handles()
    results = [ad.full(100, n).pin_memory().to("cuda") for n in range(4)]
    assert [x[-1].item() for x in results] == [0, 1, 2, 3]
    ad.empty_cache()
    assert simulator.live_handles() == handles


@pytest.mark.gpu
def test_a_download_raises_the_error_that_spoilt_it():
    rows = ad.ops.embedding(ad.tensor([3], device="cuda"), ad.ones(2, 2, device="cuda"))
    on_host = rows.to("cpu", non_blocking=True)
    with pytest.raises(IndexError, match="embedding: ids holds 3"):
        on_host.tolist()


@pytest.mark.gpu
def test_a_finished_download_still_raises_it():
    rows = ad.ops.embedding(ad.tensor([3], device="cuda"), ad.ones(2, 2, device="cuda"))
    on_host = rows.to("cpu", non_blocking=True)
    ad.Stream.default_stream("cuda").record_event().synchronize()
    ad.empty(1, device="cuda")
    with pytest.raises(IndexError, match="embedding: ids holds 3"):
        on_host.tolist()


@pytest.mark.sim
@pytest.mark.parametrize("consumer", [1, 2, -1])
def test_imported_memory_that_was_lent_on_goes_behind_the_consumers_work(consumer):
    class Producer:
        array = arrays.array(np.zeros(32, np.float32))
        __cuda_array_interface__ = array.__cuda_array_interface__

    theirs = Producer()
    ours, alive = ad.from_dlpack(theirs), weakref.ref(theirs)
    capsule = ours.__dlpack__(stream=consumer)
    ad.synchronize()
    add_one(theirs.array, arrays.Stream())
    del theirs, ours, capsule
    assert alive() is not None
    ad.synchronize()
    assert alive() is None
