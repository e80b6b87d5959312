"""What only a process of its own can show: signals, forks, a full disk and a shared cache."""

import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import run_python

SOFTMAX = "import adapter as ad; print(ad.ones(4).softmax().tolist())"
QUARTERS = f"{[0.25] * 4}\n"


def test_processes_that_compile_at_once_leave_whole_private_entries(tmp_path):
    cache = tmp_path / "cache"
    script = "import os; os.umask(0); " + SOFTMAX

    def run(_):
        return run_python("-W", "error", "-c", script, ADAPTER_CACHE_DIR=str(cache)).stdout

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(run, range(4))) == [QUARTERS] * 4
    files = {path: path.stat().st_ino for path in cache.rglob("*") if path.is_file()}
    assert {path.suffix for path in files} == {".kernel"}
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [cache, *cache.rglob("*")])
    # An entry that was not whole would be compiled again, and so replaced.
    assert run(0) == QUARTERS and files == {path: path.stat().st_ino for path in files}


def test_a_full_disk_leaves_no_part_of_an_entry(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "
    done = run_python("-B", "-c", limit + SOFTMAX, ADAPTER_CACHE_DIR=str(tmp_path))
    assert done.stdout == QUARTERS and "set ADAPTER_CACHE_DIR" in done.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


CTRL_C = """
import os, signal, threading, adapter as ad
signal.signal(signal.SIGINT, signal.default_int_handler)
ad.set_num_threads(2)
x = ad.ones(512, 512)
for stream in ("cpu", ad.Stream.create("cpu")):
    x @ x
    try:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        with ad.placement(stream):
            while True:
                x @ x
    except KeyboardInterrupt:
        with ad.placement(stream):
            print((x @ x - 512).abs().sum().item())
"""


def test_a_real_ctrl_c_among_long_ops():
    assert run_python("-c", CTRL_C).stdout == "0.0\n" * 2


FORK = """
import os, adapter as ad
x = ad.ones(2, device="cuda")
y = x + x
if not os.fork():
    try:
        x + x
    except ad.VendorError as error:
        print("spawn" in str(error))
    del x, y
    print((ad.ones(2) + 1).tolist(), flush=True)
    os._exit(0)
print(os.wait()[1], (y + x).tolist())
"""


@pytest.mark.gpu
def test_a_forked_child_is_refused_the_gpu_and_keeps_the_cpu(request):
    from tests import simulator

    environment = simulator.environment() if request.config.getoption("device") == "sim" else {}
    assert run_python("-c", FORK, **environment).stdout == "True\n[2.0, 2.0]\n0 [3.0, 3.0]\n"
