"""Fixtures for the tests that call the driver directly."""

import contextlib
import gc

import numpy as np
import pytest
from cuda.bindings import driver

from tests import simulator
from tests.simulator.arrays import array, checked, primary_context


@pytest.fixture
def context():
    """Makes device 0's context current."""
    checked(driver.cuCtxPushCurrent(primary_context(0)))
    yield primary_context(0)
    checked(driver.cuCtxPopCurrent())


@pytest.fixture
def zeros(context):
    """Sixteen bytes that any stream may use."""
    result = array(np.zeros(16, np.uint8))
    result.stream.synchronize()
    yield result
    checked(driver.cuCtxSynchronize())


@pytest.fixture
def cutensor(context):
    """A cuTENSOR handle on device 0."""
    from tests.simulator.tensor_operations import Library

    handles = simulator.live_handles()
    with contextlib.ExitStack() as cleanup:
        yield Library(cleanup)
    assert simulator.live_handles() == handles


@pytest.fixture(autouse=True)
def no_garbage_from_earlier_tests():
    """Collecting it in the middle of a test would change the counts of live objects."""
    gc.collect()
