"""A pytest plugin that spoils each op's values in turn, and prints those that go unnoticed."""

import functools

import pytest
from _pytest.runner import runtestprotocol

import adapter as ad
from tests.conformance.database import tensors_in
from tests.conformance.other_ops import VALUE_TESTS

_spoiled = set()


def _spoil(result):
    stored = result.codes if isinstance(result, ad.QTensor) else result
    wrong = bytes(byte ^ 0x11 for byte in stored.bytes())
    _COPY(stored, ad.Tensor.from_bytes(wrong, stored.shape, stored.dtype))


def _spoilable(name, function):
    @functools.wraps(function)
    def op(*args, **kwargs):
        results = function(*args, **kwargs)
        for result in tensors_in(results, ad.Tensor | ad.QTensor) if name in _spoiled else ():
            _spoil(result)
        return results

    return op


_COPY = ad.ops.copy_
# Before the tests are collected, since some keep the functions in tables.
for _name in VALUE_TESTS:
    for _owner in (ad.ops, ad.Tensor):
        if callable(getattr(_owner, _name, None)):
            setattr(_owner, _name, _spoilable(_name, getattr(_owner, _name)))


def _notices(item):
    reports = runtestprotocol(item, log=False)
    return any(report.failed and report.is_an_assertion for report in reports)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    report.is_an_assertion = bool(call.excinfo) and call.excinfo.errisinstance(AssertionError)
    return report


def pytest_runtestloop(session):
    unnoticed = []
    for name, test in VALUE_TESTS.items():
        items = [item for item in session.items if item.nodeid.partition("[")[0] == test]
        items.sort(key=lambda item: name.rstrip("_") not in item.name)
        _spoiled.add(name)
        unnoticed += [] if any(map(_notices, items)) else [name]
        _spoiled.clear()
    print(f"\nunnoticed: {unnoticed}")
    return True
