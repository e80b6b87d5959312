"""The five most used ops of each family that PyTorch has too, at about a million elements.

Views are left out, and so are rotary embeddings, experts, state-space updates and quantized
products, which are no single op in PyTorch and have their own suites.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F

import adapter as ad


class Operand(NamedTuple):
    """A larger case has a longer first axis, if this `grows`.

    `rows` and `columns` are positions along the first operand's first and last axis, and
    `distinct` are such columns, none of which comes twice in a row.
    """

    shape: tuple[int, ...]
    values: Literal["normal", "unit", "mask", "rows", "columns", "distinct"] = "normal"
    grows: bool = True


class Case(NamedTuple):
    """Without `theirs`, the call is the same in both libraries."""

    name: str
    operands: list[Operand]
    ours: Callable[..., Any]
    theirs: Callable[..., Any] | None = None
    float32_only: bool = False


def _weight(*shape: int) -> Operand:
    return Operand(shape, grows=False)


def _method(name: str, operands: list[Operand], *options: Any) -> Case:
    return Case(name, operands, lambda x, *others: getattr(x, name)(*others, *options))


def _functional(name: str, operands: list[Operand], *options: Any, **named: Any) -> Case:
    return Case(
        name,
        operands,
        lambda x, *others: getattr(x, name)(*others, *options, **named),
        lambda *tensors: getattr(F, name)(*tensors, *options, **named),
    )


def _resize(mode: str) -> Case:
    return Case(
        f"interpolate {mode}",
        [Operand((4, 16, 64, 64))],
        lambda x: x.interpolate([128, 128], mode=mode),
        lambda x: F.interpolate(x, [128, 128], mode=mode),
    )


_SIDE = 1024
_MATRIX, _UNIT = Operand((_SIDE, _SIDE)), Operand((_SIDE, _SIDE), "unit")
_VECTOR, _ROW, _SQUARE = Operand((_SIDE * _SIDE,)), _weight(_SIDE), _weight(_SIDE, _SIDE)
_LABELS, _ROWS = Operand((_SIDE,), "columns"), Operand((_SIDE,), "rows")
_SEQUENCES, _IMAGES = Operand((4, 256, _SIDE)), Operand((4, 64, 64, 64))
_CHANNEL = _weight(64)

FAMILIES: dict[str, list[Case]] = {
    "tensor": [
        Case("to float16", [_MATRIX], lambda x: x.to(ad.float16), lambda x: x.half()),
        Case("contiguous of x.T", [_MATRIX], lambda x: x.T.contiguous()),
        _method("copy_", [_MATRIX, _MATRIX]),
        _method("fill_", [_MATRIX], 1.0),
        _method("zero_", [_MATRIX]),
    ],
    "movement": [
        _functional("pad", [_IMAGES], [1, 1, 1, 1]),
        _method("repeat", [Operand((256, _SIDE))], [2, 2]),
        _method("repeat_interleave", [Operand((4, 8, 128, 64))], 4, 1),
        _method("flip", [_IMAGES], [-1]),
        _method("triu", [Operand((4, 512, 512))], 1),
    ],
    "indexing": [
        Case("index", [_MATRIX, _ROWS], lambda x, rows: x[rows]),
        Case(
            "index_put_",
            [_MATRIX, _ROWS, _MATRIX],
            lambda x, rows, values: x.index_put_([rows], values),
        ),
        _method("masked_fill", [_MATRIX, Operand(_MATRIX.shape, "mask")], 0.0),
        Case(
            "gather",
            [_MATRIX, Operand(_MATRIX.shape, "columns")],
            lambda x, index: x.gather(1, index),
        ),
        Case(
            "scatter",
            [_MATRIX, Operand(_MATRIX.shape, "distinct"), _MATRIX],
            lambda x, index, values: x.scatter(1, index, values),
        ),
    ],
    "elementwise": [
        *[_method(name, [_MATRIX, _MATRIX]) for name in ("add", "mul", "sub", "div")],
        _method("pow", [_MATRIX], 2),
    ],
    "activation": [
        _functional(name, [_MATRIX]) for name in ("relu", "gelu", "silu", "sigmoid", "leaky_relu")
    ],
    "reduction": [
        _method("sum", [_UNIT]),
        _method("mean", [_MATRIX], -1),
        _method("max", [_MATRIX], -1),
        _method("argmax", [_MATRIX], -1),
        _method("norm", [_MATRIX]),
    ],
    # Where values tie, either library may choose either index.
    "sorting": [
        Case("topk", [Operand((32, 32768))], lambda x: x.topk(50)[0]),
        Case("sort", [_MATRIX], lambda x: x.sort()[0]),
        Case("argsort", [_MATRIX], lambda x: x.argsort(dim=-1, stable=True)),
        Case("unique", [_VECTOR], lambda x: x.unique()[0], lambda x: x.unique()),
        Case("median", [_MATRIX], lambda x: x.median(-1)[0]),
    ],
    "linalg": [
        _method("matmul", [Operand((16, 256, 256)), Operand((16, 256, 64))]),
        _functional("linear", [_MATRIX, _SQUARE, _ROW]),
        _method("bmm", [Operand((64, 128, 128))] * 2),
        _method("mm", [_MATRIX, _SQUARE]),
        _method("dot", [Operand(_VECTOR.shape, "unit")] * 2),
    ],
    "norm": [
        _functional("softmax", [_MATRIX], -1),
        Case(
            "layer_norm",
            [_MATRIX, _ROW, _ROW],
            lambda x, weight, bias: x.layer_norm([_SIDE], weight, bias, 1e-5),
            lambda x, weight, bias: F.layer_norm(x, [_SIDE], weight, bias, 1e-5),
        ),
        Case(
            "batch_norm",
            [_IMAGES, _CHANNEL, _CHANNEL, _CHANNEL, _CHANNEL._replace(values="unit")],
            lambda x, *parameters: x.batch_norm(*parameters, 1e-5),
            lambda x, weight, bias, mean, var: F.batch_norm(x, mean, var, weight, bias),
        ),
        _functional("log_softmax", [_MATRIX], -1),
        Case(
            "rms_norm",
            [_MATRIX, _ROW],
            lambda x, weight: x.rms_norm([_SIDE], weight, eps=1e-5),
            lambda x, weight: F.rms_norm(x, [_SIDE], weight, 1e-5),
        ),
    ],
    "quant": [
        Case(
            "quantize",
            [_MATRIX],
            lambda x: x.quantize(2**-5).codes,
            lambda x: torch.quantize_per_tensor(x, 2**-5, 0, torch.qint8),
            float32_only=True,
        ),
        Case(
            "quantize_dequantize",
            [_MATRIX],
            lambda x: x.quantize_dequantize(2**-5),
            lambda x: torch.fake_quantize_per_tensor_affine(x, 2**-5, 0, -128, 127),
        ),
        Case(
            "dynamic_quantize",
            [_MATRIX],
            lambda x: x.dynamic_quantize()[0],
            lambda x: torch.quantize_per_tensor_dynamic(x, torch.quint8, False),
            float32_only=True,
        ),
    ],
    "conv": [
        _functional("conv2d", [_IMAGES, _weight(64, 64, 3, 3), _CHANNEL], padding=1),
        _functional("conv1d", [_SEQUENCES, _weight(256, 256, 3), _weight(256)], padding=1),
        _functional(
            "conv_transpose2d",
            [Operand((4, 64, 32, 32)), _weight(64, 64, 4, 4), _CHANNEL],
            stride=2,
            padding=1,
        ),
        _functional(
            "conv3d",
            [Operand((2, 32, 16, 32, 32)), _weight(32, 32, 3, 3, 3), _weight(32)],
            padding=1,
        ),
        _functional("unfold", [Operand((2, 16, 64, 64))], 3, padding=1),
    ],
    "pool": [
        _functional("max_pool2d", [_IMAGES], 3, 2, 1),
        _functional("adaptive_avg_pool2d", [Operand((10, 2048, 7, 7))], 1),
        _functional("avg_pool2d", [_IMAGES], 2),
        _functional("max_pool1d", [_SEQUENCES], 2),
        _functional("avg_pool1d", [_SEQUENCES], 2),
    ],
    "image": [
        *map(_resize, ("nearest", "bilinear", "bicubic")),
        _functional("grid_sample", [_IMAGES, Operand((4, 64, 64, 2), "unit")], align_corners=False),
        _functional("pixel_shuffle", [_IMAGES], 2),
    ],
    "signal": [
        Case("rfft", [_MATRIX], lambda x: x.rfft(), torch.fft.rfft, float32_only=True),
        Case(
            "stft",
            [Operand((4, 160000)), _weight(400)],
            lambda x, window: x.stft(400, 160, window=window),
            lambda x, window: x.stft(400, 160, window=window, return_complex=True),
            float32_only=True,
        ),
    ],
    "loss": [
        _functional("cross_entropy", [_MATRIX, _LABELS]),
        _functional("mse_loss", [_MATRIX, _MATRIX]),
        _functional("binary_cross_entropy_with_logits", [_MATRIX, _UNIT]),
        _functional("l1_loss", [_MATRIX, _MATRIX]),
        _functional("nll_loss", [_UNIT, _LABELS]),
    ],
    "random": [
        _method("normal_", [_MATRIX]),
        _method("uniform_", [_MATRIX]),
        Case(
            "bernoulli_",
            [_MATRIX],
            lambda x: x.fill_(0.3).bernoulli_(),
            lambda x: x.bernoulli_(0.3),
        ),
        _method("random_", [_MATRIX], 0, 100),
        _method("exponential_", [_MATRIX]),
    ],
    "hash": [Case("hash_tensor", [_MATRIX], lambda x: x.hash_tensor())],
}
