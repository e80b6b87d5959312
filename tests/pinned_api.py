"""The public names and signatures, against those pinned in pinned_api.txt.

`python -m tests.pinned_api` pins what has been added. It refuses while something pinned is broken.
"""

import ast
import importlib
import inspect
import re
import sys
from inspect import Parameter
from pathlib import Path

PINS = Path(__file__).with_suffix(".txt")
# `interop.ops` takes its names and signatures from `adapter.ops`.
MODULES = ["adapter", "adapter.ops", "adapter.cutensor", "interop"]
MODULES += [f"interop.{name}" for name in ("bench", "decoder", "distributed", "transformers")]
# Python adds these unasked, or pickles through whichever of them it finds.
_UNPINNED = re.compile("__(annotate|class_getitem|getnewargs|getstate|reduce|replace|setstate)")
# Of the other special methods, only Python sees the signatures.
_CALLED_BY_NAME = ("__call__", "__dlpack__", "__init__", "__new__")
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def _signature(value):
    """Empty for what is not a function. Annotations are no part of a call, so are left out."""
    if not inspect.isfunction(value) and not inspect.ismethod(value):
        return ""
    parameters = inspect.signature(value).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def _members(kind):
    own = [base for base in kind.__mro__ if base.__module__.partition(".")[0] in MODULES]
    for name in {name for base in own for name in vars(base)}:
        member = getattr(kind, name)
        if name[0] != "_" or name in _CALLED_BY_NAME:
            yield name, _signature(member)
        elif name.endswith("__") and inspect.isfunction(member) and not _UNPINNED.match(name):
            yield name, ""


def current():
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = _signature(value)
            if inspect.isclass(value):
                found |= {f"{path}.{each}": text for each, text in _members(value)}
    return found


def pinned():
    return dict(re.findall(r"^([\w.]+)(.*)$", PINS.read_text(), re.MULTILINE))


def _parameters(signature):
    """Defaults are their source text."""
    given = ast.parse(f"def f{signature}: pass").body[0].args
    positional = [*given.posonlyargs, *given.args]
    defaults = dict(zip(positional[::-1], given.defaults[::-1], strict=False))
    defaults |= zip(given.kwonlyargs, given.kw_defaults, strict=True)
    kinds = {
        Parameter.POSITIONAL_ONLY: given.posonlyargs,
        Parameter.POSITIONAL_OR_KEYWORD: given.args,
        Parameter.VAR_POSITIONAL: [given.vararg],
        Parameter.KEYWORD_ONLY: given.kwonlyargs,
        Parameter.VAR_KEYWORD: [given.kwarg],
    }
    return [
        Parameter(
            each.arg,
            kind,
            default=ast.unparse(defaults[each]) if defaults.get(each) else Parameter.empty,
        )
        for kind, of_kind in kinds.items()
        for each in filter(None, of_kind)
    ]


def _successor(old, place, parameters):
    """The parameter that now takes what `old` took."""
    if old.kind is Parameter.KEYWORD_ONLY:
        kinds = (old.kind, Parameter.POSITIONAL_OR_KEYWORD)
        return next((p for p in parameters if p.name == old.name and p.kind in kinds), None)
    if old.kind is Parameter.VAR_KEYWORD:
        return next((p for p in parameters if p.kind is old.kind), None)
    new = parameters[place] if place < len(parameters) else None
    if old.kind is Parameter.POSITIONAL_OR_KEYWORD:
        return new if new and (new.name, new.kind) == (old.name, old.kind) else None
    kinds = _POSITIONAL if old.kind is Parameter.POSITIONAL_ONLY else [old.kind]
    return new if new and new.kind in kinds else None


def _takes_every_call(before, now):
    if before == now or not (before and now):
        return before == now
    parameters, kept = _parameters(now), set()
    for place, old in enumerate(_parameters(before)):
        new = _successor(old, place, parameters)
        if new is None or old.default not in (old.empty, new.default):
            return False
        kept.add(new.name)
    return all(p.name in kept or p.default is not p.empty or p.kind in _STARRED for p in parameters)


def breaks(before, now):
    return [
        f"{name}{signature} is now {name}{now[name]}" if name in now else f"{name} is gone"
        for name, signature in before.items()
        if name not in now or not _takes_every_call(signature, now[name])
    ]


if __name__ == "__main__":
    if broken := breaks(pinned(), current()):
        sys.exit("\n".join(broken))
    PINS.write_text("".join(f"{name}{text}\n" for name, text in sorted(current().items())))
