"""The fused ops as `torch.ops.adapter.*`. Importing this registers them.

Only calls that are compiled, traced or differentiated come here: the dispatcher costs several
times what a small op does.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

import interop.ops
from adapter import QTensor, Tensor
from adapter._core.dtype import DType
from adapter.ops._contracting import equation_and_operands
from adapter.ops._generated import FAMILY_OF

from .._frameworks import adapter_of
from .._gradients import BACKWARDS
from ._calls import run
from ._signatures import apply_to, declared_op, leaves, mapped, tensors_by_name, written_by
from ._torch_calls import autocast, needs_gradient
from ._torch_fakes import fake_results
from ._torch_schemas import Parts, Slots, decode, encode, schema_of, slots_of

_TORCH: Any = adapter_of(torch, "torch")
_FAMILIES = (
    "_attention", "_gated", "_linalg", "_moe", "_norm", "_quantized_matmul", "_rotary", "_scaled",
    "_softmax", "_state_space",
)  # fmt: skip
_FUSED = [name for name, family in FAMILY_OF.items() if family in _FAMILIES and name[-1] != "_"]
_TRACEABLE = (torch.Tensor, int, float, complex, str, torch.dtype, QTensor, DType)


def call_compiled(name: str, arguments: dict[str, Any]) -> Any:
    """What `torch.compile` reads in place of a call."""
    if name not in SLOTS or not all([_is_traceable(x) for x in leaves(arguments)]):  # noqa: C419
        return _call_outside_graph(name, arguments)
    return call_registered(name, arguments)


def _is_traceable(value: Any) -> bool:
    return value is None or value is ... or isinstance(value, _TRACEABLE)


def _call_eagerly(name: str, arguments: dict[str, Any]) -> Any:
    return apply_to(getattr(interop.ops, name), name, arguments)


_call_outside_graph = torch.compiler.disable(
    _call_eagerly, reason="the op is not registered, or an array is not a torch.Tensor"
)


def call_registered(name: str, arguments: dict[str, Any]) -> Any:
    out = arguments.get("out")
    if needs_gradient([x for x in leaves(arguments) if isinstance(x, torch.Tensor)]):
        if name not in BACKWARDS or out is not None:
            form = "it has no backward" if out is None else "out= has no backward"
            raise RuntimeError(
                f"{name}: an argument requires a gradient, but {form}; "
                "use torch.no_grad() or detach()"
            )
        _refuse_learned_options(name, arguments)
    elif name not in SLOTS:
        raise RuntimeError(f"{name}: it is not a registered op, so PyTorch cannot trace it")
    if name == "einsum":
        equation, operands = equation_and_operands(arguments["equation"], arguments["operands"])
        arguments = {**arguments, "equation": equation, "operands": _with_no_numbers(operands)}
    result = getattr(torch.ops.adapter, name)(*encode(SLOTS[name], autocast(name, arguments)))
    if out is None:
        return result
    if out.shape != result.shape:
        raise ValueError(f"{name}: out has shape {out.shape}, but the result {result.shape}")
    if out.dtype != result.dtype:
        raise TypeError(f"{name}: out is {out.dtype}, but the result is {result.dtype}")
    return out.copy_(result)


def _refuse_learned_options(name: str, arguments: dict[str, Any]) -> None:
    """The dispatcher would read such a tensor as a number, and drop its gradient."""
    for each, types in SLOTS[name]:
        tensors = [x for x in leaves(arguments[each]) if isinstance(x, torch.Tensor)]
        if "Tensor" not in types[0] and needs_gradient(tensors):
            raise RuntimeError(
                f"{name}: {each} requires a gradient, but it is read as a number; use detach()"
            )


def _with_no_numbers(operands: Sequence[Any]) -> list[Any]:
    like = [x for x in operands if isinstance(x, torch.Tensor)][0]  # noqa: RUF015 - it is compiled
    return [
        x if isinstance(x, torch.Tensor) else like.new_full((), x, dtype=torch.result_type(like, x))
        for x in operands
    ]


def _forward(name: str, *encoded: Any) -> Any:
    arguments = {**mapped(_assembled, decode(SLOTS[name], encoded)), "out": None}
    with torch._C._DisableAutocast():
        results = _call_eagerly(name, arguments)
    return _fresh(results, [x for x in leaves(encoded) if isinstance(x, torch.Tensor)])


def _assembled(value: Any) -> Any:
    return value.assemble(_TORCH.borrow) if isinstance(value, Parts) else value


def _fresh(results: Any, others: list[Any]) -> Any:
    """As the fake results are: row-major, and each with its own memory."""

    def fresh(x: Any) -> Any:
        is_shared = any(torch._C._is_alias_of(x, other) for other in others)
        if is_shared or x.storage_offset() or not x.is_contiguous():
            x = x.clone(memory_format=torch.contiguous_format)
        others.append(x)
        return x

    return mapped(fresh, results)


def _tensors_in(name: str, encoded: Sequence[Any]) -> dict[str, Any]:
    return tensors_by_name(decode(SLOTS[name], encoded), torch.Tensor)


def _backward(name: str, gradients: list[Any], needed: str, *encoded: Any) -> list[Any]:
    """`needed` names the arguments whose gradients it returns."""
    arguments = decode(SLOTS[name], encoded)

    def differentiate(gradients: Sequence[Tensor], **given: Any) -> list[Tensor]:
        found = BACKWARDS[name](tuple(gradients), frozenset(needed.split()), **given)
        return [found[each] for each in needed.split()]

    results = run(f"{name} backward", differentiate, {"gradients": gradients, **arguments})
    return list(_fresh(results, [*gradients, *_tensors_in(name, encoded).values()]))


def _fake_backward(name: str, gradients: list[Any], needed: str, *encoded: Any) -> list[Any]:
    tensors = _tensors_in(name, encoded)
    return [tensors[each].new_empty(tensors[each].shape) for each in needed.split()]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    """Results are not saved, so that the caller may change them in place."""
    ctx.save_for_backward(*[x for x in leaves(inputs) if isinstance(x, torch.Tensor)])
    ctx.inputs = mapped(lambda x: _SAVED if isinstance(x, torch.Tensor) else x, inputs)


_SAVED = object()


def _differentiate(name: str, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
    saved = iter(ctx.saved_tensors)
    encoded = mapped(lambda x: next(saved) if x is _SAVED else x, ctx.inputs)
    # A list of tensors has a flag for each, and anything else has one.
    wants = tensors_by_name(decode(SLOTS[name], ctx.needs_input_grad), bool)
    needed = [each for each in _tensors_in(name, encoded) if wants[each]]
    backward = getattr(torch.ops.adapter, f"{name}_backward")
    found = dict(zip(needed, backward(list(gradients), " ".join(needed), *encoded), strict=True))
    returned: list[Any] = []
    for each, types in SLOTS[name]:
        if each == "operands":
            count = len(encoded[len(returned)])
            returned.append([found.get(f"{each}[{i}]") for i in range(count)])
        else:
            returned += [found.get(each), *[None] * (len(types) - 1)]
    return tuple(returned)


def _register(name: str) -> Slots:
    op = declared_op(name)
    assert op
    slots = slots_of(op)
    count = op.declaration.function.__annotations__["return"].count("Value")
    schema = f"({schema_of(slots)}) -> ({', '.join(['Tensor'] * count)})"
    mutated = [each for each in written_by(name) if each != "out"]
    forward = torch.library.custom_op(
        f"adapter::{name}", functools.partial(_forward, name), mutates_args=mutated, schema=schema
    )
    forward.register_fake(lambda *encoded: fake_results(name, decode(slots, encoded)))
    if name in BACKWARDS:
        schema = f"(Tensor[] gradients, str needed, {schema_of(slots)}) -> Tensor[]"
        run_backward = functools.partial(_backward, name)
        backward = torch.library.custom_op(
            f"adapter::{name}_backward", run_backward, mutates_args=(), schema=schema
        )
        backward.register_fake(functools.partial(_fake_backward, name))
        forward.register_autograd(functools.partial(_differentiate, name), setup_context=_save)
    return slots


SLOTS = {name: _register(name) for name in sorted({*_FUSED, *BACKWARDS, "einsum"})}
