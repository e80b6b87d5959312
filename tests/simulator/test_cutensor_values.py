"""What the stand-in cuTENSOR computes, against NumPy in float64."""

import ctypes
import itertools

import ml_dtypes
import numpy as np
import pytest

from tests import simulator
from tests.simulator import arrays
from tests.simulator.tensor_operations import Describe, Operation, random, refused, widened

pytestmark = pytest.mark.sim

NATIVE = {"float16": "32F", "bfloat16": "32F", "float32": "32F", "complex64": "32F"}
NATIVE |= {"float64": "64F", "complex128": "64F"}
SIZES = dict(zip("ijklb", (3, 4, 5, 2, 6), strict=True))


def operands(modes, dtype="float32"):
    words = enumerate(modes.split(" "))
    return [random([SIZES[letter] for letter in word], dtype, seed) for seed, word in words]


def assert_close(result, expected):
    tolerance = 4 * float(ml_dtypes.finfo(result.dtype).eps) * np.abs(expected).max()
    np.testing.assert_allclose(widened(result), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", NATIVE)
@pytest.mark.parametrize(
    "modes", ["ij jk ki", "bjil klbj ikb", "i j ji", "ij ij ij", "i i ", "ij jk kl li", "i i i i"]
)
def test_contraction(cutensor, modes, dtype):
    *factors, c = values = operands(modes, dtype)
    kind = "contraction" if len(factors) == 2 else "contraction_trinary"
    alpha, beta = (0.5 + 1j, 2j) if "complex" in dtype else (0.5, 2)
    operation = cutensor.operation(kind, modes, values, compute=NATIVE[dtype], unary=["CONJ"])
    *inputs, output = modes.split(" ")
    first, *others = map(widened, factors)
    product = np.einsum(f"{','.join(inputs)}->{output}", first.conj(), *others)
    assert_close(operation.run(alpha, beta), alpha * product + beta * widened(c))


def test_real_times_complex(cutensor):
    a, b, c = operands("ij jk ik", "complex128")
    operation = cutensor.operation("contraction", "ij jk ik", [a.real.copy(), b, c], compute="64F")
    assert_close(operation.run(1, 0), a.real @ b)


@pytest.mark.parametrize(
    ("dtype", "compute", "bits"),
    [
        ("float32", "16BF", 7),
        ("float32", "16F", 10),
        ("float32", "TF32", 10),
        ("float32", "3XTF32", 21),
        ("float32", "9X16BF", 23),
        ("float64", "32F", 23),
        ("float64", "8XINT8", 52),
    ],
)
def test_compute_type_keeps_only_its_bits(cutensor, dtype, compute, bits):
    x = np.array([1 + 2.0**-bits, 1 + 2.0 ** -(bits + 1)], dtype)
    values = [x, np.ones(2, dtype), x]
    result = cutensor.operation("contraction", "i i i", values, compute=compute).run(1, 0)
    assert result.tolist() == [x[0], 1]


@pytest.mark.parametrize(("compute", "expected"), [("16F", 2048), ("32F", 2050)])
def test_reduction_sums_in_the_compute_type(cutensor, compute, expected):
    values = [np.array([2048, 1, 1, 0], np.float16), np.zeros((), np.float16)]
    operation = cutensor.operation("reduction", "i ", values, binary=["ADD"], compute=compute)
    assert operation.run(1, 0) == expected


BINARY = {"ADD": np.add, "MUL": np.multiply, "MAX": np.maximum, "MIN": np.minimum}


@pytest.mark.parametrize("name", BINARY)
def test_reduction(cutensor, name):
    a, c = values = operands("ijk ki")
    operation = cutensor.operation(
        "reduction", "ijk ki", values, unary=["ABS", "NEG"], binary=[name]
    )
    assert_close(operation.run(2, 3), 2 * BINARY[name].reduce(abs(widened(a)), 1).T - 3 * c)


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(BINARY, 2)))
def test_elementwise(cutensor, first, second):
    a, b, c = values = operands("ji j ij")
    trinary = cutensor.operation("elementwise_trinary", "ji j ij", values, binary=[first, second])
    assert_close(trinary.run(2, 4, -1), BINARY[second](BINARY[first](2.0 * a.T, 4 * b), -c))
    binary = cutensor.operation("elementwise_binary", "j ij", [b, c], binary=[first])
    assert_close(binary.run(2, -1), BINARY[first](2 * b, -c))


UNARY = {name: getattr(np, name.lower()) for name in ["SQRT", "EXP", "LOG", "ABS", "CEIL", "FLOOR"]}
for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    UNARY |= {name.upper(): getattr(np, name), f"A{name.upper()}": getattr(np, f"arc{name}")}
UNARY |= {
    "RELU": lambda x: np.maximum(x, 0),
    "RCP": np.reciprocal,
    "NEG": np.negative,
    "SIGMOID": lambda x: (1 + np.tanh(x / 2)) / 2,
    "SWISH": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "SOFT_PLUS": lambda x: np.logaddexp(x, 0),
    "MISH": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "SOFT_SIGN": lambda x: x / (1 + abs(x)),
}


@pytest.mark.parametrize("name", UNARY)
def test_unary_operator(cutensor, name):
    x = np.array([-2.5, -0.3, 0.6, 1.7])
    operation = cutensor.operation("permutation", "i i", [x, x], unary=[name], compute="64F")
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(operation.run(2), 2 * UNARY[name](x), rtol=1e-14)


@pytest.mark.parametrize(
    ("source", "target", "compute"),
    [("float16", "float32", "32F"), ("float64", "float32", "64F"), ("complex64", "cdouble", "64F")],
)
def test_permutation_casts_and_broadcasts(cutensor, source, target, compute):
    a, b = random((3, 4), source), np.zeros((4, 2, 3), target)
    result = cutensor.operation("permutation", "ij jli", [a, b], compute=compute).run(1)
    np.testing.assert_array_equal(result, np.broadcast_to(a.T[:, None], b.shape).astype(target))


def test_permutation_pads(cutensor):
    a = random((3, 4))
    column_major = cutensor.create("tensor_descriptor", 2, [3, 4], 0, 0, 256)
    operation = Operation(cutensor, "permutation", "ij ij", [cutensor.tensor(a), column_major])
    operation.arrays = [arrays.array(x, cutensor.stream) for x in (a, np.zeros((6, 4), "f"))]
    operation.pointers = [array.pointer for array in operation.arrays]
    operation.set(Describe.PADDING_LEFT, (ctypes.c_uint32 * 2)(1, 0))
    operation.set(Describe.PADDING_RIGHT, (ctypes.c_uint32 * 2)(0, 2))
    operation.set(Describe.PADDING_VALUE, ctypes.c_float(7))
    assert operation.get(Describe.PADDING_VALUE, ctypes.c_float()) == 7
    expected = np.pad(a, [(1, 0), (0, 2)], constant_values=7)
    np.testing.assert_array_equal(operation.run(1).T, expected)


def test_zero_scalar_keeps_nan_out(cutensor):
    x, nan = random((3,)), np.full(3, np.nan, np.float32)
    assert_close(cutensor.operation("contraction", "i i i", [x, x, nan]).run(1, 0), x * x)
    assert_close(cutensor.operation("contraction", "i i i", [nan, x, x]).run(0, 1), x)
    binary = cutensor.operation("elementwise_binary", "i i", [x, nan], binary=["ADD"])
    assert_close(binary.run(1, 0), x)


def sparse_matrix(cutensor, rows, columns, blocks, strides=0, code=0):
    counts, places = [len(rows), len(columns)], list(itertools.chain(*blocks))
    arguments = 2, len(blocks), counts, [*rows, *columns], places, strides, code
    return cutensor.create("block_sparse_tensor_descriptor", *arguments)


def block_product(cutensor, matrices, sections):
    """Each matrix maps its blocks' places to their values."""
    descriptors = [sparse_matrix(cutensor, sections, sections, blocks) for blocks in matrices]
    operation = Operation(cutensor, "block_sparse_contraction", "ij jk ik", descriptors)
    operation.arrays = [[arrays.array(x.T, cutensor.stream) for x in m.values()] for m in matrices]
    operation.pointers = [[block.pointer for block in blocks] for blocks in operation.arrays]
    return operation


def test_block_sparse_contraction_computes_only_the_listed_blocks(cutensor):
    sections = [2, 3]
    places = [(1, 1), (0, 0), (0, 1)], [(0, 0), (1, 0)], [(0, 0), (1, 1)]
    a, b, c = (
        {(i, j): random((sections[i], sections[j]), seed=seed) for i, j in each}
        for seed, each in enumerate(places)
    )
    operation = block_product(cutensor, [a, b, c], sections)
    assert operation.plan() == operation.estimate("DEFAULT") > 0
    operation.launch(2, 3)
    first, last = (block.get().T for block in operation.arrays[2])
    assert_close(first, 2 * (widened(a[0, 0]) @ b[0, 0] + a[0, 1] @ b[1, 0]) + 3 * c[0, 0])
    assert_close(last, 3 * c[1, 1])

    operation.pointers[2][1] = operation.pointers[0][0]
    operation.launch(1, 0)
    assert simulator.take_fault().startswith("race: D overlaps A")


@pytest.mark.parametrize(("is_reproducible", "expected"), [(0, {0, 1}), (1, {0})])
def test_block_sparse_sums_repeat_only_on_request(cutensor, is_reproducible, expected):
    one = np.ones((1, 1), np.float32)
    a = {(0, j): one * term for j, term in enumerate([1, 2**30, -(2**30)])}
    b = {(j, 0): one for j in range(3)}
    operation = block_product(cutensor, [a, b, {(0, 0): one}], [1, 1, 1])
    operation.set(Describe.BLOCKSPARSE_REPRODUCIBLE, ctypes.c_int32(is_reproducible))
    results = set()
    for _ in range(2):
        operation.launch(1, 0)
        results.add(operation.arrays[2][0].get().item())
    assert results == expected


def test_block_sparse_rules(cutensor):
    for blocks, options, reason in [
        ([(0, 2)], {}, "outside the sections"),
        ([(0, 0), (0, 0)], {}, "listed twice"),
        ([(0, 0), (1, 1)], {"strides": [1, 2, 3, 1]}, "not in one order"),
        ([(0, 0)], {"code": 2}, "takes that dtype"),
    ]:
        with refused(reason):
            sparse_matrix(cutensor, [2, 3], [2, 3], blocks, **options)
    x, twin, other = (sparse_matrix(cutensor, s, s, [(0, 0)]) for s in ([2, 3], [2, 3], [3, 2]))
    kind = "block_sparse_contraction"
    with refused("same descriptor object"):
        Operation(cutensor, kind, "ij jk ik ik", [x, x, x, twin])
    with refused("extents differ"):
        Operation(cutensor, kind, "ij jk ik", [x, other, x])
    with refused("only IDENTITY"):
        Operation(cutensor, kind, "ij jk ik", [x, x, x], unary=["CONJ"])
    with refused("no such attribute"):
        Operation(cutensor, kind, "ij jk ik", [x, x, x]).get(Describe.FLOPS, ctypes.c_float())
