"""The gradients of the ops that have them. They know nothing of any framework's autograd."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..._core.errors import named_errors
from ..._core.tensor import Tensor
from ..._core.value import Value
from .._dispatch import Op
from . import gated, norms, products, rotary
from .call import Call, Rule

RULES: dict[str, Rule] = gated.RULES | norms.RULES | products.RULES | rotary.RULES
_OPS = {name: Op(f"{name} backward", "_gradients._differentiate") for name in RULES}


def gradients(
    op: str,
    incoming: Sequence[Any],
    tensors: Mapping[str, Any],
    options: Mapping[str, Any],
    wanted: Collection[str],
) -> tuple[Tensor, ...]:
    """For each name in `wanted`, that operand's gradient: new, row-major and of its dtype.

    The call that is differentiated has succeeded. `incoming` holds a gradient for each result, and
    the other two every argument by name, with None among the options. The operands of `einsum`
    come in order, under any names. Nothing that is passed is written.
    """
    with named_errors(f"{op} backward"):
        arguments = [*incoming], [*tensors.values()], op, tuple(tensors), tuple(options.items())
        results: tuple[Tensor, ...] = _OPS[op].call(*arguments, tuple(wanted))
        return results


def _differentiate(
    incoming: tuple[Value, ...],
    tensors: tuple[Value, ...],
    op: str,
    names: tuple[str, ...],
    options: tuple[tuple[str, Any], ...],
    wanted: tuple[str, ...],
) -> tuple[Value, ...]:
    operands = dict(zip(names, tensors, strict=True))
    call = Call(incoming, [operands[name] for name in wanted])
    RULES[op](call, **operands, **dict(options))
    for name in wanted:
        if operands[name] not in call.gradients:
            raise NotImplementedError(f"{op}: {name} has no gradient; use detach()")
    return tuple([call.gradients[operands[name]] for name in wanted])
