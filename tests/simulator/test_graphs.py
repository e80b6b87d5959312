"""Stream capture: what a graph replays, and what breaks a capture."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver

from tests import simulator
from tests.simulator import arrays, testing
from tests.simulator.arrays import DriverError, checked

pytestmark = [pytest.mark.sim, pytest.mark.usefixtures("context")]

GLOBAL, THREAD_LOCAL, RELAXED = map(driver.CUstreamCaptureMode, range(3))
NONE, ACTIVE, INVALIDATED = map(driver.CUstreamCaptureStatus, range(3))
AUTO_FREE = driver.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH
LEGACY, PER_THREAD = 1, 2


def name(result):
    return result[0].name.removeprefix("CUDA_ERROR_").removeprefix("STREAM_CAPTURE_")


def begin(stream, mode=GLOBAL):
    checked(driver.cuStreamBeginCapture(stream.handle, mode))


def status(stream):
    return stream.submit(driver.cuStreamIsCapturing)


def abandon(stream):
    """Ends the capture, and says how that went."""
    result = driver.cuStreamEndCapture(stream.handle)
    if name(result) == "CUDA_SUCCESS":
        checked(driver.cuGraphDestroy(result[1]))
    assert status(stream) == NONE
    return name(result)


def fill(array, value, stream):
    stream.submit(driver.cuMemsetD8Async, array.pointer, value, 16)


def on_another_thread(function, *arguments):
    context = [arrays.primary_context(0)]
    with ThreadPoolExecutor(1, initializer=driver.cuCtxSetCurrent, initargs=context) as pool:
        return pool.submit(function, *arguments).result()


@pytest.fixture
def finish():
    """Ends a stream's capture and returns its executable graph."""
    made = []

    def instantiate(stream, flags=0):
        graph = stream.submit(driver.cuStreamEndCapture)
        made.append(checked(driver.cuGraphInstantiate(graph, flags)))
        checked(driver.cuGraphDestroy(graph))
        return made[-1]

    yield instantiate
    for executable in made:
        checked(driver.cuGraphExecDestroy(executable))


@pytest.fixture
def event():
    result = checked(driver.cuEventCreate(0))
    yield result
    checked(driver.cuEventDestroy(result))


@pytest.mark.parametrize("mode", [GLOBAL, THREAD_LOCAL, RELAXED])
def test_work_is_recorded_and_runs_once_a_launch_even_if_the_graph_is_gone(mode):
    def counts(before=0):
        now = simulator.kernel_launches(), simulator.graph_launches(), simulator.launches()
        return (np.array([*now, simulator.live_handles()]) - before).tolist()

    legacy, stream = arrays.Stream(handle=LEGACY), arrays.Stream()
    total, copy = (arrays.array(np.zeros(32, np.float32), legacy) for _ in range(2))
    before = counts()
    begin(stream, mode)
    testing.add_one(total, stream)
    stream.submit(driver.cuMemcpyDtoDAsync, copy.pointer, total.pointer, 128)
    fill(copy, 0, stream)
    graph = stream.submit(driver.cuStreamEndCapture)
    executable = checked(driver.cuGraphInstantiate(graph, 0))
    assert not total.get().any()
    assert counts(before) == [1, 0, 0, 2]
    assert checked(driver.cuGraphGetNodes(graph))[1] == 3
    nodes, count = checked(driver.cuGraphGetNodes(graph, 4))
    assert (count, len({int(node) for node in nodes[:3]} - {0})) == (3, 3)

    total.fill(10)
    for _ in range(3):
        legacy.submit(driver.cuGraphLaunch, executable)
    checked(driver.cuGraphDestroy(graph))
    checked(driver.cuGraphExecDestroy(executable))
    assert counts(before) == [1, 3, 3, 0]
    assert copy.get().tolist() == [0] * 4 + [13] * 28
    driver.cuGraphLaunch(executable, LEGACY)
    assert simulator.take_fault().startswith("invalid handle: executable graph")


@pytest.mark.parametrize("is_same_graph", [True, False])
def test_only_launches_of_one_executable_are_ordered_across_streams(zeros, finish, is_same_graph):
    executables = []
    for _ in range(2):
        begin(zeros.stream)
        fill(zeros, 1, zeros.stream)
        executables.append(finish(zeros.stream))
    arrays.Stream().submit(driver.cuGraphLaunch, executables[0])
    arrays.Stream().submit(driver.cuGraphLaunch, executables[0 if is_same_graph else 1])
    fault = simulator.take_fault()
    assert fault is None if is_same_graph else fault.startswith("missing stream wait")


def test_a_graph_does_not_keep_its_buffers(finish):
    stream = arrays.Stream()
    array = arrays.empty((16,), np.uint8, stream)
    begin(stream)
    fill(array, 1, stream)
    executable = finish(stream)
    stream.submit(driver.cuGraphLaunch, executable)
    del array
    assert simulator.take_fault() is None
    stream.submit(driver.cuGraphLaunch, executable)
    assert simulator.take_fault().startswith("use after free")


@pytest.mark.parametrize("memory", ["pinned", "pageable"])
def test_a_captured_upload_reads_the_host_at_each_launch(zeros, memory):
    pinned = arrays.empty((16,), np.uint8, memory="pinned")
    host = pinned.host_view() if memory == "pinned" else np.ones(16, np.uint8)
    with testing.replayed(zeros.stream):
        zeros.stream.submit(driver.cuMemcpyHtoDAsync, zeros.pointer, host.ctypes.data, 16)
        host[:] = 5
    assert zeros.get().tolist() == [5] * 16


@pytest.mark.parametrize("forks_early", [False, True])
def test_branches_keep_just_the_order_that_events_gave_them(zeros, forks_early):
    stream, branch = zeros.stream, arrays.Stream()
    with testing.replayed(stream):
        stream.precede(branch.handle)
        fill(zeros, 1, stream)
        if not forks_early:
            stream.precede(branch.handle)
        assert status(branch) == ACTIVE
        fill(zeros, 2, branch)
        branch.precede(stream.handle)
    assert status(branch) == NONE
    if forks_early:
        assert simulator.take_fault().startswith("missing stream wait")
    else:
        assert zeros.get().tolist() == [2] * 16


def test_a_branch_must_be_joined_and_cannot_end_the_capture(zeros):
    stream, branch = zeros.stream, arrays.Stream()
    begin(stream)
    stream.precede(branch.handle)
    fill(zeros, 1, branch)
    assert abandon(stream) == "UNJOINED"
    begin(stream)
    stream.precede(branch.handle)
    assert name(driver.cuStreamEndCapture(branch.handle)) == "UNMATCHED"
    assert abandon(stream) == "INVALIDATED"


def test_captures_cannot_merge():
    first, second = arrays.Stream(), arrays.Stream()
    begin(first)
    begin(second)
    with pytest.raises(DriverError, match="MERGE"):
        first.precede(second.handle)
    assert [abandon(first), abandon(second)] == ["INVALIDATED"] * 2


def test_where_a_capture_can_begin_and_end():
    stream = arrays.Stream()
    assert {name(driver.cuStreamBeginCapture(x, RELAXED)) for x in (0, LEGACY)} == {"UNSUPPORTED"}
    assert abandon(stream) == "ILLEGAL_STATE"
    begin(stream, RELAXED)
    assert name(driver.cuStreamBeginCapture(stream.handle, RELAXED)) == "ILLEGAL_STATE"
    assert on_another_thread(abandon, stream) == "CUDA_SUCCESS"
    begin(stream, THREAD_LOCAL)
    assert name(on_another_thread(driver.cuStreamEndCapture, stream.handle)) == "WRONG_THREAD"
    assert abandon(stream) == "INVALIDATED"


def recorded(event, stream):
    checked(driver.cuEventRecord(event, stream))
    return event


@pytest.mark.parametrize(
    ("error", "act"),
    [
        ("UNSUPPORTED", lambda s, e, p: driver.cuStreamSynchronize(s)),
        ("UNSUPPORTED", lambda s, e, p: driver.cuStreamQuery(s)),
        ("UNSUPPORTED", lambda s, e, p: driver.cuCtxSynchronize()),
        ("UNSUPPORTED", lambda s, e, p: driver.cuCtxRecordEvent(arrays.primary_context(0), e)),
        ("ISOLATION", lambda s, e, p: driver.cuStreamWaitEvent(s, recorded(e, PER_THREAD), 0)),
        ("CAPTURED_EVENT", lambda s, e, p: driver.cuEventQuery(recorded(e, s))),
        ("CAPTURED_EVENT", lambda s, e, p: driver.cuEventSynchronize(recorded(e, s))),
        ("IMPLICIT", lambda s, e, p: driver.cuStreamWaitEvent(LEGACY, recorded(e, s), 0)),
        ("INVALID_VALUE", lambda s, e, p: driver.cuMemFreeAsync(p, s)),
    ],
)
def test_calls_that_break_even_a_relaxed_capture(zeros, event, error, act):
    stream = zeros.stream
    begin(stream, RELAXED)
    assert name(act(stream.handle, event, zeros.pointer)) == error
    assert status(stream) == INVALIDATED
    assert name(driver.cuMemsetD8Async(zeros.pointer, 1, 16, stream.handle)) == "INVALIDATED"
    assert abandon(stream) == "INVALIDATED"
    assert not zeros.get().any()


def test_a_graph_cannot_be_launched_into_a_capture(zeros, finish):
    begin(zeros.stream)
    executable = finish(zeros.stream)
    begin(zeros.stream)
    assert name(driver.cuGraphLaunch(executable, zeros.stream.handle)) == "UNSUPPORTED"
    assert abandon(zeros.stream) == "INVALIDATED"


@pytest.mark.parametrize("blocking", [True, False])
def test_the_legacy_stream_is_unusable_beside_a_blocking_capture(zeros, blocking):
    stream = arrays.Stream(blocking=blocking)
    begin(stream, RELAXED)
    expected = "IMPLICIT" if blocking else "CUDA_SUCCESS"
    assert name(driver.cuStreamIsCapturing(LEGACY)) == expected
    assert status(stream) == ACTIVE
    assert name(driver.cuMemsetD8Async(zeros.pointer, 1, 16, LEGACY)) == expected
    assert abandon(stream) == ("INVALIDATED" if blocking else "CUDA_SUCCESS")


@pytest.mark.parametrize(
    ("mode", "thread_mode", "is_own_thread", "is_allowed"),
    [
        (GLOBAL, GLOBAL, True, False),
        (GLOBAL, GLOBAL, False, False),
        (GLOBAL, THREAD_LOCAL, True, False),
        (GLOBAL, THREAD_LOCAL, False, True),
        (GLOBAL, RELAXED, True, True),
        (THREAD_LOCAL, GLOBAL, True, False),
        (THREAD_LOCAL, GLOBAL, False, True),
        (RELAXED, GLOBAL, True, True),
    ],
)
@pytest.mark.parametrize(
    "act",
    [
        lambda: driver.cuMemFree(0),
        lambda: driver.cuStreamSynchronize(LEGACY),
        lambda: driver.cuMemFreeAsync(driver.cuMemAllocAsync(1, LEGACY)[1] or 1, LEGACY),
    ],
)
def test_who_may_make_potentially_unsafe_calls(act, mode, thread_mode, is_own_thread, is_allowed):
    def attempt():
        outer = checked(driver.cuThreadExchangeStreamCaptureMode(thread_mode))
        result = act()
        checked(driver.cuThreadExchangeStreamCaptureMode(outer))
        return name(result)

    stream = arrays.Stream()
    begin(stream, mode)
    outcomes = [attempt() if is_own_thread else on_another_thread(attempt), abandon(stream)]
    assert outcomes == (["CUDA_SUCCESS"] * 2 if is_allowed else ["UNSUPPORTED", "INVALIDATED"])


def test_a_graphs_own_memory_exists_only_between_its_nodes(zeros):
    stream, allocations = zeros.stream, simulator.live_allocations()
    begin(stream)
    scratch = arrays.empty((16,), np.uint8, stream)
    pointer = scratch.pointer
    fill(scratch, 3, stream)
    stream.submit(driver.cuMemcpyDtoDAsync, zeros.pointer, pointer, 16)
    del scratch
    graph = stream.submit(driver.cuStreamEndCapture)
    executable = checked(driver.cuGraphInstantiate(graph, 0))
    assert name(driver.cuGraphInstantiate(graph, 0)) == "NOT_SUPPORTED"
    for _ in range(2):
        stream.submit(driver.cuGraphLaunch, executable)
    checked(driver.cuGraphExecDestroy(executable))
    checked(driver.cuGraphDestroy(graph))
    assert (zeros.get().tolist(), simulator.live_allocations()) == ([3] * 16, allocations)
    stream.submit(driver.cuMemsetD8Async, pointer, 0, 16)
    assert simulator.take_fault().startswith("use after free")


@pytest.mark.parametrize(("flags", "again"), [(0, "INVALID_VALUE"), (AUTO_FREE, "CUDA_SUCCESS")])
def test_memory_that_a_graph_leaves_must_be_freed_before_it_runs_again(finish, flags, again):
    stream, allocations = arrays.Stream(), simulator.live_allocations()
    begin(stream)
    result = arrays.empty((16,), np.uint8, stream)
    fill(result, 3, stream)
    executable = finish(stream, flags)
    assert simulator.live_allocations() == allocations
    with simulator.memory_limit(15):
        assert name(driver.cuGraphLaunch(executable, stream.handle)) == "OUT_OF_MEMORY"
    stream.submit(driver.cuGraphLaunch, executable)
    assert name(driver.cuGraphLaunch(executable, stream.handle)) == again
    assert (result.get().tolist(), simulator.live_allocations()) == ([3] * 16, allocations + 1)
