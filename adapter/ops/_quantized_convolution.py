"""The convolutions whose weight is quantized."""

from __future__ import annotations

from .._core.quantized import Quantized
from .._core.value import Number, Value
from ._convolution_calls import convolve, convolve_transposed
from ._declare import op
from ._options import Ints, as_choice
from ._quantized_matmul import COMPUTE_MODES


@op()
def qconv_woq(
    x: Value,
    weight: Quantized,
    bias: Value | None = None,
    stride: Ints = (),
    padding: Ints | str = (),
    dilation: Ints = (),
    groups: int = 1,
    mode: str = "constant",
    value: Number | None = None,
    *,
    activation: str = "identity",
    compute_mode: str = "exact_fp",
) -> Value:
    """`conv` with a quantized weight, which is decoded to x's dtype a panel at a time.

    In every `compute_mode`, x stays floating.

    >>> weight = ad.full((1, 8, 2, 2), 127.0).quantize(1.0)
    >>> ad.ones(1, 8, 2, 3).qconv_woq(weight).tolist()
    [[[[4064.0, 4064.0]]]]
    """
    as_choice("compute_mode", compute_mode, COMPUTE_MODES)
    return convolve(
        x, weight, bias, stride, padding, dilation, groups, activation, None, mode, value
    )


@op()
def qconv1d_woq(
    x: Value,
    weight: Quantized,
    bias: Value | None = None,
    stride: Ints = (1,),
    padding: Ints | str = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
    *,
    activation: str = "identity",
) -> Value:
    """`conv1d` with a quantized weight, as in `qconv_woq`.

    >>> ad.ones(1, 1, 4).qconv1d_woq(ad.ones(1, 1, 2).quantize(1.0)).shape
    (1, 1, 3)
    """
    return convolve(x, weight, bias, stride, padding, dilation, groups, activation, 1)


@op()
def qconv2d_woq(
    x: Value,
    weight: Quantized,
    bias: Value | None = None,
    stride: Ints = (1, 1),
    padding: Ints | str = (0, 0),
    dilation: Ints = (1, 1),
    groups: int = 1,
    *,
    activation: str = "identity",
) -> Value:
    """`conv2d` with a quantized weight, as in `qconv_woq`.

    >>> ad.ones(1, 1, 4, 4).qconv2d_woq(ad.ones(1, 1, 2, 2).quantize(1.0)).shape
    (1, 1, 3, 3)
    """
    return convolve(x, weight, bias, stride, padding, dilation, groups, activation, 2)


@op()
def qconv3d_woq(
    x: Value,
    weight: Quantized,
    bias: Value | None = None,
    stride: Ints = (1, 1, 1),
    padding: Ints | str = (0, 0, 0),
    dilation: Ints = (1, 1, 1),
    groups: int = 1,
    *,
    activation: str = "identity",
) -> Value:
    """`conv3d` with a quantized weight, as in `qconv_woq`.

    >>> ad.ones(1, 1, 4, 4, 4).qconv3d_woq(ad.ones(1, 1, 2, 2, 2).quantize(1.0)).shape
    (1, 1, 3, 3, 3)
    """
    return convolve(x, weight, bias, stride, padding, dilation, groups, activation, 3)


@op()
def qconv_transpose_woq(
    x: Value,
    weight: Quantized,
    bias: Value | None = None,
    stride: Ints = (),
    padding: Ints = (),
    output_padding: Ints = (),
    dilation: Ints = (),
    groups: int = 1,
    *,
    activation: str = "identity",
    compute_mode: str = "exact_fp",
) -> Value:
    """`conv_transpose` with a quantized weight. Here `dilation` comes before `groups`.

    >>> ad.ones(1, 1, 4, 4).qconv_transpose_woq(ad.ones(1, 1, 2, 2).quantize(1.0)).shape
    (1, 1, 5, 5)
    """
    as_choice("compute_mode", compute_mode, COMPUTE_MODES)
    return convolve_transposed(
        x, weight, bias, stride, padding, output_padding, groups, dilation, activation
    )


@op()
def qconv_transpose1d_woq(
    x: Value,
    weight: Quantized,
    bias: Value | None = None,
    stride: Ints = (1,),
    padding: Ints = (0,),
    output_padding: Ints = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
    *,
    activation: str = "identity",
) -> Value:
    """`conv_transpose1d` with a quantized weight. Here `dilation` comes before `groups`.

    >>> ad.ones(1, 1, 4).qconv_transpose1d_woq(ad.ones(1, 1, 2).quantize(1.0)).shape
    (1, 1, 5)
    """
    return convolve_transposed(
        x, weight, bias, stride, padding, output_padding, groups, dilation, activation, 1
    )


@op()
def qconv_transpose2d_woq(
    x: Value,
    weight: Quantized,
    bias: Value | None = None,
    stride: Ints = (1, 1),
    padding: Ints = (0, 0),
    output_padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    groups: int = 1,
    *,
    activation: str = "identity",
) -> Value:
    """`conv_transpose2d` with a quantized weight. Here `dilation` comes before `groups`.

    >>> ad.ones(1, 1, 4, 4).qconv_transpose2d_woq(ad.ones(1, 1, 2, 2).quantize(1.0)).shape
    (1, 1, 5, 5)
    """
    return convolve_transposed(
        x, weight, bias, stride, padding, output_padding, groups, dilation, activation, 2
    )


@op()
def qconv_transpose3d_woq(
    x: Value,
    weight: Quantized,
    bias: Value | None = None,
    stride: Ints = (1, 1, 1),
    padding: Ints = (0, 0, 0),
    output_padding: Ints = (0, 0, 0),
    dilation: Ints = (1, 1, 1),
    groups: int = 1,
    *,
    activation: str = "identity",
) -> Value:
    """`conv_transpose3d` with a quantized weight. Here `dilation` comes before `groups`.

    >>> ad.ones(1, 1, 4, 4, 4).qconv_transpose3d_woq(ad.ones(1, 1, 2, 2, 2).quantize(1.0)).shape
    (1, 1, 5, 5, 5)
    """
    return convolve_transposed(
        x, weight, bias, stride, padding, output_padding, groups, dilation, activation, 3
    )


@op()
def qdeform_conv_woq(
    x: Value,
    weight: Quantized,
    offset: Value,
    mask: Value | None = None,
    bias: Value | None = None,
    stride: Ints = (),
    padding: Ints = (),
    dilation: Ints = (),
    groups: int = 1,
    offset_groups: int = 1,
    *,
    activation: str = "identity",
    compute_mode: str = "exact_fp",
) -> Value:
    """`deform_conv` with a quantized weight, as in `qconv_woq`.

    >>> weight = ad.ones(1, 1, 2, 2).quantize(1.0)
    >>> ad.ones(1, 1, 4, 4).qdeform_conv_woq(weight, ad.zeros(1, 8, 3, 3)).shape
    (1, 1, 3, 3)
    """
    as_choice("compute_mode", compute_mode, COMPUTE_MODES)
    return convolve(
        x,
        weight,
        bias,
        stride,
        padding,
        dilation,
        groups,
        activation,
        None,
        moves=(offset, mask, offset_groups),
    )
