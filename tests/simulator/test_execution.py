"""Correct kernels give correct results, and launches obey the driver's limits."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from cuda.bindings import driver

from tests import simulator
from tests.simulator import arrays
from tests.simulator.arrays import DriverError, checked
from tests.simulator.testing import PTX_HEADER, compile_cubin, launch, load

pytestmark = pytest.mark.sim


def strided_arguments(source, target, stride=1):
    return np.array((source.pointer, target.pointer, stride), "u8, u8, i8")[()]


def test_every_ptx_wrapper_has_a_twin():
    wrappers = re.findall(r"__forceinline__ [\w ]+? (\w+)\(", PTX_HEADER.read_text())
    words = set(re.findall(r"\w+", (Path(__file__).parent / "shim" / "ptx.cuh").read_text()))
    assert wrappers
    assert set(wrappers) <= words


def test_grid_of_three_dimensions_covers_each_element_once():
    values = np.arange(12 * 30, dtype=np.float32)
    source = arrays.array(values)
    target = arrays.empty(values.shape, np.float32, source.stream)
    before = simulator.launches()
    arguments = strided_arguments(source, target)
    launch("strided", source.stream, arguments, grid=(2, 3, 2), block=(5, 3, 2))
    np.testing.assert_array_equal(target.get(), values + 1)
    assert simulator.launches() == before + 1


def test_barriers_shuffles_and_atomics():
    values = np.arange(128, dtype=np.int32)
    stream = arrays.Stream()
    out = arrays.empty((128, 10), np.int64, stream)
    totals = arrays.array(np.zeros(3, np.uint64), stream)
    geometry = {"grid": (2, 1, 1), "block": (64, 1, 1), "shared": 256}
    launch("cooperate", stream, arrays.array(values, stream), out, totals, **geometry)

    sums = values.reshape(2, 64).sum(1).repeat(64)
    expected = [
        3 * sums,
        sums << 33,
        values // 8 * 8 + 3,
        values >= 64,
        (values ^ 1) * np.tile([3, 5], 64),
        values ^ 1,
        values + (values % 32 != 31),
        values - (values % 32 != 0),
        np.full(128, 0x11111111),
        2 * values + np.minimum(values, 9),
    ]
    np.testing.assert_array_equal(out.get().T, expected)
    assert totals.get().tolist() == [values.sum(), 127, 2 * values.sum()]


def test_conversions_agree_with_numpy_and_ml_dtypes():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    positive = halves[:0x7C00].astype(np.float32)
    half_ties = (positive[:-1] + positive[1:]) / 2
    edges = np.array([65519.996, 65520, np.inf, -np.inf, np.nan, -0.0, -126, -127], np.float32)
    bits = np.random.default_rng(0).integers(1 << 32, size=1 << 16, dtype=np.uint32)
    bits[::4] = bits[::4] & 0xFFFF0000 | 0x8000  # Ties of bfloat16.
    bits[1::4] = bits[1::4] & 0xFFFFE000 | 0x1000  # Ties of tf32.
    values = np.concatenate([edges, half_ties, bits.view(np.float32)])[: 1 << 16]

    source = arrays.array(values)
    out = arrays.empty((1 << 16, 7), np.uint32, source.stream)
    launch("convert", source.stream, source, out, grid=(256, 1, 1), block=(256, 1, 1))
    f16, bf16, f16_pair, bf16_pair, tf32, widened, power = out.get().T.copy()

    with np.errstate(all="ignore"):
        for narrowed, dtype in [(f16, np.float16), (bf16, ml_dtypes.bfloat16)]:
            expected = np.where(np.isnan(values), 0x7FFF, values.astype(dtype).view(np.uint16))
            np.testing.assert_array_equal(narrowed, expected)
        np.testing.assert_array_equal(f16_pair, f16 | 0x3C00 << 16)
        np.testing.assert_array_equal(bf16_pair, bf16 | 0x3F80 << 16)
        np.testing.assert_array_equal(widened.view(np.float32), halves.astype(np.float32))

        wide = values.astype(np.float64)
        step = 2.0 ** (np.maximum(np.frexp(wide)[1], -125) - 11)
        rounded = np.trunc(wide / step + np.copysign(0.5, wide)) * step
        np.testing.assert_array_equal(tf32.view(np.float32), rounded.astype(np.float32))
        flushed = np.where(wide < -126, 0, np.exp2(wide)).astype(np.float32)
        np.testing.assert_allclose(power.view(np.float32), flushed, rtol=2**-22)


@pytest.mark.parametrize(("kind", "dtype"), list(enumerate(["float16", "bfloat16", "float32"])))
def test_tensor_core_tile_agrees_with_float64(kind, dtype):
    rng = np.random.default_rng(0)
    depth = 32 // np.dtype(dtype).itemsize
    a, b = rng.normal(size=(13, depth)).astype(dtype), rng.normal(size=(depth, 16)).astype(dtype)
    stream = arrays.Stream()
    out = arrays.empty((16, 16), np.float32, stream)
    stored_b = b.T if dtype == "float32" else b
    launch("tile", stream, kind, 13, arrays.array(a, stream), arrays.array(stored_b, stream), out)

    if dtype == "float32":  # The instruction ignores the low 13 bits.
        a, b = ((x.view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (a, b))
    expected = np.pad(a.astype(np.float64) @ b.astype(np.float64), [(0, 3), (0, 0)])
    np.testing.assert_allclose(out.get(), expected, atol=1e-5)


def test_huge_allocation_is_sparse_and_still_checked():
    stream = arrays.Stream()
    rows = arrays.empty((4 * 2**30 + 1,), np.float32, stream)
    for row in range(5):
        stream.submit(driver.cuMemsetD8Async, rows.pointer + row * 2**32, 0, 4)
    launch("strided", stream, strided_arguments(rows, rows, 2**30), block=(5, 1, 1))
    last = arrays.Array(rows, rows.pointer + 2**34, (), (), rows.dtype, stream)
    assert last.get() == 1
    launch("strided", stream, strided_arguments(last, last), block=(2, 1, 1))
    assert f"read of 4 bytes at offset {2**34 + 4}" in simulator.take_fault()


def test_copies_carry_initialisation():
    stream = arrays.Stream()
    partial, copy = (arrays.empty((32,), np.float32, stream) for _ in range(2))
    stream.submit(driver.cuMemsetD8Async, partial.pointer, 0, 31 * 4)
    stream.submit(driver.cuMemcpyDtoDAsync, copy.pointer, partial.pointer, 32 * 4)
    np.testing.assert_array_equal(copy.get(), [0] * 31 + [np.nan])
    launch("strided", stream, strided_arguments(copy, partial))
    assert simulator.take_fault().startswith("uninitialised memory: read of 4 bytes at offset 124")


def test_kernel_cannot_reach_another_device_or_the_host():
    far = arrays.array(np.zeros(32, np.float32), arrays.Stream(device=1))
    far.stream.synchronize()
    stream = arrays.Stream()
    launch("strided", stream, strided_arguments(far, far))
    assert simulator.take_fault().startswith("another device's memory")

    host = np.zeros(32, np.float32)
    launch("strided", stream, np.array((host.ctypes.data,) * 2 + (1,), "u8, u8, i8")[()])
    assert "is not device memory" in simulator.take_fault()


@pytest.mark.parametrize(
    ("geometry", "reason"),
    [
        ({"grid": (0, 1, 1)}, "a dimension is 0"),
        ({"grid": (1, 65536, 1)}, "the grid is too large"),
        ({"block": (32, 33, 1)}, "the block is too large"),
        ({"block": (129, 1, 1)}, "__launch_bounds__"),
        ({"shared": 49153}, "opted in"),
    ],
)
def test_launch_limits(geometry, reason):
    x = arrays.array(np.zeros(32, np.float32))
    with pytest.raises(DriverError, match="INVALID_VALUE"):
        launch("strided", x.stream, strided_arguments(x, x), **geometry)
    assert reason in simulator.last_refusal()


def test_shared_memory_opt_in_counts_static_arrays():
    function = load("planted")
    attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    most = 101376 - 2 * 256
    with pytest.raises(DriverError, match="INVALID_VALUE"):
        checked(driver.cuFuncSetAttribute(function, attribute, most + 1))
    checked(driver.cuFuncSetAttribute(function, attribute, most))
    x = arrays.array(np.zeros(64, np.float32))
    launch(function, x.stream, 8, x, x, x, block=(64, 1, 1), shared=most)
    assert simulator.take_fault() is None


def test_launch_needs_the_function_s_context_on_this_thread():
    function = load("strided")
    x = arrays.array(np.zeros(32, np.float32))
    with ThreadPoolExecutor(1) as pool, pytest.raises(DriverError, match="INVALID_CONTEXT"):
        pool.submit(launch, function, x.stream, strided_arguments(x, x)).result()
    with pytest.raises(DriverError, match="INVALID_HANDLE"):
        launch(function, arrays.Stream(device=1), strided_arguments(x, x))


def test_module_must_be_a_cubin_for_this_device_with_its_source_beside_it(monkeypatch, tmp_path):
    load("strided")
    with pytest.raises(DriverError, match="NO_BINARY_FOR_GPU"):
        checked(driver.cuModuleLoadData(compile_cubin("strided", "sm_80")))
    with pytest.raises(DriverError, match="INVALID_IMAGE"):
        checked(driver.cuModuleLoadData(b".version 8.0\0"))
    monkeypatch.setenv("ADAPTER_CACHE_DIR", str(tmp_path))
    with pytest.raises(DriverError, match="FILE_NOT_FOUND"):
        load("strided")


def test_host_threads_share_the_device():
    load("strided")

    def count_to(limit):
        x = arrays.array(np.zeros(32, np.float32))
        for _ in range(limit):
            launch("strided", x.stream, strided_arguments(x, x))
            x.stream.synchronize()
        return x.get()[-1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_to, range(20, 28))) == list(range(20, 28))
