"""The stand-in for CuPy: what it shares, how it orders streams and what it refuses."""

import weakref

import ml_dtypes
import numpy as np
import pytest

from tests import simulator
from tests.simulator import arrays, cupy

pytestmark = pytest.mark.sim
VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)


def managed(values):
    result = cupy.ndarray(values.shape, values.dtype, cupy.cuda.malloc_managed(values.nbytes))
    result.set(values)
    return result


@pytest.mark.parametrize("dtype", [np.bool_, np.uint64, np.complex64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("key", [..., (1, 2), np.s_[::2, 1::2], np.s_[:0]])
def test_dlpack_orders_the_current_stream_both_ways(dtype, key):
    values = VALUES.astype(dtype)
    producer = arrays.array(values)[key]
    with cupy.cuda.Stream(non_blocking=True):
        imported = cupy.from_dlpack(producer)
        assert (imported.data.ptr, imported.strides) == (producer.pointer, producer.byte_strides)
        np.testing.assert_array_equal(imported.get(), values[key], strict=True)
        exported = arrays.from_dlpack(cupy.asarray(values)[key])
    np.testing.assert_array_equal(exported.get(), values[key], strict=True)


def test_a_negative_stride_is_imported_as_it_is_but_exported_as_unsigned():
    backwards = cupy.from_dlpack(arrays.array(np.arange(4, dtype=np.float32))[::-1])
    assert backwards.strides == (-4,) and backwards.get().tolist() == [3, 2, 1, 0]
    assert arrays.from_dlpack(backwards).strides == (2**62 - 1,)


def test_export_knows_only_the_current_stream():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = cupy.asarray(VALUES)
        assert array.__cuda_array_interface__["stream"] == stream.ptr
    assert cupy.cuda.get_current_stream().__cuda_stream__() == (0, 0)
    assert array.__cuda_array_interface__["stream"] == 1
    arrays.from_dlpack(array).fill(0)
    assert simulator.take_fault().startswith("missing stream wait")


def test_each_device_has_its_own_current_stream():
    with cupy.cuda.Device(0):
        with cupy.cuda.Device(1), cupy.cuda.Stream() as stream:
            array = cupy.asarray(VALUES)
            assert cupy.cuda.get_current_stream() is stream
            assert cupy.cuda.get_current_stream(0) is cupy.cuda.Stream.null
        assert (cupy.cuda.Device().id, array.device.id) == (0, 1)
        assert array.__dlpack_device__() == (2, 1)
        assert array.get().tolist() == VALUES.tolist()
        with pytest.raises(RuntimeError, match="on device 1"):
            stream.use()


def test_asarray_shares_by_the_interface_and_blocks_on_its_stream():
    producer = arrays.array(VALUES).T
    waits = simulator.host_waits()
    shared = cupy.asarray(producer)
    assert simulator.host_waits() == waits + 1
    assert shared.data.ptr == producer.pointer
    assert cupy.asarray(shared) is shared
    assert cupy.array(shared).data.ptr != producer.pointer
    assert shared.get().tolist() == VALUES.T.tolist()
    with pytest.raises(ValueError, match="without a copy"):
        cupy.asarray(VALUES, copy=False)


def test_unowned_memory_keeps_its_owner_and_finds_its_device():
    owner = arrays.array(VALUES, arrays.Stream(device=1))
    owner.stream.synchronize()
    alive = weakref.ref(owner)
    memory = cupy.cuda.UnownedMemory(owner.pointer, VALUES.nbytes, owner)
    array = cupy.ndarray((2,), np.float32, cupy.cuda.MemoryPointer(memory, 20), (-16,))
    del owner, memory
    assert (array.device.id, array.get().tolist()) == (1, [5, 1])
    del array
    assert alive() is None


def test_float8_is_a_view_that_cannot_be_allocated_imported_or_exported():
    values = VALUES.astype(ml_dtypes.float8_e4m3fn)
    view = cupy.asarray(values.view(np.uint8)).view(values.dtype)
    np.testing.assert_array_equal(view.get(), values, strict=True)
    with pytest.raises(BufferError, match="float8_e4m3fn"):
        view.__dlpack__()
    with pytest.raises(ValueError, match="Unsupported dtype"):
        cupy.asarray(values)
    with pytest.raises(TypeError, match="code 10"):
        cupy.from_dlpack(arrays.array(values))


def test_view_changes_the_width_of_a_dense_last_axis_only():
    array = cupy.asarray(VALUES)
    assert array[::2].view(np.uint16).get().tolist() == VALUES[::2].view(np.uint16).tolist()
    with pytest.raises(ValueError, match="last axis must be contiguous"):
        array.T.view(np.uint16)


def test_the_host_gets_a_copy_of_device_memory_and_a_view_of_managed():
    array, shared = cupy.asarray(VALUES), managed(VALUES)
    assert np.from_dlpack(array.T, device="cpu").tolist() == VALUES.T.tolist()
    with pytest.raises(ValueError, match="without a copy"):
        np.from_dlpack(array, device="cpu", copy=False)
    shared.set(VALUES + 1)
    view = np.from_dlpack(shared, device="cpu", copy=False)
    assert (view.ctypes.data, view.tolist()) == (shared.data.ptr, (VALUES + 1).tolist())
    assert cupy.from_dlpack(shared).__dlpack_device__()[0] == 13


@pytest.mark.parametrize(
    ("error", "act"),
    [
        (TypeError, lambda array: cupy.from_dlpack(VALUES)),
        (TypeError, lambda array: cupy.from_dlpack(arrays.array(VALUES, memory="pinned"))),
        (RuntimeError, lambda array: cupy.from_dlpack(VALUES.__dlpack__())),
        (NotImplementedError, lambda array: cupy.from_dlpack(array, device=(2, 0))),
        (BufferError, lambda array: cupy.from_dlpack(array, copy=True)),
        (ValueError, lambda array: [*map(cupy.from_dlpack, [array.__dlpack__()] * 2)]),
        (ValueError, lambda array: array.__dlpack__(stream=-2)),
        (TypeError, lambda array: np.asarray(array)),
        (TypeError, lambda array: cupy.ndarray((1,), np.int8, array.data.ptr)),
        (RuntimeError, lambda array: cupy.cuda.UnownedMemory(0, 0, None)),
    ],
)
def test_refusals(error, act):
    with pytest.raises(error) as caught:
        act(cupy.asarray(VALUES))
    assert caught.type is error
