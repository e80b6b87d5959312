"""Plans and their lifetimes, cache files, the log, and life without the library."""

import doctest
import gc
import hashlib
import logging
import os
import re
import runpy
import threading

import numpy as np
import pytest

import adapter as ad
from adapter import cutensor
from adapter.ops._dispatch import forget_plans
from tests import simulator
from tests.cutensor.support import assert_close, draw, get, put
from tests.support import ROOT, run_python

VALUES = draw(np.random.default_rng(0), (4, 4))


def test_a_plan_is_reused_and_refuses_other_layouts(setting, device):
    x, out = put(VALUES, device), put(np.zeros((4, 4)), device)
    library = "cutensor" if setting == "cuTENSOR" else "adapter"
    plan = cutensor.Plan(cutensor.contract, "ik,kj->ij", x, x, addend=x, out=out, library=library)
    assert not get(out).any()
    assert (plan.library, plan.flops) == ("cuTENSOR" if setting == "cuTENSOR" else "adapter", 128)
    assert plan(x, x, addend=x, out=out, alpha=2.5) is out
    assert_close(out, 2.5 * VALUES @ VALUES + VALUES, size=20)
    for operands, options, found in [
        ((x, x.T), {"addend": x}, r"operands\[1\] as .*\(4, 1\) on .*; got .*\(1, 4\)"),
        ((x[:2], x), {"addend": x}, r"operands\[0\] as float32\[4, 4\].*; got float32\[2, 4\]"),
        ((x, x), {}, "addend as float32.*; got None"),
        ((x, x), {"addend": x, "conjugate": [True, True]}, "conjugate as None"),
    ]:
        with pytest.raises(ValueError, match=f"contract: the plan was made for {found}"):
            plan(*operands, out=out, **options)


def test_a_plan_takes_any_alignment_and_an_overlapping_destination(device):
    both = put(np.arange(33), device)
    aligned, shifted = both[:16].reshape(4, 4), both[17:].reshape(4, 4)
    plan = cutensor.Plan(cutensor.permute, "ij->ji", aligned, out=shifted)
    assert plan.flops is None
    plan(shifted, out=shifted)
    assert get(shifted).tolist() == np.arange(17, 33).reshape(4, 4).T.tolist()


def test_what_cannot_be_planned():
    with pytest.raises(TypeError, match="Plan: function must be"):
        cutensor.Plan(ad.ops.einsum, "i", ad.ones(1))
    with pytest.raises(ValueError, match="needs real tensors"):
        cutensor.Plan(cutensor.permute, "i", ad.Tensor.fake(ad.FakeTensor(1)))
    with pytest.raises(ValueError, match="there is no addend"):
        cutensor.Plan(cutensor.reduce, "i->", ad.ones(1), beta=2)
    assert cutensor.permute("i", ad.ones(1), alpha=2).tolist() == [2]


@pytest.mark.sim
def test_a_plan_keeps_its_preferences_and_reports_its_workspace(device):
    x = put(draw(np.random.default_rng(0), (32, 32)), device)

    def planned(**preferences):
        with cutensor.preferences(**preferences):
            return cutensor.Plan(cutensor.contract, "ik,kj->ij", x, x, library="cutensor")

    roomy = planned(workspace="max", jit=True)
    assert roomy.workspace_bytes > planned(workspace=0).workspace_bytes == 0
    explanation = ad.explain(roomy, x, x)
    assert explanation.steps[0].kernel.endswith("JIT")
    assert_close(explanation.result, get(x) @ get(x), size=50)


def settle():
    forget_plans()
    gc.collect()
    for _ in range(3):
        ad.empty_cache()
    return simulator.live_handles()


@pytest.mark.sim
def test_nothing_leaks(device):
    def use_everything():
        x = put(VALUES, device)
        blocks = cutensor.BlockSparseTensor([[4]] * 2, {(0, 0): put(VALUES, "cpu")}, device=device)
        with ad.preferences(library="cutensor"):
            cutensor.contract("ij,jk,kl->il", x, x, x)
            cutensor.contract("ij,jk->ik", blocks, blocks)
            cutensor.reduce("ij->i", x)
            cutensor.elementwise("ji,ij->ij", x, x)
            cutensor.Plan(cutensor.permute, "ij->ji", x)(x)
            with simulator.cutensor_refuses(), pytest.raises(ValueError, match="NOT_SUPPORTED"):
                cutensor.reduce("ij->j", x)

    use_everything()
    before = settle()
    use_everything()
    assert simulator.live_handles() > before + 10
    assert settle() == before


@pytest.mark.sim
def test_a_dropped_plan_outlives_its_queued_work_and_its_graphs(device):
    x, stream = put(VALUES, device), ad.Stream.create(device)
    before = settle()
    with ad.placement(stream):
        result = cutensor.Plan(cutensor.permute, "ij->ji", x)(x)
    gc.collect()
    ad.empty(1, device=device)  # Runs what the finalizers have left.
    assert simulator.live_handles() >= before + 4
    assert_close(result, VALUES.T)

    captured = ad.capture(lambda x: cutensor.permute("ij->ji", x, alpha=2))
    for _ in range(2):
        captured(x)
    settle()
    result = captured(x)
    del captured
    gc.collect()
    ad.empty(1, device=device)
    assert_close(result, 2 * VALUES.T)


@pytest.mark.sim
def test_a_refusal_goes_another_way(device):
    forget_plans()
    x = put(VALUES, device)
    with simulator.cutensor_refuses():
        explanation = ad.explain(cutensor.elementwise, "ij,ij->ij", x, x, scales=[2, 3])
    forget_plans()
    assert [step.library for step in explanation.steps] == ["adapter"]
    assert_close(explanation.result, 5 * VALUES)


@pytest.mark.sim
def test_threads_share_a_plan_and_each_gpu_has_its_own():
    results = {}

    def work(number):
        x = put(VALUES, f"cuda:{number % 2}")
        results[number] = [cutensor.permute("ij->ji", x, alpha=number) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    for number in range(4):
        for result in results[number]:
            assert_close(result, number * VALUES.T)


@pytest.mark.gpu
@pytest.mark.parametrize("cache", ["plan", "kernel"])
def test_cache_files(cache, device, tmp_path):
    save, load = (getattr(cutensor, f"{verb}_{cache}_cache") for verb in ("save", "load"))
    x, path = put(VALUES, device), tmp_path / "cache"
    with cutensor.preferences(jit=True):
        cutensor.Plan(cutensor.contract, "ik,kj->ij", x, x, library="cutensor")
    save(path)
    load(path)
    saved = path.read_bytes()
    assert os.listdir(tmp_path) == ["cache"]

    header = saved[: saved.index(b"\n") + 1]
    for content, problem in [(saved[:-1], "is damaged"), (b"other", "is not a file from save_")]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"load_{cache}_cache: .*cache {problem}"):
            load(path)
    with pytest.raises(FileNotFoundError):
        save(tmp_path / "absent" / "cache")
    with pytest.raises(ValueError, match="not a regular file"):
        save(tmp_path)
    assert header == f"adapter-cutensor-{cache}-cache 1\n".encode()
    assert saved[len(header) :][:32] == hashlib.sha256(saved[len(header) + 32 :]).digest()


@pytest.mark.sim
@pytest.mark.parametrize("cache", ["plan", "kernel"])
def test_cache_files_of_version_1_still_open(cache, device, tmp_path):
    """The samples were made in the simulator. Their last line is its record of one plan."""
    sample = ROOT / f"tests/cutensor/samples/{cache}-cache-1"
    getattr(cutensor, f"load_{cache}_cache")(sample)
    getattr(cutensor, f"save_{cache}_cache")(tmp_path / "again")
    key = sample.read_bytes().split()[-2]
    assert len(key) > 12 and key in (tmp_path / "again").read_bytes().split()


@pytest.mark.sim
def test_a_plan_cache_grows_to_fit_and_one_from_another_gpu_is_ignored(device, tmp_path):
    cutensor.resize_plan_cache(100)
    x = put(np.ones(80), device)
    for length in range(2, 80):
        cutensor.Plan(cutensor.contract, "i,i->", x[:length], x[:length], library="cutensor")
    cutensor.save_plan_cache(tmp_path / "many")
    cutensor.resize_plan_cache(1)
    cutensor.save_plan_cache(tmp_path / "none")
    cutensor.load_plan_cache(tmp_path / "many")
    cutensor.save_plan_cache(tmp_path / "again")
    sizes = {path.name: path.stat().st_size for path in tmp_path.iterdir()}
    assert sizes["again"] == sizes["many"] > sizes["none"]

    script = f"from adapter import cutensor; cutensor.load_plan_cache({str(tmp_path / 'many')!r})"
    child = run_python("-c", script, **simulator.environment(capability=(8, 0)))
    assert re.search("RuntimeWarning: .*many is ignored, as it is from another GPU", child.stderr)


@pytest.mark.sim
def test_the_log_reaches_logging_and_gives_refusals_their_reason(device, caplog, monkeypatch):
    from adapter._backends.cuda.cutensor import log

    monkeypatch.setattr(log, "_MAX_FILE_BYTES", 100)
    caplog.set_level(logging.DEBUG, "adapter.cutensor")
    x = put(VALUES, device)
    cutensor.set_log_level("api")
    try:
        cutensor.permute("ij->ji", x).synchronize()
        assert any(message.startswith("cutensorPermute") for message in caplog.messages)
        with simulator.cutensor_refuses(), pytest.raises(ValueError) as refusal:
            cutensor.Plan(cutensor.permute, "ij->ij", x, library="cutensor")
    finally:
        cutensor.set_log_level("off")
    errors = [record.message for record in caplog.records if record.levelno == logging.ERROR]
    assert len(errors) == 1
    assert str(refusal.value).endswith(f"NOT_SUPPORTED (15): {errors[0]}")
    caplog.clear()
    cutensor.permute("ij->ji", x).synchronize()
    assert not caplog.records


@pytest.mark.gpu
def test_the_version(device):
    assert cutensor.is_available(device) and not cutensor.is_available("cpu")
    assert not cutensor.is_available("cuda:99")
    assert re.fullmatch(r"2\.\d+\.\d+", cutensor.version())


@pytest.mark.sim
def test_a_gpu_whose_library_is_missing():
    script = """
import numpy as np, adapter as ad
from adapter import cutensor
cutensor.set_log_level("error")
x = ad.from_numpy(np.ones((4, 4), np.float32)).to("cuda")
print(cutensor.is_available(), cutensor.version())
print(cutensor.elementwise("ij,ij->ij", x, x, scales=[2, 3]).tolist()[0])
try:
    cutensor.resize_plan_cache(1)
except ad.VendorError as error:
    print(error)
"""
    lines = run_python("-c", script, **simulator.environment(cutensor=False)).stdout.splitlines()
    assert lines[:2] == ["False None", "[5.0, 5.0, 5.0, 5.0]"]
    assert re.fullmatch("cuTENSOR is not available: .*install cutensor-cu13.*", lines[2])


@pytest.mark.sim
def test_a_failure_to_open_is_remembered(device, monkeypatch):
    from adapter._backends.cuda.cutensor import library

    ct, calls = library.binding(), []

    def create():
        calls.append(1)
        raise ct.cuTENSORError(20)

    monkeypatch.setattr(library, "_opened", {})
    monkeypatch.setattr(ct, "create", create)
    assert not cutensor.is_available(device)
    with pytest.raises(ad.VendorError, match=r"not available: .*INSUFFICIENT_DRIVER"):
        cutensor.resize_plan_cache(1)
    assert calls == [1]


def test_it_works_without_any_cuda_package():
    script = """
import sys
sys.modules["cuda"] = sys.modules["nvmath"] = None
from adapter import cutensor
cutensor.set_log_level("api")
print(cutensor.is_available(), cutensor.version())
"""
    assert run_python("-c", script).stdout == "False None\n"


@pytest.mark.parametrize("name", cutensor.__all__)
def test_public_names_are_documented_and_their_examples_run(name):
    assert sorted(x for x in dir(cutensor) if x[0] != "_") == sorted(cutensor.__all__)
    assert name in (ROOT / "docs/contractions/cutensor.md").read_text()
    text = getattr(cutensor, name).__doc__
    examples = doctest.DocTestParser().get_doctest(text, {"ad": ad}, name, "", 0)
    assert text and doctest.DocTestRunner().run(examples).failed == 0


def difference_printed_by(example, capsys):
    runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
    printed = capsys.readouterr().out
    return printed, float(printed.rpartition(": ")[2])


def test_the_example_with_two_frameworks(capsys):
    printed, difference = difference_printed_by("contract_cupy_torch.py", capsys)
    assert "contract on " in printed
    assert difference < 1e-4


def test_the_block_sparse_example(device, capsys):
    printed, difference = difference_printed_by("block_sparse.py", capsys)
    assert "24 of 36 blocks" in printed
    assert difference < 1e-12


@pytest.mark.sim
@pytest.mark.parametrize(("winner", "shown"), [("cutensor", "cuTENSOR"), ("adapter", "adapter")])
def test_autotuning_chooses_between_the_library_and_our_kernels(
    winner, shown, device, monkeypatch, tmp_path
):
    from adapter._backends.tuning import table, trials

    fresh = table.Table({"test": str(tmp_path)})
    monkeypatch.setattr(trials, "table_for", lambda backend: fresh)
    monkeypatch.setattr(fresh, "put", lambda problem, name: None)
    forget_plans()
    x = put(VALUES, device)
    with ad.preferences(autotune=True), simulator.fastest(winner):
        explanation = ad.explain(cutensor.elementwise, "ij,ij->ij", x, x, scales=[2, 3])
    assert [step.library for step in explanation.steps] == [shown]
    assert_close(explanation.result, 5 * VALUES)
