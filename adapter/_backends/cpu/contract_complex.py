"""A complex contraction as one real one, which reads the larger factor once and as it lies."""

from __future__ import annotations

from ..._core.formula import operands
from ..._core.layout import memory_order
from ..._core.primitives import Contract
from ..._core.value import Value
from ..contractions import without_repeats

A, B = operands(2)


def lower(work: Contract) -> None:
    out = work.out
    kept = [axis for axis in memory_order(out.strides) if out.shape[axis] > 1]

    def has_fastest_mode(x: Value) -> bool:
        return bool(kept and x.strides[kept[-1]])

    b, a = sorted(
        [work.b, work.a], key=lambda x: (without_repeats(x).numel, not has_fastest_mode(x))
    )
    runs_with_result = has_fastest_mode(a) and a.strides[kept[-1]] == 1
    if runs_with_result and not has_fastest_mode(b) and out.numel < without_repeats(a).numel:
        _by_four_products(out, a, b)
    else:
        _by_matrices(out, a, b, has_fastest_mode(b))


def _by_four_products(out: Value, a: Value, b: Value) -> None:
    """Each part of `a` by each part of `b`, and then maps that join them."""
    rank, (real, imag) = out.ndim, out.parts()
    sums = out.program.empty(
        (*out.shape, 2, 2), real.dtype, [rank, *memory_order(out.strides), rank + 1]
    )

    def with_parts(x: Value, *strides: int) -> Value:
        own = x.parts()[0]
        shape = (*sums.shape, *x.shape[rank:])
        return own.restride(shape, (*own.strides[:rank], *strides, *own.strides[rank:]))

    out.program.emit(Contract(sums, with_parts(a, 0, 1), with_parts(b, 1, 0)))
    rr, ri, ir, ii = (sums.select(rank, i).select(rank, j) for i in (0, 1) for j in (0, 1))
    out.program.map(real, A - B, rr, ii, compute=real.dtype)
    out.program.map(imag, A + B, ri, ir, compute=real.dtype)


def _by_matrices(out: Value, a: Value, b: Value, b_has_fastest_mode: bool) -> None:
    """Each number of `b` becomes the 2 x 2 matrix that multiplies by it."""
    program, (real, imag) = out.program, without_repeats(b).parts()
    # The result's part joins a dense run of the result, or else the part of `a` joins the sum's.
    written, read = b.ndim, b.ndim + 1
    slowest, fastest = (read, written) if b_has_fastest_mode else (written, read)
    order = [slowest, *memory_order(b.strides), fastest]
    matrices = program.empty((*real.shape, 2, 2), real.dtype, order)
    entries = [(A, real), (-A, imag), (A, imag), (A, real)]
    for number, (formula, part) in enumerate(entries):
        entry = matrices.select(read, number % 2).select(written, number // 2)
        program.map(entry, formula, part, compute=real.dtype)

    shape, axes = (*a.shape, 2, 2), [*range(out.ndim), written, *range(out.ndim, b.ndim), read]
    pairs, target = a.parts()[0], out.parts()[0]
    program.emit(
        Contract(
            target.restride((*out.shape, 2), (*target.strides, 1)),
            pairs.restride(shape, (*pairs.strides, 0, 1)).permute(axes),
            matrices.broadcast(shape).permute(axes),
        )
    )
