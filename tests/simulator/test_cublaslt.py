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

TYPES = {np.dtype(np.float32): 0, np.dtype(np.float16): 2, np.dtype(ml_dtypes.bfloat16): 14}
COMPUTE_32F = 68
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
        self.operation = lt.matmul_desc_create(COMPUTE_32F, 0)
        cleanup.callback(lt.matmul_desc_destroy, self.operation)
        self.preference = lt.matmul_preference_create()
        cleanup.callback(lt.matmul_preference_destroy, self.preference)
        self.prefer(Prefer.MAX_WORKSPACE_BYTES, ctypes.c_uint64(WORKSPACE_BYTES))
        self.describe(Describe.TRANSA, ctypes.c_int32(transposed[0]))
        self.describe(Describe.TRANSB, ctypes.c_int32(transposed[1]))

        d = np.ones((len(b), a.shape[1], b.shape[2]), out_type)
        stored = {"a": a.mT if transposed[0] else a, "b": b.mT if transposed[1] else b, "d": d}
        self.arrays = {name: arrays.array(x.mT, self.stream) for name, x in stored.items()}
        self.arrays["bias"] = arrays.array(np.arange(a.shape[1]).astype(out_type), self.stream)
        self.arrays["workspace"] = arrays.empty((WORKSPACE_BYTES,), np.uint8, self.stream)
        self.pointers = {name: array.pointer for name, array in self.arrays.items()}
        self.describe(Describe.BIAS_POINTER, ctypes.c_uint64(self.pointers["bias"]))
        self.workspace_bytes = WORKSPACE_BYTES

        self.layouts = {}
        for name, x in stored.items():
            batches, rows, columns = x.shape
            self.layouts[name] = lt.matrix_layout_create(TYPES[x.dtype], rows, columns, rows)
            cleanup.callback(lt.matrix_layout_destroy, self.layouts[name])
            self.lay(name, Lay.BATCH_COUNT, ctypes.c_int32(len(d)))
            self.lay(name, Lay.STRIDED_BATCH_OFFSET, ctypes.c_int64(x[0].size * (batches > 1)))

    def describe(self, attribute, value):
        set_attribute(lt.matmul_desc_set_attribute, self.operation, attribute, value)

    def prefer(self, attribute, value):
        set_attribute(lt.matmul_preference_set_attribute, self.preference, attribute, value)

    def lay(self, name, attribute, value):
        set_attribute(lt.matrix_layout_set_attribute, self.layouts[name], attribute, value)

    def plan(self):
        self.algorithm, count = lt.MatmulHeuristicResult(1), ctypes.c_int32(-1)
        layouts = [self.layouts[name] for name in "abdd"]
        results = (1, self.algorithm.ptr, ctypes.addressof(count))
        lt.matmul_algo_get_heuristic(
            self.library, self.operation, *layouts, self.preference, *results
        )
        return count.value

    def run(self, alpha=1.0, beta=0.0):
        scalars = np.array([alpha, beta], np.float32)
        a, b, d = ((self.pointers[name], self.layouts[name]) for name in "abd")
        operands = (scalars.ctypes.data, *a, *b, scalars.ctypes.data + 4, *d, *d)
        workspace = (self.pointers["workspace"], self.workspace_bytes)
        lt.matmul(
            self.library,
            self.operation,
            *operands,
            self.algorithm.ptr,
            *workspace,
            self.stream.handle,
        )
        scalars[:] = np.nan  # They must have been read by now.


@pytest.fixture
def make_product():
    arrays.checked(driver.cuCtxSetCurrent(arrays.primary_context(0)))
    handles = simulator.live_handles()
    with contextlib.ExitStack() as cleanup:
        yield lambda a, b, out_type=np.float32, transposed=(0, 0): Product(
            cleanup, a, b, out_type, transposed
        )
        assert simulator.live_handles() == handles + 6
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
