import os
import random

import pytest

import adapter as ad
from adapter._core import disk_cache, host_memory
from adapter._core.block_cache import BlockCache
from tests.support import run_python


def test_every_block_is_handed_out_or_released_exactly_once():
    pick, released, taken = random.Random(0), [], []
    cache = BlockCache(released.append, limit=100_000)
    for number in range(2000):
        size = pick.choice([1, 5000, 30_000, 200_000])
        cache.give(size, (size, number))
        assert cache.cached_bytes <= cache.limit
        if block := cache.take(size := pick.choice([1, 5000, 30_000])):
            assert block[0] == size
            taken.append(block)
    cache.clear()
    assert taken and sorted(number for _, number in released + taken) == list(range(2000))


@pytest.mark.parametrize("size", [10, 1 << 20])
def test_host_memory_is_aligned_and_reused_only_after_the_last_view(size):
    view = ad.empty(size)[:1]
    address = view.data_ptr()
    other = ad.empty(size)
    assert address % 64 == 0 and other.data_ptr() != address
    del view
    assert ad.empty(size).data_ptr() == address


def test_the_host_cache_is_bounded():
    for megabytes in range(40, 120, 10):
        ad.empty(megabytes << 20, dtype=ad.uint8)
    assert 0 < host_memory.large_blocks.cached_bytes <= 256 << 20


def test_too_much_memory_is_a_memory_error():
    with pytest.raises(MemoryError, match="bytes on cpu"):
        ad.empty(1 << 58)


def test_a_damaged_or_misplaced_entry_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setenv("ADAPTER_CACHE_DIR", str(tmp_path / "cache"))
    disk_cache.store("cpu", "key", b"code")
    assert disk_cache.load("cpu", "key") == b"code"
    entry = tmp_path / "cache/cpu/key.kernel"
    assert os.stat(tmp_path / "cache").st_mode & 0o077 == 0
    entry.with_stem("other").write_bytes(entry.read_bytes())
    entry.write_bytes(entry.read_bytes()[:-1])
    assert disk_cache.load("cpu", "key") is disk_cache.load("cpu", "other") is None


def test_a_second_process_compiles_nothing(tmp_path, device):
    script = f"import adapter as ad; print(ad.ones(4, device='{device}').softmax().tolist())"
    environment = {"ADAPTER_CACHE_DIR": str(tmp_path)}
    if device != "cpu" and "Simulator" in ad._backends.backend_for(ad.Device(device)).gpu.name:
        from tests import simulator

        environment = simulator.environment() | environment

    def run():
        assert run_python("-c", script, **environment).stdout == f"{[0.25] * 4}\n"
        return {path: path.stat().st_ino for path in tmp_path.rglob("*.kernel")}

    first = run()
    assert first and run() == first
    for path in first:
        path.write_bytes(b"damaged")
    assert all(path.read_bytes() != b"damaged" for path in run())


def test_a_cache_that_cannot_be_written_only_warns(tmp_path):
    (tmp_path / "file").touch()
    script = "import adapter as ad; print(ad.ones(1).item())"
    done = run_python("-c", script, ADAPTER_CACHE_DIR=str(tmp_path / "file"))
    assert done.stdout == "1.0\n" and done.stderr.count("set ADAPTER_CACHE_DIR") == 1
