"""AVX-512's instructions for bfloat16. They take subnormal numbers for zero, so each has a guard.

A *pair* is two bfloat16 in the place of one float32, the earlier in its low half.
"""

from __future__ import annotations

from llvmlite import ir

from . import target
from .language import (
    F32,
    I1,
    I16,
    I32,
    Reg,
    any_lane,
    builder,
    call,
    constant,
    fma,
    match,
    pick,
    shuffle,
    smaller,
    vector,
)

_LANES = 16
_NAN_OR_SUBNORMAL = 0b1010_0001
# The bits of 2^-56. Products of larger numbers are multiples of 2^-126, and so are their sums.
_SMALLEST_SAFE = (127 - 56) << 7


class _BFloat(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


def can_narrow(values: Reg) -> bool:
    return target.HAS_BFLOAT16 and values.lanes in (_LANES, 2 * _LANES)


def narrow(values: Reg) -> tuple[Reg, Reg]:
    """The nearest bfloat16 as bits, and whether they are unusable: for a NaN or a subnormal."""
    parts, kinds = _registers(values), constant(_NAN_OR_SUBNORMAL, I32)
    odd = [call("llvm.x86.avx512.fpclass.ps.512", vector(I1, _LANES), x, kinds) for x in parts]
    name = "llvm.x86.avx512bf16.cvtne2ps2bf16.512"
    both = call(name, vector(_BFloat(), 2 * _LANES), parts[-1], parts[0]).bits_as(I16)
    return shuffle(both, both, range(values.lanes)), any_lane(odd[0] | odd[-1])


def pair(earlier: Reg, later: Reg) -> Reg:
    """Of float32 that are exactly bfloat16."""
    return ((earlier.bits_as(I32) >> 16) | later.bits_as(I32)).bits_as(F32)


def add_products(left: Reg, right: Reg, total: Reg) -> Reg:
    """total + the dot products of pairs, of which none `is_tiny`."""
    if not target.HAS_BFLOAT16:
        return add_products_exactly(left, right, total)
    sums = [
        call("llvm.x86.avx512bf16.dpbf16ps.512", own.ir.type, own, *map(_as_bfloats, factors))
        for own, *factors in zip(*map(_registers, match(total, right, left)), strict=True)
    ]
    return pick(sums, range(total.lanes))


def add_products_exactly(left: Reg, right: Reg, total: Reg) -> Reg:
    """The same for any pairs, in the same order."""
    words = [x.bits_as(I32) for x in match(left, right)]
    for halves in ([word & -0x10000 for word in words], [word << 16 for word in words]):
        total = fma(halves[0].bits_as(F32), halves[1].bits_as(F32), total)
    return total


def no_least(lanes: int) -> Reg:
    """Where `least` starts, for pairs with that many lanes."""
    return Reg(constant(-1, I16, 2 * lanes).ir, unsigned=True)


def least(so_far: Reg, pairs: Reg) -> Reg:
    """Tracks the smallest magnitudes other than zero, which wraps around."""
    return smaller(so_far, (pairs.bits_as(I32).regrouped(I16) << 1) - 1)


def is_tiny(found: Reg) -> Reg:
    """Whether products with what `least` has seen could need subnormal numbers."""
    return any_lane(found < 2 * _SMALLEST_SAFE - 1)


def _registers(values: Reg) -> list[Reg]:
    return [pick([values], range(i, i + _LANES)) for i in range(0, values.lanes, _LANES)]


def _as_bfloats(pairs: Reg) -> Reg:
    return Reg(builder().bitcast(pairs.ir, vector(_BFloat(), 2 * pairs.lanes)))
