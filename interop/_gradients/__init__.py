"""The backward of each op that has one, in the form in which it is registered with PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from adapter import Tensor
from adapter.ops import _gradients


def _backward(
    op: str, gradients: tuple[Tensor, ...], needed: frozenset[str], /, **arguments: Any
) -> dict[str, Tensor]:
    """`gradients` are those of the results. It returns that of each argument named in `needed`."""
    arguments |= {f"operands[{i}]": x for i, x in enumerate(arguments.pop("operands", ()))}
    tensors = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
    options = {name: x for name, x in arguments.items() if name not in tensors}
    wanted = [name for name in tensors if name in needed]
    results = _gradients.gradients(op, gradients, tensors, options, wanted)
    return dict(zip(wanted, results, strict=True))


BACKWARDS: dict[str, Callable[..., dict[str, Any]]] = {
    op: functools.partial(_backward, op) for op in _gradients.RULES
}
