"""The decoder of each encoding: from a row's bytes to a *step* of 64 codes, and their scales.

The codes come as vectors of bytes, in whatever order takes the fewest instructions. A sum of
products does not mind, once the other factor is in the same order.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._core.dtype import DType, float8_e4m3fn, float8_e5m2, float16
from ..._core.quantized import BLOCKS, NF4_VALUES, Block, Encoding
from . import target
from .byte_vectors import BYTES, interleave, look_up
from .conversion import decode
from .language import (
    F32,
    I8,
    I16,
    I32,
    I64,
    Operand,
    Reg,
    constant,
    constant_table,
    constants,
    intrinsic,
    load,
    pick,
    shuffle,
    stack_bytes,
    store,
)

STEP = 2 * BYTES
# Floats in a vector here, whatever the processor: as many as 32 bytes have words.
WORDS = 8
# Codes of 8 bits widen straight into whole registers.
BYTE_LANES = max(target.LANES, WORDS)

Positions = tuple[int, ...]
# The factors of the values at these positions in the step. Equal factors are the same object.
Factors = Callable[[Positions], Reg]


class Step(NamedTuple):
    """A value is (number - zero) * scale - minimum, where `Format.numbers` gives a code's number.

    Codes of 8 bits come in order. All others are two vectors of 32 bytes.
    """

    codes: Sequence[Reg]
    scale: Factors | None = None
    zero: Factors | None = None
    minimum: Factors | None = None


class Numbers(NamedTuple):
    """What codes stand for. Of the floats made of 32 codes, number i comes from `sources[i]`.

    If they are small integers, `integers` gives them as bytes: signed ones, or else with an
    `offset` added that brings them between 0 and 63.
    """

    floats: Callable[[Reg], list[Reg]]
    sources: Positions = tuple(range(BYTES))
    integers: Callable[[Reg], Reg] | None = None
    offset: int | None = None


# Gets the address of a block, and returns the function that decodes step i of that block.
Decoder = Callable[[Reg], Callable[[Reg], Step]]


class Format(NamedTuple):
    """`order` has the position in the step of each byte of its codes."""

    decoder: Decoder
    block: Block
    order: Positions
    numbers: Numbers

    @property
    def integer_order(self) -> Positions:
        """In it, word i of both vectors has one scale and lies in one half of the step."""
        return _SIXTEENS if self.order == IN_ORDER else self.order

    def rearranged(self, codes: Sequence[Reg], order: Sequence[int]) -> list[Reg]:
        """The codes as two vectors, in that order."""
        picks = [self.order.index(position) for position in order]
        return [pick(codes, picks[:BYTES]), pick(codes, picks[BYTES:])]

    @property
    def float_order(self) -> Positions:
        """The position in the step of each float that `numbers` makes."""
        return tuple(self.order[half + i] for half in (0, BYTES) for i in self.numbers.sources)


def _unchanged(x: Reg) -> Reg:
    return x


def shared_by_runs(scalars: Sequence[Reg], convert: Callable[[Reg], Reg] = _unchanged) -> Factors:
    """Each scalar, once converted, is the factor of an equal run of the step's values."""
    run = STEP // len(scalars)

    def repeated(index: int) -> Reg:
        copies = scalars[index].splat(WORDS)
        # Blends of whole vectors are cheaper than the shuffle that LLVM would merge them into.
        return intrinsic("arithmetic.fence", copies) if copies.is_float and run < STEP else copies

    @functools.cache
    def spread(owners: Positions) -> Reg:
        factors = repeated(owners[0])
        for other in sorted(set(owners) - {owners[0]}):
            lanes = [i + WORDS * (owner == other) for i, owner in enumerate(owners)]
            factors = shuffle(factors, repeated(other), lanes)
        return convert(factors)

    return lambda positions: spread(tuple(position // run for position in positions))


# From codes to numbers.


def _widened(instruction: str) -> Numbers:
    return Numbers(lambda codes: _cut(codes.cast(instruction, I32).cast("sitofp", F32)))


def _float8(dtype: DType) -> Numbers:
    def floats(codes: Reg) -> list[Reg]:
        if not target.CONVERTS_FLOAT16:
            return _cut(decode(codes, dtype))
        if dtype is float8_e5m2:
            return _cut(decode(codes.cast("zext", I16) << 8, float16))
        bits = (codes.cast("sext", I16) << 7) & ~0x4000
        # Only the code of NaN carries into the top bit of the exponent.
        return _cut(decode(bits | ((bits + 0x80) & 0x4000), float16) * 256.0)

    return Numbers(floats)


def _cut(x: Reg) -> list[Reg]:
    return [pick([x], range(start, start + WORDS)) for start in range(0, x.lanes, WORDS)]


def _small(offset: int) -> Numbers:
    """code - offset. Nothing moves between the halves of a register, as it would in widening."""

    def floats(codes: Reg) -> list[Reg]:
        zeros = constant(0, I8, BYTES)
        picks = [[BYTES if i % 4 else i + byte for i in range(BYTES)] for byte in range(4)]
        words = [shuffle(codes, zeros, own).regrouped(I32) for own in picks]
        return [word.cast("sitofp", F32) - offset for word in words]

    sources = tuple(i for byte in range(4) for i in range(byte, BYTES, 4))
    return Numbers(floats, sources, _unchanged, offset)


def _float_bytes(table: Sequence[float], codes: Reg, first: int) -> tuple[Reg, Reg]:
    """Bytes `first` and `first` + 1 of each code's entry as a float32, in 16-bit lanes."""
    entries = struct.pack("<16f", *table)
    earlier, later = interleave(*(look_up(entries[i::4], codes) for i in (first, first + 1)))
    return earlier.regrouped(I16), later.regrouped(I16)


def _float_table(table: Sequence[float]) -> Numbers:
    def floats(codes: Reg) -> list[Reg]:
        halves = zip(_float_bytes(table, codes, 0), _float_bytes(table, codes, 2), strict=True)
        return [words.regrouped(I32).bits_as(F32) for pair in halves for words in interleave(*pair)]

    return Numbers(floats, _runs(4, 0, 16, 4, 20, 8, 24, 12, 28))


def _integer_table(table: Sequence[int]) -> Numbers:
    """Small integers are the upper half of a float32, so looking them up beats converting them."""

    def floats(codes: Reg) -> list[Reg]:
        pairs = [half.regrouped(I32) for half in _float_bytes(table, codes, 2)]
        return [bits.bits_as(F32) for pair in pairs for bits in (pair << 16, pair & ~0xFFFF)]

    sources = tuple(2 * i + odd for at in (0, 4) for odd in (0, 1) for i in _runs(4, at, at + 8))
    shifted = [number - min(table) for number in table]
    return Numbers(floats, sources, functools.partial(look_up, shifted), -min(table))


def _runs(length: int, *starts: int) -> Positions:
    return tuple(start + i for start in starts for i in range(length))


# From memory to codes.


def _bytes(pointer: Reg, count: int = BYTES) -> Reg:
    return load(pointer, I8, count)


def _field(codes: Reg, shift: Operand, bits: int, to: int = 0) -> Reg:
    """The `bits` bits of each byte from bit `shift` on, moved to bit `to`."""
    mask = 0x01010101 * ((1 << bits) - 1)
    return (((codes.regrouped(I32) >> shift) & mask) << to).regrouped(I8)


def _nibbles(codes: Reg) -> list[Reg]:
    return [_field(codes, shift, 4) for shift in (0, 4)]


def _joined(first: Reg, second: Reg) -> Reg:
    """16 bytes from each address."""
    return shuffle(_bytes(first, 16), _bytes(second, 16), range(BYTES))


def _pieces(count: int, *halves: Reg) -> list[Reg]:
    """Bytes widen twice as fast straight from memory as from part of a register."""
    return [_bytes(half + i, count) for half in halves for i in range(0, BYTES, count)]


def _one_step(decode_step: Callable[[Reg], Step]) -> Decoder:
    """For an encoding whose block is a step."""
    return lambda block: lambda _: decode_step(block)


@_one_step
def _integer_bytes(step: Reg) -> Step:
    return Step(_pieces(BYTE_LANES, step, step + BYTES))


@_one_step
def _float8_bytes(step: Reg) -> Step:
    return Step(_pieces(16, step, step + BYTES))


@_one_step
def _neighbours(step: Reg) -> Step:
    return Step(_nibbles(_bytes(step)))


@_one_step
def _int4(step: Reg) -> Step:
    return Step(_nibbles(_bytes(step) ^ 0x88))


def _float16_scales(*pointers: Reg) -> Factors:
    return shared_by_runs([load(p, I16) for p in pointers], lambda raw: decode(raw, float16))


@_one_step
def _q8_0(step: Reg) -> Step:
    return Step(_pieces(BYTE_LANES, step + 2, step + 36), _float16_scales(step, step + 34))


@_one_step
def _q4_0(step: Reg) -> Step:
    return Step(_nibbles(_joined(step + 2, step + 20)), _float16_scales(step, step + 18))


@_one_step
def _mxfp4(step: Reg) -> Step:
    # Its numbers are doubled, which makes them integers. So the scale is halved.
    halved = constant_table("halved_powers", [2.0 ** (byte - 128) for byte in range(256)])
    scales = [load(halved + load(step + at, I8).cast("zext", I64) * 4, F32) for at in (0, 17)]
    return Step(_nibbles(_joined(step + 1, step + 18)), shared_by_runs(scales))


def _sub_scales(multiples: Reg, unit: Reg) -> Callable[[Reg], Factors]:
    """The factors of each step of a block: signed bytes times the float16 at `unit`."""
    stored, per_step = stack_bytes(4 * multiples.lanes), multiples.lanes // 4
    numbers = multiples.cast("sext", I32).cast("sitofp", F32)
    store(stored, numbers * decode(load(unit, I16).splat(multiples.lanes), float16))
    return lambda i: shared_by_runs(
        [load(stored + i * (4 * per_step) + 4 * j, F32) for j in range(per_step)]
    )


def _q4_k(block: Reg, has_fifth_bits: bool = False) -> Callable[[Reg], Step]:
    def six_bit_numbers(own: Reg, shared: Reg) -> Reg:
        later = (shared & 0x0F0F0F0F) | ((own >> 2) & 0x30303030)
        return ((own & 0x3F3F3F3F).cast("zext", I64) | later.cast("zext", I64) << 32).regrouped(I8)

    shared = load(block + 12, I32)
    scales = _sub_scales(six_bit_numbers(load(block + 4, I32), shared), block)
    minima = _sub_scales(six_bit_numbers(load(block + 8, I32), shared >> 4), block + 2)
    later_half = constants([0] * 4 + [1] * 4, I32)

    def codes(i: Reg, part: int) -> Reg:
        low = block + (48 if has_fifth_bits else 16) + i * BYTES + part
        nibbles = _field(_joined(low, low), later_half * 4, 4)
        if not has_fifth_bits:
            return nibbles
        high = block + (16 + part)
        return nibbles | _field(_joined(high, high), later_half + i.cast("trunc", I32) * 2, 1, 4)

    return lambda i: Step([codes(i, 0), codes(i, 16)], scales(i), minimum=minima(i))


def _q6_k(block: Reg) -> Callable[[Reg], Step]:
    scales = _sub_scales(_bytes(block + 192, 16), block + 208)

    def step(i: Reg) -> Step:
        low, high = block + i // 2 * 64, _bytes(block + 128 + i // 2 * 32)
        shift = (i % 2 * 4).cast("trunc", I32)
        halves = [
            _field(_bytes(low + BYTES * j), shift, 4) | _field(high, shift + 2 * j, 2, 4)
            for j in range(2)
        ]
        codes = interleave(*(half.regrouped(I64) for half in halves))
        return Step([part.regrouped(I8) for part in codes], scales(i))

    return step


def _pair(encoding: Encoding) -> Block:
    return Block(STEP, 2 * BLOCKS[encoding].nbytes)


_BYTE_EACH, _NIBBLE_EACH = Block(STEP, STEP), Block(STEP, STEP // 2)
IN_ORDER = tuple(range(STEP))
_EVENS_FIRST, _ODDS_FIRST = IN_ORDER[::2] + IN_ORDER[1::2], IN_ORDER[1::2] + IN_ORDER[::2]
_SIXTEENS, _EIGHTS = _runs(16, 0, 32, 16, 48), _runs(8, 0, 32, 16, 48, 8, 40, 24, 56)

_LESS_EIGHT = _small(8)
if target.HAS_AVX2:
    _LESS_EIGHT = _integer_table(range(-8, 8))._replace(integers=_unchanged)
_SIGNED = _widened("sext")._replace(integers=_unchanged)
_E2M1 = _integer_table([sign * n for sign in (1, -1) for n in (0, 1, 2, 3, 4, 6, 8, 12)])
_q5_k = functools.partial(_q4_k, has_fifth_bits=True)

FORMATS = {
    Encoding.INT8: Format(_integer_bytes, _BYTE_EACH, IN_ORDER, _SIGNED),
    Encoding.UINT8: Format(_integer_bytes, _BYTE_EACH, IN_ORDER, _widened("zext")),
    Encoding.FP8_E4M3: Format(_float8_bytes, _BYTE_EACH, IN_ORDER, _float8(float8_e4m3fn)),
    Encoding.FP8_E5M2: Format(_float8_bytes, _BYTE_EACH, IN_ORDER, _float8(float8_e5m2)),
    Encoding.INT4: Format(_int4, _NIBBLE_EACH, _EVENS_FIRST, _LESS_EIGHT),
    Encoding.UINT4: Format(_neighbours, _NIBBLE_EACH, _EVENS_FIRST, _small(0)),
    Encoding.OFFSET_INT4: Format(_neighbours, _NIBBLE_EACH, _EVENS_FIRST, _LESS_EIGHT),
    Encoding.NF4: Format(_neighbours, _NIBBLE_EACH, _ODDS_FIRST, _float_table(NF4_VALUES)),
    Encoding.Q8_0: Format(_q8_0, _pair(Encoding.Q8_0), IN_ORDER, _SIGNED),
    Encoding.Q4_0: Format(_q4_0, _pair(Encoding.Q4_0), _SIXTEENS, _LESS_EIGHT),
    Encoding.MXFP4: Format(_mxfp4, _pair(Encoding.MXFP4), _SIXTEENS, _E2M1),
    Encoding.Q4_K: Format(_q4_k, BLOCKS[Encoding.Q4_K], _SIXTEENS, _small(0)),
    Encoding.Q5_K: Format(_q5_k, BLOCKS[Encoding.Q5_K], _SIXTEENS, _small(0)),
    Encoding.Q6_K: Format(_q6_k, BLOCKS[Encoding.Q6_K], _EIGHTS, _small(32)),
}
