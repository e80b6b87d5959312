"""Just enough SVG for the plots. All text goes through `tag` or `label`, which escape it."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .text import printable

INK, FAINT, GRID, ALARM = "#1c2430", "#667085", "#e6e9ef", "#b42318"
FONT = "Inter, system-ui, -apple-system, Segoe UI, Helvetica, Arial, sans-serif"
# A generous mean for the width of a character, over the font's size.
_CHARACTER = 0.58


def escaped(text: object) -> str:
    return html.escape(printable(str(text)))


def tag(name: str, *markup: str, **attributes: object) -> str:
    """An underscore in an attribute's name is a dash, except at the end."""
    shown = (
        f' {key.rstrip("_").replace("_", "-")}="{escaped(round(x, 2) if type(x) is float else x)}"'
        for key, x in attributes.items()
    )
    return f"<{name}{''.join(shown)}>{''.join(markup)}</{name}>"


def label(x: float, y: float, text: str, room: float = math.inf, **style: object) -> str:
    """Text that is cut to fit its room, with the whole of it as a tip."""
    most = room / (_CHARACTER * 12)
    cut = text if len(text) <= most else text[: int(most) - 1] + "\u2026"
    return tag("text", escaped(cut), tip(text) * (cut != text), x=x, y=y, **style)


def width_of(text: str) -> float:
    return _CHARACTER * 12 * len(text)


def tip(text: str) -> str:
    return tag("title", escaped(text))


def line(points: Iterable[tuple[float, float]], colour: str, **style: object) -> str:
    joined = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return tag("polyline", points=joined, fill="none", stroke=colour, **style)


class Figure(NamedTuple):
    width: float
    height: float
    body: str

    def svg(self, **attributes: object) -> str:
        box = f"0 0 {self.width:.0f} {self.height:.0f}"
        style = {
            "font_family": FONT,
            "font_size": 12,
            "fill": INK,
            "style": "font-variant-ligatures:none",
        }
        return tag("svg", self.body, viewBox=box, role="img", **style, **attributes)


class Axis(NamedTuple):
    """From values between `low` and `high` to places between `start` and `end`."""

    low: float
    high: float
    start: float
    end: float
    is_log: bool = True

    def __call__(self, value: float) -> float:
        low, high, at = (math.log(x) if self.is_log else x for x in (self.low, self.high, value))
        return self.start + (self.end - self.start) * (at - low) / ((high - low) or 1)

    def ticks(self) -> list[float]:
        if self.is_log:
            powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            return [10.0**power for power in powers]
        unit = 10.0 ** math.floor(math.log10(self.high / 6))
        step = next(unit * factor for factor in (1, 2, 5, 10) if self.high / (unit * factor) <= 6)
        return [step * index for index in range(int(self.high / step) + 1)]


def frame(x: Axis, y: Axis, names: tuple[str, str], x_ticks: Sequence[float] = ()) -> str:
    """The grid, its numbers and the names of both axes."""

    def number(value: float) -> str:
        return f"{value:,.0f}" if value >= 1000 else f"{value:g}"

    parts, free_from = [], -math.inf
    for tick in y.ticks():
        parts.append(line([(x.start, y(tick)), (x.end, y(tick))], GRID))
        parts.append(label(x.start - 8, y(tick) + 4, number(tick), text_anchor="end", fill=FAINT))
    for tick in x_ticks or x.ticks():
        if x(tick) - width_of(number(tick)) / 2 > free_from:
            free_from = x(tick) + width_of(number(tick)) / 2 + 6
            parts.append(line([(x(tick), y.start), (x(tick), y.end)], GRID))
            parts.append(
                label(x(tick), y.start + 17, number(tick), text_anchor="middle", fill=FAINT)
            )
    middle = (x.start + x.end) / 2
    parts.append(label(middle, y.start + 35, names[0], text_anchor="middle", fill=FAINT))
    return "".join([*parts, label(0, y.end - 10, names[1], fill=FAINT)])


def legend(colours: dict[str, str], top: float, width: float) -> tuple[str, float]:
    """The markup, and where it ends."""
    parts, x, y = [], 0.0, top
    for name, colour in colours.items():
        room = min(width_of(name), width / 2)
        if x + room + 16 > width:
            x, y = 0.0, y + 18
        parts.append(tag("circle", cx=x + 5, cy=y - 4, r=4.5, fill=colour))
        parts.append(label(x + 14, y, name, room + 1))
        x += room + 28
    return "".join(parts), y + 10
