"""No public op goes without a test of its values, and the docs' counts are the real ones."""

import pytest

import adapter as ad
from tests.conformance import database, tally
from tests.conformance.differences import differences_for
from tests.conformance.entries import ENTRIES, calls_for
from tests.conformance.other_ops import VALUE_TESTS
from tests.conformance.running import in_place_form
from tests.support import ROOT, run_python

counted_release = pytest.mark.skipif(
    not database.IS_COUNTED_RELEASE, reason="the counts are for another release of PyTorch"
)
# Enough to reach every rank of every entry.
FIRST_SAMPLES = 30


def ops_reached_by(entry):
    by_dtype = (database.samples(entry, dtype, FIRST_SAMPLES) for dtype in database.DTYPES)
    samples = [sample for sample in next(filter(None, by_dtype)) if not differences_for(sample)]
    names = {call.op for sample in samples for call in calls_for(sample)}
    return names | set(map(in_place_form, names))


@counted_release
def test_every_op_has_opinfo_samples_or_names_its_value_test():
    reached = set().union(*map(ops_reached_by, ENTRIES))
    assert sorted(set(ad.ops.__all__) - reached) == sorted(VALUE_TESTS)


def test_the_named_value_tests_exist():
    for test in set(VALUE_TESTS.values()):
        path, name = test.split("::")
        assert f"\ndef {name}(" in (ROOT / path).read_text(), test


@pytest.mark.full
def test_each_named_test_fails_when_its_op_gives_wrong_values():
    plugins = ["-p", "no:cacheprovider", "-p", "tests.conformance.spoiling"]
    output = run_python("-m", "pytest", "-q", *plugins, *sorted(set(VALUE_TESTS.values()))).stdout
    assert "\nunnoticed: []\n" in output


@pytest.mark.full
@counted_release
def test_enough_samples_run_and_the_docs_count_them():
    counts = tally.count()
    for dtype in database.DTYPES:
        assert counts.run[dtype] >= 0.97 * counts.total[dtype], dtype
    assert [difference.reason for difference, n in counts.skipped.items() if n == 0] == []
    page = (ROOT / "docs/ops/conformance.md").read_text()
    assert tally.samples_table(counts) in page and tally.differences_table(counts) in page
