"""Runs PyTorch code on symbols, to learn the formula that it computes for every input.

A symbol has a dtype, and neither values nor sizes. So code that branches on them cannot be
followed, and nor can code that uses an operation without a rule here. Both raise `Unproven`.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.nn import functional

_WIDE = (torch.float32, torch.float64)
_COMMUTATIVE = ("add", "mul")
_NOTHING = torch.empty(0, device="meta")


class Unproven(Exception):
    """Why a module is left alone, as a clause for the report."""


class Term(NamedTuple):
    op: str
    operands: tuple[Any, ...]


class Symbol(torch.Tensor):  # type: ignore[misc]
    """It is a Tensor so that `isinstance` takes the branch that it takes for a real one."""

    term: Term
    precision: Any
    narrowest: Any

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function not in _RULES:
            name = (
                function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
            )
            raise Unproven(f"it uses `{name}`, which is in none of the adapter's formulas")
        return _RULES[function](*args, **kwargs or {})


def symbol(op: str, *operands: Any, dtype: Any = None) -> Symbol:
    """Unless a dtype is given, it is promoted from the operands'. Sizes have none."""
    floats = [x for x in _symbols_in(operands) if x.precision]
    made: Symbol = _NOTHING.as_subclass(Symbol)
    made.term, made.precision, made.narrowest = Term(op, term_of(operands)), dtype, dtype
    if floats and op != "shape":
        made.precision = dtype or functools.reduce(
            torch.promote_types, [x.precision for x in floats]
        )
        made.narrowest = min([x.narrowest for x in floats], key=lambda dtype: dtype.itemsize)
    return made


def term_of(value: Any) -> Any:
    if isinstance(value, Symbol):
        return value.term
    if isinstance(value, torch.Tensor):
        raise Unproven("it uses a tensor that is neither an input nor a parameter")
    if isinstance(value, slice):
        start, stop, step = term_of((value.start, value.stop, value.step))
        return Term("slice", (start or 0, stop, step or 1))
    if isinstance(value, list | tuple) and not isinstance(value, Term):
        return tuple(map(term_of, value))
    return value


def _symbols_in(values: Any) -> Iterator[Symbol]:
    for value in values:
        if isinstance(value, Symbol):
            yield value
        elif isinstance(value, list | tuple):
            yield from _symbols_in(value)


def occurs(part: Term, term: Any) -> bool:
    return term == part or (isinstance(term, tuple) and any(occurs(part, each) for each in term))


def follow(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return function(*arguments, **options)
    except Unproven:
        raise
    except Exception as error:  # The code is a stranger's, and may fail on symbols in any way.
        raise Unproven(f"its code cannot be followed ({type(error).__name__}: {error})") from error


def match(term: Any, formula: Callable[..., Any], **known: Any) -> dict[str, Any] | None:
    """What the formula's parameters must be for it to equal the term, if anything will do."""
    return next(_unify(_pattern_of(formula), term, known), None)


@functools.cache
def _pattern_of(formula: Callable[..., Any]) -> Any:
    names = inspect.signature(formula).parameters
    return term_of(formula(*[symbol("hole", name, dtype=torch.float32) for name in names]))


def _unify(pattern: Any, term: Any, bound: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if isinstance(pattern, Term) and pattern.op == "hole":
        if bound.get(pattern.operands[0], term) == term:
            yield bound | {pattern.operands[0]: term}
    elif isinstance(pattern, Term):
        if isinstance(term, Term) and term.op == pattern.op:
            yield from _unify(pattern.operands, term.operands, bound)
            if term.op in _COMMUTATIVE:
                yield from _unify(pattern.operands, term.operands[::-1], bound)
    elif type(pattern) is tuple and pattern:
        if type(term) is tuple and len(term) == len(pattern):
            for extended in _unify(pattern[0], term[0], bound):
                yield from _unify(pattern[1:], term[1:], extended)
    elif pattern == term:
        yield bound


def _cast(x: Symbol, dtype: Any) -> Symbol:
    """A cast is no part of a formula, provided that it keeps the inputs' precision."""
    if dtype is not x.narrowest and dtype not in _WIDE:
        raise Unproven(f"it converts to {dtype}")
    same = symbol(x.term.op, *x.term.operands, dtype=dtype)
    same.narrowest = x.narrowest
    return same


def _power(x: Symbol, exponent: Any) -> Symbol:
    if term_of(exponent) == 2:
        return symbol("mul", x, x)
    return symbol("rsqrt", x) if term_of(exponent) == -0.5 else symbol("pow", x, exponent)


def _shape(x: Symbol) -> Any:
    return x.term.operands[1] if x.term.op == "parameter" else symbol("shape", x)


def _dropout(x: Symbol, p: float = 0.5, training: bool = True, inplace: bool = False) -> Symbol:
    if training and p:
        raise Unproven("it applies dropout")
    return x


def _activation(name: str) -> Callable[..., Symbol]:
    def rule(x: Symbol, inplace: bool = False) -> Symbol:
        if inplace:
            raise Unproven("it works in place")
        return symbol(name, x)

    return rule


# Each takes the arguments of PyTorch's function, and gives the spellings of one thing one term.
_RULES_BY_NAMES: dict[str, Callable[..., Any]] = {
    "add __add__ __radd__": lambda x, other: symbol("add", x, other),
    "mul __mul__ __rmul__": lambda x, other: symbol("mul", x, other),
    "sub __sub__": lambda x, other: symbol("sub", x, other),
    "__floordiv__": lambda x, other: symbol("floordiv", x, other),
    "neg __neg__": lambda x: symbol("neg", x),
    "pow __pow__": _power,
    "square": lambda x: _power(x, 2),
    **{name: _activation(name) for name in ("rsqrt", "sigmoid", "tanh", "silu", "relu")},
    "gelu": lambda x, approximate="none": symbol("gelu", x, approximate),
    "clamp clip": lambda x, min=None, max=None: symbol("clamp", x, min, max),
    "mean": lambda x, dim, keepdim=False: symbol("mean", x, dim, keepdim),
    "layer_norm": lambda x, normalized_shape, weight=None, bias=None, eps=1e-5: symbol(
        "layer_norm", x, normalized_shape, weight, bias, eps
    ),
    "rms_norm": lambda x, normalized_shape, weight=None, eps=None: symbol(
        "rms_norm", x, normalized_shape, weight, eps
    ),
    "dropout": _dropout,
    "__getitem__": lambda x, index: symbol("index", x, index),
    "unsqueeze": lambda x, dim: symbol("unsqueeze", x, dim),
    "flatten": lambda x, start_dim=0, end_dim=-1: symbol("flatten", x, start_dim, end_dim),
    "repeat_interleave": lambda x, repeats, dim=None: symbol("repeat", x, repeats, dim),
    "chunk": lambda x, chunks, dim=0: [symbol("chunk", x, chunks, dim, i) for i in range(chunks)],
    "cat": lambda tensors, dim=0: symbol("cat", tensors, dim),
    "stack": lambda tensors, dim=0: symbol("stack", tensors, dim),
    "to": _cast,
    "float": lambda x: _cast(x, torch.float32),
    "type_as": lambda x, other: _cast(x, other.precision),
}
_RULES: dict[Any, Callable[..., Any]] = {
    torch.Tensor.dtype.__get__: lambda x: x.precision,
    torch.Tensor.shape.__get__: _shape,
} | {
    getattr(owner, name): rule
    for names, rule in _RULES_BY_NAMES.items()
    for name in names.split()
    for owner in (torch, torch.Tensor, functional)
    if hasattr(owner, name)
}
