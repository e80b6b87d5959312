"""The stand-in array library's side of DLPack and of the CUDA Array Interface."""

import types

import ml_dtypes
import numpy as np
import pytest

from tests import simulator
from tests.simulator import arrays

pytestmark = pytest.mark.sim


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float32, np.complex64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_consumer_shares_memory_and_sees_queued_work(dtype, shape):
    values = np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)
    producer = arrays.array(values)
    consumer = arrays.from_dlpack(producer)
    assert consumer.pointer == producer.pointer
    np.testing.assert_array_equal(consumer.get(), values, strict=True)


def test_strides_survive_the_exchange():
    values = np.arange(6, dtype=np.int32).reshape(2, 3)
    base = arrays.array(values)
    flipped = arrays.Array(base, base.pointer + 8, (3, 2), (-1, 3), base.dtype, base.stream)
    np.testing.assert_array_equal(arrays.from_dlpack(flipped).get(), values.T[::-1])


def test_writes_after_the_hand_over_are_not_ordered():
    producer = arrays.array(np.zeros(4, np.int32))
    consumer = arrays.from_dlpack(producer)
    producer.fill(1)
    assert not consumer.get().any()
    assert simulator.take_fault().startswith("missing stream wait")


def test_memory_goes_with_its_last_owner():
    before = simulator.live_allocations()
    producer = arrays.array(np.zeros(4, np.int32))
    owners = [arrays.from_dlpack(producer), producer.__dlpack__(), producer.__dlpack__(stream=2)]
    del producer
    while owners:
        assert simulator.live_allocations() == before + 1
        owners.pop()
    assert simulator.live_allocations() == before


def test_stream_zero_is_forbidden():
    with pytest.raises(ValueError, match="got 0"):
        arrays.empty((1,), np.int8).__dlpack__(stream=0)


@pytest.mark.parametrize("importer", [arrays.from_dlpack, arrays.from_cuda_array_interface])
@pytest.mark.parametrize("memory", ["device", "managed"])
@pytest.mark.parametrize("key", [..., 1, (1, 2), np.s_[::-1, 1::2], np.s_[None, :, -1], np.s_[:0]])
def test_views_reach_a_consumer_on_another_stream(importer, memory, key):
    values = np.arange(12, dtype=np.int16).reshape(3, 4)
    producer = arrays.array(values, memory=memory).T[key]
    waits = simulator.host_waits()
    consumer = importer(producer)
    assert simulator.host_waits() == waits
    np.testing.assert_array_equal(consumer.get(), values.T[key], strict=True)
    if values.T[key].size:
        assert (consumer.pointer, consumer.kind) == (producer.pointer, producer.kind)


def test_interface_names_the_stream_and_a_consumer_that_ignores_it_is_caught():
    producer = arrays.array(np.zeros((2, 3), np.float32))
    interface = producer.__cuda_array_interface__
    assert interface == {
        "version": 3,
        "shape": (2, 3),
        "typestr": "<f4",
        "descr": [("", "<f4")],
        "strides": None,
        "data": (producer.pointer, False),
        "stream": producer.stream.ptr,
    }
    careless = types.SimpleNamespace(__cuda_array_interface__=interface | {"stream": None})
    arrays.from_cuda_array_interface(careless).fill(1)
    assert simulator.take_fault().startswith("missing stream wait")
    careless.__cuda_array_interface__["stream"] = 0
    with pytest.raises(ValueError, match="got 0"):
        arrays.from_cuda_array_interface(careless)


@pytest.mark.parametrize(("memory", "kind"), [("pinned", 3), ("managed", 13)])
def test_host_sees_a_write_only_once_the_stream_has_run(memory, kind):
    array = arrays.array(np.arange(4, dtype=np.int32), arrays.Stream(device=1), memory=memory)
    assert array.__dlpack_device__() == (kind, 0)
    view = array[::-1].host_view()
    assert view.tolist() == [-1] * 4
    array.stream.synchronize()
    del array
    assert view.tolist() == [3, 2, 1, 0]


def test_pinned_array_is_ready_for_a_consumer_on_the_host():
    array = arrays.array(np.arange(4, dtype=np.int32), memory="pinned")
    assert not hasattr(array, "__cuda_array_interface__")
    view = np.from_dlpack(array)
    assert (view.ctypes.data, view.tolist()) == (array.pointer, [0, 1, 2, 3])
