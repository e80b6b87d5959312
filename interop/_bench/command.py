"""The command lines of `adapter bench` and `adapter tune`."""

from __future__ import annotations

import argparse
import collections
import contextlib
import dataclasses
import math
import tomllib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import adapter as ad
from adapter._backends import backend_for
from adapter._backends.tuning.trials import table_for
from adapter._core.disk_cache import cache_root

from .._info import best_device
from . import DEFAULT_MODEL, SUITES, BenchError, Options, load_suites, machine
from .cases.case import GROUPS, KEYS, Case, CaseError, check_overrides, expand
from .cases.catalog import CATALOG
from .cases.checking import require_memory
from .cases.operands import LAYOUTS
from .cases.reading import read_cases
from .cases.tour import tour
from .harness import storing
from .results import comparing, files, plots
from .session import Session

_EXAMPLES = """examples:
  adapter bench                                     a tour of this machine
  adapter bench --op matmul --sizes m=64..4096 n,k=4096 --dtype bf16
  adapter bench --op 'bij,bjk->bik' --sizes b=512 ijk=64 -o results.json -o report.html
  adapter bench cases.toml fused                    a file of cases, and a suite
  adapter bench compare old.json new.json           fail on a regression
  adapter bench report results.json -o report.html  another form of stored results"""
_FOR_ALL_CASES = ("only", "skip", "tolerance")


def add_commands(commands: Any, as_device: Callable[[str], ad.Device]) -> None:
    """`bench compare` and `bench report` are commands of their own, with a space in their names."""
    bench = commands.add_parser(
        "bench",
        help="time the adapter beside other libraries",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    what = f"a .toml file of cases, tour (the default), all, or a suite: {', '.join(SUITES)}"
    bench.add_argument("targets", nargs="*", metavar="SUITE", help=what)
    _add_shared(bench, as_device)
    bench.add_argument(
        "--model",
        help="for decode: a model's name or folder, or 'random' for SmolLM2's shape offline",
    )
    bench.add_argument("--quick", action="store_true", help="tiny sizes: shows only that it runs")
    _add_output(bench)
    cases = bench.add_argument_group("for cases, but not suites")
    for flag, verb in (("--only", "run only"), ("--skip", "leave out")):
        cases.add_argument(flag, nargs="+", metavar="NAME", help=f"{verb}: {', '.join(GROUPS)}")
    cases.add_argument("--cache", choices=["warm", "cold"], type=str.lower, help="default: warm")
    cases.add_argument("--rounds", type=_at_least(3), help="turns for each contender")
    cases.add_argument("--tolerance", type=float, help="the relative error that is still right")
    bench.set_defaults(run=_bench)

    compare = commands.add_parser("bench compare", help="fail if stored results have got slower")
    compare.add_argument("old", type=Path)
    compare.add_argument("new", type=Path)
    compare.add_argument(
        "--threshold",
        type=_percent,
        default=comparing.DEFAULT_THRESHOLD,
        metavar="PERCENT",
        help="the least change that counts, however low the noise (default: 5)",
    )
    compare.add_argument(
        "--relative-to", metavar="CONTENDER", help="take each time as a ratio to this one's"
    )
    compare.set_defaults(run=_compare)

    report = commands.add_parser("bench report", help="write stored results in another form")
    report.add_argument("inputs", nargs="+", type=Path, metavar="JSON")
    _add_output(report, required=True)
    report.add_argument("--plot", choices=plots.NAMES, default=plots.NAMES[0], help="for an .svg")
    report.add_argument("--match", nargs="+", metavar="TEXT", help="only cases with one of these")
    report.set_defaults(run=_report)

    tune = commands.add_parser("tune", help="fill the autotuning and kernel caches for given cases")
    tune.add_argument("targets", nargs="*", metavar="FILE", help="a .toml file of cases")
    _add_shared(tune, as_device)
    tune.set_defaults(run=_tune)


def _add_shared(parser: argparse.ArgumentParser, as_device: Callable[[str], ad.Device]) -> None:
    parser.add_argument("--device", type=as_device, help="default: the GPU if there is one")
    parser.add_argument("--threads", type=int, help="CPU threads for every contender")
    case = parser.add_argument_group("one case")
    case.add_argument("--op", help=f"an einsum equation, {', '.join(CATALOG)}, or another op")
    for flag, metavar, what in (
        ("--sizes", "NAME=SIZE", "such as n=512, m,n=512, or a sweep: n=64,96 or n=64..1024"),
        ("--shapes", "SHAPE", "of each operand, such as 512x64, n,64 or 512x64:bf16"),
        ("--dtype", "DTYPE", "a case for each (default: float32)"),
        ("--layouts", "LAYOUT", f"of all operands or of each: {', '.join(LAYOUTS)}"),
        ("--options", "NAME=VALUE", "the op's own, such as dim=0 or causal=true"),
    ):
        case.add_argument(flag, nargs="+", action="extend", metavar=metavar, help=what)
    case.add_argument("--name", help="its label")


def _add_output(parser: argparse.ArgumentParser, required: bool = False) -> None:
    parser.add_argument(
        *("-o", "--output"),
        action="append",
        type=Path,
        default=[],
        required=required,
        metavar="FILE",
        help="a .json, .csv, .html or .svg file to write; may be repeated",
    )


def _at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}; got {text}")
        return int(text)

    return count


def _percent(text: str) -> float:
    if not 0 <= (value := float(text.removesuffix("%"))) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a percentage, 0 or more; got {text}")
    return value / 100


def _bench(arguments: argparse.Namespace) -> bool:
    device = _set_up(arguments)
    targets = arguments.targets
    if not (targets or arguments.op):
        targets = ["all" if arguments.model else "tour"]  # Only the suites know of a model.
    overrides = _given(arguments, _FOR_ALL_CASES)
    batches = _batches(arguments, [name for name in targets if _is_file(name)], overrides)
    if "tour" in targets:
        batches["tour"] = tour(device, arguments.quick, overrides)
    named = [name for name in targets if name != "tour" and not _is_file(name)]
    suites = load_suites(named)
    if not batches and (idle := _given(arguments, (*_FOR_ALL_CASES, "cache", "rounds"))):
        raise BenchError(f"--{next(iter(idle))} applies to cases, and suites have their own method")
    require_memory([case for cases in batches.values() for case in cases], device)
    with Session(device, arguments.output, arguments.quick) as session:
        for suite, cases in batches.items():
            session.run_cases(suite, cases, None, arguments.cache or "warm", arguments.rounds)
        options = Options(device, arguments.model or DEFAULT_MODEL, arguments.quick)
        for name, suite_module in suites.items():
            with machine.equal_threads(), storing(name, session):
                suite_module.run(options)
    return _are_ours_right(session)


def _tune(arguments: argparse.Namespace) -> bool:
    device = _set_up(arguments)
    batches = _batches(arguments, arguments.targets, {"only": ["adapter", "autotuned"]})
    if not batches:
        raise BenchError("name a file of cases, or give one with --op")
    require_memory([case for cases in batches.values() for case in cases], device)
    with Session(device, []) as session:
        for suite, cases in batches.items():
            session.run_cases(suite, cases, rounds=5, needs_limits=False)
    table = table_for(backend_for(device)).path
    choices = f"the choices are in {table}" if table.exists() else "no case has a choice of routes"
    print(f"The kernels are in {cache_root()}, and {choices}")
    return _are_ours_right(session)


def _compare(arguments: argparse.Namespace) -> bool:
    old, new = arguments.old, arguments.new
    return comparing.compare(old, new, arguments.threshold, arguments.relative_to)


def _report(arguments: argparse.Namespace) -> bool:
    for path in arguments.output:
        files.check_writable(path)
    results = files.load_together(arguments.inputs)
    if arguments.match:
        wanted = [text.lower() for text in arguments.match]
        rows = [x for x in results.rows if any(w in f"{x.suite} {x.case}".lower() for w in wanted)]
        if not rows:
            raise BenchError(f"--match: no case has {' or '.join(map(repr, arguments.match))}")
        results = dataclasses.replace(results, rows=rows, tables=[])
    for path in arguments.output:
        files.save(results, path, arguments.plot)
    return True


def _set_up(arguments: argparse.Namespace) -> ad.Device:
    if arguments.threads is not None:
        ad.set_num_threads(arguments.threads)
    device: ad.Device = arguments.device or best_device()
    return device


def _are_ours_right(session: Session) -> bool:
    ours = [row for row in session.results.rows if row.role != "peer"]
    return not any(row.status in ("wrong", "failed") for row in ours)


def _is_file(target: str) -> bool:
    is_name = target in (*SUITES, "all", "tour")
    return target.lower().endswith(".toml") or (not is_name and Path(target).is_file())


def _given(arguments: argparse.Namespace, keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key in keys if (value := getattr(arguments, key, None)) is not None}


def _batches(
    arguments: argparse.Namespace, paths: Sequence[str], overrides: dict[str, Any]
) -> dict[str, list[Case]]:
    """The cases of the files and of the flags, under the name of their suite."""
    entry = _given(arguments, [key for key in KEYS if key not in _FOR_ALL_CASES])
    with _naming_flags():
        check_overrides(overrides)
        if entry and "op" not in entry:
            raise CaseError(
                next(iter(entry)), "it describes the case that --op names, but none does"
            )
        for key in entry.keys() & {"sizes", "options"}:
            entry[key] = _settings(key, entry[key])
        cases = [case for path in paths for case in read_cases(Path(path), overrides)]
        cases += expand(entry | overrides) if entry else []
    for label, count in collections.Counter(case.label for case in cases).items():
        if count > 1:
            raise BenchError(f"two cases are called {label!r}; give one of them a name")
    return {"cases": cases} if cases else {}


@contextlib.contextmanager
def _naming_flags() -> Iterator[None]:
    try:
        yield
    except CaseError as error:
        raise BenchError(f"--{error}") from None


def _settings(key: str, words: Sequence[str]) -> dict[str, Any]:
    settings = {}
    for word in words:
        *names, value = word.split("=")
        if not names or ",".join(names) in settings:
            raise CaseError(key, f"expected NAME=VALUE, once for each name; got {word!r}")
        settings[",".join(names)] = _option(value) if key == "options" else value
    return settings


def _option(text: str) -> Any:
    """A number, a truth value or a list as TOML writes them, and otherwise the text."""
    listed = f"[{text}]" if "," in text and "[" not in text else text
    try:
        return tomllib.loads(f"value = {listed.lower()}")["value"]
    except tomllib.TOMLDecodeError:
        return text
