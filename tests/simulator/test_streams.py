"""Ordering between streams, the lifetime of memory, and the driver's bookkeeping."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver

from tests import simulator
from tests.simulator import arrays
from tests.simulator.arrays import DriverError, checked

pytestmark = [pytest.mark.sim, pytest.mark.usefixtures("context")]

NOT_READY = driver.CUresult.CUDA_ERROR_NOT_READY
SUCCESS = driver.CUresult.CUDA_SUCCESS
LEGACY, PER_THREAD = 1, 2


def fill(array, value, stream):
    checked(driver.cuMemsetD8Async(array.pointer, value, 16, stream))


def first_byte(array, stream):
    host = np.full(1, 99, np.uint8)
    checked(driver.cuMemcpyDtoHAsync(host.ctypes.data, array.pointer, 1, stream))
    checked(driver.cuStreamSynchronize(stream))
    return host[0]


def test_read_without_a_wait_is_stale_and_a_fault(zeros):
    reader = arrays.Stream()
    zeros.fill(7)
    assert first_byte(zeros, reader.handle) == 0
    assert simulator.take_fault().startswith("missing stream wait, a write is not ordered")


def test_missing_wait_is_a_fault_even_if_the_order_happened_to_be_right(zeros):
    other = arrays.Stream()
    fill(zeros, 1, zeros.stream.handle)
    fill(zeros, 2, other.handle)
    zeros.stream.synchronize()
    assert simulator.take_fault().startswith("missing stream wait")


def test_events_order_streams_transitively(zeros):
    middle, reader = arrays.Stream(device=1), arrays.Stream()
    zeros.fill(7)
    zeros.stream.precede(middle.handle)
    middle.precede(reader.handle)
    assert first_byte(zeros, reader.handle) == 7


def test_event_covers_only_the_work_before_it(zeros):
    reader = arrays.Stream()
    zeros.stream.precede(reader.handle)
    zeros.fill(7)
    assert first_byte(zeros, reader.handle) == 0
    assert simulator.take_fault().startswith("missing stream wait")


def test_context_event_covers_every_stream(zeros, context):
    reader = arrays.Stream()
    zeros.fill(7)
    event = checked(driver.cuEventCreate(0))
    checked(driver.cuCtxRecordEvent(context, event))
    checked(driver.cuStreamWaitEvent(reader.handle, event, 0))
    checked(driver.cuEventDestroy(event))
    assert first_byte(zeros, reader.handle) == 7


@pytest.mark.parametrize(
    ("writer", "reader", "is_ordered"),
    [
        (0, LEGACY, True),
        (LEGACY, "blocking", True),
        ("blocking", LEGACY, True),
        (PER_THREAD, 0, True),
        (0, PER_THREAD, True),
        (PER_THREAD, "blocking", False),
        (LEGACY, "non-blocking", False),
        ("non-blocking", LEGACY, False),
    ],
)
def test_implicit_ordering_of_the_default_streams(zeros, writer, reader, is_ordered):
    blocking = checked(driver.cuStreamCreate(0))
    named = {"blocking": blocking, "non-blocking": zeros.stream.handle}
    fill(zeros, 7, named.get(writer, writer))
    assert first_byte(zeros, named.get(reader, reader)) == (7 if is_ordered else 0)
    assert (simulator.take_fault() is None) == is_ordered
    checked(driver.cuStreamDestroy(blocking))


def test_each_thread_has_its_own_per_thread_stream(zeros, context):
    with ThreadPoolExecutor(1, initializer=driver.cuCtxSetCurrent, initargs=[context]) as pool:
        pool.submit(fill, zeros, 7, PER_THREAD).result()
    assert first_byte(zeros, PER_THREAD) == 0
    assert simulator.take_fault().startswith("missing stream wait")


def test_upload_reads_the_host_at_once_and_download_writes_it_late(zeros):
    host = np.full(16, 5, np.uint8)
    zeros.stream.submit(driver.cuMemcpyHtoDAsync, zeros.pointer, host.ctypes.data, 16)
    host[:] = 0
    waits = simulator.host_waits()
    zeros.stream.submit(driver.cuMemcpyDtoHAsync, host.ctypes.data, zeros.pointer, 16)
    assert not host.any()
    assert simulator.host_waits() == waits + 1  # A real driver may block here.
    zeros.stream.synchronize()
    assert (host == 5).all()
    assert simulator.host_waits() == waits + 2


@pytest.mark.parametrize(("first", "kind"), [("user", "early free"), ("owner", "use after free")])
def test_free_that_does_not_wait_for_another_stream(first, kind):
    streams = {"owner": arrays.Stream(), "user": arrays.Stream()}
    array = arrays.empty((16,), np.uint8, streams["owner"])
    streams["owner"].precede(streams["user"].handle)
    fill(array, 1, streams["user"].handle)
    del array
    streams[first].synchronize()
    assert simulator.take_fault().startswith(kind)


def test_use_must_wait_for_a_stream_ordered_allocation():
    array, other = arrays.empty((16,), np.uint8), arrays.Stream()
    fill(array, 1, other.handle)
    assert "not ordered after the allocation" in simulator.take_fault()


def test_fill_one_byte_past_the_end(zeros):
    checked(driver.cuMemsetD8Async(zeros.pointer + 1, 0, 16, 0))
    assert simulator.take_fault().startswith("out of bounds: 16 bytes at offset 1 of a 16-byte")


def test_plain_memory_is_aligned_and_can_be_freed_once():
    address = checked(driver.cuMemAlloc(3))
    assert int(address) % 512 == 256
    checked(driver.cuMemsetD8Async(address, 0, 3, 0))
    checked(driver.cuMemFree(address))
    assert simulator.take_fault() is None
    driver.cuMemFree(address)
    assert simulator.take_fault().startswith("invalid free")


def test_destroyed_stream_finishes_its_work_but_takes_no_more(zeros):
    stream = checked(driver.cuStreamCreate(0))
    fill(zeros, 7, stream)
    checked(driver.cuStreamDestroy(stream))
    assert first_byte(zeros, LEGACY) == 7
    with pytest.raises(DriverError, match="INVALID_HANDLE"):
        fill(zeros, 8, stream)
    assert simulator.take_fault().startswith("invalid handle: stream")


def test_polling_says_not_ready_and_then_makes_progress(zeros):
    handles = simulator.live_handles()
    start, end = (checked(driver.cuEventCreate(0)) for _ in range(2))
    assert simulator.live_handles() == handles + 2
    assert driver.cuEventQuery(end) == (SUCCESS,)
    zeros.stream.submit(driver.cuEventRecord, start)
    zeros.fill(1)
    zeros.stream.submit(driver.cuEventRecord, end)
    assert driver.cuEventElapsedTime(start, end)[0] == NOT_READY
    assert [driver.cuEventQuery(end)[0] for _ in range(3)] == [NOT_READY, NOT_READY, SUCCESS]
    assert checked(driver.cuEventElapsedTime(start, end)) > 0

    zeros.fill(2)
    statuses = [driver.cuStreamQuery(zeros.stream.handle)[0] for _ in range(3)]
    assert statuses == [NOT_READY, NOT_READY, SUCCESS]
    for event in (start, end):
        checked(driver.cuEventDestroy(event))
    assert simulator.live_handles() == handles


def test_event_is_recorded_only_in_its_own_context():
    event = checked(driver.cuEventCreate(0))
    with pytest.raises(DriverError, match="INVALID_HANDLE"):
        arrays.Stream(device=1).submit(driver.cuEventRecord, event)
    checked(driver.cuEventDestroy(event))


def test_peer_copy_checks_its_contexts(zeros, context):
    far = arrays.empty((16,), np.uint8, arrays.Stream(device=1))
    far_context = arrays.primary_context(1)
    far.stream.submit(
        driver.cuMemcpyPeerAsync, far.pointer, far_context, zeros.pointer, context, 16
    )
    assert not far.get().any()
    far.stream.submit(driver.cuMemcpyPeerAsync, far.pointer, context, zeros.pointer, context, 16)
    assert simulator.take_fault().startswith("another device's memory")


def test_pool_counts_its_memory_and_obeys_the_limit():
    properties = driver.CUmemPoolProps()
    with pytest.raises(DriverError, match="INVALID_VALUE"):
        checked(driver.cuMemPoolCreate(properties))
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    pool = checked(driver.cuMemPoolCreate(properties))
    threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    checked(driver.cuMemPoolSetAttribute(pool, threshold, driver.cuuint64_t(2**64 - 1)))
    assert int(checked(driver.cuMemPoolGetAttribute(pool, threshold))) == 2**64 - 1

    count, nbytes = simulator.live_allocations(), simulator.live_bytes()
    with simulator.memory_limit(1000):
        address = checked(driver.cuMemAllocFromPoolAsync(600, pool, 0))
        assert checked(driver.cuMemGetInfo())[0] == 400
        with pytest.raises(DriverError, match="OUT_OF_MEMORY"):
            checked(driver.cuMemAllocFromPoolAsync(401, pool, 0))
    assert checked(driver.cuMemGetInfo())[0] > 2**30
    assert (simulator.live_allocations(), simulator.live_bytes()) == (count + 1, nbytes + 600)
    used = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
    assert int(checked(driver.cuMemPoolGetAttribute(pool, used))) == 600
    checked(driver.cuMemFreeAsync(address, 0))
    checked(driver.cuMemPoolTrimTo(pool, 0))
    assert (simulator.live_allocations(), simulator.live_bytes()) == (count, nbytes)


def test_a_stream_knows_its_context_and_its_flags(context):
    far, blocking = arrays.Stream(device=1), arrays.Stream(blocking=True)
    assert int(checked(driver.cuStreamGetCtx(far.handle))) == int(arrays.primary_context(1))
    assert int(checked(driver.cuStreamGetCtx(LEGACY))) == int(context)
    assert int(checked(driver.cuStreamGetDevice(far.handle))) == 1
    assert int(checked(driver.cuCtxGetDevice())) == 0
    assert [checked(driver.cuStreamGetFlags(x.handle)) for x in (far, blocking)] == [1, 0]


def test_elapsed_time_needs_two_recorded_events_with_timing():
    untimed = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
    events = timed, plain, _ = [checked(driver.cuEventCreate(x)) for x in (0, untimed, 0)]
    for event in (timed, plain):
        checked(driver.cuEventRecord(event, 0))
    checked(driver.cuCtxSynchronize())
    statuses = [driver.cuEventElapsedTime(timed, event)[0].name for event in events]
    assert statuses == ["CUDA_SUCCESS", *["CUDA_ERROR_INVALID_HANDLE"] * 2]
    for event in events:
        checked(driver.cuEventDestroy(event))


def test_eight_threads_allocate_copy_hand_over_and_poll_at_once():
    def relay(number):
        first, second = arrays.Stream(number % 2), arrays.Stream()
        pinned = arrays.empty((64,), np.int32, second, memory="pinned")
        seen = []
        for step in range(20):
            source = arrays.array(np.full(64, 100 * number + step, np.int32), first)
            first.precede(second.handle)
            second.submit(driver.cuMemcpyDtoHAsync, pinned.pointer, source.pointer, 256)
            second.precede(first.handle)
            del source
            while driver.cuStreamQuery(second.handle)[0] == NOT_READY:
                pass
            seen.extend(set(pinned.host_view().tolist()))
        return seen

    before = simulator.live_allocations(), simulator.live_handles()
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(relay, range(8)))
    assert results == [[100 * number + step for step in range(20)] for number in range(8)]
    assert (simulator.live_allocations(), simulator.live_handles()) == before
