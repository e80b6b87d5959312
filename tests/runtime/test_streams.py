"""Streams give the serial results. The simulator runs work as late as it may, so a missing wait
shows there; on the CPU, a stream is held back by hand."""

import contextlib
import gc
import itertools
import os
import random
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import adapter as ad
from adapter import ops
from adapter._backends.cpu import queue as cpu_queue
from adapter._core.scopes import detours
from tests import simulator
from tests.support import numpy_import, run_python


def hold_back(stream):
    """Stalls a CPU stream until the returned event is set."""
    gate = threading.Event()
    if stream.device.type == "cpu":
        with stream._queue.turn(), stream._queue:
            stream._queue.launch(gate.wait)
    return gate


@contextlib.contextmanager
def slow(stream):
    """A placement on a stream that starts its work only a little after the scope."""
    gate = hold_back(stream)
    try:
        with ad.placement(stream):
            yield
    finally:
        threading.Timer(0.03, gate.set).start()


@pytest.fixture
def stream(device):
    yield ad.Stream.create(device)
    ad.synchronize()


def test_placement_nests_is_per_thread_and_ends_with_an_error(device):
    with pytest.raises(ZeroDivisionError), ad.placement(device):
        assert str(ad.ones(1).device) == str(ad.tensor([1]).device) == device
        with ad.placement("cpu"):
            assert ad.zeros(1).device.type == "cpu"
        with ThreadPoolExecutor(1) as other:
            assert other.submit(lambda: ad.ones(1).device.type).result() == "cpu"
        assert str(ad.Tensor.from_data(np.ones(1)).device) == device
        raise ZeroDivisionError
    assert ad.ones(1).device.type == "cpu"


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("elsewhere", [False, True])
def test_scopes_that_end_out_of_order_leave_nothing_behind(order, elsewhere):
    def suspended(device):
        with ad.placement(device), ad.tracing():
            yield

    generators = [suspended(f"cuda:{index}") for index in range(3)]
    for generator in generators:
        next(generator)
    with ThreadPoolExecutor(1) as other:
        for count, index in enumerate(order):
            assert ad.FakeTensor(1).device.index == max(order[count:])
            close = generators[index].close
            other.submit(close).result() if elsewhere else close()
        assert other.submit(ad.FakeTensor, 1).result().device.type == "cpu"
    assert ad.FakeTensor(1).device.type == "cpu" and repr(ad.ones(1) + 1) == "Tensor([2.])"


def test_ops_return_before_they_have_run(stream):
    gate = hold_back(stream)
    with ad.placement(stream):
        y = ad.ones(3) + 1
    done = stream.record_event()
    if stream.device.type == "cpu":
        assert not stream.query_idle() and not done.query()
    gate.set()
    ad.synchronize(stream)
    assert stream.query_idle() and done.query() and y.tolist() == [2] * 3
    assert not detours


@pytest.mark.parametrize("second", ["default", "created"])
def test_reads_follow_writes_and_writes_follow_both(stream, device, second):
    other = ad.Stream.create(device) if second == "created" else ad.Stream.default_stream(device)
    x = ad.zeros(100, device=device)
    with slow(stream):
        x.add_(1)
    with ad.placement(other):
        read = x * 1
    with slow(stream):
        late_read = x * 1
    with ad.placement(other):
        x.add_(10)
    with slow(stream):
        x.mul_(2)
    with ad.placement(other):
        x[50:].fill_(7)
    assert [t[-1].item() for t in (read, late_read, x)] == [1, 1, 7] and x[0].item() == 22


def test_memory_outlives_the_work_queued_on_it(stream, device):
    x = ad.ones(1000, device=device)
    with slow(stream):
        y = (x + 1) * 2
    del x
    reused = [ad.full(1000, 9.0, device=device) for _ in range(4)]
    assert y.tolist() == [4] * 1000 and reused[0][0].item() == 9


def test_imported_memory_is_held_until_the_work_has_run():
    stream, array = ad.Stream.create("cpu"), np.ones(10, np.float32)
    owner, gate = weakref.ref(array), hold_back(stream)
    with ad.placement(stream):
        y = ops.mul(array, 3)
    del array
    assert owner() is not None
    gate.set()
    stream.synchronize()
    assert owner() is None and y.tolist() == [3] * 10


def test_one_buffer_imported_twice_is_ordered_by_address(stream, device):
    base = ad.zeros(8, device=device)
    capsule = base.__dlpack__ if device == "cpu" else lambda: base.__dlpack__(stream=1)
    first, second = ad.from_dlpack(capsule()), ad.from_dlpack(capsule())
    with slow(stream):
        first[2:].add_(1)
    assert (second * 1).tolist()[-1] == 1
    with slow(stream):
        seen = first * 1
    second.zero_()
    with slow(stream):
        ad.from_dlpack(capsule()).add_(5)
    assert (seen[-1].item(), base[-1].item()) == (1, 5)


@pytest.mark.parametrize("export", [numpy_import, torch.from_dlpack, ad.Tensor.numpy])
def test_a_cpu_export_waits_for_writers_and_readers(export):
    stream, x = ad.Stream.create("cpu"), ad.zeros(4)
    with slow(stream):
        x.add_(1)
    assert export(x).tolist() == [1] * 4
    with slow(stream):
        y = x * 2
    export(x)[:] = 0
    assert y.tolist() == [2] * 4


def test_eight_threads_sharing_tensors_give_the_serial_results(device):
    steps = 40 if device == "cpu" else 8

    def run(pool, placed):
        weights = ad.arange(4096, device=device) % 7
        total = ad.zeros(4096, dtype=ad.int64, device=device)
        mailboxes = [ad.full(4096, n, device=device) for n in range(8)]
        lock = threading.Lock()

        def work(n, received):
            with placed():
                x = received
                for step in range(steps):
                    x = (x * 3 + weights + step) % 1009
                    with lock:  # Sums commute, so any order gives one result.
                        total.add_(x)
                return x + n

        for _ in range(2):
            mailboxes = list(pool(work, range(8), mailboxes[1:] + mailboxes[:1]))
        return [x.tolist() for x in (total, *mailboxes)]

    with ThreadPoolExecutor(8) as threads:
        together = run(threads.map, lambda: ad.placement(ad.Stream.create(device)))
    assert together == run(map, contextlib.nullcontext)
    x = np.full(4096, 2)
    for extra in (1, 0):
        for step in range(steps):
            x = (x * 3 + np.arange(4096) % 7 + step) % 1009
        x += extra
    assert together[1] == x.tolist()


def test_random_work_over_several_streams_matches_numpy(device):
    for seed in range(10):
        pick = random.Random(seed)
        streams = [ad.Stream.default_stream(device), *[ad.Stream.create(device) for _ in range(3)]]
        theirs = [np.full(30_000 if device == "cpu" else 64, n) for n in range(4)]
        ours = [ad.tensor(x, device=device) for x in theirs]
        for _ in range(40):
            i, j, k, kind = *[pick.randrange(4) for _ in range(3)], pick.random()
            with ad.placement(pick.choice(streams)):
                if kind < 0.5:
                    ours[i], theirs[i] = ours[j] + ours[k], theirs[j] + theirs[k]
                elif kind < 0.95:
                    ours[i].add_(ours[j])
                    theirs[i] += theirs[j]
            if kind >= 0.95:
                streams.pop(1)
                streams.append(ad.Stream.create(device))
        assert [x.tolist() for x in ours] == [x.tolist() for x in theirs]


@pytest.mark.parametrize("wait", ["read", "stream", "all", "downstream"])
def test_a_deferred_error_names_the_op_once_and_leaves_the_stream_usable(stream, device, wait):
    cache, row = ad.zeros(2, 2, device=device), ad.ones(1, 2, device=device)
    with ad.placement(stream):
        cache.index_copy_(0, ad.tensor([9]), row)
    with pytest.raises(IndexError, match="index_copy_: indices holds 9"):
        if wait == "downstream":
            with ad.placement(ad.Stream.create(device)):
                (cache + 1).tolist()
        {"read": cache.tolist, "stream": stream.synchronize, "all": ad.synchronize}[wait]()
    with ad.placement(stream):
        assert (cache + 1).tolist() == [[1, 1], [1, 1]]


def test_an_error_is_not_taken_by_an_unrelated_stream(stream, device):
    table = ad.ones(2, 2, device=device)
    with ad.placement(stream):
        bad = ops.embedding(ad.tensor([4]), table)
    with ad.placement(ad.Stream.create(device)):
        assert ops.embedding(ad.tensor([1]), table).tolist() == [[1, 1]]
    stream.release()
    with pytest.raises(IndexError, match="embedding: ids holds 4"):
        bad.tolist()


@pytest.mark.parametrize("second", ["default", "created"])
@pytest.mark.parametrize("shared", ["an input", "a recording"])
def test_an_error_stays_with_its_stream_if_another_only_reuses_memory(
    stream, device, second, shared
):
    other = ad.Stream.create(device) if second == "created" else ad.Stream.default_stream(device)
    table, good, bad = (ad.tensor(x, device=device) for x in ([[1.0]], [0], [4]))
    look_up = ad.capture(lambda ids: ops.embedding(ids, table) + 1)
    look_up(good), ad.synchronize()
    with ad.placement(stream):
        spoilt = look_up(bad)
    with ad.placement(other):
        sound = bad.zero_() if shared == "an input" else look_up(good)
        assert sound.item() == (0 if shared == "an input" else 2)
    with pytest.raises(IndexError, match="embedding: ids holds 4"):
        spoilt.tolist()


def test_a_stream_that_closes_as_an_op_enters_still_runs_it():
    stream, done = ad.Stream.create("cpu"), threading.Event()
    before, queue = set(threading.enumerate()), stream._queue
    hold_back(stream).set()
    (worker,) = set(threading.enumerate()) - before
    with queue.turn(), queue:
        del stream
        worker.join(10)
        queue.launch(done.set)
    assert done.wait(10)


def test_an_interrupted_wait_leaves_the_stream_usable():
    stream = ad.Stream.create("cpu")
    gate = hold_back(stream)
    with ad.placement(stream):
        y = ad.ones(2) + 1
    interrupt = (threading.get_ident(), signal.SIGUSR1)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.pthread_kill, interrupt).start()
            y.tolist()
    finally:
        signal.signal(signal.SIGUSR1, before)
        gate.set()
    with ThreadPoolExecutor(1) as other:
        assert other.submit(y.tolist).result(10) == [2, 2]


@pytest.mark.parametrize("traced", [False, True])
def test_a_copy_of_another_librarys_tensor_has_the_values_of_the_call(traced):
    theirs, stream = torch.ones(3), ad.Stream.create("cpu")
    threading.Timer(0.03, hold_back(stream).set).start()
    with ad.tracing() if traced else ad.placement(stream):
        ours = ad.tensor(theirs)
        theirs.zero_()
    assert ours.tolist() == [1] * 3


@pytest.mark.sim
def test_a_released_stream_is_done_with_its_handle():
    ad.synchronize(), gc.collect(), ad.synchronize()
    streams = simulator.live_streams()
    ad.Stream.create("cuda").release()
    assert simulator.live_streams() == streams


def test_the_last_release_finishes_the_work_and_later_use_raises(stream, device):
    assert stream.retain() is stream and not stream.is_default
    stream.release()
    with slow(stream):
        y = stream.allocate((2, 3), ad.int32).fill_(4)
    done = stream.record_event()
    stream.release()
    assert done.query() and (y + 1).tolist() == [[5] * 3] * 2
    uses = [stream.synchronize, stream.query_idle, stream.retain, stream.release]
    uses += [lambda: stream.allocate(1), lambda: stream.native_handle, lambda: done.wait(stream)]
    for use in [*uses, ad.placement(stream).__enter__]:
        with pytest.raises(RuntimeError, match="has been released"):
            use()
    default = ad.Stream.default_stream(device)
    default.release(), default.release()
    assert default.is_default and default is ad.Stream.default_stream(device)
    assert default.allocate(2).device is default.device


def test_a_release_inside_its_own_placement_stops_later_ops(stream):
    with ad.placement(stream):
        x = ad.ones(1)
        stream.release()
        with pytest.raises(RuntimeError, match="has been released"):
            x + 1


def test_a_dropped_stream_finishes_and_goes_away(device):
    def use():
        with slow(ad.Stream.create(device)):
            return ad.ones(2) * 3

    before = set(threading.enumerate())
    assert use().tolist() == [3, 3]
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


def test_events_order_what_the_runtime_cannot_see_and_take_times():
    first, second, log = ad.Stream.create("cpu"), ad.Stream.create("cpu"), []
    start, end = ad.Event(enable_timing=True), ad.Event(enable_timing=True)
    start.record(first)
    start.synchronize()
    with slow(first), first._queue.turn(), first._queue:
        first._queue.launch(log.append, 1)
    end.record(first)
    second.wait_stream(first)
    with second._queue.turn(), second._queue:
        second._queue.launch(log.append, 2)
    second.synchronize()
    assert log == [1, 2] and start.elapsed_time(end) >= 25


def test_events_on_a_device(stream, device):
    start, end, never = ad.Event(True), ad.Event(True), ad.Event()
    with ad.placement(stream):
        start.record()
        ad.ones(10) + 1
        end.record()
    ad.Stream.default_stream(device).wait_event(end)
    ad.Stream.default_stream("cpu").wait_event(end)
    stream.wait_event(never), never.synchronize()
    assert end.query() and never.query() and start.elapsed_time(end) >= 0
    with pytest.raises(ValueError, match="end must be recorded, with enable_timing=True"):
        start.elapsed_time(stream.record_event())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ad.Stream(), "use Stream.create"),
        (lambda: ad.Stream.create("tpu"), "Stream.create: device must be .* got 'tpu'"),
        (lambda: ad.placement(3).__enter__(), "placement: device must be .* got 3"),
        (lambda: ad.synchronize("cpu"), "synchronize: stream must be a Stream; got 'cpu'"),
        (lambda: ad.Stream.from_external(5), "must be a PyTorch or CuPy stream; got 5"),
        (lambda: ad.Stream.create().allocate(-1), "Stream.allocate: shape .* negative"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_caller_far_ahead_of_a_cpu_stream_waits(monkeypatch):
    monkeypatch.setattr(cpu_queue, "MAX_QUEUED_BYTES", 3 << 20)
    stream, x = ad.Stream.create("cpu"), ad.ones(1 << 18)
    before, most = ad.memory_stats()["allocated_bytes"], 0
    threading.Timer(0.05, hold_back(stream).set).start()
    with ad.placement(stream):
        for _ in range(30):
            x + 1
            most = max(most, ad.memory_stats()["allocated_bytes"] - before)
    assert 0 < most <= 4 << 20


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_queued_work_survives_a_fork_and_the_exit():
    script = """
import os, adapter as ad
stream = ad.Stream.create("cpu")
with ad.placement(stream):
    x = ad.ones(1 << 20) + 1
    if os.fork() == 0:
        os._exit(int((x * 2)[0].item()))
    print(os.waitstatus_to_exitcode(os.wait()[1]))
    for _ in range(100):
        x = x.softmax()
    ad.ops.embedding(ad.tensor([5]), ad.ones(2, 2))
"""
    done = run_python("-c", script)
    assert done.stdout == "4\n" and "never read: embedding: ids holds 5" in done.stderr


@pytest.mark.sim
def test_gpu_streams_never_block_the_host_and_leak_nothing():
    def live_after_use():
        first, second = ad.Stream.create("cuda"), ad.Stream.create("cuda")
        waits = simulator.host_waits()
        with ad.placement(first):
            x = ad.ones(10)
        with ad.placement(second):
            y = x + 1
        x.add_(y)
        del first, second, y
        x.add_(1)
        assert simulator.host_waits() == waits and x.tolist() == [4] * 10
        del x
        ad.synchronize(), gc.collect(), ad.synchronize()
        return simulator.live_allocations(), simulator.live_handles(), simulator.live_streams()

    assert live_after_use() == live_after_use()


@pytest.mark.sim
def test_an_external_stream_is_used_and_not_destroyed():
    from tests.simulator import arrays

    theirs = arrays.Stream()
    ours = ad.Stream.from_external(theirs)
    assert ours.__cuda_stream__() == theirs.__cuda_stream__() and ours.device is ad.Device("cuda")
    assert ad.Stream.from_external(theirs) is ours
    streams = simulator.live_streams()
    with ad.placement(ours):
        y = ad.ones(4) * 2
    ours.release()
    assert y.tolist() == [2] * 4 and simulator.live_streams() == streams
    theirs.synchronize()
    null = type("Null", (), {"cuda_stream": 0, "device_index": 1})
    assert ad.Stream.from_external(null) is ad.Stream.default_stream("cuda:1")
    assert not hasattr(ad.Stream.create("cpu"), "__cuda_stream__")


@pytest.mark.sim
def test_streams_on_two_gpus():
    first, second = ad.Stream.create("cuda:0"), ad.Stream.create("cuda:1")
    waits = simulator.host_waits()
    with ad.placement(first):
        x = ad.arange(100) + 1
        with ad.placement(second):
            y = x.to("cuda:1") + ad.ones(100, dtype=ad.int64)
            x.zero_()
            x.copy_(y * 2)
    assert simulator.host_waits() == waits
    assert x.tolist() == list(range(4, 204, 2))
