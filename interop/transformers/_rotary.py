"""The functions that apply rotary tables, such as `apply_rotary_pos_emb(q, k, cos, sin)`."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from . import _fused
from ._calls import TENSORS, needs_gradient
from ._formulas import NO_MATCH, Rotary, input_of, rotary_of, turned_by
from ._proofs import is_watched
from ._terms import Symbol, Unproven, follow

_SIMPLE = (int, type(None))


def _parameters_of(function: Any) -> list[str]:
    """With the package `kernels`, transformers turns these functions into modules."""
    if isinstance(function, torch.nn.Module):
        return list(inspect.signature(function.forward).parameters)
    return list(inspect.signature(function).parameters) if inspect.isfunction(function) else []


def takes_tables(value: Any) -> bool:
    names = _parameters_of(value)
    return ["cos", "sin"] in (names[1:3], names[2:4])


class RotaryFunction:
    def __init__(self, original: Any) -> None:
        self.original = original
        self._count = _parameters_of(original).index("cos")
        self._is_module = isinstance(original, torch.nn.Module)
        self._proofs: dict[tuple[Any, ...], Rotary | None] = {}

    def derive(self, dtype: Any, table_dtype: Any, *more: Any, **options: Any) -> Rotary:
        inputs = [input_of(dtype, f"x{i}") for i in range(self._count)]
        cos, sin = input_of(table_dtype, "cos"), input_of(table_dtype, "sin")
        results = follow(
            self.original.forward if self._is_module else self.original,
            *inputs,
            cos,
            sin,
            *more,
            **options,
        )
        results = (results,) if self._count == 1 else results
        if type(results) is not tuple or list(map(type, results)) != [Symbol] * self._count:
            raise Unproven(NO_MATCH)
        pairs = zip(results, inputs, strict=True)
        rotaries = {rotary_of(result.term, x.term, cos.term, sin.term) for result, x in pairs}
        if len(rotaries) > 1 or any(result.precision is not dtype for result in results):
            raise Unproven(NO_MATCH)
        return rotaries.pop()

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        turned = self._turn(arguments, options) if len(arguments) >= self._count + 2 else None
        if turned is None:
            return self.original(*arguments, **options)
        return turned[0] if self._count == 1 else turned

    def _turn(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if self._is_module and is_watched(self.original):
            return None
        if self._count == 2:
            q, k, cos, sin, *more = arguments
        else:
            k, (q, cos, sin, *more) = None, arguments
        if type(q) not in TENSORS or type(cos) not in TENSORS or (k is None) != (self._count == 1):
            return None
        key = (q.dtype, cos.dtype)
        if more or options:
            if any(type(x) not in _SIMPLE for x in (*more, *options.values())):
                return None
            key += (*more, *options.items())
        if key not in self._proofs:
            try:
                self._proofs[key] = self.derive(q.dtype, cos.dtype, *more, **options)
            except Unproven:
                self._proofs[key] = None
        if (rotary := self._proofs[key]) is None:
            return None
        return _fused.rotary(q, k, cos, sin, rotary, False) or _with_gradient(
            q, k, cos, sin, rotary
        )


def _with_gradient(q: Any, k: Any, cos: Any, sin: Any, rotary: Rotary) -> Any:
    inputs = [q] if k is None else [q, k]
    if not {type(x) for x in (*inputs, sin)} <= TENSORS or needs_gradient(cos, sin):
        return None
    with torch.no_grad():
        turned = _fused.rotary(q, k, cos, sin, rotary, False)
    pairs = zip(inputs, turned or (), strict=False)
    return turned and tuple([_Turned.apply(x, [result], cos, sin, rotary) for x, result in pairs])


class _Turned(torch.autograd.Function):  # type: ignore[misc]
    """Gives a result its gradient. It comes in a list, or autograd would return a view of it."""

    @staticmethod
    def forward(context: Any, x: Any, held: list[Any], cos: Any, sin: Any, rotary: Rotary) -> Any:
        context.save_for_backward(cos, sin)
        context.rotary = rotary
        return held[0]

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        tables, rotary = context.saved_tensors, context.rotary
        found = _fused.rotary(gradient, None, *tables, rotary, True)
        if found is None:  # PyTorch differentiates or watches this pass too.
            wants_graph = torch.is_grad_enabled()
            with torch.enable_grad():
                x = torch.zeros(gradient.shape, dtype=gradient.dtype, device=gradient.device)
                turned = turned_by(rotary, x.requires_grad_(), *tables).to(gradient.dtype)
                found = torch.autograd.grad(turned, x, gradient, create_graph=wants_graph)
        return found[0], None, None, None, None
