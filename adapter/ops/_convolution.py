"""Convolutions, channels first: plain, transposed and deformable."""

from __future__ import annotations

from .._core.value import Number, Value
from ._convolution_calls import convolve, convolve_transposed
from ._declare import op
from ._options import Ints


@op()
def conv(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
    mode: str = "constant",
    value: Number | None = None,
    *,
    activation: str = "identity",
) -> Value:
    """activation(the cross-correlation of x with weight, + bias), over one to three axes.

    Channels come first: x is `[N, C, *space]` or `[C, *space]`, and weight is `[out, C / groups,
    *taps]`. x is padded as by `pad(mode, value)`. `padding` has an entry for each axis, or
    (before, after) for each from the first; or it is `"same"` or `"valid"`.

    >>> x, weight = ad.tensor([[1.0, 2.0, 3.0]]), ad.ones(1, 1, 2)
    >>> x.conv(weight, None, [], [1, 0], [], 1, "replicate").tolist()
    [[2.0, 3.0, 5.0]]
    """
    return convolve(
        x, weight, bias, stride, padding, dilation, groups, activation, None, mode, value
    )


@op()
def conv1d(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = (1,),
    padding: Ints | str = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
    *,
    activation: str = "identity",
) -> Value:
    """`conv` of x `[N, C, W]` with weight `[out, C / groups, kW]`.

    >>> ad.ones(1, 1, 4).conv1d(ad.ones(1, 1, 2)).shape
    (1, 1, 3)
    """
    return convolve(x, weight, bias, stride, padding, dilation, groups, activation, 1)


@op()
def conv2d(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = (1, 1),
    padding: Ints | str = (0, 0),
    dilation: Ints = (1, 1),
    groups: int = 1,
    *,
    activation: str = "identity",
) -> Value:
    """`conv` of x `[N, C, H, W]` with weight `[out, C / groups, kH, kW]`.

    >>> ad.ones(1, 1, 4, 4).conv2d(ad.ones(1, 1, 2, 2)).shape
    (1, 1, 3, 3)
    """
    return convolve(x, weight, bias, stride, padding, dilation, groups, activation, 2)


@op()
def conv3d(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = (1, 1, 1),
    padding: Ints | str = (0, 0, 0),
    dilation: Ints = (1, 1, 1),
    groups: int = 1,
    *,
    activation: str = "identity",
) -> Value:
    """`conv` of x `[N, C, D, H, W]` with weight `[out, C / groups, kD, kH, kW]`.

    >>> ad.ones(1, 1, 4, 4, 4).conv3d(ad.ones(1, 1, 2, 2, 2)).shape
    (1, 1, 3, 3, 3)
    """
    return convolve(x, weight, bias, stride, padding, dilation, groups, activation, 3)


@op()
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
    *,
    activation: str = "identity",
) -> Value:
    """The adjoint of `conv`, for x `[N, C, *space]` and weight `[C, out / groups, *taps]`.

    The full result is extended at its far end by `output_padding`, and cropped by `padding`, which
    is read as in `conv`. Then come the bias and the activation. It is deterministic.

    >>> ad.tensor([[1.0, 2.0]]).conv_transpose(ad.ones(1, 1, 3), None, 2, [], [], 1, []).tolist()
    [[1.0, 1.0, 3.0, 2.0, 2.0]]
    """
    return convolve_transposed(
        x, weight, bias, stride, padding, output_padding, groups, dilation, activation
    )


@op()
def conv_transpose1d(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = (1,),
    padding: Ints = (0, 0),
    output_padding: Ints = (0,),
    groups: int = 1,
    dilation: Ints = (1,),
    *,
    activation: str = "identity",
) -> Value:
    """`conv_transpose` of x `[N, C, W]` with weight `[C, out / groups, kW]`.

    >>> ad.ones(1, 1, 4).conv_transpose1d(ad.ones(1, 1, 2)).shape
    (1, 1, 5)
    """
    return convolve_transposed(
        x, weight, bias, stride, padding, output_padding, groups, dilation, activation, 1
    )


@op()
def conv_transpose2d(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = (1, 1),
    padding: Ints = (0, 0, 0, 0),
    output_padding: Ints = (0, 0),
    groups: int = 1,
    dilation: Ints = (1, 1),
    *,
    activation: str = "identity",
) -> Value:
    """`conv_transpose` of x `[N, C, H, W]` with weight `[C, out / groups, kH, kW]`.

    >>> ad.ones(1, 1, 4, 4).conv_transpose2d(ad.ones(1, 1, 2, 2)).shape
    (1, 1, 5, 5)
    """
    return convolve_transposed(
        x, weight, bias, stride, padding, output_padding, groups, dilation, activation, 2
    )


@op()
def conv_transpose3d(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = (1, 1, 1),
    padding: Ints = (0, 0, 0, 0, 0, 0),
    output_padding: Ints = (0, 0, 0),
    groups: int = 1,
    dilation: Ints = (1, 1, 1),
    *,
    activation: str = "identity",
) -> Value:
    """`conv_transpose` of x `[N, C, D, H, W]` with weight `[C, out / groups, kD, kH, kW]`.

    >>> ad.ones(1, 1, 4, 4, 4).conv_transpose3d(ad.ones(1, 1, 2, 2, 2)).shape
    (1, 1, 5, 5, 5)
    """
    return convolve_transposed(
        x, weight, bias, stride, padding, output_padding, groups, dilation, activation, 3
    )


@op()
def deform_conv(
    x: Value,
    weight: Value,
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
) -> Value:
    """`conv` whose taps are moved by `offset`, read multilinearly, and multiplied by `mask`.

    For n axes, offset is `[N, offset_groups * taps * n, *places]`, ordered by group, tap and axis
    (y before x), and mask is `[N, offset_groups * taps, *places]`. What lies outside x counts as 0.

    >>> ad.tensor([[2.0, 4.0]]).deform_conv(ad.ones(1, 1, 1), ad.full((1, 2), 0.5)).tolist()
    [[3.0, 2.0]]
    """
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
