"""Results on disk. docs/benchmarking.md gives the formats."""

from __future__ import annotations

import csv
import dataclasses
import io
import json
import os
import types
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import noise, page, plots
from .model import LARGEST, Results, Row, by_case, standings

_FORMAT, _VERSION = "adapter-bench", 1
# These can be read back, and are cheap enough to write after every case.
DATA_SUFFIXES = (".json", ".csv")
_SUFFIXES = (*DATA_SUFFIXES, ".html", ".svg")
# A spreadsheet runs a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@")


def records(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Each row's fields, and the figures that follow from them."""
    return [
        {
            **dataclasses.asdict(row),
            "seconds": row.seconds if row.is_timed else None,
            "spread": noise.spread(row.samples),
            "rank": rank,
            "ratio": ratio,
            "verdict": verdict,
            "bytes_per_second": row.per_second(row.bytes),
            "flops_per_second": row.per_second(row.flops),
            "share_of_limit": row.share_of_limit,
        }
        for case in by_case(rows).values()
        for row, rank, ratio, verdict in standings(case)
    ]


def check_writable(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"output must end in one of {', '.join(_SUFFIXES)}; got {str(path)!r}")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ValueError(f"output {str(path)!r} must be a file in a folder that can be written")


def save(results: Results, path: Path, plot: str = plots.NAMES[0]) -> None:
    """The file is replaced in one step, so an interruption leaves the last one whole."""
    writers = {".json": _as_json, ".csv": _as_csv, ".html": page.render}
    writer = writers.get(path.suffix.lower())
    text = writer(results) if writer else plots.standalone(results, plot)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(text.encode(errors="backslashreplace"))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _as_json(results: Results) -> str:
    content = dataclasses.asdict(dataclasses.replace(results, rows=[]))
    content |= {"rows": records(results.rows)}
    return json.dumps({"format": _FORMAT, "version": _VERSION, **content}, indent=1) + "\n"


def _as_csv(results: Results) -> str:
    def listed(facts: dict[str, str]) -> str:
        return "; ".join(f"{name} {fact}" for name, fact in facts.items())

    before = {"version": _VERSION, "kind": results.kind}
    after = {"date": results.date, "device": results.device}
    after |= {"hardware": listed(results.hardware), "libraries": listed(results.libraries)}
    [blank] = records([Row("", "", "", "", "peer")])
    text = io.StringIO()
    writer = csv.DictWriter(text, [*before, *blank, *after])
    writer.writeheader()
    for record in records(results.rows):
        record["samples"] = " ".join(map(str, record["samples"]))
        writer.writerow({key: _inert(value) for key, value in (before | record | after).items()})
    # The mark makes a spreadsheet read labels as UTF-8.
    return text.getvalue() if text.getvalue().isascii() else "\ufeff" + text.getvalue()


def _inert(value: object) -> object:
    if isinstance(value, str) and (value[:1].isspace() or value.startswith(_FORMULA_STARTS)):
        return "'" + value
    return value


def load(path: Path) -> Results:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is no JSON file of results: {error}") from None
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise ValueError(f"{path} holds no results of `adapter bench`")
    if content.get("version") != _VERSION:
        found = content.get("version")
        raise ValueError(f"{path} has version {found!r}, and this release reads {_VERSION}")
    results: Results = _read(content, Results, f"{path}: results")
    seen = set()
    for index, row in enumerate(results.rows):
        if not all(row.samples):
            raise ValueError(f"{path}: results.rows[{index}].samples holds a time of 0")
        if (key := (row.suite, row.case, row.contender)) in seen:
            raise ValueError(f"{path}: results.rows[{index}] repeats {row.contender!r} in its case")
        seen.add(key)
    return results


def _read(value: Any, wanted: Any, place: str) -> Any:
    """JSON as the annotated type. Fields that this release does not know are passed over."""
    origin, parts = typing.get_origin(wanted), typing.get_args(wanted)
    if isinstance(wanted, type) and dataclasses.is_dataclass(wanted) and isinstance(value, dict):
        hints = typing.get_type_hints(wanted).items()
        fields = {key: _read(value[key], x, f"{place}.{key}") for key, x in hints if key in value}
        try:
            return wanted(**fields)
        except TypeError as error:
            raise ValueError(f"{place} lacks {str(error).rpartition(': ')[2]}") from None
    if origin is types.UnionType:
        return None if value is None else _read(value, parts[0], place)
    if origin is list and isinstance(value, list):
        return [_read(item, parts[0], f"{place}[{index}]") for index, item in enumerate(value)]
    if origin is dict and isinstance(value, dict):
        return {key: _read(item, parts[1], f"{place}.{key}") for key, item in value.items()}
    if wanted in (int, float):
        is_valid = type(value) in (int, wanted) and 0 <= value <= LARGEST
    else:
        is_valid = value in parts if origin is typing.Literal else type(value) is wanted
    if not is_valid:
        raise ValueError(f"{place} cannot be {value!r:.60}")
    return 0.0 if wanted is float and value < 1 / LARGEST else value


def load_together(paths: Sequence[Path]) -> Results:
    """Several runs on one machine. Where two have a case, the later file's counts."""
    merged, *others = map(load, paths)
    for path, other in zip(paths[1:], others, strict=True):
        if (other.kind, other.hardware) != (merged.kind, merged.hardware):
            raise ValueError(f"{path} is of another machine or kind of run than {paths[0]}")
        cases = by_case(merged.rows) | by_case(other.rows)
        merged.rows = [row for rows in cases.values() for row in rows]
        replaced = {table.suite for table in other.tables}
        merged.tables = [x for x in merged.tables if x.suite not in replaced] + other.tables
        merged.libraries |= other.libraries
        merged.complete &= other.complete
        # The machine has one roofline: the best that any of the runs has measured.
        for precision, rate in other.flops_per_second.items():
            merged.flops_per_second[precision] = max(
                rate, merged.flops_per_second.get(precision, 0)
            )
        merged.bytes_per_second = max(x.bytes_per_second or 0 for x in (merged, other)) or None
        for row in merged.rows:
            merged.set_limit(row)
    return merged
