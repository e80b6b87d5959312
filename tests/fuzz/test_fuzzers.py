"""The fuzzers find nothing, and would find a planted fault."""

import ctypes
import random
import signal

import pytest

import adapter as ad
from adapter._core import host_memory
from adapter.ops._dispatch import Op
from adapter.ops._planning import make_recipe, plan_of
from tests.fuzz import calls, parsers, seeds, sweep
from tests.fuzz.child import fuzz
from tests.fuzz.operands import Array
from tests.fuzz.verdicts import Fault
from tests.support import run_python

# The simulator takes much longer to compile a kernel.
SAMPLED = {"cpu": (14, 8), "cuda:0": (3, 3)}
WIDE = {"cpu": 200, "cuda:0": 20}
SHARES = 32
not_on_a_real_gpu = pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.cpu), pytest.param("cuda:0", marks=pytest.mark.sim)],
)


@not_on_a_real_gpu
def test_a_sample_of_the_calls(device):
    functions, cases = SAMPLED[device]
    counts = fuzz("calls", device, random.Random(0).sample(seeds.NAMES, functions), range(cases))
    assert counts["accepted"] and counts["refused"]


@pytest.mark.full
@not_on_a_real_gpu
@pytest.mark.parametrize("share", range(SHARES))
def test_every_function(device, share):
    counts = fuzz("calls", device, seeds.NAMES[share::SHARES], range(WIDE[device]))
    assert min(counts["accepted"], counts["refused"]) > counts.total() / 5


@pytest.mark.full
@pytest.mark.parametrize("share", range(SHARES))
def test_every_parameter(share):
    counts = fuzz("sweep", "cpu", sweep.NAMES[share::SHARES], range(10_000))
    assert counts["accepted"] and counts["refused"]


@pytest.mark.full
def test_every_tensor_in_every_kind_of_dtype():
    counts = fuzz("mixed_dtypes", "cpu", sweep.NAMES, range(10_000))
    assert min(counts["accepted"], counts["refused"]) > counts.total() / 10


@pytest.mark.parametrize("cases", [20, pytest.param(5000, marks=pytest.mark.full)])
def test_the_parsers(cases):
    counts = fuzz("parsers", "cpu", parsers.NAMES, range(cases))
    assert counts["accepted"] > cases / 2 and counts["refused"] > cases


@pytest.mark.parametrize(("at_end", "place"), [(True, 12), (False, -1)])
def test_a_read_beside_a_block_ends_the_process(at_end, place):
    code = (
        "import ctypes; from tests.fuzz.guards import Guards; guards = Guards(); "
        f"guards.at_end = {at_end}; block = guards.storage(12); "
        f"ctypes.string_at(block.data_ptr() + {place}, 1)"
    )
    assert run_python("-c", code, check=False).returncode == -signal.SIGSEGV


def _overruns(x):
    result = ad.zeros(3)
    ctypes.memset(result.data_ptr() + 12, 0, 1)
    return result


def _writes_and_refuses(x):
    x.zero_()
    return x.reshape(5)


@pytest.mark.parametrize(
    ("kind", "function"),
    [
        ("bad access", _overruns),
        ("stray write", lambda x: x.zero_()),
        ("refused, but wrote", _writes_and_refuses),
        ("a repeat differs", lambda x: ad.empty(3)),
        ("a view differs from its copy", lambda x: ad.tensor(x.stride())),
        ("undocumented error", lambda x: 1 / 0),
        ("accidental error", lambda x: len(None)),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, kind, function):
    name = f"planted {kind}"
    monkeypatch.setitem(seeds.COMPOUND, name, function)
    monkeypatch.setattr(host_memory, "allocator", host_memory.allocator)  # To be put back.
    monkeypatch.setattr(
        Op, "_plan_for", lambda op, key: plan_of(make_recipe(op, key))
    )  # None stay.
    calls.GUARDS.serve_the_library()
    with pytest.raises(Fault) as caught:
        calls.check(name, {"x": Array((2, 3), layout="stepped")}, "cpu", 0)
    assert caught.value.kind == kind
