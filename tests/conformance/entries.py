"""Each OpInfo entry that one of our ops answers to, and how its arguments become ours."""

from collections.abc import Callable
from typing import NamedTuple

import torch


class Call(NamedTuple):
    op: str
    args: tuple
    kwargs: dict


class Entry(NamedTuple):
    # Takes PyTorch's arguments, and gives a Call or a list of them with the same result.
    translate: Callable
    # Takes PyTorch's op and its arguments, where plainly calling it would not do.
    oracle: Callable | None = None
    # Takes the results and PyTorch's arguments, and removes what PyTorch leaves open.
    settle: Callable | None = None


def ours(op, *args, **kwargs):
    return Call(op, args, kwargs)


def named(*ops):
    """Ops that take PyTorch's arguments as they are."""
    return Entry(lambda *args, **kwargs: [Call(op, args, kwargs) for op in ops])


def _sizes(value, rank):
    return [value] * rank if isinstance(value, int | float) else value


def _convolution(rank):
    def translate(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
        args = x, weight, bias, stride, padding, dilation, groups
        # The form with no rank takes the weight's, so it cannot find that wrong.
        return [ours(f"conv{rank}d", *args), *[ours("conv", *args)] * (weight.ndim == rank + 2)]

    return Entry(translate)


def _transposed_convolution(rank):
    def translate(x, weight, bias, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
        args = x, weight, bias, stride, padding, output_padding, groups, dilation
        return [ours(f"conv_transpose{rank}d", *args), ours("conv_transpose", *args)]

    return Entry(translate)


def _pools(kind, rank, x, size, *args, suffix=""):
    calls = [ours(f"{kind}{rank}d{suffix}", x, size, *args)]
    sizes = _sizes(size, rank)
    if len(sizes) == rank and (x.ndim == rank + 2 or (x.ndim == rank + 1 and rank > 1)):
        calls.append(ours(kind + suffix, x, sizes, *args))
    return calls


def _max_pool(rank):
    def translate(
        x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False
    ):
        args = kernel_size, [] if stride is None else stride, padding, dilation, ceil_mode
        return _pools("max_pool", rank, x, *args, suffix="_with_indices" * return_indices)

    return Entry(translate)


def _avg_pool(rank):
    def translate(
        x, kernel_size, stride=(), padding=0, ceil_mode=False, count_include_pad=True,
        divisor_override=None,
    ):  # fmt: skip
        args = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
        calls = _pools("avg_pool", rank, x, *args)
        return [c._replace(args=c.args[:-1]) if c.op == "avg_pool1d" else c for c in calls]

    return Entry(translate)


def _adaptive_pool(kind, rank):
    return Entry(lambda x, output_size, indices=False: _pools(kind, rank, x, output_size))


def _interpolate(
    x, size=None, scale_factor=None, mode="nearest", align_corners=None,
    recompute_scale_factor=False,
):  # fmt: skip
    args = x, size or [], scale_factor or []
    calls = [ours("interpolate", *args, mode, align_corners, recompute_scale_factor)]
    if mode not in ("area", "nearest-exact") and not recompute_scale_factor:
        corners = [] if align_corners is None else [align_corners]
        calls.append(ours(f"upsample_{mode}{x.ndim - 2}d", *args, *corners))
    return calls


def _pad(x, pad, mode="constant", value=None):
    filler = [] if value is None else [value]
    return [ours("pad", x, pad, mode, value), ours(f"{mode}_pad", x, pad, *filler)]


def _spread(op):
    def translate(x, dim=None, unbiased=True, keepdim=False, *, correction=None):
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        return ours(op, x, dim, int(unbiased) if correction is None else correction, keepdim)

    return Entry(translate)


def _channel_norm(op, x, mean, variance, weight, bias, own_statistics, eps):
    statistics = [] if own_statistics else [mean, variance]
    return ours(op, x, weight, bias, *statistics, eps=eps)


def _batch_norm(x, mean, variance, weight, bias, training=False, momentum=0.1, eps=1e-5):
    return _channel_norm("batch_norm", x, mean, variance, weight, bias, training, eps)


def _instance_norm(
    x, running_mean=None, running_var=None, weight=None, bias=None, use_input_stats=True,
    momentum=0.1, eps=1e-5,
):  # fmt: skip
    statistics = running_mean, running_var
    return _channel_norm("instance_norm", x, *statistics, weight, bias, use_input_stats, eps)


def _class_loss(op):
    return Entry(
        lambda *args, ignore_index=-100, **rest: ours(op, *args, ignore_index=ignore_index, **rest)
    )


def _subscript(x, key):
    entries = list(key) if isinstance(key, tuple) else [key]
    return [ours("__getitem__", x, key), ours("index", x, entries)]


def _index_add(x, dim, indices, source, alpha=1):
    """We have no `alpha`. Those of the samples scale a source exactly."""
    return ours("index_add", x, dim, indices, source * alpha)


def _tensordot(x, other, dims):
    if isinstance(dims, int):
        dims = list(range(-dims, 0)), list(range(dims))
    return ours("tensordot", x, other, *dims)


def _to(x, *args, memory_format=None):
    """PyTorch's last two arguments are `non_blocking` and `copy`."""
    target = args[-3]
    if isinstance(target, torch.Tensor):
        return ours("cast_like", x, target)
    return [ours("cast", x, target, args[-1]), ours("to", x, *args[:-2])]


def _cast(dtype):
    return Entry(lambda x, memory_format=None: ours("cast", x, dtype))


def _factory(op):
    return Entry(
        lambda *args, device="cpu", requires_grad=False, **rest: ours(
            op, *args, device=device, **rest
        )
    )


def _antialiased(x, output_size, align_corners, scale_factors=None, scales_h=None, scales_w=None):
    sizes = output_size or [], scale_factors or []
    return ours("interpolate", x, *sizes, "bilinear", align_corners, antialias=True)


def _rfft(x, n=None, dim=-1, norm=None):
    return ours("rfft", x.movedim(dim, -1), n, normalized=norm == "ortho")


def _rfft_along_the_last_axis(op, x, n=None, dim=-1, norm=None):
    return op(x, n, dim, norm).movedim(dim, -1)


def _stable(op, x, dim=-1, descending=False, stable=False):
    return op(x, dim=dim, descending=descending, stable=True)


def _sorted_topk(op, x, k, dim=-1, largest=True, sorted=True):
    return op(x, k, dim, largest, True)


def _chosen(results, x, dim, keepdim=True):
    """Among ties PyTorch's index is arbitrary, so an index is judged by the element it picks."""
    values, indices = results
    assert indices.dtype == torch.int64 and indices.shape == values.shape
    if x.ndim and not keepdim:
        indices = indices.unsqueeze(dim)
    assert indices.ndim == 0 or indices.sort(dim).values.diff(dim=dim).all(), "an index repeats"
    return [values, x.gather(dim, indices)]


def _settle_median(results, x, dim=None, keepdim=False):
    if dim is not None:
        return _chosen(results, x, dim, keepdim)
    values, *index = results
    return [values, x.take(*index) if index else values]


def _three_results(op, x, return_inverse=False, return_counts=False, **rest):
    values, *extras = op(x, return_inverse=True, return_counts=True, **rest)
    asked = zip(extras, (return_inverse, return_counts), strict=True)
    return values, *(extra if wanted else extra.new_empty(0) for extra, wanted in asked)


def _drawn(op, is_possible):
    """The numbers are not PyTorch's, so all that compares is whether each could be drawn."""

    def settle(results, *args, **kwargs):
        (drawn,) = results
        return [(drawn.isfinite() & is_possible(drawn, *args, **kwargs)).to(drawn.dtype)]

    return named(op)._replace(settle=settle)


ALIKE = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor ceil clamp clamp_max clamp_min conj copysign cos cosh
    deg2rad div.floor_rounding div.no_rounding_mode div.trunc_rounding eq erf erfc erfinv exp floor
    floor_divide fmax fmin frac frexp ge gt hypot isclose isfinite isinf isnan isneginf isposinf le
    log log10 log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor logit
    lt maximum minimum mul nan_to_num ne neg pow rad2deg real reciprocal round round.decimals_0
    round.decimals_3 round.decimals_neg_3 rsqrt sgn sigmoid sign sin sinc sinh sqrt square sub tan
    tanh trunc xlogy

    F.celu F.elu F.gelu F.glu F.hardshrink F.hardsigmoid F.hardswish F.hardtanh F.leaky_relu F.mish
    F.prelu F.relu F.relu6 F.selu F.silu F.softplus F.softshrink F.softsign F.threshold

    T mT t atleast_1d atleast_2d atleast_3d broadcast_to cat chunk contiguous diag diag_embed
    diagonal expand expand_as fill flatten flip fliplr flipud item meshgrid.list_of_tensors
    meshgrid.variadic_tensors narrow permute repeat repeat_interleave reshape reshape_as roll rot90
    select slice split.list_args split_with_sizes squeeze squeeze.multiple stack tile transpose tril
    triu unflatten unfold unsqueeze view zero_

    gather index_copy index_fill index_put index_select masked_fill
    masked_scatter masked_select put scatter scatter_add scatter_reduce.amax scatter_reduce.amin
    scatter_reduce.mean scatter_reduce.prod scatter_reduce.sum take take_along_dim

    all allclose amax amin aminmax any argmax argmin count_nonzero cummax cummin cumprod cumsum diff
    hash_tensor logsumexp max.reduction_with_dim mean min.reduction_with_dim nanmean nansum norm
    norm.inf prod sum trace bincount bucketize histogram nanquantile quantile

    bmm cross dot inner kron matmul mm mv outer F.linear F.pdist

    log_softmax log_softmax.with_dtype softmax softmax.with_dtype renorm F.group_norm F.layer_norm
    F.normalize F.rms_norm F.softmin F.softmin.with_dtype

    F.grid_sample F.pixel_shuffle F.pixel_unshuffle F.binary_cross_entropy
    F.binary_cross_entropy_with_logits F.huber_loss F.kl_div F.l1_loss F.mse_loss F.smooth_l1_loss
"""
_FACTORIES = "arange eye full full_like linspace ones ones_like zeros zeros_like"
_CASTS = "bfloat16 bool double float half int long short"
_RESIZINGS = ["nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear", "area"]
_PADDINGS = ["constant", "reflect", "replicate", "replicate_negative", "circular"]

# The keys are OpInfo's full names, with "F." for "nn.functional.".
ENTRIES = {name: named(name.removeprefix("F.").partition(".")[0]) for name in ALIKE.split()} | {
    **{name: _factory(name) for name in _FACTORIES.split()},
    **{name: _cast(getattr(torch, name)) for name in _CASTS.split()},
    "true_divide": named("div"),
    "argwhere": named("nonzero"),
    "_upsample_bilinear2d_aa": Entry(_antialiased),
    "F.logsigmoid": named("log_sigmoid"),
    "special.xlog1py": named("xlog1py"),
    "max.binary": named("maximum"),
    "min.binary": named("minimum"),
    "max.reduction_no_dim": named("amax"),
    "min.reduction_no_dim": named("amin"),
    "split": named("split", "split_by_size"),
    "remainder": named("remainder", "mod"),
    "fmod": Entry(lambda x, y, **out: [ours("fmod", x, y, **out), ours("mod", x, y, "c", **out)]),
    "__getitem__": Entry(_subscript),
    "index_add": Entry(_index_add),
    "constant_pad_nd": named("constant_pad"),
    "linalg.vector_norm": Entry(lambda x, ord=2, **rest: ours("norm", x, ord, **rest)),
    "norm.fro": Entry(lambda x, p="fro", dim=None: ours("norm", x, 2, dim)),
    "std": _spread("std"),
    "std.unbiased": _spread("std"),
    "var": _spread("var"),
    "var.unbiased": _spread("var"),
    "to": Entry(_to),
    "where": Entry(lambda x, condition, y, **rest: ours("where", condition, x, y, **rest)),
    "nonzero": Entry(lambda x, as_tuple=False: ours("nonzero", x)),
    "einsum": Entry(lambda operands, equation: ours("einsum", equation, *operands)),
    "tensordot": Entry(_tensordot),
    "F.embedding": Entry(lambda weight, ids, **for_gradients: ours("embedding", ids, weight)),
    "F.batch_norm": Entry(_batch_norm),
    "F.instance_norm": Entry(_instance_norm),
    "F.cross_entropy": _class_loss("cross_entropy"),
    "F.nll_loss": _class_loss("nll_loss"),
    "F.unfold": Entry(lambda x, size, *rest: ours("unfold", x, _sizes(size, 2), *rest)),
    "stft": Entry(lambda x, return_complex=True, **rest: ours("stft", x, **rest)),
    "fft.rfft": Entry(_rfft, _rfft_along_the_last_axis),
    "sort": named("sort")._replace(oracle=_stable),
    "argsort": named("argsort")._replace(oracle=_stable),
    "topk": named("topk")._replace(
        oracle=_sorted_topk, settle=lambda results, x, k, dim=-1, *_: _chosen(results, x, dim)
    ),
    "kthvalue": named("kthvalue")._replace(
        settle=lambda results, x, k, dim=-1, keepdim=False: _chosen(results, x, dim, keepdim)
    ),
    "median": named("median")._replace(settle=_settle_median),
    "nanmedian": named("nanmedian")._replace(settle=_settle_median),
    "unique": named("unique")._replace(oracle=_three_results),
    "unique_consecutive": named("unique_consecutive")._replace(oracle=_three_results),
    "uniform": _drawn("uniform_", lambda drawn, x, low, high: (low <= drawn) & (drawn <= high)),
    "exponential": _drawn("exponential_", lambda drawn, *_: drawn >= 0),
    "normal.in_place": _drawn(
        "normal_", lambda drawn, x, mean, std: (drawn - mean).abs() <= 7 * std
    ),
    "bernoulli": _drawn("bernoulli_", lambda drawn, x: (drawn == 0) | (drawn == 1)),
    **{f"F.interpolate.{mode}": Entry(_interpolate) for mode in _RESIZINGS},
    **{f"F.pad.{mode}": Entry(_pad) for mode in _PADDINGS},
}
for _rank in (1, 2, 3):
    ENTRIES |= {
        f"F.conv{_rank}d": _convolution(_rank),
        f"F.conv_transpose{_rank}d": _transposed_convolution(_rank),
        f"F.max_pool{_rank}d": _max_pool(_rank),
        f"F.avg_pool{_rank}d": _avg_pool(_rank),
        f"F.adaptive_max_pool{_rank}d": _adaptive_pool("adaptive_max_pool", _rank),
        f"F.adaptive_avg_pool{_rank}d": _adaptive_pool("adaptive_avg_pool", _rank),
    }


def calls_for(sample):
    calls = ENTRIES[sample.entry].translate(*sample.args, **sample.kwargs)
    return calls if isinstance(calls, list) else [calls]
