"""`interop.ops` on a caller's streams and in its graphs.

The simulator runs queued work as late as it may, so a missing wait or an early free is a fault.
"""

import gc
import importlib.util
from concurrent import futures

import numpy as np
import pytest

import adapter as ad
from adapter._backends import backend_for
from adapter._backends.cuda import graph
from adapter.ops import _tables
from adapter.ops._dispatch import forget_plans
from interop import ops
from interop._frameworks import framework_of
from tests import simulator
from tests.interop.gpu_callers import CuPy, caller_named, simulated_cupy

pytestmark = pytest.mark.gpu
RANDOM = np.random.default_rng(0)
X, OTHER = RANDOM.standard_normal((2, 4, 32), np.float32)
WEIGHT = RANDOM.integers(-127, 128, (32, 32)).astype(np.float32)
IDS = np.array([3, 0])


@pytest.fixture(params=["CuPy", "PyTorch"])
def caller(request, monkeypatch):
    is_simulated = request.config.getoption("device") == "sim"
    if not (is_simulated or request.param == "PyTorch" or importlib.util.find_spec("cupy")):
        pytest.skip("CuPy is not installed")
    ad.synchronize()  # Reclaiming an earlier test's memory could hide a missing wait.
    with caller_named(request.param, is_simulated, monkeypatch) as found:
        yield found
    ad.synchronize()


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5 * np.abs(expected).max())


def quantized():
    codes = ad.from_numpy(WEIGHT.astype(np.int8)).to("cuda")
    return ad.QTensor(codes, "int8", WEIGHT.shape, ad.ones(32, device="cuda"))


def block(x, weight, codes):
    """Our kernels, cuBLASLt, temporaries, a table, a QTensor, a view and a call with no plan."""
    y = ops.linear(ops.rms_norm(x, 32, eps=1e-6), weight)
    y = ops.rotary_embedding(ops.reshape(y, 1, 1, 4, 32), mode="half")
    y = ops.einsum("abij,jk,kl->il", y, weight, weight)
    return ops.cat([y, ops.qlinear_woq(x, codes)])


def block_by_formula(x):
    x, weight = x.astype(np.float64), WEIGHT.astype(np.float64)
    y = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) @ weight.T
    y = (y[:, :16] + 1j * y[:, 16:]) * np.exp(1j * np.outer(range(4), 1e4 ** -(np.r_[:16] / 16)))
    return np.hstack([y.real, y.imag]) @ weight @ weight, x @ weight.T


def check_block(result, x):
    for actual, expected in zip(np.split(result, 2), block_by_formula(x), strict=True):
        close(actual, expected)


def test_ops_run_on_a_busy_side_stream_with_the_callers_memory(caller):
    weight, codes = caller.put(WEIGHT), quantized()
    caller.get(block(caller.put(X), weight, codes))
    reserve = backend_for(ad.Device("cuda")).reserve
    reserve.peak = before = reserve.bytes
    with caller.side_stream():
        x = caller.put(OTHER)
        caller.keep_busy()
        result = block(ops.add_(x, 1.0), weight, codes)
        assert type(result) is caller.array_type
        check_block(caller.get(result), OTHER + 1)
    assert reserve.peak == before


@pytest.mark.sim
def test_a_repeat_call_never_waits_on_the_host(caller):
    with caller.side_stream():
        arguments = caller.put(X), caller.put(WEIGHT), quantized()
        block(*arguments)
        waits, handles = simulator.host_waits(), simulator.live_handles()
        block(*arguments)
        assert (simulator.host_waits(), simulator.live_handles()) == (waits, handles)
        caller.get(arguments[0])


@pytest.mark.parametrize("is_warm", [True, False])
def test_ops_are_captured_in_the_callers_graph(caller, is_warm):
    x, weight, codes = caller.put(X), caller.put(WEIGHT), quantized()
    caller.get(block(x, weight, codes))
    if not is_warm:
        forget_plans()
    result, replay = caller.capture(lambda: block(x, weight, codes))
    # The graph outlives the plans, and with them the table of angles.
    forget_plans(), _tables._table.cache_clear(), gc.collect(), ad.synchronize()
    ad.zeros(16, device="cuda").synchronize()
    for values in (OTHER, X):
        caller.overwrite(x, values)
        replay()
        check_block(caller.get(result), values)


def test_an_op_that_reads_on_the_host_is_refused_without_breaking_the_capture(caller):
    x = caller.put(np.float32([0, 2, 0, 1]))
    assert caller.get(ops.nonzero(x)).tolist() == [[1], [3]]
    ops.add(x, 1.0)

    def captured():
        with pytest.raises(RuntimeError, match="nonzero: cannot be captured"):
            ops.nonzero(x)
        return ops.add(x, 1.0)

    result, replay = caller.capture(captured)
    replay()
    assert caller.get(result).tolist() == [1, 3, 1, 2]


@pytest.mark.parametrize("autotune", [False, True])
def test_cutensor_never_compiles_inside_a_capture(caller, autotune):
    if not ad.cutensor.is_available():
        pytest.skip("cuTENSOR is not installed")
    weight = caller.put(WEIGHT)

    def product():
        with ad.cutensor.preferences(jit=True), ad.preferences(autotune=autotune):
            return ops.einsum("ij,kj->ik", weight, weight, library="cutensor")

    def too_early():
        with pytest.raises(RuntimeError, match=r"einsum: cannot be captured yet.*jit=True"):
            product()
        return ops.add(weight, 1.0)

    forget_plans()
    result, replay = caller.capture(too_early)
    replay()
    close(caller.get(result), WEIGHT + 1)
    if not autotune:  # A race would compile eight kernels.
        caller.get(product())
        result, replay = caller.capture(product)
        replay()
        close(caller.get(result), WEIGHT @ WEIGHT.T)


def test_the_first_op_may_come_in_a_capture_and_a_scope(caller, monkeypatch):
    x = caller.put(X)
    monkeypatch.setattr(backend_for(ad.Device("cuda")), "_caller_faults", None)
    monkeypatch.setattr(framework_of(x), "_queues", {})
    ad.empty_cache()
    with ad.preferences(allow_tf32=True):
        result, replay = caller.capture(lambda: ops.add(x, 1.0))
    replay()
    close(caller.get(result), X + 1)


def test_a_wait_for_the_whole_gpu_spares_another_threads_capture(caller, monkeypatch):
    backend = backend_for(ad.Device("cuda"))
    caller.get(ops.add(caller.put(X), 1.0))
    end_capture, waiting = graph.cuda.cuStreamEndCapture, []

    def end_capture_late(stream):
        waiting.append(pool.submit(backend.finish_callers))
        futures.wait(waiting, timeout=0.1)
        return end_capture(stream)

    monkeypatch.setattr(graph.cuda, "cuStreamEndCapture", end_capture_late)
    x, add_one = ad.tensor(X, device="cuda"), ad.capture(lambda x: x + 1.0)
    with futures.ThreadPoolExecutor(1) as pool:
        add_one(x)
        close(np.array(add_one(x).tolist()), X + 1)
    (finished,) = waiting
    finished.result()


@pytest.mark.parametrize("asked_by", ["the next op", "synchronize"])
def test_a_bad_index_is_raised_once(caller, asked_by):
    with caller.side_stream():
        table = caller.put(X)
        result = ops.embedding(caller.put(np.array([1, 9])), table)
        if asked_by == "the next op":
            caller.get(result)
        with pytest.raises(IndexError, match="embedding: ids holds 9"):
            ops.add(table, 1.0) if asked_by == "the next op" else ad.synchronize()
        close(caller.get(ops.embedding(caller.put(IDS), table)), X[IDS])


def test_a_bad_index_in_a_replay_is_raised(caller):
    ids, table = caller.put(IDS), caller.put(X)
    ops.embedding(ids, table)
    _, replay = caller.capture(lambda: ops.embedding(ids, table))
    caller.overwrite(ids, np.array([0, 4]))
    replay()
    with pytest.raises(IndexError, match="embedding: ids holds 4"):
        ad.synchronize()


def test_our_tensors_are_ordered_with_the_callers_stream_both_ways(caller):
    ours = ad.from_numpy(OTHER).to("cuda")
    with caller.side_stream():
        x = caller.put(X)
        for step in range(2):
            caller.keep_busy()
            total = ops.add(x, ours.add_(1.0))
            if step:
                del ours
                ad.zeros(4, 32, device="cuda")
            else:
                ours.add_(1.0)
            close(caller.get(total), X + OTHER + (1, 3)[step])
        out = ad.zeros(4, 32, device="cuda")
        caller.keep_busy()
        assert ops.add(x, 1.0, out=out) is out
    close(out.to("cpu").numpy(), X + 1)


# The stand-in for PyTorch has no DLPack.
@pytest.mark.parametrize(
    "caller", ["CuPy", pytest.param("PyTorch", marks=pytest.mark.cuda)], indirect=True
)
def test_a_result_on_our_stream_reaches_the_callers_array(caller):
    ours = ad.from_numpy(X).to("cuda")
    with caller.side_stream():
        out = caller.put(OTHER)
        assert ops.add(ours, 1.0, out=out) is out
        close(caller.get(out), X + 1)


def test_copies_between_the_host_and_the_callers_stream(caller):
    with caller.side_stream():
        x, back = caller.put(X), np.empty_like(X)
        caller.keep_busy()
        ops.copy_(back, ops.add_(ops.copy_(x, OTHER), 1.0))
    close(back, OTHER + 1)


@pytest.mark.sim
def test_a_stream_may_be_destroyed_and_another_gpu_be_current(caller):
    cuda = simulated_cupy.cuda
    with cuda.Device(1), caller.side_stream() as stream:
        x = caller.put(X)
        with cuda.Device(0):
            result = ops.add(x, ad.from_numpy(OTHER).to("cuda:1"))
            assert cuda.Device().id == 0
        close(caller.get(result), X + OTHER)
        del x, result
    del stream
    gc.collect(), ad.synchronize()


@pytest.mark.sim
def test_two_libraries_streams_are_ordered(monkeypatch):
    cuda, handles = simulated_cupy.cuda, {}
    with caller_named("PyTorch", True, monkeypatch) as torch:
        cupy = CuPy(simulated_cupy)
        with cupy.side_stream() as handles["torch"]:
            x = torch.put(X)
        library = __import__("torch")
        monkeypatch.setattr(library._C, "_cuda_getCurrentRawStream", lambda _: handles["torch"].ptr)
        with cuda.Stream(non_blocking=True):
            out = cupy.put(OTHER)
            assert ops.add(x, out, out=out) is out
            close(cupy.get(out), X + OTHER)
