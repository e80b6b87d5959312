"""Calls that have a backward, each with its formula in PyTorch, whose autograd is the oracle."""

import math
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F

from tests.support import randn

ACTIVATIONS = {
    None: lambda x: x,
    "identity": lambda x: x,
    "relu2": lambda x: F.relu(x) ** 2,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "fast_gelu": lambda x: F.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "swish": F.silu,
    # PyTorch's own multiplies by 1/6 as a float32.
    "hardsigmoid": lambda x: F.relu6(x + 3) / 6,
} | {
    name: getattr(F, name)
    for names in ("relu relu6 leaky_relu elu celu selu gelu silu sigmoid", "tanh mish softplus")
    for name in [*names.split(), "softsign", "hardswish"]
}


def affine(y, weight, bias, activation):
    y = y if weight is None else y * weight
    return ACTIVATIONS[activation](y if bias is None else y + bias)


def rms_norm(x, normalized_shape=(), weight=None, bias=None, eps=1e-5, activation=None):
    y = F.rms_norm(x, normalized_shape or x.shape[-1:], eps=eps)
    return affine(y, weight, bias, activation)


def layer_norm(x, normalized_shape=(), weight=None, bias=None, eps=1e-5, activation=None):
    y = F.layer_norm(x, normalized_shape or x.shape[-1:], eps=eps)
    return affine(y, weight, bias, activation)


def gated_rms_norm(x, gate, **options):
    return rms_norm(x, **options) * F.silu(gate)


def after_adding(norm):
    def add_norm(x, residual=0, residual2=0, skip_bias=0, post_residual=0, **options):
        total = x + residual + residual2 + skip_bias
        return norm(total, **options) + post_residual, total

    return add_norm


def group_norm(x, num_groups, weight=None, bias=None, activation=None, axes=(2,), **running):
    groups = x.reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    variance, mean = torch.var_mean(groups, axes, correction=0, keepdim=True)
    if running:
        mean, variance = running["running_mean"][:, None], running["running_var"][:, None]
    y = ((groups - mean) / (variance + 1e-5).sqrt()).reshape(x.shape)
    return affine(y.movedim(1, -1), weight, bias, activation).movedim(-1, 1)


def halves(x, up):
    return x.chunk(2, -1) if up is None else (x, up)


def swiglu(x, alpha=1, beta=0, limit=math.inf, up=None):
    gate, up = halves(x, up)
    gate = gate.clamp(max=limit)
    return gate * torch.sigmoid(alpha * gate) * (up.clamp(-limit, limit) + beta)


def geglu(x, approximate="none", up=None):
    gate, up = halves(x, up)
    return F.gelu(gate, approximate=approximate) * up


def reglu(x, up=None):
    gate, up = halves(x, up)
    return F.relu(gate) * up


def linear(x, weight, bias=0, residual=0, activation=None, situ_beta=0, situ_linear_beta=0):
    common = torch.promote_types(x.dtype, weight.dtype)
    y = F.linear(x.to(common), weight.to(common)) + bias + residual
    if activation == "situ":
        gate, up = y.chunk(2, -1)
        capped = situ_beta * torch.tanh(gate / situ_beta)
        return capped * gate.sigmoid() * situ_linear_beta * torch.tanh(up / situ_linear_beta)
    return (ACTIVATIONS | {"swiglu": swiglu, "geglu": geglu, "reglu": reglu})[activation](y)


def turned(x, cos, sin, mode):
    pairs = cos.shape[-1]
    first, second = slice(0, pairs), slice(pairs, 2 * pairs)
    if mode == "interleaved":
        first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    a, b, y = x[..., first], x[..., second], x.clone()
    y[..., first], y[..., second] = a * cos - b * sin, b * cos + a * sin
    return y


def rotary_embedding(
    x, position_ids=None, cos=None, sin=None, mode=None, rotary_dim=None, freq_factors=1, **scaling
):
    if cos is None:
        pairs, magnitude = (rotary_dim or x.shape[-1]) // 2, 1
        if position_ids is None:
            position_ids = torch.arange(x.shape[-2])
        frequencies = 1e4 ** (-torch.arange(pairs).double() / pairs) / freq_factors
        if scaling:
            assert scaling["scaling"] == "longrope"
            magnitude = math.sqrt(1 + math.log(scaling["scale"], scaling["original_max_pos"]))
        angles = position_ids[..., None] * frequencies
        cos, sin = magnitude * angles.cos(), magnitude * angles.sin()
    elif position_ids is not None:
        cos, sin = cos[position_ids], sin[position_ids]
    return turned(x, *(t[:, None] if t.ndim == 3 else t for t in (cos, sin)), mode)


def rotary_embedding_varlen(x, cu_seqlens, seqlens, **options):
    y, by_token = x.clone(), ["position_ids"] if "position_ids" in options else ["cos", "sin"]
    for start, length in zip(cu_seqlens.tolist(), seqlens.tolist(), strict=False):
        live = slice(start, start + length)
        own = options | {name: options[name][live] for name in by_token if name in options}
        y[live] = rotary_embedding(x[live].transpose(0, 1), **own).transpose(0, 1)
    return y


def mrope_rotary_embedding(x, position_ids, mrope_sections, mode=None):
    owners = torch.arange(len(mrope_sections)).repeat_interleave(torch.tensor(mrope_sections))
    frequencies = 1e4 ** (-torch.arange(len(owners)).double() / len(owners))
    angles = position_ids[owners].T * frequencies
    return turned(x, angles.cos(), angles.sin(), mode)


FORMULAS = {
    "rms_norm": rms_norm,
    "layer_norm": layer_norm,
    "gated_rms_norm": gated_rms_norm,
    "add_rms_norm": after_adding(rms_norm),
    "add_layer_norm": after_adding(layer_norm),
    "group_norm": group_norm,
    "instance_norm": lambda x, **options: group_norm(x, x.shape[1], **options),
    "batch_norm": lambda x, **options: group_norm(x, x.shape[1], axes=(0, 2), **options),
    "swiglu": swiglu,
    "geglu": geglu,
    "reglu": reglu,
    "glu": lambda x, dim: F.glu(x, dim),
    "linear": linear,
    "einsum": lambda equation, **named: torch.einsum(equation, *named.values()),
    "rotary_embedding": rotary_embedding,
    "rotary_embedding_varlen": rotary_embedding_varlen,
    "mrope_rotary_embedding": mrope_rotary_embedding,
    "mrope_rotary_embedding_varlen": lambda x, **options: mrope_rotary_embedding(
        x.transpose(0, 1), **options
    ).transpose(0, 1),
}


class Case(NamedTuple):
    """`shapes` are those of the random operands, all of which have a gradient."""

    op: str
    shapes: dict
    options: dict

    def operands(self, dtype):
        drawn = {name: randn(*shape, seed=name) for name, shape in self.shapes.items()}
        for name in {"running_var", "freq_factors"} & drawn.keys():
            drawn[name] = drawn[name].abs() + 0.5
        return {name: x.to(dtype) for name, x in drawn.items()}

    def expected(self, operands, incoming):
        """The gradients in double precision."""
        wide = {name: widened(x).requires_grad_() for name, x in operands.items()}
        results = as_tuple(FORMULAS[self.op](**wide, **self.options))
        gradients = torch.autograd.grad(
            results, [*wide.values()], [*map(widened, incoming)], materialize_grads=True
        )
        return dict(zip(wide, gradients, strict=True))

    def incoming(self, dtype):
        results = as_tuple(FORMULAS[self.op](**self.operands(torch.float64), **self.options))
        return [randn(*y.shape, dtype=dtype, seed=i) for i, y in enumerate(results)]


def widened(x):
    return x.detach().to(torch.complex128 if x.is_complex() else torch.float64, copy=True)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def case(op, **arguments):
    """A list is the shape of a random operand."""
    shapes = {name: x for name, x in arguments.items() if isinstance(x, list)}
    return Case(op, shapes, {name: x for name, x in arguments.items() if name not in shapes})


def einsum(equation, *shapes):
    return case("einsum", equation=equation, **{f"operands[{i}]": x for i, x in enumerate(shapes)})


X, ROW, HEADS, PACKED = [2, 3, 6], [6], [2, 3, 4, 8], [6, 2, 8]
LAST = {"normalized_shape": (), "eps": 1e-5}
AFFINE = {"weight": ROW, "bias": ROW}
CHANNELS = {"x": [3, 6, 2, 2], **AFFINE}
TABLES = {"cos": [5, 3], "sin": [5, 3]}
POSITIONS = torch.tensor([[4, 0, 4, 1], [2, 4, 0, 0]])
# The second sequence is empty. Each of the others has a dead token, whose position is no row.
SEQUENCES = {"cu_seqlens": torch.tensor([0, 2, 2, 6]), "seqlens": torch.tensor([1, 0, 3])}
PACKED_POSITIONS = torch.tensor([3, 99, 0, 3, 1, -7])
AXES = {"position_ids": torch.tensor([[5, 1, 2, 9], [0, 7, 7, 3]]), "mrope_sections": (1, 3)}
LONGROPE = {"scaling": "longrope", "scale": 4.0, "original_max_pos": 16}

CASES = {
    "rms": case("rms_norm", x=X, weight=ROW, **LAST),
    "rms bare": case("rms_norm", x=ROW, **LAST),
    "rms of two axes": case("rms_norm", x=X, bias=[3, 6], normalized_shape=(3, 6), eps=0.5),
    "rms activated": case("rms_norm", x=X, **AFFINE, **LAST, activation="gelu"),
    "rms of no rows": case("rms_norm", x=[0, 6], **AFFINE, **LAST),
    "rms gated": case("gated_rms_norm", x=X, gate=X, weight=ROW, **LAST),
    "rms added": case("add_rms_norm", x=X, residual=X, weight=ROW, **LAST),
    "rms added to nothing": case("add_rms_norm", x=X, **LAST),
    "rms with all addends": case(
        "add_rms_norm", x=X, residual=X, residual2=[2, 1, 6], skip_bias=ROW, post_residual=X, **LAST
    ),
    "layer": case("layer_norm", x=X, **AFFINE, **LAST),
    "layer of one row": case("layer_norm", x=[1, 6], **AFFINE, **LAST),
    "layer added": case(
        "add_layer_norm", x=X, residual=X, post_residual=[], **AFFINE, **LAST, activation="silu"
    ),
    "batch": case("batch_norm", **CHANNELS),
    "batch running": case("batch_norm", **CHANNELS, running_mean=ROW, running_var=ROW),
    "instance": case("instance_norm", **CHANNELS, activation="tanh"),
    "group": case("group_norm", **CHANNELS, num_groups=2),
    "group running": case("group_norm", x=[3, 6], num_groups=2, running_mean=[2], running_var=[2]),
    "swiglu": case("swiglu", x=X),
    "swiglu apart": case("swiglu", x=X, up=X),
    "swiglu clamped": case("swiglu", x=X, alpha=1.702, beta=1.0, limit=0.8),
    "swiglu of nothing": case("swiglu", x=[0, 6]),
    "geglu": case("geglu", x=X),
    "geglu tanh": case("geglu", x=X, up=X, approximate="tanh"),
    "reglu": case("reglu", x=X),
    "glu": case("glu", x=X, dim=0),
    "linear": case("linear", x=X, weight=[4, 6], bias=[4]),
    "linear of vectors": case("linear", x=ROW, weight=ROW, bias=[]),
    "linear of a vector": case("linear", x=ROW, weight=[4, 6], residual=[4], activation="tanh"),
    "linear to a scalar": case("linear", x=[4, 6], weight=ROW, activation="swiglu"),
    "linear with residual": case("linear", x=X, weight=[4, 6], bias=[3, 1], residual=[2, 3, 4]),
    "linear gated": case("linear", x=X, weight=[4, 6], bias=[4], activation="geglu"),
    "linear situ": case(
        "linear", x=X, weight=[4, 6], activation="situ", situ_beta=2.0, situ_linear_beta=3.0
    ),
    "linear of no tokens": case("linear", x=[0, 6], weight=[4, 6], bias=[4], activation="gelu"),
    "linear of no inputs": case("linear", x=[3, 0], weight=[4, 0], bias=[4], activation="gelu"),
    "linear of no outputs": case("linear", x=X, weight=[0, 6], bias=[0]),
    "einsum": einsum("bij,bjk->bik", X, [2, 6, 4]),
    "einsum chain": einsum("ij,jk,kl", [2, 3], [3, 6], [6, 4]),
    "einsum view": einsum("ijk->kij", X),
    "einsum trace": einsum("ii", [3, 3]),
    "einsum diagonal": einsum("iij,j->ij", [3, 3, 6], ROW),
    "einsum lone labels": einsum("ijk,kl->i", X, [6, 4]),
    "einsum broadcast": einsum("...j,...j->...", [2, 1, 6], [3, 1]),
    "einsum scalar": einsum(",i->i", [], ROW),
    "einsum empty": einsum("ij,jk->k", [0, 6], [6, 4]),
    "rotary": case("rotary_embedding", x=HEADS),
    "rotary tables": case("rotary_embedding", x=HEADS, cos=[2, 4, 4], sin=[2, 4, 4]),
    "rotary shared tables": case(
        "rotary_embedding", x=HEADS, cos=[4, 3], sin=[4, 3], mode="interleaved"
    ),
    "rotary lookup": case("rotary_embedding", x=HEADS, position_ids=POSITIONS, **TABLES),
    "rotary factors": case(
        "rotary_embedding",
        x=HEADS,
        position_ids=POSITIONS,
        rotary_dim=6,
        freq_factors=[3],
        **LONGROPE,
    ),
    "rotary of no tokens": case("rotary_embedding", x=[2, 0, 8], freq_factors=[4]),
    "packed factors": case("rotary_embedding_varlen", x=PACKED, **SEQUENCES, freq_factors=[4]),
    "packed tables": case("rotary_embedding_varlen", x=PACKED, **SEQUENCES, cos=[6, 4], sin=[6, 4]),
    "packed lookup": case(
        "rotary_embedding_varlen", x=PACKED, **SEQUENCES, position_ids=PACKED_POSITIONS, **TABLES
    ),
    "mrope": case("mrope_rotary_embedding", x=HEADS, **AXES),
    "packed mrope": case("mrope_rotary_embedding_varlen", x=[4, 2, 8], **AXES, mode="interleaved"),
}


def named(quick, names=CASES):
    """The cases as parameters. Only those in `quick` run without `--full`."""
    return [
        pytest.param(CASES[name], id=name, marks=() if name in quick else pytest.mark.full)
        for name in names
    ]
