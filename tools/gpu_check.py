"""Everything that only a GPU can show, in ten minutes, with no network. It writes one report."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
TOTAL_SECONDS = 570
EXCHANGE_TESTS = ["tests/backends/test_cuda_exchange.py", "tests/interop/test_real_frameworks.py"]
MODEL_SUITES = ("moe", "quantized", "attention", "rotary", "state_space")


class Step(NamedTuple):
    stage: str
    name: str
    command: list[str]
    # Its share of the time that is left when it starts; what it leaves goes to later steps.
    weight: int


class Outcome(NamedTuple):
    step: Step
    verdict: str
    seconds: float
    output: str


def all_steps(rehearse: bool) -> list[Step]:
    adapter = [sys.executable, "-m", "interop"]
    check = [*adapter, "check", "--device=cuda"]
    quick = [*check, "--quick"]
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    pytest.append("--device=sim" if rehearse else "--device=cuda")
    # Most of the tests' time goes into compiling, so they spread over the cores if they can.
    spread = ["--full", "--numprocesses=auto"] * bool(importlib.util.find_spec("xdist"))
    sanitize = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
    bench = [*adapter, "bench", "--device=cuda", "--model=random", *["--quick"] * rehearse]
    others = [f"--ignore={path}" for path in (*EXCHANGE_TESTS, "tests/simulator")]
    return [
        Step("questions", "adapter info", [*adapter, "info"], 10),
        Step("questions", "vendor questions", [sys.executable, "tools/vendor_questions.py"], 50),
        Step("check", "adapter check", check, 40),
        Step("exchange", "exchange on busy streams", [*pytest, *EXCHANGE_TESTS], 40),
        Step("sanitizer", "memcheck", [*sanitize, "--tool=memcheck", *quick], 30),
        Step("sanitizer", "racecheck", [*sanitize, "--tool=racecheck", *quick], 30),
        Step("bench", "tour", [*bench, "tour", "--skip=compile"], 70),
        Step("bench", "suite fused", [*bench, "fused"], 70),
        Step("bench", "suite decode", [*bench, "decode"], 40),
        Step("bench", "suite patch", [*bench, "patch"], 40),
        Step("bench", "suite bandwidth", [*bench, "bandwidth"], 30),
        Step("bench", "suite trace", [*bench, "trace"], 15),
        Step("bench", "suite contract", [*bench, "contract"], 70),
        Step("bench", "suite reduce", [*bench, "reduce"], 20),
        *(Step("bench", f"suite {name}", [*bench, name], 25) for name in MODEL_SUITES),
        Step("tests", "device tests", [*pytest, *spread, *others], 200),
    ]


def environment_with(wheels: Path | None, unpacked: Path) -> dict[str, str]:
    """Wheels are unpacked, not installed, so the Python at hand stays as it is."""
    for wheel in sorted(wheels.glob("*.whl")) if wheels else ():
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(unpacked)
    libraries = sorted({str(library.parent) for library in unpacked.rglob("lib*.so.*")})
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    environment = dict(os.environ, HF_HUB_OFFLINE="1", PYTHONUNBUFFERED="1")
    environment.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX would take most of it.
    environment.setdefault("ADAPTER_CACHE_DIR", str(ROOT / ".cache" / "kernels"))
    for variable, entries in (
        ("PYTHONPATH", [str(ROOT), str(unpacked)]),
        ("LD_LIBRARY_PATH", libraries),
        ("PATH", [str(toolkit / "bin")]),
    ):
        environment[variable] = os.pathsep.join(filter(None, [*entries, os.environ.get(variable)]))
    return environment


def run(step: Step, environment: dict[str, str], limit: float, rehearse: bool) -> Outcome:
    if step.stage == "sanitizer":
        if rehearse:
            return Outcome(step, "not run: the simulator checks each access itself", 0, "")
        if not shutil.which(step.command[0], path=environment["PATH"]):
            return Outcome(step, "not run: compute-sanitizer is not installed", 0, "")
    command = [sys.executable, "-m", "tests.simulator", *step.command] if rehearse else step.command
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=output, stderr=output, start_new_session=True
        )
        try:
            status = process.wait(limit)
            verdict = f"FAILED with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            verdict = f"FAILED to finish; run it alone with STAGE={step.stage}"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        return Outcome(step, verdict, time.monotonic() - start, output.read())


def report_text(outcomes: list[Outcome], rehearse: bool) -> str:
    commit = "unknown"
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        describe = ["git", "describe", "--always", "--dirty"]
        commit = subprocess.check_output(describe, cwd=ROOT, text=True, stderr=subprocess.DEVNULL)
    where = "A rehearsal in the simulator: nothing here ran on a GPU." if rehearse else "On a GPU."
    lines = [
        "# GPU check",
        "",
        f"{where} Commit {commit.strip()}, {time.strftime('%Y-%m-%d')}.",
        "",
    ]
    lines += ["| Stage | Step | Outcome | Seconds |", "|---|---|---|---|"]
    lines += [
        f"| {o.step.stage} | {o.step.name} | {o.verdict} | {o.seconds:.0f} |" for o in outcomes
    ]
    for outcome in outcomes:
        if outcome.output:
            lines += ["", f"## {outcome.step.name}", "", "```", outcome.output.rstrip(), "```"]
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    stages = list(dict.fromkeys(step.stage for step in all_steps(False)))
    parser.add_argument("--stage", action="append", choices=stages, help="run only this stage")
    parser.add_argument("--wheels", type=Path, help="a folder of wheels to add")
    parser.add_argument("--report", type=Path, default=ROOT / "gpu-check-report.md")
    parser.add_argument("--rehearse", action="store_true", help="use the simulator")
    arguments = parser.parse_args()
    if arguments.wheels and not any(arguments.wheels.glob("*.whl")):
        parser.error(f"--wheels: there is no wheel in {arguments.wheels}")

    deadline = time.monotonic() + TOTAL_SECONDS
    steps = [s for s in all_steps(arguments.rehearse) if s.stage in (arguments.stage or stages)]
    outcomes: list[Outcome] = []
    with tempfile.TemporaryDirectory() as unpacked:
        environment = environment_with(arguments.wheels, Path(unpacked))
        for index, step in enumerate(steps):
            share = step.weight / sum(later.weight for later in steps[index:])
            limit = (deadline - time.monotonic()) * min(2 * share, 1)
            outcomes.append(run(step, environment, limit, arguments.rehearse))
            print(f"{step.name}: {outcomes[-1].verdict} ({outcomes[-1].seconds:.0f} s)", flush=True)
            arguments.report.write_text(report_text(outcomes, arguments.rehearse))
    print(f"The report is in {arguments.report}")
    return any(outcome.verdict.startswith("FAILED") for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
