"""Pinned and managed memory, what the driver says of a pointer, and what a pool holds back."""

import numpy as np
import pytest
from cuda.bindings import driver

from tests import simulator
from tests.simulator import arrays, testing
from tests.simulator.arrays import DriverError, checked

pytestmark = [pytest.mark.sim, pytest.mark.usefixtures("context")]

Ask = driver.CUpointer_attribute
ASKED = [
    Ask.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    Ask.CU_POINTER_ATTRIBUTE_IS_MANAGED,
    Ask.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    Ask.CU_POINTER_ATTRIBUTE_CONTEXT,
]
HOST, DEVICE = 1, 2


@pytest.fixture
def pinned(zeros):
    return arrays.empty((16,), np.uint8, zeros.stream, memory="pinned")


def test_pinned_memory_is_read_and_written_only_when_the_stream_runs(zeros, pinned):
    host, waits = pinned.host_view(), simulator.host_waits()
    host[:] = 1
    zeros.stream.submit(driver.cuMemcpyHtoDAsync, zeros.pointer, pinned.pointer, 8)
    zeros.stream.submit(driver.cuMemcpyDtoHAsync, pinned.pointer + 8, zeros.pointer, 8)
    host[:8] = 2  # Too early: the upload has not happened.
    assert (host[8:].tolist(), simulator.host_waits()) == ([1] * 8, waits)
    zeros.stream.synchronize()
    assert host[8:].tolist() == [2] * 8


def test_streams_that_share_pinned_memory_must_be_ordered(zeros, pinned):
    other = arrays.array(np.ones(16, np.uint8))
    zeros.stream.submit(driver.cuMemcpyHtoDAsync, zeros.pointer, pinned.pointer, 16)
    other.stream.submit(driver.cuMemcpyDtoHAsync, pinned.pointer, other.pointer, 16)
    assert simulator.take_fault().startswith("missing stream wait")


def test_copy_past_the_end_of_pinned_memory(zeros, pinned):
    zeros.stream.submit(driver.cuMemcpyDtoHAsync, pinned.pointer + 1, zeros.pointer, 16)
    assert simulator.take_fault().startswith("out of bounds: 16 bytes at offset 1")


def test_unwritten_device_memory_reaches_pinned_memory_as_poison(pinned):
    pinned.host_view()[:] = 0
    fresh = arrays.empty((16,), np.uint8, pinned.stream)
    pinned.stream.submit(driver.cuMemcpyDtoHAsync, pinned.pointer, fresh.pointer, 16)
    assert pinned.get().tolist() == [255] * 16


def test_freeing_pinned_memory_waits_and_a_later_use_is_a_fault(zeros):
    handles, allocations = simulator.live_handles(), simulator.live_allocations()
    pointer = checked(driver.cuMemAllocHost(16))
    assert (simulator.live_handles(), simulator.live_allocations()) == (handles + 1, allocations)
    zeros.stream.submit(driver.cuMemcpyHtoDAsync, zeros.pointer, pointer, 16)
    waits = simulator.host_waits()
    checked(driver.cuMemFreeHost(pointer))
    assert (simulator.host_waits(), simulator.live_handles()) == (waits + 1, handles)
    assert simulator.take_fault() is None
    zeros.stream.submit(driver.cuMemcpyHtoDAsync, zeros.pointer, pointer, 16)
    assert simulator.take_fault().startswith("use after free")


@pytest.mark.parametrize(
    ("status", "act"),
    [
        ("INVALID_VALUE", lambda device, host: driver.cuMemFree(host)),
        ("INVALID_VALUE", lambda device, host: driver.cuMemFreeHost(device)),
        ("NOT_SUPPORTED", lambda device, host: driver.cuMemFreeAsync(host, 0)),
        ("INVALID_VALUE", lambda device, host: driver.cuMemcpyHtoDAsync(host, device, 1, 0)),
        ("INVALID_VALUE", lambda device, host: driver.cuMemHostAlloc(1, 8)),
        ("OUT_OF_MEMORY", lambda device, host: driver.cuMemHostAlloc(1 << 50, 0)),
        ("INVALID_VALUE", lambda device, host: driver.cuMemAllocManaged(0, 1)),
        ("INVALID_VALUE", lambda device, host: driver.cuMemAllocManaged(1, 0)),
    ],
)
def test_refusals(zeros, pinned, status, act):
    with pytest.raises(DriverError, match=status):
        checked(act(zeros.pointer, pinned.pointer))


@pytest.mark.parametrize("memory", ["managed", "pinned"])
def test_a_kernel_and_the_host_share_memory_made_on_another_device(memory):
    shared = arrays.empty((32,), np.float32, arrays.Stream(device=1), memory=memory)
    host, stream = shared.host_view(), arrays.Stream()
    host[:] = np.arange(32)
    testing.add_one(shared, stream)
    assert host.tolist() == list(range(32))
    stream.synchronize()
    assert host.tolist() == list(range(1, 33))


@pytest.mark.parametrize(
    ("memory", "expected"),
    [("device", [DEVICE, 0, 1]), ("managed", [DEVICE, 1, 1]), ("pinned", [HOST, 0, 1])],
)
def test_attributes_of_a_pointer_into_an_allocation(memory, expected):
    array = arrays.empty((16,), np.uint8, arrays.Stream(device=1), memory=memory)
    # Memory from a pool has no context.
    expected = [*expected, 0 if memory == "device" else int(arrays.primary_context(1))]
    last = array.pointer + 15
    assert [int(checked(driver.cuPointerGetAttribute(x, last))) for x in ASKED] == expected
    assert list(map(int, checked(driver.cuPointerGetAttributes(4, ASKED, last)))) == expected


def test_unknown_pointer_is_an_error_for_one_attribute_and_nulls_for_several(zeros):
    freed = arrays.empty((16,), np.uint8).pointer
    for pointer in (0, np.zeros(1).ctypes.data, zeros.pointer + 16, freed):
        statuses = {driver.cuPointerGetAttribute(x, pointer)[0].name for x in ASKED}
        assert statuses == {"CUDA_ERROR_INVALID_VALUE"}
        values = checked(driver.cuPointerGetAttributes(4, ASKED, pointer))
        assert list(map(int, values)) == [0, 0, -2, 0]


@pytest.mark.parametrize(("threshold", "kept"), [(0, 100), (300, 300), (2**64 - 1, 700)])
def test_pool_keeps_freed_memory_up_to_its_threshold_until_it_is_trimmed(threshold, kept):
    def attribute(name):
        return getattr(driver.CUmemPool_attribute, f"CU_MEMPOOL_ATTR_{name}")

    def read(moment):
        names = (attribute(f"{kind}_MEM_{moment}") for kind in ("USED", "RESERVED"))
        return [int(checked(driver.cuMemPoolGetAttribute(pool, name))) for name in names]

    def write(name, value):
        checked(driver.cuMemPoolSetAttribute(pool, attribute(name), driver.cuuint64_t(value)))

    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    pool = checked(driver.cuMemPoolCreate(properties))
    write("RELEASE_THRESHOLD", threshold)
    small, large = (checked(driver.cuMemAllocFromPoolAsync(n, pool, 0)) for n in (100, 600))
    checked(driver.cuMemFreeAsync(large, 0))
    checked(driver.cuMemPoolTrimTo(pool, 0))  # In vain, while the free is still queued.
    assert read("CURRENT") == [100, 700]
    checked(driver.cuStreamSynchronize(0))
    assert read("CURRENT") == [100, kept]
    checked(driver.cuMemPoolTrimTo(pool, 0))
    assert (read("CURRENT"), read("HIGH")) == ([100, 100], [700, 700])
    write("RESERVED_MEM_HIGH", 0)
    assert read("HIGH") == [700, 100]
    checked(driver.cuMemFreeAsync(small, 0))
