from concurrent.futures import ThreadPoolExecutor

import pytest

import adapter as ad
from interop import _check
from interop._bench import SUITES, decode, fused
from interop._bench.results import files
from interop._cli import main
from tests.support import run_python


def test_info(device, capsys):
    assert main(["info"]) == 0
    assert f"{device}:\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "dtypes"), [(["--quick"], 1), pytest.param([], 3, marks=pytest.mark.full)]
)
def test_check_passes(device, capsys, flags, dtypes):
    assert main(["check", "--device", device, *flags]) == 0
    assert capsys.readouterr().out.endswith(f"{dtypes * len(_check.CASES)} passed, 0 failed\n")


@pytest.mark.parametrize("case", _check.CASES, ids=lambda case: case.name)
def test_check_notices_an_error_of_one_percent(case, monkeypatch, capsys):
    wrong = case._replace(ours=lambda *inputs: case.ours(*inputs) * 1.01)
    monkeypatch.setattr(_check, "CASES", [wrong])
    assert main(["check", "--device=cpu", "--quick"]) == 1
    assert f"{case.name}: FAILED" in capsys.readouterr().out


def test_check_needs_no_framework_and_fails_for_a_missing_device():
    hidden = ["torch", "transformers", "pytest", "ml_dtypes", "cuda", "nvmath"]
    script = f"""
import sys
sys.modules.update(dict.fromkeys({hidden}))
from interop._cli import main
commands = "check --quick", "check --device cuda"
print([main(command.split()) for command in commands])
"""
    done = run_python("-c", script)
    assert "cuda:0: not checked" in done.stdout and done.stdout.endswith("[0, 1]\n")
    assert "cuda-bindings" in done.stderr


def test_the_suites_run_and_store_their_rows(device, capsys, request, tmp_path, monkeypatch):
    """Compiling for them all takes the simulator a minute, so that is left to --full.

    So is the process of its own in which `decode` measures memory: it imports for seven seconds.
    """
    is_full, path = request.config.getoption("full"), tmp_path / "results.json"
    if not is_full:
        monkeypatch.setattr(decode, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    suites = ["all"] if device == "cpu" or is_full else ["fused", "decode"]
    assert main(["bench", *suites, "--quick", "--device", device, f"--output={path}"]) == 0
    output = capsys.readouterr().out
    assert all(row in output for row in ("softmax bfloat16", "new shape", "adapter bfloat16"))
    stored = {row.suite for row in files.load(path).rows if row.role == "adapter"}
    assert stored >= set(SUITES if device == "cpu" else ["fused", "decode"])


def test_a_wrong_result_is_not_timed(monkeypatch, capsys):
    case = fused.Case("wrong", [(2, 2)], ad.ops.softmax, lambda x: x, 2)
    monkeypatch.setattr(fused, "_cases", lambda rows, width: [case])
    assert main(["bench", "fused", "--quick", "--device=cpu"]) == 1
    assert "wrong differs from PyTorch" in capsys.readouterr().err


def test_an_unknown_suite(capsys):
    assert main(["bench", "fast"]) == 1
    assert "no suite 'fast'; the suites are fused, decode" in capsys.readouterr().err


@pytest.mark.sim
def test_the_gpu_check_in_rehearsal(tmp_path):
    report = tmp_path / "report.md"
    stages = ["--stage=questions", "--stage=sanitizer", "--stage=exchange"]
    run_python("tools/gpu_check.py", "--rehearse", *stages, f"--report={report}")
    text = report.read_text()
    assert text.count("| passed |") == 3 and "nothing here ran on a GPU" in text
    assert "cuTENSOR" in text and "WRONG" not in text


def test_the_gpu_check_goes_on_past_a_failure(tmp_path):
    report = tmp_path / "report.md"
    options = ["--stage=questions", "--stage=check", f"--report={report}"]
    done = run_python("tools/gpu_check.py", *options, check=False, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1 and report.read_text().count("| FAILED") == 2
