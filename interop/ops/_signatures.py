"""What the ops take and what they write."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import adapter as ad
from adapter.ops import _generated
from adapter.ops._by_hand import HAND_WRITTEN
from adapter.ops._dispatch import Op

_EXPERTS = ("x", "fc1_experts", "fc2_experts", "fc3_experts", "fc1_bias", "fc2_bias", "fc3_bias")
_PRODUCTS = (
    "bmm", "contract", "conv", "conv1d", "conv2d", "conv3d", "conv_transpose", "conv_transpose1d",
    "conv_transpose2d", "conv_transpose3d", "einsum", "linear", "matmul", "mm", "mv",
    "qlinear_woq", "qmatmul_woq", "tensordot",
)  # fmt: skip
# The arguments that PyTorch's autocast lowers. All other ops compute in float32 as it is.
AUTOCAST: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_PRODUCTS, ("x", "other", "vec", "weight", "bias", "residual", "operands")),
    **dict.fromkeys(("moe", "qmoe_woq", "routed_experts"), (*_EXPERTS, "shared_output")),
    "attention": ("q", "k", "v", "mask"),
    "paged_attention": ("q", "k_cache", "v_cache"),
}


class UsualCall(NamedTuple):
    """When a hand-written op comes down to one declaration, as source for its wrapper."""

    declared_at: str
    condition: str
    # For the declaration's parameters that the op does not pass on as they are.
    values: Mapping[str, str] = {}


_IS_LISTED = "type(tensors) in (list, tuple)"
_HAS_ONE_DIM = f"{_IS_LISTED} and len(more) + (dim is not None) < 2"
_DIM = {"dim": "(more[0] if more else 0 if dim is None else dim)"}
# Another value may change the dtype of integers.
_PADS_WITH_ZERO = "value is None or (type(value) in (int, float) and value == 0)"
_HAS_SHAPE, _SHAPE = "hasattr(other, 'shape')", "tuple(other.shape)"
USUAL_CALLS = {
    "cat": UsualCall("_concatenation.concatenate", _HAS_ONE_DIM, _DIM),
    "stack": UsualCall("_concatenation.stacked", _HAS_ONE_DIM, _DIM),
    "meshgrid": UsualCall("_concatenation.grids", f"{_IS_LISTED} and not more"),
    "pad": UsualCall("_padding.pad", _PADS_WITH_ZERO),
    "constant_pad": UsualCall("_padding.pad", _PADS_WITH_ZERO, {"mode": "'constant'"}),
    "expand_as": UsualCall("_movement.expand", _HAS_SHAPE, {"sizes": _SHAPE}),
    "reshape_as": UsualCall("_movement.reshape", _HAS_SHAPE, {"shape": _SHAPE}),
    "einsum": UsualCall("_einsum.einsum", "type(equation) is str"),
    "contract": UsualCall(
        "_einsum.contract",
        "type(alpha) is int and alpha == 1 and beta is None and addend is None",
        {"alpha": "None"},
    ),
}


@functools.cache
def parameters_of(name: str) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(getattr(ad.ops, name)).parameters


@functools.cache
def declared_op(name: str) -> Op | None:
    """The op behind a public function, if that only passes its usual arguments on."""
    if name in USUAL_CALLS:
        return Op(name, USUAL_CALLS[name].declared_at)
    if name in HAND_WRITTEN:
        return None
    return Op(name, getattr(_generated, name).__globals__[f"_{name}_op"]._declared_at)


@functools.cache
def written_by(name: str) -> tuple[str, ...]:
    names = list(parameters_of(name))
    in_place = name.endswith("_") and "out" not in names
    return (*names[:in_place], *[each for each in names if each in ("out", "state")])


def apply(name: str, /, **arguments: Any) -> Any:
    """Call `adapter.ops` with a value for each parameter, the starred ones too."""
    return apply_to(getattr(ad.ops, name), name, arguments)


def apply_to(function: Callable[..., Any], name: str, arguments: Mapping[str, Any]) -> Any:
    positional: list[Any] = []
    keywords: dict[str, Any] = {}
    for each, parameter in parameters_of(name).items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional += arguments[each]
        elif parameter.kind is parameter.VAR_KEYWORD:
            keywords |= arguments[each]
        elif parameter.kind is parameter.KEYWORD_ONLY:
            keywords[each] = arguments[each]
        else:
            positional.append(arguments[each])
    return function(*positional, **keywords)


def tensors_by_name(arguments: dict[str, Any], kind: type) -> dict[str, Any]:
    """The arguments of a type, under the names that a backward knows them by."""
    operands = {f"operands[{i}]": x for i, x in enumerate(arguments.get("operands", ()))}
    return {name: x for name, x in (arguments | operands).items() if isinstance(x, kind)}


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (tuple, list)) or type(value) is dict:
        for each in value.values() if type(value) is dict else value:
            yield from leaves(each)
    else:
        yield value


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """The same tuples, lists and dicts, with each leaf changed. Named tuples become plain."""
    if type(value) is dict:
        return {name: mapped(change, each) for name, each in value.items()}
    if isinstance(value, (tuple, list)):
        changed = [mapped(change, each) for each in value]
        return changed if isinstance(value, list) else tuple(changed)
    return change(value)
