"""Hand-overs with a library that works on streams of its own.

The simulator runs queued work as late as it may, so a missing wait or an early free is a fault.
"""

import sys
import types
import weakref

import numpy as np
import pytest
from cuda.bindings import driver

import adapter as ad
import interop
from adapter._backends import backend_for
from tests import simulator
from tests.simulator import arrays, cupy
from tests.support import run_python

pytestmark = pytest.mark.gpu
VALUES = np.arange(1000, dtype=np.float32)


@pytest.fixture(autouse=True)
def nothing_left_over():
    """Reclaiming an earlier export follows all work on the GPU, which would hide a missing wait."""
    ad.synchronize()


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


def test_a_consumer_may_write_what_another_of_our_streams_still_reads():
    ours, reader = ad.zeros(1000, device="cuda"), ad.Stream.create("cuda")
    with ad.placement(reader):
        earlier = ours + 1
    theirs = arrays.from_dlpack(ours)
    theirs.fill(7)
    assert theirs.get().tolist() == [7] * 1000 and earlier.tolist() == [1] * 1000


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


class Interface:
    """Offers only `__cuda_array_interface__`."""

    def __init__(self, source, **changes):
        self.source = source
        self.__cuda_array_interface__ = source.__cuda_array_interface__ | changes


def through_cupy():
    with cupy.cuda.Stream(non_blocking=True):
        return ad.from_dlpack(cupy.asarray(VALUES))


IMPORTS = {
    "dlpack": lambda: ad.from_dlpack(arrays.array(VALUES)),
    "capsule": lambda: ad.from_dlpack(arrays.array(VALUES).__dlpack__()),
    "interface": lambda: ad.from_dlpack(Interface(arrays.array(VALUES))),
    "copy": lambda: ad.from_dlpack(arrays.array(VALUES), copy=True),
    "cupy": through_cupy,
}
EXPORTS = {
    "dlpack": arrays.from_dlpack,
    "copy": lambda x: arrays.from_dlpack(x[::-1])[::-1],
    "interface": arrays.from_cuda_array_interface,
    "cupy": interop.to_cupy,
}


@pytest.mark.sim
@pytest.mark.parametrize("source", IMPORTS)
@pytest.mark.parametrize("destination", EXPORTS)
@pytest.mark.parametrize("new_stream", [ad.Stream.default_stream, ad.Stream.create])
def test_every_hand_over_is_ordered_by_events_alone(source, destination, new_stream, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with cupy.cuda.Stream(non_blocking=True), ad.placement(new_stream("cuda")):
        EXPORTS[destination](IMPORTS[source]() * 3)  # Loading a kernel may wait.
        ad.synchronize()
        waits = simulator.host_waits()
        result = EXPORTS[destination](IMPORTS[source]() * 3)
        assert simulator.host_waits() == waits
        assert result.get().tolist() == (VALUES * 3).tolist()


@pytest.mark.sim
def test_a_producer_that_names_the_wrong_stream_is_caught():
    """So the tests above would notice a missing wait."""
    theirs = arrays.array(VALUES)
    ad.ops.add(Interface(theirs, stream=None), 1)
    assert simulator.take_fault() is not None


def test_the_stream_that_we_name_to_a_producer():
    theirs, requests = arrays.array(VALUES), []

    def export(**request):
        requests.append(request)
        return theirs.__dlpack__(**request)

    ad.from_dlpack(types.SimpleNamespace(__dlpack__=export, __dlpack_device__=lambda: (2, 0)))
    assert requests == [{"stream": 1, "max_version": (1, 1), "copy": False}]


def test_what_our_interface_says():
    ours = ad.zeros(4, 6, device="cuda")
    assert ours.__cuda_array_interface__ == {
        "version": 3,
        "shape": (4, 6),
        "strides": None,
        "typestr": "<f4",
        "data": (ours.data_ptr(), False),
        "stream": 1,
    }
    assert ours[1:, ::2].__cuda_array_interface__["strides"] == (24, 8)
    assert ours[:0].__cuda_array_interface__["data"] == (0, False)
    # PyTorch would abort on the one, and take the other for raw bytes.
    for unsafe in (ours[::-1], ad.empty(2, dtype=ad.bfloat16, device="cuda")):
        assert not hasattr(unsafe, "__cuda_array_interface__")


def test_a_later_write_follows_a_consumer_of_the_interface():
    ours = ad.zeros(1000, device="cuda")
    theirs = arrays.from_cuda_array_interface(ours)
    theirs.fill(7)
    assert ours.add_(1).tolist() == [8] * 1000


def test_an_interface_keeps_its_layout_its_flag_and_its_owner():
    theirs = arrays.array(VALUES.reshape(10, 100))[::-2, 1:].T
    source = Interface(theirs, data=(theirs.pointer, True))
    alive, ours = weakref.ref(source), ad.from_dlpack(source)
    del source
    assert (ours.data_ptr(), ours.stride()) == (theirs.pointer, (1, -200))
    assert ours.tolist() == VALUES.reshape(10, 100)[::-2, 1:].T.tolist()
    with pytest.raises(ValueError, match="read-only"):
        ours.zero_()
    assert ours[:, :1].__cuda_array_interface__["data"] == (theirs.pointer, True)
    assert alive() is not None
    del ours
    ad.synchronize()
    assert alive() is None
    assert ad.from_dlpack(Interface(arrays.empty((0, 2), np.int8))).shape == (0, 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stream": 0}, "stream must be None, 1, 2 or a handle; got 0"),
        ({"mask": object()}, "mask"),
        ({"version": 4}, "version 4"),
        ({"typestr": "<V2"}, "unsupported dtype"),
        ({"typestr": ">f4"}, "byte order"),
        ({"strides": (6,)}, "not whole"),
        ({"strides": (4, 4)}, "malformed"),
        ({"shape": (1.5,)}, "malformed"),
        ({"shape": (-1,)}, "negative size"),
        ({"data": (VALUES.ctypes.data, False)}, "CUDA knows no memory at"),
    ],
)
def test_a_bad_interface(changes, message):
    with pytest.raises(BufferError, match=f"add: cannot share the memory of x: .*{message}"):
        ad.ops.add(Interface(arrays.array(VALUES), **changes), 1)


def test_addresses_that_a_gpu_cannot_read():
    theirs = arrays.array(VALUES)
    with pytest.raises(BufferError, match="aligned to 2 bytes"):
        ad.from_dlpack(Interface(theirs, data=(theirs.pointer + 2, False), shape=(4,)))
    # We read complex numbers part by part, but other libraries read them whole.
    shifted = ad.from_dlpack(Interface(theirs[1:], typestr="<c8", shape=(2,)))
    exported = arrays.from_dlpack(shifted)
    assert exported.pointer % 8 == 0 and exported.get().tolist() == [1 + 2j, 3 + 4j]


@pytest.mark.parametrize("wrap", [lambda x: x, Interface, lambda x: x.__dlpack__()])
def test_managed_memory_is_the_gpus(wrap):
    theirs = arrays.array(VALUES, memory="managed")
    ours = ad.from_dlpack(wrap(theirs))
    assert (ours.data_ptr(), ours.__dlpack_device__()) == (theirs.pointer, (2, 0))
    assert ours.storage()._kind.name == "MANAGED"
    assert arrays.from_dlpack(ours.mul_(2)).get().tolist() == (VALUES * 2).tolist()
    assert interop.to_numpy(ours).tolist() == (VALUES * 2).tolist()


@pytest.mark.sim
@pytest.mark.parametrize("memory", ["device", "managed"])
@pytest.mark.parametrize("wrap", [lambda x: x, Interface])
def test_memory_of_the_second_gpu(memory, wrap):
    with ad.placement(ad.Stream.create("cuda:1")):
        ours = ad.from_dlpack(wrap(arrays.array(VALUES, arrays.Stream(1), memory=memory)))
        assert ours.device is ad.Device("cuda:1")
        assert (ours * 2).tolist() == (VALUES * 2).tolist()


@pytest.mark.sim
def test_cupy_and_the_second_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with cupy.cuda.Device(1):
        assert interop.to_cupy(VALUES).device.id == 1
        side = cupy.cuda.Stream(non_blocking=True).use()
        theirs = cupy.asarray(VALUES)
    try:
        assert (ad.from_dlpack(theirs) * 2).tolist() == (VALUES * 2).tolist()
    finally:
        with cupy.cuda.Device(1):
            side.synchronize()
            cupy.cuda.Stream.null.use()


@pytest.mark.sim
def test_read_only_gpu_memory_reaches_cupy_as_a_copy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    theirs = arrays.array(VALUES)
    frozen = Interface(theirs, data=(theirs.pointer, True))
    assert interop.to_cupy(frozen, copy=False).data.ptr == theirs.pointer
    copied = interop.to_cupy(frozen)
    assert copied.data.ptr != theirs.pointer and copied.get().tolist() == VALUES.tolist()


def test_pinned_memory_is_the_cpus():
    theirs = arrays.array(VALUES, memory="pinned")
    ours = ad.from_dlpack(theirs)
    assert (ours.device, ours.data_ptr()) == (ad.Device("cpu"), theirs.pointer)
    assert ours.tolist() == VALUES.tolist()
    copied = ad.from_dlpack(theirs, device="cuda", copy=True)
    theirs.host_view()[:] = 0
    assert copied.tolist() == VALUES.tolist()


def test_pinned_memory_that_is_offered_to_the_gpu():
    theirs = arrays.array(VALUES, memory="pinned")
    interface = theirs.host_view().__array_interface__ | {"stream": theirs.stream.handle}
    mapped = types.SimpleNamespace(__cuda_array_interface__=interface, owner=theirs)
    assert ad.ops.mul(mapped, 2).tolist() == (VALUES * 2).tolist()


def test_a_move_must_be_allowed():
    ours = ad.arange(3, device="cuda")
    with pytest.raises(BufferError, match="source is on cuda:0 and not cpu; pass copy=None"):
        ad.from_dlpack(ours, device="cpu")
    with pytest.raises(ValueError, match="stream must be None for an export to the CPU"):
        ours.__dlpack__(dl_device=(1, 0), stream=1)
    with pytest.raises(BufferError, match="__buffer__: the tensor is on cuda:0"):
        ours.__buffer__(0)


@pytest.mark.sim
def test_a_loop_of_imports_alone_holds_only_so_much(monkeypatch):
    monkeypatch.setattr(backend_for(ad.Device("cuda")).memory, "slack", 5 * VALUES.nbytes)
    ad.ones(1, device="cuda")
    owners = weakref.WeakSet()
    for _ in range(30):
        theirs = arrays.array(VALUES)
        owners.add(theirs._owner)
        ad.from_dlpack(theirs)
    assert len(owners) < 10
    del theirs
    ad.synchronize()
    assert not owners


@pytest.mark.sim
def test_exchanges_leave_no_memory_and_no_events():
    def exchange():
        for _ in range(20):
            ad.ones(8, device="cuda").__dlpack__(stream=2)
            arrays.from_dlpack(ad.from_dlpack(Interface(arrays.array(VALUES))))
        ad.synchronize()
        ad.synchronize()
        return simulator.live_allocations(), simulator.live_handles()

    # The counts may fall: `synchronize` has an event for each stream, and earlier tests' ones go.
    (allocations, events), (later_allocations, later_events) = exchange(), exchange()
    assert later_allocations <= allocations and later_events <= events


@pytest.mark.sim
def test_gpu_views_at_exit():
    script = """
import numpy as np, adapter as ad
from tests.simulator import arrays
ours = ad.from_dlpack(arrays.array(np.ones(8, "f4")))
alive = [ours, arrays.from_dlpack(ours), ours.__dlpack__(), arrays.from_cuda_array_interface(ours)]
alive.append(alive)
"""
    assert run_python("-c", script, **simulator.environment()).stderr == ""
