"""What the stand-in cuTENSOR refuses or faults, and its plans, caches and logger."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import driver
from nvmath.bindings import cutensor as ct

from tests import simulator
from tests.simulator import arrays, testing
from tests.simulator.tensor_operations import Describe, Prefer, buffer, random, refused

pytestmark = pytest.mark.sim

A, B = random((3, 40)), random((40, 5))


@pytest.fixture
def product(cutensor):
    return cutensor.operation("contraction", "ij jk ik", [A, B, np.zeros((3, 5), np.float32)])


def test_enums_are_those_of_the_bindings():
    source = (Path(__file__).parent / "cutensor" / "abi.h").read_text()
    enums = re.findall(r"enum (?:class )?(\w+) : int32_t \{(.*?)\}", source, re.DOTALL)
    assert len(enums) == 10
    for name, body in enums:
        ours = {key.upper(): int(value) for key, value in re.findall(r"k(\w+) = (-?\d+)", body)}
        theirs = {
            re.sub(r"^OP_|^WORKSPACE_|_", "", key): int(value)
            for key, value in getattr(ct, name).__members__.items()
        }
        assert ours == theirs


def test_every_function_of_the_bindings_is_there():
    declared = Path(ct.__file__).with_name("cycutensor.pxd").read_text()
    names = set(re.findall(r"^cdef .* (cutensor\w+)\(", declared, re.MULTILINE))
    missing = {name for name in names if not hasattr(ctypes.CDLL(None), name)}
    assert missing == {"cutensorLoggerSetCallback"}  # Which Python cannot call.
    assert (ct.get_version(), ct.get_cudart_version()) == (20900, 13000)
    for status in ct.Status:
        assert ct.get_error_string(status) == f"CUTENSOR_STATUS_{status.name}"


@pytest.mark.parametrize(
    ("extents", "strides", "code", "alignment", "reason"),
    [
        ([2, 0], [1, 2], 0, 4, "extent is not positive"),
        ([2, 1], [1, 0], 0, 4, "stride is not positive"),
        ([2, 3], [-1, 2], 0, 4, "stride is not positive"),
        ([3, 3], [1, 2], 0, 4, "strides overlap"),
        ([2], [1], 10, 4, "takes that dtype"),
        ([2], [1], 1, 4, "whole elements"),
        ([1] * 65, 0, 0, 4, "more than 64 modes"),
    ],
)
def test_bad_tensor_is_refused(cutensor, extents, strides, code, alignment, reason):
    with refused(reason):
        cutensor.create("tensor_descriptor", len(extents), extents, strides, code, alignment)


@pytest.mark.parametrize(
    ("kind", "modes", "dtypes", "options", "reason"),
    [
        ("contraction", "ij jk ki ik", "ffff", {}, "identical modes"),
        ("contraction", "ij jk ik ik", "ffef", {}, "identical descriptors"),
        ("contraction", "ij jk ikl", "fff", {}, "only in the output"),
        ("contraction", "ijl jk ik", "fff", {}, "only one factor"),
        ("contraction", "ii ik k", "fff", {}, "appears twice"),
        ("contraction", "i i i", "eef", {}, "no such combination"),
        ("contraction", "i i i", "eee", {"compute": "16F"}, "no such combination"),
        ("contraction", "i i i", "FFF", {"compute": "16BF"}, "no such combination"),
        ("contraction", "i i i", "fff", {"compute": "4X16F"}, "no such combination"),
        ("contraction", "i i i", "fff", {"unary": ["NEG"]}, "IDENTITY or CONJ"),
        ("contraction", "i i i", "FFF", {"unary": ["CONJ"] * 3}, "addend takes only"),
        ("contraction_trinary", "i i i i", "dDDD", {"compute": "64F"}, "no such combination"),
        ("reduction", "ij ji", "ff", {"binary": ["ADD"]}, "no mode is reduced"),
        ("reduction", "ij i", "dd", {"binary": ["ADD"]}, "no such combination"),
        ("reduction", "ij i", "FF", {"binary": ["MAX"]}, "no order"),
        ("reduction", "ij i", "ff", {"binary": ["EXP"]}, "not binary"),
        ("permutation", "ij i", "ff", {}, "not in the output"),
        ("permutation", "i i", ["bfloat16", "f"], {}, "no such combination"),
        ("permutation", "i i", "ff", {"unary": ["ADD"]}, "not unary"),
        ("permutation", "i i", "FF", {"unary": ["EXP"]}, "complex operand"),
        ("elementwise_binary", "i i", "ef", {"binary": ["ADD"]}, "no such combination"),
    ],
)
def test_bad_operation_is_refused(cutensor, kind, modes, dtypes, options, reason):
    shapes = [(2,) * len(word) for word in modes.split(" ")]
    with refused(reason):
        cutensor.operation(kind, modes, list(map(np.ones, shapes, dtypes)), **options)


def test_a_mode_has_one_extent(cutensor):
    with refused("extents differ", "INVALID_VALUE"):
        cutensor.operation("permutation", "ij ji", [A, A])


def test_attributes(product):
    assert product.get(Describe.FLOPS, ctypes.c_float()) == 2 * 3 * 40 * 5
    assert product.get(Describe.MOVED_BYTES, ctypes.c_float()) == A.nbytes + B.nbytes + 2 * 60
    product.set(Describe.TAG, ctypes.c_int32(9))
    assert product.get(Describe.TAG, ctypes.c_int32()) == 9
    with refused("another size"):
        product.get(Describe.FLOPS, ctypes.c_double())
    with refused("only be read"):
        product.set(Describe.SCALAR_TYPE, ctypes.c_int32())
    with refused("take padding"):
        product.set(Describe.PADDING_VALUE, ctypes.c_float())
    mode, handles = ctypes.c_int32(), (product.library.handle, product.preference)
    ct.plan_preference_get_attribute(*handles, Prefer.CACHE_MODE, *buffer(mode))
    assert mode.value == ct.CacheMode.PEDANTIC
    for attributes in ({"JIT": 2}, {"ALGO": -5}):
        with refused("unknown"):
            product.prefer(**attributes)


def test_kernels_and_algorithms_run_out(cutensor, product):
    product.prefer(KERNEL_RANK=3)
    product.plan()
    product.prefer(KERNEL_RANK=4)
    with refused("no kernel of that rank", "NOT_SUPPORTED"):
        product.plan()
    copy = cutensor.operation("permutation", "ij ij", [A, A])
    copy.prefer(ALGO=ct.Algo.GETT)
    with refused("contractions only"):
        copy.plan()


def test_planning_can_be_made_to_fail(product):
    with simulator.cutensor_refuses(), refused("no kernel suits", "NOT_SUPPORTED"):
        product.plan()
    assert product.plan() > 0


def test_workspace_follows_the_limit_and_the_algorithm(product):
    assert product.plan(0) == product.estimate("MIN") == 0
    assert 0 < product.plan() <= product.estimate("DEFAULT") <= product.estimate("MAX")
    product.prefer(ALGO=ct.Algo.TTGT)
    with refused("more workspace than the limit", "INSUFFICIENT_WORKSPACE"):
        product.plan(product.estimate("MIN") - 1)


def test_workspace_is_checked_and_overwritten(product):
    pointer, required = product.scratch.pointer, product.plan()
    for product.workspace, reason in [
        ([pointer, required - 1], "smaller than the plan requires"),
        ([pointer + 128, required], "not aligned to 256"),
        ([0, required], "workspace is null"),
    ]:
        with refused(reason):
            product.launch(1, 0)
    managed = arrays.checked(driver.cuMemAllocManaged(required, 1))
    ctypes.memset(int(managed), 0, required)
    product.workspace = [int(managed), required]
    product.run(1, 0)
    assert 0 not in ctypes.string_at(int(managed), required)
    arrays.checked(driver.cuMemFree(managed))
    product.workspace = [product.pointers[1], required]
    product.launch(1, 0)
    assert simulator.take_fault().startswith("race: the workspace overlaps B")


def test_pointers_are_checked_even_if_their_scalar_is_zero(product):
    a, b, d = product.pointers
    for product.pointers, reason in [
        ([a + 128, b, d], "A is not aligned to the 256 bytes"),
        ([a, b, 0, d], "C is null"),
    ]:
        with refused(reason, "INVALID_VALUE"):
            product.launch(0, 0)
    for product.pointers, fault in [
        ([a, a, d], "out of bounds: 800 bytes at offset 0 of a 480-byte"),
        ([a, b, b], "race: D overlaps B"),
    ]:
        product.launch(0, 0)
        assert simulator.take_fault().startswith(fault)


def test_c_must_be_written_unless_beta_is_zero(product):
    for beta, expected in [(0, None), (1, "uninitialised memory: element 0 of C")]:
        fresh = arrays.empty((15,), np.float32, product.stream)
        product.pointers[2] = fresh.pointer
        product.launch(1, beta)
        fault = simulator.take_fault()
        assert (fault and fault.splitlines()[0]) == expected


def test_permutation_cannot_be_in_place(cutensor):
    copy = cutensor.operation("permutation", "ij ij", [A, A])
    copy.pointers[1] = copy.pointers[0]
    copy.launch(1)
    assert simulator.take_fault().startswith("race: B overlaps A")


def test_missing_stream_wait_is_a_fault(product):
    product.stream = arrays.Stream()
    product.launch(1, 0)
    assert simulator.take_fault().startswith("missing stream wait")


def test_plan_serves_one_kind_device_and_architecture(cutensor, product):
    copy = cutensor.operation("permutation", "ij ij", [A, A])
    product.plan()
    copy.planned = product.planned
    with refused("another kind"):
        copy.launch(1)
    arrays.checked(driver.cuCtxSetCurrent(arrays.primary_context(1)))
    for attempt in (product.plan, lambda: product.launch(1, 0)):
        with refused("not current", "ARCH_MISMATCH"):
            attempt()
    arrays.checked(driver.cuCtxSetCurrent(arrays.primary_context(0)))
    product.prefer(GPU_ARCH=80)
    product.plan()
    with refused("another architecture", "ARCH_MISMATCH"):
        product.launch(1, 0)


def test_objects_are_counted_and_a_stale_one_is_a_fault(cutensor):
    handles = simulator.live_handles()
    tensor = ct.create_tensor_descriptor(cutensor.handle, 0, 0, 0, 0, 4)
    assert simulator.live_handles() == handles + 1
    ct.destroy_tensor_descriptor(tensor)
    with pytest.raises(ct.cuTENSORError):
        ct.destroy_tensor_descriptor(tensor)
    assert simulator.take_fault().startswith("invalid handle: tensor descriptor")


def test_a_graph_keeps_the_scalars_of_the_moment(product):
    executions = simulator.cutensor_executions()
    with testing.replayed(product.stream):
        product.launch(2, 0)
        assert simulator.cutensor_executions() == executions
    assert simulator.cutensor_executions() == executions + 1
    np.testing.assert_allclose(product.arrays[2].get(), 2 * A.astype(float) @ B, atol=1e-5)


def test_compiling_a_plan_invalidates_even_a_relaxed_capture(product):
    product.prefer(JIT=ct.JitMode.DEFAULT)
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    arrays.checked(driver.cuStreamBeginCapture(product.stream.handle, mode))
    with refused("during a capture", "CUDA_ERROR"):
        product.plan()
    assert driver.cuStreamEndCapture(product.stream.handle)[0].name.endswith("INVALIDATED")


def test_incremental_autotuning_tries_one_more_kernel_with_each_plan(product):
    product.prefer(AUTOTUNE_MODE=ct.AutotuneMode.INCREMENTAL, INCREMENTAL_COUNT=3)
    sizes = [product.plan() for _ in range(5)]
    assert len(set(sizes[:3])) == 3
    assert sizes[3] == sizes[4] in sizes[:3]


def test_plan_cache_file(cutensor, product, tmp_path):
    path = str(tmp_path / "plans")
    for tag, mode in [(0, 1), (1, 1), (1, 1), (2, ct.CacheMode.NONE)]:
        product.set(Describe.TAG, ctypes.c_int32(tag))
        product.prefer(CACHE_MODE=mode)
        product.plan()
    ct.handle_write_plan_cache_to_file(cutensor.handle, path)
    assert ct.handle_read_plan_cache_from_file(cutensor.handle, path) == 2
    ct.handle_resize_plan_cache(cutensor.handle, 1)
    with refused("more plans than", "INSUFFICIENT_WORKSPACE"):
        ct.handle_read_plan_cache_from_file(cutensor.handle, path)


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (ct.handle_write_plan_cache_to_file, ct.handle_read_plan_cache_from_file),
        (ct.write_kernel_cache_to_file, ct.read_kernel_cache_from_file),
    ],
)
def test_cache_file_serves_one_version_and_device(cutensor, tmp_path, write, read):
    path = tmp_path / "cache"
    with refused("cannot be opened", "IO_ERROR"):
        read(cutensor.handle, str(path))
    write(cutensor.handle, str(path))
    read(cutensor.handle, str(path))
    text = path.read_text()
    for old, new in [("20900", "20800"), ("sm_90", "sm_80")]:
        path.write_text(text.replace(old, new))
        with refused("this version and device", "INVALID_VALUE"):
            read(cutensor.handle, str(path))


def test_logger_writes_what_the_level_or_the_mask_selects(product, tmp_path):
    path = tmp_path / "log"
    for setter, value, expected in [
        (ct.logger_set_level, 1, (False, True)),
        (ct.logger_set_level, 5, (True, True)),
        (ct.logger_set_mask, 16, (True, False)),
        (ct.logger_set_level, 0, (False, False)),
    ]:
        setter(value)
        ct.logger_open_file(str(path))
        with refused("negative"):
            product.prefer(KERNEL_RANK=-1)
        assert ("[Api]" in path.read_text(), "rank is negative" in path.read_text()) == expected


def test_a_kernel_rank_can_be_made_the_fastest(product):
    def is_slow(rank):
        product.prefer(KERNEL_RANK=rank)
        product.plan()
        return testing.is_rigged_slow(product.stream, lambda: product.launch(1, 0))

    with simulator.fastest("cutensor", 2):
        assert [is_slow(rank) for rank in range(4)] == [True, True, False, True]
    with simulator.fastest("cublaslt"):
        assert is_slow(0)
    assert not is_slow(0)
