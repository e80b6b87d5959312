"""Hand-overs with a library that works on streams of its own.

The simulator runs queued work as late as it may, so a missing wait or an early free is a fault.
"""

import weakref

import numpy as np
import pytest
from cuda.bindings import driver

import adapter as ad
from adapter._backends import backend_for
from tests import simulator
from tests.simulator import arrays

pytestmark = pytest.mark.gpu
VALUES = np.arange(1000, dtype=np.float32)


def test_we_wait_for_a_busy_producer():
    theirs = arrays.array(VALUES)
    ours = ad.from_dlpack(theirs)
    assert (ours.data_ptr(), ours.device) == (theirs.pointer, ad.Device("cuda:0"))
    assert (ours * 2).tolist() == (VALUES * 2).tolist()


def test_a_consumer_waits_for_us():
    ours = ad.arange(1000.0, device="cuda") + 1
    theirs = arrays.from_dlpack(ours)
    assert theirs.pointer == ours.data_ptr()
    assert theirs.get().tolist() == (VALUES + 1).tolist()


def test_imported_memory_outlives_our_work_on_it_and_no_longer():
    theirs = arrays.array(VALUES)
    alive = weakref.ref(theirs._owner)
    result = ad.ops.add(theirs, 1)
    del theirs
    assert alive() is not None
    assert result.tolist() == (VALUES + 1).tolist()
    assert alive() is None


def test_our_memory_outlives_a_consumers_work_on_it():
    theirs = arrays.from_dlpack(ad.zeros(1000, device="cuda"))
    theirs.fill(7)
    stream = theirs.stream
    del theirs
    reused = ad.ones(1000, device="cuda")
    stream.synchronize()
    assert reused.tolist() == [1] * 1000


@pytest.mark.parametrize("old_driver", [False, True])
def test_a_later_write_follows_a_consumer_even_if_its_stream_is_gone(old_driver, monkeypatch):
    if old_driver:
        foreign_streams = backend_for(ad.Device("cuda")).memory.foreign_streams
        monkeypatch.setattr(foreign_streams, "_records_contexts", False)
    ours = ad.zeros(1000, device="cuda")
    arrays.from_dlpack(ours).fill(7)
    assert ours.add_(1).tolist() == [8] * 1000


@pytest.mark.sim
def test_hand_overs_never_block_the_host():
    arrays.from_dlpack(ad.from_dlpack(arrays.array(VALUES)) * 3)
    waits = simulator.host_waits()
    result = arrays.from_dlpack(ad.from_dlpack(arrays.array(VALUES)) * 3)
    assert simulator.host_waits() == waits
    assert result.get().tolist() == (VALUES * 3).tolist()


@pytest.mark.sim
def test_a_host_far_ahead_of_the_gpu_holds_only_so_much_imported_memory(monkeypatch):
    monkeypatch.setattr(backend_for(ad.Device("cuda")).memory, "slack", 5 * VALUES.nbytes)
    monkeypatch.setattr(
        driver, "cuEventQuery", lambda event: (driver.CUresult.CUDA_ERROR_NOT_READY,)
    )
    owners = weakref.WeakSet()
    for _ in range(30):
        theirs = arrays.array(VALUES)
        owners.add(theirs._owner)
        ad.ops.add(theirs, 1)
    assert len(owners) == 6


@pytest.mark.parametrize("stream", [None, 1, 2, -1])
def test_the_special_stream_numbers(stream):
    ours = ad.arange(3, device="cuda")
    assert ad.from_dlpack(ours.__dlpack__(stream=stream)).tolist() == [0, 1, 2]


def test_stream_zero_is_refused():
    with pytest.raises(ValueError, match=r"__dlpack__: stream must be .*got 0"):
        ad.ones(1, device="cuda").__dlpack__(stream=0)


def test_the_host_gets_a_copy_only_if_it_asks():
    ours = ad.arange(3, device="cuda")
    assert np.from_dlpack(ours, device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="another device"):
        np.from_dlpack(ours, device="cpu", copy=False)
    with pytest.raises(TypeError, match="numpy: the tensor is on cuda:0"):
        np.asarray(ours)
