"""The names, shapes and sweeps of a case, however the user spells them."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import adapter as ad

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


def choice(word: object, choices: Collection[str], kind: str) -> str:
    """Letter case, dashes and underscores do not matter."""

    def bare(text: str) -> str:
        return re.sub(r"[\s_.-]", "", text.lower())

    by_bare = {bare(name): name for name in choices}
    spelled = bare(as_text(word))
    found = by_bare.get(spelled) or by_bare.get(_ALIASES.get(spelled, ""))
    if found is None:
        close = difflib.get_close_matches(spelled, by_bare, 1)
        hint = f"did you mean {by_bare[close[0]]!r}? " if close else ""
        raise ValueError(f"there is no {kind} {word!r}; {hint}the choices are {', '.join(choices)}")
    return found


def as_text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"expected some text; got {value!r:.60}")
    return value.strip()


def as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range) else [value]


def as_words(value: object) -> list[str]:
    """From a list, or from text with commas. A framework's dtype counts as its name."""
    items = [str(getattr(item, "__name__", item)) for item in as_list(value)]
    words = [word.strip() for item in items for word in item.split(",") if word.strip()]
    if not words:
        raise ValueError(f"expected a name or a list of names; got {value!r:.60}")
    return words


def as_table(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"expected a table such as {{n = 64}}; got {value!r:.60}")
    return {as_text(key): item for key, item in value.items()}


def as_dtype(word: str) -> ad.DType:
    name = choice(re.sub(r"(?i)^(torch|np|numpy|ad)\.", "", word), _DTYPES, "dtype to time")
    dtype: ad.DType = getattr(ad, name)
    return dtype


Template = tuple[list[Any], ad.DType | None]


def as_template(shape: object, sizes: Collection[str]) -> Template:
    """The lengths or names of the axes, and the operand's own dtype if it has one."""
    dtype = ""
    if isinstance(shape, str):
        shape, _, dtype = shape.partition(":")
        shape = shape.strip().strip("[]()")
        # An x parts the axes, unless commas do or it belongs to the only name.
        is_whole = shape == "x" or (shape.isalpha() and shape in sizes)
        shape = re.split("," if "," in shape or is_whole else "[xX*\u00d7]", shape) if shape else []
    axes = [axis.strip() if isinstance(axis, str) else axis for axis in as_list(shape)]
    named = [x if isinstance(x, str) and x.isidentifier() else _length(x) for x in axes]
    return named, as_dtype(dtype) if dtype else None


def _length(value: object) -> int:
    if not re.fullmatch(r"\d+(_\d+)*", str(value).strip()) or not int(str(value)):
        raise ValueError(f"a size must be a whole number above 0; got {value!r:.60}")
    return int(str(value))


def as_sizes(table: Mapping[str, Any], axes: Sequence[Any]) -> dict[tuple[str, ...], list[int]]:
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
        for word in as_words(key):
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
    for word in as_words(value):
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
