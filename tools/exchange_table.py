"""Writes the table in docs/exchange.md of what is shared, copied or refused.

The rules are stated here, apart from the code that follows them. The tests read the table back
from the page and hold each cell against a real conversion, by address and by value.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import adapter as ad  # noqa: E402

PAGE = ROOT / "docs" / "exchange.md"
START, END = "<!-- Written by tools/exchange_table.py. -->\n", "<!-- End of the table. -->\n"
DESTINATIONS = ("adapter", "NumPy", "PyTorch", "JAX", "CuPy")
SOURCES = (
    *[(library, "CPU") for library in ("adapter", "NumPy", "PyTorch", "JAX")],
    *[(library, "GPU") for library in ("adapter", "CuPy", "PyTorch", "JAX")],
)
FLOAT4 = "float4_e2m1fn"
NAMED = {
    "64-bit": ("int64", "uint64", "float64", "complex128"),
    "bfloat16": ("bfloat16",),
    "float8": ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"),
    "float4": (FLOAT4,),
    "int4": ("int4", "uint4"),
}
_ALL = [name for name in ad.__all__ if isinstance(getattr(ad, name), ad.DType)]
_OTHERS = tuple(name for name in _ALL if not any(name in names for names in NAMED.values()))
GROUPS = {"ordinary": _OTHERS, **NAMED}


def outcome(source: str, place: str, group: str, destination: str) -> str:
    """What `copy=None` does with a dense, aligned array."""
    if source == destination:
        return "shared"
    if group == "int4" and destination == "PyTorch":
        return "refused"
    moves = (place, destination) in (("GPU", "NumPy"), ("CPU", "CuPy"))
    if moves or (group in ("float4", "int4") and _repacks(source, group, destination)):
        return "copied"
    if source == "JAX" and destination in ("PyTorch", "CuPy"):
        return "copied (read-only)"
    return "shared (x64)" if (group, destination) == ("64-bit", "JAX") else "shared"


def _repacks(source: str, group: str, destination: str) -> bool:
    packed_in = source in ("adapter", "PyTorch") or (source, group) == ("JAX", "float4")
    return not (packed_in and destination in ("adapter", "PyTorch"))


def evidence(source: str, place: str, destination: str) -> str:
    if place == "GPU" and {source, destination} & {"PyTorch", "JAX"}:
        return " ‡"
    return " †" if place == "GPU" or destination == "CuPy" else ""


def table() -> str:
    rows = [["From", "Dtypes", *[f"To {name}" for name in DESTINATIONS]]]
    rows.append(["---"] * len(rows[0]))
    for source, place in SOURCES:
        groups_by_cells: dict[tuple[str, ...], list[str]] = {}
        for group in GROUPS:
            if (source, group) != ("PyTorch", "int4"):
                cells = [
                    outcome(source, place, group, destination)
                    + evidence(source, place, destination)
                    for destination in DESTINATIONS
                ]
                groups_by_cells.setdefault(tuple(cells), []).append(group)
        for row, groups in groups_by_cells.items():
            rows.append([f"{source}, {place}", ", ".join(groups), *row])
    lines = [f"| {' | '.join(row)} |".replace(" --- ", "---") for row in rows]
    legend = [
        f"- **{group}**: {', '.join(f'`{name}`' for name in names)}"
        for group, names in GROUPS.items()
    ]
    return "\n".join(["", *lines, "", *legend, "", ""])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the page is stale")
    parser.add_argument("--page", type=Path, default=PAGE)
    options = parser.parse_args()
    text = options.page.read_text(encoding="utf-8")
    fresh = text[: text.index(START)] + START + table() + text[text.index(END) :]
    if options.check and fresh != text:
        print(f"{options.page} is stale; run tools/exchange_table.py", file=sys.stderr)
        return 1
    if fresh != text:
        options.page.write_text(fresh, encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
