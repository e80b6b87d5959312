"""The functions that apply rotary tables, such as `apply_rotary_pos_emb(q, k, cos, sin)`."""

from __future__ import annotations

import inspect
import weakref
from typing import Any, NamedTuple

import torch

from .. import ops
from . import _fused
from ._calls import is_like, is_plain
from ._formulas import NO_MATCH, Rotary, input_of, rotary_of
from ._quantized import version_of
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
        self._proofs: dict[tuple[Any, ...], Rotary | None] = {}

    def derive(self, dtype: Any, table_dtype: Any, *more: Any, **options: Any) -> Rotary:
        inputs = [input_of(dtype, f"x{i}") for i in range(self._count)]
        cos, sin = input_of(table_dtype, "cos"), input_of(table_dtype, "sin")
        results = follow(self.original, *inputs, cos, sin, *more, **options)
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

    def _turn(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, ...] | None:
        inputs, (cos, sin, *more) = arguments[: self._count], arguments[self._count :]
        first = inputs[0]
        if not (is_plain(first) and is_like(first, inputs[-1]) and is_plain(cos)):
            return None
        if (more or options) and any(type(x) not in _SIMPLE for x in (*more, *options.values())):
            return None
        key = (first.dtype, cos.dtype, *more, *options.items())
        if key not in self._proofs:
            try:
                self._proofs[key] = self.derive(first.dtype, cos.dtype, *more, **options)
            except Unproven:
                self._proofs[key] = None
        rotary = self._proofs[key]
        tables = rotary and _tables_for(rotary, cos, sin)
        if not (rotary and tables):
            return None
        if rotary.head_axis == 2:
            inputs = tuple([x.transpose(1, 2) if x.ndim == 4 else x for x in inputs])
        for x in inputs:
            if not tables.suit(x.shape, rotary.is_partial):
                return None
        shared = (tables.cos, tables.sin, rotary.mode)
        turned = _fused.rotary_pair(*inputs, *shared) if len(inputs) == 2 else None
        turned = turned or [ops.rotary_embedding(x, None, *shared) for x in inputs]
        return tuple([x.transpose(1, 2) for x in turned] if rotary.head_axis == 2 else turned)


class _Tables(NamedTuple):
    """`[B, S, pairs]`."""

    cos: Any
    sin: Any
    shape: tuple[int, ...]

    def suit(self, shape: tuple[int, ...], is_partial: bool) -> bool:
        batch, tokens, pairs = self.shape
        if len(shape) != 4 or batch not in (1, shape[0]) or tokens != shape[2]:
            return False
        return 2 * pairs <= shape[3] if is_partial else 2 * pairs == shape[3]


# By the id of a live cos table. All layers get the same tables, so only the first one compares.
_checked: dict[int, tuple[Any, tuple[Any, ...], _Tables | None]] = {}


def _tables_for(rotary: Rotary, cos: Any, sin: Any) -> _Tables | None:
    if not is_like(cos, sin) or cos.requires_grad or sin.requires_grad:
        return None
    stamp = (rotary, cos.data_ptr(), sin.data_ptr(), version_of(cos), version_of(sin))
    known = _checked.get(id(cos))
    if known and known[0]() is sin and known[1] == stamp:
        return known[2]
    if rotary.repeats and cos.is_cuda and torch.cuda.is_current_stream_capturing():
        return None  # A comparison would wait for the device.
    tables = _one_entry_a_pair(rotary, cos.detach(), sin.detach())
    if not known:
        weakref.finalize(cos, _checked.pop, id(cos), None)
    _checked[id(cos)] = weakref.ref(sin), stamp, tables
    return tables


def _one_entry_a_pair(rotary: Rotary, cos: Any, sin: Any) -> _Tables | None:
    """transformers lists each angle twice. No proof covers that, since tables are arguments."""
    if cos.ndim != 3 or sin.shape != cos.shape or (cos.shape[2] % 2 and rotary.entries != "all"):
        return None
    half = cos.shape[2] // 2
    parts = {
        "all": slice(None),
        "first half": slice(half),
        "second half": slice(half, None),
        "even": slice(0, None, 2),
        "odd": slice(1, None, 2),
    }
    entries = [table[..., parts[rotary.entries]] for table in (cos, sin)]
    if rotary.repeats:
        repeats = [table[..., parts[rotary.repeats]] for table in (cos, sin)]
        if not all(map(torch.equal, entries, repeats)):
            return None
    return _Tables(entries[0], entries[1], tuple(entries[0].shape))
