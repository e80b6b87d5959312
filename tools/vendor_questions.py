"""Ask the GPU at hand what the vendors' documents leave open. It only prints the answers."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Callable

import numpy as np

import adapter as ad
from adapter._backends import backend_for
from adapter._backends.cuda import CudaBackend
from adapter._backends.cuda.cublaslt import Matrix, Product

DEVICE = ad.Device("cuda")
SIZE = 16


def through_epilogue(epilogue: str, values: list[float]) -> list[float]:
    """cuBLASLt's epilogue of each value, as the product of a column of them and a row of ones."""
    backend = backend_for(DEVICE)
    assert isinstance(backend, CudaBackend)
    column, ones = ad.tensor(values, device=DEVICE), ad.ones(SIZE, device=DEVICE)
    result = ad.empty(SIZE, len(values), device=DEVICE)
    shapes = [(len(values), 1), (1, SIZE), (len(values), SIZE)]
    a, b, d = (Matrix(ad.float32, rows, columns, rows, 0, 4, False) for rows, columns in shapes)
    product = Product("question", backend.gpu, a, b, d, 1, epilogue, 0)
    workspace = ad.empty(product.workspace_bytes, dtype=ad.uint8, device=DEVICE)
    with backend.default_queue:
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


def cutensor_version() -> str:
    if importlib.util.find_spec("nvmath") is None:
        return "unknown, since nvmath-python is missing"
    from nvmath.bindings import cutensor

    try:
        return str(cutensor.get_version())
    except RuntimeError:
        return "cuTENSOR is missing; no op uses it yet"


QUESTIONS: dict[str, Callable[[], str]] = {
    "cuBLASLt's ReLU of NaN": relu_of_nan,
    "cuBLASLt's GELU": gelu_formula,
    "2-byte aligned views with a bias": lambda: route_of_linear(32, 64, 64, skip=1),
    "odd sizes with a bias": lambda: route_of_linear(7, 33, 61, skip=0),
    "alignment of pool memory": pool_alignment,
    "PyTorch streams have __cuda_stream__": torch_stream_protocol,
    "cuTENSOR's version": cutensor_version,
}


def main() -> int:
    unanswered = 0
    for question, ask in QUESTIONS.items():
        try:
            print(f"{question}: {ask()}")
        except Exception as error:  # One question must not cost the answers to the others.
            print(f"{question}: no answer: {error!r}")
            unanswered += 1
    return unanswered


if __name__ == "__main__":
    raise SystemExit(main())
