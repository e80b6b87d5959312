"""Stored results: their forms, and comparing them."""

import csv
import io
import json
import random
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from interop._bench.results import files, plots, text
from interop._bench.results.model import Row, standings
from interop._cli import main

SAMPLES = Path(__file__).parent / "samples"
SAMPLE = SAMPLES / "results-1.json"
STEADY = [0.99, 1.0, 1.0, 1.01, 1.02]


@pytest.fixture
def edited(tmp_path):
    """Writes the sample with some fields of its rows changed, all rows being steady and calm."""

    def edited(name, top=(), **by_contender):
        content = json.loads(SAMPLE.read_text())
        for row in content["rows"]:
            row |= {"samples": STEADY * bool(row["samples"]), "waiting": 0}
            row |= by_contender.get(row["contender"], {})
        (tmp_path / name).write_text(json.dumps(content | dict(top)))
        return str(tmp_path / name)

    return edited


def report(source, target, *flags):
    assert main(["bench", "report", str(source), "-o", str(target), *flags]) == 0
    return target.read_text(encoding="utf-8-sig")


def times(factor):
    return {"samples": [factor * sample for sample in STEADY]}


def test_the_samples_of_version_1(tmp_path):
    stored, written = json.loads(SAMPLE.read_text()), report(SAMPLE, tmp_path / "again.json")
    for old, new in zip(stored["rows"], json.loads(written)["rows"], strict=True):
        assert new.pop("samples") == old["samples"]
        assert old["seconds"] == (np.median(old["samples"]) if old["samples"] else None)
        assert new == pytest.approx({key: old[key] for key in old if key != "samples"})
    assert {**json.loads(written), "rows": None} == {**stored, "rows": None}

    def cells(content):
        return [
            [float(x) if re.fullmatch(r"\d+(\.\d+)?(e-\d+)?", x) else x for x in row]
            for row in csv.reader(io.StringIO(content))
        ]

    expected = cells((SAMPLES / "results-1.csv").read_text())
    assert cells(report(SAMPLE, tmp_path / "again.csv")) == list(map(pytest.approx, expected))


def test_the_report_is_self_contained_and_has_every_part(tmp_path):
    page = report(SAMPLE, tmp_path / "report.html")
    assert not re.search(r"<script|<link|<img|src=|href=|url\(|@import", page)
    parts = ("Speed-up of mine", "Roofline in float32", ">matmul float32<", "WRONG: its error")
    assert [part for part in parts if part not in page] == []


@pytest.mark.parametrize("plot", plots.NAMES)
def test_each_plot_stands_alone(tmp_path, plot):
    picture = ElementTree.fromstring(report(SAMPLE, tmp_path / "plot.svg", "--plot", plot))
    assert picture.tag == "{http://www.w3.org/2000/svg}svg"
    assert "AMD EPYC, 2 threads" in "".join(picture.itertext())


def test_a_bar_is_as_long_as_its_speed_up(edited, tmp_path):
    source = edited("a.json", mine=times(0.25), PyTorch=times(3))
    picture = ElementTree.fromstring(report(source, tmp_path / "a.svg", "--match", "=512"))
    [bar] = picture.iterfind(".//{*}g/{*}rect")
    ticks = {x.text: float(x.get("x")) for x in picture.iterfind(".//{*}text")}
    assert "4.00x" in ticks and float(bar.get("x")) == ticks["1x"]
    assert float(bar.get("width")) == pytest.approx(2 * (ticks["2x"] - ticks["1x"]), abs=0.1)


@pytest.mark.parametrize(
    "label", ['=HYPERLINK("x")', "+1", "-1", "@a", "\t=1", '<script>"&', "a,b\nµ\x1b[2J"]
)
def test_labels_stay_text(edited, tmp_path, label):
    names = dict.fromkeys(("suite", "contender", "library", "note", "sweep", "size_name"), label)
    source = edited("a.json", {"hardware": {"name": label}}, mine=names, adapter={"suite": label})
    content = report(source, tmp_path / "a.csv")
    cell = next(x["contender"] for x in csv.DictReader(io.StringIO(content)) if x["role"] == "user")
    assert cell == ("'" if label[0] in "=+-@\t" else "") + label
    page = report(source, tmp_path / "a.html")
    body = ElementTree.fromstring(page[page.index("<body>") : page.index("</html>")])
    assert body.find(".//script") is None and "\x1b" not in page
    assert text.printable(label) in [cell.text for cell in body.iter("td")]
    assert "\x1b" not in text.case_table(files.load(Path(source)).rows)


@pytest.mark.parametrize(
    ("top", "row", "caveat"),
    [
        ({"kind": "simulated"}, {}, "SIMULATED"),
        ({"kind": "quick"}, {}, "A quick run"),
        ({}, {"waiting": 0.3}, "A busy machine: in 2 of 8 rows"),
    ],
)
def test_times_that_must_not_be_quoted_say_so(edited, tmp_path, top, row, caveat):
    doubtful, sound = edited("a.json", top, mine=row), edited("b.json")
    for name in ("a.html", "a.svg"):
        assert caveat in report(doubtful, tmp_path / name)
        assert caveat not in report(sound, tmp_path / name)


def test_a_chain_of_ties_is_no_tie_and_a_coarser_precision_is_not_ranked():
    factors = {"a": 1, "b": 1.02, "c": 1.04, "d": 1.06, "tf32": 0.1}
    rows = [Row("", "", name, name, "peer", samples=[x] * 5) for name, x in factors.items()]
    rows[-1].reduced_precision = "tf32"
    assert [each.rank for each in standings(rows)] == [1, 1, 3, 3, None]


@pytest.mark.parametrize(
    ("changes", "flags", "status", "summary"),
    [
        ({}, [], 0, "6 same"),
        ({"mine": times(1.04)}, [], 0, "6 same"),
        ({"mine": times(1.1)}, [], 1, "2 slower"),
        ({"mine": times(1.1)}, ["--threshold=20"], 0, "6 same"),
        ({"mine": {"samples": [0.8, 0.9, 1.1, 1.3, 1.5]}}, [], 0, "6 same"),
        ({"mine": times(0.5)}, [], 0, "2 faster"),
        ({"mine": {"status": "wrong"}}, [], 1, "2 broken"),
        ({"adapter": {"status": "not run"}}, [], 1, "2 broken"),
        ({"PyTorch": {"status": "not run"}}, [], 0, "2 not compared"),
        ({"mine": times(2) | {"cache": "cold"}}, [], 0, "2 not compared"),
        ({"mine": times(2), "PyTorch": times(2)}, ["--relative-to=PyTorch"], 0, "2 same"),
        ({"PyTorch": times(0.5)}, ["--relative-to=PyTorch"], 1, "4 slower"),
    ],
)
def test_compare(edited, capsys, changes, flags, status, summary):
    paths = edited("old.json"), edited("new.json", **changes)
    assert main(["bench", "compare", *paths, *flags]) == status
    assert summary in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize(
    ("top", "row", "message"),
    [
        ({"kind": "simulated"}, {}, "cannot be compared. SIMULATED"),
        ({"complete": False, "rows": []}, {}, "no timed row in common"),
        ({"version": 2}, {}, "has version 2, and this release reads 1"),
        ({"format": "other"}, {}, "holds no results"),
        ({}, {"samples": [1, 0]}, r"rows\[\d\].samples holds a time of 0"),
        ({}, {"bytes": 10**400}, r"rows\[\d\].bytes cannot be 1000"),
        ({}, {"samples": ["1"]}, r"rows\[\d\].samples\[0\] cannot be '1'"),
        ({}, {"contender": "adapter"}, "repeats 'adapter'"),
    ],
)
def test_results_that_cannot_be_compared(edited, capsys, top, row, message):
    assert main(["bench", "compare", edited("old.json"), edited("new.json", top, mine=row)]) == 1
    assert re.search(f"new.json.*{message}", capsys.readouterr().err)


def test_odd_values_are_drawn_or_refused_by_name(edited, tmp_path, capsys):
    odd = [None, 0, -1, 1e20, 1e308, 1e-20, 5e-324, float("nan"), "", "\ud800", [], [1e20, 1e-20]]
    chance, keys, statuses = random.Random(0), list(vars(Row("", "", "", "", "peer"))), set()
    for _ in range(60):
        source = edited("odd.json", mine={chance.choice(keys): chance.choice(odd)})
        statuses.add(status := main(["bench", "report", source, "-o", str(tmp_path / "a.html")]))
        assert not status or "odd.json: results.rows[" in capsys.readouterr().err
    assert statuses == {0, 1}


def test_runs_are_joined_only_if_they_are_of_one_machine(edited, tmp_path, capsys):
    first, later = (
        edited("a.json", {"bytes_per_second": 2}),
        edited("b.json", {"bytes_per_second": 1}, mine=times(2)),
    )
    joined = tmp_path / "both.json"
    assert main(["bench", "report", first, later, "-o", str(joined)]) == 0
    mine = [row for row in files.load(joined).rows if row.contender == "mine"]
    assert [(x.seconds, x.limit_seconds) for x in mine] == [(2, 12 * n**2 / 2) for n in (256, 512)]
    other = edited("c.json", {"hardware": {"name": "another"}})
    assert main(["bench", "report", first, other, "-o", str(joined)]) == 1
    assert "c.json is of another machine" in capsys.readouterr().err


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_progress_bar_is_for_terminals(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    progress = text.Progress(4)
    progress.done = 1
    progress.show("softmax", 1.0)
    bar = "\r\x1b[K[############............] 2/4 softmax"
    assert capsys.readouterr().err == bar * is_terminal
