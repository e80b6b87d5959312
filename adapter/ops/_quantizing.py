"""The ops that make a QTensor or write one, or take their code type from an argument."""

from __future__ import annotations

from typing import overload

from .._core.dtype import DType
from .._core.errors import named_errors
from .._core.qtensor import QTensor, make_qtensor
from .._core.schemes import named_format
from .._core.tensor import Tensor, TensorLike
from ._dispatch import Op
from ._exchange import as_tensor
from ._qtensors import BARE_CODES, affine_format, as_factor, as_row_axis, code_type, shape_of

_QUANTIZE = Op("quantize", "_affine.quantize")
_QUANTIZE_INTO = Op("quantize_", "_affine.quantize_into")
_ROUND_TRIP = Op("quantize_dequantize", "_affine.quantize_dequantize")
_TO_SCHEME = Op("quantize_to_scheme", "_encoders.quantize_to_scheme")
_ENCODE_INTO = Op("quantize_", "_encoders.encode_into")


def quantize(
    x: TensorLike,
    scale: TensorLike | float,
    zero_point: TensorLike | int | None = None,
    quant_axis: int = -1,
    *,
    out_dtype: DType | None = None,
    block_size: int = 0,
) -> QTensor:
    """Codes saturate(round_half_even(x / scale) + zero_point), as ONNX's QuantizeLinear has them.

    One scale serves the whole tensor, and a vector runs along `quant_axis`. With a `block_size`,
    the scales have x's rank, and one entry for each block along that axis.

    The codes have `out_dtype`, or else the zero point's dtype, or else int8. Float8 codes are not
    rounded to integers. NaN becomes the zero point. A scale that is not finite and positive is a
    ValueError, which a GPU raises at the next read.

    >>> ad.tensor([0.3, 1.25, 100.0]).quantize(0.5).codes.tolist()
    [1, 2, 127]
    """
    with named_errors("quantize"):
        x = as_tensor(x, "x")
        scale, zero = as_factor("scale", scale), as_factor("zero_point", zero_point)
        scheme = f"affine_{code_type(out_dtype, zero, 'out_dtype')}"
        shapes = (tuple(x.shape), shape_of(scale))
        format = affine_format(scheme, *shapes, "quant_axis", quant_axis, block_size)
    return make_qtensor(format, _QUANTIZE.call(x, scale, zero, *format))


def quantize_dequantize(
    x: TensorLike,
    scale: TensorLike | float,
    zero_point: TensorLike | int | None = None,
    quant_axis: int = -1,
    *,
    code_dtype: DType | None = None,
    out_dtype: DType | None = None,
    block_size: int = 0,
) -> Tensor:
    """What `quantize` to `code_dtype` would read back as, in `out_dtype` or else in x's dtype.

    >>> ad.tensor([0.3, 1.25, 100.0]).quantize_dequantize(0.5).tolist()
    [0.5, 1.0, 63.5]
    """
    with named_errors("quantize_dequantize"):
        zero = as_factor("zero_point", zero_point)
        codes = code_type(code_dtype, zero, "code_dtype", BARE_CODES)
    values: Tensor = _ROUND_TRIP.call(x, scale, zero, quant_axis, codes, out_dtype, block_size)
    return values


def quantize_to_scheme(
    x: TensorLike, scheme: str, scale: TensorLike | float | None = None, *, axis: int | None = None
) -> QTensor:
    """x in a named scheme, whose blocks run along the last axis. It stays on its device.

    The schemes are `int8`, `int4`, `int4_g32`, `int4_g64`, `int4_g128`, `fp8_e4m3` and `fp8_e5m2`,
    for which `scale` may replace the computed scales; `nf4`; and GGUF's `mxfp4`, `q8_0`, `q4_0`,
    `q4_k`, `q5_k` and `q6_k`. NaN, an infinity or a value too large for the scheme is a
    ValueError, which a GPU raises at the next read.

    With `axis=1` they run over all axes after the first, which suits a convolution's weight. That
    is also the default where the last axis is no multiple of the blocks; `axis=-1` refuses those.

    >>> ad.tensor([[1.0, -254.0]]).quantize_to_scheme("int8").codes.tolist()
    [[0, -127]]
    """
    with named_errors("quantize_to_scheme"):
        x, axis = as_tensor(x, "x"), as_row_axis(axis)
    parts = _TO_SCHEME.call(x, scheme, scale, axis)
    return make_qtensor(named_format(scheme, tuple(x.shape), axis), parts)


@overload
def quantize_(x: TensorLike, out: QTensor) -> QTensor: ...
@overload
def quantize_(
    x: TensorLike,
    out: TensorLike,
    scale: TensorLike | float,
    zero_point: TensorLike | int | None = None,
    quant_axis: int = -1,
    block_size: int = 0,
) -> Tensor: ...
def quantize_(
    x: TensorLike,
    out: QTensor | TensorLike,
    scale: TensorLike | float | None = None,
    zero_point: TensorLike | int | None = None,
    quant_axis: int = -1,
    block_size: int = 0,
) -> QTensor | Tensor:
    """Quantize x into `out`, and return that. x is not changed.

    A QTensor keeps its scheme, and its scales unless they lie among the codes. A tensor gets the
    bare codes of `quantize` in its own dtype. After an error, `out` is as it was.

    >>> ad.tensor([0.3, 1.25]).quantize_(ad.zeros(2, dtype=ad.uint8), 0.5, 10).tolist()
    [11, 12]
    """
    if not isinstance(out, QTensor):
        if scale is None:
            raise TypeError("quantize_: scale must be given unless out is a QTensor")
        written: Tensor = _QUANTIZE_INTO.call(out, x, scale, zero_point, quant_axis, block_size)
        return written
    if scale is not None or zero_point is not None or (quant_axis, block_size) != (-1, 0):
        raise TypeError("quantize_: out is a QTensor, which has its own scales, axis and blocks")
    codes, scales, zero_points = (*out._parts, None, None)[:3]
    _ENCODE_INTO.call(codes, x, scales, zero_points, *out._format)
    return out


def quantized_view(
    x: Tensor,
    scale: TensorLike | float = 1.0,
    zero_point: TensorLike | int | None = None,
    quant_axis: int = -1,
    block_size: int = 0,
) -> QTensor:
    """A QTensor whose codes are x's memory. The other arguments are those of `quantize`.

    >>> codes, scale, zero_point = ad.tensor([-10.0, 500.0]).dynamic_quantize()
    >>> codes.quantized_view(scale, zero_point).dequantize().tolist()
    [-10.0, 500.0]
    """
    with named_errors("quantized_view"):
        scheme = f"affine_{code_type(x.dtype, None, 'x')}"
        return QTensor(
            x, scheme, x.shape, scale, zero_point, axis=quant_axis, block_size=block_size
        )
