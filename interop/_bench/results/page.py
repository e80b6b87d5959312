"""The report: one HTML file with no script, which loads nothing."""

from __future__ import annotations

import importlib.resources
from collections.abc import Iterable, Sequence

from . import plots, text
from .drawing import Figure, escaped, tag
from .model import PrintedTable, Results, Row, Standing, by_case, standings

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
# A longer report starts with its cases folded.
_MOST_OPEN_CASES = 24
_DOTS = (
    "A dot is a library at its best on a case. The numbers in a roofline are those of the cases."
)
_METHOD = (
    "A time is the median over interleaved rounds, and its spread is their standard deviation, "
    "taken so that outliers do not move it. Contenders within the noise of each other tie. The "
    "error is relative to a float64 reference. The limit is the least time that this machine's "
    "measured copy and matrix product allow; operands that stay in a cache can beat it. Planning "
    "includes compiling and the first call, and the warm-up is the second call."
)


def render(results: Results) -> str:
    style = (importlib.resources.files(__package__) / "page.css").read_text()
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        + _words("title", f"adapter bench: {results.machine}")
        + tag("style", style)
    )
    suites = _by_suite(results.rows)
    bars = [
        _words("h3", suite) * (len(suites) > 1) + _figures([figure])
        for suite, rows in suites.items()
        for figure in plots.speed_up_bars(rows)
    ]
    sweeps, rooflines = plots.sweeps(results), plots.rooflines(results)
    body = (
        _header(results),
        _section("Speed-ups", *bars),
        _section(
            "Against the limits", _figures([*sweeps, *rooflines]), note=_DOTS * bool(rooflines)
        ),
        _section("Cases", *_cases(results), note=_METHOD),
        _section("Suites, as printed", *map(_printed, results.tables)),
    )
    document = tag("html", tag("head", head), tag("body", tag("main", *body)), lang="en")
    return f"<!doctype html>\n{document}\n"


def _by_suite(rows: Sequence[Row]) -> dict[str, list[Row]]:
    suites: dict[str, list[Row]] = {}
    for row in rows:
        suites.setdefault(row.suite, []).append(row)
    return suites


def _words(name: str, words: object, **attributes: object) -> str:
    return tag(name, escaped(words), **attributes)


def _section(title: str, *parts: str, note: str = "") -> str:
    if not any(parts):
        return ""
    return tag("section", _words("h2", title), _words("p", note) * bool(note), *parts)


def _figures(figures: Sequence[Figure]) -> str:
    sizes = "flex-basis:{:.0f}px;max-width:{:.0f}px"
    drawn = [
        tag("figure", x.svg(), style=sizes.format(0.8 * x.width, 1.11 * x.width)) for x in figures
    ]
    return tag("div", *drawn, class_="figures") if drawn else ""


def _header(results: Results) -> str:
    def facts(title: str, pairs: Iterable[tuple[str, str]]) -> str:
        entries = [_words("dt", name) + _words("dd", fact) for name, fact in pairs]
        return tag("div", _words("h3", title), tag("dl", *entries)) if entries else ""

    faults = sum(row.status in ("wrong", "failed") for row in results.rows)
    warnings = [
        results.caveat,
        not results.complete and "This run did not finish. These are the rows that did.",
        faults and f"Rows that gave a wrong result or failed, and are not ranked: {faults}",
    ]
    counts = f"{len(by_case(results.rows))} cases, {len(results.rows)} rows"
    return tag(
        "header",
        _words("p", f"adapter bench \u00b7 {results.date[:10]} \u00b7 {counts}"),
        _words("h1", results.machine),
        *(_words("p", warning, class_="warning") for warning in warnings if warning),
        tag(
            "div",
            facts("Measured limits", text.limits_of(results)),
            facts(results.device, [x for x in results.hardware.items() if x[0] != "name"]),
            facts("Libraries", results.libraries.items()),
            class_="facts",
        ),
    )


def _cases(results: Results) -> list[str]:
    cases, colours = by_case(results.rows), plots.colours_of(results.rows)
    suites = _by_suite(results.rows)
    parts, last_suite, columns = [], None, []
    for number, ((suite, _), rows) in enumerate(cases.items(), 1):
        if suite != last_suite:
            last_suite, columns = suite, text.columns_for([x for x in suites[suite] if x.is_timed])
            parts.append(_words("h3", suite) * (len(suites) > 1))
        table = standings(rows)
        head = [_words("th", name) for name in ("contender", "", *columns, "")]
        lines = [_line(standing, columns, rows, colours) for standing in table]
        summary = tag(
            "summary",
            _words("span", number, class_="number"),
            _words("b", rows[0].case),
            _words("span", _outcome(table), class_="outcome"),
        )
        has_fault = any(row.status in ("wrong", "failed") for row in rows)
        state = {"open": ""} if len(cases) <= _MOST_OPEN_CASES or has_fault else {}
        parts.append(tag("details", summary, _table(head, lines), **state))
    return parts


def _outcome(table: Sequence[Standing]) -> str:
    best = [standing.row for standing in table if standing.rank == 1]
    if not best:
        return "nothing is ranked"
    names = " and ".join(row.contender for row in best) if len(best) < 3 else f"{len(best)} rows"
    share, cold = best[0].share_of_limit, best[0].cache == "cold"
    outcome = f"{names} {'tie' if len(best) > 1 else 'leads'} at {text.brief(best[0].seconds)}"
    return outcome + (f", {share:.0%} of the limit" if share else "") + ", cache cold" * cold


def _line(
    standing: Standing, columns: Sequence[str], case: Sequence[Row], colours: dict[str, str]
) -> str:
    row = standing.row
    name = _words("td", row.contender)
    if not row.is_timed:
        remark = _words("td", text.remark(standing), colspan=len(columns) + 2, class_="remark")
        return tag("tr", name, remark, class_="idle" if row.status == "not run" else "fault")
    share = min(other.seconds for other in case if other.is_timed) / row.seconds
    look = f"width:{share:.1%};background:{colours[row.library]}"
    bar = tag("i", style=look + ";opacity:.35" * (not row.is_ranked))
    cells = [_words("td", text.cell(row, column)) for column in columns]
    remark = _words("td", text.remark(standing), class_="remark")
    kind = "best" if standing.rank == 1 else "timed"
    return tag("tr", name, tag("td", bar, class_="bar"), *cells, remark, class_=kind)


def _table(head: Sequence[str], lines: Sequence[str]) -> str:
    table = tag("table", tag("thead", tag("tr", *head)), tag("tbody", *lines))
    return tag("div", table, class_="scroll")


def _printed(table: PrintedTable) -> str:
    lines = [tag("tr", *(_words("td", cell) for cell in row)) for row in table.rows]
    summary = tag("summary", _words("b", "; ".join(table.title.splitlines())))
    return tag("details", summary, _table([_words("th", x) for x in table.columns], lines))
