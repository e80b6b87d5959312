"""The results of a registered op on fake tensors, whose sizes may be symbols.

Our own planner checks the arguments and finds the dtypes, at the sizes that the symbols have now.
A rule then gives the shape in symbols, so that one compiled graph serves other sizes too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from adapter import Tensor
from adapter._core.device import CPU, Device
from adapter._core.dtype import as_dtype
from adapter._core.fake import make_fake
from adapter._core.scopes import suspended
from adapter.ops._equation import parse

from ._signatures import apply, leaves, mapped
from ._torch_schemas import Parts

Sizes = tuple[Any, ...]


def fake_results(name: str, arguments: dict[str, Any]) -> Any:
    with suspended():
        planned = apply(name, **mapped(_at_present_size, arguments), out=None)
    shape: Sizes | None = _symbolic_shape(name, arguments)
    if any(mapped(_at_present_size, shape) != x.shape for x in leaves(planned)):
        shape = None
        mapped(_specialize, arguments)
    like = next(x for x in leaves(arguments) if isinstance(x, torch.Tensor))

    def empty(result: Tensor) -> Any:
        dtype = getattr(torch, result.dtype.name)
        return like.new_empty(tuple(result.shape) if shape is None else shape, dtype=dtype)

    return mapped(empty, planned)


def _at_present_size(value: Any) -> Any:
    if isinstance(value, Parts):
        return value.assemble(_at_present_size)
    if isinstance(value, torch.Tensor):
        shape = tuple(map(_at_present_size, value.shape))
        device = Device(value.device) if value.is_cuda else CPU
        return make_fake(shape, as_dtype(value.dtype), device)
    if isinstance(value, torch.SymInt | torch.SymFloat):
        # A size that depends on data has no present value. PyTorch takes those to be above 1.
        return 2 if value.node.hint is None else value.node.hint
    return value


def _specialize(value: Any) -> None:
    for size in value.shape if isinstance(value, torch.Tensor) else [value]:
        if isinstance(size, torch.SymInt):
            int(size)  # The graph is now guarded on it.


def _symbolic_shape(name: str, arguments: dict[str, Any]) -> Sizes:
    shapes = {each: getattr(x, "shape", x) for each, x in arguments.items()}
    rule: Callable[..., Sizes] = _RULES.get(name) or _like_x
    return tuple(rule(**shapes))


def _like_x(x: Sizes, **rest: Any) -> Sizes:
    return x


def _gated(x: Sizes, up: Sizes | None = None, dim: int = -1, **rest: Any) -> Sizes:
    halved = [size // 2 if axis == dim % len(x) else size for axis, size in enumerate(x)]
    return tuple(halved) if up is None else x


def _attended(q: Sizes, v: Sizes = (), v_cache: Sizes = (), **rest: Any) -> Sizes:
    return (*q[:-1], (v or v_cache)[-1])


def _is_gated(activation: str | None) -> bool:
    return activation in ("geglu", "reglu", "situ", "swiglu")


def _linear(x: Sizes, weight: Sizes, activation: str | None, **rest: Any) -> Sizes:
    shape = (*x[:-1], *weight[:-1])
    return _gated(shape) if _is_gated(activation) else shape


def _product(
    x: Sizes,
    activation: str | None,
    other: Sizes = (),
    vec: Sizes = (),
    transpose_a: bool = False,
    transpose_b: bool = False,
    **rest: Any,
) -> Sizes:
    other = other or vec
    rows = [x[-1 if transpose_a else -2]] if len(x) > 1 else []
    columns = [other[-2 if transpose_b else -1]] if len(other) > 1 else []
    shape = (*torch.broadcast_shapes(x[:-2], other[:-2]), *rows, *columns)
    return _gated(shape) if _is_gated(activation) else shape


def _contracted(equation: str, operands: tuple[Any, ...], **rest: Any) -> Sizes:
    parsed = parse(equation, [tuple(map(_at_present_size, x.shape)) for x in operands])
    sizes = {
        label: size
        for labels, x in zip(parsed.inputs, operands, strict=True)
        for label, size in zip(labels, x.shape, strict=True)
        if _at_present_size(size) == parsed.sizes[label]
    }
    return tuple([sizes[label] for label in parsed.output])


_FOLLOWERS: list[tuple[Callable[..., Sizes], list[str]]] = [
    (_gated, ["geglu", "glu", "reglu", "swiglu"]),
    (_attended, ["attention", "paged_attention"]),
    (_linear, ["linear", "qlinear_woq"]),
    (_product, ["bmm", "matmul", "mm", "mv", "qmatmul_woq", "scaled_mm"]),
    (_contracted, ["einsum"]),
]
# Any other op's results have the shape of x.
_RULES: dict[str, Callable[..., Sizes]] = {
    name: rule for rule, names in _FOLLOWERS for name in names
}
