"""Pooling, channels first."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.value import Value
from ._declare import op
from ._options import Ints
from ._pools import adaptive, adaptive_means, maxima, maxima_with_indices, means, sliding


@op()
def max_pool(
    x: Value, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> Value:
    """The maximum of each window of x `[N, C, *space]` or `[C, *space]`. NaN wins.

    `kernel_size` gives one to three axes, and is the stride if that is empty. `padding` has an
    entry for each axis, or (before, after) for each from the first, and never wins. With
    `ceil_mode`, the last window may overhang.

    >>> ad.tensor([[1, 5, 2, 3, 4]]).max_pool([2], [], [], [], True).tolist()
    [[5, 3, 4]]
    """
    return maxima(x, *sliding(x, None, kernel_size, stride, padding, dilation, ceil_mode))


@op()
def max_pool1d(
    x: Value,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> Value:
    """`max_pool` of x `[N, C, W]`.

    >>> ad.ones(1, 1, 6).max_pool1d(2).shape
    (1, 1, 3)
    """
    return maxima(x, *sliding(x, 1, kernel_size, stride, padding, dilation, ceil_mode))


@op()
def max_pool2d(
    x: Value,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    ceil_mode: bool = False,
) -> Value:
    """`max_pool` of x `[N, C, H, W]`.

    >>> ad.ones(1, 1, 6, 6).max_pool2d(2).shape
    (1, 1, 3, 3)
    """
    return maxima(x, *sliding(x, 2, kernel_size, stride, padding, dilation, ceil_mode))


@op()
def max_pool3d(
    x: Value,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0, 0, 0),
    dilation: Ints = (1, 1, 1),
    ceil_mode: bool = False,
) -> Value:
    """`max_pool` of x `[N, C, D, H, W]`.

    >>> ad.ones(1, 1, 6, 6, 6).max_pool3d(2).shape
    (1, 1, 3, 3, 3)
    """
    return maxima(x, *sliding(x, 3, kernel_size, stride, padding, dilation, ceil_mode))


@op(out=False)
def max_pool_with_indices(
    x: Value, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> tuple[Value, Value]:
    """`max_pool`, and each maximum's first position in its flattened, unpadded plane, as int64.

    >>> ad.tensor([[1, 5, 3, 3]]).max_pool_with_indices([2], [], [], [], False)[1].tolist()
    [[1, 2]]
    """
    return maxima_with_indices(
        x, *sliding(x, None, kernel_size, stride, padding, dilation, ceil_mode)
    )


@op(out=False)
def max_pool1d_with_indices(
    x: Value,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    """`max_pool_with_indices` of x `[N, C, W]`.

    >>> ad.ones(1, 1, 6).max_pool1d_with_indices(2)[1].shape
    (1, 1, 3)
    """
    return maxima_with_indices(x, *sliding(x, 1, kernel_size, stride, padding, dilation, ceil_mode))


@op(out=False)
def max_pool2d_with_indices(
    x: Value,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    """`max_pool_with_indices` of x `[N, C, H, W]`.

    >>> ad.ones(1, 1, 6, 6).max_pool2d_with_indices(2)[1].shape
    (1, 1, 3, 3)
    """
    return maxima_with_indices(x, *sliding(x, 2, kernel_size, stride, padding, dilation, ceil_mode))


@op(out=False)
def max_pool3d_with_indices(
    x: Value,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0, 0, 0),
    dilation: Ints = (1, 1, 1),
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    """`max_pool_with_indices` of x `[N, C, D, H, W]`.

    >>> ad.ones(1, 1, 6, 6, 6).max_pool3d_with_indices(2)[1].shape
    (1, 1, 3, 3, 3)
    """
    return maxima_with_indices(x, *sliding(x, 3, kernel_size, stride, padding, dilation, ceil_mode))


@op()
def avg_pool(
    x: Value,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Value:
    """The mean of each window, which lie as in `max_pool`. Integer means are truncated.

    Padding is zeros, which count with `count_include_pad`. `divisor_override` replaces the count.

    >>> ad.tensor([[2.0, 4.0, 6.0]]).avg_pool([2], [], [1, 0], False, False, None).tolist()
    [[2.0, 5.0]]
    """
    grid = sliding(x, None, kernel_size, stride, padding, (), ceil_mode)
    return means(x, *grid, count_include_pad, divisor_override)


@op()
def avg_pool1d(
    x: Value,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Value:
    """`avg_pool` of x `[N, C, W]`.

    >>> ad.ones(1, 1, 6).avg_pool1d(2).shape
    (1, 1, 3)
    """
    grid = sliding(x, 1, kernel_size, stride, padding, (), ceil_mode)
    return means(x, *grid, count_include_pad)


@op()
def avg_pool2d(
    x: Value,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0, 0),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    """`avg_pool` of x `[N, C, H, W]`.

    >>> ad.ones(1, 1, 6, 6).avg_pool2d(2).shape
    (1, 1, 3, 3)
    """
    grid = sliding(x, 2, kernel_size, stride, padding, (), ceil_mode)
    return means(x, *grid, count_include_pad, divisor_override)


@op()
def avg_pool3d(
    x: Value,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0, 0, 0),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    """`avg_pool` of x `[N, C, D, H, W]`.

    >>> ad.ones(1, 1, 6, 6, 6).avg_pool3d(2).shape
    (1, 1, 3, 3, 3)
    """
    grid = sliding(x, 3, kernel_size, stride, padding, (), ceil_mode)
    return means(x, *grid, count_include_pad, divisor_override)


@op()
def adaptive_avg_pool(x: Value, output_size: Ints | Sequence[int | None]) -> Value:
    """The means of `output_size` cells of x `[N, C, *space]` or `[C, *space]`. None keeps a size.

    Of m cells along n elements, cell i spans from floor(i * n / m) to ceil((i + 1) * n / m).

    >>> ad.tensor([[1.0, 3.0, 7.0]]).adaptive_avg_pool([2]).tolist()
    [[2.0, 5.0]]
    """
    return adaptive_means(x, *adaptive(x, None, output_size))


@op()
def adaptive_avg_pool1d(x: Value, output_size: Ints | Sequence[int | None]) -> Value:
    """`adaptive_avg_pool` of x `[N, C, W]`.

    >>> ad.ones(1, 1, 6).adaptive_avg_pool1d(2).shape
    (1, 1, 2)
    """
    return adaptive_means(x, *adaptive(x, 1, output_size))


@op()
def adaptive_avg_pool2d(x: Value, output_size: Ints | Sequence[int | None]) -> Value:
    """`adaptive_avg_pool` of x `[N, C, H, W]`.

    >>> ad.ones(1, 1, 6, 6).adaptive_avg_pool2d(2).shape
    (1, 1, 2, 2)
    """
    return adaptive_means(x, *adaptive(x, 2, output_size))


@op()
def adaptive_avg_pool3d(x: Value, output_size: Ints | Sequence[int | None]) -> Value:
    """`adaptive_avg_pool` of x `[N, C, D, H, W]`.

    >>> ad.ones(1, 1, 6, 6, 6).adaptive_avg_pool3d(2).shape
    (1, 1, 2, 2, 2)
    """
    return adaptive_means(x, *adaptive(x, 3, output_size))


@op()
def adaptive_max_pool(x: Value, output_size: Ints | Sequence[int | None]) -> Value:
    """The maxima of the cells of `adaptive_avg_pool`, without their indices.

    >>> ad.tensor([[1, 3, 7]]).adaptive_max_pool([2]).tolist()
    [[3, 7]]
    """
    return maxima(x, *adaptive(x, None, output_size))


@op()
def adaptive_max_pool1d(x: Value, output_size: Ints | Sequence[int | None]) -> Value:
    """`adaptive_max_pool` of x `[N, C, W]`.

    >>> ad.ones(1, 1, 6).adaptive_max_pool1d(2).shape
    (1, 1, 2)
    """
    return maxima(x, *adaptive(x, 1, output_size))


@op()
def adaptive_max_pool2d(x: Value, output_size: Ints | Sequence[int | None]) -> Value:
    """`adaptive_max_pool` of x `[N, C, H, W]`.

    >>> ad.ones(1, 1, 6, 6).adaptive_max_pool2d(2).shape
    (1, 1, 2, 2)
    """
    return maxima(x, *adaptive(x, 2, output_size))


@op()
def adaptive_max_pool3d(x: Value, output_size: Ints | Sequence[int | None]) -> Value:
    """`adaptive_max_pool` of x `[N, C, D, H, W]`.

    >>> ad.ones(1, 1, 6, 6, 6).adaptive_max_pool3d(2).shape
    (1, 1, 2, 2, 2)
    """
    return maxima(x, *adaptive(x, 3, output_size))
