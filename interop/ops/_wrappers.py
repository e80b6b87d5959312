"""The functions that users call. Each is written at its first use, with its op's signature."""

from __future__ import annotations

import inspect
import sys
import textwrap
from collections.abc import Callable
from typing import Any

import adapter as ad
from adapter.ops._declare import Declaration
from adapter.ops._dispatch import Op, Role

from ._calls import call
from ._plans import DESCRIBERS, Plans
from ._signatures import USUAL_CALLS, declared_op, parameters_of

_SOURCE = """
def {name}({parameters}):
    if is_compiling():
        return call_traced({name!r}, {arguments}){shortcut}
    return call({name!r}, {arguments})
"""
_SHORTCUT = """
    try:
        plan = plans[{key},]
    except (BufferError, TypeError):
        pass
    else:
        result = plan({passed})
        if result is not None:
            return {result}"""


def is_compiling() -> bool:
    """Whether `torch.compile` is reading this code, rather than Python running it."""
    return "torch" in sys.modules and bool(sys.modules["torch"].compiler.is_dynamo_compiling())


def call_traced(name: str, arguments: dict[str, Any]) -> Any:
    from ._torch_library import call_compiled

    return call_compiled(name, arguments)


def wrapper_of(name: str) -> Callable[..., Any]:
    original, op = getattr(ad.ops, name), declared_op(name)
    signature = inspect.signature(original)
    bare = [p.replace(default=p.empty, annotation=p.empty) for p in signature.parameters.values()]
    source = _SOURCE.format(
        name=name,
        parameters=str(inspect.Signature(bare))[1:-1],
        arguments="{" + ", ".join([f"{each!r}: {each}" for each in parameters_of(name)]) + "}",
        shortcut=_shortcut(op) if op else "",
    )
    # Parameters and ops hide some built-in names, but none of these.
    scope: dict[str, Any] = {
        "is_compiling": is_compiling,
        "call_traced": call_traced,
        "call": call,
        "describers": DESCRIBERS,
        "plans": op and Plans(op),
    }
    defined: dict[str, Any] = {}
    exec(compile(source, f"<interop.ops.{name}>", "exec"), scope, defined)
    wrapper = defined[name]
    wrapper.__module__, wrapper.__doc__ = __package__, original.__doc__
    wrapper.__defaults__, wrapper.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
    return wrapper  # type: ignore[no-any-return]


def _shortcut(op: Op) -> str:
    """Look up a plan under a description of each argument. It gives None if it will not do."""
    keys, passed, usual = [], [], USUAL_CALLS.get(op.name)
    for parameter, role, declared in op.parameters:
        name = usual.values.get(parameter, parameter) if usual else parameter
        described = "describers[type({0})]({0})"
        if name == "None":
            keys.append(name)
            passed.append(name)
        elif role is Role.OPTION:
            is_listed = "Ints" in declared.annotation or "Floats" in declared.annotation
            keys.append(f"tuple({name}) if type({name}) is list else {name}" if is_listed else name)
        elif role is Role.TENSORS:
            keys.append(f"tuple([{described.format('each')} for each in {name}])")
            passed.append(f"*{name}")
        else:
            keys.append(f"None if {name} is None else {described.format(name)}")
            is_quantized = role in (Role.QUANTIZED, Role.OPTIONAL_QUANTIZED)
            passed.append(f"*getattr({name}, '_parts', [None])" if is_quantized else name)
    is_list = op.declaration.function.__annotations__["return"].startswith("list[")
    result = "list(result)" if is_list else "result"
    source = _SHORTCUT.format(key=", ".join(keys), passed=", ".join(passed), result=result)
    return f"\n    if {usual.condition}:{textwrap.indent(source, '    ')}" if usual else source


def plan_only(name: str) -> Callable[[Callable[..., Any]], Any]:
    """Make a private declaration a function that runs its plan, and otherwise gives None.

    So it takes no call that is wrong, traced or in need of a gradient. Under autocast it also takes
    none if the op `name` would be cast. Its `plans` serve a caller that makes its own keys.
    """

    def define(declaration: Callable[..., Any]) -> Any:
        op = Op(name, "")
        op.declaration = Declaration(declaration)
        parameters = ", ".join([parameter.name for parameter in op.parameters])
        source = f"def run({parameters}):{_shortcut(op)}"
        scope: dict[str, Any] = {"describers": DESCRIBERS, "plans": Plans(op)}
        exec(compile(source, f"<{declaration.__qualname__}>", "exec"), scope)
        scope["run"].plans = scope["plans"]
        return scope["run"]

    return define
