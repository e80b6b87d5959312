"""The stand-in array library's side of DLPack."""

import ml_dtypes
import numpy as np
import pytest

from tests import simulator
from tests.simulator import arrays

pytestmark = pytest.mark.sim


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float32, np.complex64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_consumer_shares_memory_and_sees_queued_work(dtype, shape):
    values = np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)
    producer = arrays.array(values)
    consumer = arrays.from_dlpack(producer)
    assert consumer.pointer == producer.pointer
    np.testing.assert_array_equal(consumer.get(), values, strict=True)


def test_strides_survive_the_exchange():
    values = np.arange(6, dtype=np.int32).reshape(2, 3)
    base = arrays.array(values)
    flipped = arrays.Array(base, base.pointer + 8, (3, 2), (-1, 3), base.dtype, base.stream)
    np.testing.assert_array_equal(arrays.from_dlpack(flipped).get(), values.T[::-1])


def test_writes_after_the_hand_over_are_not_ordered():
    producer = arrays.array(np.zeros(4, np.int32))
    consumer = arrays.from_dlpack(producer)
    producer.fill(1)
    assert not consumer.get().any()
    assert simulator.take_fault().startswith("missing stream wait")


def test_memory_goes_with_its_last_owner():
    before = simulator.live_allocations()
    producer = arrays.array(np.zeros(4, np.int32))
    owners = [arrays.from_dlpack(producer), producer.__dlpack__(), producer.__dlpack__(stream=2)]
    del producer
    while owners:
        assert simulator.live_allocations() == before + 1
        owners.pop()
    assert simulator.live_allocations() == before


def test_stream_zero_is_forbidden():
    with pytest.raises(ValueError, match="got 0"):
        arrays.empty((1,), np.int8).__dlpack__(stream=0)
