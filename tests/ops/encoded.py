"""Random weights in every encoding, their values by other means, and the primitives as ops."""

from __future__ import annotations

from typing import NamedTuple

import gguf
import numpy as np
import torch

from adapter._core.formula import ACTIVATIONS, operands
from adapter._core.quantized import (
    BLOCKS,
    NF4_VALUES,
    Dequantize,
    Encoding,
    Projection,
    Quantized,
    QuantizedMatmul,
)
from adapter._core.value import Value
from adapter.ops._declare import Declaration
from adapter.ops._dispatch import Op
from adapter.ops._gated import GATES
from tests.support import put

_BYTE_TYPES = {
    Encoding.INT8: torch.int8,
    Encoding.UINT8: torch.uint8,
    Encoding.FP8_E4M3: torch.float8_e4m3fn,
    Encoding.FP8_E5M2: torch.float8_e5m2,
}
_NIBBLE_VALUES = {
    Encoding.INT4: [*range(8), *range(-8, 0)],
    Encoding.UINT4: range(16),
    Encoding.OFFSET_INT4: range(-8, 8),
    Encoding.NF4: NF4_VALUES,
}
# Where a block has its float16 scales.
_SCALE_OFFSETS = {"q4_0": [0], "q8_0": [0], "q4_k": [0, 2], "q5_k": [0, 2], "q6_k": [208]}


class Weight(NamedTuple):
    """As `Quantized`, with PyTorch's tensors."""

    encoding: Encoding
    width: int
    codes: torch.Tensor
    scales: torch.Tensor | None = None
    zero_points: torch.Tensor | None = None
    values_per_scale: int = 1
    rows_per_scale: int = 1

    def values(self):
        """In float32: by gguf's decoder for its blocks, and else by the formula."""
        if self.encoding in BLOCKS:
            kind = gguf.GGMLQuantizationType[self.encoding.name]
            return torch.from_numpy(gguf.dequantize(self.codes.numpy(), kind))
        if self.encoding in _BYTE_TYPES:
            numbers = self.codes.view(_BYTE_TYPES[self.encoding]).float()
        else:
            pair = [self.codes & 15, self.codes >> 4][:: -1 if self.encoding == "nf4" else 1]
            nibbles = torch.stack(pair, -1).flatten(-2)[..., : self.width].long()
            numbers = torch.tensor(_NIBBLE_VALUES[self.encoding], dtype=torch.float32)[nibbles]
        rows = torch.arange(numbers.shape[-2])[:, None] // self.rows_per_scale
        columns = torch.arange(self.width) // self.values_per_scale
        if self.zero_points is not None:
            numbers = numbers - self.zero_points[..., rows, columns]
        return numbers * self.scales[..., rows, columns]

    def on(self, device, layout):
        """Its tensors. Codes have dense rows, which start at odd addresses unless all is dense."""
        codes = put(self.codes, device, "dense" if layout == "dense" else "offset")
        return codes, put(self.scales, device, layout), put(self.zero_points, device, layout)


def random_weight(encoding, shape, values_per_scale=None, zero_points=False, rows_per_scale=1):
    """Any finite codes, with scales of both signs where the encoding holds them."""
    encoding, (*batch, rows, width) = Encoding(encoding), shape
    generator = np.random.default_rng([*shape, list(Encoding).index(encoding)])

    def random_bytes(*sizes):
        return generator.integers(0, 256, (*batch, rows, *sizes), np.uint8)

    if encoding in BLOCKS:
        blocks = random_bytes(width // BLOCKS[encoding].values, BLOCKS[encoding].nbytes)
        for offset in _SCALE_OFFSETS.get(encoding, []):
            scales = generator.normal(0, 0.01, (*blocks.shape[:-1], 1)).astype(np.float16)
            blocks[..., offset : offset + 2] = scales.view(np.uint8)
        if encoding is Encoding.MXFP4:
            blocks[..., 0] = 120 + blocks[..., 0] % 6
        return Weight(encoding, width, torch.from_numpy(blocks).flatten(-2))

    codes = torch.from_numpy(random_bytes(width if encoding in _BYTE_TYPES else -(-width // 2)))
    if encoding in _BYTE_TYPES:
        codes[~codes.view(_BYTE_TYPES[encoding]).float().isfinite()] = 1
    values_per_scale = values_per_scale or width
    counts = (*batch, -(-rows // rows_per_scale), -(-width // values_per_scale))
    scales = torch.from_numpy(generator.uniform(0.002, 0.02, counts)).float()
    zeros = torch.from_numpy(generator.integers(0, 16, counts)).float() if zero_points else None
    return Weight(encoding, width, codes, scales, zeros, values_per_scale, rows_per_scale)


def _as_op(function):
    op = Op(function.__name__, "")
    op.declaration = Declaration(function)
    return op.call


@_as_op
def _dequantize(
    codes: Value, scales: Value | None, zeros: Value | None, facts: tuple, dtype: object
):
    encoding, width, *reach = facts
    source = Quantized(Encoding(encoding), width, codes, scales, zeros, *reach)
    out = codes.program.result(source.shape, dtype)
    codes.program.emit(Dequantize(out, source))
    return out


@_as_op
def _multiply(
    x: Value,
    codes: Value,
    scales: Value | None,
    zeros: Value | None,
    bias: Value | None,
    facts: tuple,
    activation: str | None,
    int8: bool,
):
    encoding, width, *reach = facts

    def part(start, count):
        *own, own_bias = (v and v.narrow(0, start, count) for v in (codes, scales, zeros, bias))
        return Projection(Quantized(Encoding(encoding), width, *own, *reach), own_bias)

    if activation in GATES:
        count = codes.shape[0] // 2
        up, epilogue = part(count, count), GATES[activation]
    else:
        count, up, (epilogue,) = codes.shape[0], None, operands(1)
        epilogue = ACTIVATIONS[activation](epilogue) if activation else epilogue
    out = x.program.result((x.shape[0], count), x.dtype)
    x.program.emit(QuantizedMatmul(out, x, part(0, count), up, epilogue, int8))
    return out


def _facts(weight):
    return str(weight.encoding), weight.width, weight.values_per_scale, weight.rows_per_scale


def dequantize(weight, dtype, device, layout="dense"):
    return _dequantize(*weight.on(device, layout), _facts(weight), dtype)


def multiply(x, weight, device, bias=None, activation=None, int8=False, layout="dense"):
    """activation(x @ weight.T + bias). A gate takes the first half of the weight's rows."""
    tensors = put(x, device, layout), *weight.on(device, layout), put(bias, device, layout)
    return _multiply(*tensors, _facts(weight), activation, int8)
