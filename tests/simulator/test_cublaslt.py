"""The stand-in cuBLASLt, through nvmath's bindings."""

import contextlib
import ctypes

import ml_dtypes
import numpy as np
import pytest
from cuda.bindings import driver
from nvmath.bindings import cublasLt as lt

from tests import simulator
from tests.simulator import arrays, testing

pytestmark = pytest.mark.sim

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
TYPES = {"float32": 0, "float64": 1, "float16": 2, "int8": 3, "complex64": 4, "complex128": 5}
TYPES |= {"int32": 10, "bfloat16": 14, "float8_e4m3fn": 28, "float8_e5m2": 29}
COMPUTE = {"float32": 68, "complex64": 68, "float64": 70, "complex128": 70, "int32": 72}
COMPUTE_TF32 = 77
WORKSPACE_BYTES = 1 << 16
Describe = lt.MatmulDescAttribute
Lay = lt.MatrixLayoutAttribute
Prefer = lt.MatmulPreferenceAttribute


def set_attribute(setter, handle, attribute, value):
    setter(handle, attribute, ctypes.addressof(value), ctypes.sizeof(value))


class Product:
    """D = op(A) op(B) for [batch, rows, columns] arrays. Tests spoil a part of it, then run it."""

    def __init__(self, cleanup, a, b, out_type, transposed):
        self.stream = arrays.Stream()
        self.library = lt.create()
        cleanup.callback(lt.destroy, self.library)
        self.scalar_type = (
            np.dtype(out_type).name if np.dtype(out_type).name in COMPUTE else "float32"
        )
        self.operation = lt.matmul_desc_create(COMPUTE[self.scalar_type], TYPES[self.scalar_type])
        cleanup.callback(lt.matmul_desc_destroy, self.operation)
        self.preference = lt.matmul_preference_create()
        cleanup.callback(lt.matmul_preference_destroy, self.preference)
        self.prefer(Prefer.MAX_WORKSPACE_BYTES, ctypes.c_uint64(WORKSPACE_BYTES))
        self.describe(Describe.TRANSA, ctypes.c_int32(transposed[0]))
        self.describe(Describe.TRANSB, ctypes.c_int32(transposed[1]))

        d = np.ones((len(b), a.shape[1], b.shape[2]), out_type)
        stored = {"a": a.mT if transposed[0] else a, "b": b.mT if transposed[1] else b, "d": d}
        stored["c"] = d
        self.arrays = {name: arrays.array(x.mT, self.stream) for name, x in stored.items()}
        self.c = "d"  # Which matrix serves as C.
        self.arrays["bias"] = arrays.array(np.arange(a.shape[1]).astype(out_type), self.stream)
        self.arrays["workspace"] = arrays.empty((WORKSPACE_BYTES,), np.uint8, self.stream)
        self.pointers = {name: array.pointer for name, array in self.arrays.items()}
        self.describe(Describe.BIAS_POINTER, ctypes.c_uint64(self.pointers["bias"]))
        self.workspace_bytes = WORKSPACE_BYTES

        self.layouts = {}
        for name, x in stored.items():
            batches, rows, columns = x.shape
            self.layouts[name] = lt.matrix_layout_create(TYPES[x.dtype.name], rows, columns, rows)
            cleanup.callback(lt.matrix_layout_destroy, self.layouts[name])
            self.lay(name, Lay.BATCH_COUNT, ctypes.c_int32(len(d)))
            self.lay(name, Lay.STRIDED_BATCH_OFFSET, ctypes.c_int64(x[0].size * (batches > 1)))

    def describe(self, attribute, value):
        set_attribute(lt.matmul_desc_set_attribute, self.operation, attribute, value)

    def prefer(self, attribute, value):
        set_attribute(lt.matmul_preference_set_attribute, self.preference, attribute, value)

    def lay(self, name, attribute, value):
        set_attribute(lt.matrix_layout_set_attribute, self.layouts[name], attribute, value)

    def point(self, attribute, values):
        self.arrays[attribute] = array = arrays.array(values, self.stream)
        self.describe(attribute, ctypes.c_uint64(array.pointer))

    def result(self):
        return self.arrays["d"].get().mT

    def plan(self, wanted=1):
        self.algorithms, count = lt.MatmulHeuristicResult(wanted), ctypes.c_int32(-1)
        self.algorithm = self.algorithms[0]
        layouts = [self.layouts[name] for name in f"ab{self.c}d"]
        results = (wanted, self.algorithms.ptr, ctypes.addressof(count))
        lt.matmul_algo_get_heuristic(
            self.library, self.operation, *layouts, self.preference, *results
        )
        return count.value

    def run(self, alpha=1.0, beta=0.0):
        scalars = np.array([alpha, beta], self.scalar_type)
        a, b, c, d = ((self.pointers[name], self.layouts[name]) for name in f"ab{self.c}d")
        operands = (scalars.ctypes.data, *a, *b, scalars.ctypes.data + scalars.itemsize, *c, *d)
        workspace = (self.pointers["workspace"], self.workspace_bytes)
        lt.matmul(
            self.library,
            self.operation,
            *operands,
            self.algorithm.ptr,
            *workspace,
            self.stream.handle,
        )
        scalars[:] = 99  # They must have been read by now.


@pytest.fixture
def make_product():
    arrays.checked(driver.cuCtxSetCurrent(arrays.primary_context(0)))
    handles = simulator.live_handles()
    with contextlib.ExitStack() as cleanup:
        yield lambda a, b, out_type=np.float32, transposed=(0, 0): Product(
            cleanup, a, b, out_type, transposed
        )
        assert simulator.live_handles() == handles + 7
    assert simulator.live_handles() == handles


@pytest.fixture
def product(make_product):
    return make_product(*operands(np.float32))


def operands(dtype):
    """The one matrix of A is broadcast over the two of B."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(1, 5, 67)).astype(dtype), rng.normal(size=(2, 67, 3)).astype(dtype)


@pytest.mark.parametrize("transposed", [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(
    ("dtype", "out_type"),
    [("float32",) * 2, ("float16",) * 2, ("bfloat16",) * 2, ("bfloat16", "float32")],
)
def test_product_agrees_with_float64(make_product, dtype, out_type, transposed):
    a, b = operands(dtype)
    product = make_product(a, b, out_type, transposed)
    assert product.plan() == 1
    product.run(alpha=0.5, beta=2)
    expected = 0.5 * a.astype(np.float64) @ b.astype(np.float64) + 2
    result = product.arrays["d"].get().mT.astype(np.float64)
    np.testing.assert_allclose(result, expected, float(ml_dtypes.finfo(out_type).eps), atol=1e-5)


@pytest.mark.parametrize("epilogue", ["BIAS", "RELU", "RELU_BIAS", "GELU", "GELU_BIAS"])
def test_epilogue(product, epilogue):
    product.describe(Describe.EPILOGUE, ctypes.c_uint32(lt.Epilogue[epilogue]))
    product.plan()
    product.run(alpha=0.25)
    product.describe(Describe.BIAS_POINTER, ctypes.c_uint64(0))

    a, b = operands(np.float32)
    x = 0.25 * a.astype(np.float64) @ b + np.arange(5)[:, None] * ("BIAS" in epilogue)
    if "RELU" in epilogue:
        x = np.maximum(x, 0)
    if "GELU" in epilogue:
        x = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    np.testing.assert_allclose(product.arrays["d"].get().mT, x, atol=1e-5)


@contextlib.contextmanager
def refused(reason):
    with pytest.raises(lt.cuBLASLtError):
        yield
    assert reason in simulator.last_refusal()


@pytest.mark.parametrize(
    ("name", "attribute", "value", "reason"),
    [
        ("a", Lay.LD, ctypes.c_int64(4), "below the row count"),
        ("a", Lay.COLS, ctypes.c_uint64(66), "inner sizes"),
        ("d", Lay.COLS, ctypes.c_uint64(2), "shape of D"),
        ("b", Lay.TYPE, ctypes.c_uint32(2), "dtypes of A and B"),
        ("d", Lay.TYPE, ctypes.c_uint32(2), "output's dtype"),
        ("a", Lay.BATCH_COUNT, ctypes.c_int32(1), "batch counts"),
        ("d", Lay.STRIDED_BATCH_OFFSET, ctypes.c_int64(0), "batch stride is 0"),
        ("a", Lay.BATCH_COUNT, ctypes.c_int64(2), "another size"),
    ],
)
def test_bad_layout_is_refused(product, name, attribute, value, reason):
    with refused(reason):
        product.lay(name, attribute, value)
        product.plan()


def test_pointer_must_be_as_aligned_as_was_promised(product):
    product.prefer(Prefer.MIN_ALIGNMENT_A_BYTES, ctypes.c_uint32(16))
    product.plan()
    product.pointers["a"] += 8
    with refused("A is aligned to 8 bytes, but the algorithm was chosen for 16"):
        product.run()


def test_bias_must_be_as_aligned_as_the_heuristic_saw_it(product):
    product.describe(Describe.EPILOGUE, ctypes.c_uint32(lt.Epilogue.BIAS))
    product.plan()
    product.describe(Describe.BIAS_POINTER, ctypes.c_uint64(product.pointers["bias"] + 4))
    with refused("the bias is aligned to 4 bytes"):
        product.run()


def test_workspace_must_be_aligned_and_large_enough(product):
    product.plan()
    product.workspace_bytes = product.algorithm.workspace_size - 1
    with refused("smaller than the algorithm asked for"):
        product.run()
    product.workspace_bytes += 1
    product.pointers["workspace"] += 16
    with refused("not aligned to 256"):
        product.run()


def test_algorithm_serves_only_the_problem_it_was_chosen_for(product):
    product.plan()
    product.describe(Describe.EPILOGUE, ctypes.c_uint32(lt.Epilogue.RELU))
    with refused("no such algorithm"):
        product.run()


def test_heuristic_can_find_nothing(product):
    with simulator.no_cublas_algorithms():
        assert product.plan() == 0
    assert product.plan() == 1


def test_overrun_of_one_element_is_a_fault(product):
    product.lay("d", Lay.STRIDED_BATCH_OFFSET, ctypes.c_int64(16))
    product.plan()
    product.run()
    assert simulator.take_fault().startswith("out of bounds: 124 bytes at offset 0 of a 120-byte")


def test_output_may_not_overlap_an_input(product):
    product.pointers["d"] = product.pointers["b"]
    product.plan()
    product.run()
    assert simulator.take_fault().startswith("race: D overlaps B")


def test_c_is_read_only_if_beta_is_not_zero(product):
    product.plan()
    for beta, expected in [(0, None), (1, "uninitialised memory: element 0 of C")]:
        fresh = arrays.empty((30,), np.float32, product.stream)
        product.pointers["d"] = fresh.pointer
        product.run(beta=beta)
        fault = simulator.take_fault()
        assert (fault and fault.splitlines()[0]) == expected


def test_two_streams_may_not_share_a_workspace(product):
    product.plan()
    product.stream.synchronize()
    product.run()
    other = arrays.empty((30,), np.float32)
    product.stream, product.pointers["d"] = other.stream, other.pointer
    product.run()
    assert "of a 65536-byte allocation" in simulator.take_fault()


def test_a_graph_keeps_the_scalars_and_the_descriptor_of_the_moment(make_product):
    a, b = operands(np.float32)
    product = make_product(a, b)
    product.plan()
    matmuls = simulator.matmuls()
    with testing.replayed(product.stream):
        product.run(alpha=2.0)
        product.describe(Describe.EPILOGUE, ctypes.c_uint32(lt.Epilogue.RELU))
        assert simulator.matmuls() == matmuls
    assert simulator.matmuls() == matmuls + 1
    expected = 2 * a.astype(np.float64) @ b
    np.testing.assert_allclose(product.arrays["d"].get().mT, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float64", "complex64", "complex128"])
@pytest.mark.parametrize("transposed", [(0, 1), (2, 0), (1, 2)])
def test_wide_and_complex_products(make_product, dtype, transposed):
    unit = 1j if "complex" in dtype else 1
    a, b = ((x + unit * x[..., ::-1]).astype(dtype) for x in operands(np.float64))
    product = make_product(a, b, dtype, transposed)
    product.plan()
    product.run(alpha=0.5 + unit, beta=2 * unit)
    a, b = (x.conj() if op == 2 else x for x, op in zip((a, b), transposed, strict=True))
    expected = (0.5 + unit) * a.astype(np.complex128) @ b + 2 * unit
    np.testing.assert_allclose(product.result(), expected, rtol=0, atol=200 * np.finfo(dtype).eps)


def test_tf32_keeps_ten_bits_of_each_factor(make_product):
    a = np.array([[[1 + 2**-10], [1 + 2**-12]]], np.float32)
    product = make_product(a, np.ones((1, 1, 1), np.float32))
    product.describe(Describe.COMPUTE_TYPE, ctypes.c_int32(COMPUTE_TF32))
    product.plan()
    product.run()
    assert product.result().ravel().tolist() == [1 + 2**-10, 1]


@pytest.mark.parametrize(("ld", "batch_stride"), [(0, 5), (7, 0)])
def test_c_has_a_layout_of_its_own(product, ld, batch_stride):
    c = arrays.array(np.arange(30, dtype=np.float32), product.stream)
    product.c, product.pointers["c"] = "c", c.pointer
    product.lay("c", Lay.LD, ctypes.c_int64(ld))
    product.lay("c", Lay.STRIDED_BATCH_OFFSET, ctypes.c_int64(batch_stride))
    product.plan()
    product.run(alpha=0, beta=2)
    batch, row, column = np.indices((2, 5, 3))
    np.testing.assert_array_equal(product.result(), 2 * (batch * batch_stride + row + column * ld))


def narrow_operands(types=(E4M3, E4M3), rows=16, depth=32):
    rng = np.random.default_rng(0)
    shapes = (1, rows, depth), (1, depth, 3)
    return [rng.integers(-99, 99, shape).astype(t) for shape, t in zip(shapes, types, strict=True)]


@pytest.mark.parametrize("types", [(E4M3, E4M3), (E4M3, E5M2), (E5M2, E4M3)])
@pytest.mark.parametrize("is_vector", [False, True])
def test_float8_product_with_scales_and_bias(make_product, types, is_vector):
    a, b = narrow_operands(types)
    product = make_product(a, b, transposed=(1, 0))
    by_row, by_column = (np.arange(2, 2 + (n if is_vector else 1), dtype="f") for n in (16, 3))
    product.point(Describe.A_SCALE_POINTER, by_row)
    product.point(Describe.B_SCALE_POINTER, by_column)
    product.point(Describe.BIAS_POINTER, np.arange(16).astype("bfloat16"))
    product.describe(Describe.EPILOGUE, ctypes.c_uint32(lt.Epilogue.BIAS))
    for attribute in (Describe.A_SCALE_MODE, Describe.B_SCALE_MODE):
        product.describe(attribute, ctypes.c_int32(3 * is_vector))
    product.plan()
    product.run()
    expected = a.astype(float) @ b.astype(float) * np.outer(by_row, by_column)
    np.testing.assert_array_equal(product.result(), expected + np.arange(16)[:, None])


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_float8_output_is_scaled_rounded_and_saturated(make_product, dtype):
    a, b = np.zeros((1, 256, 16), dtype), np.zeros((1, 16, 2), E4M3)
    every_value = np.arange(256, dtype=np.uint8).view(dtype)
    a[0, :, 0] = np.where(np.isfinite(every_value), every_value, every_value[0])
    b[0, 0] = [1, 0.3125]
    product = make_product(a, b, dtype, (1, 0))
    product.c, product.pointers["c"] = "c", 0
    product.lay("c", Lay.TYPE, ctypes.c_int32(TYPES["bfloat16"]))
    product.point(Describe.D_SCALE_POINTER, np.float32([1.5]))
    product.point(Describe.AMAX_D_POINTER, np.float32([0]))
    product.plan()
    product.run()
    largest = float(ml_dtypes.finfo(dtype).max)
    expected = np.clip(1.5 * a.astype(float) @ b.astype(float), -largest, largest).astype(dtype)
    np.testing.assert_array_equal(product.result().astype(float), expected.astype(float))
    assert product.arrays[Describe.AMAX_D_POINTER].get() == largest


def test_fast_accumulation_loses_bits(make_product):
    a, b = np.zeros((1, 16, 16), E4M3), np.zeros((1, 16, 1), E4M3)
    a[0, 0, :2] = b[0, :2, 0] = [256, 1]
    product = make_product(a, b, transposed=(1, 0))
    for is_fast, expected in [(0, 65537), (1, 65536)]:
        product.describe(Describe.FAST_ACCUM, ctypes.c_int8(is_fast))
        product.plan()
        product.run()
        assert product.result()[0, 0, 0] == expected


def test_scale_must_be_on_the_device(make_product):
    product, scale = make_product(*narrow_operands(), transposed=(1, 0)), ctypes.c_float(1)
    product.describe(Describe.A_SCALE_POINTER, ctypes.c_uint64(ctypes.addressof(scale)))
    product.plan()
    product.run()
    assert "is not device memory (the scale of A)" in simulator.take_fault()


def test_int8_product_is_exact(make_product):
    a, b = (abs(x) for x in narrow_operands(("int8", "int8"), rows=4, depth=20000))
    product = make_product(a, b, "int32", (1, 0))
    product.plan()
    product.run(beta=1)
    np.testing.assert_array_equal(product.result(), a.astype(np.int64) @ b + 1)
    with refused("only as 0 or 1"):
        product.run(alpha=2)


INT8 = {"types": ("int8", "int8")}


@pytest.mark.parametrize(
    ("options", "out_type", "attributes", "reason"),
    [
        ({"types": (E5M2, E5M2)}, "f", {}, "both factors are e5m2"),
        ({"depth": 24}, "f", {}, "multiple of 16 bytes"),
        ({"rows": 4}, "e", {}, "multiple of 16 bytes"),
        ({}, E4M3, {}, "C is float16, bfloat16 or float32"),
        ({}, "f", {"TRANSA": 0}, "need A transposed"),
        ({}, "f", {"EPILOGUE": 4, "BIAS_DATA_TYPE": 0}, "the bias must have"),
        ({}, "f", {"A_SCALE_MODE": 3}, "scale modes of A and B differ"),
        ({}, "f", {"A_SCALE_MODE": 2, "B_SCALE_MODE": 2}, "block scales"),
        ({}, "f", {"D_SCALE_POINTER": 256}, "only a float8 output"),
        (INT8 | {"rows": 6}, "i", {}, "multiples of 4"),
        (INT8 | {"depth": 6}, "i", {}, "multiples of 4"),
        (INT8, "i", {"TRANSB": 1}, "need A transposed"),
        (INT8, "i", {"EPILOGUE": 2}, "no epilogue"),
        (INT8, "f", {}, "does not take factors"),
        ({"types": "FF"}, "F", {"EPILOGUE": 4}, "no epilogue"),
        ({"types": "FF"}, "F", {"SCALE_TYPE": 0}, "scalars have the wrong dtype"),
        ({"types": "ee"}, "e", {"COMPUTE_TYPE": COMPUTE_TF32}, "does not take factors"),
        ({"types": "ee"}, "e", {"A_SCALE_POINTER": 256}, "only float8 products"),
    ],
)
def test_rules_of_each_dtype(make_product, options, out_type, attributes, reason):
    product = make_product(*narrow_operands(**options), out_type, (1, 0))
    for name, value in attributes.items():
        kind = ctypes.c_uint64 if name.endswith("POINTER") else ctypes.c_int32
        product.describe(Describe[name], kind(value))
    with refused(reason):
        product.plan()


def test_float8_needs_matrices_aligned_to_16_bytes(make_product):
    product = make_product(*narrow_operands(), transposed=(1, 0))
    product.prefer(Prefer.MIN_ALIGNMENT_B_BYTES, ctypes.c_uint32(8))
    with refused("better aligned"):
        product.plan()


def test_heuristic_offers_several_algorithms_within_the_workspace(product):
    def splits(result):
        value, attribute = ctypes.c_int32(), lt.MatmulAlgoConfigAttribute.SPLITK_NUM
        lt.matmul_algo_config_get_attribute(result.ptr, attribute, ctypes.addressof(value), 4, 0)
        return value.value

    assert product.plan(8) == 5
    results = [product.algorithms[i] for i in range(5)]
    assert len({ctypes.string_at(result.ptr, 64) for result in results}) == 5
    assert [result.workspace_size for result in results] == [120, 0, 240, 0, 60]
    assert [splits(result) for result in results] == [2, 1, 4, 1, 1]
    product.prefer(Prefer.MAX_WORKSPACE_BYTES, ctypes.c_uint64(0))
    assert product.plan(8) == 2


def test_algorithm_check(product):
    product.plan()
    result, layouts = lt.MatmulHeuristicResult(1), [product.layouts[name] for name in "abdd"]
    arguments = product.library, product.operation, *layouts, product.algorithm.ptr, result.ptr
    lt.matmul_algo_check(*arguments)
    assert result.workspace_size == product.algorithm.workspace_size > 0
    product.describe(Describe.COMPUTE_TYPE, ctypes.c_int32(COMPUTE_TF32))
    with refused("no such algorithm"):
        lt.matmul_algo_check(*arguments)


def test_attribute_reads_back(product):
    value, written = ctypes.c_int64(), ctypes.c_size_t()
    room = ctypes.addressof(value), 8, ctypes.addressof(written)
    lt.matrix_layout_get_attribute(product.layouts["b"], Lay.LD, *room)
    assert (value.value, written.value) == (67, 8)


def test_an_algorithm_or_the_kernels_can_be_made_the_fastest(product):
    x = arrays.array(np.zeros(32, np.float32), product.stream)

    def is_slow(rank, with_kernel=False):
        def work():
            if with_kernel:
                testing.add_one(x, product.stream)
            if rank is not None:
                product.algorithm = product.algorithms[rank]
                product.run()

        return testing.is_rigged_slow(product.stream, work)

    product.plan(3)
    with simulator.fastest("cublaslt", 1):
        assert [is_slow(rank) for rank in range(3)] == [True, False, True]
        assert (is_slow(1, True), is_slow(None, True)) == (False, True)
    with simulator.fastest("adapter"):
        assert (is_slow(1, True), is_slow(None, True)) == (True, False)
