"""Ever-changing shapes keep memory bounded."""

import functools
import gc
import itertools

import pytest

import adapter as ad
from adapter.ops import _dispatch, _planning
from tests.fuzz.churn import footprint, growth, ways
from tests.support import quick_on_cpu

WAYS = ["ops", "interop", "tracing", "capture", "einsum"]
CALLS = 40


@pytest.fixture
def way(request, device, monkeypatch):
    if device != "cpu" and request.param == "interop":
        from tests.interop.gpu_callers import caller_named

        is_simulated = request.config.getoption("device") == "sim"
        with caller_named("CuPy", is_simulated, monkeypatch) as library:
            yield ways(device, library.put)[request.param]
    else:
        yield ways(device)[request.param]


@functools.cache
def bounded_caches():
    gc.unfreeze()
    kind = type(bounded_caches)
    ours = [x for x in gc.get_objects() if type(x) is kind and x.cache_parameters()["maxsize"]]
    return [x for x in ours if x.__module__.startswith(("adapter", "interop"))]


def blocks_outside_bounded_caches():
    _dispatch.forget_plans()
    for cache in bounded_caches():
        cache.cache_clear()
    ad.empty_cache()
    return footprint()[1]


@quick_on_cpu
@pytest.mark.parametrize("way", WAYS, indirect=True)
def test_only_bounded_caches_keep_anything(device, way, monkeypatch):
    monkeypatch.setattr("interop._frameworks.base.MAX_FORMS", 1)
    counts = []
    for start in range(0, 4 * CALLS, CALLS):
        for number in range(start, start + CALLS):
            way(number)
        if not start:
            bounded_caches.cache_clear()  # The calls have imported modules.
        counts.append(blocks_outside_bounded_caches())
    # A leak shows in every round, and a new kernel only in some.
    assert min(after - before for before, after in itertools.pairwise(counts)) < CALLS


def test_plans_of_all_ops_together_are_bounded(monkeypatch):
    monkeypatch.setattr(_planning, "PLANNED_BYTES_LIMIT", 100 << 10)
    _dispatch.forget_plans()
    for size in range(100):
        x = ad.empty(size, 2)
        x.t(), x.flatten(), x.unsqueeze(0)
    assert sum(len(op.plans) for op in _dispatch._OPS) <= 25


@pytest.mark.full
@pytest.mark.cpu
@pytest.mark.parametrize("way", WAYS, indirect=True)
def test_100_000_calls(device, way):
    sizes = [size for size, _ in growth(way, 100_000)]
    assert sizes[-1] - sizes[1] < 48 << 20
