"""A TOML file of cases. docs/benchmarking.md gives the format."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .case import KEYS, Case, CaseError, blaming, expand, overridden
from .fields import choice

_VERSION = 1
_HEADER = re.compile(r"""\s*\[\[\s*["']?(\w+)""")


def read_cases(path: Path, overrides: Mapping[str, Any]) -> list[Case]:
    text = _text_of(path)
    try:
        content = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    lines = text.split("\n")
    cases: dict[str, Case] = {}
    for number, (start, entry) in enumerate(_entries(path, content, lines), 1):
        try:
            for case in expand(overridden(_with_clean_keys(entry), overrides)):
                if cases.setdefault(case.label, case) is not case:
                    raise CaseError("name", f"an earlier case is also called {case.label!r}")
        except CaseError as error:
            line = _line_of(error.key, lines, start)
            raise ValueError(f"{path}, line {line}, case {number}: {error}") from None
    if not cases:
        raise ValueError(f"{path} has no [[case]]")
    return list(cases.values())


def _text_of(path: Path) -> str:
    data = path.read_bytes()
    try:
        # Knows the byte-order marks that Windows' editors write.
        return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: this is not UTF-8; save the file as that") from None


def _entries(path: Path, content: Mapping[str, Any], lines: list[str]) -> list[tuple[int, Any]]:
    """Each case with the index of its first line, in the file's order."""
    headers = [(i, found[1]) for i, line in enumerate(lines) if (found := _HEADER.match(line))]
    entries: list[tuple[int, Any]] = []
    # The version goes first, since a later one may have keys that are unknown here.
    for key, value in sorted(content.items(), key=lambda item: item[0].lower() != "version"):
        starts = [index for index, name in headers if name == key]
        try:
            if choice(key, ("version", "case"), "top-level key") == "version":
                if str(value) != str(_VERSION):
                    raise ValueError(f"the version is {value!r}, and this release reads {_VERSION}")
            elif isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
                starts += [_line_of(key, lines, 0) - 1] * len(value)  # For cases written inline.
                entries += zip(starts, value, strict=False)
            else:
                raise ValueError("each case starts with [[case]], in double brackets")
        except ValueError as error:
            line = starts[0] + 1 if starts else _line_of(key, lines, 0)
            raise ValueError(f"{path}, line {line}: {error}") from None
    return sorted(entries, key=lambda entry: entry[0])


def _with_clean_keys(entry: Mapping[str, Any]) -> dict[str, Any]:
    clean: dict[str, Any] = {}
    for key, value in entry.items():
        with blaming(key):
            if (name := choice(key, KEYS, "key")) in clean:
                raise ValueError("it is given twice")
        clean[name] = value
    return clean


def _line_of(key: str, lines: list[str], start: int) -> int:
    """The number of the line that sets a key in the table from `start` on, or else of its first."""
    setting = re.compile(rf"""\s*(\[\s*(\w+\.)?)?["']?{re.escape(key)}["']?\s*[=.\]]""", re.I)
    for index in range(start, len(lines)):
        if index > start and _HEADER.match(lines[index]):
            break
        if setting.match(lines[index]):
            return index + 1
    return start + 1
