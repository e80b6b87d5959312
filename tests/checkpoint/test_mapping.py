"""Loaded tensors lie in the file's pages, which last as long as they do."""

import gc
import os
from pathlib import Path

import numpy as np
import pytest
import torch

import adapter as ad
from adapter import load, save
from interop._bench import Options, checkpoint
from tests.checkpoint.support import entry, file_bytes, open_descriptors
from tests.support import run_python

PRELUDE = """
import re, resource, sys, numpy as np, adapter as ad
from adapter import load, save
def status(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.safetensors"


def is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


def write_sparse(path, nbytes):
    path.write_bytes(file_bytes({"x": entry("U8", [nbytes], [0, nbytes])}))
    os.truncate(path, path.stat().st_size + nbytes)


def test_writes_reach_neither_the_file_nor_another_load(path):
    save({"x": torch.ones(5000)}, path)
    before, first, second = path.read_bytes(), load(path)["x"], load(path)["x"]
    assert first.add_(first).tolist() == [2] * 5000
    assert second.tolist() == [1] * 5000 and path.read_bytes() == before


def test_the_mapping_lasts_as_long_as_any_view_and_holds_no_descriptor(path):
    save({"x": torch.arange(4), "y": torch.ones(3)}, path)
    descriptors = open_descriptors()
    gc.disable()
    try:
        view = torch.from_dlpack(load(path)["x"][2:])
        path.unlink()
        assert is_mapped(path) and open_descriptors() == descriptors
        assert view.tolist() == [2, 3]
        del view
        assert not is_mapped(path)
    finally:
        gc.enable()


def test_the_default_device_is_the_threads_placement(path, device):
    save({"x": torch.arange(3)}, path)
    with ad.placement(device):
        placed, on_host = load(path)["x"], load(path, "cpu")["x"]
    assert (str(placed.device), str(on_host.device)) == (device, "cpu")
    assert placed.tolist() == [0, 1, 2]


def test_two_gigabytes_add_little_private_memory(path):
    write_sparse(path, 2 << 30)
    script = """
before = status("RssAnon")
x = load(sys.argv[1])["x"]
print(x.numpy()[-(128 << 20):].max(), status("RssAnon") - before)
"""
    largest, added = map(int, run_python("-c", PRELUDE + script, str(path)).stdout.split())
    assert largest == 0 and added < 50e6


@pytest.mark.filterwarnings("ignore:.*read-only")
def test_a_file_larger_than_memory(path):
    nbytes = 1 << 40
    write_sparse(path, nbytes)
    x = load(path)["x"].numpy()
    path.unlink()
    strict_overcommit = Path("/proc/sys/vm/overcommit_memory").read_text().strip() == "2"
    assert x[nbytes - 1] == 0 and x.flags.writeable != strict_overcommit


def test_limits_on_memory(path):
    write_sparse(path, 2 << 30)
    script = """
ad.empty(1)
resource.setrlimit(resource.RLIMIT_DATA, (status("VmData") + (1 << 30),) * 2)
x = load(sys.argv[1])["x"]
print(x.numpy().flags.writeable, x.numpy()[-1])
resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + (1 << 30),) * 2)
load(sys.argv[1])
"""
    done = run_python("-c", PRELUDE + script, str(path), check=False)
    assert done.stdout == "False 0\n" and "its tensors are read-only" in done.stderr
    assert f"MemoryError: load: {path}: cannot map" in done.stderr


def test_saving_a_view_does_not_copy_all_of_it(path):
    script = """
row = ad.arange(4096, dtype=ad.int32)
save({"x": row.expand(2, 4096)}, sys.argv[1])
before = status("VmHWM")
save({"x": row.expand(6144, 4096)}, sys.argv[1])
print(status("VmHWM") - before)
"""
    assert int(run_python("-c", PRELUDE + script, str(path)).stdout) < 56 << 20
    assert (load(path)["x"].numpy() == np.arange(4096)).all()
    path.unlink()


def test_the_benchmark_notices_wrong_values(monkeypatch, capsys):
    wrong = "load = lambda path: {'x': np.ones(4)}"
    loaders = {"adapter": checkpoint._LOADERS["adapter"], "wrong": wrong}
    monkeypatch.setattr(checkpoint, "_LOADERS", loaders)
    with pytest.raises(checkpoint.BenchError, match="wrong read other values"):
        checkpoint.run(Options(ad.Device("cpu"), "", quick=True))
    assert "\nadapter " in capsys.readouterr().out
