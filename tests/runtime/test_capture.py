"""A captured function does what the plain one does."""

import collections
import gc
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import adapter as ad
from adapter import ops
from adapter._backends.cuda import graph
from tests import simulator
from tests.support import LAYOUTS, assert_close, put, randn, run_python


def counted(function):
    calls = []

    def counting(*args, **kwargs):
        calls.append(None)
        return function(*args, **kwargs)

    return ad.capture(counting), calls


def test_it_records_once_for_each_signature_and_results_are_new_each_call(device):
    weight = randn(5, 8)
    ours = put(weight, device)
    captured, calls = counted(lambda x, scale: (x.linear(ours) * scale).softmax())
    cases = [(randn(rows, 8, seed=n), s) for n in range(3) for rows, s in [(2, 1), (3, 1), (3, 2)]]
    results = [captured(put(x, device), scale) for x, scale in cases]
    assert len(calls) == 3
    for (x, scale), result in zip(cases, results, strict=True):
        expected = (x.double() @ weight.double().T * scale).softmax(-1)
        assert_close(result, expected, torch.float32)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_may_have_any_layout(device, layout):
    captured = ad.capture(lambda x: x[1:].contiguous(force_copy=True))
    for seed in range(3):
        x = randn(3, 5, seed=seed)
        assert captured(put(x, device, layout)).tolist() == x[1:].tolist()


def test_effects_happen_once_a_call(device):
    total = ad.zeros(2, device=device)

    @ad.capture
    def step(x):
        scratch = ad.zeros(2, device=device).add_(x)
        total.add_(scratch)
        return x.mul_(2)

    for count in range(1, 4):
        x = ad.ones(2, device=device)
        assert step(x) is x
        assert (total.tolist(), x.tolist()) == ([count] * 2, [2, 2])


def test_equal_numbers_of_other_types_and_signs_are_other_signatures():
    captured, x = ad.capture(lambda x, n: x * n), ad.ones(1, dtype=ad.int64)
    assert [captured(x, n).dtype for n in (1, 1.0, 1)] == [ad.int64, ad.float32, ad.int64]
    assert [str(captured(x, n).item()) for n in (0.0, -0.0)] == ["0.0", "-0.0"]


def test_arguments_and_results_may_be_nested_and_foreign():
    Pair = collections.namedtuple("Pair", "low high")
    kept = ad.ones(1)

    def function(pair, *, extra):
        total = pair.low + pair.high + extra["by"][0]
        return {"total": total, "views": [total[1:], pair.low[:1], kept], "note": ("text", None)}

    captured, calls = counted(function)
    for n in range(3):
        low = np.full(2, n, np.float32)
        result = captured(Pair(low, torch.ones(2)), extra={"by": [ad.ones(2)]})
        tail, head, same = result["views"]
        assert result["total"].tolist() == [n + 2] * 2 and result["note"] == ("text", None)
        assert tail.data_ptr() == result["total"].data_ptr() + 4
        assert (head.data_ptr(), same.data_ptr()) == (low.ctypes.data, kept.data_ptr())
    assert len(calls) == 1


def test_an_argument_is_not_confused_with_the_same_tensor_in_the_closure(device):
    kept = ad.ones(2, device=device)
    captured = ad.capture(lambda x: x * 10 + kept)
    assert captured(kept).tolist() == [11, 11]
    assert captured(kept * 2).tolist() == [21, 21]


def test_arguments_that_come_to_overlap_are_recorded_again(device):
    state = ad.arange(8.0, device=device)

    def function(x, y):
        x.add_(y)
        state.mul_(2)
        return y + 0

    def calls(run):
        state.copy_(ad.arange(8.0))
        a, b = ad.arange(8.0, device=device), ad.ones(8, device=device)
        pairs = [(a[1:7], b[:6]), (a[1:7], a[:6]), (a[1:7], state[:6]), (state[1:7], b[:6])]
        return [(run(x, y).tolist(), x.tolist()) for x, y in pairs * 2]

    assert calls(ad.capture(function)) == calls(function)


def test_it_composes_with_tracing_itself_and_explain(device):
    inner = ad.capture(lambda x: x + 1)
    with ad.tracing():
        offset = ad.ones(2, device=device) * 5

    @ad.capture
    def outer(x):
        with ad.tracing():
            return inner(x) * 2 + offset

    for n in range(3):
        with ad.tracing():
            x = ad.ones(2, device=device) * n
        explanation = ad.explain(outer, x)
        assert explanation.steps[-1].op == "add+mul+add"
        assert explanation.result.tolist() == [2 * n + 7] * 2


def test_a_replayed_write_comes_after_traced_reads(device):
    state = ad.zeros(1, device=device)
    step = ad.capture(lambda: state.add_(1))
    step()
    with ad.tracing():
        seen = state * 1
    step()
    assert (seen.item(), state.item()) == (1, 2)


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("item", lambda x: (x + 1).item()),
        ("item", lambda x: x if x > 0 else -x),
        ("tolist", lambda x: x.tolist()),
        ("synchronize", lambda x: ad.synchronize()),
        ("eval", lambda x: ad.eval(x)),
        ("__dlpack__", lambda x: x.__dlpack__()),
        ("Event.record", lambda x: ad.Event().record()),
    ],
)
def test_what_cannot_be_captured_is_named(device, op, function):
    x = ad.ones(1, device=device)
    with pytest.raises(RuntimeError, match=f"{op}: cannot be captured"):
        ad.capture(function)(x)
    assert (x + 1).item() == 2


@pytest.mark.parametrize("returned", [lambda x: None, lambda x: x, lambda x: x[:]])
def test_state_kept_in_python_is_refused(returned):
    state = {"total": ad.zeros(1)}

    def function(x):
        state["total"] = state["total"] + x
        return returned(state["total"])

    with pytest.raises(RuntimeError, match="add: cannot be captured, since the function keeps"):
        ad.capture(function)(ad.ones(1))


@pytest.mark.parametrize(
    "keep",
    [
        lambda x, kept: kept.append(x),
        lambda x, kept: kept.append(x[:1]),
        lambda x, kept: types.SimpleNamespace(x=x),
        lambda x, kept: (x + n for n in range(2)),
    ],
)
def test_an_argument_kept_in_python_is_refused(keep):
    kept = []
    with pytest.raises(RuntimeError, match="the function keeps one of its arguments"):
        ad.capture(lambda x: keep(x, kept))(ad.ones(2))


@pytest.mark.parametrize("operand", [lambda x: x, lambda x: x + 1])
def test_work_given_to_another_thread_is_refused(operand):
    unrelated = ad.ones(1)
    with ThreadPoolExecutor(1) as other:

        def function(x):
            assert other.submit(lambda: (unrelated + 1).item()).result() == 2
            return other.submit(ops.mul, operand(x), 2).result()

        with pytest.raises(RuntimeError, match="mul: cannot be captured, since it runs in another"):
            ad.capture(function)(ad.ones(1))


def test_a_method_is_recorded_for_each_object_and_goes_with_it():
    class Model:
        def __init__(self, scale):
            self.weight = ad.full(2, scale)

        @ad.capture
        def forward(self, x):
            return x * self.weight

    models = [Model(2.0), Model(3.0)]
    assert [model.forward(ad.ones(2))[0].item() for model in models * 2] == [2, 3, 2, 3]
    weight = weakref.ref(models.pop().weight.storage())
    assert weight() is None
    assert Model(4.0).forward(ad.ones(2)).tolist() == [4, 4]


def test_another_thread_count_is_another_recording():
    (captured, calls), before = counted(lambda x: x + 1), ad.get_num_threads()
    try:
        for count in (2, 1, 1):
            ad.set_num_threads(count)
            assert captured(ad.ones(1)).item() == 2
    finally:
        ad.set_num_threads(before)
    assert len(calls) == 2


def test_a_child_can_call_what_another_thread_was_replaying_at_the_fork():
    script = """
import os, signal, threading
import adapter as ad
from adapter._core.queue import HOST

double, x = ad.capture(lambda x: x * 2), ad.ones(1)
double(x)
inside, forked = threading.Event(), threading.Event()
HOST.launch = lambda *_: (inside.set(), forked.wait())
threading.Thread(target=double, args=[x]).start()
inside.wait()
del HOST.launch
if not os.fork():
    signal.alarm(20)
    os._exit(int(double(x).item()))
forked.set()
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run_python("-c", script).stdout.strip() == "2"


def test_bad_arguments():
    with pytest.raises(TypeError, match="capture: function must be callable; got 3"):
        ad.capture(3)
    with pytest.raises(TypeError, match=r"capture: an argument must be .* got \{1\}"):
        ad.capture(len)({1})


def test_a_replay_checks_indices_and_writes_nothing(device):
    cache, row = ad.zeros(2, 2, device=device), ad.ones(1, 2, device=device)
    write = ad.capture(lambda at: cache.index_copy_(0, at, row))
    write(ad.tensor([0], device=device)).tolist()  # Only the replay is then left to suspect.
    with pytest.raises(IndexError, match="index_copy_: indices holds 5"):
        write(ad.tensor([5], device=device)).tolist()
    assert cache.tolist() == [[1, 1], [0, 0]]
    assert write(ad.tensor([1], device=device)).tolist() == [[1, 1], [1, 1]]


def test_fake_weights_are_not_recorded():
    weight = ad.Tensor.fake(ad.FakeTensor(2))
    captured = ad.capture(lambda x: x * weight)
    assert captured(ad.ones(2)).is_fake
    ad.load_state_dict({"weight": weight}, {"weight": ad.full(2, 3.0)})
    assert captured(ad.ones(2)).tolist() == [3, 3]


def test_threads_on_their_own_streams_share_one_recording(device):
    captured = ad.capture(lambda x: (x * 2 + 1) * x)

    def work(n):
        with ad.placement(ad.Stream.create(device)):
            return [captured(ad.full(500, float(n + i)))[-1].item() for i in range(5)]

    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(work, range(8)))
    assert results == [[(2 * (n + i) + 1) * (n + i) for i in range(5)] for n in range(8)]


def test_a_recordings_memory_outlives_its_replay_on_another_stream(device):
    captured, x = ad.capture(lambda x: (x + 1) * x), ad.full(500, 2.0, device=device)
    first, second = ad.Stream.create(device), ad.Stream.create(device)
    for stream in (first, first, second):
        with ad.placement(stream):
            result = captured(x)
    del captured
    with ad.placement(first):
        assert ad.zeros(500)[0].item() == 0
    assert result.tolist() == [6] * 500


def test_intermediates_share_memory_and_go_with_the_function():
    def deep(x):
        for _ in range(50):
            x = x + 1
        return x

    x, captured = ad.zeros(1 << 18), ad.capture(deep)
    gc.collect()
    before = ad.memory_stats()["allocated_bytes"]
    assert [captured(x)[0].item() for _ in range(2)] == [50, 50]
    assert ad.memory_stats()["allocated_bytes"] - before == 2 * x.nbytes
    del captured
    assert ad.memory_stats()["allocated_bytes"] == before


@pytest.mark.sim
def test_a_replay_is_one_graph_launch_that_never_blocks_and_leaks_nothing():
    def live_after_use():
        weight = ad.ones(8, 8, device="cuda")
        captured = ad.capture(lambda x, weight=weight: ops.linear(x + 1, weight).softmax())
        inputs = [ad.ones(2, 8, device="cuda") for _ in range(6)]
        captured(inputs[0]), captured(inputs[1])
        counts = simulator.kernel_launches(), simulator.graph_launches(), simulator.host_waits()
        results = [captured(x) for x in inputs[2:]]
        after = simulator.kernel_launches(), simulator.graph_launches(), simulator.host_waits()
        assert after == (counts[0], counts[1] + 4, counts[2])
        assert results[-1].tolist() == [[0.125] * 8] * 2
        del captured, inputs, results, weight
        ad.synchronize()
        return simulator.live_allocations(), simulator.live_handles(), simulator.live_streams()

    gc.collect()  # Earlier tests' streams would go in between.
    assert live_after_use() == live_after_use()


@pytest.mark.gpu
def test_large_tensors_are_used_where_they_lie(monkeypatch):
    monkeypatch.setattr(graph, "MAX_STAGED_BYTES", 0)
    monkeypatch.setattr(graph, "MAX_GRAPHS", 2)
    captured = ad.capture(lambda x: x * 2)
    inputs = [ad.full(4, float(n), device="cuda") for n in range(6)]
    assert [y[0].item() for y in [captured(x) for x in inputs]] == [0, 2, 4, 6, 8, 10]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("message", "function"),
    [
        ("to: cannot be captured, since it copies from cuda:0 to cpu", lambda x: x.to("cpu")),
        ("cannot be captured, since it runs on cpu", lambda x: (x + 1, ad.ones(1))),
    ],
)
def test_a_capture_stays_on_one_device(message, function):
    with pytest.raises(RuntimeError, match=message):
        ad.capture(function)(ad.ones(1, device="cuda"))


def test_a_copying_import_is_captured():
    array = np.zeros(2, np.float32)
    captured = ad.capture(lambda: ad.from_dlpack(array, copy=True))
    first = captured()
    array[:] = 3
    assert (first.tolist(), captured().tolist()) == ([0, 0], [3, 3])
