"""From what the user wrote, on the command line, in a file or in Python, to checked cases."""

from __future__ import annotations

import contextlib
import difflib
import functools
import inspect
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import adapter as ad

from . import catalog
from .catalog import Operation
from .operands import LAYOUTS

KEYS = ("name", "op", "shapes", "sizes", "dtype", "layouts", "options", "tolerance", "only", "skip")
# What `only` and `skip` name. All but the last run by default.
GROUPS = (
    *("adapter", "kernels", "cublaslt", "cutensor"),
    *("torch", "compile", "numpy", "cupy", "nvmath", "onnxruntime", "autotuned"),
)
_DTYPES = {
    "float32": "f32 fp32 float single",
    "float16": "f16 fp16 half",
    "bfloat16": "bf16",
    "float64": "f64 fp64 double",
    "complex64": "c64 cfloat",
    "complex128": "c128 cdouble",
}
_ALIASES = {alias: name for name, aliases in _DTYPES.items() for alias in aliases.split()}
_ALIASES |= {"pytorch": "torch", "torchcompile": "compile", "onnx": "onnxruntime"}
_ALIASES |= {"rowmajor": "row", "contiguous": "row", "columnmajor": "column", "col": "column"}
_MOST_CASES = 1000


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
        sizes = _table(entry.get("sizes", {}))
    with blaming("shapes"):
        written = _listed(entry.get("shapes", usual_shapes))
        if not written:
            raise ValueError("give a shape for each operand, such as 64x128")
        # A list of numbers is the shape of the only operand.
        written = [written] if all(isinstance(item, int) for item in written) else written
        templates = [_template(shape, sizes) for shape in written]
    with blaming("sizes"):
        axes = _sizes(sizes, [axis for axes, _ in templates for axis in axes])
    with blaming("dtype"):
        dtypes = list(dict.fromkeys(map(_dtype, _words(entry.get("dtype", "float32")))))
    with blaming("layouts"):
        layouts = [choice(x, LAYOUTS, "layout") for x in _words(entry.get("layouts", "row"))]
        if len(layouts) not in (1, len(templates)):
            raise ValueError(
                f"give one, or one for each of {len(templates)} operands; got {layouts}"
            )
    with blaming("options"):
        options = _options(entry.get("options", {}), build, keeps_case=callable(op))
    tolerance, groups = _tolerance(entry.get("tolerance")), _groups(entry)
    with blaming("name"):
        name = _text(entry["name"]) if "name" in entry else ""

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
    kept = [] if "only" in overrides else _listed(entry.get("skip", []))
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


def choice(word: object, choices: Collection[str], kind: str) -> str:
    """Letter case, dashes and underscores do not matter."""

    def bare(text: str) -> str:
        return re.sub(r"[\s_.-]", "", text.lower())

    by_bare = {bare(name): name for name in choices}
    spelled = bare(_text(word))
    found = by_bare.get(spelled) or by_bare.get(_ALIASES.get(spelled, ""))
    if found is None:
        close = difflib.get_close_matches(spelled, by_bare, 1)
        hint = f"did you mean {by_bare[close[0]]!r}? " if close else ""
        raise ValueError(f"there is no {kind} {word!r}; {hint}the choices are {', '.join(choices)}")
    return found


def _builder(op: object) -> tuple[catalog.Builder, list[str]]:
    if op is None:
        raise ValueError("it is missing")
    return (
        (functools.partial(catalog.of_formula, op), []) if callable(op) else catalog.find(_text(op))
    )


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"expected some text; got {value!r:.60}")
    return value.strip()


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _words(value: object) -> list[str]:
    """From a list, or from text with commas. A framework's dtype counts as its name."""
    items = [str(getattr(item, "__name__", item)) for item in _listed(value)]
    words = [word.strip() for item in items for word in item.split(",") if word.strip()]
    if not words:
        raise ValueError(f"expected a name or a list of names; got {value!r:.60}")
    return words


def _table(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"expected a table such as {{n = 64}}; got {value!r:.60}")
    return {_text(key): item for key, item in value.items()}


def _dtype(word: str) -> ad.DType:
    name = choice(re.sub(r"(?i)^(torch|np|numpy|ad)\.", "", word), _DTYPES, "dtype to time")
    dtype: ad.DType = getattr(ad, name)
    return dtype


Template = tuple[list[Any], ad.DType | None]


def _template(shape: object, sizes: Collection[str]) -> Template:
    """The lengths or names of the axes, and the operand's own dtype if it has one."""
    dtype = ""
    if isinstance(shape, str):
        shape, _, dtype = shape.partition(":")
        shape = shape.strip().strip("[]()")
        # An x parts the axes, unless commas do or it belongs to the only name.
        is_whole = shape == "x" or (shape.isalpha() and shape in sizes)
        shape = re.split("," if "," in shape or is_whole else "[xX*\u00d7]", shape) if shape else []
    axes = [axis.strip() if isinstance(axis, str) else axis for axis in _listed(shape)]
    named = [x if isinstance(x, str) and x.isidentifier() else _length(x) for x in axes]
    return named, _dtype(dtype) if dtype else None


def _length(value: object) -> int:
    if not re.fullmatch(r"\d+(_\d+)*", str(value).strip()) or not int(str(value)):
        raise ValueError(f"a size must be a whole number above 0; got {value!r:.60}")
    return int(str(value))


def _sizes(table: Mapping[str, Any], axes: Sequence[Any]) -> dict[tuple[str, ...], list[int]]:
    """The values of each set of names that move together."""
    used = list(dict.fromkeys(axis for axis in axes if isinstance(axis, str)))

    def resolved(word: str) -> list[str]:
        # Letter case matters only between labels that differ in nothing else.
        alike = [word] if word in used else [x for x in used if x.lower() == word.lower()]
        return alike if len(alike) == 1 else []

    sizes: dict[tuple[str, ...], list[int]] = {}
    given: list[str] = []
    for key, value in table.items():
        names = []
        for word in _words(key):
            if not (resolved(word) or all(map(resolved, word))):
                known = f"the sizes are {', '.join(used)}" if used else "the shapes name none"
                raise ValueError(f"there is no size {word!r}; {known}")
            names += resolved(word) or [name for letter in word for name in resolved(letter)]
        sizes[tuple(names)] = _values(value)
        given += names
    if twice := [name for name in used if given.count(name) > 1]:
        raise ValueError(f"{twice[0]} is given twice")
    if missing := [name for name in used if name not in given]:
        raise ValueError(f"no value is given for {', '.join(missing)}")
    if math.prod(map(len, sizes.values())) > _MOST_CASES:
        raise ValueError(f"the sweeps make more than {_MOST_CASES} cases")
    return sizes


def _values(value: object) -> list[int]:
    values: list[int] = []
    for word in _words(value):
        first, dots, rest = word.partition("..")
        last, plus, step = rest.partition("+")
        if re.fullmatch(r"0\d\d", word):
            raise ValueError(f"commas part the sizes of a sweep, not thousands; got {value!r}")
        low = _length(first)
        high = _length(last) if dots else low
        if high < low:
            raise ValueError(f"a sweep must rise; got {word!r}")
        doubling = [low << shift for shift in range((high // low).bit_length())]
        values += range(low, high + 1, _length(step))[: _MOST_CASES + 1] if plus else doubling
    return list(dict.fromkeys(values))


def _options(value: object, build: catalog.Builder, keeps_case: bool) -> dict[str, Any]:
    options = _table(value)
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
            words = _words(entry[key]) if _listed(entry[key]) else []
            named[key] = [choice(word, GROUPS, "contender") for word in words]
    return [group for group in GROUPS if group in named["only"] and group not in named["skip"]]


def _results(operation: Operation, operands: Sequence[Operand]) -> list[ad.Tensor]:
    """The op's own checks, on tensors without memory."""
    if operation.ours is None:
        return []
    _check_count(operation.ours, len(operands))
    fakes = [ad.Tensor.fake(ad.FakeTensor(x.shape, x.dtype, "cpu")) for x in operands]
    return _listed(operation.ours(*fakes))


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
