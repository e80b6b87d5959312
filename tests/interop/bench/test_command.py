"""`adapter bench` and `adapter tune`, from the command line to the files."""

import json

import pytest

import adapter as ad
from adapter._backends.tuning import table, trials
from adapter.ops._dispatch import forget_plans
from interop._bench import fused, limits, session
from interop._cli import main
from tests.support import run_python

SWEEP = ["--op=mm", "--sizes", "m=4..16", "n,k=8", "--only=adapter", "--quick", "--device=cpu"]


def stored(path):
    return json.loads(path.read_text())


def test_flags_describe_a_case(tmp_path, capsys):
    flags = "--op sum --shapes n,6 --sizes n=4,5 --dtype F32 --layouts column --options dim=0"
    outputs = [f"--output={tmp_path}/out.{suffix}" for suffix in ("json", "csv", "html")]
    common = ["--only", "adapter", "numpy", "--rounds=3", "--quick", "--device=cpu"]
    assert main(["bench", *flags.split(), *common, *outputs]) == 0
    results = stored(tmp_path / "out.json")
    labels = [f"sum [n,6] n={n} float32 column dim=0" for n in (4, 4, 5, 5)]
    assert [row["case"] for row in results["rows"]] == labels
    assert all(len(row["samples"]) == 3 and row["share_of_limit"] for row in results["rows"])
    assert results["complete"] and results["libraries"]["adapter"] == ad.__version__
    assert all(labels[3] in (tmp_path / f"out.{x}").read_text() for x in ("csv", "html"))
    assert labels[3] in capsys.readouterr().out


def test_an_interrupted_run_keeps_the_rows_that_it_finished(tmp_path, monkeypatch):
    path, run_case, on_disk = tmp_path / "out.json", session.run_case, []

    def interrupted(suite, case, *rest):
        if "m=16" in case.label:
            on_disk.append(stored(path))  # What a kill would leave.
            raise KeyboardInterrupt
        return run_case(suite, case, *rest)

    monkeypatch.setattr(session, "run_case", interrupted)
    assert main(["bench", *SWEEP, f"-o{path}", f"-o{tmp_path}/out.html"]) == 130
    for results in (*on_disk, stored(path)):
        assert [row["size"] for row in results["rows"]] == [4, 8] and not results["complete"]
    assert "did not finish" in (tmp_path / "out.html").read_text()
    assert on_disk and len(list(tmp_path.iterdir())) == 2


def test_a_wrong_result_of_ours_fails_the_run(monkeypatch, capsys):
    monkeypatch.setattr(ad.ops, "matmul", lambda a, b: a @ b * 1.01)
    assert main(["bench", *SWEEP]) == 1
    assert "WRONG: its error is 1.0e-02" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--op mm --sizes mnk=4,10000000", "m=n=k=10000000 float32: with its float64 reference"),
        ("--op mm --sizes m=4", "--sizes: no value is given for k, n"),
        ("--op mm --sizes 4", "--sizes: expected NAME=VALUE"),
        ("--op mm --shapes 2x3 4x5", "--shapes: matmul: "),
        ("--dtype bf16", "--dtype: it describes the case that --op names"),
        ("--skip mkl", "--skip: there is no contender 'mkl'"),
        ("fused --cache cold", "--cache applies to cases"),
        ("-o missing/out.json", "in a folder that can be written"),
        ("missing.toml", "missing.toml"),
    ],
)
def test_a_mistake_stops_it_before_anything_runs(tmp_path, capsys, flags, message):
    earlier = tmp_path / "earlier.json"
    earlier.write_text("kept")
    assert main(["bench", "--device=cpu", f"-o{earlier}", *flags.split()]) == 1
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out and earlier.read_text() == "kept"


def test_it_needs_no_framework_nor_a_locale_that_fits_the_labels(tmp_path):
    hidden = ["torch", "transformers", "onnx", "onnxruntime", "threadpoolctl", "cuda", "nvmath"]
    script = f"""
import sys
sys.modules.update(dict.fromkeys({hidden}))
from interop._cli import main
print(main("bench tour --quick --op mm --sizes mnk=4 --name \\xb5".split()), main(["bench", "all"]))
"""
    done = run_python("-c", script, PYTHONIOENCODING="ascii")
    assert done.stdout.endswith("0 1\n") and "the suites need torch" in done.stderr
    assert all(x in done.stdout for x in ("torch is not installed", "\\xb5 float32", "softmax"))


def test_a_suite_stores_its_rows_and_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "copy_bandwidth", lambda *_: 1e9)
    monkeypatch.setattr(limits, "product_rate", lambda *_: 1e8)
    monkeypatch.setattr(fused, "run", fused._run_matmul)
    assert main(["bench", "fused", "--quick", "--device=cpu", f"-o{tmp_path}/out.json"]) == 0
    results = stored(tmp_path / "out.json")
    rows = [row for row in results["rows"] if row["case"] == "linear 32 cubed float32"]
    assert {row["contender"]: row["role"] for row in rows} == {
        "adapter": "adapter",
        "PyTorch": "peer",
    }
    assert rows[0]["limit_seconds"] == 2 * 32**3 / 1e8
    assert [row[0] for row in results["tables"][0]["rows"]] == ["float32", "bfloat16"]


def test_tune_leaves_nothing_to_try_for_the_first_call(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(table, "_FOLDER", str(tmp_path))
    monkeypatch.setattr(trials, "_table", trials._table.__wrapped__)  # Each use reads the file.
    (tmp_path / "cases.toml").write_text('[[case]]\nop = "bij,bjk->bik"\nsizes.bijk = 4')
    assert main(["tune", str(tmp_path / "cases.toml"), "--device=cpu"]) == 0
    [path] = tmp_path.glob("*.json")
    assert str(path) in capsys.readouterr().out and stored(path)["choices"]

    monkeypatch.setattr(trials, "_race", lambda *_: pytest.fail("it was tuned again"))
    with ad.preferences(autotune=True):
        result = ad.ops.einsum("bij,bjk->bik", ad.ones(4, 4, 4), ad.ones(4, 4, 4))
    forget_plans()
    assert result.tolist() == [[[4] * 4] * 4] * 4


@pytest.mark.gpu
@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_on_a_gpu(device, tmp_path, capsys, request, cache):
    path = tmp_path / "out.json"
    flags = ["--op=mm", "--sizes=mnk=16", "--only=adapter", "--rounds=3", f"--cache={cache}"]
    assert main(["bench", *flags, "--device", device, f"-o{path}"]) == 0
    results, is_simulated = stored(path), request.config.getoption("device") == "sim"
    assert all(len(row["samples"]) == 3 and row["host_seconds"] for row in results["rows"])
    assert results["kind"] == ("simulated" if is_simulated else "measured")
    assert ("SIMULATED" in capsys.readouterr().out) == is_simulated
    assert main(["bench", "compare", str(path), str(path)]) == is_simulated
