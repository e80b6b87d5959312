"""Sends a matrix product to cuBLASLt as it lies, copying only what the library cannot address."""

from __future__ import annotations

import functools

from ..._core.arguments import Constant
from ..._core.dtype import float32, uint8
from ..._core.formula import EPILOGUES, IDENTITY, Formula, operands
from ..._core.layout import alignment_of, ceil_div, collapse
from ..._core.primitives import Matmul
from ..._core.value import Value
from ..contractions import lower_without_residual
from ..rows import Rows
from .cublaslt import Matrix, Product
from .launch import launch, pack_length
from .queue import CudaQueue
from .runtime import runtime_of

# cuBLASLt's GELU is the tanh form, so the exact one must not go there. Its ReLU is max(x, 0), which
# may hide a NaN; ours commutes with rounding, so it follows in place, with only the bias fused.
_RELU = EPILOGUES["relu"]
_FUSED = {IDENTITY: "", _RELU: "", EPILOGUES["gelu_tanh"]: "GELU"}
_MAX_SIZE = 2**31 - 1
# Many of the library's kernels put the batch on a grid axis that ends here.
_MAX_BATCH = 65535
# Up to this many rows, reading 16-bit weights again for each four beats widening them once.
_FEW_ROWS = 16
_THREADS = 128


def lower_matmul(work: Matmul) -> None:
    out, a, b, bias, epilogue, residual = work
    if residual:
        lower_without_residual(work)
        return
    mixed = b.dtype is not a.dtype
    too_large = max(*out.shape[-2:], a.shape[-1]) > _MAX_SIZE
    if too_large or (mixed and out.shape[-2] <= _FEW_ROWS):
        _lower_to_dot_products(work)
        return
    if mixed:
        b = _repacked(b, widen=True)
    a, b = (x if _leading(x) or _leading(x.swap(-1, -2)) else _repacked(x) for x in (a, b))
    if not _is_one_batch(a, b):
        a, b = (x if x.is_dense or not any(x.strides[:-2]) else x.copy() for x in (a, b))

    is_writable = _leading(out) and _is_one_batch(out, a, b)
    is_fusable = epilogue in _FUSED and (bias is None or _is_bias_vector(bias, out))
    if is_writable and is_fusable and _try_cublaslt(out, a, b, bias, _FUSED[epilogue]):
        if epilogue == _RELU:
            out.program.map(out, epilogue, out, compute=float32)
        return
    product = out.program.empty(out.shape, float32)
    if not _is_one_batch(product, a, b):
        a, b = a.copy(), b.copy()
    if not _try_cublaslt(product, a, b, None, ""):
        _lower_to_dot_products(Matmul(out, a, b, bias, epilogue))
    elif bias is None:
        out.program.map(out, epilogue, product, compute=float32)
    else:
        out.program.map(out, _after_bias(epilogue), product, bias, compute=float32)


def _try_cublaslt(out: Value, a: Value, b: Value, bias: Value | None, activation: str) -> bool:
    """cuBLASLt is column-major, so it computes the transpose: out.T = b.T @ a.T."""
    program, runtime = out.program, runtime_of(out)
    rows = Rows([out, a, b], inner=2)
    epilogue = "_".join(filter(None, (activation, "BIAS" if bias else ""))) or "DEFAULT"
    parts = []
    for first in range(0, rows.count, _MAX_BATCH):
        count = min(_MAX_BATCH, rows.count - first)
        matrices = [rows(x).narrow(0, first, count) for x in (b, a, out)]
        left, right, result = map(_matrix, matrices)
        alignment = bias.alignment if bias else 0
        product = Product(program.op, runtime.gpu, left, right, result, count, epilogue, alignment)
        if not product.is_supported:
            return False
        parts.append((product, matrices))
    for product, matrices in parts:
        workspace = program.empty((product.workspace_bytes,), uint8)
        run = functools.partial(_run_product, product)
        passed = [*matrices, workspace, *([bias] if bias else [])]
        program.launch(run, passed, "cuBLASLt", f"matmul, epilogue {epilogue}")
    return True


def _run_product(product: Product, queue: CudaQueue, *addresses: int) -> None:
    product.run(int(queue.handle), *addresses)


def _matrix(batch: Value) -> Matrix:
    """The transpose of a row-major `[count, rows, columns]`."""
    transposed = not _leading(batch)
    stored = batch.swap(-1, -2) if transposed else batch
    count, rows, columns = stored.shape
    leading, stride = _leading(stored), stored.strides[0] if count > 1 else 0
    # Every column of every matrix has to start as aligned as we say.
    alignment = alignment_of((leading | stride) * batch.dtype.itemsize, batch.alignment)
    return Matrix(batch.dtype, columns, rows, leading, stride, alignment, transposed)


def _leading(x: Value) -> int:
    """The distance between rows if cuBLASLt can address them, and otherwise 0."""
    rows, columns = x.shape[-2:]
    leading = x.strides[-2] if rows > 1 else columns
    runs_forward = min(x.strides[:-2], default=0) >= 0
    return leading if x.has_dense_rows and runs_forward and columns <= leading <= _MAX_SIZE else 0


def _is_one_batch(*matrices: Value) -> bool:
    sizes, _ = collapse(matrices[0].shape[:-2], [x.strides[:-2] for x in matrices])
    return len(sizes) == 1


def _is_bias_vector(bias: Value, out: Value) -> bool:
    repeats = all(
        n == 1 or not stride for n, stride in zip(bias.shape[:-1], bias.strides, strict=False)
    )
    return repeats and bias.has_dense_rows and bias.dtype is out.dtype


def _repacked(x: Value, widen: bool = False) -> Value:
    """A dense copy, in x's own orientation, that stays broadcast along the batch axes."""
    batch = [n if stride else 1 for n, stride in zip(x.shape[:-2], x.strides, strict=False)]
    distinct = x.restride((*batch, *x.shape[-2:]), x.strides)
    dtype = float32 if widen else x.dtype
    if x.strides[-2] == 1:
        return distinct.swap(-1, -2).copy(dtype).swap(-1, -2).broadcast(x.shape)
    return distinct.copy(dtype).broadcast(x.shape)


def _after_bias(epilogue: Formula) -> Formula:
    product, bias = operands(2)
    return epilogue.evaluate(
        lambda _: product + bias, lambda value: Formula("constant", literal=value), Formula
    )


def _lower_to_dot_products(work: Matmul) -> None:
    out, a, weight, bias = work.out, work.a, work.b.swap(-1, -2), work.bias
    batch = Rows([out, a, weight, bias], inner=2)
    rows, columns = out.shape[-2:]
    at_once = 1 if rows == 1 else 4
    launch(
        out.program,
        "matmul.cu",
        "matmul_dot",
        [
            *map(Constant, (pack_length(a, weight), at_once, work.epilogue)),
            *(batch.extents, rows, columns, a.shape[-1]),
            *map(batch, (out, a, weight, bias)),
        ],
        blocks=ceil_div(32 * batch.count * ceil_div(rows, at_once) * columns, _THREADS),
        threads=_THREADS,
        length=pack_length(a, weight),
        unaligned=[batch(x) for x in (out, bias) if x],
    )
