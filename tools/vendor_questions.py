"""Ask the GPU at hand what the vendors' documents leave open. It only prints the answers."""

from __future__ import annotations

import functools
import itertools
import logging
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import adapter as ad
from adapter import cutensor
from adapter._backends import backend_for
from adapter._backends.cuda import CudaBackend, pointers
from adapter._backends.cuda.cublaslt import Matrix, Product
from adapter._backends.cuda.cutensor import library, plans
from adapter._backends.cuda.driver import device_count
from adapter._core.cutensor_options import CutensorOptions

DEVICE = ad.Device("cuda")
SIZE = 16


def cuda_backend() -> CudaBackend:
    backend = backend_for(DEVICE)
    assert isinstance(backend, CudaBackend)
    return backend


def through_epilogue(epilogue: str, values: list[float]) -> list[float]:
    """cuBLASLt's epilogue of each value, as the product of a column of them and a row of ones."""
    backend = cuda_backend()
    column, ones = ad.tensor(values, device=DEVICE), ad.ones(SIZE, device=DEVICE)
    result = ad.empty(SIZE, len(values), device=DEVICE)
    shapes = [(len(values), 1), (1, SIZE), (len(values), SIZE)]
    a, b, d = (Matrix(ad.float32, rows, columns, rows, 0, 4, False) for rows, columns in shapes)
    product = Product("question", backend.gpu, a, b, d, 1, epilogue, 0)
    workspace = ad.empty(product.workspace_bytes, dtype=ad.uint8, device=DEVICE)
    with backend.default_queue.turn(), backend.default_queue:
        addresses = (x.data_ptr() for x in (column, ones, result, workspace))
        product.run(backend.default_queue.native_handle, *addresses)
    return list(result[0].tolist())


def relu_of_nan() -> str:
    return str(through_epilogue("RELU", [math.nan, 1.0])[0])


def gelu_formula() -> str:
    x = np.linspace(-4, 4, 64)
    found = np.array(through_epilogue("GELU", x.tolist()))
    with_tanh = x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    with_erf = x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
    from_tanh, from_erf = (abs(found - formula).max() for formula in (with_tanh, with_erf))
    return f"{from_tanh:.1e} from the tanh form, {from_erf:.1e} from the erf form"


def route_of_linear(rows: int, columns: int, depth: int, skip: int) -> str:
    def ones(*shape: int) -> ad.Tensor:
        flat = ad.ones(math.prod(shape) + skip, dtype=ad.bfloat16, device=DEVICE)
        return flat[skip:].reshape(shape)

    explanation = ad.explain(ad.ops.linear, ones(rows, depth), ones(columns, depth), ones(columns))
    is_right = explanation.result.tolist() == [[depth + 1] * columns] * rows
    kernels = "; ".join(f"{step.library} {step.kernel}" for step in explanation.steps)
    return f"{kernels}: {'right' if is_right else 'WRONG'}"


def pool_alignment() -> str:
    blocks = [ad.empty(size, dtype=ad.uint8, device=DEVICE) for size in (1, 2, 3, 100, 257, 70001)]
    return (
        f"{min(block.data_ptr() & -block.data_ptr() for block in blocks)} bytes (256 are assumed)"
    )


def torch_stream_protocol() -> str:
    import torch

    return f"{hasattr(torch.cuda.Stream, '__cuda_stream__')} in PyTorch {torch.__version__}"


def on_gpu(values: Any) -> ad.Tensor:
    return ad.tensor(np.asarray(values, np.float32)).to(DEVICE)


def whole_numbers(*shape: int, seed: int = 0) -> Any:
    """So small that every float dtype holds them, and float32 their sums of products."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float64)


def verdict(result: ad.Tensor, expected: Any) -> str:
    found = np.array(result.tolist())
    wrong = np.count_nonzero(found != expected)
    return f"WRONG in {wrong} of {found.size} places" if wrong else "right"


def checked(expected: Any, function: Callable[..., ad.Tensor], *given: Any, **options: Any) -> str:
    """The launches too, since a case that a library refuses goes another way."""
    explanation = ad.explain(function, *given, **options)
    kernels = " + ".join(f"{step.library} {step.kernel}" for step in explanation.steps)
    return f"{kernels}: {verdict(explanation.result, expected)}"


def addend_of_one_row(rows: int, columns: int) -> str:
    a, b, row = whole_numbers(rows, 32), whole_numbers(32, columns, seed=1), whole_numbers(columns)
    addend = on_gpu(row).expand(rows, columns)
    options = {"addend": addend, "beta": 2, "library": "cublaslt"}
    return checked(a @ b + 2 * row, ad.ops.contract, "ik,kj->ij", on_gpu(a), on_gpu(b), **options)


def float8_product(rows: int, columns: int, depth: int, dtype: ad.DType, vectors: bool) -> str:
    a, weight = whole_numbers(rows, depth), whole_numbers(columns, depth, seed=1)
    x, w = (ad.tensor(each).cast(ad.float8_e4m3fn).to(DEVICE) for each in (a, weight))
    by_row, by_column = (2.0 ** whole_numbers(n if vectors else 1, seed=n) for n in (rows, columns))
    expected = a @ weight.T * by_row[:, None] * by_column
    scales = on_gpu(by_row), on_gpu(by_column)
    return f"{dtype} by " + checked(expected, ad.ops.scaled_mm, x, w.T, *scales, out_dtype=dtype)


def float8_products(rows: int, columns: int, depth: int, vectors: bool = False) -> str:
    dtypes = (ad.bfloat16, ad.float32)
    return "; ".join(float8_product(rows, columns, depth, dtype, vectors) for dtype in dtypes)


def zero_alpha_over_nan(library: str) -> str:
    bad, ones = on_gpu(np.full((32, 32), math.nan)), on_gpu(np.ones((32, 32)))
    result = ad.ops.contract("ik,kj->ij", bad, ones, alpha=0, library=library)
    return "keeps it, as ours do" if np.isnan(result.tolist()).all() else "hides it"


def zero_beta_over_nan(library: str) -> str:
    """Every result without an addend relies on this. A long sum is split, by other kernels."""
    answers = []
    for depth in (32, 8192):
        a, b = whole_numbers(32, depth), whole_numbers(depth, 32, seed=1)
        out = on_gpu(np.full((32, 32), math.nan))
        ad.ops.contract("ik,kj->ij", on_gpu(a), on_gpu(b), out=out, library=library)
        answers.append(f"a sum of {depth}: {verdict(out, a @ b)}")
    return "; ".join(answers)


def pointer_without_context() -> str:
    x = on_gpu([1])
    with ThreadPoolExecutor(1) as thread:
        device, _ = thread.submit(pointers.locate, x.data_ptr()).result()
    return "right" if device is x.device else f"WRONG: {device}"


def copy_between_pools() -> str:
    """Neither pool is opened to the other GPU, which only kernels should need."""
    if device_count() < 2:
        return "there is only one GPU"
    values = whole_numbers(1 << 16)
    return verdict(on_gpu(values).to("cuda:1"), values)


def operand(modes: str, strides: Sequence[int], dtype: ad.DType = ad.float32) -> plans.Operand:
    """Each mode has extent 2."""
    descriptor = plans.Dense(dtype, (2,) * len(modes), tuple(strides), 256)
    return plans.Operand(descriptor, tuple(map(ord, modes)))


def raw_plan(kind: plans.Kind, operands: list[plans.Operand], *operators: str) -> plans.Plan:
    """It goes past the rewrites, which would avoid the very cases in question."""
    operation = plans.Operation(kind, operands, operators, "32F")
    return plans.Plan("question", cuda_backend().memory, operation, CutensorOptions())


def contraction_with(modes: str, strides: Sequence[int], expected: list[float]) -> str:
    """A view of 1, 2, 3 and so on, times two ones along j (or i, for a scalar), to a vector."""
    b = operand("j" if modes else "i", [1])
    d = operand("i", [1])
    try:
        plan = raw_plan(plans.CONTRACTION, [operand(modes, strides), b, d, d])
    except ad.VendorError as error:
        return f"refused ({error})"
    x, ones, out = on_gpu(range(1, 9)), on_gpu([1] * 4), on_gpu([math.nan] * 2)
    workspace = ad.empty(plan.workspace_bytes, dtype=ad.uint8, device=DEVICE)
    queue = cuda_backend().current_queue()
    with queue.turn(), queue:
        plan.run(queue, [1, 0], [each.data_ptr() for each in (x, ones, out, out, workspace)])
    return "right" if out.tolist() == expected else f"WRONG: {out.tolist()}, not {expected}"


def scalar_types(*cases: tuple[plans.Kind, ad.DType, ad.DType]) -> str:
    answers = []
    for kind, source, target in cases:
        result = operand("i", [1], target)
        x = operand("ij", [1, 2], source) if kind is plans.REDUCTION else operand("i", [1], source)
        tensors = kind.arguments.count("t")
        operands = [x] * max(tensors - 2, 1) + [result] * min(tensors - 1, 2)
        try:
            plan = raw_plan(kind, operands, *["ADD"] * (tensors - 2))
            answers.append(f"{kind.name} of {source} to {target}: {plan.scalar_type} scalars")
        except ad.VendorError as error:
            answers.append(f"{kind.name} of {source} to {target}: refused ({error})")
    return "; ".join(answers)


def beside_ours(call: Callable[[], ad.Tensor]) -> str:
    results = []
    for name in ("cutensor", "adapter"):
        with ad.preferences(library=name):
            results.append(call().to("cpu").numpy())
    if np.allclose(results[0], results[1], rtol=1e-5, atol=1e-30, equal_nan=True):
        return "the same as ours"
    return f"{results[0].tolist()}, where ours gives {results[1].tolist()}"


def for_each(names: str, call: Callable[[str], ad.Tensor]) -> str:
    return "; ".join(f"{x}: {beside_ours(functools.partial(call, x))}" for x in names.split())


def zero_scale_over_nan(name: str) -> ad.Tensor:
    x, bad = on_gpu([[1, 2], [3, 4]]), on_gpu([[math.nan] * 2] * 2)
    if name == "contraction":
        return cutensor.contract("ik,kj->ij", x, x, beta=0, addend=bad, out=bad)
    if name == "reduction":
        return cutensor.reduce("ij->j", x, beta=0, addend=bad[0], out=bad[0])
    if name == "trinary-contraction":
        return cutensor.contract("ij,jk,kl->il", x, x, x, out=bad)
    if name == "permutation":
        return cutensor.permute("ij->ji", bad, alpha=0)
    if name == "trinary":  # The header says both that these are read and that they are not.
        return cutensor.elementwise("ij,ij,ij->ij", bad, x, bad, scales=[0, 1, 0])
    return cutensor.elementwise("ij,ij->ij", x, bad, op=name, scales=[1, 0], out=bad)


def long_sum_over_nan() -> str:
    values, out = whole_numbers(4, 1 << 16), on_gpu([math.nan] * 4)
    with ad.preferences(library="cutensor"):
        return verdict(cutensor.reduce("ij->i", on_gpu(values), out=out), values.sum(axis=1))


def product_with_addend() -> str:
    """The addend must be added, whichever operator reduces."""
    values, addend = whole_numbers(4, 3), whole_numbers(4, seed=1)
    options = {"op": "mul", "alpha": 2, "beta": 3, "addend": on_gpu(addend)}
    expected = 2 * values.prod(axis=1) + 3 * addend
    return checked(expected, cutensor.reduce, "ij->i", on_gpu(values), **options)


def mode_in_three_inputs() -> str:
    a, b, c = (whole_numbers(*shape) for shape in ((3, 4, 5), (4, 5, 6), (5, 6, 2)))
    equation = "ijs,jsk,skl->il"
    with ad.preferences(library="cutensor"):
        expected = np.einsum(equation, a, b, c)
        return checked(expected, cutensor.contract, equation, *map(on_gpu, (a, b, c)))


def odd_blocks(x: ad.Tensor) -> cutensor.BlockSparseTensor:
    """They lie end to end, so most are aligned only to their elements."""
    every = list(itertools.product(range(2), repeat=2))
    return cutensor.BlockSparseTensor.from_dense(x, [[3, 5]] * 2, every)


def blocks_over_nan() -> str:
    values, out = whole_numbers(8, 8), odd_blocks(on_gpu(np.full((8, 8), math.nan)))
    x = odd_blocks(on_gpu(values))
    with ad.preferences(library="cutensor"):
        cutensor.contract("ik,kj->ij", x, x, out=out)
    return verdict(out.to_dense(), values @ values)


def blocks_twice_in_a_graph() -> str:
    """A graph outlives the host arrays of block addresses, and both calls share one plan."""

    def cube(x: ad.Tensor) -> ad.Tensor:
        blocks = odd_blocks(x)
        square = cutensor.contract("ik,kj->ij", blocks, blocks)
        return cutensor.contract("ik,kj->ij", square, blocks).to_dense()

    captured, turns = ad.capture(cube), [whole_numbers(8, 8, seed=turn) for turn in range(4)]
    with ad.preferences(library="cutensor"):
        results = [captured(on_gpu(values)) for values in turns]
    return verdict(results[-1], np.linalg.matrix_power(turns[-1], 3))


def moved_unchanged(values: Any) -> str:
    with ad.preferences(library="cutensor"):
        found = cutensor.permute("i->i", ad.tensor(values).to(DEVICE)).to("cpu").numpy()
    return "unchanged" if found.tobytes() == values.tobytes() else f"{values} became {found}"


def with_nan(name: str) -> ad.Tensor:
    x = on_gpu([[math.nan, 1], [2, math.nan]])
    joined = cutensor.elementwise("i,i->i", x[0], x[1], op=name)
    return ad.ops.cat([joined, cutensor.reduce("ij->i", x, op=name)])


def at_extremes(name: str) -> ad.Tensor:
    return cutensor.permute("i->i", on_gpu([-100, -20, 1e-5, 20, 100, math.nan]), unary=name)


def execute_call(name: str, x: ad.Tensor) -> ad.Tensor:
    if name == "block-sparse":
        blocks = cutensor.BlockSparseTensor.from_dense(x, [[2, 2]] * 2, [(0, 0), (0, 1), (1, 1)])
        return cutensor.contract("ik,kj->ij", blocks, blocks).to_dense()
    calls: dict[str, Callable[[], ad.Tensor]] = {
        "contraction": lambda: cutensor.contract("ik,kj->ij", x, x),
        "trinary-contraction": lambda: cutensor.contract("ij,jk,kl->il", x, x, x),
        "reduction": lambda: cutensor.reduce("ij->j", x),
        "permutation": lambda: cutensor.permute("ij->ji", x),
        "binary": lambda: cutensor.elementwise("ji,ij->ij", x, x),
        "trinary": lambda: cutensor.elementwise("ji,ij,ij->ij", x, x, x),
    }
    return calls[name]()


def replayed(name: str) -> ad.Tensor:
    captured = ad.capture(functools.partial(execute_call, name))
    return [captured(on_gpu(np.arange(16).reshape(4, 4) + turn)) for turn in range(4)][-1]


def with_jit(name: str) -> ad.Tensor:
    with cutensor.preferences(jit=name == "with"):
        return execute_call("contraction", on_gpu(np.arange(16).reshape(4, 4)))


_TERMS = (plans.PERMUTATION, plans.BINARY, plans.TRINARY, plans.REDUCTION)
CUTENSOR_QUESTIONS: dict[str, Callable[[], str]] = {
    "a contraction without JIT and with it": lambda: for_each("without with", with_jit),
    "each call, replayed from a graph": lambda: for_each(
        "contraction trinary-contraction reduction permutation binary trinary block-sparse",
        replayed,
    ),
    "a zero stride": lambda: contraction_with("ij", [1, 0], [2, 4]),
    "overlapping strides": lambda: contraction_with("ij", [1, 1], [3, 5]),
    "strides that interleave": lambda: contraction_with("ij", [2, 3], [5, 9]),
    "a mode in one input alone": lambda: contraction_with("ijk", [1, 2, 4], [16, 20]),
    "an input of rank 0": lambda: contraction_with("", [], [1, 1]),
    "a repeated input mode": lambda: contraction_with("iij", [1, 2, 4], [6, 12]),
    "conversions of bfloat16": lambda: scalar_types(
        (plans.PERMUTATION, ad.bfloat16, ad.float32), (plans.PERMUTATION, ad.float32, ad.bfloat16)
    ),
    "scalars for 16-bit floats": lambda: scalar_types(
        *[(kind, dtype, dtype) for kind in _TERMS for dtype in (ad.float16, ad.bfloat16)]
    ),
    "a zero scale over NaN": lambda: for_each(
        "contraction trinary-contraction reduction permutation trinary add mul max",
        zero_scale_over_nan,
    ),
    "a zero beta over NaN": lambda: zero_beta_over_nan("cutensor"),
    "a long reduction over NaN": long_sum_over_nan,
    "a zero alpha over a NaN factor": lambda: zero_alpha_over_nan("cutensor"),
    "a reduction by products, with an addend": product_with_addend,
    "a mode summed over three inputs": mode_in_three_inputs,
    "a permutation of subnormals and -0": lambda: moved_unchanged(np.array([1e-40, -0.0], "f4")),
    "a permutation of complex infinity": lambda: moved_unchanged(np.array([math.inf, 1], "c8")),
    "NaN in a maximum or minimum": lambda: for_each("max min", with_nan),
    "activations far from zero": lambda: for_each(
        "relu sigmoid silu softplus mish tanh", at_extremes
    ),
    # These come last, since a bad address would end all later work on the GPU.
    "blocks of odd sizes, over NaN": blocks_over_nan,
    "two block-sparse calls in a graph": blocks_twice_in_a_graph,
}
QUESTIONS: dict[str, Callable[[], str]] = {
    "cuBLASLt's ReLU of NaN": relu_of_nan,
    "cuBLASLt's GELU": gelu_formula,
    "2-byte aligned views with a bias": lambda: route_of_linear(32, 64, 64, skip=1),
    "odd sizes with a bias": lambda: route_of_linear(7, 33, 61, skip=0),
    "a C matrix with leading dimension 0": lambda: "; ".join(
        addend_of_one_row(*shape) for shape in ((256, 128), (19, 21))
    ),
    "vectors of float8 scales": lambda: float8_products(48, 32, 32, vectors=True),
    "float8 with sizes that are not multiples of 16": lambda: float8_products(3, 24, 32),
    "vectors of float8 scales at such sizes": lambda: float8_products(3, 24, 32, vectors=True),
    "cuBLASLt's zero alpha over a NaN factor": lambda: zero_alpha_over_nan("cublaslt"),
    "cuBLASLt's zero beta over NaN": lambda: zero_beta_over_nan("cublaslt"),
    "a pointer's device, from a thread with no context": pointer_without_context,
    "a copy between two GPUs' pools": copy_between_pools,
    "alignment of pool memory": pool_alignment,
    "PyTorch streams have __cuda_stream__": torch_stream_protocol,
    "cuTENSOR": lambda: library.describe(cuda_backend().gpu),
}


def main() -> int:
    unanswered, questions = 0, dict(QUESTIONS)
    if cutensor.is_available(DEVICE):
        cutensor.set_log_level("error")  # Refusals then give their reasons.
        logging.getLogger("adapter.cutensor").addHandler(logging.NullHandler())
        questions |= {f"cuTENSOR, {name}": ask for name, ask in CUTENSOR_QUESTIONS.items()}
    for question, ask in questions.items():
        try:
            print(f"{question}: {ask()}")
        except Exception as error:  # One question must not cost the answers to the others.
            print(f"{question}: no answer: {error!r}")
            unanswered += 1
    return unanswered


if __name__ == "__main__":
    raise SystemExit(main())
