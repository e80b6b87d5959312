"""The three plots: speed-ups, sweeps and the roofline."""

from __future__ import annotations

import collections
import itertools
import math
import statistics
from collections.abc import Iterable, Sequence

from . import noise
from .drawing import (
    ALARM,
    FAINT,
    GRID,
    INK,
    Axis,
    Figure,
    frame,
    label,
    legend,
    line,
    tag,
    tip,
    width_of,
)
from .model import Results, Row, by_case, speed_ups
from .text import brief, figure, times

NAMES = ("speed-up", "roofline", "sweeps")
FASTER, SLOWER, TIE = "#2563eb", "#d9730d", "#98a2b3"
_COLOURS = {
    "adapter": FASTER,
    "own kernels": "#38bdf8",
    "cuBLASLt": "#65a30d",
    "cuTENSOR": "#0f766e",
    "PyTorch": "#ea580c",
    "torch.compile": "#eab308",
    "NumPy": "#7c3aed",
    "CuPy": "#7c3aed",
    "nvmath": "#92400e",
    "ONNX Runtime": "#64748b",
}
_OTHER_COLOURS = ("#db2777", "#111827", "#059669", "#a16207", "#0891b2", "#c084fc")
_WIDE, _NARROW, _GAP = 1040, 500, 40


def colours_of(rows: Iterable[Row]) -> dict[str, str]:
    """In the order of the legends."""
    others = itertools.cycle(_OTHER_COLOURS)
    libraries = dict.fromkeys(row.library for row in rows)
    own = {library: next(others) for library in libraries if library not in _COLOURS}
    return own | {library: colour for library, colour in _COLOURS.items() if library in libraries}


def _among(colours: dict[str, str], rows: Sequence[Row]) -> dict[str, str]:
    present = {row.library for row in rows}
    return {library: colour for library, colour in colours.items() if library in present}


def speed_up_bars(rows: Sequence[Row]) -> list[Figure]:
    found = [each for case in by_case(rows).values() for each in speed_ups(case)]
    if not found:
        return []
    is_one = len({each.row.contender for each in found}) == 1
    names = [x.row.case + ("" if is_one else f" \u00b7 {x.row.contender}") for x in found]
    left = min(max(map(width_of, names)), 0.44 * _WIDE) + 16
    factors = [each.factor for each in found]
    low, high = min(*factors, 0.8), max(*factors, 1.25)
    x, top, pitch = Axis(low, high, left + 52, _WIDE - 330), 46, 24
    bottom = top + pitch * len(found)
    subject = found[0].row.contender if is_one else "each"
    parts = [label(0, 14, f"Speed-up of {subject} over the fastest other", 600, font_weight=600)]
    parts += _beside_bar(top - 10, "time", "fastest other", "its time")
    powers = range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1)
    for tick in (2.0**power for power in powers if power % (len(powers) // 10 + 1) == 0):
        parts.append(line([(x(tick), top - 4), (x(tick), bottom)], INK if tick == 1 else GRID))
        shown = f"{tick:.0f}x" if tick >= 1 else f"1/{1 / tick:.0f}"
        parts.append(label(x(tick), top - 10, shown, text_anchor="middle", fill=FAINT))
    for index, (name, (row, peer, factor, is_tie)) in enumerate(zip(names, found, strict=True)):
        y, (start, end) = top + pitch * index, sorted((x(1), x(factor)))
        colour = TIE if is_tie else FASTER if factor > 1 else SLOWER
        size = {"width": max(end - start, 1.5), "height": 15, "rx": 2}
        parts.append(tag("rect", x=start, y=y + 4, **size, fill=colour))
        parts.append(label(0, y + 16, name, left - 15))
        shown = "tie" if is_tie else times(factor)
        at, anchor = (end + 6, "start") if factor > 1 else (start - 6, "end")
        parts.append(label(at, y + 16, shown, text_anchor=anchor, font_weight=600))
        parts += _beside_bar(y + 16, brief(row.seconds), peer.contender, brief(peer.seconds))
    mean = f"Geometric mean {times(statistics.geometric_mean(factors))}. Grey is within the noise."
    parts.append(label(0, bottom + 22, mean, fill=FAINT))
    return [Figure(_WIDE, bottom + 30, "".join(parts))]


def _beside_bar(y: float, time: str, peer: str, peers_time: str) -> list[str]:
    return [
        label(_WIDE - 220, y, time, text_anchor="end", fill=FAINT),
        label(_WIDE - 196, y, peer, 146, fill=FAINT),
        label(_WIDE, y, peers_time, text_anchor="end", fill=FAINT),
    ]


def sweeps(results: Results) -> list[Figure]:
    series = collections.defaultdict(list)
    for row in _best_of_each_library(results.rows):
        if row.sweep and row.size and row.bytes:
            series[row.suite, row.sweep].append(row)
    colours = colours_of(results.rows)
    return [_sweep(rows, colours, results) for rows in series.values()]


def _sweep(rows: list[Row], colours: dict[str, str], results: Results) -> Figure:
    rows.sort(key=lambda row: row.size or 0)
    last = rows[-1]
    moving, computing = results.least_seconds(last)
    is_arithmetic = computing > moving

    def billions(row: Row) -> float:
        return ((row.flops if is_arithmetic else row.bytes) or 0) / 1e9

    sizes = sorted({row.size for row in rows if row.size})
    roof = {row.size or 1: billions(row) / row.limit_seconds for row in rows if row.limit_seconds}
    highest = max(*(billions(row) / row.seconds for row in rows), *roof.values(), 1e-12)
    x, y = Axis(sizes[0], sizes[-1], 58, _NARROW - 22), Axis(0, 1.12 * highest, 270, 50, False)
    parts = [label(0, 14, last.sweep, _NARROW, font_weight=600)]
    parts.append(frame(x, y, (last.size_name, "GFLOP/s" if is_arithmetic else "GB/s"), sizes))
    if roof:
        points = [(x(size), y(rate)) for size, rate in roof.items()]
        parts.append(line(points, INK, stroke_dasharray="5 4"))
        parts.append(label(points[-1][0], points[-1][1] - 6, "limit", text_anchor="end"))
    present = _among(colours, rows)
    for library, colour in reversed(present.items()):
        own = [(row, billions(row) / row.seconds) for row in rows if row.library == library]
        parts.append(line([(x(a.size or 1), y(rate)) for a, rate in own], colour, stroke_width=2))
        for row, rate in own:
            at, scatter = x(row.size or 1), 1 + (noise.spread(row.samples) or 0)
            ends = [(at, y(rate / scatter)), (at, y(min(rate * scatter, y.high)))]
            parts += [line(ends, colour), _dot(row, at, y(rate), colour)]
    key, end = legend(present, 328, _NARROW)
    return Figure(_NARROW, end, "".join(parts) + key)


def rooflines(results: Results) -> list[Figure]:
    """One for each dtype, since each has its own ceiling."""
    numbers = {case: number for number, case in enumerate(by_case(results.rows), 1)}
    best, colours = _best_of_each_library(results.rows), colours_of(results.rows)
    figures = []
    for dtype, peak in results.flops_per_second.items():
        rows = [row for row in best if row.dtype == dtype and row.flops and row.bytes]
        if rows and peak and results.bytes_per_second:
            limits = peak / 1e9, results.bytes_per_second / 1e9
            figures.append(_roofline(rows, *limits, colours, numbers))
    return figures


def _roofline(
    rows: list[Row],
    peak: float,
    bandwidth: float,
    colours: dict[str, str],
    numbers: dict[tuple[str, str], int],
) -> Figure:
    def point(row: Row) -> tuple[float, float]:
        assert row.flops and row.bytes
        return row.flops / row.bytes, row.flops / row.seconds / 1e9

    intensities, rates = zip(*map(point, rows), strict=True)
    ridge = peak / bandwidth
    x = Axis(
        min(*intensities, ridge / 4) / 1.8, max(*intensities, ridge * 4) * 1.8, 58, _NARROW - 8
    )
    y = Axis(min(*rates, x.low * bandwidth) / 1.4, max(*rates, peak) * 2.4, 310, 50)
    parts = [label(0, 14, f"Roofline in {rows[0].dtype}", _NARROW, font_weight=600)]
    parts.append(frame(x, y, ("FLOP for each byte", "GFLOP/s")))
    roof = [(x(x.low), y(x.low * bandwidth)), (x(ridge), y(peak)), (x(x.high), y(peak))]
    under = " ".join(f"{a:.1f},{b:.1f}" for a, b in [*roof, (x.end, y.start), (x.start, y.start)])
    parts.append(tag("polygon", points=under, fill=FASTER, opacity=0.04))
    parts.append(line(roof, INK, stroke_width=1.5))
    limits = f"limits: {figure(bandwidth)} GB/s and {figure(peak)} GFLOP/s"
    parts.append(label(x.end, y.end - 10, limits, text_anchor="end"))
    taken: list[tuple[float, float]] = []
    for case, members in by_case(rows).items():
        points = [(x(a), y(b)) for a, b in map(point, members)]
        at, top = min(points, key=lambda place: place[1])
        parts.append(line(sorted(points), TIE, opacity=0.6))
        for row, place in reversed(list(zip(members, points, strict=True))):
            parts.append(_dot(row, *place, colours[row.library]))
        if all(abs(at - a) > 15 or abs(top - b) > 11 for a, b in taken):
            taken.append((at, top))
            style = {"text_anchor": "middle", "font_size": 10, "fill": FAINT}
            halo = {"stroke": "white", "stroke_width": 3, "paint_order": "stroke"}
            parts.append(tag("text", str(numbers[case]), x=at, y=top - 9, **style, **halo))
    key, end = legend(_among(colours, rows), 368, _NARROW)
    return Figure(_NARROW, end, "".join(parts) + key)


def _best_of_each_library(rows: Sequence[Row]) -> list[Row]:
    best: dict[tuple[str, str, str], Row] = {}
    for row in (row for row in rows if row.is_ranked):
        key = row.suite, row.case, row.library
        best[key] = min(best.get(key, row), row, key=lambda row: row.seconds)
    return list(best.values())


def _dot(row: Row, x: float, y: float, colour: str) -> str:
    about = tip(f"{row.case}, {row.contender}: {brief(row.seconds)}")
    return tag("circle", about, cx=x, cy=y, r=4, fill=colour, stroke="white", stroke_width=0.8)


def standalone(results: Results, name: str) -> str:
    """A picture that says on what it was measured, and has its own background."""
    draw = (lambda results: speed_up_bars(results.rows), rooflines, sweeps)[NAMES.index(name)]
    figures = draw(results)
    if not figures:
        raise ValueError(f"these results have nothing to show in the plot {name!r}")
    margin, across = 24, 1 if name == "speed-up" else 2
    parts, top = [], float(margin)
    if caveat := results.caveat:
        parts.append(label(margin, top + 12, caveat, fill=ALARM, font_size=16, font_weight=700))
        top += 32
    for first in range(0, len(figures), across):
        for column, each in enumerate(figures[first : first + across]):
            move = f"translate({margin + column * (_NARROW + _GAP)} {top:.0f})"
            parts.append(tag("g", each.body, transform=move))
        top += max(each.height for each in figures[first : first + across]) + 12
    versions = ", ".join(map(" ".join, results.libraries.items()))
    parts.append(label(margin, top, f"{results.machine}; {versions}", _WIDE, fill=FAINT))
    width, height = _WIDE + 2 * margin, round(top + margin)
    paper = tag("rect", width=width, height=height, rx=8, fill="white")
    whole = Figure(width, height, paper + "".join(parts))
    return whole.svg(xmlns="http://www.w3.org/2000/svg", width=width, height=height) + "\n"
