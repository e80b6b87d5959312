"""Our ops on the samples and error cases of the installed PyTorch's OpInfo database."""

import random

import pytest

from tests.conformance import database
from tests.conformance.database import DTYPES, seed_of
from tests.conformance.differences import differences_for
from tests.conformance.entries import ENTRIES
from tests.conformance.running import run_error_case, run_sample, run_sharing_memory
from tests.support import LAYOUTS, quick_on_cpu

# The seeded part. Each entry compiles a kernel or several.
ENTRIES_ON_CPU, ENTRIES_ON_GPU, SAMPLES_OF_EACH = 40, 10, 2
SAMPLES_SHARING_MEMORY = 24
SHUFFLED = sorted(ENTRIES, key=seed_of)


def require(entry):
    if not database.IS_COUNTED_RELEASE and entry not in database.op_infos():
        pytest.skip(f"this release of PyTorch has no OpInfo {entry}")


def to_run(samples):
    return [sample for sample in samples if not differences_for(sample)]


def strided_layout(sample):
    """The dtypes take the layouts in turn, since each pair of them compiles its own kernels."""
    strided = LAYOUTS[1:]
    return strided[(seed_of(sample.entry) + DTYPES.index(sample.dtype)) % len(strided)]


def run_all(samples, run):
    """Goes on past a failure, to tell how far it reaches."""
    failures = []
    for sample in samples:
        try:
            run(sample)
        except (Exception, pytest.fail.Exception) as error:
            failures.append((sample, error))
    if failures:
        first_of_each_dtype = {sample.dtype: (sample, error) for sample, error in failures[::-1]}
        lines = [f"{sample}\n    {error!r:.400}" for sample, error in first_of_each_dtype.values()]
        summary = "\n".join([f"{len(failures)} of {len(samples)} fail, such as", *lines])
        raise AssertionError(summary) from failures[0][1]


@pytest.mark.full
@pytest.mark.parametrize("layout", ["contiguous", "strided"])
@pytest.mark.parametrize("entry", ENTRIES)
def test_every_sample(device, entry, layout):
    require(entry)
    samples = to_run(sample for dtype in DTYPES for sample in database.samples(entry, dtype))
    assert samples
    choose = strided_layout if layout == "strided" else lambda sample: "dense"
    run_all(samples, lambda sample: run_sample(sample, device, choose(sample)))


@pytest.mark.full
@pytest.mark.parametrize("entry", ENTRIES)
def test_views_and_overlapping_destinations(device, entry):
    require(entry)
    samples = next(filter(None, (to_run(database.samples(entry, dtype)) for dtype in DTYPES)))
    samples = random.Random(entry).sample(samples, min(SAMPLES_SHARING_MEMORY, len(samples)))
    run_all(samples, lambda sample: run_sharing_memory(sample, device))


@pytest.mark.parametrize(
    "entry",
    [
        pytest.param(entry, marks=[pytest.mark.cpu] * (place >= ENTRIES_ON_GPU))
        for place, entry in enumerate(SHUFFLED[:ENTRIES_ON_CPU])
    ],
)
def test_a_seeded_part(device, entry):
    require(entry)
    draw = random.Random(entry)
    by_dtype = (to_run(database.samples(entry, d)) for d in draw.sample(DTYPES, len(DTYPES)))
    samples, layout = next(filter(None, by_dtype)), draw.choice(LAYOUTS)
    samples = draw.sample(samples, min(SAMPLES_OF_EACH, len(samples)))
    run_all(samples, lambda sample: run_sample(sample, device, layout))
    if device == "cpu":
        run_all(samples, lambda sample: run_sharing_memory(sample, device))


@quick_on_cpu
def test_every_error_case(device):
    entries = ENTRIES.keys() & database.op_infos()
    cases = to_run(case for entry in sorted(entries) for case in database.error_cases(entry))
    assert cases
    run_all(cases, lambda case: run_error_case(case, device))
