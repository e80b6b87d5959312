"""Hands matrices to cuBLASLt as they lie, for every primitive that comes down to a GEMM."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..._core.dtype import uint8
from ..._core.layout import Shape, alignment_of, collapse
from ..._core.value import Number, Value
from ..routing import Refused, Route
from ..rows import Rows
from .cublaslt import RANKS, Matrix, Product
from .queue import CudaQueue
from .runtime import runtime_of

MAX_SIZE = 2**31 - 1
# Many of the library's kernels put the batch on a grid axis that ends here.
_MAX_BATCH = 65535
# A launch of this many multiply-adds fills a GPU for longer than the next takes to queue.
_LONG_LAUNCH, _MAX_LONG_LAUNCHES = 1 << 30, 128


class Gemm(NamedTuple):
    """out = activation(factors * scales * a @ b + beta * addend + bias), on `[..., rows, columns]`.

    `out`, `a` and `b` must be addressable, and `out` must have dense rows if there is a bias or a
    scale. The addend may lie anyhow, and its dtype need only convert exactly to that of `out`.
    """

    out: Value
    a: Value
    b: Value
    addend: Value | None = None
    bias: Value | None = None  # An entry for each column.
    activation: str = ""
    factors: tuple[Number, ...] = ()
    beta: Number | None = None
    # Of float8 operands: one element each, or both vectors, over the rows and over the columns.
    scale_a: Value | None = None
    scale_b: Value | None = None
    fast_accumulation: bool = False


def cublaslt_routes(name: str, lower: Callable[[Any, int], None], autotune: bool) -> list[Route]:
    """`lower` takes the work and the rank of an algorithm in the heuristic's list."""
    routes = [Route(name, "cublaslt", lambda work: lower(work, 0))]
    for rank in range(1, RANKS) if autotune else ():
        ranked = functools.partial(_with_rank, lower, rank)
        routes.append(Route(f"{name}, algorithm {rank}", "cublaslt", ranked, tuning_only=True))
    return routes


def _with_rank(lower: Callable[[Any, int], None], rank: int, work: Any) -> None:
    lower(work, rank)


def succeeds(out: Value, lower: Callable[[], None]) -> bool:
    """If `lower` is refused, what it has launched is taken back."""
    launches = out.program.launches
    before = len(launches)
    try:
        lower()
    except Refused:
        del launches[before:]
        return False
    return True


def leading_of(rows: int, columns: int, row_stride: int, column_stride: int) -> int:
    """The distance between rows if cuBLASLt can address them, and otherwise 0."""
    distance = row_stride if rows > 1 else columns
    has_dense_rows = column_stride == 1 or columns == 1
    return distance if has_dense_rows and columns <= distance <= MAX_SIZE >= rows else 0


def leading(x: Value) -> int:
    """`leading_of` a batch of matrices, which must also run forward."""
    runs_forward = min(x.strides[:-2], default=0) >= 0
    return leading_of(*x.shape[-2:], *x.strides[-2:]) if runs_forward else 0


def is_aligned(x: Value) -> bool:
    """The library moves whole elements, but imported complex numbers may lie half of one off."""
    return x.alignment >= x.dtype.itemsize


def is_addressable(x: Value) -> bool:
    return bool(leading(x) or leading(x.swap(-1, -2)))


def launch_count(*matrices: Value) -> int:
    """cuBLASLt has one batch stride, so any other batch axis is a loop."""
    if matrices[0].ndim <= 3:
        return 1
    sizes, _ = collapse(matrices[0].shape[:-2], [x.strides[:-2] for x in matrices])
    return math.prod(sizes) // max(sizes)


def are_few(launches: int, multiply_adds: int, always_few: int) -> bool:
    are_long = multiply_adds >= launches * _LONG_LAUNCH and launches <= _MAX_LONG_LAUNCHES
    return launches <= always_few or are_long


def launch_gemm(gemm: Gemm, rank: int) -> None:
    """If it raises Refused, it has launched nothing."""
    out, a, b, addend = gemm[:4]
    if not leading(out):
        out, a, b = out.swap(-1, -2), b.swap(-1, -2), a.swap(-1, -2)
        addend = addend and addend.swap(-1, -2)
    if out.ndim > 2:
        rows = Rows([out, a, b], inner=2)
        batched = rows(out), rows(a), rows(b)
    else:
        batched = out, a, b
    direct = addend and addend.view(batched[0].shape)
    launches = None
    is_readable = direct and direct.dtype is out.dtype and is_aligned(direct)
    if direct and is_readable and (leading(direct) or _repeats_one_row(direct)):
        launches = _plan(gemm, (*batched, direct), rank)
    if not launches:
        launches = _plan(gemm, (*batched, batched[0]) if addend else batched, rank)
        if not launches:
            raise Refused("it has no algorithm for these shapes, dtypes and alignments")
        if addend and gemm.addend is not gemm.out:
            out.program.copy(out, addend)
    for product, matrices in launches:
        _launch(gemm, product, *matrices)


def _plan(
    gemm: Gemm, matrices: tuple[Value, ...], rank: int
) -> list[tuple[Product, list[Value]]] | None:
    """cuBLASLt is column-major, so it computes the transpose: out.T = b.T @ a.T."""
    program, gpu = gemm.out.program, runtime_of(gemm.out).gpu
    scales = gemm.scale_b, gemm.scale_a
    products: dict[object, Product] = {}
    launches = []
    for count, part in _parts(matrices):
        d, right, left, *addend = layouts = [_matrix(x) for x in part]
        product = products.get(key := (count, *layouts))
        if product is None:
            product = products[key] = Product(
                program.op, gpu, left, right, d, count, _epilogue(gemm),
                gemm.bias.alignment if gemm.bias else 0,
                c=addend[0] if addend else None,
                scale_alignments=[x.alignment if x else 0 for x in scales],
                vector_scales=bool(gemm.scale_a and gemm.scale_a.ndim),
                allow_tf32=program.preferences.allow_tf32,
                fast_accumulation=gemm.fast_accumulation,
                rank=rank,
            )  # fmt: skip
            if not product.is_supported:
                return None
        launches.append((product, part))
    return launches


def _parts(matrices: tuple[Value, ...]) -> Iterator[tuple[int, list[Value]]]:
    """The batches of one launch each. They run along the longest batch axis."""
    sizes = matrices[0].shape[:-2]
    total = max(sizes, default=1)
    if len(sizes) <= 1 and total <= _MAX_BATCH:
        yield total, list(matrices)
        return
    along = sizes.index(total)
    steps = [_MAX_BATCH if axis == along else 1 for axis in range(len(sizes))]
    for index in itertools.product(*map(range, [0] * len(sizes), sizes, steps)):
        count = min(_MAX_BATCH, total - index[along])
        yield count, [_batch_at(x, index, along, count) for x in matrices]


def _batch_at(x: Value, index: Shape, along: int, count: int) -> Value:
    skip = sum([position * stride for position, stride in zip(index, x.strides, strict=False)])
    return x.restride((count, *x.shape[-2:]), (x.strides[along], *x.strides[-2:]), skip)


def _repeats_one_row(x: Value) -> bool:
    return x.has_dense_rows and x.shape[-2] > 1 and x.strides[-2] == 0 <= min(x.strides[:-1])


def _matrix(x: Value) -> Matrix:
    """The transpose of `[rows, columns]`, or of `[count, rows, columns]`."""
    (rows, columns), (row_stride, column_stride) = x.shape[-2:], x.strides[-2:]
    distance = leading_of(rows, columns, row_stride, column_stride)
    transposed = not distance and not _repeats_one_row(x)
    if transposed:
        rows, columns = columns, rows
        distance = leading_of(rows, columns, column_stride, row_stride)
    stride = x.strides[0] if x.ndim > 2 and x.shape[0] > 1 else 0
    # Every column of every matrix has to start as aligned as we say.
    alignment = alignment_of((distance | stride) * x.dtype.itemsize, x.alignment)
    return Matrix(x.dtype, columns, rows, distance, stride, alignment, transposed)


def _epilogue(gemm: Gemm) -> str:
    if gemm.bias:
        return f"{gemm.activation}_BIAS" if gemm.activation else "BIAS"
    return gemm.activation or "DEFAULT"


def _launch(gemm: Gemm, product: Product, out: Value, a: Value, b: Value, *addend: Value) -> None:
    program = out.program
    workspace = program.empty((product.workspace_bytes,), uint8)
    pointers = filter(None, (gemm.bias, gemm.scale_b, gemm.scale_a))
    passed: list[Value | Number] = [b, a, out, workspace, *pointers, *addend]
    run = functools.partial(_run, product)
    if gemm.factors or gemm.beta:
        passed += [*gemm.factors, *([gemm.beta] if gemm.beta else [])]
        run = _scaling_run(product, len(gemm.factors), None if gemm.beta else len(addend))
    kernel = f"matmul, epilogue {_epilogue(gemm)}" + ", with addend" * len(addend)
    program.launch(run, passed, "cuBLASLt", kernel + ", TF32" * product.uses_tf32)


def _run(product: Product, queue: CudaQueue, *addresses: int) -> None:
    product.run(int(queue.handle), *addresses)


def _scaling_run(product: Product, factors: int, beta: int | None) -> Any:
    """Its last operands are the factors of alpha and then, unless it is given here, beta."""
    numbers = factors + (beta is None)

    def run(queue: CudaQueue, *operands: Any) -> None:
        alpha = math.prod(operands[-numbers:][:factors])
        product.set_scalars(alpha, operands[-1] if beta is None else beta)
        product.run(int(queue.handle), *operands[:-numbers])

    return run
