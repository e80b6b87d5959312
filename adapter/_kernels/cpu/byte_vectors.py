"""Operations on vectors of 32 bytes that LLVM has no portable name for.

Each is one or two instructions with AVX2, and gives the same bits without.
"""

from __future__ import annotations

from collections.abc import Sequence

from . import target
from .language import (
    I8,
    I16,
    I32,
    Reg,
    call,
    constant,
    constants,
    load,
    loop,
    select,
    shuffle,
    stack_bytes,
    store,
    vector,
)

BYTES = 32


def look_up(table: Sequence[int], indices: Reg) -> Reg:
    """table[indices], for a table of 16 bytes."""
    entries = constants([*table, *table], I8)
    if target.HAS_AVX2:
        return call("llvm.x86.avx2.pshuf.b", vector(I8, BYTES), entries, indices)
    stored, found = stack_bytes(BYTES), stack_bytes(BYTES)
    store(stored, entries)
    store(found, indices)
    for i in loop(0, BYTES):
        store(found + i, load(stored + load(found + i, I8), I8))
    return load(found, I8, BYTES)


def interleave(first: Reg, second: Reg) -> tuple[Reg, Reg]:
    """Alternate the lanes of two vectors within each half: the earlier lanes, then the later."""
    lanes, quarter = first.lanes, first.lanes // 4
    earlier = [
        half + i + source
        for half in (0, 2 * quarter)
        for i in range(quarter)
        for source in (0, lanes)
    ]
    return shuffle(first, second, earlier), shuffle(first, second, [i + quarter for i in earlier])


def small_products(pairs: Sequence[tuple[Reg, Reg]]) -> Reg:
    """Lane i of 8 is the sum of the products of bytes 4i to 4i + 3, over all pairs of vectors.

    The first of a pair is unsigned and the second is within ±127. The largest bytes of the first
    ones must add up to 128 at most, so that nothing overflows or saturates in 16 bits.
    """
    if target.HAS_VNNI:
        total = constant(0, I32, BYTES // 4)
        for pair in pairs:
            words = (x.regrouped(I32) for x in pair)
            total = call("llvm.x86.avx512.vpdpbusd.256", total.ir.type, total, *words)
        return total
    first, *others = (_neighbouring_products(*pair) for pair in pairs)
    sums = sum(others, first)
    if target.HAS_AVX2:
        return call("llvm.x86.avx2.pmadd.wd", vector(I32, 8), sums, constant(1, I16, sums.lanes))
    return _neighbouring_sums(sums.cast("sext", I32))


def signed_products(pairs: Sequence[tuple[Reg, Reg]], sums: Reg) -> Reg:
    """As `small_products`, where the first of a pair is any signed byte.

    `sums` are the products of the second ones with ones.
    """
    if target.HAS_VNNI:  # It has no 16-bit step, so any unsigned byte will do.
        return small_products([(a ^ -128, b) for a, b in pairs]) - sums * 128
    first, *others = (small_products([(abs(a), _times_sign(b, a))]) for a, b in pairs)
    return sum(others, first)


def _times_sign(x: Reg, sign: Reg) -> Reg:
    if target.HAS_AVX2:
        return call("llvm.x86.avx2.psign.b", vector(I8, BYTES), x, sign)
    return select(sign < 0, -x, x)


def _neighbouring_products(unsigned: Reg, signed: Reg) -> Reg:
    if target.HAS_AVX2:
        return call("llvm.x86.avx2.pmadd.ub.sw", vector(I16, BYTES // 2), unsigned, signed)
    return _neighbouring_sums(unsigned.cast("zext", I16) * signed.cast("sext", I16))


def _neighbouring_sums(x: Reg) -> Reg:
    return shuffle(x, x, range(0, x.lanes, 2)) + shuffle(x, x, range(1, x.lanes, 2))
