"""From what the user wrote, on the command line, in a file or in Python, to checked cases."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import adapter as ad

from . import catalog
from .catalog import Operation
from .fields import (
    Template,
    as_dtype,
    as_list,
    as_sizes,
    as_table,
    as_template,
    as_text,
    as_words,
    choice,
)
from .operands import LAYOUTS

KEYS = ("name", "op", "shapes", "sizes", "dtype", "layouts", "options", "tolerance", "only", "skip")
# What `only` and `skip` name. All but the last run by default.
GROUPS = (
    *("adapter", "kernels", "cublaslt", "cutensor"),
    *("torch", "compile", "numpy", "cupy", "nvmath", "onnxruntime", "autotuned"),
)


class CaseError(ValueError):
    """A mistake under one of the KEYS."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(f"{key}: {reason}")
        self.key, self.reason = key, reason


class Operand(NamedTuple):
    shape: tuple[int, ...]
    dtype: ad.DType
    layout: str


class Sweep(NamedTuple):
    """A case's place in a series."""

    label: str = ""
    size_name: str = ""
    size: int | None = None


class Case(NamedTuple):
    label: str
    operation: Operation
    operands: list[Operand]
    # Their shapes and dtypes, unless only the caller's formula knows them.
    results: list[ad.Tensor]
    sweep: Sweep
    tolerance: float | None
    groups: list[str]


def expand(entry: Mapping[str, Any]) -> list[Case]:
    """A case for each dtype and each swept size."""
    for key in entry:
        with blaming(key):
            choice(key, KEYS, "key")
    op = entry.get("op")
    with blaming("op"):
        build, usual_shapes = _builder(op)
    with blaming("sizes"):
        sizes = as_table(entry.get("sizes", {}))
    with blaming("shapes"):
        written = as_list(entry.get("shapes", usual_shapes))
        if not written:
            raise ValueError("give a shape for each operand, such as 64x128")
        # A list of numbers is the shape of the only operand.
        written = [written] if all(isinstance(item, int) for item in written) else written
        templates = [as_template(shape, sizes) for shape in written]
    with blaming("sizes"):
        axes = as_sizes(sizes, [axis for axes, _ in templates for axis in axes])
    with blaming("dtype"):
        dtypes = list(dict.fromkeys(map(as_dtype, as_words(entry.get("dtype", "float32")))))
    with blaming("layouts"):
        layouts = [choice(x, LAYOUTS, "layout") for x in as_words(entry.get("layouts", "row"))]
        if len(layouts) not in (1, len(templates)):
            raise ValueError(
                f"give one, or one for each of {len(templates)} operands; got {layouts}"
            )
    with blaming("options"):
        options = _options(entry.get("options", {}), build, keeps_case=callable(op))
    tolerance, groups = _tolerance(entry.get("tolerance")), _groups(entry)
    with blaming("name"):
        name = as_text(entry["name"]) if "name" in entry else ""

    swept = [names for names, values in axes.items() if len(values) > 1]
    cases = []
    for dtype, values in itertools.product(dtypes, itertools.product(*axes.values())):
        chosen = dict(zip(axes, values, strict=True))
        lengths = {name: value for names, value in chosen.items() for name in names}
        operands = [
            Operand(
                tuple(lengths[x] if isinstance(x, str) else x for x in template),
                own or dtype,
                layout,
            )
            for (template, own), layout in zip(templates, itertools.cycle(layouts), strict=False)
        ]
        with blaming("shapes" if "shapes" in entry else "op", options):
            operation = build([operand.shape for operand in operands], **options)
            results = _results(operation, operands)
        shown = {names: value for names, value in chosen.items() if names in swept or not name}
        title = name or _title(op, templates if "shapes" in entry else [])
        details = [str(dtype)] + [",".join(layouts)] * (set(layouts) != {"row"} and not name)
        details += [f"{key}={value}" for key, value in options.items() if not name]
        sweep = Sweep()
        if swept:
            others = {names: value for names, value in shown.items() if names != swept[-1]}
            sweep = Sweep(_label(title, others, details), "=".join(swept[-1]), chosen[swept[-1]])
        label = _label(title, shown, details)
        cases.append(Case(label, operation, operands, results, sweep, tolerance, groups))
    return cases


def overridden(entry: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """An `only` replaces the entry's choice of contenders, and a `skip` narrows it."""
    kept = [] if "only" in overrides else as_list(entry.get("skip", []))
    return {**entry, **overrides, "skip": [*kept, *overrides.get("skip", [])]}


def check_overrides(overrides: Mapping[str, Any]) -> None:
    _tolerance(overrides.get("tolerance")), _groups(overrides)


@contextlib.contextmanager
def blaming(key: str, options: Collection[str] = ()) -> Iterator[None]:
    """An error that speaks of one of the `options` is laid at their door instead."""
    try:
        yield
    except (ValueError, TypeError, IndexError, OverflowError, MemoryError, RuntimeError) as error:
        is_option = any(word in options for word in re.findall(r"\w+", str(error)))
        raise CaseError("options" if is_option else key, str(error)) from None


def _builder(op: object) -> tuple[catalog.Builder, list[str]]:
    if op is None:
        raise ValueError("it is missing")
    if callable(op):
        return functools.partial(catalog.of_formula, op), []
    return catalog.find(as_text(op))


def _options(value: object, build: catalog.Builder, keeps_case: bool) -> dict[str, Any]:
    options = as_table(value)
    if not keeps_case:
        options = {k.lower(): v.lower() if isinstance(v, str) else v for k, v in options.items()}
    _, *parameters = inspect.signature(build).parameters.values()
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        known = [parameter.name for parameter in parameters]
        for key in options.keys() - known:
            raise ValueError(f"there is no option {key!r}; the op has {', '.join(known) or 'none'}")
    return options


def _tolerance(value: object) -> float | None:
    if value is None:
        return None
    with contextlib.suppress(ValueError):
        if 0 <= (tolerance := float(str(value))) < 1:
            return tolerance
    raise CaseError("tolerance", f"expected a number from 0 to below 1; got {value!r:.60}")


def _groups(entry: Mapping[str, Any]) -> list[str]:
    named = {"only": list(GROUPS[:-1]), "skip": []}
    for key in named.keys() & entry.keys():
        with blaming(key):
            words = as_words(entry[key]) if as_list(entry[key]) else []
            named[key] = [choice(word, GROUPS, "contender") for word in words]
    return [group for group in GROUPS if group in named["only"] and group not in named["skip"]]


def _results(operation: Operation, operands: Sequence[Operand]) -> list[ad.Tensor]:
    """The op's own checks, on tensors without memory."""
    if operation.ours is None:
        return []
    _check_count(operation.ours, len(operands))
    fakes = [ad.Tensor.fake(ad.FakeTensor(x.shape, x.dtype, "cpu")) for x in operands]
    return as_list(operation.ours(*fakes))


def _check_count(function: Callable[..., Any], count: int) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*range(count))
    except TypeError:
        raise ValueError(f"the op takes the operands {signature}; got {count} shapes") from None


def _title(op: Any, templates: Sequence[Template]) -> str:
    title = getattr(op, "__name__", "formula") if callable(op) else "".join(op.split())
    shapes = [
        f"[{','.join(map(str, axes))}]" + (f":{own}" if own else "") for axes, own in templates
    ]
    return " ".join([title.lower() if title.isidentifier() else title, *shapes])


def _label(title: str, sizes: Mapping[tuple[str, ...], int], details: Sequence[str]) -> str:
    return " ".join([title, *("=".join([*names, str(n)]) for names, n in sizes.items()), *details])
