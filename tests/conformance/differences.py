"""The samples and error cases that do not run, each for a deliberate difference from PyTorch."""

from collections.abc import Callable
from typing import NamedTuple

import torch


class Difference(NamedTuple):
    entries: str
    # Takes a Sample.
    matches: Callable
    reason: str


def _uses(option):
    return lambda sample: bool(sample.kwargs.get(option))


def _says(words):
    return lambda sample: sample.error is not None and words in sample.error


def _has_a_fitting_out(sample):
    if "out" not in sample.kwargs or "tuple of Tensors" in sample.error:
        return False
    out, result = sample.kwargs["out"], getattr(torch, sample.entry)(*sample.args)
    return (out.shape, out.dtype) == (result.shape, result.dtype) and out.is_contiguous()


DIFFERENCES = [
    # Options and forms that we lack.
    Difference("scatter", _uses("reduce"), "reductions are `scatter_reduce`'s"),
    Difference("nonzero", _uses("as_tuple"), "there is no `as_tuple`"),
    Difference("F.embedding", _uses("max_norm"), "it never rescales the weight"),
    Difference(
        "atleast_1d atleast_2d atleast_3d",
        lambda s: not torch.is_tensor(s.args[0]),
        "it takes one tensor",
    ),
    Difference(
        "F.adaptive_max_pool1d F.adaptive_max_pool2d F.adaptive_max_pool3d",
        lambda s: s.args[-1] is True,
        "it returns no indices",
    ),
    Difference(
        "stft", lambda s: s.kwargs.get("return_complex") is False, "the result is always complex"
    ),
    Difference(
        "aminmax arange kthvalue bernoulli",
        lambda s: "out" in s.kwargs,
        "factories, ops with two results and those that are only in place have no `out=`",
    ),
    Difference(
        "_upsample_bilinear2d_aa",
        _uses("scales_h"),
        "it takes sizes or scale factors, not both",
    ),
    # What has another meaning here.
    Difference(
        "arange linspace",
        lambda s: s.dtype == torch.int64 and any(n % 1 for n in (*s.args, s.kwargs.get("end", 0))),
        "the bounds of an integer range are not truncated first",
    ),
    Difference(
        "flip squeeze.multiple",
        lambda s: s.kwargs.get("dims", s.args[-1]) == (),
        "an empty list means all axes",
    ),
    # What we refuse.
    Difference(
        "F.group_norm F.layer_norm F.rms_norm F.batch_norm",
        lambda s: s.kwargs.get("eps", 0) < 0,
        "a negative `eps` is refused",
    ),
    Difference(
        "F.batch_norm",
        lambda s: s.args[0].shape == (0,),
        "x needs an axis of channels even if it is empty",
    ),
    Difference(
        "F.hardtanh",
        lambda s: s.dtype == torch.int64 and s.kwargs.get("min_val", 0) % 1 != 0,
        "the bounds for integers must be whole",
    ),
    Difference("amax amin aminmax", _says("64 dims"), "no tensor has over 64 axes to begin with"),
    # What PyTorch refuses.
    Difference(
        """atan2 clamp_max clamp_min fmax fmin hypot isclose logaddexp logical_and logical_or
        logical_xor maximum minimum max.binary min.binary""",
        lambda s: s.error == "" and torch.is_tensor(s.args[0]) and not torch.is_tensor(s.args[1]),
        "the second operand may be a number",
    ),
    Difference("cat", _says("tuple of Tensors"), "the tensors may be separate arguments"),
    Difference("cat take", _has_a_fitting_out, "`out` may overlap an input"),
    Difference("F.hardtanh", _says("min_val cannot"), "where the bounds cross, `max_val` wins"),
    Difference(
        "narrow",
        lambda s: _says("0-dim integral")(s) and s.args[2].dtype == torch.bool,
        "a bool is an int, as in Python",
    ),
]


def differences_for(sample):
    return [
        difference
        for difference in DIFFERENCES
        if sample.entry in difference.entries.split() and difference.matches(sample)
    ]
