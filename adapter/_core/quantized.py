"""Quantized matrices as the backends see them, and the primitives that read them."""

from __future__ import annotations

import enum
from typing import NamedTuple

from .formula import Formula
from .value import Value


class Encoding(enum.StrEnum):
    """How the bytes of a row hold its values. docs/quantization.md has the layouts."""

    # (code - zero point) * scale. Of two 4-bit codes, the even one is in the low nibble.
    INT8 = "int8"
    UINT8 = "uint8"
    INT4 = "int4"
    UINT4 = "uint4"
    FP8_E4M3 = "fp8_e4m3"
    FP8_E5M2 = "fp8_e5m2"
    # (nibble - 8) * scale
    OFFSET_INT4 = "offset_int4"
    # NF4_VALUES[nibble] * scale, with the even value in the high nibble.
    NF4 = "nf4"
    # GGUF's blocks, which hold their own scales.
    MXFP4 = "mxfp4"
    Q4_0 = "q4_0"
    Q8_0 = "q8_0"
    Q4_K = "q4_k"
    Q5_K = "q5_k"
    Q6_K = "q6_k"


class Block(NamedTuple):
    values: int
    nbytes: int


BLOCKS = {
    Encoding.MXFP4: Block(32, 17),
    Encoding.Q4_0: Block(32, 18),
    Encoding.Q8_0: Block(32, 34),
    Encoding.Q4_K: Block(256, 144),
    Encoding.Q5_K: Block(256, 176),
    Encoding.Q6_K: Block(256, 210),
}
NF4_VALUES = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)


class Quantized(NamedTuple):
    """Matrices `[..., rows, width]`, each row of which is encoded on its own.

    `codes` is uint8 `[..., rows, bytes]` with dense rows, of any alignment; an odd row of nibbles
    ends in a spare one. `scales` is None for the encodings in BLOCKS. Otherwise it is float32
    `[..., ceil(rows / rows_per_scale), ceil(width / values_per_scale)]` with any strides, as are
    the `zero_points`, if there are any.

    With a `flattened_from` shape, this matrix stands for values of that shape, a row for each index
    of the first axis.
    """

    encoding: Encoding
    width: int
    codes: Value
    scales: Value | None = None
    zero_points: Value | None = None
    values_per_scale: int = 1
    rows_per_scale: int = 1
    flattened_from: tuple[int, ...] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.codes.shape[:-1], self.width)


class Projection(NamedTuple):
    """x @ weight.T + bias, for a weight `[..., N, K]` and a bias `[..., N]`, summed in float32."""

    weight: Value | Quantized
    bias: Value | None = None


class Dequantize(NamedTuple):
    """Each value is decoded in float32 and rounded once to the dtype of `out`."""

    out: Value
    source: Quantized


class QuantizedMatmul(NamedTuple):
    """out[M, N] = epilogue(first(x)), or epilogue(first(x), up(x)), for x `[M, K]` with K > 0.

    The weights are Quantized `[N, K]`, of one encoding, with one row for each scale. With
    `int8_activations`, a backend may round x to int8 in blocks along K.
    """

    out: Value
    x: Value
    first: Projection
    up: Projection | None
    epilogue: Formula
    int8_activations: bool = False
